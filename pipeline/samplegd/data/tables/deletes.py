"""The rows that a table has deleted from a file without rewriting it. The task that reads the file fetches them.

The libraries say which deletes apply to which file. deltalake could decode them too, but only all at once, into a flag
for each row of the table.
"""

import base64
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from samplegd.data.source import Chunk
from samplegd.data.values import LEVELS

Fetch = Callable[[str, int | None, int | None], bytes]
"""From a path, a start and an end to those bytes. Without the two, to the whole file."""

DELTA_MAGIC = struct.pack("<I", 1681511377)
_DIGITS, _LOWER = "0123456789", "abcdefghijklmnopqrstuvwxyz"
_Z85_AS_BASE85 = str.maketrans(
    f"{_DIGITS}{_LOWER}{_LOWER.upper()}.-:+=^!/*?&<>()[]{{}}@%$#",
    f"{_DIGITS}{_LOWER.upper()}{_LOWER}!#$%&()*+-;<=>?@^_`{{|}}~",
)


class Deletes(Protocol):
    """A stored set of deleted rows. Its `repr` changes whenever the set does."""

    @property
    def path(self) -> str: ...

    def positions(self, fetch: Fetch) -> np.ndarray:
        """Return the numbers of the deleted rows in their data file."""


@dataclass(frozen=True)
class DeletionVector:
    """Delta's bitmap of deleted rows: in a file between its length and its checksum, or `inline` in the log."""

    path: str
    offset: int
    size: int
    count: int
    inline: str | None = None

    def positions(self, fetch: Fetch) -> np.ndarray:
        from pyroaring import BitMap64

        if self.inline is None:
            stored = fetch(self.path, self.offset, self.offset + self.size + 8)
            data = stored[4:-4]
            if stored[-4:] != struct.pack(">I", zlib.crc32(data)):
                raise ValueError("a deletion vector fails its checksum")
        else:
            data = from_z85(self.inline)[: self.size]
        if not data.startswith(DELTA_MAGIC) or len(rows := BitMap64.deserialize(data[4:])) != self.count:
            raise ValueError("a deletion vector is not what the table's log describes")
        return np.asarray(rows.to_array(), np.int64)


@dataclass(frozen=True)
class PositionDeletes:
    """Iceberg's Parquet file of deleted rows, each with the name of its `data_file`."""

    path: str
    data_file: str

    def positions(self, fetch: Fetch) -> np.ndarray:
        stored = pa.BufferReader(fetch(self.path, None, None))
        own = pc.field("file_path") == self.data_file  # its rows are sorted by that, so most row groups are skipped
        return pq.read_table(stored, columns=["pos"], filters=own, use_threads=False)["pos"].to_numpy()


@dataclass(frozen=True)
class PuffinDeletes:
    """Iceberg's Puffin file of deletion vectors, of which one may be for `data_file`."""

    path: str
    data_file: str

    def positions(self, fetch: Fetch) -> np.ndarray:
        from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
        from pyiceberg.table.puffin import PuffinFile

        vectors = deletion_vectors_from_puffin_file(PuffinFile(fetch(self.path, None, None)))
        own = (each.to_vector().to_numpy() for each in vectors if each.referenced_data_file == self.data_file)
        return np.concatenate([np.zeros(0, np.int64), *own])


def from_z85(text: str) -> bytes:
    """Decode ZeroMQ's Base85, which differs from Python's only in its alphabet."""
    return base64.b85decode(text.translate(_Z85_AS_BASE85))


def without(chunk: Chunk, deleted: np.ndarray) -> Chunk:
    """Return a chunk of consecutive rows of one file, less those whose numbers are in the sorted `deleted`."""
    (origin,) = chunk.ranges
    start, stop = np.searchsorted(deleted, [origin.first, origin.first + origin.rows])
    live = np.ones(origin.rows, bool)
    live[deleted[start:stop] - origin.first] = False
    chunk = chunk.where(live)
    if LEVELS not in chunk.batch.schema.types:
        return chunk
    arrays = [_used_levels(array) if array.type == LEVELS else array for array in chunk.batch.columns]
    return Chunk(pa.RecordBatch.from_arrays(arrays, schema=chunk.batch.schema), chunk.ids, chunk.ranges)


def _used_levels(array: pa.DictionaryArray) -> pa.DictionaryArray:
    """Drop the levels that no row has. A dictionary's length is taken as a count of its column's levels."""
    used = array.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, array.dictionary.take(used.dictionary), safe=False)
