"""Stream the rows of Parquet files."""

import mmap
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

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
LARGE_GROUP = 128 << 20  # a remote row group up to this size is fetched at once, and a larger one is streamed


@dataclass(frozen=True)
class RowGroup:
    index: int
    first: int
    rows: int
    bytes: int


class Piece(NamedTuple):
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
    """`whole` says that every row will be asked for, so that it pays to fetch a remote row group at once."""
    file, local = piece.file, isinstance(fs, LocalFileSystem)
    at_once = whole and not local and max(group.bytes for group in piece.groups) <= LARGE_GROUP
    with opened(fs, file, data=True) as (handle, release):
        streamed = not (at_once or isinstance(handle, pa.BufferReader))
        settings: dict[str, Any] = {
            "pre_buffer": at_once and file.size > SMALL_FILE,
            "buffer_size": streamed * (1 << 16 if local else 1 << 21),
            "coerce_int96_timestamp_unit": "us",
        }
        reader = pq.ParquetFile(handle, **settings)
        stored = reader.schema_arrow
        names, coded = _wanted(schema, stored)
        if coded:
            reader = pq.ParquetFile(handle, metadata=reader.metadata, read_dictionary=coded, **settings)
        for group in piece.groups:
            first = group.first
            for batch in reader.iter_batches(size, [group.index], names, use_threads=False):
                release()
                yield Chunk.of(_conformed(batch, schema, file), Span(file.name, first, batch.num_rows))
                first += batch.num_rows
    _check_unchanged(fs, file)


def _wanted(schema: pa.Schema, stored: pa.Schema) -> tuple[list[str] | None, list[str]]:
    """The columns to ask a file for, or None for all, and those to read as dictionaries."""
    if stored.equals(schema):
        return None, []
    present = set(stored.names)
    fields = [field for field in schema if field.name in present]
    return [field.name for field in fields], [field.name for field in fields if field.type == LEVELS]


def _may_map() -> bool:
    """A mapped file that is cut short kills its reader, so only a process that a nanny would restart may map one."""
    return multiprocessing.parent_process() is not None and hasattr(mmap, "MADV_DONTNEED")


@contextmanager
def opened(fs: AbstractFileSystem, file: File, data: bool = False) -> Iterator[tuple[Any, Callable[[], None]]]:
    """The file, for Arrow to read, with a message that names it on any failure.

    Mapped pages count against a worker's memory limit, so the function that comes with it lets go of them.
    """
    small = data and file.size <= SMALL_FILE
    try:
        if not isinstance(fs, LocalFileSystem):
            with pa.BufferReader(fs.cat_file(file.path)) if small else fs.open(file.path, cache_type="none") as handle:
                yield handle, lambda: None
        elif data and not small and _may_map():
            with open(file.path, "rb") as handle:
                mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
            yield pa.BufferReader(pa.py_buffer(mapped)), partial(mapped.madvise, mmap.MADV_DONTNEED)
        else:
            with pa.OSFile(file.path) as handle:
                yield pa.BufferReader(handle.read_buffer()) if small else handle, lambda: None
    except FileNotFoundError:
        where = "was removed during the run, or a worker cannot see it"
        raise RunError(f"{file.path} {where}. Every worker must find the data at the same path.") from None
    except (OSError, ValueError, pa.ArrowException) as error:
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
