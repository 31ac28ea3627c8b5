"""What Parquet files and frames have in common: columns, and partitions that yield chunks of rows."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from samplegd.data.filters import Filter
from samplegd.data.schema import Column
from samplegd.data.values import LEVELS

CHUNK_VALUES = 4_000_000  # enough to hide what each column of a chunk costs in calls
LARGEST_CHUNK = 8_000_000
FILTERED = "filtered"  # the reason under which rows that fail a filter are counted


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of one file."""

    file: str
    first: int
    rows: int

    @property
    def first_id(self) -> int:
        """The id of the first row. A row's id depends on its file's name and its number there, and nothing else."""
        return (text_hash(self.file) >> 1) + self.first


@dataclass(frozen=True)
class Chunk:
    """Some rows of a source, cast to the schema that was asked for, with the id of each."""

    batch: pa.RecordBatch
    ids: np.ndarray
    ranges: tuple[RowRange, ...] = ()  # where the rows came from, for messages

    @classmethod
    def of(cls, batch: pa.RecordBatch, origin: RowRange) -> Chunk:
        first = origin.first_id
        return cls(batch, np.arange(first, first + origin.rows, dtype=np.uint64), (origin,))

    @classmethod
    def empty(cls, schema: pa.Schema) -> Chunk:
        batch = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
        return cls(batch, np.zeros(0, np.uint64))

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, mask: np.ndarray) -> Chunk:
        return self if mask.all() else Chunk(self.batch.filter(pa.array(mask)), self.ids[mask], self.ranges)

    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row, its index in `ranges` and its number in that range's file."""
        starts = np.array([origin.first_id for origin in self.ranges], np.uint64)
        order = np.argsort(starts)
        ranges = order[np.searchsorted(starts[order], self.ids, "right") - 1]
        return ranges, (self.ids - starts[ranges]).astype(np.int64) + np.array([r.first for r in self.ranges])[ranges]

    def file_of(self, row: int) -> str:
        return self.ranges[self.origins()[0][row]].file if self.ranges else "the data"


class Partition(Protocol):
    """What one task reads."""

    @property
    def rows(self) -> int: ...

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        """Yield the rows in order: all of them, or about the first `limit`."""


@dataclass(frozen=True)
class LoadedPartition:
    """A partition whose chunks have been read already, with at least the columns that will be asked for."""

    loaded: Sequence[Chunk]
    rows: int  # in the partitions that they were taken from

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        return iter(self.loaded)


@dataclass(frozen=True)
class Skipped:
    """The rows that a filter has ruled out unread. Those of the `uncounted_files` come on top, in unknown number."""

    rows: int = 0
    uncounted_files: int = 0

    def added_to(self, dropped: Mapping[str, int]) -> Counter[str]:
        """Return the counts of the rows that were read and `dropped`, with these among the filtered ones."""
        return Counter({FILTERED: self.rows}) + Counter(dropped)

    def reasons(self, dropped: Mapping[str, int]) -> str:
        """Return the counts of `added_to` in words, for an error message."""
        least = {FILTERED: "at least "} if self.uncounted_files else {}
        return ", ".join(f"{least.get(why, '')}{count:,} {why}" for why, count in self.added_to(dropped).items())

    @property
    def facts(self) -> dict[str, int]:
        """What a record's `inputs` say, so that the count of filtered rows is known to be only a lower limit."""
        return {"uncounted_files": self.uncounted_files} if self.uncounted_files else {}


@dataclass(frozen=True)
class Source:
    """A dataset that is open: its columns, its partitions, and the filters that its rows have yet to pass."""

    location: str
    columns: Mapping[str, Column]
    partitions: Sequence[Any]  # each a `Partition`, or a Dask `Delayed` that gives one
    sizes: Sequence[int] | None  # rows in each partition before filters and deletes, if known without reading
    filter: Filter | None = None
    holdout_filter: Filter | None = None
    files: int = 0
    presumed: bool = False  # most footers are unread, so the sizes are estimates, and a file may yet prove odd
    curated: bool = False  # the caller chose these columns as features, so none is left out as an id or a date
    snapshot: int | None = None  # of a Delta or Iceberg table
    skipped: Skipped = Skipped()

    @property
    def rows(self) -> int | None:
        return None if self.sizes is None else sum(self.sizes)

    def schema(self, names: Iterable[str], levels: Iterable[str] = ()) -> pa.Schema:
        """Return the schema to read `names` with. Text named in `levels` is read as dictionaries, which is faster."""
        coded = {name for name in levels if self.columns[name].kind == "text"}
        return pa.schema([(n, LEVELS if n in coded else self.columns[n].type) for n in dict.fromkeys(names)])


def chunk_rows(schema: pa.Schema) -> int:
    """Return the rows in a chunk. Wide data gets more values in each, since every column has a fixed cost."""
    width = len(schema) + 8
    return int(min(max(CHUNK_VALUES // width, min(16384, LARGEST_CHUNK // width), 1024), 131_072)) // 64 * 64


def even_size(rows: int, most: int) -> int:
    """Return the size of the fewest equal parts of `rows` that have at most `most` rows each."""
    return -(-rows // -(-rows // most))


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=8).digest(), "little")


def join(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    batch, ids = pa.concat_batches([chunk.batch for chunk in chunks]), np.concatenate([chunk.ids for chunk in chunks])
    return Chunk(batch, ids, tuple(origin for chunk in chunks for origin in chunk.ranges))


def coalesce(chunks: Iterable[Chunk], rows: int) -> Iterator[Chunk]:
    """Join small chunks, so that small files and row groups do not each pay a block's fixed costs."""
    waiting: list[Chunk] = []
    count = 0
    for chunk in chunks:
        if waiting and (count + len(chunk) > rows or len(chunk) > rows // 2):
            yield join(waiting)
            waiting, count = [], 0
        if len(chunk) > rows // 2:
            yield chunk
        else:
            waiting.append(chunk)
            count += len(chunk)
        del chunk  # it may be a view of a whole row group, and the next one is about to be decoded
    if waiting:
        yield join(waiting)
