"""What a Parquet file's footer says: its schema and its row groups."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

UNREAD = -1  # the index of a guess that stands for all the row groups of a file

Signature = bytes


@dataclass(frozen=True)
class RowGroup:
    index: int
    first: int
    rows: int
    bytes: int


class OddFileError(Exception):
    """A file lacks the schema that it was presumed to have, so every footer must be read after all."""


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
