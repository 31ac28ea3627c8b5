"""The null deviance, without a pass of its own: the passes that verify a fit evaluate a guess at the null model too."""

from dataclasses import dataclass

import numpy as np

from samplegd.fit.parametrisation import null_problem
from samplegd.glm.block import Block, Dataset, InMemory
from samplegd.glm.families import Family
from samplegd.glm.objective import Objective, Point, Problem
from samplegd.options import Options
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import descend
from samplegd.solvers.rules import Settings

CLOSE = 1e-4  # a guess this close, as a share of the loss, is finished by its quadratic


@dataclass(frozen=True)
class NullModel:
    """As in R: an intercept and the offsets, or the offsets alone if the model has no intercept."""

    problem: Problem
    intercept: bool
    offsets: bool
    known: float | None  # where the survey is enough

    @classmethod
    def of(cls, layout: Layout, family: Family, options: Options) -> "NullModel":
        moments, offsets, known = layout.moments, bool(options.offset or options.exposure), None
        if family.least_squares:
            known = moments.weight * (layout.target_spread**2 + (0 if options.intercept else layout.target_mean**2))
        elif family.classifies and options.intercept and not offsets:
            known = -2 * moments.outcome_weights @ np.log(moments.outcome_weights / moments.weight)
        return cls(null_problem(layout, family), options.intercept, offsets, known)

    def guess(self, sample: Block | None) -> np.ndarray | None:
        if self.known is not None:
            return None
        v = self.problem.start
        if self.offsets and self.intercept and sample is not None:
            v = descend(Objective.over(self.problem, InMemory([sample.intercept_only()])), Settings("newton")).point.v
        return self.problem.space.theta(v) * self.intercept

    def deviance(self, point: Point, data: Dataset) -> float | None:
        sums = point.sums.null
        if self.known is not None or sums is None:
            return self.known
        if not self.intercept:
            return 2 * sums.loss
        gain = sums.gradient[0, 0] ** 2 / (2 * sums.squares["hessian"][0, 0, 0])
        if 0 <= gain <= CLOSE * sums.loss:
            return 2 * (sums.loss - gain)
        return (
            2
            * descend(
                Objective.over(self.problem, data.viewed(Block.intercept_only)), Settings("newton", tol=0.1)
            ).point.sums.loss
        )
