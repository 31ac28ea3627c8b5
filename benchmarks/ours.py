"""samplegd's entries. Each imports the package only in its own process."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.answers import Answer, Call, Entry
from benchmarks.datasets import Data
from benchmarks.peers import EPOCHS, arrays, standardised, unscaled
from benchmarks.processes import WORKERS, command
from samplegd.engine.current import current_runner
from samplegd.options import Options

COMMAND = str(Path(sys.executable).with_name("samplegd"))
KEPT = ("intercept", "coefficients", "alpha", "explained_variance_ratio", "rows", "passes")


def _answer(record: dict[str, Any]) -> Answer:
    return {key: record[key] for key in KEPT if key in record}


def _fit(data: Data, **settings: Any) -> Any:
    from samplegd.workflows.train import train

    options = Options(target=data.target, features=tuple(data.features), family=data.family, **settings)
    return train(data.path, options, current_runner())


def train(name: str = "samplegd", workers: int = WORKERS, **settings: Any) -> Entry:
    return Entry(name, "samplegd", lambda data, scratch: lambda: _answer(_fit(data, **settings).record), workers)


def _one_more_file(data: Data, scratch: Path) -> Call:
    """A run with --state, after the data has grown by its last hundredth."""
    import pyarrow.parquet as pq

    folder, state, last = scratch / "rows", scratch / "state", pq.read_table(data.files[-1])
    folder.mkdir()
    for file in data.files[:-1]:
        (folder / Path(file).name).symlink_to(file)
    old = len(last) - data.rows // 101
    pq.write_table(last.slice(0, old), folder / "yesterday.parquet")
    grown = replace(data, path=str(folder))
    _fit(grown, state=str(scratch / "yesterday"))
    pq.write_table(last.slice(old), folder / "today.parquet")

    def call() -> Answer:
        shutil.rmtree(state, ignore_errors=True)
        shutil.copytree(scratch / "yesterday", state)
        began = time.perf_counter()
        return {**_answer(_fit(grown, state=str(state)).record), "seconds": time.perf_counter() - began}

    return call


def _published(scratch: Path, write: Callable[[Any], dict[str, Any]]) -> Answer:
    from samplegd.data.outputs import publish

    out = str(scratch / "out")
    with publish(out, inputs=[]) as stage:
        record = write(stage.parts)
        stage.commit(record)
    return {**_answer(record), "out": out}


def _pca(data: Data, scratch: Path) -> Call:
    from samplegd.workflows.pca import pca

    return lambda: _answer(pca(data.path, Options(exclude=(data.target,)), current_runner()).record)


def _describe(data: Data, scratch: Path) -> Call:
    from samplegd.workflows.describe import describe

    return lambda: _answer(describe(data.path, Options(), current_runner()).record)


def _sample(data: Data, scratch: Path) -> Call:
    from samplegd.workflows.sample import sample

    options = Options(target=data.target)
    return lambda: _published(scratch, lambda parts: sample(data.path, options, current_runner(), parts).record)


def _predict(data: Data, scratch: Path) -> Call:
    from samplegd.workflows.predict import predict

    model = _fit(data).model
    return lambda: _published(scratch, lambda parts: predict(model, data.path, current_runner(), parts).record)


def _in_memory(data: Data, scratch: Path) -> Call:
    from samplegd import SampleGDRegressor

    X, y = arrays(data, "C")
    return lambda: unscaled(data, SampleGDRegressor().fit(X, y))


def _sgd(data: Data, scratch: Path) -> Call:
    """The time of one more epoch, on the rows that scikit-learn gets."""
    from samplegd import SampleGDRegressor

    X, y = arrays(data, "C")
    scaling = standardised(X)

    def call() -> Answer:
        model = SampleGDRegressor(solver="sgd", method="full", epochs=EPOCHS).fit(X, y)
        first, *later = (epoch["seconds"] for epoch in model.record_["history"])
        return {**unscaled(data, model, *scaling), "seconds": (later[-1] - first) / len(later)}

    return call


def _whole_command(data: Data, scratch: Path) -> Call:
    words = COMMAND, "train", data.path, "--target", data.target, "--out", str(scratch / "out"), "--json"
    return lambda: _answer(json.loads(command(*words)))


def _first_command(data: Data, scratch: Path) -> Call:
    """The whole command, with none of its loops compiled yet."""
    call = _whole_command(data, scratch)

    def cold() -> Answer:
        os.environ["NUMBA_CACHE_DIR"] = mkdtemp(dir=scratch)
        return call()

    return cold


def _command_with_model(job: str, *flags: str) -> Entry:
    """A whole command that applies a model, which is fitted to one file beforehand."""

    def setup(data: Data, scratch: Path) -> Call:
        model = str(scratch / "model")
        command(COMMAND, "train", data.files[0], "--target", data.target, "--out", model)
        rest = flags or (data.path, "--out", str(scratch / "out"))
        return lambda: {"printed": len(command(COMMAND, job, model, *rest))}

    return Entry(f"samplegd {job}", "samplegd", setup)


def _timed_only(name: str, kind: str, *words: str) -> Entry:
    return Entry(name, kind, lambda data, scratch: lambda: {"printed": len(command(*words))})


TRAIN = train()
ONE_WORKER = replace(TRAIN, name="samplegd, one worker", workers=1)
FULL_BATCH, FULL_NEWTON = (
    replace(train(f"--method full, {solver}", method="full", solver=solver), kind="baseline")
    for solver in ("batch", "newton")
)
ONE_MORE_FILE = replace(TRAIN, setup=_one_more_file)
PCA, DESCRIBE, SAMPLE, PREDICT = (replace(TRAIN, setup=setup) for setup in (_pca, _describe, _sample, _predict))
IN_MEMORY, SGD, WHOLE_COMMAND = (replace(TRAIN, setup=setup, workers=0) for setup in (_in_memory, _sgd, _whole_command))
FIRST_COMMAND = replace(WHOLE_COMMAND, name="samplegd, first job after an install", setup=_first_command)
WITH_MODEL = [*map(_command_with_model, ("predict", "evaluate")), _command_with_model("export", "--format", "sql")]
HELP = _timed_only("samplegd", "samplegd", COMMAND, "--help")
IMPORT_DASK_ML = _timed_only("import dask-ml", "baseline", sys.executable, "-c", "import dask_ml.decomposition")
