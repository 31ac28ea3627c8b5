"""Search the sample's and the solver's options, with one survey and one holdout sweep for all the candidates."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError, RunError
from samplegd.fit.crossval import CrossValidation, cross_validate
from samplegd.fit.loop import Position
from samplegd.fit.parametrisation import Parametrisation, parametrise
from samplegd.fit.separation import Separation, finite_effects
from samplegd.model import Model
from samplegd.options import ModelOptions, Options, SamplingOptions, SolverOptions
from samplegd.result import Inline, Omissible, Record, Result, Unrecorded
from samplegd.sampling.pca import Components, fewest
from samplegd.sampling.selection import Sample
from samplegd.scan.dataset import InMemory
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings
from samplegd.survey.memory import LEAST_SAMPLE
from samplegd.survey.study import Cost, Study
from samplegd.workflows import holdout, views
from samplegd.workflows.results import Method, Trained, model_of, raise_unless_done, shared_facts
from samplegd.workflows.search import TUNED, Search
from samplegd.workflows.studying import MATCH_ALONE, refuse_groupings, study_to_fit
from samplegd.workflows.train import run

WARM_UP_ROWS = 64


@dataclass(frozen=True)
class Candidate:
    """One set of options, fitted on its sample alone. It has either an `error` or all the rest."""

    options: Mapping[str, Any]
    v: Unrecorded[np.ndarray | None]
    error: Omissible[str] = None
    seconds: Omissible[float] = None
    epochs: Omissible[int] = None
    sample_rows: Omissible[int] = None
    status: Omissible[str] = None
    columns: Omissible[int] = None
    holdout: Omissible[Mapping[str, float]] = None


@dataclass(frozen=True)
class Tuned(Result):
    """The result of `tune`. `best` is the winner's place among the candidates."""

    model: Unrecorded[Model]
    shared: Inline[Record]
    candidates: list[Candidate]
    best: int
    winner: Trained
    cost: Inline[Cost]


def tune(data: Any, options: Options, runner: Runner, search: Search) -> Tuned:
    """Candidates are fitted on their samples alone, since a correction would take them all to the same optimum.

    The best has the lowest holdout deviance; cost does not break ties, so that the same seed gives the same model. It
    is then corrected against the full data, unless `options` say otherwise.
    """
    began = time.perf_counter()
    refuse_groupings("tune", options)
    options = holdout.with_holdout(replace(options, method="sample"), wanted=True)
    if options.holdout == 0:
        raise InputError("tune scores its candidates on held-out rows, so --holdout must be above 0.")
    study = study_to_fit(data, replace(options, sample_size=_survey_size(options, search)), runner)
    shared, cv = _Shared(study, options), None
    if options.alpha == "cv":
        study, cv = cross_validate(study, options.part(ModelOptions), shared.sample(options))
        shared.study = study
        options = replace(options, alpha=cv.best, folds=Options.folds)
    trials = list(search.candidates(options, study.sample_size))
    candidates = _scored(shared, trials)
    scores = {i: each.holdout["deviance"] for i, each in enumerate(candidates) if each.holdout}
    best = min(scores, key=lambda i: np.nan_to_num(scores[i], nan=np.inf))
    winner = _winner(shared, trials[best], candidates[best], cv)
    spent = holdout.with_scoring(winner.cost, study) if options.correct else winner.cost
    cost = Cost(spent.passes, spent.files_read, time.perf_counter() - began)
    return Tuned(winner.model, shared_facts(winner, "inputs"), candidates, best, winner, cost)


def _survey_size(options: Options, search: Search) -> int | None:
    """Return the largest candidate's sample size, unless the winner's correction may need more rows."""
    largest = max(each.sample_size or 0 for each in search.candidates(options, None))
    return largest if largest >= (LEAST_SAMPLE if options.correct else 1) else options.sample_size


class _Shared:
    """The PCAs, models and samples that candidates have in common, each made once."""

    def __init__(self, study: Study, options: Options) -> None:
        self.study, sampling = study, options.part(SamplingOptions)
        self.guide = self.projection = study.components(sampling, levels=False)
        if options.project and study.layout.moments.keys:
            self.projection = study.components(sampling, levels=True)
        self.samples: dict[tuple[int, int], Handle] = {}
        self.models: dict[int | None, Parametrisation] = {}

    def sample(self, options: Options) -> Handle:
        """Return a candidate's sample. With the same components kept, a smaller sample is part of a larger one."""
        guide, most = _cut(self.guide, options), self.study.sample_size
        size = min(options.sample_size or most, most)
        if (size, guide.kept) not in self.samples:
            self.samples[size, guide.kept] = self.study.sample(guide, size, MATCH_ALONE)
        return self.samples[size, guide.kept]

    def model(self, options: Options) -> Parametrisation:
        study, projection = self.study, _cut(self.projection, options)
        kept = projection.kept if options.project else None
        if kept not in self.models:
            self.models[kept] = parametrise(study.layout, study.family, options.part(ModelOptions), projection)
        return self.models[kept]


def _cut(components: Components, options: Options) -> Components:
    """Return the PCA with as many components kept as `options.variance` asks for."""
    return replace(components, kept=fewest(components.variances, options.variance))


def _scored(shared: _Shared, trials: Sequence[Options]) -> list[Candidate]:
    """Fit all the candidates at once on the workers, and score those that succeed in one sweep."""
    study, runner = shared.study, shared.study.runner
    handles = [
        runner.submit(_candidate, shared.model(each), study.layout, each, shared.sample(each)) for each in trials
    ]
    candidates: list[Candidate] = list(map(runner.fetch, handles))
    models = {
        i: model_of(study, shared.model(options).coefficients(each.v), options, {})
        for i, (each, options) in enumerate(zip(candidates, trials, strict=True))
        if each.v is not None
    }
    if not models:
        raise RunError(f"Every candidate failed. The first: {candidates[0].error}")
    scores = dict(zip(models, holdout.score(study, list(models.values())), strict=True))
    return [replace(each, holdout=scores.get(i)) for i, each in enumerate(candidates)]


def _candidate(model: Parametrisation, layout: Layout, options: Options, sample: Sample) -> Candidate:
    """Descend on the sample, on its worker."""
    problem, block = model.problem, Separation.of_levels(model)(sample.block)
    settings, tuned = Settings.of(options.part(SolverOptions), options.seed), {n: getattr(options, n) for n in TUNED}
    with suppress(RunError):  # so that no candidate's time includes loading compiled code
        few = block.take(np.arange(min(len(block), WARM_UP_ROWS)))
        descend(Objective.over(problem, InMemory([few])), replace(settings, rate=None, epochs=1))
    began = time.perf_counter()
    try:
        descent = descend(Objective.over(problem, InMemory([block])), settings)
    except RunError as error:
        return Candidate(tuned, None, str(error))
    if descent.status == "separated":
        return Candidate(tuned, None, f"The classes of these {len(block):,} rows are perfectly separated. Try --alpha.")
    seconds, point, v = time.perf_counter() - began, descent.point, descent.point.v
    if model.absent is not None:
        null = Position.first(model, layout.basis, point, DerivativeRequest()).null
        v = finite_effects(layout, model, InMemory([sample.block]), v, null, point.dispersion)[0]
    columns = model.free.shape[1] - options.intercept
    return Candidate(tuned, v, None, seconds, descent.epochs, len(block), descent.status, columns)


def _winner(shared: _Shared, options: Options, candidate: Candidate, cv: CrossValidation | None) -> Trained:
    """Return the best candidate's fit."""
    study, scores = shared.study, candidate.holdout
    fit, result = run(study, options, shared.sample(options))
    if options.correct:
        (scores,) = holdout.score(study, [raise_unless_done(fit, result, options).model])
    assert isinstance(result.method, Method)
    method, cost = replace(result.method, cv=cv), holdout.with_scoring(result.cost, study)
    return replace(result, method=method, cost=cost, holdout=scores, views=views.overview(study))
