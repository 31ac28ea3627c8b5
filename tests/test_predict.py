"""Predictions, holdout metrics, and the model's file."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from fits import fit, table, write
from samplegd.data.outputs import publish
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.workflows.predict import predict
from test_tables import mixed


@pytest.fixture(scope="module")
def frame():
    return mixed(5000).assign(y=lambda f: f.y.map({0: "stays", 1: "leaves"}))


@pytest.fixture(scope="module")
def model(frame):
    return Model.from_json(fit(frame, positive="leaves", filter=["count < 8"]).model.to_json(), "model.json")


def predicted(model, data, out, keep=()):
    with publish(out, [], rows=True) as stage:
        record = stage.commit(predict(model, data, LocalRunner(), stage.parts, keep).record)
    return record, pd.read_parquet(out)


def test_one_row_for_each_input_row_in_its_order_and_folders(tmp_path, frame, model):
    for region in ("north", "S%C3%A3o"):
        write(frame.assign(n=frame.index).iloc[:, ::-1], tmp_path / "in" / f"region={region}", 12, row_group_size=100)
    record, out = predicted(model, tmp_path / "in", tmp_path / "out", keep=["n", "region", "plan"])
    given = pd.read_parquet(tmp_path / "in")
    assert record["rows"] == len(given)
    pd.testing.assert_frame_equal(out[["n", "plan", "region"]], given[["n", "plan", "region"]])
    assert out.prediction.to_numpy() == pytest.approx(model.predict(given))
    assert list(out.label) == list(np.where(out.prediction > 0.5, "leaves", "stays"))
    row = out.iloc[7777]
    assert pd.read_parquet(tmp_path / "in" / row.source_file).n[row.source_row] == row.n


def test_one_row_all_null_columns_and_unseen_levels(tmp_path, frame, model):
    row, seen = frame[:1], frame[frame["count"] < 8]
    assert model.predict(row) == pytest.approx(model.predict(frame)[:1])
    assert model.predict(row.assign(x0=None)) == pytest.approx(model.predict(row.assign(x0=seen.x0.mean())))
    assert model.predict(row.assign(plan=np.nan)) == model.predict(row.assign(plan=None))
    average = model.decision_function(pd.concat([row] * len(seen)).assign(plan=seen.plan.to_numpy())).mean()
    with pytest.warns(match="'plan' in 1 row"):
        assert model.decision_function(row.assign(plan="new")) == pytest.approx(average)
    record, _ = predicted(model, write(frame[:3].assign(plan="new"), tmp_path / "in", 1), tmp_path / "out")
    assert record["unseen_levels"] == {"plan": 3}


def test_an_absent_or_mistyped_feature_is_named(frame, model):
    with pytest.raises(InputError, match="needs column 'count'"):
        model.predict(frame.drop(columns="count"))
    with pytest.raises(InputError, match="'x0' is string"):
        model.predict(frame.astype({"x0": str}))


def test_hive_levels_are_found_whatever_their_spelling(tmp_path):
    frame = table(300, columns=1).assign(month=lambda f: f.index % 3 + 1, y=lambda f: f.y + f.month)
    frame.assign(month=frame.month.map("{:02d}".format)).to_parquet(tmp_path, partition_cols=["month"])
    expected = fit(frame, categorical=["month"]).model.predict(frame)
    assert fit(tmp_path).model.predict(frame) == pytest.approx(expected)


def test_rows_that_training_would_drop_get_no_prediction(tmp_path, frame):
    model = fit(frame, missing="drop").model
    record, out = predicted(model, write(frame, tmp_path / "in"), tmp_path / "out")
    assert list(out.prediction.isna()) == list(out.label.isna()) == list(frame.isna().any(axis=1))
    assert record["without_prediction"] == out.label.isna().sum()


def test_multinomial_and_exposure_outputs(tmp_path):
    frame = table(2000, "poisson").assign(y=lambda f: f.y.clip(0, 2), years=lambda f: f.index % 4 + 1)
    folder = write(frame, tmp_path / "in")
    _, out = predicted(fit(frame, family="multinomial").model, folder, tmp_path / "classes")
    shares = out.filter(like="probability_")
    assert list(out.label) == list(shares.to_numpy().argmax(axis=1))
    assert list(shares.mean()) == pytest.approx(list(frame.y.value_counts(normalize=True).sort_index()))
    _, out = predicted(fit(frame, family="poisson", exposure="years").model, folder, tmp_path / "counts")
    assert out.prediction.sum() == pytest.approx(frame.y.sum())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("rows", [1000, 60_000])
def test_holdout_metrics_are_scikit_learns(tmp_path, family, rows):
    frame = table(rows, family).assign(part=lambda f: f.index % 4, w=lambda f: f.index % 3 + 1)
    fitted = fit(write(frame, tmp_path), family=family, weight="w", holdout_filter="part == 0", exclude=["part"])
    held = frame[frame.part == 0]
    given, ours = (held.y, fitted.model.predict(held)), fitted.record["holdout"]
    theirs = {
        "gaussian": {
            "mae": metrics.mean_absolute_error,
            "rmse": metrics.root_mean_squared_error,
            "r2": metrics.r2_score,
        },
        "binomial": {"log_loss": metrics.log_loss, "auc": metrics.roc_auc_score},
        "poisson": {"deviance": metrics.mean_poisson_deviance},
    }[family]
    for name, metric in theirs.items():
        assert ours[name] == pytest.approx(metric(*given, sample_weight=held.w), abs=1e-4 if name == "auc" else 1e-9)


def test_version_1_of_the_model_file_opens():
    stored = {
        "format": "samplegd-model", "version": 1, "family": "poisson", "link": "log", "shape": 1.0, "target": "y",
        "classes": [], "label_type": "integer", "offset": None, "exposure": "years", "missing": "fill", "fit": {},
        "intercept": [0.5], "categories": ["g"],
        "numbers": [{"column": "x", "date": False, "mean": 3.0, "coefficient": [0.25]}],
        "levels": [{"column": "x", "level": None, "mean": 0.1, "coefficient": [-1.0]},
                   {"column": "g", "level": "a", "mean": 0.75, "coefficient": [0.0]},
                   {"column": "g", "level": "b", "mean": 0.25, "coefficient": [2.0]}],
    }  # fmt: skip
    rows = pd.DataFrame({"x": [2, None], "g": ["b", "new"], "years": [1, 3]})
    with pytest.warns(match="'g'"):
        assert Model.from_json(json.dumps(stored), "m").predict(rows) == pytest.approx([np.exp(3), 3 * np.exp(0.75)])
    for damaged, words in [({**stored, "version": 2}, "upgrade"), ({**stored, "intercept": [None]}, "not a number")]:
        with pytest.raises(InputError, match=words):
            Model.from_json(json.dumps(damaged), "m")
