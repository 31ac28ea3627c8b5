"""Factorisations of symmetric matrices that may be singular or badly scaled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, qr, solve_triangular

ROUNDING = 8 * np.finfo(float).eps  # the relative error of a value that was stored, shifted and combined with others
STRIP = 64  # rows that are transposed at a time, so that they stay in the cache
INDEFINITE = 1e-10  # a matrix that needs a larger lift has negative curvature, and not just rounding errors
RESOLVED = 1e-12  # a smaller share of a column's squared length is lost in the rounding of cross-products


def unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `matrix` scaled on both sides to a diagonal of ones, and the scale. Zeros on the diagonal stay."""
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    scale[scale == 0] = 1
    scaled = matrix / scale
    scaled /= scale[:, None]
    return scaled, scale


def skipping_cholesky(matrix: np.ndarray, tol: float, floor: np.ndarray | float = 0.0) -> np.ndarray:
    """Return a lower triangular `L` with `L Lᵀ = matrix`, taking the columns in order.

    Once the earlier columns are accounted for, one that keeps no more than the share `tol` of its diagonal, or than
    its `floor`, depends on them. Its column of `L` is zero.
    """
    scaled, scale = unit_diagonal(matrix)
    factor = _skipping(scaled, np.maximum(tol, floor / scale**2))
    factor *= scale[:, None]
    return factor


def _skipping(matrix: np.ndarray, least: np.ndarray) -> np.ndarray:
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)  # the transpose is in LAPACK's order
    if not failed and (np.diagonal(factor) ** 2 > least).all():
        return factor
    factor = np.zeros_like(matrix)
    if len(matrix) == 1:
        return factor
    half = len(matrix) // 2
    top = factor[:half, :half] = _skipping(matrix[:half, :half], least[:half])
    kept = np.flatnonzero(np.diagonal(top))
    side = solve_triangular(top[np.ix_(kept, kept)], matrix[kept, half:], lower=True, check_finite=False)
    factor[half:, kept] = side.T
    factor[half:, half:] = _skipping(matrix[half:, half:] - side.T @ side, least[half:])
    return factor


def residual_rows(lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return, for each of `columns`, the combination that leaves what the earlier columns do not explain of it.

    `lower` is the `skipping_cholesky` of their cross-products. Each row has a 1 at its own column and zeros after it.
    """
    if not len(columns):
        return lower[:0]
    pivots = np.diagonal(lower)
    unit = lower / np.where(pivots > 0, pivots, 1)
    if 3 * len(columns) > len(lower):  # then the whole inverse is less work
        np.fill_diagonal(unit, 1)
        return lapack.dtrtri(unit, lower=True, unitdiag=True, overwrite_c=True)[0][columns]
    picks = np.zeros((len(lower), len(columns)))
    picks[columns, np.arange(len(columns))] = 1
    return solve_triangular(unit, picks, lower=True, unit_diagonal=True, trans=1, check_finite=False).T


def gram_schmidt(gram: np.ndarray, floor: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `residual_rows` of the candidate columns, and how much each magnifies the rounding in `gram`.

    The magnification is like a variance inflation factor: the squared size of the terms over that of what they leave.
    What is below a column's `floor` is only noise in its values, and need not be resolved. Cross-products of the
    residuals, gathered anew, have about six more correct digits.
    """
    lower = skipping_cholesky(gram, RESOLVED, floor)
    rows = residual_rows(lower, candidates)
    terms = rows**2 @ np.diagonal(gram)
    left = np.maximum(np.diagonal(lower) ** 2, floor)[candidates]
    hidden = (np.diagonal(lower)[candidates] == 0) & (RESOLVED * terms > left)
    resolved = np.divide(terms, left, out=np.zeros(len(rows)), where=np.diagonal(lower)[candidates] > 0)
    return rows, np.where(hidden, np.inf, resolved)


def replacing(columns: np.ndarray, rows: np.ndarray) -> sparse.csr_array:
    """Return the identity matrix, with `rows` in place of those numbered `columns`."""
    width = rows.shape[1]
    identity, places = sparse.eye_array(width, format="csr"), np.arange(width)
    places[columns] = width + np.arange(len(columns))
    return sparse.vstack([identity, sparse.csr_array(rows)], format="csr")[places] if len(columns) else identity


def inverse_rows(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows that make the inverse of `replacing(columns, rows)`, which must be unit lower triangular."""
    others = -rows
    others[:, columns] = np.eye(len(columns))
    return solve_triangular(rows[:, columns], others, lower=True, unit_diagonal=True) if len(columns) else rows


@dataclass(frozen=True)
class Factor:
    """A positive definite matrix as `diag(scale) L Lᵀ diag(scale)`."""

    lower: np.ndarray
    scale: np.ndarray
    lift: float = 0.0  # the share by which the diagonal had to be raised

    @classmethod
    def of(cls, matrix: np.ndarray) -> Factor:
        """If `matrix` is singular or indefinite, its diagonal is raised by about the least that makes it definite."""
        scaled, scale = unit_diagonal(matrix)
        empty = np.flatnonzero(np.diagonal(scaled) == 0)
        scaled[empty, empty] = 1
        for lift in (0, *np.logspace(-13, 6, 11)):
            lower, failed = lapack.dpotrf(scaled + lift * np.eye(len(scale)) if lift else scaled.T, lower=1, clean=1)
            if not failed and np.diagonal(lower).min(initial=1) > 1e-7:
                return cls(lower / np.sqrt(1 + lift) if lift else lower, scale * np.sqrt(1 + lift), lift)
        return cls(np.eye(len(scale)), scale, np.inf)

    @classmethod
    def of_root(cls, root: np.ndarray) -> Factor:
        """Factorise `rootᵀ root` by QR, which does not square the condition number. `root` has full column rank."""
        scale = np.linalg.norm(root, axis=0)
        return cls(np.ascontiguousarray(qr(root / scale, mode="r")[0][: len(scale)].T), scale)

    @property
    def root(self) -> np.ndarray:
        """`R`, with `Rᵀ R` the matrix."""
        return self.lower.T * self.scale

    @property
    def accurate(self) -> bool:
        """Whether a Cholesky factor with this diagonal has kept at least half its digits."""
        return not self.lift and np.diagonal(self.lower).min(initial=1) >= 1e-4

    @cached_property
    def scaled_matrix(self) -> np.ndarray:
        """`L Lᵀ`, whose diagonal is 1."""
        return self.lower @ self.lower.T

    @property
    def matrix(self) -> np.ndarray:
        return self.scaled_matrix * self.scale * self.scale[:, None]

    @cached_property
    def _inverse(self) -> np.ndarray:
        return lapack.dtrtri(self.lower, lower=1)[0] if len(self.scale) else self.lower

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """Return `c` with `cᵀc = bᵀ matrix⁻¹ b`."""
        scaled = (b.T / self.scale).T
        if b.ndim > 1:  # a solve of any size would wake BLAS's threads, which then spin for 0.1 s
            return self._inverse @ scaled
        return solve_triangular(self.lower, scaled, lower=True, check_finite=False)

    def whiten_sparse(self, b: sparse.sparray) -> np.ndarray:
        """As `whiten`, for sparse columns."""
        return (sparse.csr_array(b.T / self.scale) @ self._inverse.T).T

    def unwhiten(self, c: np.ndarray) -> np.ndarray:
        """Return `R⁻¹ c`: the vectors whose norms under the matrix are the plain norms of `c`."""
        if c.ndim > 1:
            return self._inverse.T @ c / self.scale[:, None]
        return solve_triangular(self.lower, c, lower=True, trans=1, check_finite=False) / self.scale

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self.unwhiten(self.whiten(b))

    def inflation(self) -> float:
        """Return the largest variance inflation factor: about how much rounding errors in the matrix are magnified."""
        return float(np.einsum("ij,ij->j", self._inverse, self._inverse).max(initial=1))


def random_axes(size: int, count: int, seed: int) -> np.ndarray:
    """Return `count` random orthonormal columns of this `size`."""
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((size, count)))[0]


def padded(array: np.ndarray, shape: tuple[int, ...], fill: float = 0) -> np.ndarray:
    """Return `array`, grown at the end of each axis to `shape`."""
    if array.shape == shape:
        return array
    grown = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown


def mirrored(lower: np.ndarray) -> np.ndarray:
    """Return the symmetric matrices that have these lower triangles."""
    whole, size = lower.copy(), lower.shape[-1]
    for start in range(0, size, STRIP):
        stop = min(start + STRIP, size)
        square = lower[..., start:stop, start:stop]
        whole[..., start:stop, start:stop] = np.where(np.tri(stop - start, dtype=bool), square, square.swapaxes(-1, -2))
        whole[..., :start, start:stop] = lower[..., start:stop, :start].swapaxes(-1, -2)
    return whole


def bordered(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Return `gram` with one more column and row: that column's `products` with the others, and last with itself."""
    return np.block([[gram, products[:-1, None]], [products]])
