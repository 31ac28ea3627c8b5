"""What a Parquet file's footer says: its schema, its row groups and their column chunks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from samplegd.data.extents import Extent, extent_of_statistics
from samplegd.data.values import listed_levels

T = TypeVar("T")

UNREAD = -1  # the index of a guess that stands for all the row groups of a file
WITNESS_GROUPS = 16  # of one file, whose statistics give the extents

Signature = bytes


@dataclass(frozen=True)
class RowGroup:
    index: int
    first: int
    rows: int
    bytes: int


class Footer(NamedTuple):
    signature: Signature
    groups: tuple[RowGroup, ...]
    extents: Mapping[str, list[Extent]] = {}  # of the integer columns, in some row groups
    orders: Mapping[str, set[tuple[str, ...]]] = {}  # of the ordered categories, as the row groups list them


class OddFileError(Exception):
    """A file lacks the schema that it was presumed to have, so every footer must be read after all."""


def read_footer(handle: Any, witness: bool) -> Footer:
    """Statistics are slow to read, so only a file that is a `witness` gives extents."""
    reader = pq.ParquetFile(handle, coerce_int96_timestamp_unit="us", buffer_size=1 << 16, pre_buffer=False)
    schema, groups, chunks = reader.schema_arrow, row_groups(reader.metadata), ColumnChunks(handle, reader.metadata)
    key = signature(schema)
    extents, orders = {}, {}
    for name, type_ in zip(schema.names, schema.types, strict=True):
        if witness and pa.types.is_integer(type_):
            found = (
                extent_of_statistics(chunks.statistics(g.index, name), g.rows) for g in spread(groups, WITNESS_GROUPS)
            )
            extents[name] = [extent for extent in found if extent]
        elif pa.types.is_dictionary(type_) and type_.ordered:
            orders[name] = {_listed_levels(reader, chunks, group.index, name) for group in groups}
    return Footer(key, groups, extents, orders)


def _listed_levels(reader: pq.ParquetFile, chunks: "ColumnChunks", group: int, name: str) -> tuple[str, ...]:
    """The order of a category is stored nowhere but in its dictionary page, which comes with the first row."""
    chunk = chunks.get(group, name)
    if chunk is None or not chunk.has_dictionary_page:
        return ()
    first = next(reader.iter_batches(1, [group], [name], use_threads=False)).column(0)
    return listed_levels(first)


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """At most `count` of them, evenly spaced from the first to the last."""
    return items if len(items) <= count else [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]


def row_groups(metadata: pq.FileMetaData) -> tuple[RowGroup, ...]:
    """Those that have rows."""
    groups, first = [], 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if rows := group.num_rows:
            groups.append(RowGroup(index, first, rows, max(group.total_byte_size, rows)))
        first += rows
    return tuple(groups)


def signature(schema: pa.Schema) -> Signature:
    """The serialised schema. Only pandas' notes matter, less the row count in them, which differs in every file."""
    notes = (schema.metadata or {}).get(b"pandas")
    kept = {b"pandas": re.sub(rb'"(start|stop)": -?\d+', rb'"\1": 0', notes)} if notes else {}
    return schema.with_metadata(kept).serialize().to_pybytes()


class ColumnChunks:
    """The footer's entries for each row group and top-level column, read so that the process survives.

    Arrow aborts, with no exception to catch, when asked for the entry of an encrypted column, and it does not say
    which those are. A file that has any signs its footer, so in such a file no entry is looked at.
    """

    def __init__(self, handle: Any, metadata: pq.FileMetaData) -> None:
        self.handle, self.metadata = handle, metadata

    @cached_property
    def places(self) -> dict[str, int]:
        """The number of each column that is not nested."""
        leaves = map(self.metadata.schema.column, range(self.metadata.num_columns))
        return {leaf.name: place for place, leaf in enumerate(leaves) if leaf.name == leaf.path}

    @cached_property
    def signed(self) -> bool:
        """The length at the end of the file counts the signature, and Arrow's own count does not."""
        self.handle.seek(-8, 2)
        return int.from_bytes(self.handle.read(4), "little") != self.metadata.serialized_size

    def get(self, group: int, name: str) -> pq.ColumnChunkMetaData | None:
        if name not in self.places or self.signed:
            return None
        return self.metadata.row_group(group).column(self.places[name])

    def statistics(self, group: int, name: str) -> pq.Statistics | None:
        chunk = self.get(group, name)
        return None if chunk is None else chunk.statistics
