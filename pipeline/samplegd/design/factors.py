"""The factors that a formula's terms multiply together. Each gives columns of numbers, or else levels.

Their fields are what is saved. Those that come from the data, such as knots, are None until the factor has `learnt`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from samplegd.design.expressions import Inputs
from samplegd.design.splines import Pieces, bands, spline_pieces
from samplegd.errors import InputError
from samplegd.formula.syntax import Expression
from samplegd.glm.scratch import scratch


class Spread(NamedTuple):
    """An expression's least and greatest value in the training rows, and its values in some or all of them."""

    low: float
    high: float
    values: np.ndarray  # sorted


class Sparse(NamedTuple):
    """Some columns of numbers, as each row's few entries that may be other than zero. Both are (slots, n)."""

    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Factor:
    """The base of the factors."""

    name: str
    expression: Expression

    @property
    def unlearnt(self) -> bool:
        """Whether it needs a `Spread` of its expression before it can be computed."""
        return False

    def learnt(self, spread: Spread) -> Self:
        return self

    def _require_values(self, spread: Spread, count: int) -> None:
        if (found := len(np.unique(np.r_[spread.values, spread[:2]])) * (spread.low <= spread.high)) < count:
            raise InputError(f"The term {self.name!r} needs {count} distinct values, but its rows have {found}.")


@dataclass(frozen=True)
class Value(Factor):
    """The expression itself, as one column. It is the base of the factors that give numbers."""

    single: ClassVar[bool] = True  # it is one column, whose name has no index

    @property
    def width(self) -> int:
        return 1

    @property
    def slots(self) -> int:
        """The most columns that are other than zero in one row."""
        return self.width

    @property
    def names(self) -> list[str]:
        return [self.name] if self.single else [f"{self.name}[{k + 1}]" for k in range(self.width)]

    def at(self, x: np.ndarray, room: int = 0) -> Sparse:
        """Return the columns at these values of the expression. The next call in that `room` may overwrite them."""
        return Sparse(np.zeros((1, len(x)), np.int32), x[None])


@dataclass(frozen=True)
class Polynomial(Value):
    """R's orthogonal polynomials, but with a mean square of 1, so that their size does not depend on the rows' number.

    From `p[0] = 1`, the recurrence is `p[k + 1] = ((x - centres[k]) * p[k] - scales[k - 1] * p[k - 1]) / scales[k]`.
    """

    single = False
    degree: int
    centres: tuple[float, ...] | None = None
    scales: tuple[float, ...] | None = None
    extent: tuple[float, float] | None = None  # of the training rows; it only says where to draw and list the curve

    @property
    def width(self) -> int:
        return self.degree

    @property
    def unlearnt(self) -> bool:
        return self.centres is None

    def learnt(self, spread: Spread) -> Self:
        """This is Stieltjes's procedure. A spread that missed the ends gets them, in case it has too few values."""
        self._require_values(spread, self.degree + 1)
        x = np.r_[spread.values, np.setdiff1d(spread[:2], spread.values[[0, -1]] if len(spread.values) else [])]
        before, last, centres, scales = np.zeros(len(x)), np.ones(len(x)), [], [0.0]
        for _ in range(self.degree):
            centres.append(float(np.mean(x * last**2)))
            following = (x - centres[-1]) * last - scales[-1] * before
            scales.append(float(np.sqrt(np.mean(following**2))))
            before, last = last, following / scales[-1]
        return replace(self, centres=tuple(centres), scales=tuple(scales[1:]), extent=(spread.low, spread.high))

    def at(self, x: np.ndarray, room: int = 0) -> Sparse:
        assert self.centres and self.scales
        rows = [np.zeros(len(x)), np.ones(len(x))]
        for centre, (before, scale) in zip(self.centres, pairwise([0.0, *self.scales]), strict=True):
            rows.append(((x - centre) * rows[-1] - before * rows[-2]) / scale)
        return Sparse(np.arange(self.degree, dtype=np.int32)[:, None].repeat(len(x), axis=1), np.array(rows[2:]))


@dataclass(frozen=True)
class Spline(Value):
    """R's `bs`, or if it is `natural` R's `ns`. Beyond its `bounds` it keeps its value there."""

    single = False
    natural: bool
    degree: int
    df: int  # as asked for; the width is less if the rows have too few distinct values
    knots: tuple[float, ...] | None = None
    bounds: tuple[float, float] | None = None
    spans_rows: bool = False  # the bounds are the training rows' range, and not the user's choice

    @property
    def _least(self) -> int:
        return 1 if self.natural else self.degree

    @property
    def width(self) -> int:
        return self.df if self.knots is None else self._least + len(self.knots)

    @property
    def slots(self) -> int:
        return self.width if self.natural else min(self.degree + 1, self.width)

    @property
    def unlearnt(self) -> bool:
        return self.knots is None or self.bounds is None

    @property
    def pieces(self) -> Pieces:
        return spline_pieces(self.knots, self.bounds, self.degree, self.natural)

    def learnt(self, spread: Spread) -> Self:
        """Knots are quantiles, with ties moved apart.

        A given knot that is not between the bounds is dropped, as are more than `degree` at a place.
        """
        self._require_values(spread, 2)
        low, high = self.bounds or spread[:2]
        knots, count = self.knots, self.df - self._least
        if knots is None:
            inside = spread.values[(spread.values >= low) & (spread.values <= high)]
            knots = tuple(_quantiles(inside if len(inside) else np.array([low, high]), count + 1))
            distinct = len(np.unique(np.clip(np.r_[spread.values, spread[:2]], low, high)))
            knots = _untied(knots, inside, (low, high), min(count, distinct - 1 - self._least))
        kept = [k for i, k in enumerate(knots) if low < k < high and knots[:i].count(k) < self.degree]
        return replace(self, knots=tuple(kept), bounds=(low, high), spans_rows=self.bounds is None)

    def at(self, x: np.ndarray, room: int = 0) -> Sparse:
        shape = self.slots, len(x)
        out = Sparse(scratch(f"columns {room}", shape, np.int32), scratch(f"values {room}", shape))
        self.pieces.at(x, *out)
        return out

    def outside(self, x: np.ndarray) -> int:
        """Return how many of the values are beyond the bounds."""
        assert self.bounds
        low, high = self.bounds
        slack = 1e-12 * (high - low)  # machines may round a logarithm differently
        return int(np.count_nonzero(x < low - slack) + np.count_nonzero(x > high + slack))


@dataclass(frozen=True)
class Grouping(Factor):
    """The expression's distinct values, as levels. It is the base of the factors that give levels."""

    base: str | None = None  # the reference level, if the formula names one

    def levels(self, inputs: Inputs) -> pa.Array:
        return inputs.levels(self.expression, self.name)


@dataclass(frozen=True)
class Bands(Grouping):
    """The bands between `edges`. Each includes its upper edge, and the two at the ends are open."""

    count: int = 0  # of the bands with equally many rows, if no edges were given
    edges: tuple[float, ...] | None = None

    @property
    def unlearnt(self) -> bool:
        return self.edges is None

    def learnt(self, spread: Spread) -> Self:
        self._require_values(spread, 2)
        edges = np.unique(_quantiles(spread.values, self.count)).tolist() if len(spread.values) else []
        return replace(self, edges=tuple(edge for edge in edges if edge < spread.high) or (spread.low,))

    @cached_property
    def labels(self) -> list[str]:
        """Each band as pandas prints one. Learnt edges get as few digits as tell them apart, and at least six."""
        assert self.edges
        for digits in range(6 if self.count else 15, 18):
            texts = [repr(float(f"{edge:.{digits}g}")).removesuffix(".0") for edge in self.edges]
            if len(set(texts)) == len(texts):
                break
        return [f"({low}, {high}{')' if high == 'inf' else ']'}" for low, high in pairwise(["-inf", *texts, "inf"])]

    def levels(self, inputs: Inputs) -> pa.Array:
        x = inputs.value(self.expression, self.name)
        places = pa.array(bands(x, np.array(self.edges), True), mask=mask if (mask := np.isnan(x)).any() else None)
        return pa.DictionaryArray.from_arrays(places, self.labels, safe=False)


FACTORS = {kind.__name__: kind for kind in (Value, Polynomial, Spline, Grouping, Bands)}


def _quantiles(values: np.ndarray, parts: int) -> list[float]:
    """Return the points that cut the values into equal parts, by R's default rule."""
    return np.quantile(values, np.arange(1, parts) / parts).tolist()


def _untied(knots: tuple[float, ...], values: np.ndarray, bounds: tuple[float, float], count: int) -> tuple[float, ...]:
    """Return the distinct `knots` between the bounds, with new ones until there are `count` or no value is left.

    Each new knot is the median of the sorted `values` that lie strictly within the interval that has most of them.
    """
    edges = np.unique([*bounds, *knots])
    while len(edges) - 2 < count:
        starts, stops = np.searchsorted(values, edges[:-1], "right"), np.searchsorted(values, edges[1:], "left")
        fullest = int(np.argmax(stops - starts))
        if stops[fullest] == starts[fullest]:
            break
        edges = np.insert(edges, fullest + 1, values[(starts[fullest] + stops[fullest]) // 2])
    return tuple(edges[1:-1].tolist())
