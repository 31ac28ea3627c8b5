"""Models with absorbed and shrunk factors are exported, evaluated, reported and kept, and disclose no level."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from sklearn.metrics import mean_poisson_deviance

from commands import in_empty_folder, samplegd  # noqa: F401
from databases import answers
from fits import write
from panels import panel
from portfolio import ODD
from samplegd import SampleGDRegressor, evaluate, export, load_model
from samplegd.data.outputs import read_record

pytestmark = pytest.mark.filterwarnings("ignore:Unseen levels")


def rows(seed):
    frame = panel(seed, workers=150 + 20 * seed, firms=12 + seed).replace({"firm": {"f1": ODD, "f2": None}})
    return frame.assign(
        day=pd.to_datetime(frame.year.astype(str), format="%Y"),
        worker=frame.worker.astype("Int64").mask(frame.town == 3),
    )


@pytest.mark.parametrize(
    ("formula", "missing"),
    [("count ~ x1 + kind | worker + firm:year", "fill"), ("count ~ x1 + shrink(firm) | day", "drop")],
)
def test_the_sql_and_the_scores_have_the_effects(formula, missing, postgres):
    model, new = SampleGDRegressor(formula=formula, family="poisson", missing=missing).fit(rows(0)), rows(1)
    mean = model.predict(new)
    for dialect in ("duckdb", "sqlite", "postgres"):
        found = answers(dialect, export(model, dialect=dialect), pa.Table.from_pandas(new), postgres)
        assert list(found) == [*new, "prediction"]
        np.testing.assert_allclose(found.prediction.astype(float), mean, 1e-9, err_msg=dialect)
    for dialect in ("spark", "bigquery", "snowflake"):
        assert len(sqlglot.parse_one(export(model, dialect=dialect), dialect).args["joins"]) == 2
    known = ~np.isnan(mean)
    assert evaluate(model, new).record["deviance"] == pytest.approx(
        mean_poisson_deviance(new["count"][known], mean[known]), 1e-9
    )


def test_a_nightly_panel_keeps_its_effects_and_shows_none():
    write(frame := rows(0).assign(firm=lambda f: "secret " + f.firm.fillna("")), "data")
    flags = (
        "--family poisson --cluster-by town --holdout 0.2 --refit --keep-versions 2 --max-loss-increase 0.1 --out model"
    )
    for more in ("--no-report", "--report"):
        result = samplegd("train", "data", "--formula", "count ~ x1 + kind | firm", *flags.split(), more)
        assert result.exit_code == 0, result.output
    record, model = read_record("model"), load_model("model")
    shown = [result.stdout, *(Path("model", name).read_text("utf-8") for name in ("report.html", "result.json"))]
    assert all("secret" not in text for text in shown) and all("clustered by town" in text for text in shown[:2])
    mean, y = model.predict(frame), frame["count"]
    assert (record["actual"], record["expected"]) == pytest.approx((y.sum(), mean.sum()))
    assert record["pearson_dispersion"] == pytest.approx(((y - mean) ** 2 / mean).sum() / record["df_residual"], 1e-3)
    for version in record["kept_versions"]:
        np.testing.assert_allclose(load_model(f"model/{version}").predict(frame), mean)
    table = pd.read_csv(io.StringIO(export(model, "csv"))).set_index("name")
    factors = [table.relativity[f"{name}=" + frame[name]].to_numpy() for name in ("kind", "firm")]
    np.testing.assert_allclose(
        table.relativity["(intercept)"] * np.prod(factors, 0) * table.relativity.x1**frame.x1, mean
    )
    assert table.upper["x1"] == pytest.approx(np.exp(model.table().upper["x1"]))
