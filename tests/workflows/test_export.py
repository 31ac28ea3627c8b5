"""The SQL gives what `predict` does in three real databases, and the rating table multiplies out to it."""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import in_empty_folder, samplegd  # noqa: F401
from databases import answers
from portfolio import ODD, policies
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor, evaluate, export, load_model

pytestmark = pytest.mark.filterwarnings("ignore:Unseen levels", "ignore:Beyond the", "ignore:Combinations of")

RELEASED = sorted(path.parent for path in Path(__file__).parents[1].glob("models/*/*/model.json"))
POISSON = {"family": "poisson", "exposure": "years"}
MODELS = [
    ("claims ~ age + power + member + region + C(doors) + start", POISSON | {"offset": "shift"}),
    ("claims ~ bs(age, df=6) * fuel + ns(log(density), df=3) + cut(power, [80, 100]) + region * C(member)", POISSON),
    (
        "cost ~ poly(age, 3) * log1p(density) + I(sqrt(abs(power - 90)) + exp(-age / 9) ** 2 - -3) + clip(age, 30, 50)",
        {},
    ),
    ("cost ~ region:C(doors) + fuel:power + I((age > 40) & (fuel == 'diesel') | (doors != 3)) + C(age < 25) - 1", {}),
    ("cost ~ month(start) + weekday(start) + hour(start) + year(start) + I(hour(start) * 2) + bs(start, df=4)", {}),
    ("cost ~ cut(age, 4):fuel + bs(age, df=4):ns(power, df=2)", {"family": "gamma", "link": "log"}),
    ("cost ~ age + fuel", {"family": "gamma", "link": "inverse", "missing": "drop"}),
    ("won ~ age + log(density) + region", {"family": "binomial"}),
    ("won ~ age + log(density) + region", {"family": "binomial", "link": "probit"}),
    ("won ~ age + fuel", {"family": "binomial", "link": "cloglog", "exposure": "years"}),
    ("tier ~ age + log(density) + region", {"family": "multinomial"}),
]


def predictions(model, rows):
    return model.predict_proba(rows) if isinstance(model, SampleGDClassifier) else model.predict(rows)


def check(model, table, postgres, dialects=("duckdb", "sqlite", "postgres"), parsed=True):
    expected = predictions(model, table)
    for dialect in dialects:
        found = answers(dialect, export(model, dialect=dialect), table, postgres)
        assert list(found)[: table.num_columns + 1] == [*table.column_names, "prediction"]
        own = expected
        if expected.ndim > 1:
            positive = model.record_["positive"]
            own = (
                expected[:, [str(c).lower() for c in model.classes_].index(positive.lower())]
                if positive
                else expected.max(axis=1)
            )
            for k, label in enumerate(() if positive else model.classes_):
                np.testing.assert_allclose(found[f"probability_{label}"].astype(float), expected[:, k], 1e-9)
        np.testing.assert_allclose(found["prediction"].astype(float), own, 1e-9, err_msg=dialect)
    for dialect in ("spark", "bigquery", "snowflake") * parsed:
        (tree,) = sqlglot.parse(export(model, dialect=dialect), dialect, error_level="raise")
        assert isinstance(tree, sqlglot.exp.Select) and "prediction" in tree.named_selects


# A model of whole rows fills gaps with means, and one of rows with gaps has coefficients for them.
CASES = [
    pytest.param(*model, gaps, id=f"{k}-{gaps}", marks=[pytest.mark.slow] * (not gaps and k not in (2, 3, 4)))
    for k, model in enumerate(MODELS)
    for gaps in (0, 0.04)
]


@pytest.mark.parametrize(("formula", "options", "gaps"), CASES)
def test_the_sql_predicts_as_the_model_does(formula, options, gaps, postgres):
    frame = policies(gaps=gaps)
    frame = frame[~((frame.region == "R1") & (frame.doors == 2)).fillna(False)]  # an empty cell
    kind = SampleGDClassifier if formula.startswith("tier") else SampleGDRegressor
    rows = policies(400, seed=1, gaps=0.1, new=True)
    rows.loc[:3, "years"] = 0
    table = pa.Table.from_pandas(rows)
    with_nan = pa.array(np.where(rows.index % 9, rows.density, np.nan), mask=rows.index % 18 == 0)
    table = table.set_column(table.column_names.index("density"), "density", with_nan)
    check(kind(formula=formula, **options).fit(frame), table, postgres, parsed=bool(gaps))


@pytest.mark.parametrize("zone", ["UTC", "-03:30", "Europe/Paris"])
def test_dates_are_read_on_the_clock_that_the_model_was_fitted_in(zone, postgres):
    frame = policies().assign(start=lambda f: f.start.dt.tz_localize("UTC").dt.tz_convert(zone))
    model = SampleGDRegressor(formula="cost ~ hour(start) + weekday(start) + start").fit(frame)
    check(model, pa.Table.from_pandas(frame[:300]), postgres, ["duckdb", "postgres", *["sqlite"] * ("/" not in zone)])
    if "/" in zone:
        with pytest.raises(InputError, match="sqlite knows no time zones"):
            export(model, dialect="sqlite")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_far_tails_keep_their_digits(link, postgres):
    model = SampleGDRegressor(formula="won ~ fuel", family="binomial", link=link, offset="shift").fit(policies())
    check(model, pa.table({"fuel": ["petrol"] * 141, "shift": np.linspace(-35, 35, 141)}), postgres)


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_released_model_is_exported_and_evaluated(folder, postgres):
    model, table = load_model(folder), pq.read_table(folder.parent / "rows.parquet")
    table = table.select(list(model.feature_names_in_))
    zoned = any(getattr(type_, "tz", None) for type_ in table.schema.types)
    check(model, table, postgres, ["duckdb", "postgres", *["sqlite"] * (not zoned)])
    assert "(intercept)" in export(folder, "csv")
    means, target = predictions(model, table), model.record_["target"]
    known = ~np.isnan(means).reshape(len(table), -1).any(axis=1)
    y = np.resize(getattr(model, "classes_", [1.0, 2.0]), len(table))
    record = evaluate(folder, table.append_column(target, pa.array(y))).record
    assert record["rows"] == known.sum() and np.isfinite(record["deviance"])
    assert means.ndim > 1 or record["expected"] == pytest.approx(means[known].sum(), rel=1e-9)


TEXT = st.text(
    st.one_of(st.sampled_from("'\"`\\%?;-/*\n\r\t .{}$:@"), st.characters(categories=["L", "P"])),
    min_size=1,
    max_size=8,
)


@settings(max_examples=5)
@given(TEXT, st.lists(TEXT, min_size=3, max_size=3, unique=True))
def test_any_text_stays_text(postgres, name, levels):
    frame = pd.DataFrame({f"a{name}": np.resize(levels, 30), "y": (np.arange(30) % 3) ** 2 + np.arange(30) / 99})
    model = SampleGDRegressor().fit(frame, "y")
    check(model, pa.Table.from_pandas(frame), postgres)
    for dialect in ("spark", "bigquery", "snowflake"):
        parsed = sqlglot.parse_one(export(model, dialect=dialect), dialect)
        assert set(levels) <= {literal.name for literal in parsed.find_all(sqlglot.exp.Literal)}


@pytest.mark.slow
def test_a_wide_model_stays_within_the_databases_limits():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 1100))).add_prefix("x")
    model = SampleGDRegressor(alpha=1.0, method="full", solver="newton").fit(frame, "x0")
    with closing(sqlite3.connect(":memory:")) as database:
        frame[:5].to_sql("data", database, index=False)
        np.testing.assert_allclose(
            pd.read_sql(export(model, dialect="sqlite"), database).prediction, model.predict(frame[:5])
        )


def test_the_rating_table_multiplies_out_to_the_prediction():
    formula = "claims ~ bs(age, df=5) + log(density) + power + region * fuel"
    model = SampleGDRegressor(formula=formula, **POISSON).fit(policies())
    table = pd.read_csv(io.StringIO(export(model, "csv")), dtype={"level": str})
    assert not table[["term", "level", "name"]].stack().str.match(r"[=+\-@]").any() and ODD in set(table.level)
    factor, rows = table.set_index("name").relativity, policies(200, seed=1)
    rows["region"] = rows.region.mask(rows.index < 20, "(unseen)")
    region, fuel = "region=" + rows.region, "fuel=" + rows.fuel
    names = ["bs(age, df=5)=" + rows.age.astype(str), region, fuel, region + ":" + fuel]
    rate = factor["(intercept)"] * np.prod([factor[own].to_numpy() for own in names], axis=0)
    rate *= factor["log(density)"] ** np.log(rows.density) * factor["power"] ** rows.power.astype(float)
    np.testing.assert_allclose(rate * rows.years, model.predict(rows), 1e-9)
    shared = model.table().index.intersection(table.name)
    np.testing.assert_allclose(
        table.set_index("name").loc[shared, ["lower", "upper"]], np.exp(model.table().loc[shared, ["lower", "upper"]])
    )
    assert len(shared) == 10


def test_the_command_writes_to_standard_output_or_a_file():
    frame = policies(300)
    (model := SampleGDRegressor(formula="cost ~ age + fuel").fit(frame)).save("model")
    text = samplegd("export", "model", "--format", "sql", "--table", "main.my; table").stdout
    with duckdb.connect() as database:
        database.execute('CREATE TABLE "my; table" AS SELECT * FROM frame')
        np.testing.assert_allclose(database.sql(text).df().prediction, model.predict(frame))
    record = json.loads(samplegd("export", "model", "--format", "CSV", "--out", "new/rates.csv", "--json").stdout)
    assert Path(record["out"]).read_text() == export(model, "csv")
    for words, message in [
        ("--format csv --table t", "--table needs --format sql"),
        ("--dialect postgress", "Did you mean 'postgres'?"),
        ("--table a..b", "is not a table's name"),
        ("--out model/model.json", "is a file of a model"),
        ("--out model", "is a folder"),
    ]:
        result = samplegd("export", "model", *words.split())
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_the_rating_table_has_a_line_for_every_value_under_a_polynomial():
    frame = policies().assign(points=lambda f: np.random.default_rng().geometric(0.2, len(f)))
    model = SampleGDRegressor(formula="claims ~ poly(points, 2)", **POISSON).fit(frame)
    factor = pd.read_csv(io.StringIO(export(model, "csv"))).set_index("name").relativity
    rate = factor["(intercept)"] * factor["poly(points, 2)=" + frame.points.astype(str)].to_numpy()
    np.testing.assert_allclose(rate * frame.years, model.predict(frame), 1e-9)
