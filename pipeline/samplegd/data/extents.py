"""The range of an integer column over whole row groups or partitions. It checks what the first rows only suggest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc


class Extent(NamedTuple):
    low: int
    high: int
    rows: int
    may_be_unique: bool  # nothing shows that a value is repeated or missing


def extent_of_statistics(statistics: Any, rows: int) -> Extent | None:
    """Of a row group, from its footer."""
    if statistics is None or not statistics.has_min_max or not isinstance(low := statistics.min, int):
        return None
    high = statistics.max
    return Extent(low, high, rows, not statistics.null_count and high - low + 1 >= rows)


def extent_of_values(values: Any) -> Extent | None:
    """Of a NumPy or Arrow array. With every value at hand, unique means strictly rising."""
    array = values if isinstance(values, pa.ChunkedArray) else pa.array(values)
    low, high = pc.min_max(array).as_py().values()
    if low is None:
        return None
    roomy = not array.null_count and high - low + 1 >= len(array)
    return Extent(low, high, len(array), roomy and pc.all(pc.less(array[:-1], array[1:]), min_count=0).as_py())


def joined(parts: Sequence[Extent]) -> Extent | None:
    """Of all the parts' rows. Two parts that begin or end at one value show a repeat."""
    if not parts:
        return None
    lows, highs, rows, unique = zip(*parts, strict=True)
    apart = len(set(lows)) == len(set(highs)) == len(parts) and max(highs) - min(lows) + 1 >= sum(rows)
    return Extent(min(lows), max(highs), sum(rows), apart and all(unique))
