"""The predictions that are written for Parquet rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fits import fit, mixed, predicted, table, write
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.workflows import rowwise


@pytest.fixture(scope="module")
def frame():
    return mixed(5000).assign(y=lambda f: f.y.map({0: "stays", 1: "leaves"}))


@pytest.fixture(scope="module")
def model(frame):
    return Model.from_json(fit(frame, positive="leaves", filter=["count < 8"]).model.to_json(), "model.json")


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


def test_long_kept_text_is_written_as_text_in_bounded_row_groups(tmp_path, frame, model, monkeypatch):
    monkeypatch.setattr(rowwise, "GROUP_TEXT", 100_000)
    notes = np.array(["a" * 300, None, "b" * 500], object)[frame.index % 3]
    folder = write(frame.assign(note=notes, key=frame.index.astype(str)), tmp_path / "in")
    record, _ = predicted(model, folder, tmp_path / "out", keep=["note", "key", "plan"])
    kept = pq.read_table(folder, columns=["note", "key", "plan"])
    files = [pq.ParquetFile(tmp_path / "out" / name) for name in record["parts"]]
    groups = [file.read_row_group(g, kept.column_names) for file in files for g in range(file.num_row_groups)]
    assert pa.concat_tables(groups).equals(kept.cast(pa.schema(dict.fromkeys(kept.column_names, pa.string()))))
    assert max(group["note"].nbytes for group in groups) < 110_000
