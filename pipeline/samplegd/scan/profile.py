"""The statistics that `describe` gathers. Unlike those of a fit, they take raw columns, missing values and all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from samplegd.data.hashing import uniform
from samplegd.data.schema import as_numbers
from samplegd.data.source import Chunk
from samplegd.data.values import as_levels
from samplegd.design.columns import is_missing
from samplegd.design.roles import MOST_LEVELS
from samplegd.engine.runner import FAN_IN
from samplegd.glm.gram import cross_products
from samplegd.glm.linalg import mirrored
from samplegd.glm.scratch import scratch
from samplegd.scan.statistic import Reduction, Together

Drawn = tuple[np.ndarray, np.ndarray]  # each row's uniform draw, and the rows' numbers as (numbers, rows)


@dataclass(frozen=True)
class Decoded:
    """A chunk with its numeric columns decoded once, for all the statistics."""

    chunk: Chunk
    values: np.ndarray  # (numbers, rows), with NaN for whatever is not finite
    ranges: np.ndarray  # (2, numbers): the least values, and the negatives of the greatest
    gaps: np.ndarray  # (2, numbers): the counts of missing values, and of infinite ones

    @classmethod
    def of(cls, chunk: Chunk, numbers: Sequence[str]) -> Decoded:
        """Decode the chunk into this thread's scratch memory, so the result holds only until the next call."""
        values = scratch("dense", (len(numbers), len(chunk)))
        for name, row in zip(numbers, values, strict=True):
            row[:] = as_numbers(chunk.batch.column(name))
        ranges = np.array([values.min(axis=1, initial=np.inf), -values.max(axis=1, initial=-np.inf)])
        gaps = np.zeros(ranges.shape)
        for j in np.flatnonzero(~np.isfinite(ranges).all(axis=0)):
            gaps[:, j] = np.isnan(values[j]).sum(), np.isinf(values[j]).sum()
            values[j, np.isinf(values[j])] = np.nan
            ranges[:, j] = np.fmin.reduce(values[j], initial=np.inf), -np.fmax.reduce(values[j], initial=-np.inf)
        return cls(chunk, values, ranges, gaps)


@dataclass(frozen=True)
class PairwiseMoments:
    """Moments about `shift` of each two numbers, over the rows that have both. Entry [i, j] is about number i."""

    shift: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, rows: Decoded) -> PairwiseMoments:
        """Return the moments of one batch. Only the numbers with gaps need more than the one cross-product."""
        (p, n), gappy = rows.values.shape, np.flatnonzero(rows.gaps.any(axis=0))
        shift = np.where(np.isfinite(rows.ranges[0]), rows.ranges[0], 0)
        x = np.subtract(rows.values, shift[:, None], out=scratch("shifted", (p, n)))
        present = ~np.isnan(x[gappy]) * 1.0
        x[gappy] = np.nan_to_num(x[gappy])
        products, counts = mirrored(cross_products(x, None, np.float64)), np.full((p, p), float(n))
        sums, squares = (np.repeat(each[:, None], p, axis=1) for each in (x.sum(axis=1), np.diagonal(products)))
        if len(gappy):
            counts[gappy], counts[:, gappy] = present.sum(axis=1)[:, None], present.sum(axis=1)
            counts[np.ix_(gappy, gappy)] = present @ present.T
            sums[:, gappy] = x @ present.T
            squares[:, gappy] = np.square(x, out=x) @ present.T
        return cls(shift, counts, sums, squares, products)

    def plus(self, other: PairwiseMoments) -> PairwiseMoments:
        shift = np.where(np.diagonal(self.counts) > 0, self.shift, other.shift)
        return PairwiseMoments(shift, *map(np.add, self._about(shift), other._about(shift), strict=True))

    def _about(self, shift: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the counts, sums, squares and products about another shift."""
        by = (self.shift - shift)[:, None]
        products = self.products + by * self.sums.T + by.T * self.sums + by * by.T * self.counts
        squares = self.squares + by * (2 * self.sums + by * self.counts)
        return self.counts, self.sums + by * self.counts, squares, products

    @np.errstate(all="ignore")  # a column with no values, or no spread, gets NaN
    def summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means, the standard deviations and the correlation matrix."""
        means = self.sums / self.counts
        scatter = np.maximum(self.squares - self.sums * means, 0)
        correlation = (self.products - self.sums * means.T) / np.sqrt(scatter) / np.sqrt(scatter.T)
        correlation = np.where(scatter * scatter.T > 0, correlation.clip(-1, 1), np.nan)
        deviations = np.sqrt(np.diagonal(scatter) / (np.diagonal(self.counts) - 1))
        return self.shift + np.diagonal(means), deviations, correlation


def profile(categories: Sequence[str], others: Sequence[str], size: int, share: float, wide: bool) -> Together[Decoded]:
    """Return all the statistics as one. Its uniform sample has `size` rows, out of a random `share` of them all."""
    return Together(
        {
            "rows": Reduction(lambda rows: float(len(rows.chunk))),
            "gaps": Reduction(lambda rows: rows.gaps),
            "missing": Together({name: Reduction(partial(_missing, name)) for name in (*categories, *others)}),
            "levels": Together({name: Reduction(partial(_levels, name), _add_levels) for name in categories}),
            "ranges": Reduction(lambda rows: rows.ranges, partial(np.min, axis=0)),
            "moments": Reduction(PairwiseMoments.of, partial(reduce, PairwiseMoments.plus)),
            "sample": Reduction(partial(_candidates, share), partial(_least_draws, size), 2 if wide else FAN_IN),
        }
    )


def _missing(name: str, rows: Decoded) -> float:
    return float(is_missing(rows.chunk.batch.column(name)).sum())


def _levels(name: str, rows: Decoded) -> Counter[str] | None:
    """Return the count of each level of a column, or None if it has too many."""
    levels = as_levels(rows.chunk.batch.column(name))
    counts = np.bincount(levels.indices.drop_null().to_numpy())
    used, total = np.flatnonzero(counts), Counter[str]()
    if len(used) > MOST_LEVELS:
        return None
    for level, count in zip(levels.dictionary.take(used).to_pylist(), counts[used].tolist(), strict=True):
        total[level] += count  # 0.0 and -0.0 are two entries of the dictionary
    return total


def _add_levels(parts: Sequence[Any]) -> Counter[str] | None:
    total = None if None in parts else reduce(Counter.__add__, parts)
    return None if total is None or len(total) > MOST_LEVELS else total


def _candidates(share: float, rows: Decoded) -> Drawn:
    draws = uniform(rows.chunk.ids, 0, "quartiles")
    kept = np.flatnonzero(draws < share)
    return draws[kept], rows.values[:, kept]


def _least_draws(size: int, parts: Sequence[Drawn]) -> Drawn:
    """Return the `size` rows with the least draws: a uniform sample, whichever way the rows were split."""
    draws, values = (np.hstack(each) for each in zip(*parts, strict=True))
    kept = np.argpartition(draws, size)[:size] if len(draws) > size else slice(None)
    return draws[kept], values[:, kept]
