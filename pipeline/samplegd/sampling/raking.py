"""Adjust a sample's weights, keeping them positive, until its moments are the full data's.

Each weight is multiplied by exp(f(row)), where f is a quadratic in the numbers plus an effect for each level. The f
that matches the moments minimises a convex function, whose gradient is the error that remains.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from samplegd.glm.block import Block
from samplegd.glm.gram import cross_products
from samplegd.glm.lbfgs import InverseHessian
from samplegd.glm.linalg import mirrored, skipping_cholesky

ROOM = 8  # rows needed for each moment that is to be matched
EVALUATIONS_PER_DIGIT = 8
LOOSE = 1e-3  # a tolerance that single precision is ample for
LEAST_EFFECTIVE = 0.2  # the share of its effective size that a sample must keep


def rake(block: Block, weights: np.ndarray, gram: np.ndarray, tol: float | None) -> tuple[np.ndarray, float, str]:
    """The new weights, the largest error left in a standardised moment, and what was matched.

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
    """The matrix that keeps the ones, and centres and scales the other dense columns that vary."""
    means = moments[0, :d]
    spreads = np.sqrt(np.maximum(np.diagonal(moments)[:d] - means**2, 0))
    matrix = np.eye(d)
    matrix[1:, 0], spreads[0] = -means[1:], 1
    return matrix[spreads > 0] / spreads[spreads > 0, None]


def _error(block: Block, weights: np.ndarray, moments: np.ndarray, whole: bool) -> float:
    d = len(block.dense)
    matrix, gram = _standardiser(moments, d), np.zeros((d, d))
    replace(block, codes=block.codes[:0], width=d).add_gram(gram, weights)
    gaps = np.abs(matrix @ (mirrored(gram) - moments[:d, :d]) @ matrix.T)
    shares = moments[0, d:]
    levels = np.abs(block.sums(weights[None])[0, d:] - shares) / np.sqrt(shares)
    return float(max(gaps.max() if whole else max(gaps[0].max(), np.diagonal(gaps).max()), levels.max(initial=0)))


class _Dual:
    def __init__(self, block: Block, weights: np.ndarray, moments: np.ndarray, whole: bool, single: bool) -> None:
        d = len(block.dense)
        self.weights, self.whole, self.shares = weights, whole, moments[0, d:]
        if whole:
            lower = skipping_cholesky(moments[:d, :d], 1e-12)
            live = np.flatnonzero(np.diagonal(lower))
            matrix = solve_triangular(lower[np.ix_(live, live)], np.eye(d)[live], lower=True)
            self.z = (matrix @ block.dense).astype(np.float32 if single else np.float64, copy=False)
            self.room = np.empty_like(self.z)
        else:
            self.z = sparse.csr_array(_standardiser(moments, d)) @ block.dense
        self.levels = replace(block, dense=block.dense[:0], width=len(self.shares))
        m = len(self.z)
        self.size = m * m if whole else 2 * m
        if not whole:
            self.squares = self.z**2 - 1

    def solve(self, tol: float) -> tuple[np.ndarray, float, float]:
        """L-BFGS on the dual. Returns the best weights that it met, their error, and the error at the start."""
        x = np.zeros(self.size + len(self.shares))
        value, gradient, weights = self.evaluate(x)
        best = first = np.abs(gradient).max()
        best_weights, pairs, step = weights, InverseHessian(), None
        for _ in range(int(-np.log10(tol) * EVALUATIONS_PER_DIGIT)):
            if best <= tol:
                break
            step = -pairs.solve(gradient) if step is None else step
            new_value, new_gradient, weights = self.evaluate(x + step)
            if not new_value <= value + 1e-4 * (gradient @ step) + 1e-14:
                step = step / 4
                continue
            pairs.add(step, new_gradient - gradient)
            x, value, gradient, step = x + step, new_value, new_gradient, None
            if np.abs(gradient).max() < best:
                best, best_weights = np.abs(gradient).max(), weights
        return best_weights, best, first

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Every function of a row is taken less its full-data mean, so that the target of each is zero."""
        z, own, m = self.z, x[: self.size], len(self.z)
        effects = x[self.size :] / np.sqrt(self.shares)
        f = self.levels.dot(effects[None])[0] - effects @ self.shares
        if self.whole:
            quadratic = own.reshape(m, m) / np.sqrt(2)
            if quadratic.any():
                f += (
                    np.einsum("ij,ij->j", np.matmul(quadratic.astype(z.dtype), z, out=self.room), z) - quadratic.trace()
                )
        else:
            f += own[1:m] @ z[1:] + own[m:] @ self.squares / np.sqrt(2)
        top = f.max()
        weights = self.weights * np.exp(np.maximum(f - top, -200))
        total = weights.sum()
        weights /= total
        if self.whole:
            scaled = np.multiply(z, np.sqrt(weights).astype(z.dtype), out=self.room)
            gaps = (mirrored(cross_products(scaled, None, z.dtype.type)) - np.eye(m)).ravel() / np.sqrt(2)
        else:
            gaps = np.r_[0, z[1:] @ weights, self.squares @ weights / np.sqrt(2)]
        levels = (self.levels.sums(weights[None])[0] - self.shares) / np.sqrt(self.shares)
        return float(top + np.log(total)), np.r_[gaps, levels], weights
