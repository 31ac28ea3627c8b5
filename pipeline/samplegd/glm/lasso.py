"""A quadratic plus an L1 penalty, minimised exactly. It is the step of every solver that can give exact zeros."""

import numpy as np

from samplegd.common.jit import compiled
from samplegd.glm.linalg import Factor

ROUNDS = 200
SWEEPS = 10


def lasso(factor: Factor, gradient: np.ndarray, l1: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the `x` that minimises `gradient·d + d·H·d / 2 + l1·|x|`, where `d = x - start` and `factor` is of H.

    Coordinate descent finds the zeros quickly but crawls along correlated columns, so it alternates with direct
    solves for the entries that are not zero.
    """
    lower, scale, matrix = factor.lower, factor.scale, factor.scaled_matrix
    l1, start, gradient = l1 / scale, start * scale, gradient / scale
    x, slope, first = start.copy(), gradient.copy(), 0.0
    for _ in range(ROUNDS):
        moved = _sweeps(matrix, l1, x, slope, SWEEPS)
        for _ in range(SWEEPS):
            # Through the factor, since the matrix has lost the directions in which columns nearly cancel.
            done = _solve_active(factor, l1, x, gradient + lower @ ((x - start) @ lower))
            if done:
                break
        slope, first = gradient + lower @ ((x - start) @ lower), max(first, moved)
        optimal = done and (np.abs(slope) <= l1)[x == 0].all()
        if optimal or moved <= 1e-11 * first or moved <= 1e-14 * l1.max():
            break
    return x / scale


def _solve_active(factor: Factor, l1: np.ndarray, x: np.ndarray, slope: np.ndarray) -> bool:
    """Move towards the minimum for the present signs, up to the first entry that reaches zero. True if none did."""
    active = np.flatnonzero((x != 0) | (l1 == 0))
    own = Factor.of(factor.scaled_matrix[np.ix_(active, active)])
    own = own if own.accurate else Factor.of_root(factor.lower[active].T)
    step = -own.solve(slope[active] + l1[active] * np.sign(x[active]))
    crossing = np.flatnonzero((l1[active] > 0) & (x[active] * (x[active] + step) < 0))
    if len(crossing):
        shares = -x[active[crossing]] / step[crossing]
        step *= shares.min()
        first = crossing[shares.argmin()]
        step[first] = -x[active[first]]
    x[active] += step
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
