"""A stand-in for the full data's loss: its exact quadratic expansion, plus a sample's estimate of what that misses.

    stand-in(b) = Σ all rows' quadratics(b) + Σ sampled rows (loss(b) - quadratic(b)) / chance

This is a difference estimator, with the quadratics as control variates. The sample also shows how far off it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from samplegd.glm.block import Block
from samplegd.glm.curvature import Curvature
from samplegd.glm.families import Family, Terms, bent
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import Sums
from samplegd.sampling.candidates import Candidates
from samplegd.scan.derivatives import DerivativeRequest, Derivatives
from samplegd.scan.expansion import Expansion
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective, sums_of
from samplegd.solvers.rules import Settings

EPOCHS = 60
PRECISION = 0.02  # of the descent, as a share of the tolerance


@dataclass(frozen=True)
class StandIn:
    """The stand-in of some rows. Each sampled row's own anchor is its linear predictor at `centre`, less its `lag`."""

    family: Family
    rows: Block  # the sampled ones, with their weights divided by their chances
    chances: np.ndarray
    centre: np.ndarray
    full: Sums  # all the rows' quadratics, at `centre`
    lag: np.ndarray | float = 0.0  # (outputs, rows)
    float32: bool = False

    @classmethod
    def of_pass(
        cls, family: Family, rows: Block, chances: np.ndarray, anchor: np.ndarray, full: Sums, float32: bool
    ) -> StandIn:
        """Return the stand-in after a pass that has gathered the `full` sums at one `anchor`."""
        return cls(family, replace(rows, weight=rows.weights / chances), chances, anchor, full, float32=float32)

    @classmethod
    def of_stages(
        cls, family: Family, kept: Candidates, expansion: Expansion, centre: np.ndarray, folds: Sequence[int] = ()
    ) -> StandIn:
        """Return the stand-in of all the rows, or of some `folds`. `centre` may be any point near the optimum."""
        rows, chances, eta = kept.rows, kept.chances, kept.eta.T
        if len(folds):
            own = np.flatnonzero(np.isin(np.asarray(rows.fold), folds))
            rows, chances, eta = rows.take(own), chances[own], eta[:, own]
            expansion = replace(expansion, folds=tuple(expansion.folds[k] for k in folds))
        full = expansion.whole.moved(centre)
        standin = cls.of_pass(family, rows, chances, centre, full, expansion.float32)
        return replace(standin, lag=rows.eta(centre) - eta)

    @cached_property
    def request(self) -> DerivativeRequest:
        """Asks for all that the `full` sums have and a sample can correct."""
        information, pearson = "information" in self.full.squares, bool(np.any(self.full.pearson_gradient))
        return DerivativeRequest(True, information, float32=self.float32, pearson_gradient=pearson)

    @cached_property
    def _eta(self) -> np.ndarray:
        return self.rows.eta(self.centre) - self.lag

    @cached_property
    def anchored(self) -> Terms:
        """The sampled rows' terms at their anchors."""
        return self.terms(0.0)

    def terms(self, moves: np.ndarray | float) -> Terms:
        """Return the sampled rows' terms, with their linear predictors this far from their anchors."""
        with np.errstate(all="ignore"):
            return self.family.terms(self.rows.y, self._eta + moves, self.rows.weights).kept()

    def moves(self, theta: np.ndarray) -> np.ndarray:
        """Return how far each sampled row's linear predictors at `theta` are from its anchor."""
        return self.rows.dot(theta - self.centre) + self.lag

    @cached_property
    def sampled(self) -> Sums:
        """The sample's estimate of `full`."""
        rows, terms, derivatives = self.rows, self.anchored, Derivatives(self.family, self.centre, self.request)
        with np.errstate(all="ignore"):
            sums = derivatives.finish(derivatives.add(derivatives.empty(), rows, self._eta, terms))
            if not isinstance(self.lag, np.ndarray):
                return sums
            pull = bent(terms.curvature, self.lag)
            pearson = (
                np.vdot(self.family.pearson_slope(self._eta, terms), self.lag) if self.request.pearson_gradient else 0
            )
            loss = sums.loss + float(np.vdot(terms.slope + pull / 2, self.lag))
        return replace(sums, loss=loss, gradient=sums.gradient + rows.sums(pull), pearson=sums.pearson + float(pearson))

    @cached_property
    def _gap(self) -> Sums:
        return replace(self.full.plus(self.sampled, -1), mistakes=0, beyond=None)

    def measure(self, theta: np.ndarray, request: DerivativeRequest) -> Sums:
        """The `Measure` of the stand-in."""
        request = replace(self.request, pearson_gradient=False) if request.hessian else DerivativeRequest()
        gap = self._gap.moved(theta - self.centre)
        sums = gap.plus(sums_of(self.rows, self.family, theta, request))
        return replace(sums, mistakes=1, squares=sums.squares if request.hessian else {})

    def minimum(self, problem: Problem, start: np.ndarray, curvature: Curvature, tol: float) -> Point | None:
        """Return the end of batch gradient descent under the `curvature`, or None if the stand-in runs away."""
        objective = Objective(problem, self.measure)
        first = objective.at(start)
        if not np.isfinite(first.loss):
            return None
        descent = descend(objective, Settings(epochs=EPOCHS, tol=PRECISION * tol, confirm=False), start, curvature)
        fell = descent.distance <= max(curvature.distance(first) / 10, tol)
        return descent.point if fell and descent.point.loss >= 0 else None
