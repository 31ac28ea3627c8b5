"""Generated data follows the model that its record states, however it is written."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

from samplegd.data.outputs import publish
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.examples import generate as module
from samplegd.examples.recipe import Recipe

SMALL = Recipe(rows=20_000, columns=4, files=3)
LOG = sm.families.links.Log()


def written(recipe: Recipe, out: Path, workers: int = 2) -> tuple[dict[str, Any], pd.DataFrame]:
    runner = LocalRunner()
    runner.workers = workers
    with publish(str(out), inputs=[]) as stage:
        record = module.generate(recipe, runner, stage.parts).record
        stage.commit(record)
    return record, pd.read_parquet(out)


def design(frame: pd.DataFrame) -> pd.DataFrame:
    return sm.add_constant(pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", drop_first=True, dtype=float))


@pytest.mark.parametrize(
    ("family", "oracle"),
    [
        ("gaussian", sm.families.Gaussian()),
        ("binomial", sm.families.Binomial()),
        ("poisson", sm.families.Poisson()),
        ("gamma", sm.families.Gamma(LOG)),
        ("tweedie", sm.families.Tweedie(LOG, var_power=1.5)),
    ],
)
def test_a_fit_finds_the_recorded_coefficients(family: str, oracle: Any, tmp_path: Path) -> None:
    record, frame = written(replace(SMALL, family=family, categories=2, levels=12), tmp_path / "out")
    fit = sm.GLM(frame["y"], design(frame), oracle).fit()
    truth = pd.Series({"const": record["intercept"], **record["coefficients"]})
    assert list(truth.index) == list(fit.params.index)
    assert ((fit.params - truth) / fit.bse).abs().max() < 4


def test_a_multinomial_fit_finds_the_recorded_coefficients(tmp_path: Path) -> None:
    record, frame = written(replace(SMALL, family="multinomial", classes=4), tmp_path / "out")
    fit = sm.MNLogit(frame["y"].astype("category").cat.codes, design(frame)).fit(disp=False)
    truth = np.array([[record["intercept"][label], *row.values()] for label, row in record["coefficients"].items()])
    assert not truth[0].any()
    assert np.abs((fit.params.to_numpy() - truth[1:].T) / fit.bse.to_numpy()).max() < 4


def test_rows_depend_on_the_seed_alone(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    recipe = replace(SMALL, categories=1, missing=0.1)
    _, first = written(recipe, tmp_path / "first")
    assert not first.equals(written(replace(recipe, seed=1), tmp_path / "seeded")[1])
    assert first.equals(written(replace(recipe, files=11), tmp_path / "many", workers=1)[1])
    monkeypatch.setattr(module, "GROUP_ROWS", 5_000)
    record, grouped = written(replace(recipe, files=1), tmp_path / "one")
    assert first.equals(grouped)
    assert pq.read_metadata(tmp_path / "one" / record["parts"][0]).num_row_groups == 4


def test_every_setting_shows_in_the_files(tmp_path: Path) -> None:
    recipe = replace(
        SMALL, columns=20, categories=2, levels=30, missing=0.2, family="binomial", positive_share=0.02,
        irrelevant=0.25, dtype="float32", compression="zstd",
    )  # fmt: skip
    record, frame = written(recipe, tmp_path / "out")
    assert frame.shape == (20_000, 23)
    assert len(record["parts"]) == 3
    assert pq.read_metadata(tmp_path / "out" / record["parts"][0]).row_group(0).column(0).compression == "ZSTD"
    assert frame["x0"].dtype == np.float32
    assert frame[["c0", "c1"]].nunique().tolist() == [10, 30]
    assert frame.isna().mean().tolist() == pytest.approx([0.2] * 22 + [0], abs=0.015)
    assert frame["y"].mean() == pytest.approx(0.02, abs=0.004)
    assert list(record["coefficients"].values()).count(0) == 5
    assert np.linalg.eigvalsh(frame.filter(like="x").corr())[-10:].sum() > 0.8 * 20


def test_no_file_is_empty(tmp_path: Path) -> None:
    record, frame = written(Recipe(rows=3, files=8), tmp_path / "out")
    assert len(record["parts"]) == len(frame) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rows": 0}, "--rows must be a whole number"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"classes": 5}, "--classes needs --family multinomial"),
        ({"levels": 5}, "--levels needs --categories"),
        ({"positive_share": 0.1}, "--positive-share needs --family binomial"),
    ],
)
def test_a_bad_recipe_names_its_option(values: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        Recipe(**values)
