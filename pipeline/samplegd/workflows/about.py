"""What a summary and an export need to know of a fit, beyond its coefficients. None of it costs a pass."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samplegd.effects.fitting import EffectsFit
from samplegd.fit.fitting import Fit
from samplegd.glm.families import Family
from samplegd.options import Options
from samplegd.sampling.candidates import Candidates

COUNTS = ("poisson", "negative_binomial")


@dataclass(frozen=True)
class About:
    """These are keys of a fit's record. See docs/outputs.md."""

    weight: str | None
    offset: str | None
    exposure: str | None
    input_types: Mapping[str, str]  # by Arrow's names
    term_sizes: Mapping[str, int]  # how many of the coefficients, in order, belong to each term
    pearson_dispersion: float | None  # of counts, whose standard errors take it to be 1
    actual: float | None  # the weighted total of the training rows' target
    expected: float | None
    expected_std_error: float | None  # 0 unless the total is estimated from the rows that the survey kept


def about(fit: Fit | EffectsFit, options: Options) -> About:
    study, references = fit.study, fit.parametrisation.references
    factors = [name for each in fit.effects for name in each.columns] if isinstance(fit, EffectsFit) else []
    read = [*study.encoding.design.inputs, *factors, options.offset, options.exposure]
    counts = study.family.name in COUNTS and fit.df_residual > 0
    actual, expected, error = None, None, None
    if isinstance(fit, EffectsFit):
        pearson, actual = fit.pearson, fit.actual
        if study.family.canonical and options.intercept and fit.status == "converged":  # the intercept's gradient is 0
            expected, error = actual, 0.0
    else:
        pearson = fit.point.sums.pearson
        if study.family.outputs == 1:
            actual = _actual(fit)
            expected, error = _expected(fit, actual) if options.correct else (None, None)
    return About(
        weight=options.weight,
        offset=options.offset,
        exposure=options.exposure,
        input_types={name: str(study.source.columns[name].type) for name in read if name},
        term_sizes={term: sum(j not in references for j in own) for term, own in study.layout.by_term.items()},
        pearson_dispersion=pearson / fit.df_residual if counts else None,
        actual=actual,
        expected=expected,
        expected_std_error=error,
    )


def _actual(fit: Fit) -> float:
    layout, encoding = fit.study.layout, fit.study.encoding
    mean = layout.target_mean + layout.moments.mean_offset * fit.study.family.least_squares
    return layout.moments.weight * (1 - mean if encoding.classes[-1:] == (encoding.base_class,) else mean)


def _expected(fit: Fit, actual: float) -> tuple[float | None, float | None]:
    """Return the total of the means, and its standard error. Under a canonical link the gradient holds it."""
    study, layout = fit.study, fit.study.layout
    if study.family.canonical:
        return actual + float(fit.point.sums.gradient[0, 0]) * (-1 if study.family.link == "inverse" else 1), 0.0
    if study.plan.rule is None or fit.status != "converged":
        return None, None
    theta, weight = fit.parametrisation.problem.space.theta(fit.point.v), layout.moments.weight
    centre = float(layout.gram[0] @ theta[0]) / weight + layout.moments.mean_offset
    mean, error = study.runner.fetch(study.with_candidates(_mean, study.family, theta, centre))
    return mean * weight, error * weight


def _mean(candidates: Candidates, family: Family, theta: np.ndarray, centre: float) -> tuple[float, float]:
    """Estimate the mean prediction by its regression on the linear predictor, whose own mean is `centre`."""
    block, chance = candidates.rows, candidates.chances
    weights, (eta,) = block.weights / chance, block.eta(theta)
    with np.errstate(all="ignore"):
        shares, means = weights / weights.sum(), family.mean(eta)
        across, up = eta - shares @ eta, means - shares @ means
        slope = shares @ (across * up) / (shares @ across**2 or 1)
        error = np.sqrt((1 - chance) @ (shares * (up - slope * across)) ** 2)
        return float(shares @ means + slope * (centre - shares @ eta)), float(error)
