"""Factorisations of symmetric matrices that may be singular or badly scaled."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular


def unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    scale[scale == 0] = 1
    return matrix / scale / scale[:, None], scale


def skipping_cholesky(matrix: np.ndarray, tol: float) -> np.ndarray:
    """Lower `L` with `L Lᵀ = matrix`, in column order.

    A column that keeps less than `tol` of its diagonal, once the earlier ones are accounted for, depends on them: its
    column of `L` is zero.
    """
    scaled, scale = unit_diagonal(matrix)
    return _skipping(scaled, tol) * scale[:, None]


def _skipping(matrix: np.ndarray, tol: float) -> np.ndarray:
    factor, failed = lapack.dpotrf(matrix, lower=True, clean=True)
    if not failed and (np.diagonal(factor) ** 2 > tol).all():
        return factor
    factor = np.zeros_like(matrix)
    if len(matrix) == 1:
        return factor
    half = len(matrix) // 2
    top = factor[:half, :half] = _skipping(matrix[:half, :half], tol)
    kept = np.flatnonzero(np.diagonal(top))
    side = solve_triangular(top[np.ix_(kept, kept)], matrix[kept, half:], lower=True, check_finite=False)
    factor[half:, kept] = side.T
    factor[half:, half:] = _skipping(matrix[half:, half:] - side.T @ side, tol)
    return factor


@dataclass(frozen=True)
class Factor:
    """A positive definite matrix as `diag(scale) L Lᵀ diag(scale)`."""

    lower: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Factor":
        """If `matrix` is singular or indefinite, its diagonal is raised by about the least that makes it definite."""
        scaled, scale = unit_diagonal(matrix)
        for lift in (0, *np.logspace(-13, 6, 11)):
            lower, failed = lapack.dpotrf(scaled + lift * np.eye(len(scale)) if lift else scaled, lower=1, clean=1)
            if not failed and np.diagonal(lower).min(initial=1) > 1e-7:
                return cls(lower, scale)
        return cls(np.eye(len(scale)), scale)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """`c` with `cᵀc = bᵀ matrix⁻¹ b`."""
        scaled = (b.T / self.scale).T
        if b.ndim > 1 and b.size:  # a solve of any size would wake BLAS's threads, which then spin for 0.1 s
            return lapack.dtrtri(self.lower, lower=1)[0] @ scaled
        return solve_triangular(self.lower, scaled, lower=True, check_finite=False)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return (solve_triangular(self.lower, self.whiten(b), lower=True, trans=1, check_finite=False).T / self.scale).T

    def inflation(self) -> float:
        """The largest variance inflation factor: about how much rounding errors in the matrix are magnified."""
        return float(np.square(lapack.dtrtri(self.lower, lower=1)[0]).sum(axis=0).max()) if len(self.scale) else 1.0


class Curvatures:
    """L-BFGS's inverse Hessian: a first guess, corrected by how the gradient changed along the latest steps."""

    def __init__(self, guess: Callable[[np.ndarray], np.ndarray] = np.copy) -> None:
        self.guess = guess
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=20)

    def add(self, step: np.ndarray, change: np.ndarray) -> None:
        if step @ change > 0:
            self.pairs.append((step, change))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        shares = []
        for step, change in reversed(self.pairs):
            shares.append(step @ gradient / (step @ change))
            gradient = gradient - shares[-1] * change
        result = self.guess(gradient)
        if self.pairs:
            step, change = self.pairs[-1]
            result *= step @ change / (change @ self.guess(change))
        for (step, change), share in zip(self.pairs, reversed(shares), strict=True):
            result += (share - change @ result / (step @ change)) * step
        return result


def spread(array: np.ndarray, index: np.ndarray, size: int, axes: int) -> np.ndarray:
    """`array` with the entries of its last one or two axes moved to `index` among `size`, and zeros elsewhere."""
    if len(index) == size and (index == np.arange(size)).all():
        return array
    out = np.zeros((*array.shape[:-axes], *[size] * axes))
    places: Any = (..., *np.ix_(*[index] * axes))
    out[places] = array
    return out


def mirrored(lower: np.ndarray) -> np.ndarray:
    """The symmetric matrices that have these lower triangles."""
    return np.tril(lower) + np.tril(lower, -1).swapaxes(-1, -2)
