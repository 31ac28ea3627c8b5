"""The whole job on real worker processes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, get_task_stream

from fits import assert_full_data_answer, fit, mixed, oracle, table, write
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options
from samplegd.workflows.compare import compare
from samplegd.workflows.sample import sample
from servers import dask_processes


@pytest.fixture(scope="module")
def client(shared_cluster):
    with Client(shared_cluster.address, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(mixed(150_000), tmp_path_factory.mktemp("rows"), 60)


def test_one_seed_gives_one_sample_and_model_wherever_it_runs(client, folder):
    alone = LocalRunner()
    alone.workers = 1
    runners = [alone, ClusterRunner(client)]
    here, there = (r.fetch(sample(folder, Options(target="y"), r).table).to_pandas() for r in runners)
    pd.testing.assert_frame_equal(here, there, rtol=1e-7)
    here, there = (fit(folder, runner=runner).record for runner in runners)
    assert here["inputs"]["partitions"] > 2
    assert here["coefficients"] == pytest.approx(there["coefficients"], rel=1e-9)
    assert fit(folder, seed=1).record["sample"]["coefficients"] != here["sample"]["coefficients"]


def test_a_worker_computes_the_principal_components(client, tmp_path):
    def watch(dask_worker):
        from unittest import mock

        def svd(matrix, *arguments, original=np.linalg.svd, **options):
            result = original(matrix, *arguments, **options)
            dask_worker.spectra.append(result[1])
            return result

        dask_worker.spectra, dask_worker.patch = [], mock.patch("numpy.linalg.svd", svd)
        dask_worker.patch.start()

    def stop(dask_worker):
        dask_worker.patch.stop()
        return dask_worker.spectra

    frame = table(20_000, columns=4)
    client.run(watch)
    try:
        fit(write(frame, tmp_path), runner=ClusterRunner(client), sample_size=1000)
    finally:
        spectra = [each for own in client.run(stop).values() for each in own]
    shares = np.linalg.eigvalsh(frame.drop(columns="y").corr())[::-1] / 4
    assert any(len(each) == 4 and np.allclose(each**2 / np.sum(each**2), shares) for each in spectra)


def test_the_sample_is_fitted_in_one_task(client, folder):
    with get_task_stream(client) as stream:
        fit(folder, runner=ClusterRunner(client))
    assert sum("descend_on_sample" in str(task["key"]) for task in stream.data) == 1


@pytest.mark.parametrize("total_memory", [0, 10**10])
def test_the_full_arm_streamed_or_cached(client, folder, total_memory):
    runner = ClusterRunner(client)
    runner.total_memory = total_memory
    with get_task_stream(client) as stream:
        record = fit(folder, runner=runner, method="full").record
    assert any("cache" in str(task["key"]) for task in stream.data) == bool(total_memory)
    assert record["passes"] > record["epochs"] + 1
    assert_full_data_answer(record, oracle(pd.read_parquet(folder), record))


@pytest.mark.parametrize(("rows", "family"), [(800, "gaussian"), (60_000, "binomial")])
def test_compare(client, tmp_path, rows, family):
    record = compare(write(table(rows, family), tmp_path), Options(target="y"), ClusterRunner(client), ["lbfgs"]).record
    runs = {run["name"]: run for run in record["runs"]}
    assert list(runs)[:6] == [
        "sample",
        "full batch",
        "sample alone",
        "sample projected",
        "uniform sample",
        "full newton",
    ]
    assert {(run["rows"], run["holdout"]["rows"]) for run in runs.values()} == {(record["rows"], rows - record["rows"])}
    assert runs["uniform sample"]["sample_rows"] == runs["sample"]["sample_rows"] < record["rows"]
    assert max(runs[name]["distance"] for name in ("sample", "full batch", "full newton", "full lbfgs")) < 0.01
    assert runs["uniform sample"]["distance"] < 0.01 < runs["sample alone"]["distance"]
    assert runs["uniform sample"]["sample"]["matched"] == runs["sample"]["sample"]["matched"]
    assert not runs["sample alone"]["converged"]
    if family == "gaussian":
        assert (runs["one-pass solve"]["passes"], runs["one-pass solve"]["converged"]) == (1, True)
    else:  # the full-data arm starts at the pilot, which is far below the constant model
        first = runs["full newton"]
        assert first["history"][0]["loss"] == pytest.approx(first["history"][-1]["loss"], rel=0.01)
    assert runs["sample projected"]["columns"] < runs["sample"]["columns"]
    assert runs["sample"]["passes"] < runs["full batch"]["passes"]


@pytest.mark.slow
def test_one_huge_row_group_trains_in_bounded_memory(tmp_path):
    random = np.random.default_rng(0)
    columns = {f"x{j}": random.standard_normal(4_000_000) for j in range(50)}
    columns["y"] = columns["x0"] + random.logistic(size=4_000_000) > 0
    pq.write_table(pa.table(columns), tmp_path / "one.parquet", row_group_size=4_000_000)
    with dask_processes(tmp_path, workers=0) as processes:
        workers = [processes.add_worker(memory_limit="1GB") for _ in range(2)]
        with Client(processes.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            record = fit(tmp_path / "one.parquet", runner=ClusterRunner(client)).record
            peaks = client.run(lambda: next(int(s.split()[1]) for s in open("/proc/self/status") if "VmHWM" in s))  # noqa: SIM115
        assert all(worker.poll() is None for worker in workers)
    assert max(peaks.values()) * 1024 < 0.8e9
    assert record["coefficients"]["x0"] == pytest.approx(1, abs=0.01)
