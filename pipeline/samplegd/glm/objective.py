"""The function that solvers minimise: the loss over a space of coefficients, plus a penalty."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from samplegd.glm.block import Dataset
from samplegd.glm.families import Family
from samplegd.glm.sums import Measure, Sums, Wants, assembled, measure_rows


@dataclass(frozen=True)
class Space:
    """The models on offer: working coefficients are `V basisᵀ`, and the parameters are the free entries of `V`.

    Reference levels, aliased columns, a missing intercept and a projection are all a choice of `basis`.
    """

    basis: sparse.csc_array  # (width, directions)
    free: np.ndarray  # (outputs, directions) of bool
    start: np.ndarray  # `V` where solvers begin; entries that are not free keep this value
    frozen: bool = False  # some entries stand for an infinite coefficient

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """From flat working coefficients to the parameters' directions, as for a gradient."""
        each = self.basis.T if len(self.free) == 1 else sparse.kron(sparse.eye_array(len(self.free)), self.basis.T)
        return sparse.csr_array(each)[np.flatnonzero(self.free)]

    def filled(self, v: np.ndarray) -> np.ndarray:
        filled = self.start.copy()
        filled[self.free] = v
        return filled

    def theta(self, v: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self.basis @ self.filled(v).T).T)

    def square(self, square: np.ndarray) -> np.ndarray:
        """A Hessian, or the like, over the parameters."""
        return self.matrix @ (self.matrix @ assembled(square, len(self.free))).T


@dataclass(frozen=True)
class Problem:
    """All that defines a fit, apart from the rows. Losses are sums over rows, with weights rescaled to mean 1."""

    family: Family
    space: Space
    rows: int
    weight: float  # the weights' sum, as they were given
    dense: int  # the number of dense working columns
    gram: np.ndarray  # of the working columns, with the weights as given
    curvature: np.ndarray  # of one row's loss at the start, as (pairs,): what makes `gram` a guess at the Hessian
    l1: np.ndarray  # the penalty on each parameter is l1 |v| + l2 v² / 2
    l2: np.ndarray
    rounding: float  # a dispersion below this is rounding error

    @property
    def scale(self) -> float:
        return self.rows / self.weight

    @property
    def start(self) -> np.ndarray:
        return self.space.start[self.space.free]

    @property
    def penalised(self) -> bool:
        return bool(self.l1.any() or self.l2.any())

    @property
    def row_curvature(self) -> float:
        """The mean curvature of one row's loss in one linear predictor, at the start."""
        outputs = self.family.outputs
        return float(self.curvature.sum()) * (1 if outputs == 1 else 2 / outputs)

    def hessian(self, square: np.ndarray) -> np.ndarray:
        hessian = self.space.square(square) * self.scale
        hessian[np.diag_indices_from(hessian)] += self.l2
        return hessian

    def first_hessian(self) -> np.ndarray:
        """The Hessian at the start, from the survey alone. Descending under it is descending in whitened columns."""
        return self.hessian(self.curvature[:, None, None] * self.gram)

    def point(self, v: np.ndarray, sums: Sums) -> "Point":
        with np.errstate(all="ignore"):
            loss = sums.loss * self.scale + self.l1 @ np.abs(v) + (self.l2 * v) @ v / 2
            gradient = self.space.matrix @ sums.gradient.ravel() * self.scale + self.l2 * v
        sound = np.isfinite(loss) and np.isfinite(gradient).all()
        # Away from the optimum one outlier can inflate Pearson's estimate, which would make any point look near.
        estimate = min(sums.pearson, 2 * abs(sums.loss)) * self.scale / max(self.rows - len(v), 1)
        dispersion = max(1.0 if self.family.fixed_dispersion else estimate, self.rounding)
        return Point(v, float(loss) if sound else np.inf, gradient, dispersion, sums)


@dataclass(frozen=True)
class Point:
    v: np.ndarray
    loss: float  # with the whole penalty
    gradient: np.ndarray  # without the L1 part
    dispersion: float
    sums: Sums

    @property
    def curved(self) -> bool:
        return "hessian" in self.sums.squares


@dataclass(frozen=True)
class Objective:
    problem: Problem
    measure: Measure
    data: Dataset | None = None  # for the solvers that visit rows themselves
    wants: Wants = field(default_factory=Wants)  # gathered along with every Hessian

    @classmethod
    def over(cls, problem: Problem, data: Dataset, wants: Wants | None = None) -> "Objective":
        return cls(problem, measure_rows(problem.family, data), data, wants or Wants())

    @property
    def passes(self) -> float:
        return self.data.passes if self.data else 0.0

    def at(self, v: np.ndarray, hessian: bool = False) -> Point:
        wants = replace(self.wants, hessian=True) if hessian else Wants()
        return self.problem.point(v, self.measure(self.problem.space.theta(v), wants))
