"""Turn a listing into a source: read the footers, settle the schema, skip what filters rule out, cut partitions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from samplegd.data.filters import Filter, parse_filters
from samplegd.data.listing import File, Listing
from samplegd.data.parquet.columns import hive_column, stored_columns, without_nan_keys
from samplegd.data.parquet.footers import UNREAD, Footer, ParquetFile, RowGroup, Signature, read_footer, spread
from samplegd.data.parquet.partition import FILE_COST, SMALL_FILE, FilePartition, Piece, opened
from samplegd.data.schema import Column, columns_of
from samplegd.data.source import Source
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.options import SourceOptions

NEAR_FOOTERS = 100  # so few local ones are read here in less time than a trip to the workers takes
LEAST_FOOTERS, MOST_FOOTERS = 16, 512  # for one task
MANY_FILES, MANY_ROWS, SAMPLED_FOOTERS = 500, 1_000_000, 64  # from these counts on, a sample of footers may do
EXTENT_FILES = 16  # whose statistics give the extents
PARTITIONS = 16  # for data of middling size; it never follows the cluster, so that results do not either
PARTITION_BYTES = (4 << 20, 512 << 20)

Inspect = Callable[[File, ParquetFile], Any]


def open_parquet(listing: Listing, options: SourceOptions, runner: Runner, presume: bool = False) -> Source:
    """Return the source of the listed files.

    With `presume`, many small files are taken to be like a sample of them, and reading may raise `OddFileError`.
    """
    listing, filtered = without_nan_keys(listing), options.filter or options.holdout_filter
    estimates = _estimated_footers(listing, runner) if presume and not filtered else None
    footers = estimates or _read_footers(listing, listing.files, runner)
    filled = [(file, footer) for file, footer in zip(listing.files, footers, strict=True) if footer.groups]
    if not filled:
        raise InputError(f"{listing.location} has no rows.")
    pieces = [Piece(file, footer.groups) for file, footer in filled]
    stored = stored_columns(filled, partial(_types_with_values, listing.fs, pieces, runner))
    keys = {
        key: sorted({value for file in listing.files if (value := file.keys.get(key)) is not None})
        for key in dict.fromkeys(key for file in listing.files for key in file.keys)
        if key not in stored
    }
    columns = stored | {key: hive_column(key, values, key in listing.outer_keys) for key, values in keys.items()}
    wanted, holdout = parse_filters(options, columns, keys)
    if wanted is not None and not (pieces := _pruned(listing.fs, pieces, wanted, columns, runner)):
        raise InputError(f"--filter leaves no rows of {listing.location}.")
    presumed = estimates[0].signature if estimates else None
    partitions = [FilePartition(listing.fs, tuple(run), presumed) for run in cut(pieces, len(columns))]
    sizes = [partition.rows for partition in partitions]
    return Source(listing.location, columns, partitions, sizes, wanted, holdout, len(pieces), bool(presumed))


def cut(pieces: Sequence[Piece], width: int) -> list[list[Piece]]:
    """Cut the pieces into runs of row groups of about equal cost. Wide data gets longer runs, for its large sums."""
    total = sum(piece.bytes for piece in pieces)
    (least, most), each = PARTITION_BYTES, total / max(sum(len(piece.groups) for piece in pieces), 1)
    aim = max(min(max(total / PARTITIONS, least), most), 64 * width**2)
    aim = aim // each * each if aim / 8 < each < aim else aim  # runs of two and of three groups would end far apart
    runs: list[list[Piece]] = [[]]
    done, due = 0.0, aim
    for piece in pieces:
        done += FILE_COST
        for group in piece.groups:
            if runs[-1] and done + group.bytes / 2 > due:
                runs.append([])
                due = max(due + aim, done + aim / 2)
            done += group.bytes
            if runs[-1] and runs[-1][-1].file is piece.file:
                runs[-1][-1] = Piece(piece.file, (*runs[-1][-1].groups, group))
            else:
                runs[-1].append(piece if len(piece.groups) == 1 else Piece(piece.file, (group,)))
    return runs


def _inspect_on_workers(fs: AbstractFileSystem, files: Sequence[File], inspect: Inspect, runner: Runner) -> list[Any]:
    """Return `inspect` of each file, with a batch of files for each task."""
    step = min(max(-(-len(files) // runner.workers), LEAST_FOOTERS), MOST_FOOTERS)
    batches = [_Batch(files[i : i + step]) for i in range(0, len(files), step)]
    return list(runner.fetch(runner.fold(partial(_inspect, fs, inspect), batches, _concatenated, "footers")).items)


@dataclass(frozen=True)
class _Batch:
    """A list in a wrapper, since Dask looks at every element of a bare list whenever it moves one."""

    items: Sequence[Any]


def _inspect(fs: AbstractFileSystem, inspect: Inspect, files: _Batch) -> _Batch:
    results = []
    for file in files.items:
        with opened(fs, file) as (handle, _):
            results.append(inspect(file, ParquetFile(handle, buffer_size=1 << 16, pre_buffer=False)))
    return _Batch(results)


def _concatenated(batches: Iterable[_Batch]) -> _Batch:
    return _Batch([item for batch in batches for item in batch.items])


def _read_footers(listing: Listing, files: Sequence[File], runner: Runner) -> Sequence[Footer]:
    """Return the footers of `files`, of which a few give the extents of their integer columns."""
    with_extents = {file.name for file in spread(files, EXTENT_FILES)}
    known: dict[Signature, Signature] = {}  # equal signatures become one object, which travels once

    def inspect(file: File, parquet: ParquetFile) -> Footer:
        footer = read_footer(parquet, file.name in with_extents)
        return footer._replace(signature=known.setdefault(footer.signature, footer.signature))

    if listing.local and len(files) <= NEAR_FOOTERS:
        return _inspect(listing.fs, inspect, _Batch(files)).items
    return _inspect_on_workers(listing.fs, files, inspect, runner)


def _estimated_footers(listing: Listing, runner: Runner) -> list[Footer] | None:
    """Return estimates for all the footers, if there are many small files and a sample of them share one schema.

    A small file's footer costs half as much as its rows, and comes with those anyway.
    """
    files = listing.files
    if len(files) < MANY_FILES or max(file.size for file in files) > SMALL_FILE:
        return None
    some = spread(files, SAMPLED_FOOTERS)
    footers = dict(zip((file.name for file in some), _read_footers(listing, some, runner), strict=True))
    signatures = {footer.signature for footer in footers.values() if footer.groups}
    rows = sum(group.rows for footer in footers.values() for group in footer.groups)
    density = rows / sum(file.size for file in some)
    if len(signatures) != 1 or density * listing.bytes < MANY_ROWS:
        return None
    unread = Footer(signatures.pop(), ())
    return [
        footers.get(file.name, unread)._replace(
            signature=unread.signature, groups=(RowGroup(UNREAD, 0, math.ceil(density * file.size) or 1, file.size),)
        )
        for file in files
    ]


def _types_with_values(fs: AbstractFileSystem, pieces: list[Piece], runner: Runner, name: str) -> dict[Any, str]:
    """Return each type under which the files hold any value of the column, with the first file that does."""

    def inspect(file: File, parquet: ParquetFile) -> pa.DataType | None:
        column = columns_of(parquet.schema_arrow, file.name).get(name)
        empty = (getattr(parquet.statistics(g, name), "null_count", None) == g.rows for g in parquet.row_groups())
        return None if column is None or all(empty) else column.type

    files, types = [piece.file for piece in pieces], dict[Any, str]()
    for file, type_ in zip(files, _inspect_on_workers(fs, files, inspect, runner), strict=True):
        if type_ is not None:
            types.setdefault(type_, file.name)
    return types


def _pruned(
    fs: AbstractFileSystem, pieces: list[Piece], wanted: Filter, columns: Mapping[str, Column], runner: Runner
) -> list[Piece]:
    """Drop the files whose hive keys show that no row can match, and the row groups whose statistics do."""

    def hive_value(file: File, name: str) -> pa.Array | None:
        return pa.array([file.keys.get(name)], pa.string()) if columns[name].hive else None

    def inspect(file: File, parquet: ParquetFile) -> Piece:
        stored = columns_of(parquet.schema_arrow, file.name)
        types = {name: column.type for name, column in stored.items() if column.type == columns[name].type}
        groups = (group for group in parquet.row_groups() if wanted.may_match(partial(_bounds, parquet, group, types)))
        return Piece(file, tuple(groups))

    pieces = [piece for piece in pieces if wanted.may_match(partial(hive_value, piece.file))]
    if pieces and not all(columns[test.column].hive for test in wanted.tests()):
        pieces = _inspect_on_workers(fs, [piece.file for piece in pieces], inspect, runner)
    return [piece for piece in pieces if piece.groups]


def _bounds(parquet: ParquetFile, group: RowGroup, types: Mapping[str, pa.DataType], name: str) -> pa.Array | None:
    """Return a column's least and greatest value in a row group, if the statistics give them."""
    statistics = parquet.statistics(group, name) if name in types else None
    if statistics is None or not statistics.has_min_max:
        return None
    try:
        ends = pa.array([statistics.min, statistics.max], types[name], from_pandas=True)
    except (ValueError, OverflowError, pa.ArrowException):  # half floats, and dates that Python cannot hold
        return None
    return None if ends.null_count else ends
