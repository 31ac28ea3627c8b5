"""Workers that die or join, jobs that are killed, a full disk, and a cluster that serves many runs."""

import json
import os
import random
import resource
import signal
import subprocess
import threading
import time
from contextlib import suppress
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from commands import COMMAND, samplegd
from fits import fit, table, write
from samplegd.data.outputs import publish, read_record
from samplegd.data.parquet import planning
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.model import load_model
from samplegd.workflows.predict import predict
from servers import dask_processes, wait_until

SAMPLED, FULL = {"sample_size": 1500}, {"method": "full", "solver": "lbfgs"}


class Disturbed(ClusterRunner):
    """Passes the function of each pass or task that is named `phase` through `wrap`."""

    def __init__(self, client, phase, wrap):
        super().__init__(client)
        self.phase, self.wrap = phase, wrap

    def fold(self, fn, items, merge, what):
        return super().fold(self.wrap(fn) if what == self.phase else fn, items, merge, what)

    def submit(self, fn, *args):
        return super().submit(self.wrap(fn) if getattr(fn, "__name__", "") == self.phase else fn, *args)


@pytest.fixture(scope="module")
def frame():
    return table(30_000, "binomial", columns=3)


@pytest.fixture(scope="module")
def data(frame, tmp_path_factory):
    return write(frame, tmp_path_factory.mktemp("data"), files=12)


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with (
        dask_processes(tmp_path_factory.mktemp("cluster")) as processes,
        Client(processes.address, set_as_default=False) as client,
    ):
        yield processes, client


@pytest.fixture
def cluster(own_cluster, monkeypatch):
    """Two live workers, and a partition for each file."""
    monkeypatch.setattr(planning, "PARTITION_BYTES", (1, 1 << 30))
    processes, client = own_cluster
    for _ in range(2 - sum(worker.poll() is None for worker in processes.workers)):
        processes.add_worker()
    client.wait_for_workers(2, timeout=120)
    return own_cluster


@pytest.fixture
def losing(cluster, tmp_path):
    """Makes a runner whose worker is killed when it has done a task's work, and has not yet reported it."""
    processes, client = cluster
    note = str(tmp_path / "killed")

    def runner(phase, task):
        def wrap(fn):
            def doomed(*arguments):
                result = fn(*arguments)
                for number in range(task + 1):  # each task claims the first free number
                    with suppress(FileExistsError):
                        os.symlink(str(os.getpid()), f"{note}-{task - number}")
                        if number == task:
                            os.kill(os.getpid(), signal.SIGKILL)
                        break
                return result

            return doomed

        return Disturbed(client, phase, wrap)

    yield runner
    (victim,) = [worker for worker in processes.workers if str(worker.pid) == os.readlink(f"{note}-0")]
    assert victim.wait(10) == -signal.SIGKILL


def assert_undisturbed(record, data, **options):
    calm = fit(data, **options).record
    assert [record[key] for key in ("rows", "sample_rows")] == [calm[key] for key in ("rows", "sample_rows")]
    for key in ("intercept", "coefficients", "std_errors", "deviance"):
        assert record[key] == pytest.approx(calm[key], rel=1e-9)


@pytest.mark.parametrize(
    ("phase", "task", "options"),
    [
        ("survey", 6, SAMPLED),
        ("descend_on_sample", 0, SAMPLED),
        ("estimate", 0, SAMPLED),
        ("verify", 6, SAMPLED | {"verify": True}),
        pytest.param("correct", 0, SAMPLED | {"robust": True}, marks=pytest.mark.slow),
        ("epoch", 30, FULL),
    ],
)
def test_a_worker_dies_while_training(data, losing, phase, task, options):
    assert_undisturbed(fit(data, runner=losing(phase, task), **options).record, data, **options)


@pytest.mark.slow
def test_a_worker_dies_while_filling_the_state(data, losing, tmp_path):
    options = {"family": "gaussian", "sample_size": 1500}
    assert_undisturbed(fit(data, runner=losing("survey", 6), state=tmp_path / "s", **options).record, data, **options)
    again = fit(data, state=tmp_path / "s", **options).record
    assert again["files_read"] == 0


def test_a_worker_dies_in_a_short_pass_with_a_large_function(losing):
    large, runner = np.arange(2_000_000), losing("short", 1)
    assert runner.fetch(runner.fold(lambda i: large[i], range(4), sum, "short")) == 6


def test_a_worker_dies_while_writing_predictions(frame, data, losing, tmp_path):
    model = fit(frame).model
    with publish(tmp_path / "out", rows=True) as stage:
        stage.commit(predict(model, data, losing("predict", 6), stage.parts).record)
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out")["prediction"], model.predict(frame), rtol=1e-12)


def test_a_worker_joins_during_a_pass(data, cluster, tmp_path):
    processes, client = cluster
    notes, count = str(tmp_path), len(client.nthreads())
    joining = processes.add_worker().pid

    def note_arrival():
        client.wait_for_workers(count + 1, timeout=60)
        time.sleep(2)  # Dask may steal for it meanwhile. If not, it gets tasks of the next stage
        (tmp_path / "arrived").touch()

    threading.Thread(target=note_arrival, daemon=True).start()

    def wrap(fn):
        def waiting(item):  # the first workers hold their tasks until the new one is there
            open(f"{notes}/{os.getpid()}", "w").close()
            deadline = time.monotonic() + 60
            while {"arrived", str(joining)}.isdisjoint(os.listdir(notes)) and time.monotonic() < deadline:
                time.sleep(0.02)
            return fn(item)

        return waiting

    record = fit(data, runner=Disturbed(client, "survey", wrap), **SAMPLED).record
    assert (tmp_path / str(joining)).exists()
    assert len(client.nthreads()) == count + 1
    assert_undisturbed(record, data, **SAMPLED)


def test_thirty_jobs_leave_nothing_on_the_cluster(data, shared_cluster, tmp_path):
    train = ["train", data, "--target", "y", "--out", tmp_path / "model"]
    jobs = [
        (0, [*train, "--sample-size", 1500, "--holdout", 0.2]),
        (0, [*train, "--method", "full", "--solver", "newton"]),
        (0, ["predict", tmp_path / "model", data, "--out", tmp_path / "scored"]),
        (0, ["sample", data, "--sample-size", 500, "--state", tmp_path / "state", "--out", tmp_path / "sample"]),
        (2, [*train, "--family", "gamma"]),
    ]
    for status, command in islice(cycle(jobs), 30):
        assert samplegd(*command, "--scheduler", shared_cluster.address).exit_code == status
    with Client(shared_cluster.address, set_as_default=False) as client:
        wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0)
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


def test_a_state_that_cannot_grow_gives_one_error_and_keeps_the_model(data, tmp_path):
    command = ["train", str(data), "--target", "y", "--out", str(tmp_path / "model")]
    assert samplegd(*command).exit_code == 0
    before, command = read_record(tmp_path / "model"), [*command, "--state", str(tmp_path / "state")]
    limited = subprocess.run(
        [*COMMAND, *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert limited.returncode == 1
    assert limited.stderr.endswith(f"Error: Cannot write to --state {tmp_path / 'state'}: File too large.\n")
    assert read_record(tmp_path / "model") == before
    assert samplegd(*command).exit_code == 0


def run_and_kill(command, seconds=None):
    """Kill the job so long after it has reached its cluster. Returns its status, and the time from there to its end."""
    with subprocess.Popen([*COMMAND, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        assert b"Running on" in job.stderr.readline()
        began = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            job.wait(seconds)
        job.kill()
        return job.wait(), time.monotonic() - began


@pytest.mark.slow
@pytest.mark.parametrize("job", ["train", "predict"])
def test_twenty_kills_leave_a_whole_result(job, shared_cluster, tmp_path):
    """Two inputs take turns, so that the old result and the new one differ."""
    frames, out = [table(60_000, columns=3, seed=seed) for seed in (0, 1)], tmp_path / "out"
    inputs = [write(frame, tmp_path / f"data{i}", files=60) for i, frame in enumerate(frames)]
    assert samplegd("train", inputs[0], "--target", "y", "--out", tmp_path / "model").exit_code == 0
    model, expected = load_model(tmp_path / "model"), [fit(frame).record["coefficients"] for frame in frames]

    def command(i):
        own = [inputs[i], "--target", "y", "--state", tmp_path / "state"]
        own = own if job == "train" else [tmp_path / "model", inputs[i]]
        return [job, *own, "--out", out, "--scheduler", shared_cluster.address]

    def published():
        record = read_record(out)
        i = inputs.index(tmp_path / record["inputs"]["data"])
        if job == "train":
            stored = json.loads((out / "model.json").read_text())["fit"]["coefficients"]
            assert stored == record["coefficients"] == pytest.approx(expected[i], rel=1e-9)
        else:
            np.testing.assert_allclose(pd.read_parquet(out)["prediction"], model.predict(frames[i]), rtol=1e-9)
        return i

    chance, kills = random.Random(0), 0
    seconds = min(run_and_kill(command(i))[1] for i in (0, 1))
    for _ in range(60):
        new = 1 - published()
        status, _ = run_and_kill(command(new), chance.uniform(0, seconds))
        assert published() == new or status == -signal.SIGKILL
        assert (samplegd(*command(new)).exit_code, published()) == (0, new)
        if (kills := kills + (status == -signal.SIGKILL)) == 20:
            break
    assert kills == 20
