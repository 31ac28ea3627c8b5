"""A result folder: its record, which of its files are ours, and how a task writes a Parquet part into it."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from samplegd.common.redaction import redact
from samplegd.data.failures import reported
from samplegd.data.stores import file_system, read_bytes
from samplegd.errors import InputError, RunError

if TYPE_CHECKING:
    import pyarrow as pa

RECORD, ROWS_RECORD = "result.json", "_result.json"
PENDING = "_samplegd.pending"  # lists the files of a replacement that is under way, in case it is cut short
VERSIONS = "versions"  # the folder of results that --keep-versions keeps
PART_SUFFIX = "-{}.parquet"  # with the id of the run that wrote it
STAGED = ".staged"

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None


@dataclass(frozen=True)
class Folder:
    """A folder on any file system, which need not exist yet."""

    fs: AbstractFileSystem = field(repr=False)
    root: str = field(repr=False)
    shown: str  # as the user typed it, without credentials

    @classmethod
    def at(cls, location: Location, storage_options: StorageOptions = None) -> Folder:
        url = os.fspath(location)
        if not url:
            raise InputError("A folder's name cannot be empty.")
        with reported(InputError, f"Cannot open {redact(url)}", storage_options):
            fs, root = file_system(url, storage_options)
        root = os.path.realpath(root) if isinstance(fs, LocalFileSystem) else root.rstrip("/")
        return cls(fs, root, redact(url))

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def writing(self) -> AbstractContextManager[None]:
        """Return a context in which the file system's failures become a message that names this folder."""
        return reported(RunError, f"Cannot write to {self.shown}", self.fs.storage_options)

    def read(self, name: str) -> bytes:
        self.fs.invalidate_cache()
        return read_bytes(self.fs, self.path(name))

    def manifest(self, name: str) -> dict[str, Any] | None:
        """Return the JSON file `name` if it is one of ours, which carry a run id and list the run's files."""
        try:
            content = json.loads(self.read(name))
        except FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError:
            return None
        ours = isinstance(content, dict) and "run_id" in content and isinstance(content.get("output_files"), list)
        return content if ours else None

    def record(self) -> dict[str, Any] | None:
        return self.manifest(RECORD) or self.manifest(ROWS_RECORD)

    def owned(self) -> set[str]:
        """Return the files that earlier runs wrote here. No other file is ever replaced or deleted."""
        names: set[str] = set()
        for name in (RECORD, ROWS_RECORD, PENDING):
            if content := self.manifest(name):
                names.update([name], content["output_files"], content.get("parts", ()))
        return {name for name in names if _stays_inside(name) and not is_version(name)}

    def refuse_foreign(self, names: Iterable[str], owned: set[str]) -> None:
        self.fs.invalidate_cache()
        for name in names:
            if name not in owned and not is_version(name) and self.fs.exists(self.path(name)):
                raise InputError(
                    f"{self.shown} holds a {name} that samplegd did not write. Move it, or choose another folder."
                )


@dataclass(frozen=True)
class PartWriter:
    """Writes a run's Parquet parts from its tasks. A part appears whole or not at all, so a task may run twice."""

    target: Folder
    run_id: str

    def write(
        self, index: int, folder: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], **parquet: Any
    ) -> str:
        """Stream `batches` into part number `index` under the relative `folder`, and return its relative name."""
        import pyarrow.parquet as pq

        name = str(PurePosixPath(folder, f"part-{index:08d}{PART_SUFFIX.format(self.run_id)}"))
        if not _stays_inside(name):
            raise ValueError(f"{folder!r} is not a folder inside the output")
        with ExitStack() as stack:
            with self.target.writing():
                sink = stack.enter_context(self._local(name) if self.target.local else self._remote(name))
                writer = pq.ParquetWriter(sink, schema, **parquet)
                stack.callback(_abandon, writer)
            for batch in batches:  # a failure to produce a batch is not a failure to write
                with self.target.writing():
                    writer.write_batch(batch)
            with self.target.writing():
                writer.close()
                stack.close()
        return name

    @contextmanager
    def _local(self, name: str) -> Iterator[Any]:
        """Yield a draft file, and rename it into the stage once it is complete."""
        import pyarrow as pa

        root = Path(self.target.root)
        if not root.is_dir():
            shown = self.target.shown
            raise RunError(f"A worker cannot see {shown}. Give --out a shared file system or an object store.")
        # One level at a time, so that a task that outlives its run cannot bring the stage back.
        for parent in reversed(PurePosixPath(name).parents[:-1]):
            (root / parent).mkdir(exist_ok=True)
        draft = root.parent / uuid4().hex  # beside the stage, where a killed worker's half is never published
        with pa.OSFile(str(draft), "wb") as sink:
            yield sink
        os.replace(draft, root / name)

    @contextmanager
    def _remote(self, name: str) -> Iterator[Any]:
        sink = self.target.fs.open(self.target.path(staged(name)), "wb", autocommit=False)
        try:
            with sink:
                yield sink
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                sink.discard()
            raise
        sink.commit()


def staged(name: str) -> str:
    """Return a part's name on a store until it is published. Readers of folders and of `*.parquet` both skip it."""
    folder, slash, base = name.rpartition("/")
    return f"{folder}{slash}_{base}{STAGED}"


def is_version(name: str) -> bool:
    """Say whether a file is part of a kept version, which no later result replaces."""
    return name.startswith(f"{VERSIONS}/")


def _abandon(writer: Any) -> None:
    """Close a writer before its sink, or it would try again, noisily, when it is collected."""
    with suppress(Exception):
        writer.close()
    writer.is_open = False


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def read_record(folder: Location, storage_options: StorageOptions = None) -> dict[str, Any]:
    """Return the record of the result in `folder`."""
    place = Folder.at(folder, storage_options)
    with reported(InputError, f"Cannot read {place.shown}", storage_options):
        record = place.record()
    if record is None:
        raise InputError(f"{place.shown} holds no result of samplegd: it has no readable {RECORD} or {ROWS_RECORD}.")
    return record


def read_file(folder: Location, name: str, storage_options: StorageOptions = None) -> bytes:
    place = Folder.at(folder, storage_options)
    with reported(InputError, f"Cannot read {name} in {place.shown}", storage_options):
        try:
            return place.read(name)
        except FileNotFoundError:
            raise InputError(f"There is no {name} in {place.shown}.") from None


def refuse_inside(
    folder: Location, inputs: Iterable[Location], option_name: str, storage_options: StorageOptions = None
) -> None:
    """Refuse a folder whose files the next run would read as data. An input may be a glob."""
    place = Folder.at(folder, storage_options)
    path = PurePosixPath(place.root)
    written = [path / "part-0.parquet", path / RECORD, path, *path.parents]
    for source in on_same_storage(place, inputs, storage_options):
        matched = has_magic(source.root) and any(re.match(glob_translate(source.root), str(name)) for name in written)
        if matched or path.is_relative_to(source.root):
            raise InputError(
                f"{option_name} {place.shown} is inside the input {source.shown}. Choose a folder outside it."
            )


def on_same_storage(place: Folder, inputs: Iterable[Location], storage_options: StorageOptions) -> list[Folder]:
    """Return those of `inputs` that have the protocol of `place`, so that their paths can be compared with its own."""
    sources = [Folder.at(source, storage_options) for source in inputs]
    return [source for source in sources if source.fs.protocol == place.fs.protocol]


def to_json(value: Any) -> str:
    """Return strict JSON: NumPy's values become plain ones, and a number that is not finite becomes null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
