"""The middle of a sandwich covariance: the rows' scores, added up within clusters, and squared.

Scores come as the dense columns of a block, after its ones, whose sums count the rows. Two-way clustering adds the two
clusterings' squares and takes off those of their pairs (Cameron, Gelbach and Miller, 2011). Pairs can be as many as the
rows, so they are only ever added up within a segment that has all the rows of its clusters.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from samplegd.effects.shards import Rows, Shard, Sharding, shuffle
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.glm.block import Block
from samplegd.glm.products import add_level_sums

Segments = Callable[[Any], Iterable[tuple[int, Iterable[Rows]]]]
"""From a task's item to its segments, each as its number of first clusters and its scores with their clusters."""


@dataclass(frozen=True)
class Meat:
    """The sum of squares, and the number of clusters in each clustering."""

    square: np.ndarray
    counts: tuple[int, ...]

    def correction(self, names: Sequence[str]) -> float:
        """Return fixest's G / (G - 1), for the fewest clusters."""
        for name, count in zip(names, self.counts, strict=True):
            if count < 2:
                raise InputError(f"--cluster-by: the rows that are fitted have only one value of {name!r}.")
        return min(self.counts) / (min(self.counts) - 1) if self.counts else 1.0


@dataclass(frozen=True)
class _Partial:
    """The squares of the clusters that are complete, and the sums of those whose rows other tasks have too."""

    square: np.ndarray
    sums: np.ndarray
    complete: int

    @staticmethod
    def merge(parts: Sequence[_Partial]) -> _Partial:
        square, sums = (sum((getattr(p, n) for p in parts[1:]), getattr(parts[0], n)) for n in ("square", "sums"))
        return _Partial(square, sums, sum(part.complete for part in parts))


def as_scores(values: np.ndarray) -> Block:
    """Return the block of scores whose first row is to become the ones."""
    values[0] = 1
    return Block(values, np.empty((0, values.shape[1]), np.int32), len(values), values[0])


def meat(
    runner: Runner, items: Sequence[Any], segments: Segments, sizes: Sequence[int], keyed: bool, shape: tuple[int, int]
) -> Meat:
    """Return the meat for clusterings of these `sizes`; with none, each row is a cluster. `shape` is (rows, scores).

    If the segments are `keyed`, each has all the rows of its first clusters, which it numbers from 0.
    """
    rows, width = shape[0], shape[1] + 1
    if len(sizes) == 2 and not keyed:
        how = Sharding.of(runner, rows, sizes[0], width, width, 0)
        items, segments, keyed = shuffle(runner, items, partial(_all_rows, segments), how), _stored, True
    task = partial(_partial, segments, tuple(sizes), keyed, width)
    whole = runner.fold(task, items, _Partial.merge, "standard errors")
    return runner.fetch(runner.submit(_finished, whole, len(sizes), keyed))


def _all_rows(segments: Segments, item: Any) -> Iterator[Rows]:
    return (each for _, rows in segments(item) for each in rows)


def _stored(shard: Shard) -> Iterator[tuple[int, Iterable[Rows]]]:
    return ((segment.size, segment.rows()) for segment in shard.segments)


def _partial(segments: Segments, sizes: tuple[int, ...], keyed: bool, width: int, item: Any) -> _Partial:
    square, complete = np.zeros((width, width)), 0
    shared = np.zeros((width, sizes[-1] if len(sizes) > keyed else 0))
    for size, rows in segments(item):
        own, pairs, of_pairs = np.zeros((width, size * keyed)), np.zeros(0, np.int64), np.zeros((width, 0))
        for block, clusters in rows:
            if not sizes:
                square += block.dense @ block.dense.T
            if keyed:
                add_level_sums(clusters[:1], block.dense, own)
            if shared.size:
                add_level_sums(clusters[-1:], block.dense, shared)
            if len(sizes) == 2:
                pairs, places = np.unique(
                    np.r_[pairs, clusters[0].astype(np.int64) << 32 | clusters[1]], return_inverse=True
                )
                values, of_pairs = np.hstack([of_pairs, block.dense]), np.zeros((width, len(pairs)))
                add_level_sums(places.astype(np.int32)[None], values, of_pairs)
        square += own @ own.T - of_pairs @ of_pairs.T
        complete += int(np.count_nonzero(own[0]))
    return _Partial(square, shared, complete)


def _finished(whole: _Partial, ways: int, keyed: bool) -> Meat:
    counts = [whole.complete] * keyed + [int(np.count_nonzero(whole.sums[0]))] * (ways > keyed)
    return Meat((whole.square + whole.sums @ whole.sums.T)[1:, 1:], tuple(counts))


def sandwich_root(square: np.ndarray, bread: np.ndarray) -> np.ndarray:
    """Return `R` with `RᵀR = breadᵀ square bread`, if that has no negative eigenvalues.

    Two-way clustering can give it some. They become 0, as in fixest, and each variance that was positive is restored.
    """
    values, root = _clipped_root(square)
    if values[0] >= -1e-9 * values[-1]:
        return root @ bread
    covariance = bread.T @ square @ bread
    root, variances = _clipped_root(covariance)[1], np.diagonal(covariance)
    mended = np.einsum("ij,ij->j", root, root)
    return root * np.sqrt(np.divide(variances, mended, out=1.0 * (variances < 0), where=(variances > 0) & (mended > 0)))


def _clipped_root(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, and the root of the matrix that has 0 for the negative ones."""
    values, vectors = np.linalg.eigh(matrix)
    return values, np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
