"""Where the loop begins: at the end of the user's solver, which descends on the sample or on the full data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from samplegd.fit import correction
from samplegd.fit.null import NullModel
from samplegd.fit.separation import Separation
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import Sums
from samplegd.options import STOCHASTIC
from samplegd.sampling.selection import Sample, SampleSummary
from samplegd.scan.dataset import InMemory
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.solvers.driver import Descent, Epoch, descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings

EPOCHS_BEFORE_CORRECTION = 200
NOISE_LEFT, NOISE_LEFT_TO_MEASURE = 0.5, 0.02  # the most of the sample's error that a correction from the pilot leaves
MOST_RISE = 1.25  # an earlier model is a good start while its mean loss is within this multiple of what it was


@dataclass(frozen=True)
class WarmStart:
    """What earlier runs have left for this fit."""

    theta: np.ndarray | None = None  # the working coefficients of the last optimum
    loss: float = np.inf  # its mean loss on the rows that it was fitted to
    epochs: tuple[Epoch, ...] = ()  # those that an interrupted descent on the full data had finished
    checkpoint: Callable[[list[Epoch]], None] | None = None  # gets the finished epochs after each, and none at the end


@dataclass(frozen=True)
class Start:
    """The user's solver's descent, and what it suggests for the loop."""

    descent: Descent
    request: DerivativeRequest  # for the loop's first pass
    v: np.ndarray  # the parameters at which to make it
    point: Point | None = None  # the full data's sums there, if they are known or estimated already
    distance: float | None = None  # of `point` from the optimum, if it is only an estimate
    sample: SampleSummary | None = None
    corrected: bool = False  # `v` has been corrected once, by the sums that the survey gathered at the pilot


def on_full_data(objective: Objective, settings: Settings, warm: WarmStart) -> Start:
    """Descend from an interrupted run's last epoch, else from the last model where that cannot change the answer."""
    problem, descent = objective.problem, None
    if warm.theta is not None and not (warm.epochs or settings.epochs or settings.solver in STOCHASTIC):
        last = problem.nearest(warm.theta)
        if objective.at(last).loss / problem.rows <= MOST_RISE * warm.loss:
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
    pilot: tuple[np.ndarray, Sums] | None  # a first fit's working coefficients, and the full data's sums there
    last: np.ndarray | None  # the working coefficients of an earlier run's optimum

    def descend_on_sample(self, sample: Sample) -> Start:
        """Run the user's solver, then move to the best first guess: a correction from the pilot, or the last model."""
        problem, settings, block = self.problem, self.settings, self.separation(sample.block)
        objective = Objective.over(problem, InMemory([block]))
        if self.correct:  # the objective counts in the full data's standard errors; the sample's own are fine enough
            epochs = settings.epochs or (None if settings.solver in STOCHASTIC else EPOCHS_BEFORE_CORRECTION)
            settings = replace(settings, epochs=epochs, tol=settings.tol * np.sqrt(problem.rows / len(block)))
        descent = descend(objective, settings)
        request = DerivativeRequest(information=True, null=self.null.guess(sample.block))
        start = Start(descent, request, descent.point.v, sample=sample.summary)
        if problem.family.least_squares or sample.summary.matched == "all":
            return start
        if self.correct:
            start = replace(start, v=correction.without_runaways(problem, descent.point))
        if self.pilot:
            return self._from_pilot(start, sample, *self.pilot)
        if self.last is not None and self.correct:
            last, best = objective.at(problem.nearest(self.last)), descent.point
            noise = max(best.sums.pearson * problem.scale / problem.rows, best.dispersion) * problem.rows / len(block)
            if last.loss - best.loss <= noise * (len(last.v) + 5):  # as the full data's optimum would, on this sample
                return replace(start, v=last.v)
        return start

    def _from_pilot(self, start: Start, sample: Sample, theta: np.ndarray, sums: Sums) -> Start:
        """Correct by the full data's `sums` at the pilot's coefficients, unless those are too far off to help.

        If no loop follows, the correction only estimates the distance. No pass checks that, so it must be closer still.
        """
        problem, block = self.problem, sample.block
        there, fitted = problem.point(start.v, sums), problem.space.theta(start.v)
        noise = correction.noise_left(problem.family, block, sample.chances, theta, fitted)
        if not (np.isfinite(there.loss) and noise < (NOISE_LEFT if self.correct else NOISE_LEFT_TO_MEASURE)):
            return start
        curvature = Curvature.at(problem, there)
        float32 = float32_suffices(problem, there, curvature, len(block.dense))
        if not self.correct:
            change = correction.curvature_changes(problem.family, block, theta, fitted - theta)[1]
            if not (float32 and change <= correction.STEADY):
                return start
        corrected = correction.corrected_objective(problem, block, theta, sums, float32)
        best = correction.descend_corrected(corrected, start.v, curvature, self.settings.tol)
        if best is None:
            return start
        if self.correct:
            return replace(start, v=best, request=replace(start.request, float32=float32), corrected=True)
        point = corrected.at(start.v, hessian=True)
        return replace(start, point=point, distance=curvature.norm(start.v - best) / np.sqrt(point.dispersion))
