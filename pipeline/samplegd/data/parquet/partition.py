"""What one task reads of some Parquet files: open each, and stream its live rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from samplegd.data.parquet.access import BUFFER_BYTES, check_unchanged, opened_on_disk, reading
from samplegd.data.parquet.decoder import Decoder
from samplegd.data.parquet.footers import ParquetFile, Signature
from samplegd.data.parquet.pieces import DeletedRows, Piece, first_pieces
from samplegd.data.parquet.read_ahead import Portion, ReadAhead
from samplegd.data.source import Chunk, RowRange, coalesce
from samplegd.data.tables.deletes import without
from samplegd.engine.runner import Readable


@dataclass(frozen=True)
class FilePartition(Readable):
    """The `Partition` that consists of row groups of Parquet files."""

    fs: AbstractFileSystem
    pieces: tuple[Piece, ...]
    presumed: Signature | None = None  # the signature of files whose footers have not been read
    width: int = 0  # the source's columns. A task that wants most of them fetches small remote files whole

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def bytes(self) -> int:
        return sum(piece.bytes for piece in self.pieces)

    @property
    def remote(self) -> bool:
        return self.fs.async_impl

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        pieces = self.pieces if limit is None else first_pieces(self.pieces, limit)
        if limit is not None and any(file.table and file.table.deletes for file, _ in pieces):
            return _first_rows(self.chunks(schema), limit)  # the stored first rows may all be deleted
        decoder = Decoder(schema, limit is not None, self.presumed)
        if isinstance(self.fs, LocalFileSystem):
            deleted = DeletedRows(self.fs)
            chunks = chain.from_iterable(read(self.fs, piece, decoder, deleted.of(piece.file)) for piece in pieces)
            return coalesce(chunks, decoder.size // 4)
        ahead = ReadAhead(self.fs, schema.names, self.width, decoder.limited)
        return coalesce(read_remote(ahead, pieces, decoder), decoder.size // 4)


def _first_rows(chunks: Iterator[Chunk], rows: int) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk.where(np.arange(len(chunk)) < rows)
        if (rows := rows - len(chunk)) <= 0:
            return


def read(fs: AbstractFileSystem, piece: Piece, decoder: Decoder, deleted: np.ndarray | None) -> Iterator[Chunk]:
    """Yield the live rows of a piece on a disk, and then check that its file has not changed since it was listed."""
    with reading(fs, piece.file), opened_on_disk(piece.file) as (handle, release):
        parquet = decoder.open(piece.file, handle, 0 if isinstance(handle, pa.BufferReader) else BUFFER_BYTES)
        yield from _live_rows(decoder, parquet, piece, deleted, True, release)
    check_unchanged(fs, piece.file)


def read_remote(ahead: ReadAhead, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Chunk]:
    """Yield the live rows of pieces on a store, while the bytes of the next ones arrive."""
    with closing(ahead.portions(pieces)) as portions:
        for portion in portions:
            with reading(ahead.fs, portion.piece.file):
                parquet, cheap_seeks = _open_portion(decoder, portion)
                deleted = portion.deleted.result() if portion.deleted else None
                yield from _live_rows(decoder, parquet, portion.piece, deleted, cheap_seeks, lambda: None)


def _open_portion(decoder: Decoder, portion: Portion) -> tuple[ParquetFile, bool]:
    """Return a portion's file, and whether its columns may be read one after another."""
    if portion.whole:
        return decoder.open(portion.piece.file, pa.BufferReader(portion.whole.result()[0]), 0), True
    assert portion.remote is not None and portion.requests is not None
    portion.remote.requests, download = portion.requests, portion.requests.download
    buffer_size = BUFFER_BYTES if download.streamed or download.partial else 0
    return decoder.open(portion.piece.file, portion.remote, buffer_size, portion.remote.metadata), not download.streamed


def _live_rows(
    decoder: Decoder, parquet: ParquetFile, piece: Piece, deleted: np.ndarray | None, cheap_seeks: bool,
    release: Callable[[], None],
) -> Iterator[Chunk]:  # fmt: skip
    """Yield the rows of a piece whose file is open, less the `deleted` ones. The rest is as in `Decoder.batches`."""
    for group in piece.groups_in(parquet, decoder.limited):
        first = group.first
        for batch in decoder.batches(parquet, group, cheap_seeks, release):
            chunk = Chunk.of(decoder.conformed(batch, piece.file), RowRange(piece.file.name, first, len(batch)))
            first += len(batch)
            if deleted is None or len(chunk := without(chunk, deleted)):
                yield chunk
            del batch, chunk  # they may be views of the whole row group, and the next is about to be decoded
