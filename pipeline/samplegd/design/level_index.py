"""Millions of levels as Arrow tables, with a column for each input: how to find them, and how to look rows up in them.

A column of levels holds 64-bit integers, or else text as `as_levels` spells it. Null is a level like any other.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.common.jit import compiled
from samplegd.data.values import as_levels, is_text
from samplegd.errors import InputError

TEXT = pa.large_string()
DENSE = 8  # integers that span at most this many times their count are found by position, without hashing


def level_type(type_: pa.DataType) -> pa.DataType:
    """Return the type in which the levels of a column of this type are kept."""
    return pa.int64() if pa.types.is_integer(type_) and type_ != pa.uint64() else TEXT


def spelled_levels(array: pa.Array, name: str) -> pa.Array:
    """Return a column's values in their `level_type`."""
    try:
        if level_type(array.type) == TEXT and (pa.types.is_dictionary(array.type) or not is_text(array.type)):
            levels = as_levels(array)
            return levels.dictionary.cast(TEXT).take(levels.indices)
        return array.cast(level_type(array.type))
    except pa.ArrowInvalid:
        raise InputError(f"Column {name!r} holds bytes that are not text, so they cannot name levels.") from None


def distinct(tables: Sequence[pa.Table]) -> pa.Table:
    """Return the distinct rows of these tables, in no particular order."""
    table = pa.concat_tables(tables)
    if table.num_columns > 1:
        return table.group_by(table.column_names, use_threads=False).aggregate([])
    column = table.column(0)
    if (span := _dense_span(column)) is None or column.null_count:
        return pa.table([pc.unique(column)], table.column_names)
    seen = np.zeros(len(span), bool)
    for part in column.chunks:
        _mark(part.to_numpy(), span.start, seen)
    return pa.table([np.flatnonzero(seen) + span.start], table.column_names)


def in_order(levels: pa.Table) -> pa.Table:
    """Sort levels, with the missing one last."""
    first = levels.column(0).combine_chunks()
    if levels.num_columns == 1 and pc.all(pc.less(first[:-1], first[1:]), skip_nulls=False).as_py():
        return levels.combine_chunks()
    return levels.sort_by([(name, "ascending") for name in levels.column_names]).combine_chunks()


def _dense_span(values: pa.Array | pa.ChunkedArray) -> range | None:
    """Return the range of integers that are close enough together to index an array."""
    if values.type == TEXT or values.null_count == len(values):
        return None
    low, high = pc.min_max(values).as_py().values()
    return range(low, high + 1) if high - low < DENSE * len(values) else None


class LevelIndex:
    """Finds the place of each row's level among distinct `levels`. Arrow's `index_in` would hash them for each call."""

    def __init__(self, levels: pa.Table) -> None:
        self.names, self.pairs = levels.column_names, list[_Values]()
        own = [levels] if len(self.names) == 1 else [distinct([levels.select([name])]) for name in self.names]
        self.columns = [_Values(table.column(0).combine_chunks()) for table in own]
        if len(self.names) > 1:
            self._places([column.combine_chunks() for column in levels.columns], learn=True)

    def places(self, batch: pa.RecordBatch) -> np.ndarray:
        """Return each row's place, or -1 for a level that is not there."""
        return self._places([spelled_levels(batch.column(name), name) for name in self.names])

    def _places(self, arrays: Sequence[pa.Array], learn: bool = False) -> np.ndarray:
        """Several columns are paired one by one. Arrow's `unique` keeps their order, so the last places are right."""
        places = self.columns[0].places(arrays[0])
        for k, (column, array) in enumerate(zip(self.columns[1:], arrays[1:], strict=True)):
            own = column.places(array)
            pairs = pa.array(np.where((places < 0) | (own < 0), -1, places.astype(np.int64) << 32 | own))
            if learn:
                self.pairs.append(_Values(pc.unique(pairs)))
            places = self.pairs[k].places(pairs)
        return places


class _Values:
    """The index of one column's distinct values: a table by position, or a hash table with linear probing."""

    def __init__(self, values: pa.Array) -> None:
        self.type, self.null, self.span = values.type, pc.index(values.is_null(), True).as_py(), _dense_span(values)
        if self.span is not None:
            self.table = np.full(len(self.span), -1, np.int32)
            known = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
            self.table[values.drop_null().to_numpy() - self.span.start] = known
        else:
            self.table, self.bytes = np.full(2 << len(values).bit_length(), -1, np.int32), _as_bytes(values)
            _probe(self.table, *self.bytes, *self.bytes, self.null, True)

    def places(self, array: pa.Array) -> np.ndarray:
        values = array if array.type == self.type else array.cast(TEXT) if self.type == TEXT else _as_integers(array)
        if self.span is not None:
            places = _by_position(self.table, self.span[0], self.span[-1], values.fill_null(0).to_numpy())
        else:
            places = _probe(self.table, *self.bytes, *_as_bytes(values), -1, False)
        for marked, place in ((values, -1), (array, self.null)):
            if marked.null_count:
                places[marked.is_null().to_numpy(zero_copy_only=False)] = place
        return places


def _as_integers(text: pa.Array) -> pa.Array:
    """Return the 64-bit integer that each text spells, and null where it spells none."""
    whole = pc.if_else(pc.match_substring_regex(text, r"^-?[0-9]{1,19}$"), text, None).cast(pa.decimal128(19))
    least, most = (pa.scalar(limit, pa.decimal128(19)) for limit in (-(2**63), 2**63 - 1))
    return pc.if_else(pc.and_(pc.greater_equal(whole, least), pc.less_equal(whole, most)), whole, None).cast(pa.int64())


def _as_bytes(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the values, and the bytes that those point into."""
    if values.type != TEXT:
        return np.arange(0, 8 * len(values) + 1, 8), values.fill_null(0).to_numpy().view(np.uint8).copy()
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset) if len(values) else np.zeros(1, int)
    return ends - ends[0], np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]].copy()


@compiled
def _mark(values: np.ndarray, low: int, seen: np.ndarray) -> None:
    for value in values:
        seen[value - low] = True


@compiled
def _by_position(table: np.ndarray, low: int, high: int, values: np.ndarray) -> np.ndarray:
    places = np.empty(len(values), np.int32)
    for i, value in enumerate(values):
        places[i] = table[value - low] if low <= value <= high else -1
    return places


@compiled
def _probe(
    table: np.ndarray, known_ends: np.ndarray, known: np.ndarray, ends: np.ndarray, data: np.ndarray, skip: int,
    insert: bool,
) -> np.ndarray:  # fmt: skip
    """Return each string's place among the `known` ones, or `insert` it. The hash is FNV-1a, mixed once more."""
    places, mask = np.empty(len(ends) - 1, np.int32), len(table) - 1
    for i in range(len(places)):
        start, size, h = ends[i], ends[i + 1] - ends[i], np.uint64(0xCBF29CE484222325)
        for j in range(size):
            h = (h ^ np.uint64(data[start + j])) * np.uint64(0x100000001B3)
        slot = np.int64((h ^ (h >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)) & mask
        while table[slot] >= 0:
            other, same = known_ends[table[slot]], 0
            if known_ends[table[slot] + 1] - other == size:
                while same < size and known[other + same] == data[start + same]:
                    same += 1
                if same == size:
                    break
            slot = (slot + 1) & mask
        if insert and i != skip:
            table[slot] = i
        places[i] = table[slot]
    return places
