"""Ask Arrow for a row group's columns, in the order and the portions that keep its work in the processor's cache."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from samplegd.data.intervals import as_text, brackets_of
from samplegd.data.parquet.footers import ColumnChunks, OddFileError, Signature, signature
from samplegd.data.source import even_size
from samplegd.data.values import LEVELS

# Streaming holds each column's page and dictionary, so up to these decoded sizes it would save next to no memory.
WHOLE_COLUMN, WHOLE_GROUP = 4 << 20, 128 << 20
CALL_VALUES = 500_000
DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow cannot decode these into a dictionary
DELTA_ROWS = 2048  # decoded at a time, since each row then holds a copy of its text, which may be long

Names = list[str] | None
"""The columns to ask a file for, or None for all."""


class _Wanted(NamedTuple):
    """What to ask of the files that have one schema."""

    stored: pa.Schema
    names: Names
    coded: dict[str, int]  # the text to read as dictionaries, with each column's number
    brackets: dict[str, str]  # of the columns of intervals


class Reading:
    """One task's wishes: chunks of `size` rows with this schema, of `whole` row groups or of their first rows."""

    def __init__(self, schema: pa.Schema, size: int, whole: bool, presumed: Signature | None) -> None:
        self.schema, self.size, self.whole, self.presumed = schema, size, whole, presumed
        self.names = schema.names
        self._last: _Wanted | None = None  # the next file is usually like the last
        self._delta = False  # whether the open file has text that must be decoded plainly
        bounded = all(pa.types.is_primitive(type_) or type_ == LEVELS for type_ in schema.types)
        self.most_rows = min(WHOLE_COLUMN, WHOLE_GROUP // max(len(schema), 1)) // 8 if bounded else 0

    def open(self, handle: Any, settings: dict[str, Any]) -> tuple[pq.ParquetFile, Names]:
        reader = pq.ParquetFile(handle, **settings)
        stored, metadata = reader.schema_arrow, reader.metadata
        chunks = ColumnChunks(handle, metadata)
        if self._last is None or not stored.equals(self._last.stored, check_metadata=True):
            if not metadata.num_rows:  # an empty file's types are arbitrary
                return reader, None
            self._last = self._wanted(stored, chunks)
        groups = range(metadata.num_row_groups)
        coded = [
            name
            for name, place in self._last.coded.items()
            if not chunks.signed
            and all(DELTA_ENCODINGS.isdisjoint(metadata.row_group(g).column(place).encodings) for g in groups)
        ]
        self._delta = len(coded) < len(self._last.coded)
        if coded:
            reader = pq.ParquetFile(handle, metadata=metadata, read_dictionary=coded, **settings)
        return reader, self._last.names

    def _wanted(self, stored: pa.Schema, chunks: ColumnChunks) -> _Wanted:
        if self.presumed and signature(stored) != self.presumed:
            raise OddFileError
        if stored.equals(self.schema):
            return _Wanted(stored, None, {}, {})
        own = {field.name: field for field in stored}
        fields = [field for field in self.schema if field.name in own]
        coded = {f.name: chunks.places[f.name] for f in fields if f.type == LEVELS and f.name in chunks.places}
        brackets = {field.name: pair for field in fields if (pair := brackets_of(own[field.name]))}
        return _Wanted(stored, [field.name for field in fields], coded, brackets)

    def batches(
        self, reader: pq.ParquetFile, group: int, rows: int, names: Names, at_hand: bool, release: Callable[[], None]
    ) -> Iterator[pa.RecordBatch]:
        """The group's first `rows`. A file that is `at_hand` costs nothing more for being read in many places."""
        if at_hand and rows <= self.most_rows and not self._delta:
            yield from map(
                self._spelled,
                self._by_column(reader, group, rows, names, release).to_batches(even_size(rows, self.size)),
            )
            return
        size = min(self.size // 2, DELTA_ROWS) if self._delta else self.size // 2
        for batch in _streamed(reader, group, rows, names, even_size(rows, size)):
            release()
            yield self._spelled(batch)

    def _spelled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With intervals as text."""
        for name, brackets in self._last.brackets.items() if self._last else ():
            batch = batch.set_column(batch.schema.get_field_index(name), name, as_text(batch.column(name), brackets))
        return batch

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
