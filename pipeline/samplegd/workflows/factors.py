"""Train a model that has absorbed or shrunk factors."""

import logging
import time
from dataclasses import replace
from typing import Any

from samplegd.design.groupings import Groupings
from samplegd.effects.fitting import FEW_ROWS, fit_effects
from samplegd.engine.runner import Runner
from samplegd.fit.parametrisation import parametrise
from samplegd.options import ModelOptions, Options
from samplegd.result import plain
from samplegd.survey.study import Study
from samplegd.workflows.inference import with_covariance
from samplegd.workflows.results import FitFailed, Method, Trained, estimates_of, model_of, raise_if_separated
from samplegd.workflows.studying import study_to_fit

log = logging.getLogger("samplegd")


def train_with_factors(data: Any, options: Options, runner: Runner) -> tuple[Study, Trained]:
    """Survey the features, which settles their coding, and then fit them and the effects on all the rows."""
    if options.state is not None:
        log.warning("--state keeps nothing for a model with absorbed or shrunk effects, so each run reads all the data")
    options = replace(options, method="full", solver="newton", state=None)
    study, began = study_to_fit(data, options, runner), time.perf_counter()
    named = Groupings.of(study.plan.needs.columns, study.source.columns)
    parametrisation = parametrise(study.layout, study.family, options.part(ModelOptions))
    fit = fit_effects(study, parametrisation, named, options.robust, options.tol)
    for name in (name for name, factor in fit.factors.items() if factor.few_rows):
        log.warning("the levels of %r average under %d rows, which biases a binomial's coefficients", name, FEW_ROWS)
    inputs = [*study.summary.features, *(name for each in named.factors for name in each.columns)]
    dropped = {**study.summary.dropped, **fit.dropped}
    summary = replace(study.summary, rows=fit.rows, features=tuple(dict.fromkeys(inputs)), dropped=dropped)
    estimates = replace(estimates_of(fit, options), features=summary.features, factors=fit.factors)
    model = with_covariance(model_of(study, fit.coefficients, options, plain(estimates)), fit)
    model = replace(model, predictor=replace(model.predictor, effects=fit.effects))
    columns = parametrisation.free.shape[1] - options.intercept
    method = Method(options.method, options.solver, fit.status, columns, None, fit.steps, [], {}, None)
    cost = study.cost.plus(fit.passes, study.source.files, time.perf_counter() - began)
    result = Trained(model, summary, model.fit, method, cost)
    raise_if_separated(fit.status, result)
    if fit.status != "converged":
        advice = "Its optimum may be on the edge of the link's range: try --link log." if study.family.edge else ""
        raise FitFailed(
            f"The fit did not converge: it is {fit.distance:.3g} standard errors from the optimum after {fit.steps} "
            f"Newton steps. {advice or 'Try a larger --tol, or shrink the factors that have few rows in a level.'}",
            result,
        )
    return study, result
