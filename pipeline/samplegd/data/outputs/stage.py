"""Collect a run's files, and publish them together."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from samplegd.common.redaction import redact
from samplegd.data.failures import reported
from samplegd.data.outputs import versions
from samplegd.data.outputs.disk import Disk
from samplegd.data.outputs.folder import (
    RECORD,
    ROWS_RECORD,
    VERSIONS,
    Folder,
    Location,
    PartWriter,
    StorageOptions,
    on_same_storage,
    read_record,
    refuse_inside,
    to_json,
)
from samplegd.data.outputs.store import Store
from samplegd.errors import InputError, RunError


class Stage:
    """The files of a run that is under way. Nothing replaces the last good result before `commit`."""

    def __init__(self, target: Disk | Store, previous: dict[str, Any] | None) -> None:
        self.previous = previous  # the record that a commit would replace
        self.parts = PartWriter(target.parts_folder, target.run_id)
        self._target = target
        self._files: dict[str, bytes] = {}

    def write(self, name: str, data: bytes | str) -> None:
        """Add a small file. In a folder of rows its name must start with `_`, which Parquet readers skip."""
        self._files[name] = data.encode() if isinstance(data, str) else data

    def commit(self, record: Mapping[str, Any], keep: int | None = None) -> dict[str, Any]:
        """Publish, and return the record as written. Without `record["parts"]`, every written part counts.

        With `keep`, that many of the last results stay as versions, this one among them.
        """
        with self._target.folder.writing():
            written = self._target.written_parts()
        parts = list(record.get("parts", written))
        if lost := set(parts) - set(written):
            raise RunError(
                f"{min(lost)} is missing from {self._target.folder.shown}. "
                "Another run has replaced the result, or the workers write to another place of that name."
            )
        rows = {"parts": parts} if parts or "parts" in record else {}
        complete = {**record, **rows, "run_id": self._target.run_id, "output_files": sorted(self._files)}
        if keep:
            return self._publish_with_versions(complete, keep)
        self._publish(complete, sorted(parts))
        return complete

    def _publish_with_versions(self, record: dict[str, Any], keep: int) -> dict[str, Any]:
        """Old versions are deleted only once the new one is whole, so a run that is killed loses none."""
        folder, run_id = self._target.folder, self._target.run_id
        with folder.writing():
            whole = [run for run, is_whole in versions.versions_in(folder).items() if is_whole]
            last = versions.unkept(folder, whole) if keep > 1 else {}
            earlier = sorted({*whole, *(name.split("/")[1] for name in last)} - {run_id})
            kept = [*earlier[max(len(earlier) - keep + 1, 0) :], run_id]
            record = record | {"kept_versions": [f"{VERSIONS}/{run}" for run in kept]}
            files = {**self._files, RECORD: to_json(record).encode()}
            self._target.commit(last | versions.as_version(run_id, files) | files, [])
            versions.prune(folder, kept, files)
        return record

    def _publish(self, record: Mapping[str, Any], parts: list[str], amends: str | None = None) -> None:
        with self._target.folder.writing():
            if "parts" in record and (visible := [name for name in self._files if not name.startswith("_")]):
                raise ValueError(f"{visible[0]} would be read as rows: start its name with an underscore")
            name = ROWS_RECORD if "parts" in record else RECORD
            self._target.commit({**self._files, name: to_json(record).encode()}, parts, amends)


@contextmanager
def publish(
    out: Location,
    inputs: Iterable[Location] = (),
    storage_options: StorageOptions = None,
    *,
    rows: bool = False,
    names: Iterable[str] = (),
) -> Iterator[Stage]:
    """Yield a stage for the folder `out`. Leaving without a commit changes nothing.

    `rows` and `names` announce what will be written, so that a clash is refused before any work.
    """
    inputs = list(inputs)
    folder = Folder.at(out, storage_options)
    refuse_inside(out, inputs, "--out", storage_options)
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(3)}"  # sorts by the time of starting
    with ExitStack() as cleanup:
        with reported(InputError, f"Cannot write to --out {folder.shown}", storage_options):
            target = Disk(folder, run_id) if folder.local else Store(folder, run_id)
            target.begin(cleanup)
            owned = folder.owned()
            folder.refuse_foreign([ROWS_RECORD if rows else RECORD, *names], owned)
            for source in on_same_storage(folder, inputs, storage_options):
                _refuse_holding(folder, source, owned, rows)
            stage = Stage(target, folder.record())
        yield stage


def _refuse_holding(folder: Folder, source: Folder, owned: set[str], rows: bool) -> None:
    """Refuse an input inside the output folder, if it would be replaced, or read as part of the output."""
    if not PurePosixPath(source.root).is_relative_to(folder.root):
        return
    inside = PurePosixPath(source.root).relative_to(folder.root)
    if rows or any(PurePosixPath(name).is_relative_to(inside) for name in owned):
        raise InputError(f"--out {folder.shown} holds the input {source.shown}. Give the output a folder of its own.")


def write_file(location: Location, content: bytes, storage_options: StorageOptions = None) -> None:
    """Write one file, whole or not at all. It may not replace a file of a result."""
    url = os.fspath(location)
    parent, slash, name = url.rpartition("/")
    folder = Folder.at(parent + slash or ".", storage_options)
    with reported(InputError, f"Cannot write --out {redact(url)}", storage_options):
        if not name or folder.fs.isdir(folder.path(name)):
            raise InputError(f"--out {redact(url)} is a folder. Name a file.")
        if name in folder.owned() or name == "model.json":
            raise InputError(f"--out {redact(url)} is a file of a model or a result. Choose another name.")
        path = Path(folder.path(name))
        if not folder.local or (path.exists() and not path.is_file()):  # a store, or a pipe
            folder.fs.pipe_file(folder.path(name), content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.resolve().with_name(f".{secrets.token_hex(8)}.samplegd")
        try:
            draft.write_bytes(content)
            draft.replace(path.resolve())
        finally:
            draft.unlink(missing_ok=True)


def add_files(folder: Location, files: Mapping[str, bytes | str], storage_options: StorageOptions = None) -> None:
    """Add files to an existing result. They become part of it, so the next run removes them with the rest."""
    rows = "parts" in read_record(folder, storage_options)
    with publish(folder, storage_options=storage_options, rows=rows, names=files) as stage:
        for name, data in files.items():
            stage.write(name, data)
        record = stage.previous or read_record(folder, storage_options)
        stage._publish(record | {"output_files": sorted({*record["output_files"], *files})}, [], record["run_id"])
