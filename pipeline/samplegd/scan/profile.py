"""What `describe` adds up: counts, ranges, levels, pairwise moments and a few random rows. It all merges."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from samplegd.data.hashing import uniform
from samplegd.data.schema import as_numbers
from samplegd.data.source import Chunk
from samplegd.data.values import as_levels
from samplegd.design.columns import is_missing
from samplegd.design.roles import MOST_LEVELS
from samplegd.glm.scratch import scratch


@dataclass(frozen=True)
class Pairs:
    """Moments of each two numbers, over the rows where both are finite. Entry [i, j] is about number i."""

    shift: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    products: np.ndarray

    def shifted(self, shift: np.ndarray) -> "Pairs":
        by = (self.shift - shift)[:, None]
        products = self.products + by * self.sums.T + by.T * self.sums + by * by.T * self.counts
        squares = self.squares + by * (2 * self.sums + by * self.counts)
        return Pairs(shift, self.counts, self.sums + by * self.counts, squares, products)

    def plus(self, other: "Pairs") -> "Pairs":
        shift = np.where(np.diagonal(self.counts) > 0, self.shift, other.shift)
        a, b = self.shifted(shift), other.shifted(shift)
        return Pairs(shift, a.counts + b.counts, a.sums + b.sums, a.squares + b.squares, a.products + b.products)

    def finished(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, the standard deviations and the correlation matrix."""
        means = self.sums / self.counts
        scatter = np.maximum(self.squares - self.sums * means, 0)
        correlation = (self.products - self.sums * means.T) / np.sqrt(scatter) / np.sqrt(scatter.T)
        deviations = np.sqrt(np.diagonal(scatter) / (np.diagonal(self.counts) - 1))
        return (
            self.shift + np.diagonal(means),
            deviations,
            np.where(scatter * scatter.T > 0, correlation.clip(-1, 1), np.nan),
        )


@dataclass(frozen=True)
class Profile:
    rows: int
    missing: Counter[str]
    infinite: Counter[str]
    levels: Mapping[str, Counter[str] | None]  # None past the limit
    ranges: np.ndarray  # (2, numbers): the least values, and the negatives of the greatest
    pairs: Pairs
    u: np.ndarray  # of the rows that are kept for the quartiles: those with the least
    kept: np.ndarray  # (numbers, rows)


@dataclass(frozen=True)
class Profiler:
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    others: tuple[str, ...]
    keep: int  # rows for the quartiles
    share: float  # of the rows that are worth considering for that

    def of(self, chunk: Chunk) -> Profile:
        batch, n = chunk.batch, len(chunk)
        values = scratch("dense", (len(self.numbers), n))
        for name, row in zip(self.numbers, values, strict=True):
            row[:] = as_numbers(batch.column(name))
        ranges = np.array([values.min(axis=1, initial=np.inf), -values.max(axis=1, initial=-np.inf)])
        missing = Counter({name: int(is_missing(batch.column(name)).sum()) for name in self.categories + self.others})
        infinite: Counter[str] = Counter()
        gappy = np.flatnonzero(~np.isfinite(ranges).all(axis=0))
        for j in gappy:
            missing[self.numbers[j]], infinite[self.numbers[j]] = (
                int(f(values[j]).sum()) for f in (np.isnan, np.isinf)
            )
            values[j, np.isinf(values[j])] = np.nan
            ranges[:, j] = np.fmin.reduce(values[j], initial=np.inf), -np.fmax.reduce(values[j], initial=-np.inf)
        u = uniform(chunk.ids, 0, "quartiles")
        rows = np.flatnonzero(u < self.share)
        kept = values[:, rows]
        pairs = _pairs(values, np.where(np.isfinite(ranges[0]), ranges[0], 0), gappy)
        levels = {name: _level_counts(batch.column(name)) for name in self.categories}
        return Profile(n, missing, infinite, levels, ranges, pairs, u[rows], kept)

    def merge(self, parts: Sequence[Profile]) -> Profile:
        total = parts[0]
        for part in parts[1:]:
            levels = {name: _joined(counts, part.levels[name]) for name, counts in total.levels.items()}
            total = replace(
                total,
                rows=total.rows + part.rows,
                missing=total.missing + part.missing,
                infinite=total.infinite + part.infinite,
                levels=levels,
                ranges=np.minimum(total.ranges, part.ranges),
                pairs=total.pairs.plus(part.pairs),
            )
        u, kept = np.concatenate([part.u for part in parts]), np.hstack([part.kept for part in parts])
        rows = np.argpartition(u, self.keep)[: self.keep] if len(u) > self.keep else slice(None)
        return replace(total, u=u[rows], kept=kept[:, rows])


def _pairs(values: np.ndarray, shift: np.ndarray, gappy: np.ndarray) -> Pairs:
    """Only the `gappy` numbers, which have missing values here, need more than one cross-product."""
    p, n = values.shape
    values -= shift[:, None]
    present = ~np.isnan(values[gappy]) * 1.0
    values[gappy] = np.nan_to_num(values[gappy])
    products = values @ values.T
    counts = np.full((p, p), float(n))
    sums, squares = (np.repeat(each[:, None], p, axis=1) for each in (values.sum(axis=1), np.diagonal(products)))
    if len(gappy):
        counts[gappy], counts[:, gappy] = present.sum(axis=1)[:, None], present.sum(axis=1)
        counts[np.ix_(gappy, gappy)] = present @ present.T
        sums[:, gappy] = values @ present.T
        squares[:, gappy] = np.square(values, out=values) @ present.T
    return Pairs(shift, counts, sums, squares, products)


def _level_counts(array: pa.Array) -> Counter[str] | None:
    levels = as_levels(array)
    counts = np.bincount(levels.indices.drop_null().to_numpy())
    used = np.flatnonzero(counts)
    if len(used) > MOST_LEVELS:
        return None
    total: Counter[str] = Counter()
    for level, count in zip(levels.dictionary.take(used).to_pylist(), counts[used].tolist(), strict=True):
        total[level] += count  # 0.0 and -0.0 are two entries of the dictionary
    return total


def _joined(a: Counter[str] | None, b: Counter[str] | None) -> Counter[str] | None:
    joined = None if a is None or b is None else a + b
    return None if joined is None or len(joined) > MOST_LEVELS else joined
