"""Turn a listing into a source: read the footers, settle the schema, skip what filters rule out, cut partitions."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from samplegd.data import filters
from samplegd.data.filters import Ends, Filter, Junction
from samplegd.data.footers import UNREAD, RowGroup, Signature, row_groups, signature
from samplegd.data.listing import File, Listing
from samplegd.data.reader import FILE_COST, SMALL_FILE, FilePartition, Piece, opened
from samplegd.data.schema import Column, columns_of, unify
from samplegd.data.source import Source
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.options import Options

NEAR_FOOTERS = 100  # so few local ones are read here in less time than a trip to the workers takes
LEAST_FOOTERS, MOST_FOOTERS = 16, 512  # for one task
MANY_FILES, MANY_ROWS, WITNESSES = 500, 1_000_000, 64
PARTITIONS = 16  # for data of middling size; it never follows the cluster, so that results do not either
PARTITION_BYTES = (4 << 20, 512 << 20)
DATE = re.compile(r"(19|20)\d\d[-_/]?(0\d|1[0-2])[-_/]?([0-2]\d|3[01])([T _-].*)?|\d{4}-(0\d|1[0-2])")


Footer = tuple[Signature, tuple[RowGroup, ...]]


def open_parquet(listing: Listing, options: Options, runner: Runner, presume: bool = False) -> Source:
    """A caller that lets it `presume` that many small files are alike must be ready for an `OddFileError`."""
    presumed = _presumed(listing, runner) if presume and not (options.filter or options.holdout_filter) else None
    footers = presumed or _read_footers(listing, listing.files, runner)
    filled = [(file, *footer) for file, footer in zip(listing.files, footers, strict=True) if footer[1]]
    if not filled:
        raise InputError(f"{listing.location} has no rows.")
    variants = {schema: file.name for file, schema, _ in reversed(filled)}  # an empty file's types are arbitrary
    pieces = [Piece(file, groups) for file, _, groups in filled]
    stored = unify(
        sorted((name, columns_of(pa.ipc.read_schema(pa.py_buffer(s)), name)) for s, name in variants.items()),
        lambda name: dict(_each(runner, partial(_typed, listing.fs, name), pieces)),
    )
    keys = {
        key: sorted({value for file in listing.files if (value := file.keys.get(key)) is not None})
        for key in dict.fromkeys(key for file in listing.files for key in file.keys)
        if key not in stored
    }
    columns = stored | {key: _hive_column(key, values, key in listing.outer_keys) for key, values in keys.items()}
    keep, holdout = parse_filters(options, columns, keys)
    if keep is not None:
        pieces = [piece for piece in pieces if _folder_may_match(keep, piece.file, keys)]
        if any(test.column in stored for test in keep.tests()):
            pieces = _each(runner, partial(_pruned, listing.fs, keep, columns), pieces)
        if not pieces:
            raise InputError(f"--filter leaves no rows of {listing.location}.")
    partitions = [
        FilePartition(listing.fs, tuple(run), presumed[0][0] if presumed else None) for run in cut(pieces, len(columns))
    ]
    sizes = [partition.rows for partition in partitions]
    return Source(
        listing.location, columns, partitions, sizes, keep, holdout, files=len(pieces), presumed=bool(presumed)
    )


def parse_filters(
    options: Options, columns: Mapping[str, Column], keys: Mapping[str, list[str]]
) -> tuple[Filter | None, Filter | None]:
    """The rows to keep, and the rows to hold out."""
    parts = tuple(filters.parse(text, columns, "--filter", keys) for text in options.filter)
    held = options.holdout_filter
    return (
        Junction(True, parts) if parts else None,
        None if held is None else filters.parse(held, columns, "--holdout-filter", keys),
    )


def cut(pieces: Sequence[Piece], width: int) -> list[list[Piece]]:
    """Runs of row groups of about equal cost. Wide data gets longer runs, since each makes a large summary."""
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


def _each(runner: Runner, fn: Any, items: Sequence[Any]) -> list[Any]:
    """`fn` maps a few files to a list, on the workers."""
    step = min(max(-(-len(items) // runner.workers), LEAST_FOOTERS), MOST_FOOTERS)
    batches = [_Packed(items[i : i + step]) for i in range(0, len(items), step)]
    return list(runner.fetch(runner.fold(partial(_mapped, fn), batches, _flatten, "footers")).items) if batches else []


@dataclass(frozen=True)
class _Packed:
    """Dask looks at every element of a bare list whenever it moves one."""

    items: Sequence[Any]


def _mapped(fn: Any, batch: _Packed) -> _Packed:
    return _Packed(fn(batch.items))


def _flatten(batches: Iterable[_Packed]) -> _Packed:
    return _Packed([item for batch in batches for item in batch.items])


def _footer(fs: AbstractFileSystem, file: File) -> tuple[pq.FileMetaData, pa.Schema]:
    with opened(fs, file) as (handle, _):
        reader = pq.ParquetFile(handle, coerce_int96_timestamp_unit="us")
        return reader.metadata, reader.schema_arrow


def _footers(fs: AbstractFileSystem, files: Sequence[File]) -> list[Footer]:
    footers = []
    known: dict[Signature, Signature] = {}  # so that equal ones travel once
    for file in files:
        metadata, schema = _footer(fs, file)
        footers.append((known.setdefault(key := signature(schema), key), row_groups(metadata)))
    return footers


def _read_footers(listing: Listing, files: Sequence[File], runner: Runner) -> list[Footer]:
    read = partial(_footers, listing.fs)
    return read(files) if listing.local and len(files) <= NEAR_FOOTERS else _each(runner, read, files)


def _presumed(listing: Listing, runner: Runner) -> list[Footer] | None:
    """Guessed footers, if there are many small files and a spread of them agree.

    A small file's footer costs half as much as its rows, and comes with those anyway.
    """
    files = listing.files
    if len(files) < MANY_FILES or max(file.size for file in files) > SMALL_FILE:
        return None
    some = [files[i * (len(files) - 1) // (WITNESSES - 1)] for i in range(WITNESSES)]
    footers = _read_footers(listing, some, runner)
    signatures = {schema for schema, groups in footers if groups}
    density = sum(group.rows for _, groups in footers for group in groups) / sum(file.size for file in some)
    if len(signatures) != 1 or density * listing.bytes < MANY_ROWS:
        return None
    (schema,) = signatures
    return [(schema, (RowGroup(UNREAD, 0, math.ceil(density * file.size) or 1, file.size),)) for file in files]


def _statistics(metadata: pq.FileMetaData, group: int, name: str) -> Any:
    chunks = (metadata.row_group(group).column(i) for i in range(metadata.num_columns))
    return next((chunk.statistics for chunk in chunks if chunk.path_in_schema == name), None)


def _typed(fs: AbstractFileSystem, name: str, pieces: Sequence[Piece]) -> list[tuple[pa.DataType, str]]:
    """The types under which these files hold any value of the column."""
    held: dict[pa.DataType, str] = {}
    for piece in pieces:
        metadata, schema = _footer(fs, piece.file)
        column = columns_of(schema, piece.file.name).get(name)
        for group in piece.groups if column else ():
            statistics = _statistics(metadata, group.index, name)
            if column and (statistics is None or statistics.null_count != group.rows):
                held.setdefault(column.type, piece.file.name)
    return list(held.items())


def _hive_column(key: str, values: list[str], outer: bool) -> Column:
    column = Column(key, pa.string(), categorical=True, hive=True)
    if outer:
        return replace(column, aside="a hive key that all the files share")
    return replace(column, aside="a hive key that is a date") if values and all(map(DATE.fullmatch, values)) else column


def _folder_may_match(keep: Filter, file: File, keys: Mapping[str, list[str]]) -> bool:
    def bounds(name: str) -> Ends | None:
        value = pa.array([file.keys.get(name)], pa.string())
        return (value, value, bool(value.null_count)) if name in keys else None

    return keep.may_match(bounds)


def _pruned(fs: AbstractFileSystem, keep: Filter, columns: Mapping[str, Column], pieces: list[Piece]) -> list[Piece]:
    """The pieces, less the row groups whose statistics show that no row can match."""
    kept = []
    for piece in pieces:
        metadata, schema = _footer(fs, piece.file)
        stored = columns_of(schema, piece.file.name)
        plain = {name: c.type for name, c in stored.items() if c.type == columns[name].type and c.kind != "other"}
        groups = [g for g in piece.groups if keep.may_match(partial(_bounds, metadata, g.index, plain))]
        kept += [Piece(piece.file, tuple(groups))] if groups else []
    return kept


def _bounds(metadata: pq.FileMetaData, group: int, types: Mapping[str, pa.DataType], name: str) -> Ends | None:
    statistics = _statistics(metadata, group, name) if name in types else None
    if statistics is None or not statistics.has_min_max:
        return None
    try:
        ends = pa.array([statistics.min, statistics.max], types[name], from_pandas=True)
    except (ValueError, OverflowError, pa.ArrowException):  # half floats, and dates that Python cannot hold
        return None
    return None if ends.null_count else (ends[:1], ends[1:], True)
