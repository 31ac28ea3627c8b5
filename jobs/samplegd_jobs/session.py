"""What the jobs share: find the data, claim the output, choose where to run, and publish the result."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any

from samplegd import __version__
from samplegd.common.redaction import redact
from samplegd.data.listing import Listing, list_files, paths_in
from samplegd.data.outputs import PartWriter, Stage, publish, refuse_inside
from samplegd.data.outputs.folder import Folder, on_same_storage
from samplegd.engine.runner import LocalRunner, Runner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd.report import REPORT, render
from samplegd.result import Record
from samplegd_jobs.job import MODEL, Request

SMALL_BYTES = 2 * 10**6  # below this, the work takes less time than starting a cluster
LIBRARIES = ("dask", "distributed", "dask-ml", "numba", "numpy", "pyarrow", "scipy")
MODELS = ("model", "against")  # the settings that name a model
UNRECORDED = ("data", "model", "against", "out", "json", "storage_options")


@dataclass(frozen=True)
class Output:
    """A job's claim on its output folder. It has no `stage` if the job was given no folder."""

    request: Request
    stage: Stage | None
    settled: Options | None = None

    @property
    def options(self) -> Options:
        """The request's options, with plain values for `today` and `latest`."""
        return self.settled or self.request.options

    @property
    def parts(self) -> PartWriter:
        assert self.stage is not None
        return self.stage.parts

    @property
    def holds_model(self) -> bool:
        return bool(self.stage and self.stage.previous and MODEL in self.stage.previous["output_files"])

    def finish(self, result: Any, data: Listing | None = None, keep: int | None = None, **more: Any) -> Record:
        """Publish a workflow's result with its model and report. Return its record, with `more` and its provenance.

        With `keep`, that many results stay as versions.
        """
        job, out = self.request.job, self.request["out"]
        record = {"job": job.name, **result.record, **more}
        record |= _provenance(self.request, data, record.get("inputs", {}))
        if self.settled and (filters := _changed_filters(self.request.options, self.settled)):
            record["inputs"]["filters"] = filters
        if self.stage is None:
            return record
        from samplegd.workflows.folders import write_result

        model = result if MODEL in job.writes else None
        return write_result(self.stage, out, record, model, render if REPORT in job.writes else None, keep)


@contextmanager
def claim_output(request: Request, rows: bool = False) -> Iterator[Output]:
    """Claim `--out` before any work, so that a wrong one is refused early. `rows` says that Parquet will go there."""
    if request["out"] is None:
        yield Output(request, None)
        return
    job = request.job
    inputs = paths_in(request["data"]) if request.values.get("data") is not None else []
    for model in filter(None, map(request.values.get, MODELS)):  # the file, since an output may lie below its folder
        inputs.append(f"{model.removesuffix('/' + MODEL)}/{MODEL}")
    with publish(request["out"], inputs, request["storage_options"], rows=rows, names=job.writes) as stage:
        output = Output(request, stage)
        if output.holds_model and MODEL not in job.writes:
            refusal = f"--out {request['out']} holds a model, which {job.name} would delete. Choose another folder."
            raise InputError(refusal)
        yield output


@contextmanager
def open_runner(
    request: Request, size: int, jobs: Sequence[str], pca: bool = False, paths: Sequence[str] = ()
) -> Iterator[Runner]:
    """Yield a runner for the workflows `jobs` on `size` bytes of data. Its workers must see the local `paths`."""
    import dask

    named = request["cluster"] is not None or request["scheduler"] is not None
    if size < SMALL_BYTES and not named and not dask.config.get("scheduler-address", None):
        yield LocalRunner()
        return

    from samplegd.engine.cluster import choose_cluster, open_cluster
    from samplegd.engine.local_worker import quiet_dask

    spec = choose_cluster(request["cluster"], request["scheduler"])
    quiet_dask()
    workflows = [f"samplegd.{'examples' if job == 'generate' else 'workflows'}.{job}" for job in jobs]
    imports = [*workflows, "dask_ml.decomposition"] if pca else workflows
    preload = ["samplegd_jobs.warm_up", *workflows, *(["dask.array"] if pca else [])]
    with open_cluster(spec, imports=imports, preload=preload, paths=paths) as runner:
        yield runner


@contextmanager
def session(request: Request, *, rows: bool = False, pca: bool = False) -> Iterator[tuple[Listing, Runner, Output]]:
    """Yield the data, runner and output for a job that has a workflow of its name. The cheap checks come first."""
    data = list_files(request["data"], request.options.storage_options, request.options.snapshot)
    if request.options.state is not None:
        _check_state(request.options.state, request)
    paths = [data.files[0].path] if data.local else []
    with claim_output(request, rows) as out, open_runner(request, data.bytes, [request.job.name], pca, paths) as runner:
        from samplegd.data.relative import settled

        yield data, runner, replace(out, settled=settled(data, request.options, runner))


def _changed_filters(given: Options, settled: Options) -> dict[str, str]:
    """Return what each filter that has `today` or `latest` has come to."""
    pairs = zip((*given.filter, given.holdout_filter), (*settled.filter, settled.holdout_filter), strict=False)
    return {before: after for before, after in pairs if before and after and before != after}


def _check_state(state: str, request: Request) -> None:
    """Refuse a state folder that lies inside the data or the output."""
    secrets = request["storage_options"]
    refuse_inside(state, paths_in(request["data"]), "--state", secrets)
    place = Folder.at(state, secrets)
    for out in on_same_storage(place, [request["out"]], secrets):
        if PurePosixPath(place.root).is_relative_to(out.root):
            raise InputError(f"--state {place.shown} is inside --out, which each run replaces. Put it beside that.")


def _provenance(request: Request, data: Listing | None, inputs: Record) -> Record:
    """Return the keys of a record that say how it was made: its options, inputs, versions and time."""
    made: Record = {}
    if data is not None:
        checked = request.options.record()
        options = {name: checked.get(name, value) for name, value in request.values.items() if name not in UNRECORDED}
        made["options"] = {name: redact(value) if isinstance(value, str) else value for name, value in options.items()}
        made["inputs"] = {**inputs, "data": data.location, "files": len(data.files), "bytes": data.bytes}
        made["inputs"]["paths"] = list(map(redact, paths_in(request["data"])))
        made["inputs"] |= {} if data.snapshot is None else {"snapshot": data.snapshot}
        made["inputs"] |= {name: redact(request[name]) for name in MODELS if request.values.get(name)}
    versions = {"samplegd": __version__, "python": platform.python_version()} | {n: version(n) for n in LIBRARIES}
    return made | {"versions": versions, "finished": datetime.now(UTC).isoformat(timespec="seconds")}
