"""Compute a formula's expressions for a chunk of rows. A missing input gives NaN, and an undefined result an error."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.schema import as_numbers, kind_of
from samplegd.data.source import Chunk
from samplegd.design.columns import floats, is_missing
from samplegd.design.levels import Levels
from samplegd.errors import InputError
from samplegd.formula.syntax import DATE_PARTS, Expression, columns_in, is_truth

OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "neg": np.negative,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal,
    "&": np.logical_and, "|": np.logical_or, "I": np.asarray,
    "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp, "abs": np.abs, "clip": np.clip,
}  # fmt: skip
FAILURES = {
    "/": "divides by zero",
    "log": "takes the log of zero or less",
    "log1p": "takes the log of zero or less",
    "sqrt": "takes the root of a negative number",
    "**": "has a power that is undefined or too large",
}
LARGEST = 1e140  # sums of squares of larger values would overflow


class Inputs:
    """A chunk's columns and the expressions of them, each computed once.

    `fills` has the value that a missing one takes, for the columns whose gaps are not to stay NaN.
    """

    def __init__(self, chunk: Chunk, fills: Mapping[str, float] | None = None) -> None:
        self.chunk, self.fills = chunk, fills or {}
        self._values: dict[Expression, np.ndarray] = {}
        self._gaps: dict[str, np.ndarray | None] = {}

    def gaps(self, name: str) -> np.ndarray | None:
        """Return which rows miss this column, and have no fill. None stands for no rows."""
        if name not in self._gaps:
            missing = is_missing(self.chunk.batch.column(name))
            self._gaps[name] = missing if name not in self.fills and missing.any() else None
        return self._gaps[name]

    def missing(self, names: list[str]) -> np.ndarray | None:
        """Return which rows miss any of these columns. None stands for no rows."""
        masks = [mask for name in names if (mask := self.gaps(name)) is not None]
        return np.logical_or.reduce(masks) if masks else None

    def value(self, expression: Expression, term: str) -> np.ndarray:
        """Return the expression as doubles, which the caller must not change. `term` is named in errors."""
        if expression not in self._values:
            with np.errstate(all="ignore"):
                values = np.asarray(self._computed(expression, term), np.float64)
            if (missing := self.missing(names := columns_in(expression))) is not None:
                values = np.where(missing, np.nan, values)  # a comparison with NaN would be false
            self.refuse_large(values, names, term, operator=expression[0])
            self._values[expression] = values
        return self._values[expression]

    def levels(self, expression: Expression, term: str) -> pa.Array:
        """Return the expression as an array whose distinct values are levels."""
        if expression[0] in ("column", "label", "date"):
            return self.chunk.batch.column(expression[1])
        if expression[0] in DATE_PARTS:
            return self._date_part(expression[0], *expression[1][1:])
        values = pa.array(self.value(expression, term), from_pandas=True)
        return values.cast(pa.bool_()) if is_truth(expression) else values

    def refuse_large(
        self, values: np.ndarray, names: list[str], term: str, start: int = 0, operator: str = "*"
    ) -> None:
        """Refuse undefined or huge `values`, of the rows from `start` on, unless a row misses one of `names`."""
        if values.min(initial=0) > -LARGEST and values.max(initial=0) < LARGEST:
            return
        bad = np.logical_or.reduce(np.atleast_2d(~(np.abs(values) < LARGEST)))
        if (missing := self.missing(names)) is not None:
            bad &= ~missing[start : start + len(bad)]
        if bad.any():
            row, problem = start + int(bad.argmax()), FAILURES.get(operator, f"is too large, above {LARGEST:g},")
            where = " and ".join(f"column {name!r} is {self.chunk.batch.column(name)[row]}" for name in names[:4])
            where = f"where {where} in {self.chunk.file_of(row)}" if names else "in every row"
            raise InputError(f"The term {term!r} {problem} {where}.")

    def _computed(self, expression: Expression, term: str) -> Any:
        head, *operands = expression
        if head == "number":
            return operands[0]
        if head in ("column", "date"):
            return self._column(head, operands[0])
        if head in DATE_PARTS:
            return as_numbers(self._date_part(head, *operands[0][1:]))
        if {operand[0] for operand in operands} == {"label", "text"}:
            (_, name), (_, text) = sorted(operands)
            return (Levels([(name, text)], False).codes(name, self.chunk.batch.column(name)) == 0) == (head == "==")
        return OPERATIONS[head](*(self.value(operand, term) for operand in operands))

    def _column(self, kind: str, name: str) -> np.ndarray:
        values = np.array(as_numbers(self._times(name)), float) if kind == "date" else floats(self.chunk, name)
        return np.nan_to_num(values, copy=False, nan=self.fills[name]) if name in self.fills else values

    def _times(self, name: str) -> pa.Array:
        """Return a column of dates or times. A hive key holds them as text."""
        array = self.chunk.batch.column(name)
        try:
            return array if kind_of(array.type) == "time" else array.cast(pa.string()).cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            raise InputError(f"Column {name!r} must hold dates, but does not in {self.chunk.file_of(0)}.") from None

    def _date_part(self, part: str, name: str, zone: str | None) -> pa.Array:
        """Return a part of each time, on the clock of the `zone` that the model was fitted in. Monday is weekday 1."""
        times = self._times(name)
        if not pa.types.is_timestamp(times.type):
            times = times.cast(pa.timestamp("ms"))
        if zone and times.type.tz:
            times = times.view(pa.timestamp(times.type.unit, zone))
        if name in self.fills and times.null_count:
            mean = pa.scalar(round(self.fills[name] * 86_400), pa.timestamp("s", times.type.tz))
            times = times.fill_null(mean.cast(times.type))
        return pc.day_of_week(times, count_from_zero=False) if part == "weekday" else getattr(pc, part)(times)


def with_column(chunk: Chunk, name: str, expression: Expression) -> Chunk:
    """Return the chunk with one more column, unless it has that already. Comparisons give booleans."""
    if name in chunk.batch.schema.names:
        return chunk
    values = pa.array(Inputs(chunk).value(expression, name), from_pandas=True)
    column = values.cast(pa.bool_()) if is_truth(expression) else values
    return Chunk(chunk.batch.append_column(name, column), chunk.ids, chunk.ranges)
