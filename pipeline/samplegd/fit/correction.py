"""What the sample can tell of the full data, once a pass has given the exact gradient and Hessian at one point."""

from dataclasses import replace

import numpy as np

from samplegd.fit.loop import Correction, Position
from samplegd.glm.block import Block
from samplegd.glm.curvature import Curvature
from samplegd.glm.families import Family
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import Sums, assembled
from samplegd.sampling.selection import Sample
from samplegd.scan.dataset import through
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective, sums_of
from samplegd.solvers.rules import Settings

INNER_EPOCHS, BISECTIONS = 60, 45
# A last step may change no row's curvature by more than this share. The sample shows what that does to the Hessian,
# but not to the meat of robust errors, where its weights would be squared.
STEADY, STEADY_ROBUST = 0.1, 1e-3
HESSIAN_ERROR = 4e-4  # the error that a last step may leave in the Hessian, which is twice that in a standard error
COVERAGE = 0.1  # the least share of the Hessian that the sample must hold in every direction, to speak for the rest
PROJECTIONS = 8  # random directions that estimate a row's leverage
VANISHED = 1e-3  # a share of the curvature at the start
FLOAT32_ERROR = 2e-4  # what a Hessian in single precision may add to a Newton step, as a share of the step
NEAR = 1e-5  # the share of a step over which a row's gradient is as good as linear


def correct(picked: Sample, here: Position, tol: float, search: bool) -> Correction:
    """Finish with Newton's step if it is certain to end within the tolerance, and else descend on the corrected sample.

    If the rows' curvatures change by the share k along a Newton step, in the root mean square, the step leaves at most
    k / 2 of the distance. k is read off the sample, which holds the rows of most leverage, and is doubled for safety.
    Without `search` there is no descent, and Newton's step is only cut short if the corrected loss rejects it.
    """
    problem, point, curvature, request = here.problem, here.point, here.curvature, here.request
    sample, length = through(here.views, picked.block), curvature.norm(here.step)
    theta, move = problem.space.theta(point.v), problem.space.theta(here.step)
    changes, typical = curvature_changes(problem.family, sample, theta, move)
    left = length / np.sqrt(point.dispersion) * (typical + (FLOAT32_ERROR if request.float32 else 1e-9))
    if left <= tol:
        leverage = _leverage(problem, sample, theta, curvature)
        largest = changes[leverage > 1e-6 / len(sample)].max(initial=0)
        steady = largest <= (STEADY_ROBUST if request.meat else STEADY)
        # The Hessian is off by the sample's noise, and by what the share of the step that is left would still change.
        precise = max((changes * np.sqrt(leverage * (1 - picked.chances))).max(), largest * typical) <= HESSIAN_ERROR
        if steady and precise and (final := _stepped(here, sample)):
            return Correction(final, left)
    corrected = corrected_objective(problem, sample, theta, point.sums, request.float32)
    best = descend_corrected(corrected, point.v, curvature, tol) if search else None
    if best is not None and curvature.norm(best - point.v) <= 10 * length:
        return Correction(minimum=best)
    return Correction(minimum=_short_of_a_wall(corrected, point, here.step))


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


def corrected_objective(
    problem: Problem, sample: Block, anchor: np.ndarray, full: Sums, float32: bool = False
) -> Objective:
    """Return the sample's loss, plus the quadratic that gives it the `full` gradient and Hessian at `anchor`."""
    family = problem.family
    own = sums_of(sample, family, anchor, DerivativeRequest(hessian=True, float32=float32))
    gap = replace(full, squares={"hessian": full.squares["hessian"]}).plus(own, -1)
    bend = assembled(gap.squares["hessian"], family.outputs)

    def measure(theta: np.ndarray, request: DerivativeRequest) -> Sums:
        sums = sums_of(sample, family, theta)
        u = (theta - anchor).ravel()
        pull = bend @ u
        loss = sums.loss + gap.loss + (gap.gradient.ravel() + pull / 2) @ u
        gradient = sums.gradient + gap.gradient + pull.reshape(theta.shape)
        # The anchor's Hessian stands in for the one here: it only has to tell when this descent is done.
        return Sums(loss, gradient, full.pearson, squares=full.squares if request.hessian else {})

    return Objective(problem, measure)


def descend_corrected(objective: Objective, start: np.ndarray, curvature: Curvature, tol: float) -> np.ndarray | None:
    """Return the minimum of a corrected loss, or None if it runs away."""
    first = objective.at(start)
    if not np.isfinite(first.loss):
        return None
    descent = descend(objective, Settings(epochs=INNER_EPOCHS, tol=tol / 10), start, curvature)
    fell = descent.distance <= max(curvature.distance(first) / 10, tol)
    return descent.point.v if fell and descent.point.loss >= 0 else None


def noise_left(family: Family, sample: Block, chances: np.ndarray, anchor: np.ndarray, theta: np.ndarray) -> float:
    """Return about what share of the sample's error at `theta` a correction from `anchor` would leave.

    The sample then estimates only what the quadratic misses in each row's gradient, and not the gradient itself. A row
    that was sure to be picked, such as a rare class's, adds no error to either. The share may be above 1.
    """
    start, move = sample.eta(anchor), sample.dot(theta - anchor)
    weights = sample.weights * np.sqrt(1 - chances)
    with np.errstate(all="ignore"):
        first, near, last = (
            family.terms(sample.y, start + share * move, weights).slope.copy() for share in (0, NEAR, 1)
        )
        return float(np.linalg.norm(last - first - (near - first) / NEAR) / np.linalg.norm(last))


def curvature_changes(family: Family, sample: Block, theta: np.ndarray, move: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the share by which each row's curvature changes from `theta` to `theta + move`, and a typical share.

    That is the root mean square, weighing each row by its part in the move's squared length.
    """
    start, moves = sample.eta(theta), sample.dot(move)
    with np.errstate(all="ignore"):
        first = family.terms(sample.y, start, sample.weights)
        old, size = first.curvature.copy(), np.maximum(np.abs(first.curvature), first.expected)
        second = family.terms(sample.y, start + moves, sample.weights)
        if not np.isfinite(second.loss):
            return np.full(len(sample), np.inf), np.inf
        changes, parts = np.abs(second.curvature - old) / np.maximum(size, 1e-200), _squared_lengths(moves, size)
        return changes.max(axis=0), float(np.sqrt(np.vdot(parts, changes**2) / max(parts.sum(), 1e-300)))


def _squared_lengths(moves: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return each row's and output's part in a move's squared length. Classes that move together add nothing."""
    if len(moves) > 1:
        moves = moves - np.einsum("kn,kn->n", moves, curvature) / curvature.sum(axis=0)
    return curvature * moves**2


def _leverage(problem: Problem, sample: Block, theta: np.ndarray, curvature: Curvature) -> np.ndarray:
    """Estimate the largest share of the Hessian, in any direction, that each row stands for."""
    expected = problem.family.terms(sample.y, sample.eta(theta), sample.weights).expected * problem.scale
    probes = curvature.factor.unwhiten(np.random.default_rng(0).standard_normal((len(problem.start), PROJECTIONS)))
    lengths = (_squared_lengths(sample.dot(problem.space.theta(probe)), expected).sum(axis=0) for probe in probes.T)
    return np.sum(list(lengths), axis=0) / PROJECTIONS


def _stepped(here: Position, sample: Block) -> Point | None:
    """Return the full data's sums after Newton's step: the loss by its quadratic, the rest by the sample's change.

    None if the sample lacks the rows that carry some direction, since it then knows nothing of how they change.
    """
    problem, sums, v = here.problem, here.point.sums, here.point.v
    request = replace(here.request, hessian=True, meat=False, null=None)
    before, after = (sums_of(sample, problem.family, problem.space.theta(at), request) for at in (v, v + here.step))
    if Curvature.of(problem, before.information - COVERAGE * sums.information, v, here.pins).factor.lift:
        return None
    move = problem.space.theta(here.step)
    pull = (assembled(sums.squares["hessian"], problem.family.outputs) @ move.ravel()).reshape(move.shape)
    loss = sums.loss + float(np.vdot(sums.gradient + pull / 2, move))
    moved = replace(sums.plus(after.plus(before, -1)), loss=loss, gradient=sums.gradient + pull)
    return problem.point(v + here.step, moved)
