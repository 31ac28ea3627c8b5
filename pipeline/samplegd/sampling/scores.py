"""How much each row deserves a place in the sample. Over all the rows, each kind of score adds up to about 1.

Both kinds take a row's `leverage`: its mean square in the whitened principal components, which is 1 on average.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from samplegd.common.jit import compiled
from samplegd.design.encoding import Encoding
from samplegd.glm.block import Block
from samplegd.glm.linalg import padded
from samplegd.scan.totals import Total

NUMBERS, LEVELS, OUTCOMES = 0.4, 0.3, 0.3  # the part of all the scores that goes to each
TILE = 512  # rows whose projections stay in the first-level cache
FLAT = 0.1  # the part of a remainder score that ignores the curvature, which a later fit may change


@dataclass(frozen=True)
class Masses:
    """Weighted totals over all rows. Each number, level and outcome gets an equal score, however few rows have it."""

    columns: np.ndarray  # each working column's sum of squares
    target: float  # that of the target's residual
    outcomes: np.ndarray  # each outcome's weight

    @classmethod
    def of(cls, totals: Mapping[str, Total]) -> Masses:
        squares = np.einsum("kii->i", totals["grams"].values)
        return cls(squares, float(totals["residual_squares"].values.sum()), totals["outcome_weights"].values)

    def times(self, growth: float) -> Masses:
        return Masses(growth * self.columns, growth * self.target, growth * self.outcomes)

    def levels_only(self, dense: int) -> Masses:
        """Return the masses that still hold when the dense columns change."""
        return Masses(self.columns * (np.arange(len(self.columns)) >= dense), 0.0, self.outcomes)

    def at_least(self, other: Masses) -> Masses:
        """`other` may know fewer levels and outcomes."""
        columns = np.maximum(self.columns, padded(other.columns, self.columns.shape))
        outcomes = np.maximum(self.outcomes, padded(other.outcomes, self.outcomes.shape))
        return Masses(columns, max(self.target, other.target), outcomes)


def leverages(block: Block, directions: np.ndarray, most: float) -> np.ndarray:
    """Return each row's sum of squares along a few `directions`, up to `most`.

    They are working coefficients, and may leave out the levels.
    """
    if directions.shape[1] == len(block.dense):
        k, d = directions.shape
        out, along = np.zeros(len(block)), np.zeros((k + k % 2, TILE + 8))
        _add_squares(padded(directions, (len(along), d + 3)), block.dense, most, along, out)
        return out
    along = block.dot(padded(directions, (len(directions), block.width)))
    return np.fmin(np.einsum("kn,kn->n", along, along), most)


@compiled
def _add_squares(directions: np.ndarray, dense: np.ndarray, most: float, along: np.ndarray, out: np.ndarray) -> None:
    """Two directions meet four columns at a time, on a tile of rows. For so few, BLAS takes twice as long.

    `directions` is padded with zeros, and `along` is zeroed room for a tile's projections.
    """
    last = len(dense) - 1
    for start in range(0, len(out), TILE):
        own = out[start : start + TILE]
        for j in range(0, last + 1, 4):
            x0, x1 = dense[j, start:], dense[min(j + 1, last), start:]
            x2, x3 = dense[min(j + 2, last), start:], dense[min(j + 3, last), start:]
            for a in range(0, len(directions), 2):
                first, second, p, q = along[a], along[a + 1], directions[a, j:], directions[a + 1, j:]
                p0, p1, p2, p3, q0, q1, q2, q3 = p[0], p[1], p[2], p[3], q[0], q[1], q[2], q[3]
                for i in range(len(own)):
                    v0, v1, v2, v3 = x0[i], x1[i], x2[i], x3[i]
                    first[i] += p0 * v0 + p1 * v1 + p2 * v2 + p3 * v3
                    second[i] += q0 * v0 + q1 * v1 + q2 * v2 + q3 * v3
        for a in range(len(directions)):
            for i in range(len(own)):
                total = own[i] + along[a, i] * along[a, i]
                own[i], along[a, i] = total if total < most else most, 0


def scores(
    block: Block, residual: np.ndarray, outcome: np.ndarray, encoding: Encoding, masses: Masses, leverage: np.ndarray
) -> np.ndarray:
    """Return each row's worth to a sample that stands alone: its shares of the leverage and of the `masses`."""
    d, out, weight = len(block.dense), np.empty(len(block)), masses.columns[0]
    by_number, by_level, by_outcome = np.zeros(d), np.zeros(block.width - d), np.zeros(len(masses.outcomes))
    numbers = np.append(np.full(d - 1, weight), masses.target)
    total = _share_out(NUMBERS, numbers, by_number) + _share_out(LEVELS, masses.columns[d:], by_level)
    total += _share_out(OUTCOMES, masses.outcomes, by_outcome) if len(by_outcome) > 1 else 0
    by_number, by_level, by_outcome = (each / (total or 1) for each in (by_number, by_level, by_outcome))
    _score_into(leverage, residual, outcome, by_number[:-1].sum(), by_number[-1], by_outcome, out)
    if len(block.codes):
        out += _level_shares(block, by_level)
    out *= _emphasis(block, encoding, masses.target / weight)
    return out


def remainder_scores(block: Block, masses: Masses, leverage: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return each row's worth in estimating what a quadratic misses, which grows as `curvature * leverage ** 1.5`.

    `curvature` is weighted, and relative to an average row's. Here a level adds the inverse of its share to the
    leverage. That is averaged with 1, since a few random directions give it only roughly.
    """
    d, weight, out = len(block.dense), masses.columns[0], np.empty(len(block))
    by_level = np.divide(weight, masses.columns[d:], out=np.zeros(block.width - d), where=masses.columns[d:] > 0)
    features = d - 1 + int(np.count_nonzero(by_level)) or 1
    mixed = (
        leverage * ((d - 1) / features) + _level_shares(block, by_level / features) if len(block.codes) else leverage
    )
    _remainder_into(mixed, block.weights, curvature, 1 / weight, out)
    return out


def _level_shares(block: Block, by_level: np.ndarray) -> np.ndarray:
    """Return each row's sum of `by_level` over its levels. A valued column counts with the square of its value."""
    squares = None if block.values is None else block.values**2
    return replace(block, dense=block.dense[:0], values=squares).dot(by_level[None])[0]


@compiled
def _share_out(part: float, totals: np.ndarray, out: np.ndarray) -> float:
    """Set `out` to the score for each unit of each total. Returns the `part`, or 0 if every total is zero."""
    count = 0
    for total in totals:
        count += total != 0
    for j in range(len(totals)):
        out[j] = part / count / totals[j] if totals[j] > 1e-290 else 0.0
    return part if count else 0.0


def _emphasis(block: Block, encoding: Encoding, mean_square: float) -> np.ndarray:
    """Return each row's weight, raised for large counts: under a log link, a row's curvature is about its count.

    `mean_square` is that of the target, less its shift.
    """
    family, size = encoding.family, np.hypot(encoding.basis.anchor[0], np.sqrt(mean_square))
    if family is None or not family.has_zeros or family.link != "log" or not size:
        return block.weights
    return block.weights * (0.5 + block.y / size)


@compiled
def _score_into(
    leverage: np.ndarray, residual: np.ndarray, outcome: np.ndarray, by_leverage: float, by_target: float,
    by_outcome: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(out)):
        out[i] = by_outcome[np.uint32(outcome[i])] + by_target * residual[i] ** 2 + by_leverage * leverage[i]


@compiled
def _remainder_into(
    leverage: np.ndarray, weights: np.ndarray, curvature: np.ndarray, by: float, out: np.ndarray
) -> None:
    for i in range(len(out)):
        shrunk = (1 + leverage[i]) / 2
        out[i] = by * (FLAT * weights[i] + (1 - FLAT) * curvature[i]) * shrunk * math.sqrt(shrunk)
