"""The geometry that a solver steps in, and the distance that stops it."""

from copy import copy

import numpy as np

from samplegd.glm.linalg import Factor
from samplegd.glm.objective import Point, Problem


class Metric:
    """A positive definite stand-in for the Hessian. A gradient step under it is a step in whitened coordinates."""

    def __init__(self, matrix: np.ndarray, l1: np.ndarray) -> None:
        self.matrix, self.l1 = matrix, l1
        self.factor = Factor.of(matrix)

    @classmethod
    def at(cls, problem: Problem, point: Point) -> "Metric":
        return cls(problem.hessian(point.sums.squares["hessian"]), problem.l1)

    def scaled(self, by: float) -> "Metric":
        """The metric of `by` times this matrix, without a new factorisation."""
        scaled = copy(self)
        scaled.matrix, scaled.factor = by * self.matrix, Factor(self.factor.lower, np.sqrt(by) * self.factor.scale)
        return scaled

    def step(self, point: Point, size: float = 1.0) -> np.ndarray:
        """The `d` that minimises `gradient·d + d·matrix·d / (2 size) + l1·|v + d|`."""
        if not self.l1.any():
            return -size * self.factor.solve(point.gradient)
        from samplegd.solvers.lasso import lasso

        return lasso(self.matrix, size * point.gradient, size * self.l1, point.v) - point.v

    def norm(self, step: np.ndarray) -> float:
        return float(np.linalg.norm(self.factor.lower.T @ (step * self.factor.scale)))

    def distance(self, point: Point) -> float:
        """The gap to the optimum in standard errors, if the matrix is the Hessian at `point`."""
        return self.norm(self.step(point)) / np.sqrt(point.dispersion)
