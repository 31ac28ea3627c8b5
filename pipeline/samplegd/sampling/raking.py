"""Adjust a sample's weights, keeping them positive, until its moments are the full data's.

This is raking, or calibration with the exponential distance (Deville and Särndal, 1992). Each weight is multiplied
by exp(f(row)), where f is a quadratic in the numbers plus an effect for each level. The f that matches the moments
minimises a convex function, whose gradient is the error that remains.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from samplegd.glm.block import Block
from samplegd.glm.gram import cross_products
from samplegd.glm.linalg import mirrored, skipping_cholesky

ROOM = 8  # rows needed for each moment that is to be matched
EVALUATIONS_PER_DIGIT = 8
LOOSE = 1e-3  # a tolerance that single precision is ample for
LEAST_EFFECTIVE = 0.2  # the share of its effective size that a sample must keep


def rake(block: Block, weights: np.ndarray, gram: np.ndarray, tol: float | None) -> tuple[np.ndarray, float, str]:
    """Return the new weights, the largest error left in a standardised moment, and what was matched.

    Without a `tol`, only the count is.
    """
    total, d = gram[0, 0], len(block.dense)
    moments, weights = gram / total, weights / weights.sum()
    levels = block.width - d
    chosen, matched = weights, "count"
    for name, count in (("covariance", d * (d + 1) // 2), ("variances", 2 * d)):
        if tol is not None and len(block) >= ROOM * count + levels:
            raked, error, before = _Dual(block, weights, moments, name == "covariance", tol >= LOOSE).solve(tol)
            if error <= before and weights @ weights >= LEAST_EFFECTIVE * (raked @ raked):
                chosen, matched = raked / raked.sum(), name
                break
    return chosen * total, _error(block, chosen, moments, matched == "covariance"), matched


def _standardiser(moments: np.ndarray, d: int) -> np.ndarray:
    """Return the matrix that keeps the ones, and centres and scales the other dense columns that vary."""
    means = moments[0, :d]
    spreads = np.sqrt(np.maximum(np.diagonal(moments)[:d] - means**2, 0))
    matrix = np.eye(d)
    matrix[1:, 0], spreads[0] = -means[1:], 1
    return matrix[spreads > 0] / spreads[spreads > 0, None]


def _sizes(moments: np.ndarray, d: int) -> np.ndarray:
    """Return the root mean square of each column after the dense ones. For a level, that is the root of its share."""
    squares = np.diagonal(moments)[d:]
    return np.sqrt(np.where(squares > 0, squares, 1))


def _error(block: Block, weights: np.ndarray, moments: np.ndarray, covariance: bool) -> float:
    """Return the largest error in a standardised moment."""
    d = len(block.dense)
    matrix, sums = _standardiser(moments, d), block.sums(weights[None])[0]
    if covariance:
        gram = mirrored(cross_products(block.dense, weights, np.float64))
    else:  # only the means and the variances are judged
        gram = moments[:d, :d].copy()
        np.fill_diagonal(gram, np.einsum("jn,jn,n->j", block.dense, block.dense, weights))
        gram[0] = gram[:, 0] = sums[:d]
    gaps = np.abs(matrix @ (gram - moments[:d, :d]) @ matrix.T)
    levels = np.abs(sums[d:] - moments[0, d:]) / _sizes(moments, d)
    return float(max(gaps.max() if covariance else max(gaps[0].max(), np.diagonal(gaps).max()), levels.max(initial=0)))


class _Dual:
    """The convex function that raking minimises, to match the `covariance` or else the variances."""

    def __init__(self, block: Block, weights: np.ndarray, moments: np.ndarray, covariance: bool, float32: bool) -> None:
        d = len(block.dense)
        self.weights, self.covariance, self.shares, self.sizes = weights, covariance, moments[0, d:], _sizes(moments, d)
        if covariance:
            lower = skipping_cholesky(moments[:d, :d], 1e-12)
            live = np.flatnonzero(np.diagonal(lower))
            matrix = solve_triangular(lower[np.ix_(live, live)], np.eye(d)[live], lower=True)
            self.z = (matrix @ block.dense).astype(np.float32 if float32 else np.float64, copy=False)
            self.room = np.empty_like(self.z)
        else:
            self.z = sparse.csr_array(_standardiser(moments, d)) @ block.dense
            self.squares = self.z**2 - 1
        self.levels = replace(block, dense=block.dense[:0], width=len(self.shares))
        self.size = len(self.z) ** 2 if covariance else 2 * len(self.z)

    def solve(self, tol: float) -> tuple[np.ndarray, float, float]:
        """Return the best weights that SciPy's L-BFGS meets, their error, and the error at the start.

        It starts again from its best weights whenever the dual's value has too few digits left to guide it.
        """
        from scipy.optimize import minimize  # slow to import, and not needed for data that is fitted whole

        origin, budget = np.zeros(self.size + len(self.shares)), int(-np.log10(tol) * EVALUATIONS_PER_DIGIT)
        _, gradient, weights = self.evaluate(origin)
        tried = [(np.abs(gradient).max(), gradient, weights)]  # the start, and then the best so far

        def scaled(x: np.ndarray, unit: float) -> tuple[float, np.ndarray]:
            """In this `unit`, the first step of length 1 is Newton's, since the Hessian is about the identity."""
            value, gradient, weights = self.evaluate(unit * x) if x.any() else (0.0, *tried[-1][1:])
            if (error := np.abs(gradient).max()) < tried[-1][0]:
                tried[1:] = [(error, gradient, weights)]
            return value / unit**2, gradient / unit

        while tried[-1][0] > tol and budget > 1:
            self.weights, unit = tried[-1][2], np.linalg.norm(tried[-1][1])
            options = {"maxfun": budget, "gtol": tol / unit, "ftol": 0, "maxcor": 20}
            budget -= minimize(scaled, origin, (unit,), "L-BFGS-B", jac=True, options=options).nfev
        return tried[-1][2], tried[-1][0], tried[0][0]

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the dual's value, its gradient, and the weights. Each function of a row is less its full mean."""
        z, own, m = self.z, x[: self.size], len(self.z)
        effects = x[self.size :] / self.sizes
        f = self.levels.dot(effects[None])[0] - effects @ self.shares
        if self.covariance:
            quadratic = own.reshape(m, m) / np.sqrt(2)
            if quadratic.any():
                product = np.matmul(quadratic.astype(z.dtype), z, out=self.room)
                f += np.einsum("ij,ij->j", product, z) - quadratic.trace()
        else:
            f += own[1:m] @ z[1:] + own[m:] @ self.squares / np.sqrt(2)
        top = f.max()
        weights = self.weights * np.exp(np.maximum(f - top, -200))
        total = weights.sum()
        weights /= total
        if self.covariance:
            gaps = (mirrored(cross_products(z, weights, z.dtype.type)) - np.eye(m)).ravel() / np.sqrt(2)
        else:
            gaps = np.r_[0, z[1:] @ weights, self.squares @ weights / np.sqrt(2)]
        levels = (self.levels.sums(weights[None])[0] - self.shares) / self.sizes
        value = np.log1p(self.weights @ np.expm1(f)) if np.abs(f).max() < 1 else top + np.log(total)
        return float(value), np.r_[gaps, levels], weights
