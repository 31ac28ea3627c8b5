"""Actual against expected within groups of rows: by the levels of a category, or in bands of a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from samplegd.design.expressions import Inputs
from samplegd.design.factors import Factor, Grouping
from samplegd.design.levels import Levels
from samplegd.errors import InputError
from samplegd.scan.histogram import Binned, Histogram, rounded_up
from samplegd.scan.scored import VOLUME, Scored
from samplegd.scan.statistic import Statistic

MOST_LEVELS = 100_000
FEW_VALUES, BANDS, BARS = 31, 10, 24  # a number with few values gets a group for each
FINEST = 4096  # bins of a number, from which its bands are put together

LevelSums = tuple[list[str | None], np.ndarray]
"""Some levels, and a row of summed `Predicted.amounts` for each."""


def grouped_by(factor: Factor) -> Statistic[Scored, Any]:
    """Return the statistic of the first model's amounts: `LevelSums` for a grouping, and else a `Histogram`."""
    return ByLevel(factor) if isinstance(factor, Grouping) else Binned(partial(_by_value, factor), FINEST)


def _by_value(factor: Factor, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    return Inputs(scored.chunk).value(factor.expression, factor.name), scored.models[0].amounts


@dataclass(frozen=True)
class ByLevel:
    """The statistic whose value is the `LevelSums` of a grouping."""

    factor: Grouping

    def empty(self) -> tuple[Levels, np.ndarray]:
        return Levels((), grow=True), np.zeros((0, 0))

    def update(self, state: tuple[Levels, np.ndarray], rows: Scored) -> tuple[Levels, np.ndarray]:
        levels, old = state
        codes = levels.codes(self.factor.name, self.factor.levels(Inputs(rows.chunk))).astype(np.intp)
        self._check(count := len(levels.index))
        sums = np.column_stack([np.bincount(codes, each, count) for each in rows.models[0].amounts])
        sums[: len(old), : old.shape[1]] += old
        return levels, sums

    def finish(self, state: tuple[Levels, np.ndarray]) -> LevelSums:
        return [level for _, level in state[0].index], state[1]

    def merge(self, values: Sequence[LevelSums]) -> LevelSums:
        places: dict[str | None, int] = {}
        own = [[places.setdefault(level, len(places)) for level in levels] for levels, _ in values]
        self._check(len(places))
        total = np.zeros((len(places), max(sums.shape[1] for _, sums in values)))
        for rows, (_, sums) in zip(own, values, strict=True):
            total[rows, : sums.shape[1]] += sums
        return list(places), total

    def _check(self, count: int) -> None:
        if count > MOST_LEVELS:
            raise InputError(f"--by: column {self.factor.name!r} has over {MOST_LEVELS:,} levels, which is the limit.")


@dataclass(frozen=True)
class Bands:
    """The sums of a number's bands, each of which includes its upper edge. Equal edges stand for one value."""

    edges: list[tuple[float, float]]
    sums: np.ndarray
    missing: np.ndarray  # (0 or 1, any): the sums of the rows that have no value


def in_bands(histogram: Histogram, even: bool = False) -> Bands:
    """Return bands of about equal volume with round edges, open at both ends, or one for each of few values.

    `even` bands have equal widths instead, and leave out the far tails.
    """
    ordered = histogram.in_order()
    known = ~np.isnan(ordered.edges)
    x, sums, missing = ordered.edges[known], ordered.sums[known], ordered.sums[~known]
    if not len(x) or (len(x) <= FEW_VALUES and not histogram.dropped):
        return Bands([(value, value) for value in x.tolist()], sums, missing)
    shares = np.cumsum(sums[:, VOLUME]) / sums[:, VOLUME].sum()
    wanted = np.array([0.002, 0.998]) if even else np.linspace(0.01, 0.99, BANDS + 1)
    points = np.unique(x[np.searchsorted(shares, wanted).clip(max=len(x) - 1)])
    if len(points) < 2:  # nearly all the rows have one value
        points = np.unique([x[0], points[0], x[-1]])
    base = 2 if histogram.dropped else 10  # only those edges part the bins exactly
    if even:
        step = _round_step((points[-1] - points[0]) / BARS * 2, base)
        step = max(step, 1) if (x == x.round()).all() else step
        edges = np.arange(np.ceil(points[0] / step) - 1, np.ceil(points[-1] / step) + 1) * step
    else:
        inner = points if len(points) <= BANDS // 2 else points[1:-1]
        room = np.minimum(np.diff(points, prepend=-np.inf), np.diff(points, append=np.inf))[np.isin(points, inner)]
        edges = np.array([_rounded(point, _round_step(gap / 2, base)) for point, gap in zip(inner, room, strict=True)])
    edges = np.array([float(f"{edge:.15g}") for edge in edges]) if base == 10 else edges
    edges = np.unique(rounded_up(edges, histogram.dropped))
    edges = edges if even else np.r_[-np.inf, edges[(edges >= x[0]) & (edges < x[-1])], np.inf]
    ends = np.searchsorted(x, edges, "right")
    totals = np.array([sums[start:stop].sum(axis=0) for start, stop in pairwise(ends)]).reshape(-1, sums.shape[1])
    filled = np.diff(ends) > 0
    return Bands(
        [pair for pair, kept in zip(pairwise(edges.tolist()), filled, strict=True) if kept], totals[filled], missing
    )


def _round_step(most: float, base: int) -> float:
    """Return the largest round step up to `most`: a power of two, or 1, 2 or 5 times a power of ten."""
    power = float(base) ** np.floor(np.log(most) / np.log(base))
    return power * max(k for k in ((1, 2, 5) if base == 10 else (1,)) if k == 1 or k * power <= most)


def _rounded(point: float, step: float) -> float:
    return np.ceil(point / step - 1e-9) * step
