"""Rows that a fit predicts ever more surely: separated ones, and gross outliers."""

from dataclasses import replace

import numpy as np

from samplegd.glm.objective import Objective, Problem
from samplegd.solvers.driver import Descent, descend
from samplegd.solvers.metric import Metric
from samplegd.solvers.rules import Settings

LEAP = 100  # Newton steps; each takes a factor e from a fading row's curvature


def idle(problem: Problem, metric: Metric, step: np.ndarray) -> bool:
    """Whether a Newton step moves some rows a long way, yet gains nothing."""
    plain = step @ problem.first_hessian() @ step
    return bool(plain > 0.1 * problem.row_curvature and metric.norm(step) ** 2 < 1e-3 * plain)


def past_outliers(objective: Objective, settings: Settings, descent: Descent) -> Descent:
    """Go on with a descent whose distance only looks small, because a fading outlier holds most of the Hessian.

    A leap leaves such a row behind. If the rows were separated instead, there is nothing to gain beyond them.
    """
    problem, point = objective.problem, descent.point
    if descent.status != "converged" or not (problem.family.classifies or problem.family.has_zeros):
        return descent
    metric = Metric.at(problem, point)
    if not idle(problem, metric, step := metric.step(point)):
        return descent
    beyond = objective.at(point.v + LEAP * step, hessian=True)
    if not np.isfinite(beyond.loss):
        return descent
    metric = Metric.at(problem, beyond)
    gain = point.loss - objective.at(beyond.v + metric.step(beyond) / 2).loss
    if not gain > 4 * settings.tol**2 * point.dispersion:
        return descent
    if settings.epochs == descent.epochs or settings.rate:  # a fixed rate is in units that the outlier has set
        return replace(descent, status="epochs" if settings.epochs else "stalled", distance=metric.distance(beyond))
    rest = descend(
        objective, replace(settings, epochs=settings.epochs and settings.epochs - descent.epochs), beyond.v, metric
    )
    later = (replace(epoch, seconds=epoch.seconds + descent.history[-1].seconds) for epoch in rest.history[1:])
    return replace(rest, history=(*descent.history, *later))
