"""`describe` against pandas, however the rows are split and wherever it runs."""

from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from fits import mixed, table, write
from samplegd.data import source
from samplegd.design.roles import MOST_LEVELS
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd.workflows.describe import describe


@pytest.mark.parametrize("rows", [1000, 120_000])
def test_describe_agrees_with_pandas(tmp_path, rows):
    frame = mixed(rows).assign(far=lambda f: f.x0 / f.x0.std() + 1e9)
    frame.loc[: rows // 2, "far"] = np.nan
    record = describe(write(frame, tmp_path, 7), Options(), LocalRunner()).record
    numbers = frame.drop(columns="plan").astype(float)
    ours = pd.DataFrame(record["columns"])
    assert list(ours.loc["missing"]) == list(frame.isna().sum())
    assert ours.plan.commonest == frame.plan.value_counts().to_dict()
    for key in ("min", "max", "mean", "std"):
        assert list(ours.loc[key, numbers.columns]) == pytest.approx(list(numbers.agg(key)), rel=1e-7)
    assert record["estimated"] == ([] if rows == 1000 else ["q1", "median", "q3"])
    assert (frame.x0 <= ours.x0.q1).mean() == pytest.approx(0.25, abs=0.01)
    assert record["correlation"]["matrix"] == pytest.approx((numbers - numbers.mean()).corr().to_numpy(), abs=1e-9)


def test_values_that_are_not_finite_are_counted_and_left_out():
    x, days = [1.0, 3.0, np.inf, -np.inf, np.nan], pd.to_datetime(["2024-01-01", "2024-01-02", None, None, None])
    frame = pd.DataFrame({"x": x, "none": np.nan, "same": 2.0, "day": days})
    found = describe(frame, Options(), LocalRunner())
    x, none, same, day = found.columns.values()
    assert [x[key] for key in ("missing", "infinite", "min", "mean", "max")] == [1, 2, 1, 2, 3]
    assert (none["missing"], none["mean"], same["std"]) == (5, None, 0)
    assert (day["missing"], day["min"], day["mean"]) == (3, "2024-01-01", "2024-01-01T12:00:00")
    assert found.record["correlation"]["matrix"][0] == pytest.approx([1, np.nan, np.nan, 1], nan_ok=True)
    with pytest.raises(FrozenInstanceError):
        found.rows = 0


def test_levels_are_given_up_when_the_files_together_have_too_many(tmp_path):
    frame = pd.DataFrame({"id": [f"u{i}" for i in range(MOST_LEVELS + 1)]})
    column = describe(write(frame, tmp_path, 3), Options(), LocalRunner()).columns["id"]
    assert (column["levels"], column["levels_over"], "commonest" in column) == (None, MOST_LEVELS, False)


@pytest.mark.parametrize("columns", [3, 210])
def test_a_filter_holds_over_many_chunks_and_files_that_it_empties(tmp_path, monkeypatch, columns):
    monkeypatch.setattr(source, "CHUNK_VALUES", 1)
    monkeypatch.setattr(source, "LARGEST_CHUNK", 1)  # which leaves the least size of 1,024 rows
    frame = table(30_000, columns=columns).sort_values("x0")
    folder, kept = write(frame, tmp_path, 3), frame[frame.x0 > frame.x0.iloc[12_000]]
    found = describe(folder, Options(filter=[f"x0 > {frame.x0.iloc[12_000]}"]), LocalRunner())
    assert found.rows == len(kept)
    assert [column["median"] for column in found.columns.values()] == pytest.approx(list(kept.median()))
    assert found.correlation["matrix"] == pytest.approx(kept.corr().to_numpy(), abs=1e-9)
    with pytest.raises(InputError, match="leaves no rows"):
        describe(folder, Options(filter=["x0 > 1e9"]), LocalRunner())


def test_a_cluster_finds_what_one_process_does(shared_cluster, tmp_path):
    folder = write(mixed(80_000), tmp_path, 20)
    with Client(shared_cluster.address, set_as_default=False) as client:
        there = describe(folder, Options(), ClusterRunner(client))
    here = describe(folder, Options(), LocalRunner())
    assert there.estimated and there.columns.pop("plan") == here.columns.pop("plan")
    assert there.columns == {name: pytest.approx(column) for name, column in here.columns.items()}
