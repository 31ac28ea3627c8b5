"""Choose the penalty's strength from a path, by k-fold cross-validation that reads no row again."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from samplegd.engine.runner import Handle
from samplegd.errors import InputError
from samplegd.glm.block import Block, InMemory
from samplegd.glm.linalg import unit_diagonal
from samplegd.glm.objective import Objective, Problem
from samplegd.glm.sums import measure_gram
from samplegd.options import Options
from samplegd.sampling.selection import Sample
from samplegd.solvers.metric import Metric
from samplegd.solvers.rules import advance
from samplegd.summary.layout import Layout
from samplegd.summary.spaces import Posed, pose
from samplegd.workflows.results import user_coefficients
from samplegd.workflows.study import Study

EXACT_STEPS, SAMPLED_STEPS = 100, 50  # penalties on a path, for least squares and for the other families
L1_END = 1e-4  # the last L1 penalty, as a share of the one that zeroes the strongest feature
L2_START, L2_END = 1e3, 1e-5  # the first and last L2 penalties, as multiples of a feature's own curvature
PATH_TOL = 0.02  # in the sample's standard errors
MOST_STEPS = 30  # for one penalty

# The penalties, the whole data's parameters at each, and each fold's weight and its mean deviance at each.
Search = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def cross_validate(study: Study, options: Options, sample: Handle | None) -> tuple[Options, dict[str, Any]]:
    """The options with the best penalty in place of cv, and the search's record. Least squares needs no `sample`."""
    posed = pose(study.layout, study.family, replace(options, alpha=1.0, folds=Options.folds))
    exact, runner = study.family.least_squares, study.runner
    if exact:
        alphas, path, weights, deviances = _search_summaries(posed.problem, study.layout)
    else:
        alphas, path, weights, deviances = runner.fetch(runner.submit(_search_sample, posed.problem, sample))
    with np.errstate(invalid="ignore"):  # a held-out mean outside the family's range has infinite deviance
        mean = np.average(deviances, axis=0, weights=weights)
        error = np.sqrt(np.average((deviances - mean) ** 2, axis=0, weights=weights) / (len(weights) - 1))
    best = float(alphas[np.argmin(mean)])
    record = {
        "alphas": alphas.tolist(),
        "mean_deviance": mean.tolist(),
        "std_error": error.tolist(),
        "path": _named(study, posed, path),
        "best": best,
        "folds": len(weights),
        "exact": exact,
    }
    return replace(options, alpha=best, folds=Options.folds), record


def _named(study: Study, posed: Posed, path: np.ndarray) -> dict[str, list[float]]:
    coefficients = np.stack([user_coefficients(study, posed, v, True) for v in path], axis=-1)
    suffixes = [f" ({label})" for label in study.encoding.classes] if len(coefficients) > 1 else [""]
    return {
        name + suffix: own[j].tolist()
        for suffix, own in zip(suffixes, coefficients, strict=True)
        for j, name in study.layout.names.items()
    }


def _penalties(whole: Objective, count: int) -> np.ndarray:
    """From a penalty that leaves next to nothing of any coefficient, to one that even the smallest column ignores.

    Here and below, a problem comes with the penalty of alpha 1.
    """
    problem, plain = whole.problem, _at_strength(whole.problem, 0)
    held = (problem.l1 > 0) | (problem.l2 > 0)
    if not held.any():
        raise InputError("--alpha cv has no coefficient to penalise: every feature is constant.")
    unpenalised = replace(whole, problem=plain)
    null = unpenalised.at(problem.start * ~held)
    pull = np.abs((null if np.isfinite(null.loss) else unpenalised.at(problem.start)).gradient[held])
    curvature, l1, l2 = np.diagonal(plain.first_hessian())[held], problem.l1[held], problem.l2[held]
    ends = []
    if l1.all() and pull.any():
        spread = np.sqrt(curvature)
        ends.append([(pull / l1).max(), L1_END * (pull / spread).max() * (spread / l1).min()])
    if l2.all():
        ends.append([L2_START * (curvature / l2).max(), L2_END * (curvature / l2).min()])
    first, last = np.min(ends or [[1, L1_END]], axis=0)
    return np.geomspace(first, last, count)


def _at_strength(problem: Problem, alpha: float) -> Problem:
    return replace(problem, l1=alpha * problem.l1, l2=alpha * problem.l2)


def _filled(weights: np.ndarray) -> np.ndarray:
    """The folds that have rows. With few rows, or few --holdout-by groups, some have none."""
    folds = np.flatnonzero(weights)
    if len(folds) < 2:
        raise InputError(
            "--alpha cv needs rows in two folds or more. Give more rows or groups, or a number as --alpha."
        )
    return folds


def _search_summaries(problem: Problem, layout: Layout) -> Search:
    """Least squares, exactly: a fold's cross-products give its residuals, and the other folds' give its fit."""
    target, live = layout.target(), np.diagonal(layout.gram) > 0
    grams = layout.moments.grams * np.outer(live, live)
    grams = grams[_filled(grams[:, 0, 0])]
    alphas = _penalties(Objective(problem, measure_gram(layout.gram, target)), EXACT_STEPS)
    deviances = []
    for k, gram in enumerate(grams):
        path = _quadratic_path(problem, np.delete(grams, k, axis=0).sum(axis=0), target, alphas)
        gaps = (problem.space.basis @ path.T).T - target
        deviances.append(np.maximum((gaps @ gram * gaps).sum(axis=1), 0) / gram[0, 0])
    return alphas, _quadratic_path(problem, layout.gram, target, alphas), grams[:, 0, 0], np.array(deviances)


def _quadratic_path(problem: Problem, gram: np.ndarray, target: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    from samplegd.solvers.lasso import lasso

    gram = gram * (problem.rows / gram[0, 0])
    hessian, pull = problem.space.square(gram[None]), problem.space.matrix @ (gram @ target)
    if not problem.l1.any():
        return _ridge_path(hessian, pull, problem.l2, alphas)
    path = [np.zeros(len(pull))]
    for alpha in alphas:
        matrix = hessian + np.diag(alpha * problem.l2)
        path.append(lasso(matrix, matrix @ path[-1] - pull, alpha * problem.l1, path[-1]))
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


def _search_sample(problem: Problem, sample: Sample) -> Search:
    block = sample.block
    assert block.fold is not None
    weights = np.bincount(block.fold, block.weights)
    folds = _filled(weights)
    alphas = _penalties(Objective.over(problem, InMemory([block])), SAMPLED_STEPS)
    deviances = np.empty((len(folds), len(alphas)))
    for k, row in zip(folds, deviances, strict=True):
        held = block.take(np.flatnonzero(block.fold == k))
        for i, v in enumerate(_path(problem, block.take(np.flatnonzero(block.fold != k)), alphas)):
            row[i] = 2 * problem.family.terms(held.y, held.eta(problem.space.theta(v)), held.weights).loss / weights[k]
    return alphas, _path(problem, block, alphas), weights[folds], np.where(np.isnan(deviances), np.inf, deviances)


def _path(problem: Problem, block: Block, alphas: np.ndarray) -> np.ndarray:
    """Newton steps from each solution to the next. A Hessian is kept for as long as two steps are enough."""
    problem = replace(problem, weight=float(block.weights.sum()))
    rows, tol = Objective.over(problem, InMemory([block])), PATH_TOL * np.sqrt(problem.rows / len(block))
    point = rows.at(problem.start, hessian=True)
    square, path = point.sums.squares["hessian"], []
    for alpha in alphas:
        objective = replace(rows, problem=_at_strength(problem, alpha))
        point = objective.problem.point(point.v, point.sums)
        metric = Metric(objective.problem.hessian(square), objective.problem.l1)
        for taken in range(MOST_STEPS):
            step = metric.step(point)
            done = metric.norm(step) <= tol * np.sqrt(point.dispersion)
            if done or not (new := advance(objective, point, step, fixed=False, hessian=taken >= 2)):
                break
            point = new
            if point.curved:
                square, metric = point.sums.squares["hessian"], Metric.at(objective.problem, point)
        path.append(point.v + step * done)
    return np.array(path)
