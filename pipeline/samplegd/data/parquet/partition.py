"""What one task reads of some Parquet files: open each, stream its rows, and notice if it has changed."""

import mmap
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from samplegd.common.redaction import redact
from samplegd.data.failures import is_missing, is_outage, raise_unchained, reason, reported
from samplegd.data.listing import File
from samplegd.data.listing.versions import Version
from samplegd.data.parquet.decoding import Decoder
from samplegd.data.parquet.footers import UNREAD, OddFileError, RowGroup, Signature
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
        """The cost of reading it, in bytes."""
        return FILE_COST + sum(group.bytes for group in self.groups)


@dataclass(frozen=True)
class FilePartition(Readable):
    """The `Partition` that consists of row groups of Parquet files."""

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
        pieces = self.pieces
        if limit is not None:
            pieces = tuple(Piece(piece.file, _first_groups(piece.groups, n)) for piece, n in _until(pieces, limit))
        decoder = Decoder(schema, chunk_rows(schema), limit is not None, self.presumed)
        chunks = coalesce(chain.from_iterable(read(self.fs, piece, decoder) for piece in pieces), decoder.size // 4)
        return chunks if isinstance(self.fs, LocalFileSystem) else _prefetched(chunks)


def _until(parts: Sequence[Any], rows: int) -> Iterator[tuple[Any, int]]:
    """Yield the pieces or row groups that hold the first `rows` rows, each with the number that is wanted of it."""
    for part in parts:
        if rows <= 0:
            return
        yield part, min(part.rows, rows)
        rows -= part.rows


def _first_groups(groups: Sequence[RowGroup], rows: int) -> tuple[RowGroup, ...]:
    return tuple(replace(group, rows=wanted) for group, wanted in _until(groups, rows))


def read(fs: AbstractFileSystem, piece: Piece, decoder: Decoder) -> Iterator[Chunk]:
    """Yield the rows of a piece, and then check that its file has not changed since it was listed."""
    file, groups, local = piece.file, piece.groups, isinstance(fs, LocalFileSystem)
    cheap_seeks = local or file.size <= SMALL_FILE
    pre_buffer = not cheap_seeks and not decoder.limited and max(group.bytes for group in groups) <= LARGE_GROUP
    with opened(fs, file, for_rows=True) as (handle, release):
        buffer_size = 0 if pre_buffer or isinstance(handle, pa.BufferReader) else 1 << 16 if local else 1 << 21
        parquet = decoder.open(handle, pre_buffer=pre_buffer, buffer_size=buffer_size, page_checksum_verification=True)
        if groups[0].index == UNREAD:
            groups = _first_groups(parquet.row_groups(), piece.rows) if decoder.limited else parquet.row_groups()
        for group in groups:
            first = group.first
            for batch in decoder.batches(parquet, group, cheap_seeks, release):
                yield Chunk.of(decoder.conformed(batch, file.keys), RowRange(file.name, first, len(batch)))
                first += len(batch)
                del batch  # it may be a view of the whole row group, and the next is about to be decoded
    _check_unchanged(fs, file)


def _may_map() -> bool:
    """Say whether a nanny would restart this process. A mapped file that is cut short kills its reader."""
    return multiprocessing.parent_process() is not None and hasattr(mmap, "MADV_DONTNEED")


@contextmanager
def opened(fs: AbstractFileSystem, file: File, for_rows: bool = False) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield a handle for Arrow to read, and turn any failure into a message that names the file.

    With it comes a function that releases mapped pages, which count against a worker's memory limit.
    """
    small = for_rows and file.size <= SMALL_FILE
    try:
        if not isinstance(fs, LocalFileSystem):
            address = file.address
            with pa.BufferReader(fs.cat_file(address)) if small else fs.open(address, cache_type="none") as handle:
                yield handle, lambda: None
        elif for_rows and not small and _may_map():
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
    """Fail if the file was rewritten or removed. Passes over different contents would add up to a model of neither."""
    try:
        if not Version.now(fs, file.address).differs(file.version):
            return
    except Exception as error:
        if not is_missing(error):
            with reported(InputError, f"Cannot read {file.shown}", fs.storage_options):
                raise
    raise_unchained(RunError(f"{file.shown} changed during the run. Run the job again."))


def _prefetched(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Fetch the next chunk while this one is being computed on."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk
