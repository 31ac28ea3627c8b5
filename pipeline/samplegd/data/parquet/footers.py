"""What a Parquet file's footer says: its schema, its row groups and their column chunks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from samplegd.data.schema import Extent
from samplegd.data.values import listed_levels

UNREAD = -1  # the index of an estimate that stands for all the row groups of a file
EXTENT_GROUPS = 16  # the row groups of one file whose statistics give the extents

Signature = bytes


@dataclass(frozen=True)
class RowGroup:
    """A row group's number in its file, the number of its first row, and its rows and uncompressed bytes."""

    index: int
    first: int
    rows: int
    bytes: int
    may_hold_out: bool = True  # false if its keys or statistics show that no row matches the holdout's filter


class Footer(NamedTuple):
    """What planning needs to know of one file."""

    signature: Signature
    groups: tuple[RowGroup, ...]
    extents: Mapping[str, list[Extent]] = {}  # of the integer columns, in some row groups
    orders: Mapping[str, set[tuple[str, ...]]] = {}  # of the ordered categories, as the row groups list them


class OddFileError(Exception):
    """A file lacks the schema that it was presumed to have, so every footer must be read after all."""


class ParquetFile(pq.ParquetFile):
    """Arrow's reader, with a safe way to look at the footer's entry for a row group and a top-level column.

    Arrow aborts the process when asked for the entry of an encrypted column, and it does not say which those are.
    A file that has any signs its footer, so in such a file no entry is looked at.
    """

    def __init__(self, handle: Any, **settings: Any) -> None:
        super().__init__(handle, coerce_int96_timestamp_unit="us", **settings)
        self.handle = handle

    @cached_property
    def column_numbers(self) -> dict[str, int]:
        """The number of each column that is not nested, by name."""
        leaves = map(self.schema.column, range(self.metadata.num_columns))
        return {leaf.name: number for number, leaf in enumerate(leaves) if leaf.name == leaf.path}

    @cached_property
    def signed(self) -> bool:
        """Whether the footer is signed. The length at the file's end counts the signature, and Arrow's does not."""
        self.handle.seek(-8, 2)
        return int.from_bytes(self.handle.read(4), "little") != self.metadata.serialized_size

    def row_groups(self) -> tuple[RowGroup, ...]:
        """Return the row groups that have rows."""
        groups, first = [], 0
        for index, group in enumerate(map(self.metadata.row_group, range(self.num_row_groups))):
            if rows := group.num_rows:
                groups.append(RowGroup(index, first, rows, max(group.total_byte_size, rows)))
            first += rows
        return tuple(groups)

    def column_chunk(self, group: RowGroup, name: str) -> pq.ColumnChunkMetaData | None:
        if name not in self.column_numbers or self.signed:
            return None
        return self.metadata.row_group(group.index).column(self.column_numbers[name])

    def statistics(self, group: RowGroup, name: str) -> pq.Statistics | None:
        chunk = self.column_chunk(group, name)
        return None if chunk is None else chunk.statistics


def read_footer(parquet: ParquetFile, with_extents: bool) -> Footer:
    """Return the file's footer. Extents are optional, since statistics are slow to read."""
    schema, groups = parquet.schema_arrow, parquet.row_groups()
    extents, orders = {}, {}
    for name, type_ in zip(schema.names, schema.types, strict=True):
        if with_extents and pa.types.is_integer(type_):
            extents[name] = [e for group in spread(groups, EXTENT_GROUPS) if (e := _extent(parquet, group, name))]
        elif pa.types.is_dictionary(type_) and type_.ordered:
            orders[name] = {_order(parquet, group, name) for group in groups}
    return Footer(signature(schema), groups, extents, orders)


def _extent(parquet: ParquetFile, group: RowGroup, name: str) -> Extent | None:
    statistics = parquet.statistics(group, name)
    if statistics is None or not statistics.has_min_max or not isinstance(low := statistics.min, int):
        return None
    return Extent(low, high := statistics.max, group.rows, not statistics.null_count and high - low + 1 >= group.rows)


def _order(parquet: ParquetFile, group: RowGroup, name: str) -> tuple[str, ...]:
    """Return a category's levels in order. Only its dictionary page has them, and that comes with the first row."""
    chunk = parquet.column_chunk(group, name)
    if chunk is None or not chunk.has_dictionary_page:
        return ()
    return listed_levels(next(parquet.iter_batches(1, [group.index], [name], use_threads=False)).column(0))


def spread[T](items: Sequence[T], count: int) -> Sequence[T]:
    """Return at most `count` of the items, evenly spaced from the first to the last."""
    return items if len(items) <= count else [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]


def signature(schema: pa.Schema) -> Signature:
    """Serialise a schema, so that alike files give equal bytes. Only pandas' notes stay, less their row count."""
    notes = (schema.metadata or {}).get(b"pandas")
    kept = {b"pandas": re.sub(rb'"(start|stop)": -?\d+', rb'"\1": 0', notes)} if notes else {}
    return schema.with_metadata(kept).serialize().to_pybytes()
