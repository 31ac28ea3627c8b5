"""Stream the rows of Parquet files."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from samplegd.data.listing import File, stamp_now
from samplegd.data.outputs import redact
from samplegd.data.schema import LEVELS, conform
from samplegd.data.source import Chunk, Span, chunk_rows, coalesce
from samplegd.errors import InputError, RunError

SMALL_FILE = 4 << 20  # read in one request
LARGE_GROUP = 128 << 20  # a row group up to this size is mapped or fetched at once, and a larger one is streamed


@dataclass(frozen=True)
class RowGroup:
    index: int
    first: int
    rows: int
    bytes: int


@dataclass(frozen=True)
class Piece:
    """Some row groups of one file."""

    file: File
    groups: tuple[RowGroup, ...]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)


@dataclass(frozen=True)
class FilePartition:
    fs: AbstractFileSystem
    pieces: tuple[Piece, ...]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        size = chunk_rows(schema)
        if limit is not None:
            return coalesce(self._head(schema, limit, min(size, limit)), size)
        chunks = coalesce((chunk for piece in self.pieces for chunk in read(self.fs, piece, schema, size)), size)
        return chunks if isinstance(self.fs, LocalFileSystem) else _ahead(chunks)

    def _head(self, schema: pa.Schema, limit: int, size: int) -> Iterator[Chunk]:
        size = -(-limit // -(-limit // size))  # whole chunks that add up to the limit
        for piece in self.pieces:
            for chunk in read(self.fs, piece, schema, size, whole=False):
                yield chunk.where(np.arange(len(chunk)) < limit)
                limit -= len(chunk)
                if limit <= 0:
                    return


def read(fs: AbstractFileSystem, piece: Piece, schema: pa.Schema, size: int, whole: bool = True) -> Iterator[Chunk]:
    """`whole` says that every row will be asked for, so that it pays to fetch a row group at once."""
    file, local, metadata = piece.file, isinstance(fs, LocalFileSystem), None
    at_once = max(group.bytes for group in piece.groups) <= LARGE_GROUP and (whole or local)
    how = "whole" if file.size <= SMALL_FILE else "mapped" if local and at_once and _expendable() else "open"
    settings: dict[str, Any] = {
        "pre_buffer": how == "open" and at_once and not local,
        "buffer_size": 0 if how != "open" else 1 << 16 if local else 0 if at_once else 1 << 21,
        "coerce_int96_timestamp_unit": "us",
    }
    # Mapped pages count against a worker's memory limit until the map is closed.
    for groups in [[group] for group in piece.groups] if how == "mapped" else [piece.groups]:
        with opened(fs, file, how) as handle:
            reader = pq.ParquetFile(handle, metadata=metadata, **settings)
            metadata, stored = reader.metadata, set(reader.schema_arrow.names)
            names = [name for name in schema.names if name in stored]
            if coded := [name for name in names if schema.field(name).type == LEVELS]:
                reader = pq.ParquetFile(handle, metadata=metadata, read_dictionary=coded, **settings)
            for group in groups:
                first = group.first
                for batch in reader.iter_batches(size, [group.index], names, use_threads=False):
                    yield Chunk.of(_conformed(batch, schema, file), Span(file.name, first, batch.num_rows))
                    first += batch.num_rows
    _check_unchanged(fs, file)


def _expendable() -> bool:
    """A mapped file that is cut short kills its reader, so only a process that a nanny would restart may map one."""
    return multiprocessing.parent_process() is not None


@contextmanager
def opened(fs: AbstractFileSystem, file: File, how: str = "open") -> Iterator[Any]:
    """The file, for Arrow to read, with a message that names it on any failure."""
    try:
        if isinstance(fs, LocalFileSystem):
            with pa.memory_map(file.path) if how == "mapped" else pa.OSFile(file.path) as handle:
                yield pa.BufferReader(handle.read_buffer()) if how == "whole" else handle
        elif how == "whole":
            yield pa.BufferReader(fs.cat_file(file.path))
        else:
            with fs.open(file.path, "rb", cache_type="none") as handle:
                yield handle
    except FileNotFoundError:
        where = "was removed during the run, or a worker cannot see it"
        raise RunError(f"{file.path} {where}. Every worker must find the data at the same path.") from None
    except (OSError, pa.ArrowException) as error:
        _check_unchanged(fs, file)
        raise InputError(f"Cannot read {file.path} as Parquet: {redact(str(error)).splitlines()[0]}") from None


def _check_unchanged(fs: AbstractFileSystem, file: File) -> None:
    """Passes over different contents would add up to a model of neither."""
    try:
        same = stamp_now(fs, file.path) == file.stamp
    except FileNotFoundError:
        same = False
    if not same:
        raise RunError(f"{file.path} changed during the run. Run the job again.")


def _conformed(batch: pa.RecordBatch, schema: pa.Schema, file: File) -> pa.RecordBatch:
    if batch.schema.equals(schema):
        return batch
    stored = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays: Sequence[pa.Array] = [
        conform(stored[field.name], field.type)
        if field.name in stored
        else _constant(file.keys.get(field.name), field.type, batch.num_rows)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else batch


def _constant(value: str | None, type_: pa.DataType, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, type_)
    if type_ == LEVELS:
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]), safe=False)
    return pa.repeat(pa.scalar(value).cast(type_), rows)


def _ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Fetch the next chunk while this one is being computed on."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk
