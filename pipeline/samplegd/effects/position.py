"""The loss to second order at one point: its sums on the client, and its curvatures on the workers."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add, attrgetter

import numpy as np

from samplegd.effects import system
from samplegd.effects.panel import Panel
from samplegd.effects.system import Coefficients, Request, Sums
from samplegd.engine.runner import Handle
from samplegd.glm.problem import Problem

RESOLVED = 1e-13  # a level that keeps a smaller share of its curvature is determined by the first factor


@dataclass(frozen=True)
class Position:
    """The features' parameters `v` and all the levels' `effects`, with the expansion there."""

    panel: Panel
    problem: Problem
    v: np.ndarray
    effects: np.ndarray
    ridges: np.ndarray  # for each factor: dispersion / sd², or 0 if it is absorbed
    request: Request
    expansions: list[Handle]
    sums: Sums

    @classmethod
    def at(
        cls, panel: Panel, problem: Problem, v: np.ndarray, effects: np.ndarray, ridges: np.ndarray,
        expected: bool = False, from_targets: bool = False,
    ) -> Position:  # fmt: skip
        """Make a pass. The last two arguments are those of a `Request`."""
        point, allowance = Coefficients.of(panel.coding, problem.space.theta(v), effects), panel.sharding.allowance
        request = Request(panel.coding, problem.family, point, ridges[0], allowance, expected, from_targets)
        expansions = panel.runner.hold(partial(system.expand, request), panel.shards)
        sums = panel.fold(attrgetter("sums"), Sums.merge, "effects", expansions)
        return cls(panel, problem, v, effects, ridges, request, expansions, sums)

    def objective(self, ridges: np.ndarray) -> float:
        """Return the loss and the penalties, with the weights as they were given."""
        shrunk = (
            (ridge, self.effects[own]) for ridge, own in zip(ridges, self.panel.coding.spans, strict=True) if ridge
        )
        priors = sum(ridge * (effects @ effects) for ridge, effects in shrunk) / 2
        return self.sums.loss + priors + self.problem.penalty.smooth(self.v)[0] / self.problem.scale

    @property
    def least_dispersion(self) -> float:
        return self.problem.least_dispersion / self.problem.scale

    @property
    def unit(self) -> float:
        """The dispersion that the distance is measured in: as in other fits, the smaller of its two estimates."""
        if self.problem.family.fixed_dispersion:
            return min(1 / self.problem.scale, 1)
        return max(min(self.sums.pearson, 2 * abs(self.sums.loss)) / self.panel.rows, self.least_dispersion)

    @cached_property
    def rest_ridges(self) -> np.ndarray:
        """The ridge on each of the rest's levels."""
        return np.repeat(self.ridges[1:], self.panel.coding.sizes[1 : self.panel.coding.factors])

    @cached_property
    def information(self) -> np.ndarray:
        """The curvature that the first factor leaves in each of the rest's levels."""
        left, whole, _ = self.sums.diagonal.T
        return np.where(left > RESOLVED * whole + 1e-290, left, 0)

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        """One over the diagonal of the Schur complement, or 0 where that is 0."""
        diagonal = self.information + self.rest_ridges
        return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)

    def product(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by the Schur complement: the Hessian in the rest's effects, once the first factor is eliminated."""
        each = partial(system.schur_product, self.panel.coding.factors, vectors)
        product = self.panel.fold(each, partial(reduce, add), "conjugate gradients", self.expansions)
        return product + self.rest_ridges[:, None] * vectors if self.ridges[1:].any() else product
