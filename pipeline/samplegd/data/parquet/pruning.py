"""Skip the files and row groups in which a filter can match no row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa

from samplegd.data.filters import Filter, residual
from samplegd.data.listing import File
from samplegd.data.parquet.footers import UNREAD, Footer, ParquetFile, RowGroup
from samplegd.data.parquet.inspection import Inspector
from samplegd.data.parquet.pieces import Piece, names_in
from samplegd.data.schema import Column, columns_of
from samplegd.data.source import Skipped
from samplegd.data.tables.deletes import DeletionVector
from samplegd.data.tables.fields import repeated


def residuals(condition: Filter, columns: Mapping[str, Column]) -> Callable[[File], bool | str]:
    """Return a function that gives a filter's `residual` in a file, whose hive keys or partition values it knows."""
    tested = [columns[name] for name in dict.fromkeys(test.column for test in condition.tests())]
    known: dict[object, bool | str] = {}

    def in_file(file: File) -> bool | str:
        values = tuple(
            (c.name, file.keys.get(c.name)) for c in tested if c.hive or (file.table and c.name in file.keys)
        )
        if values not in known:
            known[values] = residual(condition, {name: repeated(v, columns[name].type, 1) for name, v in values})
        return known[values]

    return in_file


def in_partitions(files: Sequence[File], wanted: Filter, columns: Mapping[str, Column]) -> list[File]:
    """Return the files of a table whose partition values, and periods of time, may hold a row that matches."""

    @cache
    def may_match(periods: tuple[tuple[str, str, int], ...]) -> bool:
        return wanted.may_match({name: _period(columns[name].type, unit, n) for name, unit, n in periods}.get)

    left = residuals(wanted, columns)
    return [file for file in files if left(file) and (file.table is None or may_match(file.table.periods))]


def _period(type_: pa.DataType, unit: str, number: int) -> pa.Array:
    """Return the first and the last date or time of a year, month, day or hour, which is counted from 1970."""
    edges = np.array([number, number + 1], f"datetime64[{unit}]").astype(f"datetime64[{getattr(type_, 'unit', 'D')}]")
    return pa.array((edges.astype(np.int64) - [0, 1]).tolist(), type_)


def pruned(inspector: Inspector, pieces: Sequence[Piece], wanted: Filter, columns: Mapping[str, Column]) -> list[Piece]:
    """Drop the files whose keys show that no row can match, and the row groups whose statistics do."""
    left, types = residuals(wanted, columns), {test.column: columns[test.column].type for test in wanted.tests()}
    undecided, spelled = [piece.file for piece in pieces if isinstance(left(piece.file), str)], str(types)
    read = partial(inspector.read, partial(_matching_groups, wanted, types))
    answers = inspector.remembered(undecided, lambda file: f"groups where {left(file)} {spelled}", read)
    groups = {file.path: answer.groups for file, answer in zip(undecided, answers, strict=True)}
    kept = (Piece(file, groups.get(file.path, own)) for file, own in pieces if left(file))
    return [piece for piece in kept if piece.groups]


def with_holdout_marked(
    inspector: Inspector, pieces: Sequence[Piece], holdout: Filter, columns: Mapping[str, Column]
) -> list[Piece]:
    """Return the pieces with `may_hold_out` false in each row group where no row can match `holdout`."""
    possible = {file.path for file in in_partitions([piece.file for piece in pieces], holdout, columns)}
    matching = pruned(inspector, [piece for piece in pieces if piece.file.path in possible], holdout, columns)
    held = {(file.path, index) for file, groups in matching for index in (UNREAD, *(group.index for group in groups))}
    return [
        Piece(file, tuple(replace(group, may_hold_out=(file.path, group.index) in held) for group in groups))
        for file, groups in pieces
    ]


def skipped(files: Sequence[File], opened: Sequence[Piece], kept: Sequence[Piece]) -> Skipped:
    """Count the live rows of `files` that are not `kept`, from the footers of those `opened` and a table's metadata.

    Only reading a file's deletes would show which row groups they are in, or for Iceberg how many they are.
    """
    stored, left = ({piece.file.path: piece.rows for piece in pieces} for pieces in (opened, kept))
    rows, uncounted = 0, 0
    for file in files:
        total, deletes = stored.get(file.path, file.table.rows if file.table else 0), file.table and file.table.deletes
        if total == left.get(file.path, 0):
            continue
        if total is not None and not deletes:
            rows += total - left.get(file.path, 0)
        elif total is not None and deletes and file.path not in left and isinstance(deletes[0], DeletionVector):
            rows += total - deletes[0].count
        else:
            uncounted += 1
    return Skipped(rows, uncounted)


def _matching_groups(wanted: Filter, types: Mapping[str, pa.DataType], file: File, parquet: ParquetFile) -> Footer:
    """Return the row groups that may match, by the statistics of the columns that are stored in these `types`."""
    schema = parquet.schema_arrow
    stored, names = columns_of(schema, file.name), names_in(file, schema, types)
    alike = {name: stored[source] for name, source in names.items() if stored[source].type == types[name]}
    groups = (group for group in parquet.row_groups() if wanted.may_match(partial(_bounds, parquet, group, alike)))
    return Footer(b"", tuple(groups))


def _bounds(parquet: ParquetFile, group: RowGroup, stored: Mapping[str, Column], name: str) -> pa.Array | None:
    """Return a column's least and greatest value in a row group, if the statistics give them."""
    statistics = parquet.statistics(group, stored[name].name) if name in stored else None
    if statistics is None or not statistics.has_min_max:
        return None
    try:
        ends = pa.array([statistics.min, statistics.max], stored[name].type, from_pandas=True)
    except ValueError, OverflowError, pa.ArrowException:  # half floats, and dates that Python cannot hold
        return None
    return None if ends.null_count else ends
