"""How much each row deserves a place in the sample. Over all the rows, the scores add up to about 1."""

import numpy as np

from samplegd.common.jit import compiled
from samplegd.design.encoding import Encoding
from samplegd.glm.block import Block

NUMBERS, LEVELS, OUTCOMES = 0.4, 0.3, 0.3


def scores(
    block: Block,
    residual: np.ndarray,
    outcome: np.ndarray,
    encoding: Encoding,
    squares: np.ndarray,
    outcomes: np.ndarray,
    leverage: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's score. `squares` and `outcomes` are weighted totals over all rows, as in `Moments`.

    The numbers are judged by their squares, or by a `leverage` whose weighted total over all rows is 1.
    """
    d, out = len(block.dense), np.empty(len(block))
    by_column, by_outcome = _shares(squares, outcomes, d + 1)
    own = by_column[d] * residual**2
    if leverage is not None:
        own += (by_column[:d] @ squares[:d]) * leverage
        by_column[:d] = 0
    _score_into(block.dense, block.codes, outcome, np.delete(by_column, d), by_outcome, out)
    return (out + own) * _emphasis(block, encoding, squares[d] / squares[0])


def _shares(squares: np.ndarray, outcomes: np.ndarray, dense: int) -> tuple[np.ndarray, np.ndarray]:
    """What a row scores for each unit of its square in a working column, and for its outcome.

    `squares` and `outcomes` are the weighted totals over all rows. So each number, each level and each class gets an
    equal part of its group's score, however few rows carry it.
    """
    by_column, by_outcome = np.zeros(len(squares)), np.zeros(len(outcomes))
    total = _share_out(NUMBERS, squares[1:dense], by_column[1:dense])
    total += _share_out(LEVELS, squares[dense:], by_column[dense:])
    total += _share_out(OUTCOMES, outcomes, by_outcome) if len(outcomes) > 1 else 0
    return by_column / (total or 1), by_outcome / (total or 1)


@compiled
def _share_out(part: float, totals: np.ndarray, out: np.ndarray) -> float:
    """Returns the part that was given out: all of it, unless every total is zero."""
    count = 0
    for total in totals:
        count += total != 0
    for j in range(len(totals)):
        out[j] = part / count / totals[j] if totals[j] > 1e-290 else 0.0
    return part if count else 0.0


def _emphasis(block: Block, encoding: Encoding, mean_square: float) -> np.ndarray:
    """Each row's weight, raised for large counts: under a log link, a row's curvature is about its count.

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
    outcome: np.ndarray,
    by_column: np.ndarray,
    by_outcome: np.ndarray,
    out: np.ndarray,
) -> None:
    d, n = dense.shape
    for i in range(n):
        out[i] = by_outcome[np.uint32(outcome[i])]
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
