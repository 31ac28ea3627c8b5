"""Choose the penalty's strength from a path, by k-fold cross-validation of all the rows from the survey's sums.

Least squares has each fold's cross-products. Another family has each fold's stand-in: its gradient and Hessian, and
its sampled rows for what they miss.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from samplegd.engine.runner import Handle
from samplegd.errors import InputError
from samplegd.fit import staged
from samplegd.fit.anchors import stabilised
from samplegd.fit.null import NullModel
from samplegd.fit.parametrisation import parametrise, unpenalised
from samplegd.fit.staged import NEAR_ENOUGH
from samplegd.fit.standin import StandIn
from samplegd.glm.curvature import Curvature
from samplegd.glm.linalg import unit_diagonal
from samplegd.glm.penalties import ElasticNet
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import hessian_times
from samplegd.options import ModelOptions
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.selection import Sample
from samplegd.scan.dataset import InMemory
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.scan.expansion import Expansion
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective, least_squares
from samplegd.solvers.rules import Settings
from samplegd.survey.study import Study

EXACT_STEPS, SAMPLED_STEPS = 100, 50  # penalties on a path, for least squares and for the other families
L1_END = 1e-4  # the last L1 penalty, as a share of the one that zeroes the strongest feature
L2_START, L2_END = 1e3, 1e-5  # the first and last L2 penalties, as multiples of a feature's own curvature
PATH_TOL, FAR_TOL = 0.02, 0.003  # in standard errors; and as a share of the distance from the unpenalised fit
MOST_STEPS = 30  # for one penalty

# The penalties, the whole data's parameters at each, and each fold's weight and its mean deviance at each.
Search = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class CrossValidation:
    """The search over a path of penalties."""

    alphas: np.ndarray
    mean_deviance: np.ndarray  # on the held-out folds
    std_error: np.ndarray
    path: dict[str, np.ndarray]  # each coefficient at each penalty, fitted on all the folds
    best: float
    folds: int
    exact: bool  # no sample has a part in it


def centred(study: Study, options: ModelOptions, sample: Handle) -> tuple[Study, np.ndarray | None]:
    """Return the study with a stand-in that is good near the optimum, and the working coefficients of that point.

    That takes another pass where the anchors were far off. There is no point if the `sample` is all the rows.
    """
    problem = stabilised(unpenalised(study.layout, study.family, options.intercept).problem, study.layout, True)
    point = study.runner.fetch(study.runner.submit(_rough_fit, problem, sample))
    if point is None:
        return study, None
    found = staged.estimated(study, problem, point.v, NEAR_ENOUGH)
    if found is None or found.distance > NEAR_ENOUGH:
        point, columns = found.point if found else point, study.plan.needs.columns
        null = NullModel.of(study.layout, study.family, options.intercept, columns.has_offsets).guess(None)
        study = staged.reread(study, problem, frozenset(study.shares), point, null)
        found = staged.estimated(study, problem, point.v, NEAR_ENOUGH)
    return study, problem.space.theta((found.point if found else point).v)


def _rough_fit(problem: Problem, sample: Sample) -> Point | None:
    if sample.summary.matched == "all":
        return None
    settings = Settings("lbfgs", epochs=100, tol=0.1 * np.sqrt(problem.rows / len(sample.block)))
    return descend(Objective.over(problem, InMemory([sample.block])), settings).point


def cross_validate(study: Study, options: ModelOptions, sample: Handle | None) -> tuple[Study, CrossValidation]:
    """Find the penalty with the least held-out deviance. Also returns the study, after any further pass.

    Least squares needs no `sample`.
    """
    model, runner = parametrise(study.layout, study.family, replace(options, alpha=1.0)), study.runner
    if exact := study.family.least_squares:
        alphas, path, weights, deviances = _search_summaries(model.problem, study.layout)
    else:
        study, centre = centred(study, options, sample)
        exact, weights = centre is None, study.layout.moments["grams"][:, 0, 0]
        search = study.with_candidates(_search_rows, model.problem, weights, study.expansion, centre)
        alphas, path, weights, deviances = runner.fetch(search)
    with np.errstate(invalid="ignore"):  # a held-out mean outside the family's range has infinite deviance
        mean = np.average(deviances, axis=0, weights=weights)
        error = np.sqrt(np.average((deviances - mean) ** 2, axis=0, weights=weights) / (len(weights) - 1))
    coefficients = np.stack([model.coefficients(v) for v in path], axis=-1)
    suffixes = [f" ({label})" for label in study.encoding.classes] if len(coefficients) > 1 else [""]
    named = {
        name + suffix: own[j]
        for suffix, own in zip(suffixes, coefficients, strict=True)
        for j, name in study.layout.names.items()
    }
    return study, CrossValidation(alphas, mean, error, named, float(alphas[np.argmin(mean)]), len(weights), exact)


def _penalties(whole: Objective, count: int) -> np.ndarray:
    """Return penalties from one that leaves next to nothing of any coefficient, to one that no column notices.

    Here and below, a problem comes with the penalty of alpha 1.
    """
    problem, unit = whole.problem, _elastic_net(whole.problem)
    held = (unit.l1 > 0) | (unit.l2 > 0)
    if not held.any():
        raise InputError("--alpha cv has no coefficient to penalise: every feature is constant.")
    unpenalised = replace(whole, problem=_at_strength(problem, 0))
    null = unpenalised.at(problem.start * ~held)
    pull = np.abs((null if np.isfinite(null.loss) else unpenalised.at(problem.start)).gradient[held])
    curvature = np.diagonal(problem.space.square(problem.null_square))[held] * problem.scale
    l1, l2 = unit.l1[held], unit.l2[held]
    ends = []
    if l1.all() and pull.any():
        spread = np.sqrt(curvature)
        ends.append([(pull / l1).max(), L1_END * (pull / spread).max() * (spread / l1).min()])
    if l2.all():
        ends.append([L2_START * (curvature / l2).max(), L2_END * (curvature / l2).min()])
    first, last = np.min(ends or [[1, L1_END]], axis=0)
    return np.geomspace(first, last, count)


def _at_strength(problem: Problem, alpha: float) -> Problem:
    return replace(problem, penalty=_elastic_net(problem).times(alpha))


def _elastic_net(problem: Problem) -> ElasticNet:
    assert isinstance(problem.penalty, ElasticNet)
    return problem.penalty


def _filled(weights: np.ndarray) -> np.ndarray:
    """Return the folds that have rows. With few rows, or few --holdout-by groups, some have none."""
    folds = np.flatnonzero(weights)
    if len(folds) < 2:
        raise InputError(
            "--alpha cv needs rows in two folds or more. Give more rows or groups, or a number as --alpha."
        )
    return folds


def _search_summaries(problem: Problem, layout: Layout) -> Search:
    """Least squares, exactly: a fold's cross-products give its residuals, and the other folds' give its fit."""
    moments, live, anchor = layout.moments, layout.live, layout.basis.anchor
    folds = _filled(moments["grams"][:, 0, 0])
    grams = moments["grams"][folds] * np.outer(live[:-1], live[:-1])
    residuals = moments.residuals[folds] * live * live[-1]
    alphas = _penalties(Objective(problem, least_squares(layout.gram, anchor, layout.residual)), EXACT_STEPS)
    deviances = []
    for k, (gram, residual) in enumerate(zip(grams, residuals, strict=True)):
        rest, rest_residual = (np.delete(each, k, axis=0).sum(axis=0) for each in (grams, residuals))
        held = least_squares(gram, anchor, residual)
        path = _quadratic_path(problem, rest, rest_residual, anchor, alphas)
        deviances.append([2 * held(problem.space.theta(v), DerivativeRequest()).loss / gram[0, 0] for v in path])
    path = _quadratic_path(problem, layout.gram, layout.residual, anchor, alphas)
    return alphas, path, grams[:, 0, 0], np.array(deviances)


def _quadratic_path(
    problem: Problem, gram: np.ndarray, residual: np.ndarray, anchor: np.ndarray, alphas: np.ndarray
) -> np.ndarray:
    """Return the least-squares parameters at each penalty, from cross-products as `least_squares` takes them."""
    problem, unit = replace(problem, weight=gram[0, 0]), _elastic_net(problem)
    measure = least_squares(gram, anchor, residual)
    if not unit.l1.any():
        pull = problem.space.matrix @ (gram @ anchor + residual[:-1]) * problem.scale
        return _ridge_path(problem.space.square(gram[None]) * problem.scale, pull, unit.l2, alphas)
    path, curvature = [np.zeros(len(unit.l1))], None
    for alpha in alphas:
        own = _at_strength(problem, alpha)
        curvature = Curvature.of(own, gram[None], path[-1]) if curvature is None or unit.l2.any() else curvature
        path.append(path[-1] + replace(curvature, l1=own.penalty.l1).step(Objective(own, measure).at(path[-1])))
    return np.array(path[1:])


def _ridge_path(hessian: np.ndarray, pull: np.ndarray, l2: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """One decomposition makes the Hessian and the penalty both diagonal, for all strengths within 1e4 of its own."""
    groups = np.floor(np.log10(alphas[0] / alphas) / 8)
    path = []
    for group in np.unique(groups):
        own = alphas[groups == group]
        middle = np.sqrt(own[0] * own[-1])
        total, scale = unit_diagonal(hessian + np.diag(middle * l2))
        shares, axes = linalg.eigh(np.diag(middle * l2 / scale**2), total + 1e-13 * np.eye(len(l2)))
        path.append((pull / scale @ axes / (1 + np.outer(own / middle - 1, shares))) @ axes.T / scale)
    return np.vstack(path)


def _search_rows(
    kept: Candidates, problem: Problem, weights: np.ndarray, expansion: Expansion | None, centre: np.ndarray | None
) -> Search:
    """Any other family. Without an `expansion` that is finite, the kept rows stand for the data by themselves."""
    folds, family = _filled(weights), problem.family

    def objective(own: np.ndarray) -> Objective:
        scaled = replace(problem, weight=float(weights[own].sum()))
        if expansion is not None and centre is not None:
            return Objective(scaled, StandIn.of_stages(family, kept, expansion, centre, own.tolist()).measure)
        rows = replace(kept.rows, weight=kept.rows.weights / kept.chances)
        return Objective.over(scaled, InMemory([rows.take(np.flatnonzero(np.isin(np.asarray(rows.fold), own)))]))

    whole, near = objective(folds), None if centre is None else problem.nearest(centre)
    alphas = _penalties(whole, SAMPLED_STEPS)
    deviances = np.empty((len(folds), len(alphas)))
    for k, row in zip(folds, deviances, strict=True):
        held = objective(folds[folds == k]).measure
        for i, v in enumerate(_path(objective(folds[folds != k]), alphas, near)):
            row[i] = 2 * held(problem.space.theta(v), DerivativeRequest()).loss / weights[k]
    return alphas, _path(whole, alphas, near), weights[folds], np.where(deviances >= 0, deviances, np.inf)


def _path(rows: Objective, alphas: np.ndarray, near: np.ndarray | None) -> np.ndarray:
    """Descend from each penalty's solution to the next. A Hessian is kept for as long as two steps are enough.

    Far from the parameters `near`, a stand-in is rough, and a precise minimum of it would be wasted.
    """
    problem, path = rows.problem, [rows.problem.start]
    known = rows.at(path[-1], hessian=True)
    for alpha in alphas:
        objective, square, tol = replace(rows, problem=_at_strength(problem, alpha)), known.sums.information, PATH_TOL
        if near is not None:
            move = problem.space.theta(path[-1] - near)
            tol += FAR_TOL * np.sqrt(abs(np.vdot(move, hessian_times(square, move))) * problem.scale / known.dispersion)
        curvature = Curvature.of(objective.problem, square, path[-1])
        descent = descend(objective, Settings(epochs=MOST_STEPS, tol=tol, confirm=False), path[-1], curvature)
        end = descent.point.v + curvature.step(descent.point) * (descent.status == "converged")
        path.append(end if descent.point.sums.loss >= 0 else path[-1])  # a stand-in may run away along a rare level
        known = known if descent.epochs <= 2 else rows.at(path[-1], hessian=True)
    return np.array(path[1:])
