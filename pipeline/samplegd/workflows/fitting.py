"""The two arms: descend on the sample and correct, or descend on the full data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from samplegd.engine.runner import Handle
from samplegd.glm.block import Block, InMemory
from samplegd.glm.objective import Objective, Point, Problem
from samplegd.glm.sums import Measure, Sums, Wants, measure_gram
from samplegd.options import STOCHASTIC, Options
from samplegd.sampling.selection import Sample
from samplegd.solvers import correction
from samplegd.solvers.correction import Advice, Solution
from samplegd.solvers.driver import Descent, Epoch, descend
from samplegd.solvers.fading import past_outliers
from samplegd.solvers.metric import Metric
from samplegd.solvers.rules import Settings
from samplegd.state import descents
from samplegd.summary.null import NullModel
from samplegd.workflows.study import Study

EPOCHS_BEFORE_CORRECTION = 200
NOISE_LEFT, NOISE_LEFT_TO_MEASURE = 0.5, 0.02  # the most that a correction from the pilot may leave
WHOLE_TOL = 1e-7  # rows that are all in memory are cheap to fit this closely


@dataclass(frozen=True)
class Outcome:
    solution: Solution
    descent: Descent  # by the user's solver: on the sample, or on the full data
    passes: float  # after the survey
    null_deviance: float | None
    sample: dict[str, object] | None = None


def settings_of(options: Options) -> Settings:
    return Settings(
        options.solver, options.learning_rate, options.epochs, options.batch_size, options.tol, options.seed
    )


def fit_full(study: Study, problem: Problem, options: Options) -> Outcome:
    return _once(study, problem, options, partial(_fit_full, study, problem, options))


def fit_sample(study: Study, problem: Problem, options: Options, sample: Handle) -> Outcome:
    """Only sums and coefficients come to the client. The sample stays with the worker that picked it."""
    return _once(study, problem, options, partial(_fit_sample, study, problem, options, sample))


def _once(study: Study, problem: Problem, options: Options, fit: Callable[[], Outcome]) -> Outcome:
    """With --state, the same rows and options are not fitted twice."""
    memo = study.memo
    if memo is None:
        return fit()
    key = memo.key(options)
    outcome = memo.recall("fit", key, (Outcome, Solution, Descent, Epoch, Point, Sums))
    will_score = study.encoding.rows.holds_out and not (outcome and memo.recall("holdout", memo.key(study.options)))
    if outcome is None:
        outcome = fit()
        memo.keep("fit", key, replace(outcome, passes=0.0))
        if outcome.solution.status == "converged":
            descents.keep_optimum(memo, problem, study.layout.moments, outcome.solution.point)
    memo.swept |= bool(outcome.passes or will_score)
    return outcome


def _fit_full(study: Study, problem: Problem, options: Options) -> Outcome:
    data = study.dataset(cache=True)
    null = NullModel.of(study.layout, problem.family, options)
    full = Objective.over(problem, data, Wants(information=True, meat=options.robust, null=null.guess(None)))
    if problem.family.least_squares and not options.robust:
        full = replace(full, measure=partial(_with_known_hessian, full.measure, problem.gram))
    settings = replace(settings_of(options), tol=_tolerance(problem, options))
    if study.memo:
        descent = descents.continued(study.memo, study.memo.key(options), full, settings, study.layout.moments)
    else:
        descent = descend(full, settings)
    descent = past_outliers(full, settings, descent)
    solution = Solution(descent.point, descent.distance, descent.distance, descent.status)
    deviance = null.deviance(descent.point, full)
    return Outcome(solution, descent, data.passes, deviance)


def _with_known_hessian(measure: Measure, gram: np.ndarray, theta: np.ndarray, wants: Wants) -> Sums:
    """Every gradient is a real pass, but none need gather what the survey already has."""
    return replace(measure(theta, Wants()), squares={"hessian": gram[None]})


def _fit_sample(study: Study, problem: Problem, options: Options, sample: Handle) -> Outcome:
    runner, layout, data = study.runner, study.layout, study.dataset()
    null = NullModel.of(layout, problem.family, options)
    anchor = None if problem.space.frozen else study.anchor  # a pilot knows nothing of separated levels
    last = descents.last_optimum(study.memo, problem, layout.moments) if study.memo else None
    task = _OnSample(problem, options, layout.target(), anchor, null, last.v if last else None)
    first = runner.fetch(runner.submit(_descend_on_sample, task, sample))
    full = Objective.over(problem, data, first.wants)
    solution = first.solution or _finish(first, full, options, partial(_advise, study, sample, problem, options))
    if options.robust and "meat" not in solution.point.sums.squares:
        solution = replace(solution, point=full.at(solution.point.v, hessian=True))
    deviance = first.null_deviance if first.solution else null.deviance(solution.point, full)
    return Outcome(solution, first.descent, data.passes, deviance, first.sample)


def _finish(first: "_First", full: Objective, options: Options, advise: partial[Advice]) -> Solution:
    if options.correct:
        solution = correction.correct(full, first.start, advise, _tolerance(full.problem, options), first.null_loss)
        return replace(solution, corrections=solution.corrections + first.corrected)
    return _uncorrected(full, first.descent)


def _uncorrected(full: Objective, descent: Descent) -> Solution:
    point = full.at(descent.point.v, hessian=True)
    distance = Metric.at(full.problem, point).distance(point)
    return Solution(point, distance, distance, descent.status)


def _advise(study: Study, sample: Handle, problem: Problem, options: Options, point: Point, wants: Wants) -> Advice:
    tol = _tolerance(problem, options)
    return study.runner.fetch(study.runner.submit(_correct_on_sample, sample, problem, tol, point, wants))


def _correct_on_sample(sample: Sample, problem: Problem, tol: float, point: Point, wants: Wants) -> Advice:
    return correction.advise(problem, sample.block, tol, point, wants)


def _tolerance(problem: Problem, options: Options) -> float:
    """The distance takes weights at mean 1, but large ones shrink the reported errors, so they tighten the stop."""
    shrink = np.clip(1 / problem.scale, 1, 1e4) if problem.family.fixed_dispersion else 1
    return float(options.tol / np.sqrt(shrink))


@dataclass(frozen=True)
class _OnSample:
    problem: Problem
    options: Options
    target: np.ndarray
    anchor: tuple[np.ndarray, Sums] | None
    null: NullModel
    last: np.ndarray | None  # the last run's optimum


@dataclass(frozen=True)
class _First:
    """What the sample's worker can do without another pass."""

    descent: Descent
    sample: dict[str, object]
    wants: Wants
    start: np.ndarray  # where the first full pass should look
    null_loss: float  # as the sample estimates it
    solution: Solution | None = None
    null_deviance: float | None = None
    corrected: bool = False  # `start` is the result of a correction


def _descend_on_sample(task: _OnSample, sample: Sample) -> _First:
    problem, options, block = task.problem, task.options, sample.block
    wants = Wants(information=True, meat=options.robust, null=task.null.guess(block))
    own = Objective.over(problem, InMemory([block]))
    # The objective counts in the full data's standard errors. Before a correction, the sample's own are fine enough.
    settings = settings_of(options)
    if options.correct:
        epochs = options.epochs or (None if options.solver in STOCHASTIC else EPOCHS_BEFORE_CORRECTION)
        settings = replace(settings, epochs=epochs, tol=options.tol * np.sqrt(problem.rows / len(block)))
    descent = descend(own, settings)
    first = _First(descent, sample.record(), wants, descent.point.v, descent.history[0].loss * problem.rows)
    if problem.family.least_squares or sample.matched == "all":
        exact = Objective(problem, measure_gram(problem.gram, task.target)) if problem.family.least_squares else own
        exact = replace(exact, wants=wants)
        solution = _solve_here(exact, block, descent, options)
        return replace(first, solution=solution, null_deviance=task.null.deviance(solution.point, exact))
    if options.correct:
        first = replace(first, start=correction.without_runaways(problem, descent.point))
    if task.anchor:
        return _anchored(task, sample, first)
    if task.last is not None and options.correct and _plausible(own.at(task.last), descent.point, problem, len(block)):
        return replace(first, start=task.last)
    return first


def _plausible(point: Point, best: Point, problem: Problem, size: int) -> bool:
    """Whether `point` is about as good on a sample of this size as the full data's optimum would be."""
    noise = max(best.sums.pearson * problem.scale / problem.rows, best.dispersion) * problem.rows / size
    return point.loss - best.loss <= noise * (len(point.v) + 5)


def _solve_here(exact: Objective, block: Block, descent: Descent, options: Options) -> Solution:
    """The full objective is at hand: in the survey's cross-products, or because the sample is all the rows."""
    problem, start = exact.problem, descent.point.v
    if not options.correct:
        return _uncorrected(exact, descent)
    if problem.family.least_squares:
        solution = correction.solve_quadratic(exact, start)
    else:
        tol = min(options.tol, WHOLE_TOL)
        solution = correction.correct(exact, start, partial(correction.advise, problem, block, tol), tol, np.inf)
    if solution.status == "separated":
        return solution
    return replace(solution, status="converged" if solution.distance <= options.tol else "stalled")


def _anchored(task: _OnSample, sample: Sample, first: _First) -> _First:
    """Correct by the sums that the survey gathered at the pilot, unless the pilot was too far off to help."""
    assert task.anchor is not None
    problem, options, (theta, sums), v = task.problem, task.options, task.anchor, first.start
    block, there = sample.block, problem.point(v, sums)
    most = NOISE_LEFT if options.correct else NOISE_LEFT_TO_MEASURE
    family, fitted = problem.family, problem.space.theta(v)
    if not (np.isfinite(there.loss) and correction.noise_left(family, block, sample.chances, theta, fitted) < most):
        return first
    if not (options.correct or correction.curvature_change(family, block, theta, fitted, sums)[1] <= correction.STEADY):
        return first  # no pass would check the distance, and the pilot's Hessian is too unlike this point's to give it
    metric = Metric.at(problem, there)
    best = correction.descend_corrected(problem, block, theta, sums, v, metric, options.tol)
    if best is None:
        return first
    if options.correct:
        single = correction.single_suffices(sums, len(block.dense))
        return replace(first, start=best, wants=replace(first.wants, single=single), corrected=True)
    point = correction.corrected_objective(problem, block, theta, sums).at(v, hessian=True)
    distance = metric.norm(v - best) / np.sqrt(point.dispersion)
    return replace(first, solution=Solution(point, distance, distance, first.descent.status))
