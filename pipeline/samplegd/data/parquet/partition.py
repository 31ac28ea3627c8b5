"""Stream the rows of Parquet files."""

import mmap
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from samplegd.common.redaction import redact
from samplegd.data.failures import is_missing, is_outage, raise_unchained, reason, reported
from samplegd.data.listing import File
from samplegd.data.listing.versions import Version
from samplegd.data.parquet.decoding import Reading
from samplegd.data.parquet.footers import UNREAD, OddFileError, RowGroup, Signature, row_groups
from samplegd.data.schema import LEVELS, conform
from samplegd.data.source import Chunk, RowRange, chunk_rows, coalesce
from samplegd.engine.runner import Readable
from samplegd.errors import InputError, RunError

FILE_COST = 256 << 10  # opening a file takes about as long as reading this much
SMALL_FILE = 4 << 20  # read in one request
LARGE_GROUP = 128 << 20  # a remote row group up to this size is fetched at once, and a larger one is streamed


class Piece(NamedTuple):
    """Some row groups of one file."""

    file: File
    groups: tuple[RowGroup, ...]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @property
    def bytes(self) -> int:
        """What reading it costs."""
        return FILE_COST + sum(group.bytes for group in self.groups)


@dataclass(frozen=True)
class FilePartition(Readable):
    fs: AbstractFileSystem
    pieces: tuple[Piece, ...]
    presumed: Signature | None = None  # the signature of files whose footers have not been read

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def bytes(self) -> int:
        return sum(piece.bytes for piece in self.pieces)

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        pieces, size = self.pieces if limit is None else _head(self.pieces, limit), chunk_rows(schema)
        reading = Reading(schema, size, limit is None, self.presumed)
        chunks = coalesce(chain.from_iterable(read(self.fs, piece, reading) for piece in pieces), size // 4)
        return chunks if isinstance(self.fs, LocalFileSystem) else _ahead(chunks)


def _head(pieces: Sequence[Piece], rows: int) -> Iterator[Piece]:
    for piece in pieces:
        if rows <= 0:
            return
        yield Piece(piece.file, _first(piece.groups, rows))
        rows -= piece.rows


def _first(groups: Sequence[RowGroup], rows: int) -> tuple[RowGroup, ...]:
    """The row groups of the first `rows`, with the last one cut short."""
    left = accumulate((-group.rows for group in groups), initial=rows)
    return tuple(replace(group, rows=min(group.rows, n)) for group, n in zip(groups, left, strict=False) if n > 0)


def read(fs: AbstractFileSystem, piece: Piece, reading: Reading) -> Iterator[Chunk]:
    file, groups, schema, local = piece.file, piece.groups, reading.schema, isinstance(fs, LocalFileSystem)
    at_hand = local or file.size <= SMALL_FILE
    at_once = not at_hand and reading.whole and max(group.bytes for group in groups) <= LARGE_GROUP
    with opened(fs, file, data=True) as (handle, release):
        streamed = not (at_once or isinstance(handle, pa.BufferReader))
        settings: dict[str, Any] = {
            "pre_buffer": at_once,
            "buffer_size": streamed * (1 << 16 if local else 1 << 21),
            "coerce_int96_timestamp_unit": "us",
            "page_checksum_verification": True,
        }
        reader, names = reading.open(handle, settings)
        if groups[0].index == UNREAD:
            groups = row_groups(reader.metadata) if reading.whole else _first(row_groups(reader.metadata), piece.rows)
        for group in groups:
            first = group.first
            for batch in reading.batches(reader, group.index, group.rows, names, at_hand, release):
                chunk = Chunk.of(_conformed(batch, schema, file), RowRange(file.name, first, batch.num_rows))
                first += batch.num_rows
                yield chunk
                del batch, chunk  # they may be views of the whole row group, and the next is about to be decoded
    _check_unchanged(fs, file)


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
            address = file.address
            with pa.BufferReader(fs.cat_file(address)) if small else fs.open(address, cache_type="none") as handle:
                yield handle, lambda: None
        elif data and not small and _may_map():
            with open(file.path, "rb") as handle:
                mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
            yield pa.BufferReader(pa.py_buffer(mapped)), partial(mapped.madvise, mmap.MADV_DONTNEED)
        else:
            with pa.OSFile(file.path) as handle:
                yield pa.BufferReader(handle.read_buffer()) if small else handle, lambda: None
    except (OddFileError, MemoryError):
        raise
    except Exception as error:  # every store's client has exceptions of its own
        if is_missing(error):
            where = "was removed during the run, or a worker cannot see it"
            raise_unchained(RunError(f"{file.shown} {where}. Every worker must find the data at the same path."))
        why = redact(reason(error), fs.storage_options)
        if is_outage(error):
            raise_unchained(RunError(f"Cannot read {file.shown}: {why}."))
        _check_unchanged(fs, file)
        raise_unchained(InputError(f"Cannot read {file.shown} as Parquet: {why}."))


def _check_unchanged(fs: AbstractFileSystem, file: File) -> None:
    """Passes over different contents would add up to a model of neither."""
    try:
        if not Version.now(fs, file.address).differs(file.version):
            return
    except Exception as error:
        if not is_missing(error):
            with reported(InputError, f"Cannot read {file.shown}", fs.storage_options):
                raise
    raise_unchained(RunError(f"{file.shown} changed during the run. Run the job again."))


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
