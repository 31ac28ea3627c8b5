"""Search the sample's and the solver's options, with one survey and one holdout sweep for all the candidates."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError, RunError
from samplegd.fit.crossval import cross_validate
from samplegd.fit.fitting import settings_of
from samplegd.fit.loop import Ending, Position
from samplegd.fit.parametrisation import Parametrisation, parametrise
from samplegd.fit.separation import Separation
from samplegd.fit.solution import conclude
from samplegd.glm.block import InMemory
from samplegd.glm.objective import Objective
from samplegd.glm.sums import DerivativeRequest
from samplegd.model import Model
from samplegd.options import Options
from samplegd.sampling.pca import Components, fewest
from samplegd.sampling.selection import Sample
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import descend
from samplegd.solvers.rules import Settings
from samplegd.survey.memory import LEAST_SAMPLE
from samplegd.survey.study import Study
from samplegd.workflows import holdout, views
from samplegd.workflows.results import Fit, linear_of, raise_unless_done
from samplegd.workflows.search import TUNED, Search
from samplegd.workflows.train import MATCH_ALONE, run, study_for

WARM_UP_ROWS = 64
ROWS_PER_COEFFICIENT = 40  # with fewer, a correction is slow
SHARED = ("rows", "target", "family", "link", "classes", "positive", "features", "left_out", "dropped", "inputs")


@dataclass(frozen=True)
class _Trial:
    """A candidate that a worker has been asked to fit."""

    options: Options
    posed: Parametrisation
    ending: Handle  # its parameters, or None if it failed, and its record


def tune(data: Any, options: Options, runner: Runner, search: Search) -> Fit:
    """Candidates are fitted on their samples alone, since a correction would take them all to the same optimum.

    The model is the best candidate's, corrected against the full data unless `options` say otherwise.
    """
    began = time.perf_counter()
    options = holdout.with_holdout(replace(options, method="sample"), wanted=True)
    if options.holdout == 0:
        raise InputError("tune scores its candidates on held-out rows, so --holdout must be above 0.")
    studied = study_for(data, replace(options, sample_size=_survey_size(options, search)), runner)
    shared, penalties = _Shared(studied, options), None
    if options.alpha == "cv":
        options, penalties = cross_validate(studied, options, shared.sample(options))
    trials = [shared.start(each) for each in search.candidates(options, studied.sample_size)]
    candidates = _scored(studied, trials)
    best = _best(candidates)
    fit = _winner(shared, trials[best], candidates[best]["holdout"])
    if penalties:
        fit.record["cv"] = penalties
    record = {key: fit.record[key] for key in SHARED} | {
        "candidates": candidates,
        "best": best,
        "winner": fit.record,
        "passes": fit.record["passes"] + holdout.held_share(studied) * options.correct,
        "files_read": studied.files_read,
        "seconds": time.perf_counter() - began,
    }
    return Fit(fit.model, record)


def _survey_size(options: Options, search: Search) -> int | None:
    """The largest candidate's size, or the automatic one where the winner's correction may need more rows."""
    largest = max(each.sample_size or 0 for each in search.candidates(options, None))
    enough = largest >= (LEAST_SAMPLE if options.correct else 1)
    return largest if enough else options.sample_size


class _Shared:
    """The PCAs, problems and samples that candidates have in common, each made once."""

    def __init__(self, studied: Study, options: Options) -> None:
        self.studied = studied
        self.guide = self.projection = studied.components(options, levels=False)
        if options.project and studied.layout.moments.keys:
            self.projection = studied.components(options, levels=True)
        self.samples: dict[tuple[int, int], Handle] = {}
        self.problems: dict[int | None, Parametrisation] = {}

    def sample(self, options: Options) -> Handle:
        """Under one cut of the PCA, a smaller sample is part of a larger one."""
        guide, most = _cut(self.guide, options), self.studied.sample_size
        size = min(options.sample_size or most, most)
        if (size, guide.kept) not in self.samples:
            self.samples[size, guide.kept] = self.studied.sample(guide, size, MATCH_ALONE)
        return self.samples[size, guide.kept]

    def start(self, options: Options) -> _Trial:
        studied, projection = self.studied, _cut(self.projection, options)
        kept = projection.kept if options.project else None
        if kept not in self.problems:
            self.problems[kept] = parametrise(studied.layout, studied.family, options, projection)
        posed, sample = self.problems[kept], self.sample(options)
        ending = studied.runner.submit(_candidate, posed, studied.layout, settings_of(options), sample)
        return _Trial(options, posed, ending)


def _cut(components: Components, options: Options) -> Components:
    return replace(components, kept=fewest(components.variances, options.variance))


def _candidate(
    model: Parametrisation, layout: Layout, settings: Settings, sample: Sample
) -> tuple[np.ndarray | None, dict[str, Any]]:
    problem, block = model.problem, Separation.of_levels(model)(sample.block)
    with suppress(RunError):  # so that no candidate's time includes loading compiled code
        few = block.take(np.arange(min(len(block), WARM_UP_ROWS)))
        descend(Objective.over(problem, InMemory([few])), replace(settings, rate=None, epochs=1))
    began = time.perf_counter()
    try:
        descent = descend(Objective.over(problem, InMemory([block])), settings)
    except RunError as error:
        return None, {"error": str(error)}
    if descent.status == "separated":
        return None, {"error": f"The classes of these {len(block):,} rows are perfectly separated. Try --alpha."}
    cost = {"seconds": time.perf_counter() - began, "epochs": descent.epochs, "sample_rows": len(block)}
    ending = Ending.at(Position.first(model, layout.basis, descent.point, DerivativeRequest()), descent.status)
    v = descent.point.v if model.absent is None else conclude(ending, layout, InMemory([sample.block]), False).point.v
    return v, cost | {"status": descent.status}


def _scored(studied: Study, trials: Sequence[_Trial]) -> list[dict[str, Any]]:
    records, fitted, models = [], [], []
    for trial in trials:
        v, record = studied.runner.fetch(trial.ending)
        records.append({"options": {name: getattr(trial.options, name) for name in TUNED}, **record})
        if v is not None:
            records[-1]["columns"] = trial.posed.free.shape[1] - trial.options.intercept
            fitted.append(records[-1])
            models.append(_model(studied, trial, v))
    if not models:
        raise RunError(f"Every candidate failed. The first: {records[0]['error']}")
    for record, metrics in zip(fitted, holdout.score(studied, models), strict=True):
        record["holdout"] = metrics
    return records


def _model(studied: Study, trial: _Trial, v: np.ndarray) -> Model:
    """All that scoring needs, without a coefficient table."""
    options, classes = trial.options, studied.encoding.classes
    linear = linear_of(studied, trial.posed.coefficients(v))
    target = studied.source.columns[str(options.target)]
    return Model.fitted(studied.family, linear, target, classes, options.offset, options.exposure, {})


def _best(candidates: Sequence[dict[str, Any]]) -> int:
    """The lowest holdout deviance. Cost does not break ties, so that the same seed gives the same model."""
    scores = {i: each["holdout"]["deviance"] for i, each in enumerate(candidates) if "holdout" in each}
    return min(scores, key=lambda i: np.nan_to_num(scores[i], nan=np.inf))


def _winner(shared: _Shared, trial: _Trial, metrics: dict[str, float]) -> Fit:
    """Any sample is corrected to the same optimum, but a very small one would take many passes to get there."""
    studied, options = shared.studied, trial.options
    small = (options.sample_size or np.inf) < ROWS_PER_COEFFICIENT * len(trial.posed.problem.start)
    if small and options.correct and not studied.family.least_squares:
        options = replace(options, sample_size=None)
    fit = run(studied, options, shared.sample(options)).fit
    if options.correct:
        metrics = holdout.score(studied, [raise_unless_done(fit, options).model])[0] or metrics
    fit.record["holdout"] = metrics
    fit.record["views"] = views.overview(studied)
    fit.record["passes"] += holdout.held_share(studied)
    return fit
