"""Ask Arrow for a row group's columns, in the order and the portions that keep its work in the processor's cache."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from samplegd.data.footers import OddFileError, Signature, signature
from samplegd.data.schema import LEVELS
from samplegd.data.source import even

# Streaming holds each column's page and dictionary, so up to these decoded sizes it would save next to no memory.
WHOLE_COLUMN, WHOLE_GROUP = 4 << 20, 128 << 20
CALL_VALUES = 500_000

Names = list[str] | None
"""The columns to ask a file for, or None for all."""


class Reading:
    """One task's wishes: chunks of `size` rows with this schema, of `whole` row groups or of their first rows."""

    def __init__(self, schema: pa.Schema, size: int, whole: bool, presumed: Signature | None) -> None:
        self.schema, self.size, self.whole, self.presumed = schema, size, whole, presumed
        self.names = schema.names
        self._last: tuple[pa.Schema, Names, list[str]] | None = None  # the next file is usually like the last
        bounded = all(pa.types.is_primitive(type_) or type_ == LEVELS for type_ in schema.types)
        self.most_rows = min(WHOLE_COLUMN, WHOLE_GROUP // max(len(schema), 1)) // 8 if bounded else 0

    def open(self, handle: Any, settings: dict[str, Any]) -> tuple[pq.ParquetFile, Names]:
        reader = pq.ParquetFile(handle, **settings)
        stored = reader.schema_arrow
        if self._last is None or not stored.equals(self._last[0], check_metadata=True):
            if not reader.metadata.num_rows:  # an empty file's types are arbitrary
                return reader, None
            self._last = stored, *self._wanted(stored)
        _, names, coded = self._last
        if coded:
            reader = pq.ParquetFile(handle, metadata=reader.metadata, read_dictionary=coded, **settings)
        return reader, names

    def _wanted(self, stored: pa.Schema) -> tuple[Names, list[str]]:
        """The columns to ask for, and those to read as dictionaries."""
        if self.presumed and signature(stored) != self.presumed:
            raise OddFileError
        if stored.equals(self.schema):
            return None, []
        present = set(stored.names)
        fields = [field for field in self.schema if field.name in present]
        return [field.name for field in fields], [field.name for field in fields if field.type == LEVELS]

    def batches(
        self, reader: pq.ParquetFile, group: int, rows: int, names: Names, at_hand: bool, release: Callable[[], None]
    ) -> Iterator[pa.RecordBatch]:
        """The group's first `rows`. A file that is `at_hand` costs nothing more for being read in many places."""
        if at_hand and rows <= self.most_rows:
            yield from self._by_column(reader, group, rows, names, release).to_batches(even(rows, self.size))
            return
        for batch in _streamed(reader, group, rows, names, even(rows, self.size // 2)):
            release()
            yield batch

    def _by_column(
        self, reader: pq.ParquetFile, group: int, rows: int, names: Names, release: Callable[[], None]
    ) -> pa.Table:
        """Decoding one column to its end is a quarter faster than taking turns among many."""

        def some(names: Names) -> pa.Table:
            if self.whole:
                table = reader.read_row_group(group, names, use_threads=False)
            else:
                table = pa.Table.from_batches(list(_streamed(reader, group, rows, names, rows)))
            release()
            return table

        wanted = self.names if names is None else names
        step = max(CALL_VALUES // (rows if self.whole else reader.metadata.row_group(group).num_rows), 1)
        if step >= len(wanted):
            return some(names)
        columns: dict[str, pa.ChunkedArray] = {}
        for start in range(0, len(wanted), step):
            table = some(wanted[start : start + step])
            columns |= zip(table.column_names, table.columns, strict=True)
        return pa.table(columns)


def _streamed(reader: pq.ParquetFile, group: int, rows: int, names: Names, size: int) -> Iterator[pa.RecordBatch]:
    for batch in reader.iter_batches(size, [group], names, use_threads=False):
        yield batch.slice(0, rows) if len(batch) > rows else batch
        if (rows := rows - len(batch)) <= 0:
            return
