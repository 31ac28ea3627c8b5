"""The Hessian as solvers see it: something to multiply by, solve with, and take variances from."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.glm.linalg import INDEFINITE, Factor
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import output_diagonals

FLOAT32_INFLATION = 100


@dataclass(frozen=True)
class Curvature:
    """A positive definite stand-in for the Hessian. A gradient step under it is a step in whitened coordinates."""

    factor: Factor
    l1: np.ndarray

    @classmethod
    def of(cls, problem: Problem, square: np.ndarray, v: np.ndarray, pins: np.ndarray | float = 0.0) -> Curvature:
        """Return the curvature at `v` of a loss whose working Hessian is `square`. `pins` is added to the diagonal."""
        diagonal = problem.penalty.smooth(v)[2] + pins
        constant = problem.family.least_squares and np.array_equal(diagonal, problem.penalty.smooth(problem.start)[2])
        if constant and np.array_equal(square[0], problem.gram):
            return cls.first(problem)
        return cls(problem.factor(square, diagonal), problem.penalty.l1)

    @classmethod
    def at(cls, problem: Problem, point: Point, pins: np.ndarray | float = 0.0) -> Curvature:
        """Return the observed curvature, or the expected one (Fisher scoring) where the loss is not convex."""
        squares = point.sums.squares
        observed = cls.of(problem, squares["hessian"], point.v, pins)
        if observed.factor.lift > INDEFINITE and "information" in squares:
            return cls.of(problem, squares["information"], point.v, pins)
        return observed

    @classmethod
    def first(cls, problem: Problem) -> Curvature:
        """Return the curvature at the start, which the cross-products give without a look at the rows."""
        return cls(problem.first_factor, problem.penalty.l1)

    def times(self, by: float) -> Curvature:
        return replace(self, factor=replace(self.factor, scale=np.sqrt(by) * self.factor.scale))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.factor.solve(gradient)

    def variances(self, directions: np.ndarray) -> np.ndarray:
        """Return `cᵀ H⁻¹ c` for each column `c`."""
        whitened = self.factor.whiten(directions)
        return np.einsum("ij,ij->j", whitened, whitened)

    def norm(self, step: np.ndarray) -> float:
        """Return `sqrt(stepᵀ H step)`."""
        return float(np.linalg.norm(self.factor.lower.T @ (step * self.factor.scale)))

    def step(self, point: Point, size: float = 1.0) -> np.ndarray:
        """Return the `d` that minimises `gradient·d + d·H·d / (2 size) + l1·|v + d|`."""
        if not self.l1.any():
            return -size * self.solve(point.gradient)
        from samplegd.glm.lasso import lasso

        return lasso(self.factor, size * point.gradient, size * self.l1, point.v) - point.v

    def distance(self, point: Point) -> float:
        """Return the gap to the optimum in standard errors, if this is the curvature at `point`."""
        return self.norm(self.step(point)) / np.sqrt(point.dispersion)


def magnification(problem: Problem, point: Point, curvature: Curvature, dense: int) -> float:
    """Return how many times the rounding in the numbers' cross-products at `point` is magnified in the answer.

    It is their largest variance inflation factor in the whole model, with the levels and the penalty.
    """
    outputs, width = point.sums.gradient.shape
    diagonals = output_diagonals(point.sums.squares["hessian"], outputs)[:, 1:dense]
    numbers = (np.arange(outputs)[:, None] * width + np.arange(1, dense)).ravel()
    variances = curvature.variances(problem.space.matrix[:, numbers].toarray())
    return float((variances * np.abs(diagonals).ravel()).max(initial=0) * problem.scale)


def float32_suffices(problem: Problem, point: Point, curvature: Curvature, dense: int) -> bool:
    """Whether a Hessian like that at `point` keeps its accuracy in single precision."""
    sizes = np.abs(np.einsum("kii->i", point.sums.squares["hessian"])[:dense])
    in_range = bool(((sizes > 1e-20) & (sizes < 1e30))[np.diagonal(problem.gram)[:dense] > 0].all())
    return (
        in_range and not curvature.factor.lift and magnification(problem, point, curvature, dense) < FLOAT32_INFLATION
    )
