"""Fit one model to a study: the user's solver descends, the loop finishes, and the result is put in users' terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from samplegd.engine.runner import Handle
from samplegd.fit import correction, separation, staged
from samplegd.fit.loop import Correction, Ending, Position, Reader, Stopping, minimise
from samplegd.fit.null import NullModel
from samplegd.fit.parametrisation import Parametrisation
from samplegd.fit.separation import Separation
from samplegd.fit.start import OnSample, Start, WarmStart, on_full_data
from samplegd.glm import inference
from samplegd.glm.block import Block
from samplegd.glm.covariance import Covariance
from samplegd.glm.curvature import Curvature
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import Sums
from samplegd.options import SolverOptions
from samplegd.sampling.selection import Sample
from samplegd.scan.dataset import Partitioned
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import Status
from samplegd.solvers.objective import Measure, Objective, least_squares
from samplegd.solvers.rules import Settings
from samplegd.survey.study import Study

SETTLED, SETTLED_IN_MEMORY = 2e-3, 1e-7  # the last step's reach; rows in memory are cheap to fit more closely
EXTRA_STEPS = 3


@dataclass(frozen=True)
class Fit:
    """A fitted model in working terms. Arrays over the users' coefficients are (outputs, width)."""

    study: Study
    parametrisation: Parametrisation
    start: Start
    point: Point  # where it ended, with the loss and gradient of all but the separated rows
    curvature: Curvature
    status: Status
    distance: float  # from the full-data optimum
    estimated: bool  # the distance is an upper confidence limit, and no pass has been made at this point
    measured: float | None  # the distance at the last full pass, if there was one
    steps: int  # corrections of the solver's fit
    passes: float  # after the survey
    parameters: int  # those that the rows determine
    df_residual: int
    variances: np.ndarray | None
    covariance: Covariance | None  # of the users' coefficients, flattened
    separated: np.ndarray  # the coefficients that have no finite best value
    separated_rows: int
    on_edge: bool
    null_deviance: float | None
    clusters: Mapping[str, int] = field(default_factory=dict)  # their numbers, if the covariance is clustered

    @property
    def rows(self) -> int:
        return self.parametrisation.problem.rows

    @property
    def deviance(self) -> float:
        return 2 * self.point.sums.loss

    @property
    def dispersion(self) -> float:
        return inference.dispersion(self.study.family, self.point, self.df_residual)

    @property
    def log_likelihood(self) -> float | None:
        problem, constant = self.parametrisation.problem, self.study.layout.moments.likelihood_constant
        return problem.family.log_likelihood(self.deviance, constant, problem.rows, problem.weight)

    @property
    def coefficients(self) -> np.ndarray:
        return self.parametrisation.coefficients(self.point.v)


def fit(
    study: Study, model: Parametrisation, options: SolverOptions, seed: int, robust: bool = False,
    sample: Handle | None = None, warm: WarmStart | None = None,
) -> Fit:  # fmt: skip
    """Fit `model`. Only sums move between processes.

    The user's solver descends on the `sample`, or without one on the full data. The stand-in from the survey's stages
    often takes it from there to the optimum. If not, `minimise` does so with full passes. Last come separated
    coefficients and standard errors.
    """
    problem, layout = model.problem, study.layout
    null = NullModel.of(layout, problem.family, model.intercept, study.plan.needs.columns.has_offsets)
    exact = least_squares(layout.gram, layout.basis.anchor, layout.residual) if problem.family.least_squares else None
    task = _Task(model, options, Settings.of(options, seed), _tolerance(problem, options.tol), robust, null, exact)
    if sample is None:
        start, ending, data = _on_full_data(study, task, warm or WarmStart())
    else:
        study, start, ending, data = _on_sample(study, task, sample)
    return _concluded(study, start, ending, task.reader(data), data, null, robust, options.correct and model.classical)


@dataclass(frozen=True)
class _Task:
    """What is to be fitted, and how."""

    model: Parametrisation
    options: SolverOptions
    settings: Settings
    tol: float
    robust: bool
    null: NullModel
    exact: Measure | None  # the whole loss, for least squares

    def reader(self, data: Partitioned) -> Reader:
        return Reader(data, self.exact, free=bool(self.exact or not data.cost))

    def finish(self, study: Study, start: Start, data: Partitioned, stop: Stopping | None) -> Ending:
        """Go on from `start` to the optimum, or without a rule to `stop` by, only measure how far that is."""
        reader = self.reader(data)
        here = _first_position(study, self.model, start, reader, self.robust and not self.exact, stop is not None)
        return minimise(reader, here, stop) if stop else Ending.at(reader.checked(here), start.descent.status)


def _on_full_data(study: Study, task: _Task, warm: WarmStart) -> tuple[Start, Ending, Partitioned]:
    """Every epoch is a pass. The loop only checks the solver's end for separation."""
    problem, data, settings = task.model.problem, study.dataset(cache=True), replace(task.settings, tol=task.tol)
    request = DerivativeRequest(information=True, meat=task.robust, null=task.null.guess(None))
    full = Objective.over(problem, data.viewed(Separation.of_levels(task.model)), request)
    if task.exact and warm.solve:
        full = Objective(problem, task.exact)
    elif task.exact:
        full = replace(full, measure=partial(_with_hessian, full.measure, problem.gram))
    start = on_full_data(full, settings, warm)
    arrived = start.descent.status in ("converged", None if settings.rate else "stalled")
    return start, task.finish(study, start, data, Stopping(task.tol) if arrived else None), data


def _on_sample(study: Study, task: _Task, sample: Handle) -> tuple[Study, Start, Ending, Partitioned]:
    """Also returns the study, since some of its stages may have been read again."""
    model, options, runner, levels = task.model, task.options, study.runner, Separation.of_levels(task.model)
    descend = OnSample(model.problem, levels, task.settings, options.correct, task.null).descend_on_sample
    start, ending = runner.fetch(runner.submit(descend, sample)), None
    if whole := start.sample.matched == "all":
        data = Partitioned.held(runner, [runner.submit(_blocks, sample)])
    else:
        data = replace(study.dataset(), setting_aside=None if model.absent is None else levels.rows)
    if task.exact:
        stop = Stopping(task.tol, settled=0, extra_steps=1)
    elif whole:
        stop = Stopping(task.tol, SETTLED_IN_MEMORY, EXTRA_STEPS)
    else:
        study, start, ending = staged.conclude(study, model, start, task.tol, options.correct)
        ending = None if options.verify or task.robust else ending
        stop = Stopping(task.tol, SETTLED, EXTRA_STEPS, partial(_ask_sample, study), options.verify)
    ending = ending or task.finish(study, start, data, stop if options.correct else None)
    if options.verify and task.exact:  # from the rows themselves, and not from the survey's sums of them
        ending = Ending.at(Reader(data).at(ending.position.point.v, ending.position), ending.status, ending.steps)
    return study, start, ending, data


def _tolerance(problem: Problem, tol: float) -> float:
    """The distance takes weights at mean 1, but large ones shrink the reported errors, so they tighten the stop."""
    return float(tol / np.sqrt(np.clip(1 / problem.scale, 1, 1e4) if problem.family.fixed_dispersion else 1))


def _with_hessian(measure: Measure, gram: np.ndarray, theta: np.ndarray, request: DerivativeRequest) -> Sums:
    """In least squares on the full data every gradient is a real pass, but the survey has the Hessian already."""
    return replace(measure(theta, DerivativeRequest()), squares={"hessian": gram[None]})


def _blocks(sample: Sample) -> list[Block]:
    return [sample.block]


def _ask_sample(study: Study, *question: Any) -> Correction:
    return study.runner.fetch(study.with_candidates(correction.correct, *question))


def _first_position(
    study: Study, model: Parametrisation, start: Start, reader: Reader, meat: bool, may_move: bool
) -> Position:
    """Return the full data's sums at `start`. A sample whose fit is clearly worse than a constant is no start."""
    problem, descent = model.problem, start.descent
    here = Position.first(model, study.layout.basis, start.point or descent.point, replace(start.request, meat=meat))
    if start.point is None:
        here = reader.at(start.v, here)
        if may_move and not here.point.loss <= 1.2 * descent.history[0].loss * problem.rows:
            here = reader.at(problem.start, here)
    return here


def _rounding(layout: Layout, model: Parametrisation, point: Point) -> float:
    """Return the distance that writing the coefficients in users' units can add, where their terms nearly cancel."""
    in_eta = (np.abs(model.problem.space.theta(point.v)) @ layout.noise[:-1]).max()
    return float(in_eta * np.sqrt(point.sums.information[:, 0, 0].sum() * model.problem.scale / point.dispersion))


def _concluded(
    study: Study, start: Start, ending: Ending, reader: Reader, data: Partitioned, null_model: NullModel, robust: bool,
    classical: bool,
) -> Fit:  # fmt: skip
    """Give separated coefficients finite values, and the others their variances if the fit is `classical`."""
    here, layout = ending.position, study.layout
    model, null_deviance = here.coordinates.model, null_model.deviance(here.request.null, here.point.sums.null, data)
    if robust and ("meat" not in here.point.sums.squares or here.request.convex):
        here = reader.at(here.point.v, here.requesting(meat=True, convex=False, float32=False))
    problem, point, on_edge = here.problem, here.point, bool(len(here.edge)) and here.on_edge
    separated, v, rows, nullity = np.zeros((len(model.free), layout.moments.width), bool), point.v, 0, 0
    if len(here.null) and not on_edge and ending.status != "stalled":
        only_levels = not (here.separation.steps or here.has_vanished)
        candidates = (only_levels and data.set_aside) or data
        v, rows = separation.finite_effects(layout, model, candidates, v, here.null, point.dispersion)
        separated, nullity = separation.separated_features(layout, model, here.null), len(here.null)
    if ending.status == "separated":
        separated |= separation.main_features(layout, model, v)
    df, variances = problem.rows - rows * (problem.family.outputs == 1) - len(v) + nullity, None
    covariance = None
    if classical and ending.status == "converged" and not on_edge:
        covariance = inference.covariance(problem, point, here.pins, here.null.directions, model.to_user, df)
        variances = covariance.variances.reshape(separated.shape)
        variances[separated | (abs(model.to_user).sum(axis=1) == 0).reshape(separated.shape)] = np.nan
    sums = replace(point.sums, gradient=point.sums.gradient[:, here.coordinates.original], squares={}, null=None)
    return Fit(
        study=study,
        parametrisation=model,
        start=start,
        point=replace(point, v=v, sums=sums),
        curvature=here.curvature,
        status=ending.status,
        distance=float(ending.distance + (_rounding(layout, model, point) if ending.estimated else 0)),
        estimated=ending.estimated,
        measured=ending.measured,
        steps=ending.steps + start.corrected,
        passes=data.passes,
        parameters=len(v) - nullity,
        df_residual=df,
        variances=variances,
        covariance=covariance,
        separated=separated,
        separated_rows=rows,
        on_edge=on_edge,
        null_deviance=null_deviance,
    )
