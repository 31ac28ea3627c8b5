"""Descend on a stand-in for the full loss, on the worker that holds the sampled rows, and say if that ends the fit."""

from dataclasses import dataclass

import numpy as np

from samplegd.fit.loop import Correction, Position
from samplegd.fit.separation import Separation
from samplegd.fit.standin import StandIn
from samplegd.fit.uncertainty import FOR_DISTANCE, FOR_ERRORS, Uncertainty
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.problem import Point, Problem
from samplegd.sampling.candidates import Candidates
from samplegd.scan.dataset import through
from samplegd.scan.expansion import Expansion
from samplegd.solvers.objective import Objective

BISECTIONS = 45
VANISHED = 1e-3  # a share of the curvature at the start


@dataclass(frozen=True)
class Estimate:
    """The minimum of the stand-in that a pass in stages gives."""

    point: Point  # with its Hessian
    distance: float  # an upper confidence limit
    final: bool  # the distance is within the tolerance, and the Hessian can be trusted
    errors: dict[int, float]  # each part's share of the mean squared distance
    float32: bool  # would do for a Hessian here
    start: Point  # the stand-in where the descent began
    moved: float  # the distance from there


@np.errstate(all="ignore")  # a stand-in that runs away overflows, and is then not used
def estimate(
    kept: Candidates,
    problem: Problem,
    expansion: Expansion,
    start: np.ndarray,
    tol: float,
    errors: bool,
    separation: Separation | None,
) -> Estimate | None:
    """Descend from the parameters `start`. Returns None if the stand-in is no better than the sample alone.

    A sample that lacks the unusual rows can put `start` so far out that the descent fails. It then begins again at the
    minimum of the quadratics, which have seen every row, if the stand-in is lower there.

    With `errors`, the Hessian must be good enough for standard errors. The rows of a `separation` are not judged.
    """
    standin = StandIn.of_stages(problem.family, kept, expansion, problem.space.theta(start))
    objective, quadratic = Objective(problem, standin.measure), problem.point(start, standin.full)
    curvature = Curvature.at(problem, quadratic)
    found = standin.minimum(problem, start, curvature, tol)
    if found is None and objective.at(again := start + curvature.step(quadratic)).loss < objective.at(start).loss:
        found = standin.minimum(problem, again, curvature, tol)
    if found is None:
        return None
    point = objective.at(found.v, hessian=True)
    doubt = Uncertainty(standin, problem, point)
    limit = separation(kept.rows).limit if separation else None
    if not doubt.helps(True if limit is None else ~np.any(limit, axis=0)):
        return None
    final = doubt.distance <= tol and doubt.steady(FOR_ERRORS if errors else FOR_DISTANCE)
    parts, places = np.unique(kept.part, return_inverse=True)
    shares = dict(zip(parts.tolist(), np.bincount(places, doubt.errors / (doubt.errors.sum() or 1)), strict=True))
    float32 = float32_suffices(problem, point, doubt.curvature, len(kept.rows.dense))
    moved = doubt.curvature.norm(point.v - start) / np.sqrt(point.dispersion)
    return Estimate(point, doubt.distance, final, shares, float32, objective.at(start), moved)


def correct(kept: Candidates, here: Position, tol: float, search: bool, as_read: bool) -> Correction:
    """Return what the sampled rows make of a full pass. `as_read` is as in `Uncertainty.steady`.

    Without `search` there is no descent: Newton's step ends the fit, or is cut short if the stand-in rejects it.
    """
    problem, point, curvature = here.problem, here.point, here.curvature
    rows, anchor = through(here.views, kept.rows), problem.space.theta(point.v)
    standin = StandIn.of_pass(problem.family, rows, kept.chances, anchor, point.sums, here.request.float32)
    objective, found = Objective(problem, standin.measure), None
    if search:
        found = standin.minimum(problem, point.v, curvature, tol)
        found = found if found and curvature.norm(found.v - point.v) <= 10 * curvature.norm(here.step) else None
    end = objective.at(found.v if found else point.v + here.step, hessian=True)
    if np.isfinite(end.loss):
        doubt = Uncertainty(standin, problem, end, here.pins)
        allowed = FOR_ERRORS if here.coordinates.model.classical else FOR_DISTANCE
        if doubt.distance <= tol and doubt.steady(allowed, as_read):
            return Correction(end, doubt.distance, end.v)
    return Correction(minimum=found.v if found else _short_of_a_wall(objective, point, here.step))


def _short_of_a_wall(corrected: Objective, point: Point, step: np.ndarray) -> np.ndarray | None:
    """Return the lowest point along a `step` that the corrected loss rejects, by bisection. None if it accepts it.

    An outlier that is predicted with certainty has no curvature, so Newton's step may run straight into it.
    """
    if corrected.at(point.v + step).loss <= point.loss + 1:
        return None
    low, high = 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = corrected.at(point.v + (low + high) / 2 * step)
        falling = middle.loss <= point.loss and middle.gradient @ step < 0
        low, high = ((low + high) / 2, high) if falling else (low, (low + high) / 2)
    return point.v + low * step if low else None


def without_runaways(problem: Problem, fitted: Point) -> np.ndarray:
    """Return the sample's parameters, with those that only the sample separates put back at their start.

    A rare level may have one class in the sample and both in the data. Out where its curvature has vanished, Newton's
    steps would overshoot for many passes.
    """
    penalty = problem.penalty.smooth(fitted.v)[2] / problem.scale
    now, first = (
        np.diagonal(problem.space.square(s)) + penalty for s in (fitted.sums.information, problem.null_square)
    )
    return np.where(now < VANISHED * first, problem.start, fitted.v)
