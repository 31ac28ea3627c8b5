"""What the jobs share: find the data, claim the output, choose where to run, and complete the record."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any

from samplegd import __version__
from samplegd.data.listing import Listing, list_files, paths_in
from samplegd.data.outputs import PartWriter, Stage, publish, redact, refuse_inside
from samplegd.data.outputs.folder import Folder, on_same_storage
from samplegd.engine.runner import LocalRunner, Runner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd_jobs.job import Record, Request

MODEL = "model.json"
SMALL_BYTES = 2 * 10**6  # below this, the work takes less time than starting a cluster
LIBRARIES = ("dask", "distributed", "dask-ml", "numba", "numpy", "pyarrow", "scipy")
UNRECORDED = ("data", "model", "out", "json", "storage_options")


@dataclass(frozen=True)
class Output:
    """The job's output folder, which it may lack."""

    request: Request
    stage: Stage | None

    @property
    def parts(self) -> PartWriter:
        assert self.stage is not None
        return self.stage.parts

    @property
    def holds_model(self) -> bool:
        return bool(self.stage and self.stage.previous and MODEL in self.stage.previous["output_files"])

    def finish(
        self, record: Record, data: Listing | None = None, files: Mapping[str, str | bytes] | None = None
    ) -> Record:
        """Say how the result was made, and publish it."""
        whole = {"job": self.request.job, **record, **_provenance(self.request, data, record.get("inputs", {}))}
        if self.stage is None:
            return whole
        for name, content in (files or {}).items():
            self.stage.write(name, content)
        return self.stage.commit({**whole, "out": redact(self.request["out"])})


@contextmanager
def claim_output(request: Request, *, rows: bool = False, names: Sequence[str] = ()) -> Iterator[Output]:
    """`rows` and `names` say what will be written, so that a wrong `--out` is refused before any work."""
    if request["out"] is None:
        yield Output(request, None)
        return
    inputs = paths_in(request["data"]) if "data" in request.values else []
    if "model" in request.values:  # the file, since an output may lie below the model's folder
        inputs.append(f"{request['model'].removesuffix('/' + MODEL)}/{MODEL}")
    with publish(request["out"], inputs, request["storage_options"], rows=rows, names=names) as stage:
        output = Output(request, stage)
        if output.holds_model and MODEL not in names:
            raise InputError(
                f"--out {request['out']} holds a model, which {request.job} would delete. Choose another folder."
            )
        yield output


@contextmanager
def open_runner(
    request: Request, size: int, jobs: Sequence[str], pca: bool = False, paths: Sequence[str] = ()
) -> Iterator[Runner]:
    """A runner for the workflows `jobs` on `size` bytes of data, whose workers must see the local `paths`."""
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
def session(
    request: Request, *, rows: bool = False, names: Sequence[str] = (), pca: bool = False
) -> Iterator[tuple[Listing, Runner, Output]]:
    """For a job that reads `data` through the workflow of its own name. The cheap checks come first."""
    data = list_files(request["data"], request["storage_options"])
    if (state := request.values.get("state")) is not None:
        _check_state(state, request)
    with ExitStack() as stack:
        output = stack.enter_context(claim_output(request, rows=rows, names=names))
        paths = [data.files[0].path] if data.local else []
        yield data, stack.enter_context(open_runner(request, data.bytes, [request.job], pca, paths)), output


def _check_state(state: str, request: Request) -> None:
    secrets = request["storage_options"]
    refuse_inside(state, paths_in(request["data"]), "--state", secrets)
    place = Folder.at(state, secrets)
    for out in on_same_storage(place, [request["out"]], secrets):
        if PurePosixPath(place.root).is_relative_to(out.root):
            raise InputError(f"--state {place.shown} is inside --out, which each run replaces. Put it beside that.")


def _provenance(request: Request, data: Listing | None, inputs: Record) -> Record:
    options = {name: value for name, value in request.values.items() if name not in UNRECORDED}
    made: Record = {}
    if data is not None:
        checked = request.build(Options).record()
        made["options"] = {name: _redacted(checked.get(name, value)) for name, value in options.items()}
        made["inputs"] = {**inputs, "data": data.location, "files": len(data.files), "bytes": data.bytes}
        made["inputs"]["paths"] = list(map(redact, paths_in(request["data"])))
        if "model" in request.values:
            made["inputs"]["model"] = redact(request["model"])
    versions = {"samplegd": __version__, "python": platform.python_version()}
    made["versions"] = versions | {name: version(name) for name in LIBRARIES}
    made["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
    return made


def _redacted(value: Any) -> Any:
    return redact(value) if isinstance(value, str) else value
