"""What one task reads of some Parquet files: open each, stream its rows, and notice if it has changed."""

import mmap
import multiprocessing
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from samplegd.common.redaction import redact
from samplegd.data.failures import is_missing, is_outage, raise_unchained, reason, reported
from samplegd.data.listing import File, Version
from samplegd.data.parquet.footers import UNREAD, OddFileError, ParquetFile, RowGroup, Signature, signature
from samplegd.data.schema import conform
from samplegd.data.source import Chunk, RowRange, chunk_rows, coalesce, even_size
from samplegd.data.values import LEVELS, brackets_of, interval_text
from samplegd.engine.runner import Readable
from samplegd.errors import InputError, RunError

FILE_COST = 256 << 10  # opening a file takes about as long as reading this much
SMALL_FILE = 4 << 20  # read in one request
LARGE_GROUP = 128 << 20  # a remote row group up to this size is fetched at once, and a larger one is streamed

# Streaming holds each column's page and dictionary, so up to these decoded sizes it would save next to no memory.
WHOLE_COLUMN, WHOLE_GROUP = 4 << 20, 128 << 20
CALL_VALUES = 500_000  # decoded in one call to Arrow
DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow cannot decode these into a dictionary
DELTA_ROWS = 2048  # decoded at a time, since each row then holds a copy of its text, which may be long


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
        decoder = Decoder(schema, limit is not None, self.presumed)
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


class Decoder:
    """Decodes one task's files, one after another, into batches of `schema` with at most `size` rows.

    It asks Arrow for columns in the order and the portions that keep the work in the processor's cache.
    A `limited` task wants only the first rows of a row group. Every file must have the signature `presumed`, if given.
    """

    def __init__(self, schema: pa.Schema, limited: bool, presumed: Signature | None) -> None:
        self.schema, self.size, self.limited, self.presumed = schema, chunk_rows(schema), limited, presumed
        self._stored: pa.Schema | None = None  # the schema of the last file, which the next usually shares
        bounded = all(pa.types.is_primitive(type_) or type_ == LEVELS for type_ in schema.types)
        self._most_rows = min(WHOLE_COLUMN, WHOLE_GROUP // max(len(schema), 1)) // 8 if bounded else 0

    def open(self, handle: Any, **settings: Any) -> ParquetFile:
        """Start on the next file. Its text is decoded straight into dictionaries where its encodings allow that."""
        parquet = ParquetFile(handle, **settings)
        stored, metadata = parquet.schema_arrow, parquet.metadata
        if self._stored is None or not stored.equals(self._stored, check_metadata=True):
            if not metadata.num_rows:  # an empty file's types are arbitrary
                return parquet
            self._select_columns(parquet, stored)
        groups = range(metadata.num_row_groups)
        coded = [
            name
            for name, number in self._coded.items()
            if not parquet.signed
            and all(DELTA_ENCODINGS.isdisjoint(metadata.row_group(g).column(number).encodings) for g in groups)
        ]
        self._plain_text = len(coded) < len(self._coded)
        return ParquetFile(handle, metadata=metadata, read_dictionary=coded, **settings) if coded else parquet

    def _select_columns(self, parquet: ParquetFile, stored: pa.Schema) -> None:
        """Work out what to ask of files that have the schema `stored`: the names, the dictionaries, the intervals."""
        if self.presumed and signature(stored) != self.presumed:
            raise OddFileError
        same, own = stored.equals(self.schema), {field.name: field for field in stored}
        fields = [] if same else [field for field in self.schema if field.name in own]
        levels = [field.name for field in fields if field.type == LEVELS]
        self._stored, self._names = stored, None if same else [field.name for field in fields]
        self._coded = {name: parquet.column_numbers[name] for name in levels if name in parquet.column_numbers}
        self._brackets = {field.name: pair for field in fields if (pair := brackets_of(own[field.name]))}

    def batches(
        self, parquet: ParquetFile, group: RowGroup, cheap_seeks: bool, release: Callable[[], None]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the first `group.rows` rows of the group as they are stored, and call `release` after each read."""
        if cheap_seeks and group.rows <= self._most_rows and not self._plain_text:
            yield from self._by_column(parquet, group, release).to_batches(even_size(group.rows, self.size))
            return
        size = min(self.size // 2, DELTA_ROWS) if self._plain_text else self.size // 2
        for batch in _streamed(parquet, group, self._names, even_size(group.rows, size)):
            release()
            yield batch

    def _by_column(self, parquet: ParquetFile, group: RowGroup, release: Callable[[], None]) -> pa.Table:
        """Decode a few columns at a time to their end, which is a quarter faster than taking turns among many."""

        def decode(names: list[str] | None) -> pa.Table:
            if self.limited:
                table = pa.Table.from_batches(list(_streamed(parquet, group, names, group.rows)))
            else:
                table = parquet.read_row_group(group.index, names, use_threads=False)
            release()
            return table

        step = max(CALL_VALUES // (parquet.metadata.row_group(group.index).num_rows if self.limited else group.rows), 1)
        if step >= len(self.schema if self._names is None else self._names):
            return decode(self._names)
        names = self._names or self.schema.names
        tables = (decode(names[start : start + step]) for start in range(0, len(names), step))
        return pa.table(dict(pair for table in tables for pair in zip(table.column_names, table.columns, strict=True)))

    def conformed(self, batch: pa.RecordBatch, keys: Mapping[str, str | None]) -> pa.RecordBatch:
        """Return a batch of the open file in the task's schema. A column that it lacks is a hive key, or else null."""
        if batch.schema.equals(self.schema):
            return batch
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        stored |= {name: interval_text(stored[name], brackets) for name, brackets in self._brackets.items()}
        arrays = [
            conform(stored[f.name], f.type) if f.name in stored else _constant(keys.get(f.name), f.type, len(batch))
            for f in self.schema
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema) if arrays else batch


def _streamed(parquet: ParquetFile, group: RowGroup, names: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
    left = group.rows
    for batch in parquet.iter_batches(size, [group.index], names, use_threads=False):
        yield batch.slice(0, left) if len(batch) > left else batch
        if (left := left - len(batch)) <= 0:
            return


def _constant(value: str | None, type_: pa.DataType, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, type_)
    if type_ == LEVELS:
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]), safe=False)
    return pa.repeat(pa.scalar(value).cast(type_), rows)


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
