"""The fits that a pass makes on its way: a pilot on the peek's rows, and then the minimum of the quadratics so far.

A poor anchor costs a pass, and never the answer.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from samplegd.errors import InputError, RunError
from samplegd.fit.null import NullModel
from samplegd.fit.parametrisation import Parametrisation, parametrise, unpenalised
from samplegd.fit.standin import StandIn
from samplegd.fit.uncertainty import CONFIDENCE
from samplegd.glm.block import Block
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.families import Family
from samplegd.glm.penalties import ElasticNet
from samplegd.glm.problem import Point, Problem
from samplegd.options import ModelOptions
from samplegd.sampling.candidates import Candidates
from samplegd.scan.dataset import Dataset
from samplegd.scan.expansion import Anchor, Expansion, expanding
from samplegd.scan.layout import Layout
from samplegd.scan.statistic import Reduction
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings
from samplegd.survey.plan import WithRows

LEVEL_RIDGE = 0.5  # the precision of a prior on each level, of which the first rows may hold very few
NUMBER_RIDGE = 4.0  # and on each standardised number, while there are fewer than `FEW_EVENTS` for each
FEW_EVENTS = 10
LONGEST_MOVE = 1.0  # of the linear predictor from one anchor to the next, in the root mean square
TRUSTED = 0.1  # of an anchor's own squared error
ROUGHLY = 10.0  # the tolerance of a corrected anchor
HOPELESS = 1e30  # stands for any greater difficulty
BAD_LUCK = 0.03  # the chance of an anchor that is further off than a plan allows for


@dataclass(frozen=True)
class Anchors:
    """The anchors for a model with these options."""

    options: ModelOptions
    offsets: bool

    def first(self, layout: Layout, family: Family, rows: Dataset) -> Anchor | None:
        """Return the fit of the peek's `rows`, or None if they give no usable one."""
        if layout.moments.rows < 10 * layout.moments.width:
            return None
        with suppress(InputError, RunError):  # the survey will judge all the rows
            problem = self._problem(layout, family)
            solver = "batch" if problem.penalty.l1.any() else "lbfgs"
            descent = descend(Objective.over(problem, rows), Settings(solver, epochs=60, tol=0.5))
            if descent.status == "converged":
                null = NullModel.of(layout, family, self.options.intercept, self.offsets).guess(rows)
                float32 = float32_suffices(problem, descent.point, descent.curvature, layout.moments.dense)
                anchor = anchor_at(problem, descent.point, null, float32)
                return replace(anchor, difficulty=_difficulty(problem, descent.point, anchor, rows))
        return None

    def improved(self, anchor: Anchor, layout: Layout, with_rows: WithRows | None) -> Anchor:
        """Return the minimum of the expansion so far, or as much of the way there as a quadratic holds for.

        Where a few rows carry some direction, the first anchors have seen too few, and their quadratics mislead.
        So the kept rows correct them, until that makes little difference beside the anchor's own noise.
        """
        expansion = Expansion.of(layout.moments.totals)
        if expansion is None or layout.moments.rows <= anchor.rows / 2:
            return anchor
        if anchor.derivatives.family.classifies and not layout.moments["outcome_rows"].all():
            return anchor  # the pilot has seen a class that the stages so far lack
        try:
            problem = self._problem(layout, anchor.derivatives.family)
        except InputError:  # the rows so far may all have one outcome
            return anchor
        v = problem.nearest(anchor.derivatives.theta)
        point = problem.point(v, expansion.whole.moved(problem.space.theta(v)))
        curvature = Curvature.at(problem, point)
        step, trusted = curvature.step(point), anchor.trusted
        if with_rows and not trusted and (found := with_rows(_corrected, problem, expansion, v)) is not None:
            trusted = curvature.norm(found - v - step) ** 2 < TRUSTED * len(v) * _noise(problem, point)
            step = found - v
        move = problem.space.theta(step)
        length = np.sqrt(abs(np.vdot(move @ problem.gram, move)) / problem.weight) / _unit(problem)
        theta = problem.space.theta(v + step / max(length / LONGEST_MOVE, 1))
        better = replace(anchor.at(theta, problem.rows), curvature=_mean_curvature(problem, point), trusted=trusted)
        return better if np.isfinite(theta).all() else anchor

    def _problem(self, layout: Layout, family: Family) -> Problem:
        options, counts = self.options, layout.moments["outcome_rows"]
        fixed = options.penalised and options.alpha != "cv"
        model = parametrise(layout, family, options) if fixed else unpenalised(layout, family, options.intercept)
        events = counts.sum() - counts.max() if family.classifies else counts[len(counts) > 1 :].sum()
        return stabilised(model.problem, layout, numbers=events < FEW_EVENTS * layout.moments.dense)


def _corrected(kept: Candidates, problem: Problem, expansion: Expansion, v: np.ndarray) -> np.ndarray | None:
    """Return the parameters at the stand-in's minimum. Rows that the anchors took for certain may be so no longer."""
    standin = StandIn.of_stages(problem.family, kept, expansion, problem.space.theta(v))
    curvature = Curvature.of(problem, (standin.full.information + problem.null_square) / 2, v)
    found = standin.minimum(problem, v, curvature, ROUGHLY)
    return None if found is None else found.v


def stabilised(problem: Problem, layout: Layout, numbers: bool) -> Problem:
    """Return the problem with a weak prior on each level, and perhaps on the `numbers`, so that its optimum is tame."""
    ridge = np.r_[0, np.diagonal(layout.gram)[1:] / layout.moments.weight] * NUMBER_RIDGE * numbers
    ridge[layout.moments.dense :] = LEVEL_RIDGE
    return with_ridge(problem, np.tile(ridge, (problem.family.outputs, 1)))


def anchor_at(problem: Problem, point: Point, null: np.ndarray | None, float32: bool = False) -> Anchor:
    """Return the anchor at a `point` that has its Hessian. `null` is as in `DerivativeRequest`."""
    derivatives = expanding(problem.family, problem.space.theta(point.v), null, float32)
    return Anchor(derivatives, problem.rows, _mean_curvature(problem, point), difficulty=0.0)


def with_ridge(problem: Problem, precisions: np.ndarray) -> Problem:
    """Add normal priors of about these `precisions` on the working coefficients, in the link's natural unit."""
    assert isinstance(problem.penalty, ElasticNet)
    ridge = problem.space.matrix.power(2) @ precisions.ravel() / _unit(problem) ** 2
    return replace(problem, penalty=ElasticNet(problem.penalty.l1, problem.penalty.l2 + ridge))


def with_finite_optimum(model: Parametrisation) -> Problem:
    """Return the model's problem, with a weak prior on each level that is separated."""
    if model.absent is None:
        return model.problem
    separated = np.broadcast_to((model.absent != 0).any(axis=0), model.absent.shape)
    dense = len(model.problem.gram) - separated.shape[1]
    return with_ridge(model.problem, LEVEL_RIDGE * np.pad(separated, ((0, 0), (dense, 0))))


def _unit(problem: Problem) -> float:
    """Return the change in a linear predictor that changes a row's mean by about its own size."""
    return float(abs(problem.null_eta[0])) or 1.0 if problem.family.link in ("identity", "inverse") else 1.0


def _noise(problem: Problem, point: Point) -> float:
    """Return the dispersion that the rows show, even where the family fixes it."""
    return max(point.sums.pearson * problem.scale / problem.rows, point.dispersion)


def _mean_curvature(problem: Problem, point: Point) -> float:
    return float(point.sums.information[:, 0, 0].sum()) / problem.weight or 1.0


def _difficulty(problem: Problem, point: Point, anchor: Anchor, rows: Dataset) -> float:
    """Return `K` of `survey.schedule` for normal features, with a margin for the confidence limit and for bad luck.

    With `k` coefficients, a mean curvature `c`, and `d` the typical derivative of its log, `K = 3/4 d² k³ / c`.
    Overdispersion makes the anchors worse without changing the unit of the distance.
    """
    family, k, step = problem.family, len(point.v), 1e-4 * _unit(problem)
    direction = np.linspace(step, 0, family.outputs)[:, None]

    def bend(block: Block) -> np.ndarray:
        eta = anchor.derivatives.eta(block)
        before, after = (family.terms(block.y, at, block.weights).kept() for at in (eta, eta + direction))
        slopes = (after.curvature - before.curvature) / step
        return np.array([(slopes**2 / np.maximum(before.size, 1e-300)).sum(), before.size.sum()])

    change, size = rows.sweep(Reduction(bend), "pilot")
    noise = _noise(problem, point)
    margin = (special.chdtri(k, BAD_LUCK) / k) ** 2 * special.chdtri(k, 1 - CONFIDENCE) / k
    return float(
        np.fmin(0.75 * change / size * k**3 / anchor.curvature * noise**2 / point.dispersion * margin, HOPELESS)
    )
