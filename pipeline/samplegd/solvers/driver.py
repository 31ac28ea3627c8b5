"""The one loop that runs an update rule: it decides when to stop, keeps the history and notices divergence."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from samplegd.errors import RunError
from samplegd.glm.objective import Objective, Point, Problem
from samplegd.options import STOCHASTIC
from samplegd.solvers.metric import Metric
from samplegd.solvers.rules import RULES, Settings

Status = Literal["converged", "levelled", "epochs", "stalled", "separated"]

MOST_EPOCHS = 1000
REWHITEN = 40  # epochs after which an automatic step is whitened anew, by the Hessian where it has got to
PATIENCE = 3
LEVEL = 1e-4  # a stochastic solver has levelled off when `PATIENCE` epochs gain less than this share of the loss


@dataclass(frozen=True)
class Epoch:
    v: np.ndarray
    loss: float  # the mean over rows
    gradient_norm: float  # of the mean loss, in whitened coordinates
    seconds: float
    passes: float


@dataclass(frozen=True)
class Descent:
    point: Point
    distance: float
    status: Status
    history: tuple[Epoch, ...]  # the start, and then each epoch

    @property
    def epochs(self) -> int:
        return len(self.history) - 1


class Diverged(RunError):
    pass


def separated(problem: Problem, point: Point) -> bool:
    return point.sums.mistakes == 0 and not problem.penalised


def descend(
    objective: Objective,
    settings: Settings,
    start: np.ndarray | None = None,
    metric: Metric | None = None,
    each_epoch: Callable[[Epoch], None] | None = None,
) -> Descent:
    """Minimise from `start`. The result has its Hessian, and so its true distance.

    `settings.rate` is a step on the mean loss in whitened coordinates, or under the `metric` if one is given.
    `each_epoch` is called after every epoch.
    """
    problem, began = objective.problem, time.perf_counter()
    point = objective.at(problem.start if start is None else start, hessian=settings.solver == "newton")
    if not np.isfinite(point.loss):
        raise RunError(f"The {problem.family.link} link gives no valid mean at the start. Try another --link.")
    given, unit = settings, 1.0
    if not settings.whiten:
        metric = Metric(problem.rows * np.eye(len(point.v)), problem.l1)
    elif metric is None:
        metric = Metric(problem.first_hessian(), problem.l1)
        unit = 1.0 if settings.solver == "newton" else problem.row_curvature
        settings = replace(settings, rate=settings.rate and settings.rate * unit)
    watch = _Watch(objective, settings, metric, began, unit)
    limit = settings.epochs or MOST_EPOCHS
    status = watch.see(point)
    while status is None and len(watch.history) <= limit:
        status = _round(watch, given, limit + 1 - len(watch.history), each_epoch)
    return Descent(*watch.measured(), status or "epochs", tuple(watch.history))


def _round(watch: "_Watch", given: Settings, left: int, each_epoch: Callable[[Epoch], None] | None) -> Status | None:
    """Some epochs under one metric."""
    settings = watch.settings
    rewhiten = not settings.rate and settings.solver not in STOCHASTIC
    count = min(left, REWHITEN) if rewhiten else left
    done = len(watch.history)
    for point in islice(_epochs(watch.objective, watch.point, watch.metric, settings), count):
        if settings.rate and watch.rising(point):
            raise _divergence(watch, given)
        status = watch.see(point)
        if each_epoch:
            each_epoch(watch.history[-1])
        if status:
            return status
    if len(watch.history) - done == 0 or (len(watch.history) - done < count and not rewhiten):
        return "levelled" if settings.solver in STOCHASTIC else "stalled"
    if watch.measured()[1] <= settings.tol:
        return "converged"
    watch.metric = watch.yardstick
    return None


def _epochs(objective: Objective, point: Point, metric: Metric, settings: Settings) -> Iterator[Point]:
    if settings.solver in STOCHASTIC:
        from samplegd.solvers.stochastic import stochastic

        return stochastic(objective, point, metric, settings)
    return RULES[settings.solver](objective, point, metric, settings)


class _Watch:
    """Follows a descent. Its yardstick is the latest Hessian, so a new one is needed only to confirm the end."""

    def __init__(self, objective: Objective, settings: Settings, metric: Metric, began: float, unit: float) -> None:
        self.objective, self.settings, self.began, self.unit = objective, settings, began, unit
        self.first = self.metric = self.yardstick = metric
        self.history: list[Epoch] = []
        self.point: Point
        self.fresh = False  # the yardstick is the Hessian at `point`

    def see(self, point: Point) -> Status | None:
        problem, settings = self.objective.problem, self.settings
        self.point, self.fresh = point, False
        norm = self.first.norm(self.first.step(point)) * np.sqrt(self.unit / problem.rows)
        seconds = time.perf_counter() - self.began
        self.history.append(Epoch(point.v, point.loss / problem.rows, norm, seconds, self.objective.passes))
        if separated(problem, point):
            return "separated"
        if (point.curved or self.yardstick.distance(point) <= settings.tol) and self.measured()[1] <= settings.tol:
            return "converged"
        losses = [epoch.loss for epoch in self.history]
        settled = len(losses) > PATIENCE + 1 and min(losses[-PATIENCE:]) > (1 - LEVEL) * min(losses[1:-PATIENCE])
        return "levelled" if settings.solver in STOCHASTIC and settled and not settings.epochs else None

    def measured(self) -> tuple[Point, float]:
        if not self.fresh:
            self.point = self.point if self.point.curved else self.objective.at(self.point.v, hessian=True)
            self.yardstick, self.fresh = Metric.at(self.objective.problem, self.point), True
        return self.point, self.yardstick.distance(self.point)

    def rising(self, point: Point) -> bool:
        """Whether a fixed step diverges: the loss is not finite, has soared, or stays above where it began."""
        losses = [*(epoch.loss for epoch in self.history), point.loss / self.objective.problem.rows]
        margin = 1.5 if self.settings.solver in STOCHASTIC else 1.001
        lasting = len(losses) > PATIENCE + 2 and min(losses[-PATIENCE - 2 :]) > margin * losses[0]
        return not losses[-1] <= 100 * losses[0] or lasting


def _divergence(watch: _Watch, given: Settings) -> Diverged:
    """The suggestion is a rate that has just been seen to lower the loss."""
    assert given.rate
    start = watch.objective.at(watch.history[0].v, hessian=given.solver == "newton")
    rate = 10.0 ** min(np.ceil(np.log10(given.rate)) - 1, -1)
    for _ in range(12):
        trial = replace(given, rate=rate * watch.unit * 3)  # with room to spare
        losses = [point.loss for point in islice(_epochs(watch.objective, start, watch.first, trial), PATIENCE)]
        if losses and max(losses) <= start.loss * (1 + 1e-9):
            break
        rate /= 10
    return Diverged(
        f"--learning-rate {given.rate:g} diverged in epoch {len(watch.history)} of {given.solver}. "
        f"Try --learning-rate {rate:g}, or leave it out for an automatic step."
    )
