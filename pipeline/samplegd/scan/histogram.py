"""Sums by the value of a number, in bins that need no range beforehand and are the same however the rows are split.

Every distinct value has its own bin while there are few. Beyond that, values are rounded up to fewer binary digits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from samplegd.common.jit import compiled, inlined

MOST_BINS = 1 << 14
ROUNDING = 16  # the binary digits in which two computations of one prediction may differ
MAGNITUDE = np.int64(2**63 - 1)


@dataclass(frozen=True)
class Histogram:
    """The `sums` of the rows whose value, rounded up by its last `dropped` binary digits, is each of the `edges`."""

    edges: np.ndarray  # (bins,); NaN has a bin of its own
    sums: np.ndarray  # (bins, any)
    dropped: int

    def with_values(self, x: np.ndarray, sums: np.ndarray, most: int) -> Histogram:
        """Return the histogram with more rows, whose `sums` are (any, n), in at most `most` bins."""
        old = self.sums if len(self.edges) else np.zeros((0, len(sums)))
        edges, sums = _grouped(self.edges, old, rounded_up(x, self.dropped), np.ascontiguousarray(sums))
        if len(edges) <= most:
            return Histogram(edges, sums, self.dropped)
        low, high, ordered = self.dropped, 62, np.sort(edges[~np.isnan(edges)])
        room = most - (len(ordered) < len(edges))
        while high - low > 1:
            rounded = rounded_up(ordered, middle := (low + high) // 2)
            low, high = (middle, high) if np.count_nonzero(rounded[1:] != rounded[:-1]) >= room else (low, middle)
        return Histogram(edges[:0], sums[:0], high).with_values(edges, sums.T, len(edges))

    def in_order(self) -> Histogram:
        """Return the bins from the least value to the greatest, and last that of NaN."""
        order = np.argsort(self.edges)
        return Histogram(self.edges[order], self.sums[order], self.dropped)


@dataclass(frozen=True)
class Binned[Rows]:
    """The statistic whose value is the `Histogram` of `each(rows)`: the numbers to bin, and what to add up."""

    each: Callable[[Rows], tuple[np.ndarray, np.ndarray]]
    most: int = MOST_BINS
    dropped: int = 0  # at least

    def empty(self) -> Histogram:
        return Histogram(np.zeros(0), np.zeros((0, 0)), self.dropped)

    def update(self, state: Histogram, rows: Rows) -> Histogram:
        return state.with_values(*self.each(rows), self.most)

    def finish(self, state: Histogram) -> Histogram:
        return state

    def merge(self, values: Sequence[Histogram]) -> Histogram:
        merged = Histogram(np.zeros(0), np.zeros((0, 0)), max(each.dropped for each in values))
        for each in values:
            merged = merged.with_values(each.edges, each.sums.T, self.most) if len(each.edges) else merged
        return merged


def rounded_up(x: np.ndarray, dropped: int) -> np.ndarray:
    """Return the least doubles that are not below `x` and whose last `dropped` binary digits are zero."""
    return _rounded_up(np.ascontiguousarray(x, np.float64).view(np.int64), np.int64((1 << dropped) - 1)).view(float)


@compiled
def _rounded_up(bits: np.ndarray, mask: np.int64) -> np.ndarray:
    """A double's bits, less its sign, count up with its size. Zero and NaN each get one spelling."""
    out, infinity = np.empty_like(bits), np.int64(0x7FF << 52)
    for i in range(len(bits)):
        size = bits[i] & MAGNITUDE
        rounded = size & ~mask if bits[i] < 0 else min((min(size, infinity) + mask) & ~mask, infinity)
        out[i] = MAGNITUDE if size > infinity else rounded | (bits[i] & ~MAGNITUDE) if rounded else 0
    return out


def _grouped(edges: np.ndarray, sums: np.ndarray, x: np.ndarray, more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of `edges` and `x`, and for each its `sums` plus its columns of `more`."""
    keys, totals = np.empty(size := len(edges) + len(x)), np.empty((size, len(more)))
    keys[: len(edges)], totals[: len(edges)] = edges, sums
    count, done, x = len(edges), 0, x.view(np.int64)
    while done < len(x):  # a table that is only as large as the keys need stays in the processor's cache
        bits = (4 * count + 1024).bit_length()
        count, done = _add_by_key(keys.view(np.int64), totals, count, x, more, done, bits)
    return keys[:count].copy(), totals[:count].copy()


@compiled
def _add_by_key(
    keys: np.ndarray, totals: np.ndarray, count: int, x: np.ndarray, more: np.ndarray, start: int, bits: int
) -> tuple[int, int]:
    """Add the rows from `start` on to the first `count` keys, until a hash table of `2 ** bits` slots is half full.

    Return the new count, and the next row.
    """
    slots = np.full(1 << bits, -1, np.int32)
    for place in range(count):
        slots[_slot(slots, keys, keys[place], bits)] = place
    for i in range(start, len(x)):
        slot = _slot(slots, keys, x[i], bits)
        if slots[slot] < 0:
            if 2 * count >= len(slots):
                return count, i
            slots[slot], keys[count] = count, x[i]
            for k in range(len(more)):
                totals[count, k] = 0.0
            count += 1
        own, row = np.uint32(slots[slot]), np.uint64(i)
        for k in range(len(more)):
            totals[own, k] += more[k, row]
    return count, len(x)


@inlined
def _slot(slots: np.ndarray, keys: np.ndarray, key: int, bits: int) -> np.uint64:
    """Return the slot that holds the key, or else the free one where it belongs."""
    mixed = np.uint64(key) ^ (np.uint64(key) >> np.uint64(32))
    slot = (mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
    while slots[slot] >= 0 and keys[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot
