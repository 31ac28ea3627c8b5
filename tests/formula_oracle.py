"""Fit a formula with patsy and statsmodels, and judge our fit of it by theirs.

patsy runs the same text as Python, so the functions that it lacks or spells otherwise are defined here, from pandas,
NumPy and its own splines.
"""

import warnings

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from scipy import stats

from fits import outcome
from samplegd import SampleGDRegressor

FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}


def category(x, base=None):
    levels = sorted(set(x))
    return pd.Categorical(x, sorted(levels, key=lambda level: level != base))


def cut(x, edges):
    inner = np.unique(np.quantile(x, np.arange(1, edges) / edges)) if isinstance(edges, int) else edges
    return pd.cut(np.asarray(x), [-np.inf, *inner, np.inf]).remove_unused_categories()


def natural(x, df=None, knots=None):
    """patsy's columns are 1 at one knot each, so without the first they span R's, which are 0 at the lower bound."""
    knots = np.quantile(x, np.arange(1, df) / df) if knots is None else knots
    return np.asarray(patsy.cr(np.asarray(x, float), knots=knots))[:, 1:]


def polynomial(x, degree):
    return np.linalg.qr(np.vander((x - x.mean()) / x.std(), degree + 1, increasing=True))[0][:, 1:] * len(x) ** 0.5


FUNCTIONS = {name: getattr(np, name) for name in ("log", "log1p", "sqrt", "exp", "abs", "clip")} | {
    "I": lambda x: x.astype(float),
    "C": category,
    "cut": cut,
    "ns": natural,
    "poly": polynomial,
    "year": lambda t: category(t.dt.year),
    "month": lambda t: category(t.dt.month),
    "weekday": lambda t: category(t.dt.day_of_week),
    "hour": lambda t: category(t.dt.hour),
}


def reference_fit(formula, frame, family="gaussian", weight=None, exposure=None, robust=False):
    """Return statsmodels' fit, and the columns of each term, in order of the terms' numbers of factors."""
    y, x = patsy.dmatrices(formula, frame, patsy.EvalEnvironment([FUNCTIONS]), NA_action="raise")
    beside = {"var_weights": weight and frame[weight], "exposure": exposure and frame[exposure]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        glm = sm.GLM(np.asarray(y)[:, -1], np.asarray(x), family=FAMILIES[family], **beside)
        fitted = glm.fit(tol=1e-12, rtol=1e-12, maxiter=50, cov_type="HC0" if robust else "nonrobust")
    slices = x.design_info.term_slices
    return fitted, {_key(factor.name() for factor in t.factors): own for t, own in slices.items() if t.factors}


def _key(factors):
    """A term's factors, with `C(x, base=...)` as `x`."""
    names = (name.replace(" ", "") for name in factors)
    return frozenset(name[2:-1].split(",")[0] if name.startswith("C(") else name for name in names)


def gaps(model, frame, fitted, terms):
    """Return the worst gaps: of a prediction in standard errors, and as shares, of an interval and of a Wald test.

    Rows that are separated have no interval, and are left out. With `terms` of None, no test is compared.
    """
    ours, glm = model.predict_interval(frame), fitted.model
    known = ours["lower"].notna().to_numpy()
    link, x = glm.family.link, glm.exog[known]
    errors = np.sqrt(np.maximum(np.einsum("ij,ij->i", x @ fitted.cov_params(), x), 0))
    eta = x @ fitted.params + (0 if glm.exposure is None else glm.exposure[known])
    by_t = not (model.record_["robust"] or model.record_["family"] in ("poisson", "binomial"))
    reach = errors * (stats.t(fitted.df_resid) if by_t else stats.norm).ppf(0.975)
    mean, lower, upper = (link(ours[name].to_numpy()[known]) for name in ("prediction", "lower", "upper"))
    found = {
        "prediction": np.abs((mean - eta) / errors).max(),
        "interval": max(np.abs((upper - mean) / reach - 1).max(), np.abs((mean - lower) / reach - 1).max()),
        "wald": 0.0,
    }
    tests = {_key(name.split(":")): test for name, test in model.record_["terms"].items()}
    assert terms is None or tests.keys() == terms.keys()
    for key, own in (terms or {}).items():
        expected = fitted.wald_test(np.eye(len(fitted.params))[own], use_f=False, scalar=True)
        assert tests[key]["df"] == own.stop - own.start, key
        found["wald"] = max(found["wald"], abs(tests[key]["statistic"] / expected.statistic - 1))
    return found


def assert_as_statsmodels(formula, frame, data=None, same_coding=True, theirs=None, own=None, **options):
    """Fit both ways, and compare. `own` has options for our fit alone, and `theirs` is a formula for patsy alone."""
    link = {"link": "log"} if options.get("family") == "gamma" else {}
    model = SampleGDRegressor(formula=formula, **options, **link, **(own or {})).fit(frame if data is None else data)
    fitted, terms = reference_fit(theirs or formula, frame, **options)
    found = gaps(model, frame, fitted, terms if same_coding else None)
    assert model.record_["converged"]
    assert found["prediction"] < 0.01 and found["interval"] < 1e-3 and found["wald"] < 1e-3, found
    return model


def policies(rows=6000, family="poisson", seed=0):
    """A small portfolio, with an interaction of age and sex."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, rows),
            "car": random.gamma(2, 4, rows),
            "density": random.lognormal(5, 1.5, rows),
            "sex": random.choice(["f", "m"], rows),
            "region": random.choice(["north", "east", "south", "west"], rows, p=[0.2, 0.15, 0.4, 0.25]),
            "fuel": random.choice(["diesel", "petrol", "other"], rows),
            "power": random.integers(4, 12, rows),
            "years": random.uniform(0.2, 1, rows),
            "start": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 1000 * 24, rows), "h"),
        }
    )
    eta = np.exp(-frame.age / 30) * (1 + (frame.sex == "m")) + 0.1 * np.log(frame.density) - 0.03 * frame.car - 0.6
    return frame.assign(y=outcome((eta + 0.2 * (frame.region == "west")).to_numpy(), family, random))
