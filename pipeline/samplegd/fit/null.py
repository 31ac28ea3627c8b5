"""The null deviance, without a pass of its own: the passes that verify a fit evaluate a guess at the null model too."""

from dataclasses import dataclass

import numpy as np

from samplegd.fit.parametrisation import Parametrisation, null_problem
from samplegd.glm.block import Block
from samplegd.glm.problem import Point, Problem
from samplegd.scan.dataset import Dataset, InMemory
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings
from samplegd.survey.study import Study

CLOSE = 1e-4  # a guess this close, as a share of the loss, is finished by its quadratic


@dataclass(frozen=True)
class NullModel:
    """As in R: an intercept and the offsets, or the offsets alone if the model has no intercept."""

    problem: Problem | None  # None where the survey's sums give the deviance
    intercept: bool
    offsets: bool
    known: float | None = None  # the deviance, where the survey gives it

    @classmethod
    def of(cls, study: Study, model: Parametrisation) -> "NullModel":
        layout, family, intercept = study.layout, model.problem.family, model.intercept
        offsets = bool(study.plan.needs.columns.offset or study.plan.needs.columns.exposure)
        weight, classes = layout.moments.weight, layout.moments["outcome_weights"]
        if family.least_squares:
            mean_square = layout.target_spread**2 + layout.target_mean**2 * (not intercept)
            return cls(None, intercept, offsets, weight * mean_square)
        if family.classifies and intercept and not offsets:
            return cls(None, intercept, offsets, float(-2 * classes @ np.log(classes / weight)))
        return cls(null_problem(layout, family), intercept, offsets)

    def guess(self, sample: Block | None) -> np.ndarray | None:
        """Return the intercepts at which the next passes should evaluate the null model, if they need to."""
        if self.problem is None:
            return None
        v = self.problem.start
        if self.offsets and self.intercept and sample is not None:
            v = self._fitted(InMemory([sample]), Settings.tol).v
        return self.problem.space.theta(v) * self.intercept

    def deviance(self, point: Point, data: Dataset) -> float | None:
        """Return the null deviance from the sums at `point`. It takes passes over `data` only if the guess was poor."""
        sums = point.sums.null
        if self.problem is None or sums is None:
            return self.known
        gain = sums.gradient[0, 0] ** 2 / (2 * sums.squares["hessian"][0, 0, 0]) if self.intercept else 0
        return 2 * (sums.loss - gain if 0 <= gain <= CLOSE * sums.loss else self._fitted(data, 0.1).sums.loss)

    def _fitted(self, data: Dataset, tol: float) -> Point:
        assert self.problem is not None
        objective = Objective.over(self.problem, data.viewed(Block.intercept_only))
        return descend(objective, Settings("newton", tol=tol)).point
