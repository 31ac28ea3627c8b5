"""A quadratic plus an L1 penalty, minimised exactly. It is the step of every solver that can give exact zeros."""

import numpy as np

from samplegd.glm.linalg import Factor, unit_diagonal
from samplegd.jit import compiled

ROUNDS = 200
SWEEPS = 10


def lasso(matrix: np.ndarray, gradient: np.ndarray, l1: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The `x` that minimises `gradient·d + d·matrix·d / 2 + l1·|x|`, where `d = x - start`.

    Coordinate descent finds the zeros quickly but crawls along correlated columns, so it alternates with direct
    solves for the entries that are not zero.
    """
    matrix, scale = unit_diagonal(matrix)
    matrix = np.ascontiguousarray(matrix)
    l1, x, slope = l1 / scale, start * scale, gradient / scale
    first = 0.0
    for _ in range(ROUNDS):
        moved = _sweeps(matrix, l1, x, slope, SWEEPS)
        first = max(first, moved)
        if moved <= 1e-11 * first or moved <= 1e-14 * l1.max():
            break
        for _ in range(SWEEPS):
            if _solve_active(matrix, l1, x, slope):
                break
    return x / scale


def _solve_active(matrix: np.ndarray, l1: np.ndarray, x: np.ndarray, slope: np.ndarray) -> bool:
    """Move towards the minimum for the present signs, up to the first entry that reaches zero. True if none did."""
    active = np.flatnonzero((x != 0) | (l1 == 0))
    step = -Factor.of(matrix[np.ix_(active, active)]).solve(slope[active] + l1[active] * np.sign(x[active]))
    crossing = np.flatnonzero((l1[active] > 0) & (x[active] * (x[active] + step) < 0))
    if len(crossing):
        shares = -x[active[crossing]] / step[crossing]
        step *= shares.min()
        first = crossing[shares.argmin()]
        step[first] = -x[active[first]]
    x[active] += step
    slope += step @ matrix[active]
    return not len(crossing)


@compiled
def _sweeps(matrix: np.ndarray, l1: np.ndarray, x: np.ndarray, slope: np.ndarray, count: int) -> float:
    """Coordinate descent in place, for a unit diagonal. Returns the largest move of the first sweep."""
    largest = 0.0
    for sweep in range(count):
        for j in range(len(x)):
            pull = x[j] - slope[j]
            new = 0.0 if abs(pull) <= l1[j] else pull - np.sign(pull) * l1[j]
            move = new - x[j]
            if move != 0:
                x[j] = new
                for k in range(len(x)):
                    slope[k] += move * matrix[j, k]
                if sweep == 0:
                    largest = max(largest, abs(move))
    return largest
