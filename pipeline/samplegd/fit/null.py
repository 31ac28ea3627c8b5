"""The null deviance, without a pass of its own: the fit's passes evaluate a guess at the null model too."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.fit.parametrisation import null_problem
from samplegd.glm import losses
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import Sums
from samplegd.scan.dataset import Dataset
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings

CLOSE = 5e-4  # a guess this close, as a share of the loss, needs no pass, whatever the offsets
MOST_GAIN = 1 - 1e-6  # beyond this share, what is left of the loss would be lost in rounding


@dataclass(frozen=True)
class NullModel:
    """As in R: an intercept and the offsets, or the offsets alone if the model has no intercept."""

    problem: Problem | None  # None where the survey's sums give the deviance
    intercept: bool
    offsets: bool
    known: float | None = None  # the deviance, where the survey gives it

    @classmethod
    def of(cls, layout: Layout, family: Family, intercept: bool, offsets: bool) -> NullModel:
        weight, classes = layout.moments.weight, layout.moments["outcome_weights"]
        if family.least_squares:
            mean_square = layout.target_spread**2 + layout.target_mean**2 * (not intercept)
            return cls(None, intercept, offsets, weight * mean_square)
        if family.classifies and intercept and not offsets:
            return cls(None, intercept, offsets, float(-2 * classes @ np.log(classes / weight)))
        return cls(null_problem(layout, family), intercept, offsets)

    def guess(self, sample: Dataset | None) -> np.ndarray | None:
        """Return the intercepts at which the next passes should evaluate the null model, if they need to."""
        if self.problem is None:
            return None
        v = self.problem.start
        if self.offsets and self.intercept and sample is not None:
            v = self._fitted(sample, Settings.tol).v
        return self.problem.space.theta(v) * self.intercept

    def deviance(self, guess: np.ndarray | None, sums: Sums | None, data: Dataset) -> float | None:
        """Return the null deviance from the null model's `sums` at a `guess`, or if they will not do from the `data`.

        One row that has all their slope and information loses as much as they do by the guess being off. That is exact
        without offsets, and for a power variance under the log link.
        """
        problem = self.problem
        if problem is None:
            return self.known
        if not self.intercept:
            if guess is None or sums is None or guess.any():  # a stored pass may have been for a model with one
                sums = Objective.over(problem, data.viewed(Block.intercept_only)).at(0 * problem.start).sums
            return 2 * sums.loss
        if guess is not None and sums is not None:
            family, gain = problem.family, _gain(problem.family, guess, sums)
            exact = not self.offsets or (family.link == "log" and family.kind == losses.POWER)
            if -1e-9 * sums.loss <= gain <= (MOST_GAIN if exact else CLOSE) * sums.loss:
                return 2 * (sums.loss - gain)
        return 2 * self._fitted(data, 0.1).sums.loss

    def _fitted(self, data: Dataset, tol: float) -> Point:
        assert self.problem is not None
        objective = Objective.over(self.problem, data.viewed(Block.intercept_only))
        return descend(objective, Settings("newton", tol=tol)).point


def _gain(family: Family, guess: np.ndarray, sums: Sums) -> float:
    """Return the loss at `guess` of the one weighted row that has the slope and the information of these `sums`."""
    family, targets = replace(family, rates=family.name == "binomial"), np.array([0.5, 1.0])
    with np.errstate(all="ignore"):
        terms = family.terms(targets, np.tile(guess, 2), np.ones(2))
        (half, one), weight = terms.slope[0], sums.information.item() / terms.expected[0, 0]
        y = 1 + (sums.gradient.item() / weight - one) / (2 * (one - half))  # a slope is linear in the target
        return family.terms(np.array([y]), guess.copy(), np.array([weight])).loss
