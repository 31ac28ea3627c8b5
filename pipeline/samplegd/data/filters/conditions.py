"""Conditions on rows: which rows pass, and whether any can, given a column's least and greatest value.

As in SQL, a missing value passes no comparison. So `negated` is the opposite test, and not the complement of the mask.
"""

import operator
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.values import Moment, as_levels, kind_of, value_of, without_nan
from samplegd.errors import InputError

ORDERINGS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
OPPOSITES = {"<": ">=", "<=": ">", "in": "not in", "null": "present"}
OPPOSITES |= {b: a for a, b in OPPOSITES.items()}

Bounds = Callable[[str], pa.Array | None]
"""A column's least and greatest value in some rows, if known. For a hive key, the one value that they all have."""


@dataclass(frozen=True)
class _Comparison:
    """A test of one column. Its `repr` is part of the keys in `--state`, so its names must stay as they are."""

    column: str
    op: str  # one of `OPPOSITES`
    values: tuple[Any, ...] = ()  # sorted; an ordering has one

    def tests(self) -> Iterator[Self]:
        yield self

    def negated(self) -> Self:
        return replace(self, op=OPPOSITES[self.op])


@dataclass(frozen=True)
class Test(_Comparison):
    """A comparison that Arrow makes. Its `values` are exact in the column's type: see `comparable`."""

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        return self._holds(batch.column(self.column)).fill_null(False).to_numpy(zero_copy_only=False)

    def may_match(self, bounds: Bounds) -> bool:
        ends = bounds(self.column)
        if ends is None or self.op in ("null", "present"):
            return True
        low, high = comparable(ends).to_pylist()
        if self.op in ORDERINGS:
            return any(ORDERINGS[self.op][0](end, self.values[0]) for end in (low, high))
        place = bisect_left(self.values, low)
        listed = place < len(self.values) and self.values[place] <= high
        return listed if self.op == "in" else not (listed and low == high)

    def _holds(self, array: pa.Array) -> pa.BooleanArray:
        if self.op in ("null", "present"):
            missing = array.is_null(nan_is_null=True)
            return missing if self.op == "null" else pc.invert(missing)
        if pa.types.is_dictionary(array.type):
            return self._holds(array.dictionary).take(array.indices)
        array = comparable(without_nan(array))
        values = pa.array(self.values, array.type)
        if self.op in ORDERINGS:
            return pc.call_function(ORDERINGS[self.op][1], [array, values[0]])
        listed = pc.is_in(array, values)
        return listed if self.op == "in" else pc.and_not(array.is_valid(), listed)


@dataclass(frozen=True)
class TextTest(_Comparison):
    """A comparison of what text spells: for hive keys, and for times that are stored as text.

    Each of `values` is a pair from `interpretations`, and is compared with the same interpretation of the text.
    """

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        levels = as_levels(batch.column(self.column))
        texts = [*levels.dictionary.to_pylist(), None]
        places = levels.indices.fill_null(len(texts) - 1).to_numpy()
        passes = np.zeros(len(texts), bool)
        for place in np.flatnonzero(np.bincount(places)):  # a dictionary may list values that no row has
            passes[place] = self.passes(texts[place])
        return passes[places]

    def may_match(self, bounds: Bounds) -> bool:
        ends = bounds(self.column)
        return ends is None or len(ends) > 1 or self.passes(ends[0].as_py())

    def passes(self, text: str | None) -> bool:
        """Say whether a row that holds this text passes."""
        if text is None:
            return self.op == "null"
        if self.op in ("null", "present"):
            return self.op == "present"
        read = interpretations(text)
        if self.op not in ORDERINGS:
            return self._listed.isdisjoint(read.items()) == (self.op == "not in")
        way, value = self.values[0]
        if way not in read:
            raise InputError(
                f"A filter compares column {self.column!r} with a time, but it holds {text[:60]!r}. "
                "Put the time in quotes to compare them as text."
            )
        return ORDERINGS[self.op][0](read[way], value)

    @cached_property
    def _listed(self) -> frozenset[tuple[str, Any]]:
        return frozenset(self.values)


@dataclass(frozen=True)
class Junction:
    """Several filters joined by "and" or by "or"."""

    every: bool  # "and" if true, else "or"
    parts: tuple[Filter, ...]

    def tests(self) -> Iterator[Test | TextTest]:
        return (test for part in self.parts for test in part.tests())

    def negated(self) -> Junction:
        return Junction(not self.every, tuple(part.negated() for part in self.parts))

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        return reduce(operator.and_ if self.every else operator.or_, (part.mask(batch) for part in self.parts))

    def may_match(self, bounds: Bounds) -> bool:
        return (all if self.every else any)(part.may_match(bounds) for part in self.parts)


Filter = Test | TextTest | Junction


def residual(condition: Filter, constants: Mapping[str, pa.Array]) -> bool | str:
    """Return the outcome in a file where these columns have one value each, or what is left to test in each row."""
    if not isinstance(condition, Junction):
        if (value := constants.get(condition.column)) is None:
            return repr(condition)
        if isinstance(condition, TextTest):
            return condition.passes(value[0].as_py())
        return bool(condition.mask(pa.record_batch({condition.column: value}))[0])
    parts = [residual(part, constants) for part in condition.parts]
    if (not condition.every) in parts:
        return not condition.every
    left = [part for part in parts if isinstance(part, str)]
    return repr((condition.every, left)) if len(left) > 1 else left[0] if left else condition.every


def comparable(array: pa.Array) -> pa.Array:
    """Return times as counts of their unit, UUIDs as bytes, and other values as they are."""
    if kind_of(array.type) == "time":
        return array.view(pa.int32() if array.type == pa.date32() else pa.int64())
    return getattr(array, "storage", array)


def interpretations(text: str) -> dict[str, Any]:
    """Return the ways to read text: as itself, and as the value that it spells, or a time's instant and clock."""
    value = value_of(text)
    if isinstance(value, Moment):
        return {"text": text, "instant": value.instant, "clock": value.clock}
    return {"text": text, "value": value}
