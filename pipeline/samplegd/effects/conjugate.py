"""Preconditioned conjugate gradients for several right-hand sides, which share each product with the matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MOST_ITERATIONS = 10_000
MOST_PER_UNKNOWN = 10  # without rounding, one would do
ROUNDING = 1e-26  # the share of a solution's energy that is lost in the products' rounding

Targets = Callable[[np.ndarray], np.ndarray]
"""From each column's energy `xᵀAx` so far to the energy that its error may have."""


@dataclass(frozen=True)
class Solution:
    """`x` with `A x = b - residual`."""

    x: np.ndarray
    residual: np.ndarray
    energies: np.ndarray  # `bᵀA⁻¹b`, less the error's own energy
    errors: np.ndarray  # estimates of that


def solve(
    product: Callable[[np.ndarray], np.ndarray], inverse_diagonal: np.ndarray, b: np.ndarray, start: np.ndarray | None,
    targets: Targets,
) -> Solution:  # fmt: skip
    """Solve `A x = b`, where A may be singular if `b` is in its range. A column rests once it has met its target.

    Each iteration takes a known amount off the error's energy. Where levels are poorly connected the residual is small
    long before the error is, so the estimate is the larger of the residual's energy and what the last quarter of the
    iterations took off (Hestenes and Stiefel, 1952).
    """
    x, residual, scale = np.zeros_like(b), b.copy(), inverse_diagonal[:, None]
    if start is not None and len(warm := np.flatnonzero(start.any(axis=0))):
        x[:, warm] = start[:, warm]
        residual[:, warm] -= product(start[:, warm])
    energies, direction = _dots(x, b + residual), scale * residual
    squares = _dots(residual, direction)
    errors, gains = squares.copy(), list[np.ndarray]()
    live = np.flatnonzero(errors > np.maximum(targets(energies) / 10, ROUNDING * energies))
    p, r, found = direction[:, live], residual[:, live], x[:, live]
    most = min(MOST_PER_UNKNOWN * len(b), MOST_ITERATIONS)
    while len(live):
        moved = product(p)
        bends = _dots(p, moved)
        lengths = np.divide(squares[live], bends, out=np.zeros(len(live)), where=bends > 0)
        found += lengths * p
        r -= lengths * moved
        gains.append(np.zeros(len(errors)))
        gains[-1][live] = lengths * squares[live]
        z, before, energies = scale * r, squares[live], energies + gains[-1]
        squares[live] = _dots(r, z)
        p = z + squares[live] / before * p
        errors[live] = np.maximum(squares, np.sum(gains[-(len(gains) // 4 + 1) :], axis=0))[live]
        exact = squares[live] <= np.maximum(ROUNDING * energies[live], 1e-16 * before)
        errors[live[exact]] = squares[live[exact]]
        going = (errors > targets(energies))[live] & ~exact & (bends > 0) & (len(gains) < most)
        if not going.all():
            x[:, live], residual[:, live] = found, r
            live, p, r, found = live[going], p[:, going], r[:, going], found[:, going]
    return Solution(x, residual, energies, errors)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)
