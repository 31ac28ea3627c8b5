"""Turn a listing into a source: read the footers, settle the schema, skip what filters rule out, cut partitions."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from samplegd.data.filters import Filter, parse_filters
from samplegd.data.listing import File, Listing
from samplegd.data.parquet.access import SMALL_FILE
from samplegd.data.parquet.columns import hive_column, stored_columns, table_columns, with_extents, without_nan_keys
from samplegd.data.parquet.footers import UNREAD, Footer, ParquetFile, RowGroup, read_footer, signature, spread
from samplegd.data.parquet.inspection import FooterCache, Inspector
from samplegd.data.parquet.partition import FilePartition
from samplegd.data.parquet.pieces import FILE_COST, Piece, names_in
from samplegd.data.parquet.pruning import in_partitions, pruned, skipped, with_holdout_marked
from samplegd.data.schema import Column, columns_of
from samplegd.data.source import Skipped, Source
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.options import SourceOptions

MANY_FILES, MANY_ROWS, SAMPLED_FOOTERS = 500, 1_000_000, 64  # from these counts on, a sample of footers may do
EXTENT_FILES = 16  # whose statistics give the extents
PARTITIONS = 16  # for data of middling size; it never follows the cluster, so that results do not either
PARTITION_BYTES = (4 << 20, 512 << 20)
WIDE_BYTES = 48  # that a partition should read for each entry of its cross-products, which takes 8
UNSPLIT_SHARE = 1000  # a file that is this many times smaller than its table is not split, so its footer can wait


class _Opened(NamedTuple):
    """The files that have rows, their columns, and the filters for the rows to use and to hold out."""

    pieces: list[Piece]
    columns: Mapping[str, Column]
    filters: tuple[Filter | None, Filter | None]
    presumed: bytes | None = None


def open_parquet(
    listing: Listing, options: SourceOptions, runner: Runner, presume: bool = False, cache: FooterCache | None = None
) -> Source:
    """Return the source of the listed files. No file is opened for what the `cache` knows.

    With `presume`, many small files are taken to be like a sample of them, and reading may raise `OddFileError`.
    """
    if listing.snapshot is None:
        inspector = Inspector(without_nan_keys(listing), runner, cache)
        pieces, columns, (wanted, holdout), presumed = _open_files(inspector, options, presume)
    else:
        inspector = Inspector(listing, runner, cache)
        pieces, columns, (wanted, holdout), presumed = _open_table(inspector, options)
    opened = pieces
    if wanted is not None and not (pieces := pruned(inspector, pieces, wanted, columns)):
        raise InputError(f"--filter leaves no rows of {listing.location}.")
    if not pieces:
        raise InputError(f"{listing.location} has no rows.")
    if holdout is not None:
        pieces = with_holdout_marked(inspector, pieces, holdout, columns)
    partitions = [FilePartition(listing.fs, tuple(run), presumed, len(columns)) for run in cut(pieces, len(columns))]
    sizes = [partition.rows for partition in partitions]
    source = Source(listing.location, columns, partitions, sizes, wanted, holdout, len(pieces), bool(presumed))
    unread = Skipped() if wanted is None else skipped(listing.files, opened, pieces)
    return replace(source, snapshot=listing.snapshot, skipped=unread)


def held_out_part(source: Source) -> Source:
    """Return the source without the files and row groups that are known to have no held-out row."""
    if source.holdout_filter is None or not isinstance(first := source.partitions[0], FilePartition):
        return source
    pieces = [
        Piece(file, held)
        for partition in source.partitions
        for file, groups in partition.pieces
        if (held := tuple(group for group in groups if group.may_hold_out))
    ]
    partitions = [replace(first, pieces=tuple(run)) for run in cut(pieces, first.width)]
    sizes = [partition.rows for partition in partitions]
    return replace(source, partitions=partitions, sizes=sizes, files=len(file_names(partitions)))


def file_names(partitions: Sequence[Any]) -> frozenset[str]:
    """Return the names of the files that these partitions read. A frame's partitions have none."""
    return frozenset(piece.file.name for each in partitions if isinstance(each, FilePartition) for piece in each.pieces)


def _open_files(inspector: Inspector, options: SourceOptions, presume: bool) -> _Opened:
    """Open plain Parquet files, whose columns are those of their footers and their hive folders."""
    listing, filtered = inspector.listing, options.filter or options.holdout_filter
    estimates = _estimated_footers(inspector) if presume and not filtered else None
    footers = estimates or inspector.remembered(listing.files, lambda _: "footer", partial(_read_footers, inspector))
    filled = [(file, footer) for file, footer in zip(listing.files, footers, strict=True) if footer.groups]
    if not filled:
        raise InputError(f"{listing.location} has no rows.")
    stored = stored_columns(filled, partial(_types_with_values, inspector, [file for file, _ in filled]))
    keys = {
        key: sorted({value for file in listing.files if (value := file.keys.get(key)) is not None})
        for key in dict.fromkeys(key for file in listing.files for key in file.keys)
        if key not in stored
    }
    columns = stored | {key: hive_column(key, values, key in listing.outer_keys) for key, values in keys.items()}
    pieces = [Piece(file, footer.groups) for file, footer in filled]
    return _Opened(
        pieces, columns, parse_filters(options, columns, keys), estimates[0].signature if estimates else None
    )


def _open_table(inspector: Inspector, options: SourceOptions) -> _Opened:
    """Open a table, which has its own columns. No file is opened that its partition values rule out."""
    files = inspector.listing.files
    columns = table_columns(files, inspector.listing.location)
    wanted, holdout = parse_filters(options, columns, {})
    if wanted is not None:
        files = tuple(in_partitions(files, wanted, columns))
    # What is cached must not depend on the size of the table, which grows.
    unsplit = 0 if inspector.cache else min(inspector.listing.bytes // UNSPLIT_SHARE, PARTITION_BYTES[1])
    read = partial(_table_footers, inspector, columns, max(unsplit, SMALL_FILE))
    footers = inspector.remembered(files, lambda _: "footer", read)
    pieces = [Piece(file, footer.groups) for file, footer in zip(files, footers, strict=True) if footer.groups]
    return _Opened(pieces, with_extents(columns, footers), (wanted, holdout))


def cut(pieces: Sequence[Piece], width: int) -> list[list[Piece]]:
    """Cut the pieces into runs of row groups of about equal cost. Wide data gets longer runs, for its large sums."""
    total = sum(piece.bytes for piece in pieces)
    (least, most), each = PARTITION_BYTES, total / max(sum(len(piece.groups) for piece in pieces), 1)
    worthwhile = 2 * max(round(total / (2 * WIDE_BYTES * max(width, 1) ** 2)), 1)
    aim = max(min(max(total / PARTITIONS, least), most), total / worthwhile)
    if aim / 8 < each < aim:  # runs of two and of three groups would end far apart
        aim = int(aim / each + 1e-9) * each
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


def _read_footers(inspector: Inspector, files: Sequence[File]) -> Sequence[Footer]:
    """Return the footers of `files`, of which a few give the extents of their integer columns."""
    measured = {file.name for file in spread(files, EXTENT_FILES)}
    return inspector.read(lambda file, parquet: read_footer(parquet, file.name in measured), files)


def _table_footers(
    inspector: Inspector, columns: Mapping[str, Column], unsplit: int, files: list[File]
) -> list[Footer]:
    """Return the row groups of a table's files. Up to `unsplit` bytes, the table's count of rows will do."""
    integers = {name for name, column in columns.items() if pa.types.is_integer(column.type)}
    measured = {file.name for file in spread(files, EXTENT_FILES)} if integers else set()
    counts = {file.name: file.table.rows for file in files if file.table and file.table.rows and file.size <= unsplit}
    opened = [file for file in files if file.name in measured or file.name not in counts]
    answers = inspector.read(partial(_table_footer, integers, measured), opened)
    footers = dict(zip((file.name for file in opened), answers, strict=True))
    return [
        Footer(b"", (RowGroup(UNREAD, 0, rows, file.size),), footers[file.name].extents if file.name in footers else {})
        if (rows := counts.get(file.name))
        else footers[file.name]
        for file in files
    ]


def _table_footer(integers: Collection[str], measured: Collection[str], file: File, parquet: ParquetFile) -> Footer:
    """Return a file's row groups. One that is among the `measured` also gives the extents of the table's `integers`."""
    if file.name not in measured:
        return Footer(b"", parquet.row_groups())
    footer, names = read_footer(parquet, True), names_in(file, parquet.schema_arrow, integers)
    return Footer(b"", footer.groups, {name: footer.extents.get(source, []) for name, source in names.items()})


def _estimated_footers(inspector: Inspector) -> list[Footer] | None:
    """Return estimates for all the footers, if there are many small files and a sample of them share one schema.

    A small file's footer costs half as much as its rows, and comes with those anyway.
    """
    files = inspector.listing.files
    if len(files) < MANY_FILES or max(file.size for file in files) > SMALL_FILE:
        return None
    some = spread(files, SAMPLED_FOOTERS)
    footers = dict(zip((file.name for file in some), _read_footers(inspector, some), strict=True))
    signatures = {footer.signature for footer in footers.values() if footer.groups}
    rows = sum(group.rows for footer in footers.values() for group in footer.groups)
    density = rows / sum(file.size for file in some)
    if len(signatures) != 1 or density * inspector.listing.bytes < MANY_ROWS:
        return None
    unread = Footer(signatures.pop(), ())
    return [
        footers.get(file.name, unread)._replace(
            signature=unread.signature, groups=(RowGroup(UNREAD, 0, math.ceil(density * file.size) or 1, file.size),)
        )
        for file in files
    ]


def _types_with_values(inspector: Inspector, files: list[File], name: str) -> dict[Any, str]:
    """Return each type under which the files hold any value of the column, with the first file that does."""

    def inspect(file: File, parquet: ParquetFile) -> Footer:
        column = columns_of(parquet.schema_arrow, file.name).get(name)
        empty = (getattr(parquet.statistics(g, name), "null_count", None) == g.rows for g in parquet.row_groups())
        return Footer(b"" if column is None or all(empty) else signature(pa.schema({name: column.type})), ())

    answers = inspector.remembered(files, lambda _: f"type of {name}", partial(inspector.read, inspect))
    types = dict[Any, str]()
    for file, answer in zip(files, answers, strict=True):
        if answer.signature:
            types.setdefault(pa.ipc.read_schema(pa.py_buffer(answer.signature)).types[0], file.name)
    return types
