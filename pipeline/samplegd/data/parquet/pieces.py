"""Some row groups of one file, and what a reader has to know of the file's table, if it has one."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem

from samplegd.data.failures import reported
from samplegd.data.listing import File
from samplegd.data.parquet.footers import UNREAD, ParquetFile, RowGroup
from samplegd.data.stores import read_bytes
from samplegd.data.tables.fields import stored_names
from samplegd.errors import InputError

FILE_COST = 256 << 10  # opening a file takes about as long as reading this much
SHARED_DELETES = 4  # the files of deletes that a task keeps, since neighbouring data files often share one


class Piece(NamedTuple):
    """Some row groups of one file. Its rows include any that a table has deleted."""

    file: File
    groups: tuple[RowGroup, ...]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @property
    def bytes(self) -> int:
        """The cost of reading it, in bytes."""
        return FILE_COST + sum(group.bytes for group in self.groups)

    def groups_in(self, parquet: ParquetFile, limited: bool) -> tuple[RowGroup, ...]:
        """Return the row groups, now that the footer is known. A `limited` piece has only the file's first rows."""
        if self.groups[0].index != UNREAD:
            return self.groups
        return _first_groups(parquet.row_groups(), self.rows) if limited else parquet.row_groups()


def first_pieces(pieces: Sequence[Piece], rows: int) -> tuple[Piece, ...]:
    """Return the pieces cut down to their first `rows` rows in all."""
    return tuple(Piece(piece.file, _first_groups(piece.groups, wanted)) for piece, wanted in _until(pieces, rows))


def _first_groups(groups: Sequence[RowGroup], rows: int) -> tuple[RowGroup, ...]:
    return tuple(replace(group, rows=wanted) for group, wanted in _until(groups, rows))


def _until(parts: Sequence[Any], rows: int) -> Iterator[tuple[Any, int]]:
    """Yield the pieces or row groups that hold the first `rows` rows, each with the number that is wanted of it."""
    for part in parts:
        if rows <= 0:
            return
        yield part, min(part.rows, rows)
        rows -= part.rows


def names_in(file: File, stored: pa.Schema, wanted: Collection[str]) -> dict[str, str]:
    """Return the name under which a file with the schema `stored` has each of the `wanted` columns, if it has it."""
    if file.table:
        return stored_names([field for field in file.table.fields if field.name in wanted], stored)
    present = set(stored.names)
    return {name: name for name in wanted if name in present}


class DeletedRows:
    """Fetches the rows that a table has deleted from each of one task's files."""

    def __init__(self, fs: AbstractFileSystem) -> None:
        self.fs = fs
        self._fetch = lru_cache(SHARED_DELETES)(partial(read_bytes, fs))

    def of(self, file: File) -> np.ndarray | None:
        """Return the rows' numbers in order, or None if the file has no deletes."""
        if not (file.table and file.table.deletes):
            return None
        parts = []
        for each in file.table.deletes:
            with reported(
                InputError, f"Cannot read the deletes of {file.name} in {each.path}", self.fs.storage_options
            ):
                parts.append(each.positions(self._fetch))
        return np.sort(np.concatenate(parts))
