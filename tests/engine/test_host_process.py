"""Fits from Python leave the caller's process as they found it, and keep within its limits."""

import copy
import logging
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, get_task_stream
from distributed.system import MEMORY_LIMIT

from fits import table, write
from samplegd import SampleGDRegressor
from samplegd.data.frames import Frame, open_frame
from samplegd.engine.cluster import choose_cluster, open_cluster
from samplegd.engine.current import current_runner
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.runner import LocalRunner
from samplegd.options import SourceOptions
from samplegd.sampling.svd import svd, svd_graph

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(write(table(20_000, columns=3), tmp_path_factory.mktemp("data"), files=4))


def fitted(data):
    model = SampleGDRegressor(sample_size=1000).fit(data, "y")
    assert model.record_["pca"]["engine"] == "dask-ml"
    return model.coef_


@pytest.fixture
def settings_changed(data, monkeypatch):
    """Starts a list of every change to Dask's settings, however brief."""
    fitted(data)  # importing Dask's packages adds their defaults

    def start():
        changes, before, original = [], copy.deepcopy(dask.config.config), dask.config.set.__init__

        def noting(self, *args, **kwargs):
            original(self, *args, **kwargs)
            if dask.config.config != before:
                changes.append((args, kwargs))

        monkeypatch.setattr(dask.config.set, "__init__", noting)
        return changes

    return start


def test_fits_in_threads_change_no_settings(data, settings_changed):
    changes, level = settings_changed(), logging.getLogger("distributed").level
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        first, *rest = pool.map(fitted, [data] * 6)
    np.testing.assert_allclose(rest, [first] * 5)
    assert (changes, logging.getLogger("distributed").level, warnings.filters) == ([], level, filters)


def test_fits_on_a_cluster_change_no_settings(data, shared_cluster, settings_changed):
    with Client(shared_cluster.address) as client, get_task_stream(client) as stream:
        changes = settings_changed()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fitted, [data] * 2))
        assert changes == []
    assert stream.data


def test_an_opened_cluster_serves_the_estimators_and_changes_no_settings(data, settings_changed):
    changes = settings_changed()
    with open_cluster(choose_cluster()) as runner, get_task_stream(runner.client) as stream:
        fitted(data)
    assert stream.data and changes == []
    assert isinstance(current_runner(), LocalRunner)


def test_large_functions_and_arguments_travel_without_a_warning(shared_cluster):
    large = np.arange(2_000_000.0)
    with Client(shared_cluster.address, set_as_default=False) as client, warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        runner = ClusterRunner(client)
        for count in (2, 20):
            total = runner.fold(lambda i: large[i], range(count), lambda parts: sum(parts) + large[0], "test")
            picked = runner.submit(lambda a, i, more: a[int(i)] + more[0], large, total, [total])
            assert runner.fetch(picked) == count * (count - 1)


@pytest.mark.parametrize(("processes", "threads"), [(False, 1), (False, 2), (True, 1)])
def test_fits_inside_dask_tasks_keep_to_their_share(data, processes, threads):
    def task(form):
        runner, fit = current_runner(), SampleGDRegressor(sample_size=1000).fit
        rows = dd.read_parquet(data) if form in ("frame", "persisted") else data
        rows = rows.persist() if form == "persisted" else rows
        with ThreadPoolExecutor(1) as pool:
            model = pool.submit(fit, rows, "y").result() if form == "thread" else fit(rows, "y")
        return model.coef_, (runner.workers, runner.task_memory)

    size = {"n_workers": 1, "threads_per_worker": threads, "memory_limit": "4GB"}
    with Client(processes=processes, **size, **LOOPBACK) as client:
        futures = client.map(task, ["path", "path", "frame", "persisted", "thread"], pure=False)
        results = [future.result(timeout=90) for future in futures]
    for coefficients, share in results:
        np.testing.assert_allclose(coefficients, fitted(data), rtol=1e-6)
        assert share == (1, 4 * 10**9 // threads)


def test_workers_with_no_limit_share_their_machine():
    with Client(processes=False, n_workers=2, threads_per_worker=1, memory_limit=0, **LOOPBACK) as client:
        assert ClusterRunner(client).task_memory == MEMORY_LIMIT // 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
def test_the_processs_limits_count_without_importing_distributed():
    script = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_RSS, (10**9, 10**9))
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from samplegd.engine.runner import LocalRunner
print(LocalRunner().workers, LocalRunner().total_memory, "distributed" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", str(10**9), "False"]


def test_passes_that_overlap_or_fail_restore_the_blas_threads():
    script = """
import threading, numpy
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from samplegd.engine.runner import LocalRunner

def threads():
    return threadpool_info()[0]["num_threads"]

def run(entered, until):
    return LocalRunner(2).hold(lambda _: (entered.set(), until.wait(10), threads())[2], range(2))

before, (first_in, second_in, first_out) = threads(), (threading.Event() for _ in range(3))
with ThreadPoolExecutor(2) as pool:
    first = pool.submit(run, first_in, second_in)
    first_in.wait(10)
    second = pool.submit(run, second_in, first_out)
    assert first.result() == [1, 1]
    first_out.set()
    second.result()
    assert threads() == before
try:
    LocalRunner(2).fold(abs, range(20), lambda parts: 1 / 0, "test")
except ZeroDivisionError:  # while the traceback lives, as in an interactive session
    assert threads() == before
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True)


@pytest.mark.parametrize("blocks", [1, 2, 5])
@pytest.mark.parametrize(("columns", "rank"), [(1, 1), (1, 0), (2, 2), (6, 6), (6, 3), (6, 0)])
def test_one_graph_of_dask_ml_gives_every_component_of_any_matrix_of_its_shape(columns, rank, blocks):
    random = np.random.default_rng()
    factor = random.normal(size=(blocks * (columns + 1), rank)) @ random.normal(size=(rank, columns))
    singular, axes = svd(svd_graph(blocks, (columns + 1, columns)), np.split(factor, blocks))
    np.testing.assert_allclose(singular, np.linalg.svd(factor, compute_uv=False), atol=1e-12)
    np.testing.assert_allclose(axes @ axes.T, np.eye(columns), atol=1e-12)
    np.testing.assert_allclose(axes.T * singular**2 @ axes, factor.T @ factor, atol=1e-11)


def test_a_dask_frame_is_read_inside_a_task_without_a_client_on_the_worker():
    def task():
        frame = table(600, columns=2).assign(count=np.arange(600) % 7)
        rows, y = dd.from_pandas(frame, npartitions=3), dd.from_pandas(frame.y, npartitions=4)
        forms = [rows, Frame(rows.drop(columns="y"), {"y": y}), Frame(frame.drop(columns="y"), {"y": y})]
        return [set(open_frame(form, SourceOptions()).columns) == set(frame) for form in forms]

    with Client(n_workers=1, threads_per_worker=1, **LOOPBACK) as client, get_task_stream(client) as stream:
        assert client.submit(task).result(timeout=90) == [True] * 3
        clients = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))
    assert [name for name in clients if "worker" in name] == []
    assert len(stream.data) == 1
