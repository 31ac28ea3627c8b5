"""The function that solvers minimise: a problem, and a way to measure its loss."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.linalg import RESOLVED, bordered, skipping_cholesky
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import Sums
from samplegd.scan.dataset import Dataset
from samplegd.scan.derivatives import DerivativeRequest, Derivatives
from samplegd.scan.statistic import gather

Measure = Callable[[np.ndarray, DerivativeRequest], Sums]
"""From working coefficients, of shape (outputs, width), to the rows' sums there."""


@dataclass(frozen=True)
class Objective:
    """The penalised loss as a function of the parameters."""

    problem: Problem
    measure: Measure
    data: Dataset | None = None  # for the solvers that visit rows themselves
    request: DerivativeRequest = field(default_factory=DerivativeRequest)  # gathered along with every Hessian

    @classmethod
    def over(cls, problem: Problem, data: Dataset, request: DerivativeRequest | None = None) -> Objective:
        """Return the objective that sweeps `data` for each value."""

        def measure(theta: np.ndarray, request: DerivativeRequest) -> Sums:
            return data.sweep(Derivatives(problem.family, theta, request), "verify" if request.hessian else "epoch")

        return cls(problem, measure, data, request or DerivativeRequest())

    def at(self, v: np.ndarray, hessian: bool = False) -> Point:
        request = replace(self.request, hessian=True) if hessian else DerivativeRequest()
        return self.problem.point(v, self.measure(self.problem.space.theta(v), request))


def sums_of(block: Block, family: Family, theta: np.ndarray, request: DerivativeRequest | None = None) -> Sums:
    """Return one block's sums at the working coefficients `theta`."""
    return gather(Derivatives(family, theta, request or DerivativeRequest()), [block])


def least_squares(gram: np.ndarray, anchor: np.ndarray, residual: np.ndarray) -> Measure:
    """Return the measure of least squares, which needs the cross-products and no rows.

    `residual` holds the products of `y - X anchor` with each working column, and then with itself. The sums go through
    a Cholesky factor, because coefficients can be far from the anchor in a direction that changes no row.
    """
    lower = skipping_cholesky(bordered(gram, residual), RESOLVED)

    def measure(theta: np.ndarray, request: DerivativeRequest) -> Sums:
        gaps = np.append(theta[0] - anchor, -1) @ lower
        squares, gradient = float(gaps @ gaps), lower[:-1] @ gaps
        return Sums(squares / 2, gradient[None], squares, squares={"hessian": gram[None]} if request.hessian else {})

    return measure
