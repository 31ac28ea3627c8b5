"""The deterministic update rules. Each yields one point per epoch, and ends if it can go no lower.

Stopping, history and divergence belong to the driver.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from samplegd.glm.curvature import Curvature
from samplegd.glm.lbfgs import InverseHessian
from samplegd.glm.objective import Objective, Point, Problem

TRIALS = 30
MEMORY = 10


@dataclass(frozen=True)
class Settings:
    solver: str = "batch"
    rate: float | None = None  # a fixed step under the curvature; automatic if None
    epochs: int | None = None
    batch_size: int | None = None
    tol: float = 0.005
    seed: int = 0
    whiten: bool = True  # False steps in the working columns as they are
    draws: int | None = None  # an epoch is this many batches drawn with replacement, in place of a shuffle


Rule = Callable[[Objective, Point, Curvature, Settings], Iterator[Point]]


def lower(problem: Problem, before: Point, after: Point, ceiling: float | None = None) -> bool:
    """Whether the step gained enough. Close to the optimum the loss is all rounding, and the slope decides."""
    if not np.isfinite(after.loss):
        return False
    l1, step = problem.penalty.l1, after.v - before.v
    kink = l1 @ (np.abs(after.v) - np.abs(before.v))
    ceiling = before.loss if ceiling is None else ceiling
    if after.loss <= ceiling + 1e-4 * (before.gradient @ step + kink):
        return True
    return bool(after.loss <= ceiling * (1 + 1e-6) and (before.gradient + after.gradient) @ step / 2 + kink < 0)


def advance(
    objective: Objective,
    point: Point,
    step: np.ndarray,
    fixed: bool,
    ceiling: float | None = None,
    hessian: bool = False,
) -> Point | None:
    """The point after `step`, which is cut back until the loss falls unless it is `fixed`."""
    for cuts in range(TRIALS):
        trial = objective.at(point.v + step, hessian)
        if fixed or lower(objective.problem, point, trial, ceiling):
            return trial
        slope = float(point.gradient @ step)
        bend = trial.loss - point.loss - slope
        # An infinite loss often means that one row's mean has only just left its range, so the first cuts are mild.
        halve = bend <= 0 or (np.isinf(bend) and cuts < 3)
        step = step * (0.5 if halve else np.clip(-slope / (2 * bend), 0.1, 0.5))
    return None


def batch(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    """Gradient descent. The automatic step is Barzilai and Borwein's, which may let the loss rise for a while."""
    size = settings.rate or 1.0
    recent = deque([point.loss], maxlen=MEMORY)
    while new := advance(objective, point, curvature.step(point, size), bool(settings.rate), max(recent)):
        yield new
        step, change = new.v - point.v, new.gradient - point.gradient
        if not settings.rate:
            size = min(curvature.norm(step) ** 2 / (step @ change), 1e6) if step @ change > 0 else 1.0
        point = new
        recent.append(point.loss)


def cg(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    """Polak-Ribière conjugate gradients. A second evaluation, by the secant rule, makes the line search near exact."""
    direction = descent = curvature.step(point)
    size = settings.rate or 1.0
    while new := advance(objective, point, size * direction, bool(settings.rate)):
        before, after = point.gradient @ direction, new.gradient @ direction
        if not settings.rate and after > before:
            taken = new.v - point.v
            stretch = min(before / (before - after), 10)
            closer = objective.at(point.v + stretch * taken) if abs(stretch - 1) > 0.1 else new
            new = closer if closer.loss < new.loss else new
            size = curvature.norm(new.v - point.v) / curvature.norm(direction)
        yield new
        steepest = curvature.step(new)
        beta = max((new.gradient - point.gradient) @ steepest / (point.gradient @ descent), 0)
        direction = steepest + beta * direction
        direction = direction if new.gradient @ direction < 0 else steepest
        point, descent = new, steepest


def lbfgs(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    """A fixed rate is a share of the quasi-Newton step. The first has no curvature to go by, so a trial scales it."""
    seen, size = InverseHessian(curvature.solve), settings.rate or 1.0
    step = curvature.step(point)
    if settings.rate and (trial := advance(objective, point, step, fixed=False)):
        step = trial.v - point.v
    while new := advance(objective, point, size * step, bool(settings.rate)):
        yield new
        seen.add(new.v - point.v, new.gradient - point.gradient)
        point, step = new, -seen.solve(new.gradient)


def newton(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    problem, size, fixed = objective.problem, settings.rate or 1.0, bool(settings.rate)
    while new := advance(objective, point, Curvature.at(problem, point).step(point, size), fixed, hessian=True):
        yield new
        point = new


RULES: dict[str, Rule] = {"batch": batch, "cg": cg, "lbfgs": lbfgs, "newton": newton}
