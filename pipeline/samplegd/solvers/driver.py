"""The one loop that runs an update rule: it decides when to stop, keeps the history and notices divergence."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Literal

import numpy as np

from samplegd.errors import RunError
from samplegd.glm.curvature import Curvature
from samplegd.glm.linalg import Factor
from samplegd.glm.problem import Point, Problem
from samplegd.options import STOCHASTIC
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import RULES, Settings

Status = Literal["converged", "levelled", "epochs", "stalled", "separated"]

MOST_EPOCHS = 1000
REWHITEN = 40  # epochs after which an automatic step is whitened anew, by the Hessian where it has got to
LEVEL, NEAR = 1e-4, 1e-3  # shares of the loss: a gain that counts for nothing, and a gap that counts as near
PATIENCE, LONG_PATIENCE = 3, 15  # epochs without a gain that end a stochastic descent, near the optimum and anywhere
STUCK = 100
RISING = 5  # epochs above the first loss that show divergence
ROUND_RATES = [float(f"{digit}e{-power}") for power in range(-9, 40) for digit in (3, 1)]
PROOF = 6  # epochs for which a rate is tried before a smaller one is suggested


@dataclass(frozen=True)
class Epoch:
    """Where one sweep of a solver over its dataset ended."""

    v: np.ndarray
    loss: float  # the mean over rows
    gradient_norm: float  # of the mean loss, in whitened coordinates
    seconds: float
    passes: float


@dataclass(frozen=True)
class Descent:
    """A solver's result."""

    point: Point
    distance: float
    status: Status
    history: tuple[Epoch, ...]  # the start, and then each epoch
    curvature: Curvature  # that the distance is by

    @property
    def epochs(self) -> int:
        return len(self.history) - 1


class Diverged(RunError):
    """A fixed learning rate is too large."""


def completely_separated(problem: Problem, point: Point) -> bool:
    """Whether every row is on its own class's side, so that scaling the coefficients up always gains."""
    return point.sums.mistakes == 0 and not problem.penalised


def descend(
    objective: Objective,
    settings: Settings,
    start: np.ndarray | None = None,
    curvature: Curvature | None = None,
    each_epoch: Callable[[Epoch], None] | None = None,
) -> Descent:
    """Minimise from `start`. The result has its Hessian, and so its true distance.

    `settings.rate` is a step on the mean loss in whitened coordinates, or under the `curvature` if one is given.
    `each_epoch` is called after every epoch.
    """
    problem, began = objective.problem, time.perf_counter()
    first = objective.at(problem.start if start is None else start, hessian=settings.solver == "newton")
    if not np.isfinite(first.loss):
        raise RunError(f"The {problem.family.link} link gives no valid mean at the start. Try another --link.")
    guess, whitened = (curvature, curvature) if curvature and settings.whiten else _curvatures(problem, settings)
    monitor = _Monitor(objective, settings, guess, whitened, began)
    status = monitor.see(first)
    points = _fixed_epochs(monitor, first) if settings.rate else _automatic_epochs(monitor, guess)
    limit = settings.epochs or MOST_EPOCHS
    while status is None and len(monitor.history) <= limit:
        if (point := next(points, None)) is None:
            status = "stalled"
            break
        status = monitor.see(point)
        if each_epoch:
            each_epoch(monitor.history[-1])
    point, distance = monitor.measured()
    status = "converged" if status != "separated" and distance <= settings.tol else status or "epochs"
    return Descent(point, distance, status, tuple(monitor.history), monitor.latest)


def _curvatures(problem: Problem, settings: Settings) -> tuple[Curvature, Curvature]:
    """Return a first guess at the Hessian, and the curvature under which the columns have unit variance."""
    if not settings.whiten:
        plain = Curvature(Factor.of(problem.rows * np.eye(len(problem.start))), problem.penalty.l1)
        return plain, plain
    guess = Curvature.first(problem)
    return guess, guess.times(1 / problem.row_curvature)


def _epochs(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    """Start the rule that `settings` name."""
    if settings.solver in STOCHASTIC:
        from samplegd.solvers.stochastic import stochastic

        return stochastic(objective, point, curvature, settings)
    return RULES[settings.solver](objective, point, curvature, settings)


class _Monitor:
    """Follows a descent. It judges distances by the latest Hessian, so a new one is needed only to confirm the end."""

    def __init__(
        self, objective: Objective, settings: Settings, guess: Curvature, whitened: Curvature, began: float
    ) -> None:
        self.objective, self.settings, self.began = objective, settings, began
        self.latest, self.whitened = guess, whitened
        self.history: list[Epoch] = []
        self.point: Point
        self.fresh = False  # `latest` is the Hessian at `point`

    def see(self, point: Point) -> Status | None:
        """Record an epoch, and return the status to stop with, if any."""
        problem, settings = self.objective.problem, self.settings
        self.point, self.fresh = point, False
        norm = self.whitened.norm(self.whitened.step(point)) / np.sqrt(problem.rows)
        seconds, passes = time.perf_counter() - self.began, self.objective.data.passes if self.objective.data else 0.0
        self.history.append(Epoch(point.v, point.loss / problem.rows, norm, seconds, passes))
        if completely_separated(problem, point):
            return "separated"
        if self._within(settings.tol):
            return "converged"
        if not settings.epochs and self._stuck():
            return "stalled"
        if settings.solver in STOCHASTIC and not settings.epochs and self._flat(PATIENCE):
            near = np.sqrt(2 * NEAR * abs(point.loss) / point.dispersion)  # the distance at which that much is left
            return "levelled" if self._flat(LONG_PATIENCE) or self._within(near) else None
        return None

    def measured(self) -> tuple[Point, float]:
        """Return the present point with its Hessian, and its true distance."""
        if self.settings.confirm and not self.fresh:
            self.point = self.point if self.point.has_hessian else self.objective.at(self.point.v, hessian=True)
            self.latest, self.fresh = Curvature.at(self.objective.problem, self.point), True
        return self.point, self.latest.distance(self.point)

    def _within(self, distance: float) -> bool:
        likely = self.point.has_hessian or self.latest.distance(self.point) <= distance
        return likely and self.measured()[1] <= distance

    def _stuck(self) -> bool:
        """Whether the last `STUCK` epochs or passes gained under a hundredth of what is left to gain."""
        now, rows = self.history[-1], self.objective.problem.rows
        earlier = [e.loss for i, e in enumerate(reversed(self.history)) if max(i, now.passes - e.passes) >= STUCK]
        if not earlier or self.settings.solver in STOCHASTIC:
            return False
        gain = rows * (min(earlier) - min(epoch.loss for epoch in self.history))
        return gain < 0.01 * self.latest.distance(self.point) ** 2 / 2 * self.point.dispersion

    def _flat(self, epochs: int) -> bool:
        """Whether the last `epochs` have gained nothing on the best loss before them."""
        losses = [epoch.loss for epoch in self.history[1:]]
        return len(losses) > epochs and min(losses[-epochs:]) > (1 - LEVEL) * min(losses[:-epochs])


def _automatic_epochs(monitor: _Monitor, curvature: Curvature) -> Iterator[Point]:
    """A deterministic rule starts again under the latest Hessian now and then, and when it can go no lower."""
    settings = monitor.settings
    count = REWHITEN if settings.whiten and settings.solver not in STOCHASTIC else None
    while True:
        done = len(monitor.history)
        yield from islice(_epochs(monitor.objective, monitor.point, curvature, settings), count)
        if count is None or len(monitor.history) == done or monitor.measured()[1] <= settings.tol:
            return
        curvature = monitor.latest


def _fixed_epochs(monitor: _Monitor, first: Point) -> Iterator[Point]:
    """A rate diverges if the loss is not finite, has soared, or stays above where it began."""
    settings, above = monitor.settings, 0
    margin = 1.5 if settings.solver in STOCHASTIC else 1.001
    for point in _epochs(monitor.objective, first, monitor.whitened, settings):
        above = above + 1 if point.loss > margin * first.loss else 0
        if above == RISING or not point.loss <= 100 * first.loss:
            raise Diverged(
                f"--learning-rate {settings.rate:g} diverged in epoch {len(monitor.history)} of {settings.solver}. "
                f"Try --learning-rate {_safe_rate(monitor, first):g}, or leave it out for an automatic step."
            )
        yield point


def _safe_rate(monitor: _Monitor, first: Point) -> float:
    """Return about a third of the largest rate that is seen to lower the loss steadily."""
    settings = monitor.settings
    assert settings.rate
    most = max(1, 1 / monitor.objective.problem.row_curvature)
    rates = [rate for rate in ROUND_RATES if rate < settings.rate and rate <= most] or [settings.rate]
    slack = 1.02 if settings.solver in STOCHASTIC else 1 + 1e-9
    for rate, smaller in pairwise(rates):
        lowest = first.loss
        for point in islice(_epochs(monitor.objective, first, monitor.whitened, replace(settings, rate=rate)), PROOF):
            if not point.loss <= slack * lowest + 1e-12 * first.loss:
                break
            lowest = min(lowest, point.loss)
        else:
            return smaller
    return rates[-1] / 10
