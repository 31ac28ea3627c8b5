"""Fit one model: survey the data, pick a sample, fit, and score the holdout."""

import logging
import time
from dataclasses import replace
from typing import Any

from samplegd.design.groupings import Groupings
from samplegd.effects.clustered import clustered
from samplegd.engine.runner import Handle, Runner
from samplegd.fit.crossval import cross_validate
from samplegd.fit.fitting import Fit, fit
from samplegd.fit.parametrisation import parametrise
from samplegd.fit.start import WarmStart
from samplegd.options import ModelOptions, Options, SamplingOptions, SolverOptions, flag
from samplegd.result import plain
from samplegd.state.fits import StoredFits
from samplegd.survey.study import Study
from samplegd.workflows import holdout
from samplegd.workflows.factors import train_with_factors
from samplegd.workflows.refit import refitted
from samplegd.workflows.results import Trained, raise_unless_done, trained
from samplegd.workflows.studying import MATCH_ALONE, MATCH_BEFORE_CORRECTION, study_to_fit


def train(data: Any, options: Options, runner: Runner) -> Trained:
    """Fit a GLM to `data`, and score it on the holdout if there is one.

    With --state, the same rows and options are not fitted twice, and other fits start from the last one.
    """
    if options.refit:
        return refitted(train, data, options, runner)
    options = holdout.with_holdout(options, wanted=False)
    if options.absorbs or options.shrinks:
        return holdout.scored(*train_with_factors(data, options, runner))
    _warn_of_unused_options(options)
    study = study_to_fit(data, options, runner, unless_costly=_leaves_the_method_open(options))
    stored = StoredFits.of(study, options.record())
    if stored and (earlier := stored.result()):
        model, method, judged = earlier
        return holdout.with_judgement(Trained(model, study.summary, model.fit, method, study.cost), study, judged)
    if study.plan.solved_directly:
        fitted, result = run(study, replace(options, method="full"), warm=WarmStart(solve=True))
    else:
        fitted, result = run(study, options, warm=stored.warm_start() if stored else None)
    raise_unless_done(fitted, result, options)
    result = holdout.scored(study, result)
    if stored:
        stored.keep(fitted, result.model, plain(result.method), holdout.judgement_in(result))
    return result


def run(
    study: Study, options: Options, sample: Handle | None = None, warm: WarmStart | None = None
) -> tuple[Fit, Trained]:
    """Fit a model to surveyed data, from a `sample` that it picks by default. The cost includes the survey's."""
    began, family, sampling = time.perf_counter(), study.family, options.part(SamplingOptions)
    size, pca, cv = min(options.sample_size or study.sample_size, study.sample_size), None, None
    if sample is None and (options.method == "sample" or (options.alpha == "cv" and not family.least_squares)):
        pca = study.components(sampling, levels=False, size=size)
        sample = study.sample(pca, size, MATCH_BEFORE_CORRECTION if options.correct else MATCH_ALONE)
    if options.alpha == "cv":
        study, cv = cross_validate(study, options.part(ModelOptions), sample)
        options = replace(options, alpha=cv.best, folds=Options.folds)
    if options.project and (pca is None or study.layout.moments.keys):
        pca = study.components(sampling, levels=True, size=size)
    model = parametrise(study.layout, family, options.part(ModelOptions), pca)
    sample = sample if options.method == "sample" else None
    fitted = fit(study, model, options.part(SolverOptions), options.seed, options.robust, sample, warm)
    if options.cluster_by:
        if options.state is not None:
            logging.getLogger("samplegd").warning("--cluster-by reads all the data again, whatever --state holds")
        fitted = clustered(fitted, Groupings.of(study.plan.needs.columns, study.source.columns).clusters)
    return fitted, trained(fitted, options, pca.summary if pca else None, cv, time.perf_counter() - began)


def _leaves_the_method_open(options: Options) -> bool:
    """Whether the user has asked for nothing that is about the PCA, the sample or the solver."""
    usual = options.part(SamplingOptions) == SamplingOptions()
    usual &= options.part(SolverOptions) == SolverOptions(tol=options.tol)
    return usual and not (options.project or options.state or options.alpha == "cv")


def _warn_of_unused_options(options: Options) -> None:
    """One job file often serves both methods, so an option that --method full does not use is no error."""
    if options.method == "full" and options.alpha != "cv":
        for name in ("sample_size",) if options.project else ("sample_size", "variance", "scale"):
            if getattr(options, name) != getattr(Options, name):
                logging.getLogger("samplegd").warning("--method full draws no sample, so %s has no effect", flag(name))
