"""Turn a listing into a source: read the footers, settle the schema, skip what filters rule out, cut partitions."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from samplegd.data import extents
from samplegd.data.filters import Filter, parse_filters
from samplegd.data.listing import File, Listing
from samplegd.data.parquet.footers import UNREAD, ColumnChunks, Footer, RowGroup, Signature, read_footer, spread
from samplegd.data.parquet.partition import FILE_COST, SMALL_FILE, FilePartition, Piece, opened
from samplegd.data.schema import Column, columns_of, one_order, unify
from samplegd.data.source import Source
from samplegd.data.values import spelling_of
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.options import SourceOptions

NEAR_FOOTERS = 100  # so few local ones are read here in less time than a trip to the workers takes
LEAST_FOOTERS, MOST_FOOTERS = 16, 512  # for one task
MANY_FILES, MANY_ROWS, WITNESSES = 500, 1_000_000, 64
EXTENT_FILES = 16
NAN = ("nan", "NaN")
PARTITIONS = 16  # for data of middling size; it never follows the cluster, so that results do not either
PARTITION_BYTES = (4 << 20, 512 << 20)
DATE = re.compile(r"(19|20)\d\d[-_/]?(0\d|1[0-2])[-_/]?([0-2]\d|3[01])([T _-].*)?|\d{4}-(0\d|1[0-2])")


def open_parquet(listing: Listing, options: SourceOptions, runner: Runner, presume: bool = False) -> Source:
    """A caller that lets it `presume` that many small files are alike must be ready for an `OddFileError`."""
    listing = _without_nan_keys(listing)
    presumed = _presumed(listing, runner) if presume and not (options.filter or options.holdout_filter) else None
    footers = presumed or _read_footers(listing, listing.files, runner)
    filled = [(file, footer) for file, footer in zip(listing.files, footers, strict=True) if footer.groups]
    if not filled:
        raise InputError(f"{listing.location} has no rows.")
    variants = {footer.signature: file.name for file, footer in reversed(filled)}  # an empty file's types are arbitrary
    pieces = [Piece(file, footer.groups) for file, footer in filled]
    stored = unify(
        sorted((name, columns_of(pa.ipc.read_schema(pa.py_buffer(s)), name)) for s, name in variants.items()),
        lambda name: dict(_each(runner, partial(_typed, listing.fs, name), pieces)),
    )
    telling = [footer for footer in footers if footer.extents or footer.orders]
    stored = {name: _completed(column, telling) for name, column in stored.items()}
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
        FilePartition(listing.fs, tuple(run), presumed[0].signature if presumed else None)
        for run in cut(pieces, len(columns))
    ]
    sizes = [partition.rows for partition in partitions]
    return Source(
        listing.location, columns, partitions, sizes, keep, holdout, files=len(pieces), presumed=bool(presumed)
    )


def _without_nan_keys(listing: Listing) -> Listing:
    """Among folders of numbers, such as k=1.5, the folder k=nan holds missing values."""
    pairs = {pair for file in listing.files for pair in file.keys.items()}
    missing = {
        (key, value)
        for key, value in pairs
        if value in NAN and spelling_of(v for k, v in pairs if k == key and v and v not in NAN) == "number"
    }
    if not missing:
        return listing
    keys = ({k: None if (k, v) in missing else v for k, v in file.keys.items()} for file in listing.files)
    return replace(listing, files=tuple(file._replace(keys=own) for file, own in zip(listing.files, keys, strict=True)))


def _completed(column: Column, footers: Sequence[Footer]) -> Column:
    """With the order of its categories, or the extent of its integers."""
    if column.order is not None:
        return replace(column, order=one_order(o for footer in footers for o in footer.orders.get(column.name, ())))
    if pa.types.is_integer(column.type):
        parts = [extent for footer in footers for extent in footer.extents.get(column.name, ())]
        return replace(column, extent=extents.joined(parts))
    return column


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


def _footers(fs: AbstractFileSystem, witnesses: frozenset[str], files: Sequence[File]) -> list[Footer]:
    footers = []
    known: dict[Signature, Signature] = {}  # so that equal ones travel once
    for file in files:
        with opened(fs, file) as (handle, _):
            footer = read_footer(handle, file.name in witnesses)
        footers.append(footer._replace(signature=known.setdefault(footer.signature, footer.signature)))
    return footers


def _read_footers(listing: Listing, files: Sequence[File], runner: Runner) -> list[Footer]:
    read = partial(_footers, listing.fs, frozenset(file.name for file in spread(files, EXTENT_FILES)))
    return read(files) if listing.local and len(files) <= NEAR_FOOTERS else _each(runner, read, files)


def _presumed(listing: Listing, runner: Runner) -> list[Footer] | None:
    """Guessed footers, if there are many small files and a spread of them agree.

    A small file's footer costs half as much as its rows, and comes with those anyway.
    """
    files = listing.files
    if len(files) < MANY_FILES or max(file.size for file in files) > SMALL_FILE:
        return None
    some = spread(files, WITNESSES)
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


@contextmanager
def _chunks(fs: AbstractFileSystem, file: File) -> Iterator[tuple[ColumnChunks, dict[str, Column]]]:
    """A file's column chunks, and its own columns."""
    with opened(fs, file) as (handle, _):
        reader = pq.ParquetFile(handle, coerce_int96_timestamp_unit="us")
        yield ColumnChunks(handle, reader.metadata), columns_of(reader.schema_arrow, file.name)


def _typed(fs: AbstractFileSystem, name: str, pieces: Sequence[Piece]) -> list[tuple[pa.DataType, str]]:
    """The types under which these files hold any value of the column."""
    held: dict[pa.DataType, str] = {}
    for piece in pieces:
        with _chunks(fs, piece.file) as (chunks, stored):
            for group in piece.groups if name in stored else ():
                statistics = chunks.statistics(group.index, name)
                if statistics is None or statistics.null_count != group.rows:
                    held.setdefault(stored[name].type, piece.file.name)
    return list(held.items())


def _hive_column(key: str, values: list[str], outer: bool) -> Column:
    column = Column(key, pa.string(), categorical=True, hive=True)
    if outer:
        return replace(column, aside="a hive key that all the files share")
    return replace(column, aside="a hive key that is a date") if values and all(map(DATE.fullmatch, values)) else column


def _folder_may_match(keep: Filter, file: File, keys: Mapping[str, list[str]]) -> bool:
    return keep.may_match(lambda name: pa.array([file.keys.get(name)], pa.string()) if name in keys else None)


def _pruned(fs: AbstractFileSystem, keep: Filter, columns: Mapping[str, Column], pieces: list[Piece]) -> list[Piece]:
    """The pieces, less the row groups whose statistics show that no row can match."""
    kept = []
    for piece in pieces:
        with _chunks(fs, piece.file) as (chunks, stored):
            types = {name: column.type for name, column in stored.items() if column.type == columns[name].type}
            groups = [g for g in piece.groups if keep.may_match(partial(_bounds, chunks, g.index, types))]
        kept += [Piece(piece.file, tuple(groups))] if groups else []
    return kept


def _bounds(chunks: ColumnChunks, group: int, types: Mapping[str, pa.DataType], name: str) -> pa.Array | None:
    statistics = chunks.statistics(group, name) if name in types else None
    if statistics is None or not statistics.has_min_max:
        return None
    try:
        ends = pa.array([statistics.min, statistics.max], types[name], from_pandas=True)
    except (ValueError, OverflowError, pa.ArrowException):  # half floats, and dates that Python cannot hold
        return None
    return None if ends.null_count else ends
