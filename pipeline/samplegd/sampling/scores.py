"""How much each row deserves a place in the sample. Over all the rows, the scores add up to about 1."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samplegd.common.jit import compiled
from samplegd.design.encoding import Encoding
from samplegd.glm.block import Block
from samplegd.glm.linalg import padded
from samplegd.scan.totals import Total

NUMBERS, LEVELS, OUTCOMES = 0.4, 0.3, 0.3  # the part of all the scores that goes to each


@dataclass(frozen=True)
class Masses:
    """Weighted totals over all rows. Each number, level and outcome gets an equal score, however few rows have it."""

    columns: np.ndarray  # each working column's sum of squares
    target: float  # that of the target's residual
    outcomes: np.ndarray  # each outcome's weight

    @classmethod
    def of(cls, totals: Mapping[str, Total]) -> "Masses":
        squares = np.einsum("kii->i", totals["grams"].values)
        return cls(squares, float(totals["residual_squares"].values.sum()), totals["outcome_weights"].values)

    def times(self, growth: float) -> "Masses":
        return Masses(growth * self.columns, growth * self.target, growth * self.outcomes)

    def levels_only(self, dense: int) -> "Masses":
        """Return the masses that still hold when the dense columns change."""
        return Masses(self.columns * (np.arange(len(self.columns)) >= dense), 0.0, self.outcomes)

    def at_least(self, other: "Masses") -> "Masses":
        """`other` may know fewer levels and outcomes."""
        columns = np.maximum(self.columns, padded(other.columns, self.columns.shape))
        outcomes = np.maximum(self.outcomes, padded(other.outcomes, self.outcomes.shape))
        return Masses(columns, max(self.target, other.target), outcomes)


def scores(
    block: Block, residual: np.ndarray, outcome: np.ndarray, encoding: Encoding, masses: Masses,
    leverage: np.ndarray | None = None,
) -> np.ndarray:  # fmt: skip
    """Return each row's score: the sum of its shares of the `masses`, times its weight.

    The numbers are judged by their squares, or else by a `leverage` whose weighted total over all rows is 1.
    """
    d, out = len(block.dense), np.empty(len(block))
    by_number, by_column, by_outcome = np.zeros(d), np.zeros(block.width), np.zeros(len(masses.outcomes))
    numbers = np.append(masses.columns[1:d], masses.target)
    total = _share_out(NUMBERS, numbers, by_number) + _share_out(LEVELS, masses.columns[d:], by_column[d:])
    total += _share_out(OUTCOMES, masses.outcomes, by_outcome) if len(by_outcome) > 1 else 0
    by_column[1:d] = by_number[:-1] * (leverage is None)
    _score_into(block.dense, block.codes, residual, outcome, by_column, by_number[-1], by_outcome, out)
    if leverage is not None:
        out += by_number[:-1] @ numbers[:-1] * leverage
    out *= _emphasis(block, encoding, masses.target / masses.columns[0])
    out /= total or 1
    return out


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
    dense: np.ndarray,
    codes: np.ndarray,
    residual: np.ndarray,
    outcome: np.ndarray,
    by_column: np.ndarray,
    by_target: float,
    by_outcome: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out` to each row's squared values times `by_column` and `by_target`, plus the score of its outcome."""
    d, n = dense.shape
    for i in range(n):
        out[i] = by_outcome[np.uint32(outcome[i])] + by_target * residual[i] ** 2
    for j in range(1, d - 3, 4):  # four columns for each store
        p, q, r, s = by_column[j], by_column[j + 1], by_column[j + 2], by_column[j + 3]
        for i in range(n):
            out[i] += (
                p * dense[j, i] ** 2 + q * dense[j + 1, i] ** 2 + r * dense[j + 2, i] ** 2 + s * dense[j + 3, i] ** 2
            )
    for j in range(d - (d - 1) % 4, d):
        p = by_column[j]
        for i in range(n):
            out[i] += p * dense[j, i] ** 2
    for c in range(len(codes)):
        for i in range(n):
            if codes[c, i] >= 0:
                out[i] += by_column[d + codes[c, i]]
