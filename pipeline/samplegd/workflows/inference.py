"""What a fit says beyond its coefficients: a Wald test for each term, and the covariance that the model keeps."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.effects.fitting import EffectsFit
from samplegd.fit.fitting import Fit
from samplegd.glm.inference import wald_p
from samplegd.model import MOST_COVARIANCE, Model


@dataclass(frozen=True)
class TermTest:
    """The Wald test that all of a term's coefficients are zero. One that has none to test has `df` 0."""

    df: int
    statistic: float | None
    p: float | None


def term_tests(fit: Fit | EffectsFit, df: int | None) -> dict[str, TermTest]:
    """Return each term's test, of its coefficients that have standard errors, in all the classes together.

    The indicator of a missing number is not part of it. `df` is the residuals', where the dispersion is estimated.
    """
    if fit.covariance is None or fit.variances is None:
        return {}
    layout, design, estimates = fit.study.layout, fit.study.layout.design, fit.coefficients.ravel()
    places, tested = np.arange(len(estimates)).reshape(fit.variances.shape), np.isfinite(fit.variances)
    keys = enumerate(layout.moments.keys, layout.moments.dense)
    tested[:, [j for j, key in keys if key[1] is None and not design.parts(key)]] = False
    tests = {}
    for name, own in layout.by_term.items():
        statistic, count = fit.covariance.wald(estimates, places[:, own][tested[:, own]])
        known = np.isfinite(statistic)
        tests[name] = TermTest(count, *((statistic, wald_p(statistic, count, df)) if known else (None, None)))
    return tests


def with_covariance(model: Model, fit: Fit | EffectsFit) -> Model:
    """Return the model with the covariance of the coefficients that it lists, if it has one that is not too wide."""
    layout, outputs = fit.study.layout, model.family.outputs
    listed = [0, *(j for j in layout.names if j not in fit.parametrisation.references)]
    if fit.covariance is None or outputs * len(listed) > MOST_COVARIANCE:
        return model
    columns = (layout.moments.width * np.arange(outputs)[:, None] + listed).ravel()
    return replace(model, covariance=fit.covariance.of(columns), listed=tuple(listed))
