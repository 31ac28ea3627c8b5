"""Decode open Parquet files into batches of the columns and types that a task has asked for."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.listing import File
from samplegd.data.parquet.footers import OddFileError, ParquetFile, RowGroup, Signature, signature
from samplegd.data.parquet.pieces import names_in
from samplegd.data.schema import conform
from samplegd.data.source import chunk_rows, even_size
from samplegd.data.tables.fields import nested_as, repeated
from samplegd.data.values import LEVELS, brackets_of, interval_text

# Streaming holds each column's page and dictionary, so up to these decoded sizes it would save next to no memory.
WHOLE_COLUMN, WHOLE_GROUP = 4 << 20, 128 << 20
CALL_VALUES = 500_000  # decoded in one call to Arrow
DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # Arrow cannot decode these into a dictionary
DELTA_ROWS = 2048  # decoded at a time, since each row then holds a copy of its text, which may be long


class Decoder:
    """Decodes one task's files, one after another, into batches of `schema` with at most `size` rows.

    It asks Arrow for columns in the order and the portions that keep the work in the processor's cache.
    A `limited` task wants only the first rows of a row group. Every file must have the signature `presumed`, if given.
    """

    def __init__(self, schema: pa.Schema, limited: bool, presumed: Signature | None) -> None:
        self.schema, self.size, self.limited, self.presumed = schema, chunk_rows(schema), limited, presumed
        self._stored: pa.Schema | None = None  # the schema of the last file, which the next usually shares
        bounded = all(pa.types.is_primitive(t) or pa.types.is_decimal(t) or t == LEVELS for t in schema.types)
        self._most_rows = min(WHOLE_COLUMN, WHOLE_GROUP // max(len(schema), 1)) // 8 if bounded else 0

    def open(self, file: File, handle: Any, buffer_size: int, metadata: Any = None) -> ParquetFile:
        """Start on the next file. Its text is decoded straight into dictionaries where its encodings allow that."""
        settings = {"pre_buffer": False, "buffer_size": buffer_size, "page_checksum_verification": True}
        parquet = ParquetFile(handle, metadata=metadata, **settings)
        stored, metadata = parquet.schema_arrow, parquet.metadata
        if self._stored is None or not stored.equals(self._stored, check_metadata=True):
            if not metadata.num_rows:  # an empty file's types are arbitrary
                return parquet
            self._select_columns(file, parquet, stored)
        groups = range(metadata.num_row_groups)
        coded = [
            name
            for name, number in self._coded.items()
            if not parquet.signed
            and all(DELTA_ENCODINGS.isdisjoint(metadata.row_group(g).column(number).encodings) for g in groups)
        ]
        self._plain_text = len(coded) < len(self._coded)
        return ParquetFile(handle, metadata=metadata, read_dictionary=coded, **settings) if coded else parquet

    def _select_columns(self, file: File, parquet: ParquetFile, stored: pa.Schema) -> None:
        """Work out what to ask of files that have the schema `stored`: the names, the dictionaries, the intervals."""
        if self.presumed and signature(stored) != self.presumed:
            raise OddFileError
        own, self._sources = (
            {field.name: field for field in stored},
            names_in(file, stored, dict.fromkeys(self.schema.names)),
        )
        self._fields = {field.name: field for field in file.table.fields} if file.table else {}
        nested = any(self._fields[name].children for name in self._sources) if file.table else False
        self._verbatim = not nested and all(name == source for name, source in self._sources.items())
        same = self._verbatim and len(self._sources) == len(self.schema) and stored.equals(self.schema)
        sources = {} if same else self._sources
        levels = [sources[field.name] for field in self.schema if field.type == LEVELS and field.name in sources]
        self._stored, self._names = stored, None if same else list(dict.fromkeys(sources.values()))
        self._coded = {name: parquet.column_numbers[name] for name in levels if name in parquet.column_numbers}
        self._brackets = {source: pair for source in sources.values() if (pair := brackets_of(own[source]))}

    def batches(
        self, parquet: ParquetFile, group: RowGroup, cheap_seeks: bool, release: Callable[[], None]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the first `group.rows` rows of the group as they are stored, and call `release` after each read."""
        if cheap_seeks and group.rows <= self._most_rows and not self._plain_text:
            yield from self._by_column(parquet, group, release).to_batches(even_size(group.rows, self.size))
            return
        size = min(self.size // 2, DELTA_ROWS) if self._plain_text else self.size // 2
        for batch in _streamed(parquet, group, self._names, even_size(group.rows, size)):
            release()
            yield batch

    def _by_column(self, parquet: ParquetFile, group: RowGroup, release: Callable[[], None]) -> pa.Table:
        """Decode a few columns at a time to their end, which is a quarter faster than taking turns among many."""

        def decode(names: list[str] | None) -> pa.Table:
            if self.limited:
                table = pa.Table.from_batches(list(_streamed(parquet, group, names, group.rows)))
            else:
                table = parquet.read_row_group(group.index, names, use_threads=False)
            release()
            return table

        step = max(CALL_VALUES // (parquet.metadata.row_group(group.index).num_rows if self.limited else group.rows), 1)
        if step >= len(self.schema if self._names is None else self._names):
            return decode(self._names)
        names = self._names or self.schema.names
        tables = (decode(names[start : start + step]) for start in range(0, len(names), step))
        return pa.table(dict(pair for table in tables for pair in zip(table.column_names, table.columns, strict=True)))

    def conformed(self, batch: pa.RecordBatch, file: File) -> pa.RecordBatch:
        """Return a batch of the open file in the task's schema."""
        if self._verbatim and batch.schema.equals(self.schema):
            return batch
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        stored |= {name: interval_text(stored[name], brackets) for name, brackets in self._brackets.items()}
        arrays = [
            self._cast(stored[self._sources[f.name]], f)
            if f.name in self._sources
            else self._absent(file, f, len(batch))
            for f in self.schema
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema) if arrays else batch

    def _cast(self, array: pa.Array, wanted: pa.Field) -> pa.Array:
        if (field := self._fields.get(wanted.name)) and field.children:
            array = nested_as(array, field)
        return conform(array, wanted.type)

    def _absent(self, file: File, wanted: pa.Field, rows: int) -> pa.Array:
        """Return a column that the file lacks: its hive key or partition value, or else its default, or else null."""
        field = self._fields.get(wanted.name)
        value = file.keys.get(wanted.name, field and field.default)
        if value is None:
            return pa.nulls(rows, wanted.type)
        if wanted.type == LEVELS:
            return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]), safe=False)
        return repeated(value, wanted.type, rows) if field else pa.repeat(pa.scalar(value).cast(wanted.type), rows)


def _streamed(parquet: ParquetFile, group: RowGroup, names: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
    left = group.rows
    for batch in parquet.iter_batches(size, [group.index], names, use_threads=False):
        yield batch.slice(0, left) if len(batch) > left else batch
        if (left := left - len(batch)) <= 0:
            return
