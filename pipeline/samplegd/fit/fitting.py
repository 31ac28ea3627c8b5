"""The two arms: descend on the sample and correct, or descend on the full data. Both end in the same loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from samplegd.engine.runner import Handle
from samplegd.fit import correction
from samplegd.fit.correction import Correction, Question
from samplegd.fit.loop import Ending, Goal, Position, Reader, minimise
from samplegd.fit.null import NullModel
from samplegd.fit.parametrisation import Parametrisation
from samplegd.fit.separation import Separation
from samplegd.fit.solution import Solution, conclude
from samplegd.glm.block import Block, Dataset, InMemory
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.linalg import Factor
from samplegd.glm.objective import Objective, Point, Problem
from samplegd.glm.sums import DerivativeRequest, Measure, Sums, measure_gram
from samplegd.options import STOCHASTIC, Options
from samplegd.sampling.selection import Sample
from samplegd.scan.dataset import Partitioned
from samplegd.solvers.driver import Descent, Epoch, descend
from samplegd.solvers.rules import Settings
from samplegd.state import descents
from samplegd.survey.study import Study

EPOCHS_BEFORE_CORRECTION = 200
NOISE_LEFT, NOISE_LEFT_TO_MEASURE = 0.5, 0.02  # the most that a correction from the pilot may leave
SETTLED, SETTLED_IF_FREE = 2e-3, 1e-7  # rows that are all in memory are cheap to fit more closely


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


def fit_full(study: Study, model: Parametrisation, options: Options) -> Outcome:
    return _once(study, model.problem, options, partial(_fit_full, study, model, options))


def fit_sample(study: Study, model: Parametrisation, options: Options, sample: Handle) -> Outcome:
    """The sample stays with the worker that picked it."""
    return _once(study, model.problem, options, partial(_fit_sample, study, model, options, sample))


def _once(study: Study, problem: Problem, options: Options, fit: Callable[[], Outcome]) -> Outcome:
    """With --state, the same rows and options are not fitted twice."""
    memo = study.memo
    if memo is None:
        return fit()
    key = memo.key(options)
    outcome = memo.recall("fit", key, (Outcome, Solution, Descent, Epoch, Point, Sums, Curvature, Factor))
    will_score = study.encoding.rows.holds_out and not (outcome and memo.recall("holdout", memo.key(study.options)))
    if outcome is None:
        outcome = fit()
        memo.keep("fit", key, replace(outcome, passes=0.0))
        if outcome.solution.status == "converged":
            descents.keep_optimum(memo, problem, study.layout.moments, outcome.solution.point)
    memo.swept |= bool(outcome.passes or will_score)
    return outcome


def _exact(study: Study) -> Measure | None:
    layout = study.layout
    return measure_gram(layout.gram, layout.basis.anchor, layout.residual) if study.family.least_squares else None


def _concluded(
    study: Study, options: Options, ending: Ending, reader: Reader, null: NullModel, separated: Dataset | None = None
) -> tuple[Solution, float | None]:
    here = ending.position
    if options.robust and ("meat" not in here.point.sums.squares or here.request.convex):
        request = replace(here.request, meat=True, convex=False, float32=False)
        ending = replace(ending, position=reader.at(here.point.v, replace(here, request=request)))
    classical = options.correct and not (options.penalised or options.project)
    rows = separated if separated and not (here.separation.steps or here.has_vanished) else reader.data
    return conclude(ending, study.layout, rows, classical), null.deviance(here.point, reader.data)


def _fit_full(study: Study, model: Parametrisation, options: Options) -> Outcome:
    problem, data, exact = model.problem, study.dataset(cache=True), _exact(study)
    null = NullModel.of(study.layout, problem.family, options)
    request = DerivativeRequest(information=True, meat=options.robust, null=null.guess(None))
    full = Objective.over(problem, data.viewed(Separation.of_levels(model)), request)
    if exact and not options.robust:
        full = replace(full, measure=partial(_with_known_hessian, full.measure, problem.gram))
    settings = replace(settings_of(options), tol=_tolerance(problem, options))
    if study.memo:
        descent = descents.continued(study.memo, study.memo.key(options), full, settings, study.layout.moments)
    else:
        descent = descend(full, settings)
    reader, here = Reader(data, exact), Position.first(model, study.layout.basis, descent.point, request)
    if descent.status == "converged" or (descent.status == "stalled" and not settings.rate):
        ending = minimise(reader, here, Goal(settings.tol))
    else:
        ending = Ending.at(reader.checked(here), descent.status)
    solution, deviance = _concluded(study, options, ending, reader, null)
    return Outcome(solution, descent, data.passes, deviance)


def _with_known_hessian(measure: Measure, gram: np.ndarray, theta: np.ndarray, request: DerivativeRequest) -> Sums:
    """Every gradient is a real pass, but none need gather what the survey already has."""
    return replace(measure(theta, DerivativeRequest()), squares={"hessian": gram[None]})


def _fit_sample(study: Study, model: Parametrisation, options: Options, sample: Handle) -> Outcome:
    problem, runner, layout, exact = model.problem, study.runner, study.layout, _exact(study)
    null = NullModel.of(layout, problem.family, options)
    anchor = study.anchor if model.absent is None else None  # a pilot knows nothing of separated levels
    last = descents.last_optimum(study.memo, problem, layout.moments) if study.memo else None
    task = _OnSample(problem, Separation.of_levels(model), options, anchor, null, last.v if last else None)
    first = runner.fetch(runner.submit(_descend_on_sample, task, sample))
    whole = first.sample["matched"] == "all"
    data = replace(study.dataset(), setting_aside=None if model.absent is None else Separation.of_levels(model).rows)
    data = Partitioned.held(runner, [runner.submit(_blocks, sample)]) if whole else data
    reader = Reader(data, exact, free=bool(whole or exact))
    request = replace(first.request, meat=options.robust and not exact)
    here = Position.first(model, study.layout.basis, first.estimate or first.descent.point, request)
    if first.estimate:
        ending = Ending(here, first.descent.status, first.distance, first.distance)
    elif not options.correct:
        ending = Ending.at(reader.checked(reader.at(first.start, here)), first.descent.status)
    else:
        here = reader.at(first.start, here)
        if not here.point.loss <= 1.2 * first.null_loss:  # so small a sample is no place to start
            here = reader.at(problem.start, here)
        goal = Goal(
            _tolerance(problem, options), 0 if exact else SETTLED_IF_FREE if whole else SETTLED, 1 if exact else 3
        )
        ending = minimise(reader, here, goal, None if reader.free else partial(_ask, study, sample))
        ending = replace(ending, steps=ending.steps + first.corrected)
    solution, deviance = _concluded(study, options, ending, reader, null, data.set_aside)
    return Outcome(solution, first.descent, data.passes, deviance, first.sample)


def _blocks(sample: Sample) -> list[Block]:
    return [sample.block]


def _ask(study: Study, sample: Handle, question: Question) -> Correction:
    return study.runner.fetch(study.runner.submit(_correct_on_sample, question, sample))


def _correct_on_sample(question: Question, sample: Sample) -> Correction:
    return correction.correct(question, sample.block, sample.chances)


def _tolerance(problem: Problem, options: Options) -> float:
    """The distance takes weights at mean 1, but large ones shrink the reported errors, so they tighten the stop."""
    shrink = np.clip(1 / problem.scale, 1, 1e4) if problem.family.fixed_dispersion else 1
    return float(options.tol / np.sqrt(shrink))


@dataclass(frozen=True)
class _OnSample:
    problem: Problem
    separation: Separation
    options: Options
    anchor: tuple[np.ndarray, Sums] | None
    null: NullModel
    last: np.ndarray | None  # the last run's optimum


@dataclass(frozen=True)
class _First:
    """What the sample's worker can do without another pass."""

    descent: Descent
    sample: dict[str, object]
    request: DerivativeRequest
    start: np.ndarray  # where the first full pass should look
    null_loss: float  # as the sample estimates it
    corrected: bool = False  # `start` is the result of a correction
    estimate: Point | None = None  # of the full data's sums at the sample's fit, under --no-correct
    distance: float = np.inf


def _descend_on_sample(task: _OnSample, sample: Sample) -> _First:
    problem, options, block = task.problem, task.options, task.separation(sample.block)
    request = DerivativeRequest(information=True, null=task.null.guess(sample.block))
    own = Objective.over(problem, InMemory([block]))
    # The objective counts in the full data's standard errors. Before a correction, the sample's own are fine enough.
    settings = settings_of(options)
    if options.correct:
        epochs = options.epochs or (None if options.solver in STOCHASTIC else EPOCHS_BEFORE_CORRECTION)
        settings = replace(settings, epochs=epochs, tol=options.tol * np.sqrt(problem.rows / len(block)))
    descent = descend(own, settings)
    first = _First(descent, sample.record(), request, descent.point.v, descent.history[0].loss * problem.rows)
    if problem.family.least_squares or sample.matched == "all":
        return first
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


def _anchored(task: _OnSample, sample: Sample, first: _First) -> _First:
    """Correct by the sums that the survey gathered at the pilot, unless the pilot was too far off to help."""
    assert task.anchor is not None
    problem, options, (theta, sums), v = task.problem, task.options, task.anchor, first.start
    block, there = sample.block, problem.point(v, sums)
    most = NOISE_LEFT if options.correct else NOISE_LEFT_TO_MEASURE
    family, fitted = problem.family, problem.space.theta(v)
    if not (np.isfinite(there.loss) and correction.noise_left(family, block, sample.chances, theta, fitted) < most):
        return first
    curvature = Curvature.at(problem, there)
    float32 = float32_suffices(problem, there, curvature, len(block.dense))
    steady = (
        options.correct or correction.curvature_changes(family, block, theta, fitted - theta)[1] <= correction.STEADY
    )
    if not (options.correct or (steady and float32)):
        return first  # no pass would check the distance, and the pilot's Hessian cannot be trusted to give it
    corrected = correction.corrected_objective(problem, block, theta, sums, float32)
    best = correction.descend_corrected(corrected, v, curvature, options.tol)
    if best is None:
        return first
    if options.correct:
        return replace(first, start=best, request=replace(first.request, float32=float32), corrected=True)
    point = corrected.at(v, hessian=True)
    return replace(first, estimate=point, distance=curvature.norm(v - best) / np.sqrt(point.dispersion))
