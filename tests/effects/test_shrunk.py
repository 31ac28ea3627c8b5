"""Shrunk effects, against scikit-learn's ridge, statsmodels' mixed model and simulated truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

from fits import fit, outcome
from panels import TARGETS, panel

FREE = 1e4  # a feature that is scaled up by this much is as good as unpenalised


def simulated(family, seed, rows=60_000):
    """Skewed, crossed ids whose effects have the spreads 0.6 and 0.3."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows)})
    eta = 0.5 * frame["x"] - 0.5
    for name, levels, sd in (("user", 2000, 0.6), ("ad", 600, 0.3)):
        shares, effects = 1 / (30 + np.arange(levels)), rng.normal(size=levels)
        frame[name] = rng.choice(levels, rows, p=shares / shares.sum())
        eta += sd * (effects / effects.std())[frame[name]]
    return frame.assign(y=outcome(eta.to_numpy(), family, rng))


@pytest.mark.parametrize("family", list(TARGETS))
def test_given_spreads_are_a_ridge(family):
    frame, target, sds = panel(0), TARGETS[family], {"worker": 0.5, "firm": 0.2}
    formula = f"{target} ~ x1 + shrink(worker, sd=0.5) + shrink(firm, sd=0.2)"
    result = fit(frame, None, formula=formula, family=family, weight="w", tol=1e-4)
    x = sparse.hstack(
        [FREE * frame[["x1"]].to_numpy(), *(sd * OneHotEncoder().fit_transform(frame[[n]]) for n, sd in sds.items())]
    )
    ridge = {
        "gaussian": Ridge(result.record["dispersion"], solver="cholesky"),
        "poisson": PoissonRegressor(alpha=1 / frame["w"].sum(), solver="newton-cholesky", tol=1e-10),
        "binomial": LogisticRegression(solver="newton-cholesky", tol=1e-10),
    }[family].fit(x.toarray(), frame[target], frame["w"])
    effects = [result.model.effects(name).values / sd for name, sd in sds.items()]
    np.testing.assert_allclose(
        np.r_[result.record["coefficients"]["x1"] / FREE, *effects], ridge.coef_.ravel(), atol=5e-5
    )
    assert result.record["intercept"] == pytest.approx(np.ravel(ridge.intercept_)[0], abs=5e-5)
    assert {name: factor["sd"] for name, factor in result.record["factors"].items()} == sds


def test_alpha_penalises_the_features_too():
    frame = panel(1)
    result = fit(frame, None, formula="won ~ x1 + x2 + shrink(firm, sd=0.1)", alpha=100 / len(frame), tol=1e-4)
    x = np.c_[frame[["x1", "x2"]], pd.get_dummies(frame["firm"])]
    ridge = LogisticRegression(alpha=100, solver="newton-cholesky", tol=1e-10).fit(x, frame["won"])
    np.testing.assert_allclose(result.model.predict(frame), ridge.predict_proba(x)[:, 1], atol=1e-5)


def test_least_squares_is_close_to_reml():
    frame = panel(2)
    record, reference = (
        fit(frame, features=["x2"], shrink="worker").record,
        smf.mixedlm("y ~ x2", frame, groups="worker").fit(),
    )
    assert record["factors"]["worker"]["sd"] == pytest.approx(np.sqrt(reference.cov_re.iloc[0, 0]), rel=5e-3)
    assert record["dispersion"] == pytest.approx(reference.scale, rel=5e-3)
    assert record["coefficients"]["x2"] == pytest.approx(reference.params["x2"], abs=0.01 * reference.bse["x2"])
    assert record["std_errors"]["x2"] == pytest.approx(reference.bse["x2"], rel=5e-3)


@pytest.mark.parametrize("family", list(TARGETS))
@pytest.mark.parametrize("seed", range(2))
def test_estimated_spreads_are_near_the_truth(family, seed):
    factors = fit(simulated(family, seed), family=family, shrink=["user", "ad"]).record["factors"]
    assert [factor["sd"] for factor in factors.values()] == pytest.approx([0.6, 0.3], rel=0.1)


def test_the_holdout_loss_is_that_of_the_best_ridge():
    frame = simulated("binomial", 2)
    train, held = frame[:40_000], frame[40_000:]
    coder = OneHotEncoder(handle_unknown="ignore").fit(train[["user", "ad"]])
    x, new = (
        sparse.hstack([rows[["x"]].to_numpy(), coder.transform(rows[["user", "ad"]])]).tocsr() for rows in (train, held)
    )
    ridges = (LogisticRegression(alpha=1 / c, solver="newton-cg").fit(x, train["y"]) for c in np.geomspace(0.1, 0.6, 6))
    best = min(log_loss(held["y"], special.expit(ridge.decision_function(new))) for ridge in ridges)
    with pytest.warns(UserWarning, match="Unseen levels: 'user'"):
        assert log_loss(held["y"], fit(train, shrink=["user", "ad"]).model.predict(held)) < 1.001 * best


def test_a_factor_with_no_effect_gets_next_to_no_spread():
    frame = panel(3).assign(y=lambda rows: rows["y"] - rows.groupby("town")["y"].transform("mean"))
    record = fit(frame, None, formula="y ~ shrink(town)").record
    assert record["converged"] and record["factors"]["town"]["sd"] < 1e-3


def test_shrunk_beside_absorbed_effects():
    frame = panel(4)
    both = fit(frame, None, formula="count ~ x1 + shrink(worker, sd=0.5) | year", family="poisson", tol=1e-4)
    coded = fit(frame, None, formula="count ~ x1 + shrink(worker, sd=0.5) + C(year)", family="poisson", tol=1e-4)
    np.testing.assert_allclose(both.model.predict(frame), coded.model.predict(frame), rtol=1e-4)


def test_a_separated_feature_is_named():
    frame = panel(5)
    frame.loc[frame["kind"] == "c", "won"] = 0
    result = fit(frame, None, formula="won ~ x1 + kind + shrink(firm)")
    assert result.record["separated"] == ["kind=c"] and result.record["std_errors"]["kind=c"] is None
    assert result.model.predict(frame[frame["kind"] == "c"]).max() < 1e-4
