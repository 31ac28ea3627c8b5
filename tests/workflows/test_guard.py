"""--max-loss-increase keeps the published model when the new one is worse."""

import json

import numpy as np
import pandas as pd
import pytest

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import outcome, table, write


def train(*flags):
    return samplegd("train", "data", "--target", "y", "--out", "model", "--no-report", *flags)


def guarded(*flags, limit=0.01):
    return train("--json", "--max-loss-increase", limit, *flags)


def test_a_worse_model_is_not_published(tmp_path):
    write(table(4000), "data")
    assert json.loads(guarded("--holdout", 0.2).stdout)["guard"] is None
    assert json.loads(guarded("--holdout", 0.2, limit=0).stdout)["guard"]["increase"] == 0
    published = (tmp_path / "model/model.json").read_text()
    result = guarded("--holdout", 0.2, "--alpha", 1000)
    assert (result.exit_code, result.stdout, "the published model stays" in result.stderr) == (3, "", True)
    assert (tmp_path / "model/model.json").read_text() == published
    assert "of the published one's gain" in guarded("--holdout", 0.2, "--alpha", 1000, limit=5).stderr
    assert json.loads(guarded("--holdout", 0.2, "--alpha", 0.001, limit=5).stdout)["guard"]["std_error"] > 0
    assert (tmp_path / "model/model.json").read_text() != published


def test_the_guard_scores_rows_that_neither_model_trained_on():
    frame = table(6000).assign(day=np.arange(6000) // 1000)
    frame.to_parquet("data", partition_cols=["day"], index=False)
    old = json.loads(guarded("--exclude", "day", "--holdout-filter", "day >= 3").stdout)
    new = json.loads(guarded("--exclude", "day", "--holdout-filter", "day in (0, 5)", limit=1).stdout)
    rows = frame[frame["day"] == 5]
    for record, key in [(old, "published_loss"), (new, "loss")]:
        errors = rows["y"] - record["intercept"] - rows.filter(like="x") @ pd.Series(record["coefficients"])
        assert (new["guard"]["rows"], new["guard"][key]) == (1000, pytest.approx((errors**2).mean()))
    other_seed = json.loads(guarded("--exclude", "day", "--holdout", 0.5, "--seed", 1, limit=1).stdout)
    assert other_seed["guard"]["rows"] == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(
    ("before", "now", "message"),
    [
        (["--holdout", 0.2], [], "give --holdout"),
        ([], ["--holdout", 0.2], "trained without a holdout"),
        (["--holdout", 0.2], ["--holdout", 0.2, "--family", "poisson"], "another deviance"),
        (["--holdout", 0.2], ["--holdout", 0.2, "--target", "x0"], "predicts 'y'"),
        (["--holdout-filter", "y > 2"], ["--holdout-filter", "y < 2"], "no row is in the holdouts of both"),
        (["--holdout", 0.2], ["--holdout", 0.2, "--max-loss-increase", -1], "0 or more"),
    ],
)
def test_the_guard_refuses_what_it_cannot_compare(before, now, message):
    frame = table(500)
    write(frame.assign(y=outcome(np.zeros(500), "poisson", np.random.default_rng(0))), "data")
    assert train(*before).exit_code == 0
    result = guarded(*now)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
