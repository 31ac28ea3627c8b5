"""What Parquet files and frames have in common: columns, and partitions that yield chunks of rows."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from samplegd.data.filters import Filter
from samplegd.data.schema import LEVELS, Column

CHUNK_VALUES = 4_000_000  # enough to hide what each column of a chunk costs in calls
LARGEST_CHUNK = 8_000_000


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of one file."""

    file: str
    first: int
    rows: int

    @property
    def first_id(self) -> int:
        """Rows have ids that depend on the file's name and the row alone."""
        return (text_hash(self.file) >> 1) + self.first

    def ids(self) -> np.ndarray:
        first = self.first_id
        return np.arange(first, first + self.rows, dtype=np.uint64)


@dataclass(frozen=True)
class Chunk:
    """Rows as the source holds them, cast to the schema that was asked for."""

    batch: pa.RecordBatch
    ids: np.ndarray
    ranges: tuple[RowRange, ...] = ()  # where the rows came from, for messages

    @classmethod
    def of(cls, batch: pa.RecordBatch, span: RowRange) -> "Chunk":
        return cls(batch, span.ids(), (span,))

    @classmethod
    def empty(cls, schema: pa.Schema) -> "Chunk":
        return cls(
            pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema), np.zeros(0, np.uint64)
        )

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, mask: np.ndarray) -> "Chunk":
        return self if mask.all() else Chunk(self.batch.filter(pa.array(mask)), self.ids[mask], self.ranges)

    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's span, and its number in that span's file."""
        starts = np.array([span.first_id for span in self.ranges], np.uint64)
        order = np.argsort(starts)
        ranges = order[np.searchsorted(starts[order], self.ids, "right") - 1]
        return ranges, (self.ids - starts[ranges]).astype(np.int64) + np.array([s.first for s in self.ranges])[ranges]

    def file_of(self, row: int) -> str:
        return self.ranges[self.origins()[0][row]].file if self.ranges else "the data"


class Partition(Protocol):
    """What one task reads."""

    @property
    def rows(self) -> int: ...

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        """Its rows in order, or about `limit` of them."""


@dataclass(frozen=True)
class LoadedPartition:
    """Chunks that have been read already, with at least the columns that will be asked for."""

    loaded: Sequence[Chunk]
    rows: int  # in the partitions that they were taken from

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        return iter(self.loaded)


@dataclass(frozen=True)
class Source:
    location: str
    columns: Mapping[str, Column]
    partitions: Sequence[Any]  # each a `Partition`, or a Dask `Delayed` that gives one
    sizes: Sequence[int] | None  # rows in each partition before filtering, where that is known without reading
    filter: Filter | None = None
    holdout_filter: Filter | None = None
    files: int = 0
    presumed: bool = False  # most footers are unread, so the sizes are estimates, and a file may yet prove odd
    curated: bool = False  # the caller chose these columns as features, so none is left out as an id or a date

    @property
    def rows(self) -> int | None:
        return None if self.sizes is None else sum(self.sizes)

    def schema(self, names: Iterable[str], levels: Iterable[str] = ()) -> pa.Schema:
        """The schema to read `names` with. Text named in `levels` is read as dictionaries, which is faster."""
        coded = {name for name in levels if self.columns[name].kind == "text"}
        return pa.schema([(n, LEVELS if n in coded else self.columns[n].type) for n in dict.fromkeys(names)])


def chunk_rows(schema: pa.Schema) -> int:
    """Wide data gets larger chunks, since each column has a fixed cost."""
    width = len(schema) + 8
    return int(min(max(CHUNK_VALUES // width, min(16384, LARGEST_CHUNK // width), 1024), 131_072)) // 64 * 64


def even_size(rows: int, most: int) -> int:
    """The size of the fewest equal parts of at `most` rows."""
    return -(-rows // -(-rows // most))


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=8).digest(), "little")


def join(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return Chunk(
        pa.concat_batches([chunk.batch for chunk in chunks]),
        np.concatenate([chunk.ids for chunk in chunks]),
        tuple(span for chunk in chunks for span in chunk.ranges),
    )


def coalesce(chunks: Iterable[Chunk], rows: int) -> Iterator[Chunk]:
    """Join small chunks, so that small files and row groups do not each pay a block's fixed costs."""
    waiting: list[Chunk] = []
    held = 0
    for chunk in chunks:
        if waiting and (held + len(chunk) > rows or len(chunk) > rows // 2):
            yield join(waiting)
            waiting, held = [], 0
        if len(chunk) > rows // 2:
            yield chunk
        else:
            waiting.append(chunk)
            held += len(chunk)
        del chunk  # it may be a view of a whole row group, and the next one is about to be decoded
    if waiting:
        yield join(waiting)
