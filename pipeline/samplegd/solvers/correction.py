"""Correct a sample's fit against the full data, and bound what is left."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.linalg import Factor, skipping_cholesky
from samplegd.glm.objective import Objective, Point, Problem
from samplegd.glm.sums import Sums, Wants, assembled, tally
from samplegd.solvers.driver import Status, descend, separated
from samplegd.solvers.metric import Metric
from samplegd.solvers.rules import Settings, lower

MOST_PASSES = 60
INNER_EPOCHS = 60
# A last step may change no row's curvature by more than this share. The sample shows what that does to the Hessian,
# but not to the meat of robust errors, where its weights would be squared.
STEADY, STEADY_ROBUST = 0.1, 1e-3
FADING = 0.3  # a row whose curvature changes by more than this is on its way to being predicted exactly
VANISHED = 1e-3  # a share of the curvature at the start
SINGLE_ERROR = 2e-4  # what a Hessian in single precision may add to a Newton step, as a share of the step
SINGLE_INFLATION = 100
NEAR = 1e-5  # the share of a step over which a row's gradient is as good as linear


@dataclass(frozen=True)
class Solution:
    point: Point  # with the full data's sums
    distance: float  # from the full-data optimum
    measured: float  # the distance at the last pass; a last Newton step may have followed
    status: Status
    corrections: int = 0


@dataclass(frozen=True)
class Advice:
    """What the sample makes of the full data's gradient and Hessian at one point."""

    distance: float
    newton: np.ndarray
    corrected: np.ndarray | None  # a better guess at the optimum
    final: Solution | None
    single: bool  # the next Hessian may be gathered in single precision


def correct(
    full: Objective, start: np.ndarray, advise: Callable[[Point, Wants], Advice], tol: float, null_loss: float
) -> Solution:
    """Alternate one pass over the full data with one descent on the corrected sample.

    The corrected loss need not be convex, so a step that raises the full loss gives way to Newton's, and then to
    ever shorter ones. A sample so small that its fit is clearly worse than the null model is no place to start.
    """
    problem = full.problem
    point = full.at(start, hessian=True)
    if not point.loss <= 1.2 * null_loss:
        point = full.at(problem.start, hessian=True)
    corrections, spent, trusted = 0, 1, True
    while True:
        advice = advise(point, full.wants)
        if separated(problem, point):
            return Solution(point, advice.distance, advice.distance, "separated", corrections)
        if advice.final:
            return replace(advice.final, corrections=corrections + advice.final.corrections)
        full = replace(full, wants=replace(full.wants, single=advice.single))
        near = advice.distance <= tol
        trials = [advice.corrected] if advice.corrected is not None and (trusted or near) else []
        trials += [point.v + (advice.newton - point.v) / 4**cut for cut in range(12)]
        for v in trials[: max(MOST_PASSES - spent, 0)]:
            trial, spent = full.at(v, hessian=True), spent + 1
            if lower(full, point, trial, point.loss + near * tol**2):
                point, corrections = trial, corrections + 1
                break
            trusted = False
        else:
            status: Status = "converged" if near and spent < MOST_PASSES else "stalled"
            return Solution(point, advice.distance, advice.distance, status, corrections)


def without_runaways(problem: Problem, fitted: Point) -> np.ndarray:
    """The sample's coefficients, with those that only the sample separates put back at their start.

    A rare level may have one class in the sample and both in the data. Out where its curvature has vanished, Newton's
    steps would overshoot for many passes.
    """
    now = np.diagonal(problem.hessian(fitted.sums.squares["hessian"]))
    return np.where(now < VANISHED * np.diagonal(problem.first_hessian()), problem.start, fitted.v)


def solve_quadratic(full: Objective, start: np.ndarray) -> Solution:
    """For least squares the corrected loss is the full loss, so one step is enough. A second mends rounding."""
    point = full.at(start, hessian=True)
    metric = Metric.at(full.problem, point)
    for _ in range(2):
        point = full.at(point.v + metric.step(point), hessian=True)
    distance = metric.distance(point)
    return Solution(point, distance, distance, "converged", 1)


def advise(problem: Problem, sample: Block, tol: float, point: Point, wants: Wants) -> Advice:
    """Finish with a Newton step if it is certain to end within `tol`, and else descend on the corrected sample.

    If the rows' curvatures change by the share k along a Newton step, in the root mean square, the step leaves at most
    k / 2 of the distance. k is read off the sample, which holds the rows of most leverage, and is doubled for safety.
    """
    metric = Metric.at(problem, point)
    step = metric.step(point)
    distance = metric.norm(step) / np.sqrt(point.dispersion)
    newton = point.v + step
    before, after = problem.space.theta(point.v), problem.space.theta(newton)
    changes, change = curvature_change(problem.family, sample, before, after, point.sums)
    left = distance * (change + (SINGLE_ERROR if wants.single else 1e-9))
    if changes.max() <= (STEADY_ROBUST if wants.meat else STEADY) and left <= tol:
        final = Solution(_stepped(problem, sample, point, newton, wants), left, distance, "converged", 1)
        return Advice(distance, newton, None, final, False)
    if distance <= tol:
        steady = np.flatnonzero(changes <= FADING)
        hidden = _dominance(problem, sample.take(steady), before, metric) if changes.max() > FADING else 1.0
        if distance * np.sqrt(hidden) > tol / 2 and hidden > 4:
            return Advice(distance, newton, point.v + max(np.log(hidden) / 2, 1) * step, None, False)
        return Advice(distance, newton, None, Solution(point, distance, distance, "converged"), False)
    corrected = descend_corrected(problem, sample, before, point.sums, point.v, metric, tol)
    trusted = corrected is not None and metric.norm(corrected - point.v) <= 10 * metric.norm(step)
    single = single_suffices(point.sums, len(sample.dense))
    return Advice(distance, newton, corrected if trusted else None, None, single)


def _dominance(problem: Problem, steady: Block, theta: np.ndarray, metric: Metric) -> float:
    """How many times larger the Hessian is, in some column, than that of the `steady` rows.

    A gross outlier that is already well predicted can still hold nearly all of it, and make the distance look tiny. It
    loses a factor e with each Newton step. Separated rows fade alike, but without them some coefficient has no data at
    all, and there is nothing further to find.
    """
    hessian = problem.hessian(tally(problem.family, theta, Wants(hessian=True), [steady]).squares["hessian"])
    if not np.diagonal(skipping_cholesky(hessian, 1e-10)).all():
        return 1.0
    return float((np.diagonal(metric.matrix) / np.diagonal(hessian)).max())


def corrected_objective(problem: Problem, sample: Block, anchor: np.ndarray, full: Sums) -> Objective:
    """The sample's loss, plus the quadratic that gives it the full data's gradient and Hessian at `anchor`."""
    family = problem.family
    own = tally(family, anchor, Wants(hessian=True, single=single_suffices(full, len(sample.dense))), [sample])
    gap = replace(full, squares={"hessian": full.squares["hessian"]}).plus(own, -1)
    bend = assembled(gap.squares["hessian"], family.outputs)

    def measure(theta: np.ndarray, wants: Wants) -> Sums:
        sums = tally(family, theta, Wants(), [sample])
        u = (theta - anchor).ravel()
        pull = bend @ u
        loss = sums.loss + gap.loss + (gap.gradient.ravel() + pull / 2) @ u
        gradient = sums.gradient + gap.gradient + pull.reshape(theta.shape)
        # The anchor's Hessian stands in for the one here: it only has to tell when this descent is done.
        return Sums(loss, gradient, full.pearson, squares=full.squares if wants.hessian else {})

    return Objective(problem, measure)


def descend_corrected(
    problem: Problem, sample: Block, anchor: np.ndarray, full: Sums, start: np.ndarray, metric: Metric, tol: float
) -> np.ndarray | None:
    """The minimum of the corrected loss, or None if it runs away."""
    objective = corrected_objective(problem, sample, anchor, full)
    first = objective.at(start)
    if not np.isfinite(first.loss):
        return None
    descent = descend(objective, Settings(epochs=INNER_EPOCHS, tol=tol / 10), start, metric)
    fell = descent.distance <= max(metric.distance(first) / 10, tol)
    return descent.point.v if fell and descent.point.loss >= 0 else None


def noise_left(family: Family, sample: Block, chances: np.ndarray, anchor: np.ndarray, theta: np.ndarray) -> float:
    """About what share of the sample's error at `theta` a correction from `anchor` would leave. It may be above 1.

    The sample then estimates only what the quadratic misses in each row's gradient, and not the gradient itself. A row
    that was sure to be picked, such as a rare class's, adds no error to either.
    """
    start, end = sample.eta(anchor), sample.eta(theta)
    weights = sample.weights * np.sqrt(1 - chances)
    with np.errstate(all="ignore"):
        first, near, last = (
            family.terms(sample.y, start + share * (end - start), weights).slope.copy() for share in (0, NEAR, 1)
        )
        return float(np.linalg.norm(last - first - (near - first) / NEAR) / np.linalg.norm(last))


def curvature_change(
    family: Family, sample: Block, before: np.ndarray, after: np.ndarray, full: Sums
) -> tuple[np.ndarray, float]:
    """The share by which rows' curvatures change along a step: for each row, and their root mean square.

    The mean weighs each row by its part in the step's squared length. A row that adds nothing to the `full` Hessian
    at `before` counts as unchanged.
    """
    start, end = sample.eta(before), sample.eta(after)
    first = family.terms(sample.y, start, sample.weights)
    old, size = first.curvature.copy(), np.maximum(np.abs(first.curvature), first.expected)
    second = family.terms(sample.y, end, sample.weights)
    if not np.isfinite(second.loss):
        return np.full(len(sample), np.inf), np.inf
    moves, (a, b) = end - start, np.triu_indices(family.outputs, 1)
    parts = size * (moves if family.outputs == 1 else moves[a] - moves[b]) ** 2
    with np.errstate(all="ignore"):
        changes = np.abs(second.curvature - old) / np.maximum(size, 1e-200)
        typical = np.sqrt(np.vdot(parts, changes**2) / max(parts.sum(), 1e-300))
    diagonal = np.einsum("kii->i", full.squares["hessian"])
    inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 1e-300)
    leverage = size * replace(sample, dense=sample.dense**2).dot(inverse[None])
    return np.where(leverage > 1e-6 / len(sample), changes, 0).max(axis=0), float(typical)


def _stepped(problem: Problem, sample: Block, point: Point, v: np.ndarray, wants: Wants) -> Point:
    """The full data's sums after a short step: the loss by its quadratic, the rest by the change in the sample's."""
    family, sums = problem.family, point.sums
    wants = replace(wants, hessian=True, meat=False, null=None)
    before, after = problem.space.theta(point.v), problem.space.theta(v)
    moved = sums.plus(tally(family, after, wants, [sample]).plus(tally(family, before, wants, [sample]), -1))
    u = (after - before).ravel()
    pull = assembled(sums.squares["hessian"], family.outputs) @ u
    loss = sums.loss + (sums.gradient.ravel() + pull / 2) @ u
    return problem.point(v, replace(moved, loss=loss, gradient=sums.gradient + pull.reshape(after.shape)))


def single_suffices(sums: Sums, dense: int) -> bool:
    """Whether Hessians like this one keep their accuracy in single precision. The last dense column is the target."""
    block = sums.squares["hessian"].sum(axis=0)[: dense - 1, : dense - 1]
    size = np.diagonal(block)
    live = np.flatnonzero(size)
    in_range = bool(((size[live] > 1e-20) & (size[live] < 1e30)).all())
    return in_range and Factor.of(block[np.ix_(live, live)]).inflation() < SINGLE_INFLATION
