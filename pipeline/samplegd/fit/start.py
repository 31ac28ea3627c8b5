"""Where the loop begins: at the end of the user's solver, which descends on the sample or on the full data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from samplegd.fit import correction
from samplegd.fit.null import NullModel
from samplegd.fit.separation import Separation
from samplegd.glm.problem import Point, Problem
from samplegd.options import STOCHASTIC
from samplegd.sampling.selection import Sample, SampleSummary
from samplegd.scan.dataset import InMemory
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.solvers.driver import Descent, Epoch, descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings

EPOCHS_BEFORE_CORRECTION = 200
MOST_RISE = 1.25  # an earlier model is a good start while its mean loss is within this multiple of what it was


@dataclass(frozen=True)
class WarmStart:
    """What earlier runs have left for this fit."""

    theta: np.ndarray | None = None  # the working coefficients of the last optimum, or of a pilot
    loss: float = np.inf  # its mean loss on the rows that it was fitted to; if infinite, it is taken on trust
    epochs: tuple[Epoch, ...] = ()  # those that an interrupted descent on the full data had finished
    checkpoint: Callable[[list[Epoch]], None] | None = None  # gets the finished epochs after each, and none at the end
    solve: bool = False  # least squares descends on the survey's cross-products, and reads nothing


@dataclass(frozen=True)
class Start:
    """The user's solver's descent, and what it suggests for the loop."""

    descent: Descent
    request: DerivativeRequest  # for the loop's first pass
    v: np.ndarray  # the parameters at which to make it
    point: Point | None = None  # the full data's sums there, if they are known already
    sample: SampleSummary | None = None
    corrected: bool = False  # `v` is the minimum of the stand-in


def on_full_data(objective: Objective, settings: Settings, warm: WarmStart) -> Start:
    """Descend from an interrupted run's last epoch, else from the last model where that cannot change the answer."""
    problem, descent = objective.problem, None
    if warm.theta is not None and not (warm.epochs or settings.epochs or settings.solver in STOCHASTIC):
        last = problem.nearest(warm.theta)
        if np.isinf(warm.loss) or objective.at(last).loss / problem.rows <= MOST_RISE * warm.loss:
            descent = _checkpointed(objective, settings, warm, last)
    if descent is None or descent.status != "converged":
        descent = _checkpointed(objective, settings, warm, None)
    return Start(descent, objective.request, descent.point.v, descent.point)


def _checkpointed(objective: Objective, settings: Settings, warm: WarmStart, start: np.ndarray | None) -> Descent:
    """Descend, and hand each finished epoch to the checkpoint. The history includes the interrupted run's."""
    finished, checkpoint = list(warm.epochs), warm.checkpoint or (lambda epochs: None)
    if settings.epochs:  # one is always left to run, which ends the descent as usual
        finished = finished[: settings.epochs - 1]
        settings = replace(settings, epochs=settings.epochs - len(finished))
    seconds, passes, start = (finished[-1].seconds, finished[-1].passes, finished[-1].v) if finished else (0, 0, start)

    def keep(epoch: Epoch) -> None:
        finished.append(replace(epoch, seconds=epoch.seconds + seconds, passes=epoch.passes + passes))
        checkpoint(finished)

    descent = descend(objective, settings, start, each_epoch=keep)
    checkpoint([])
    return replace(descent, history=(descent.history[0], *finished))


@dataclass(frozen=True)
class OnSample:
    """What the worker that holds the sample needs in order to descend on it."""

    problem: Problem
    separation: Separation
    settings: Settings
    correct: bool  # the loop will follow
    null: NullModel

    def descend_on_sample(self, sample: Sample) -> Start:
        """Run the user's solver on the sample alone."""
        problem, settings, block = self.problem, self.settings, self.separation(sample.block)
        objective = Objective.over(problem, InMemory([block]))
        if self.correct:  # the objective counts in the full data's standard errors; the sample's own are fine enough
            epochs = settings.epochs or (None if settings.solver in STOCHASTIC else EPOCHS_BEFORE_CORRECTION)
            settings = replace(settings, epochs=epochs, tol=settings.tol * np.sqrt(problem.rows / len(block)))
        descent = descend(objective, settings)
        request = DerivativeRequest(information=True, null=self.null.guess(InMemory([sample.block])))
        rest_follow = self.correct and not (problem.family.least_squares or sample.summary.matched == "all")
        v = correction.without_runaways(problem, descent.point) if rest_follow else descent.point.v
        return Start(descent, request, v, sample=sample.summary)
