"""How much each row deserves a place in the sample. Over all the rows, the scores add up to about 1."""

import numpy as np

from samplegd.data.encoding import Encoding
from samplegd.glm.block import Block
from samplegd.glm.products import compiled

NUMBERS, LEVELS, OUTCOMES = 0.4, 0.3, 0.3


def shares(squares: np.ndarray, outcomes: np.ndarray, dense: int) -> tuple[np.ndarray, np.ndarray]:
    """What a row scores for each unit of its square in a working column, and for its outcome.

    `squares` and `outcomes` are the weighted totals over all rows. So each number, each level and each class gets an
    equal part of its group's score, however few rows carry it.
    """
    groups = squares[1:dense], squares[dense:], outcomes * (len(outcomes) > 1)
    parts = np.array([NUMBERS, LEVELS, OUTCOMES]) * [group.any() for group in groups]
    numbers, levels, classes = (
        np.divide(part / (parts.sum() or 1) / max(np.count_nonzero(g), 1), g, out=np.zeros(len(g)), where=g > 1e-290)
        for part, g in zip(parts, groups, strict=True)
    )
    return np.concatenate([[0], numbers, levels]), classes


def emphasis(block: Block, encoding: Encoding, mean_square: float) -> np.ndarray:
    """Each row's weight, raised for large counts: under a log link, a row's curvature is about its count.

    `mean_square` is that of the dense target column, which is shifted.
    """
    family, size = encoding.family, np.hypot(encoding.basis.shift[-1], np.sqrt(mean_square))
    if family is None or not family.has_zeros or family.link != "log" or not size:
        return block.weights
    return block.weights * (0.5 + block.y / size)


def scores(
    block: Block, weight: np.ndarray, outcome: np.ndarray, by_column: np.ndarray, by_outcome: np.ndarray
) -> np.ndarray:
    return _scores(block.dense, block.codes, weight, outcome, by_column, by_outcome)


@compiled
def _scores(
    dense: np.ndarray,
    codes: np.ndarray,
    weight: np.ndarray,
    outcome: np.ndarray,
    by_column: np.ndarray,
    by_outcome: np.ndarray,
) -> np.ndarray:
    d, n = dense.shape
    out = np.empty(n)
    for i in range(n):
        out[i] = by_outcome[outcome[i]]
    for j in range(1, d):
        share = by_column[j]
        for i in range(n):
            out[i] += share * dense[j, i] * dense[j, i]
    for c in range(len(codes)):
        for i in range(n):
            if codes[c, i] >= 0:
                out[i] += by_column[d + codes[c, i]]
    for i in range(n):
        out[i] *= weight[i]
    return out
