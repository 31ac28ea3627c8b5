"""The deterministic update rules. Each yields one point per epoch, and ends if it can go no lower.

Stopping, history and divergence belong to the driver.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from samplegd.glm.curvature import Curvature
from samplegd.glm.problem import Point, Problem
from samplegd.options import SolverOptions
from samplegd.solvers.objective import Objective

TRIALS = 30  # of a line search
MEMORY = 10  # the epochs whose highest loss a Barzilai-Borwein step must beat
LBFGS_PAIRS = 20


@dataclass(frozen=True)
class Settings:
    """Which update rule to run, and for how long."""

    solver: str = "batch"
    rate: float | None = None  # a fixed step under the curvature; automatic if None
    epochs: int | None = None
    batch_size: int | None = None
    tol: float = 0.005
    seed: int = 0
    whiten: bool = True  # False steps in the working columns as they are
    draws: int | None = None  # an epoch is this many batches drawn with replacement, in place of a shuffle
    confirm: bool = True  # end with the Hessian, so that the distance is the true one

    @classmethod
    def of(cls, options: SolverOptions, seed: int) -> Settings:
        return cls(options.solver, options.learning_rate, options.epochs, options.batch_size, options.tol, seed)


Rule = Callable[[Objective, Point, Curvature, Settings], Iterator[Point]]


def is_lower(problem: Problem, before: Point, after: Point, ceiling: float | None = None) -> bool:
    """Whether the step meets Armijo's rule. Close to the optimum the loss is all rounding, and the slope decides."""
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
    """Return the point after `step`, which is cut back until the loss falls unless it is `fixed`."""
    for cuts in range(TRIALS):
        trial = objective.at(point.v + step, hessian)
        if fixed or is_lower(objective.problem, point, trial, ceiling):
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
    """L-BFGS, with `curvature` as the first guess at the Hessian.

    A fixed rate is a share of the quasi-Newton step. The first has no curvature to go by, so a trial scales it.
    """
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=LBFGS_PAIRS)
    step = curvature.step(point)
    if settings.rate and (trial := advance(objective, point, step, fixed=False)):
        step = trial.v - point.v
    while new := advance(objective, point, (settings.rate or 1.0) * step, bool(settings.rate)):
        yield new
        if (new.v - point.v) @ (new.gradient - point.gradient) > 0:
            pairs.append((new.v - point.v, new.gradient - point.gradient))
        point, step = new, -_two_loops(new.gradient, pairs, curvature)


def _two_loops(gradient: np.ndarray, pairs: deque[tuple[np.ndarray, np.ndarray]], guess: Curvature) -> np.ndarray:
    """Return the inverse Hessian times `gradient`, from `pairs` of a step and the gradient's change along it."""
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    result = guess.solve(gradient)
    if pairs:
        step, change = pairs[-1]
        result *= step @ change / (change @ guess.solve(change))
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result


def newton(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    """Newton's method, which gathers the Hessian in every epoch."""
    problem, size, fixed = objective.problem, settings.rate or 1.0, bool(settings.rate)
    while new := advance(objective, point, Curvature.at(problem, point).step(point, size), fixed, hessian=True):
        yield new
        point = new


RULES: dict[str, Rule] = {"batch": batch, "cg": cg, "lbfgs": lbfgs, "newton": newton}
