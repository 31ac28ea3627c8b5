"""Fit one model."""

import logging
import time
from dataclasses import dataclass
from typing import Any

from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError
from samplegd.fit.crossval import cross_validate
from samplegd.fit.fitting import Outcome, fit_full, fit_sample
from samplegd.fit.parametrisation import Parametrisation, parametrise
from samplegd.options import Options, flag
from samplegd.sampling.pca import Components
from samplegd.survey.study import Study, study
from samplegd.workflows import holdout, views
from samplegd.workflows.results import Fit, raise_unless_done, result

# How closely the sample's moments are matched. A correction makes up for whatever is left.
MATCH_ALONE, MATCH_BEFORE_CORRECTION = 1e-9, 2e-3


@dataclass(frozen=True)
class Run:
    """A fit, with the working objects behind it."""

    study: Study
    posed: Parametrisation
    outcome: Outcome
    fit: Fit


def train(data: Any, options: Options, runner: Runner) -> Fit:
    options = holdout.with_holdout(options, wanted=False)
    _warn_of_idle(options)
    studied = study_for(data, options, runner)
    fit = raise_unless_done(run(studied, options).fit, options)
    began = time.perf_counter()
    (fit.record["holdout"],) = holdout.score(studied, [fit.model])
    fit.record["views"] = views.overview(studied)
    fit.record["passes"] += holdout.held_share(studied)
    fit.record["seconds"] += time.perf_counter() - began
    return fit


def _warn_of_idle(options: Options) -> None:
    """One job file often serves both methods, so this is no error."""
    if options.method == "full" and options.alpha != "cv":
        for name in ("sample_size",) if options.project else ("sample_size", "variance", "scale"):
            if getattr(options, name) != getattr(Options, name):
                logging.getLogger("samplegd").warning("--method full draws no sample, so %s has no effect", flag(name))


def study_for(data: Any, options: Options, runner: Runner) -> Study:
    if options.target is None:
        raise InputError("--target is needed: name the column to predict.")
    sampled = options.method == "sample"
    return study(data, options, runner, sample=sampled or options.alpha == "cv", pilot=sampled)


def run(studied: Study, options: Options, sample: Handle | None = None) -> Run:
    """One fit from a study, whose passes and seconds it is charged for. By default it picks its own sample."""
    began, family = time.perf_counter(), studied.family
    size = min(options.sample_size or studied.sample_size, studied.sample_size)
    guide: Components | None = None
    sampled = options.method == "sample" or (options.alpha == "cv" and not family.least_squares)
    if sampled and sample is None:
        guide = studied.components(options, levels=False, size=size)
        sample = studied.sample(guide, size, MATCH_BEFORE_CORRECTION if options.correct else MATCH_ALONE)
    search = None
    if options.alpha == "cv":
        options, search = cross_validate(studied, options, sample)
    if options.project and (guide is None or studied.layout.moments.keys):
        guide = studied.components(options, levels=True, size=size)
    posed = parametrise(studied.layout, family, options, guide)
    if options.method == "full":
        outcome = fit_full(studied, posed, options)
    else:
        outcome = fit_sample(studied, posed, options, sample)
    fit = result(studied, posed, options, outcome)
    fit.record["pca"] = guide and guide.record()
    if search:
        fit.record["cv"] = search
    fit.record["seconds"] += time.perf_counter() - began
    return Run(studied, posed, outcome, fit)
