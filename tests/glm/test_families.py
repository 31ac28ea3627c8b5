"""Every family, link and penalty against statsmodels, scikit-learn and glum, on data far larger than the sample."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

from fits import assert_full_data_answer, design, fit, gaps, oracle, table
from samplegd.errors import InputError
from samplegd.glm.families import DISTRIBUTIONS, Family
from samplegd.options import Options

ROWS, SAMPLE = 40_000, 2000
LINKS = {
    "identity": sm.families.links.Identity, "log": sm.families.links.Log, "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog, "inverse": sm.families.links.InversePower,
}  # fmt: skip
THEIRS = {
    "gaussian": (sm.families.Gaussian, {}, {}),
    "binomial": (sm.families.Binomial, {}, {}),
    "poisson": (sm.families.Poisson, {}, {}),
    "gamma": (sm.families.Gamma, {}, {}),
    "inverse_gaussian": (sm.families.InverseGaussian, {}, {}),
    "tweedie": (sm.families.Tweedie, {"var_power": 1.3}, {"power": 1.3}),
    "negative_binomial": (sm.families.NegativeBinomial, {"alpha": 0.5}, {"theta": 2}),
}
CASES = [(name, link) for name in THEIRS for link in DISTRIBUTIONS[name].links]


def their_family(name, link):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return THEIRS[name][0](link=LINKS[link](), check_link=False, **THEIRS[name][1])


def drawn(name, link, rows=ROWS):
    random = np.random.default_rng(len(name) + len(link))
    x = random.uniform(-1, 1, (rows, 3))
    frame = pd.DataFrame(x).add_prefix("x")
    frame = frame.assign(
        g=random.choice(["a", "b", "c"], rows), w=random.uniform(0.5, 3, rows), o=random.uniform(0, 0.3, rows)
    )
    base = -1.5 if name == "binomial" else 1.2
    mu = LINKS[link]().inverse((x @ [0.3, -0.2, 0.1] + 0.1 * (frame.g == "b") + frame.o + base).to_numpy())
    y = {
        "gaussian": lambda: random.normal(mu, 0.3),
        "binomial": lambda: (random.random(rows) < mu) * 1,
        "poisson": lambda: random.poisson(mu),
        "gamma": lambda: random.gamma(3, mu / 3),
        "inverse_gaussian": lambda: random.wald(mu, 8),
        "tweedie": lambda: random.gamma(random.poisson(mu) + 1e-300, 1),
        "negative_binomial": lambda: random.negative_binomial(2, 2 / (2 + mu)),
    }[name]()
    return frame.assign(y=y)


@pytest.mark.parametrize("method", ["sample", "full"])
@pytest.mark.parametrize(("name", "link"), CASES)
def test_coefficients_errors_and_statistics_with_weights_and_offsets(name, link, method):
    frame = drawn(name, link)
    options = {"family": name, "link": link, "weight": "w", "offset": "o", "method": method, **THEIRS[name][2]}
    record = fit(frame, sample_size=SAMPLE, **options).record
    family = their_family(name, link)
    theirs = oracle(frame, record, family, var_weights=frame.w, offset=frame.o)
    assert gaps(record, theirs).max() < 0.01
    assert [record["intercept_std_error"], *record["std_errors"].values()] == pytest.approx(list(theirs.bse), rel=1e-3)
    assert [record["deviance"], record["dispersion"]] == pytest.approx([theirs.deviance, theirs.scale], rel=1e-4)
    null = oracle(frame, record | {"coefficients": {}}, family, var_weights=frame.w, offset=frame.o)
    assert record["null_deviance"] == pytest.approx(null.deviance, rel=1e-5)
    assert method == "full" or record["passes"] <= 4.1


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial"])
def test_tests_intervals_aic_and_robust_errors(name):
    link = DISTRIBUTIONS[name].links[0]
    frame = drawn(name, link).drop(columns=["w", "o"])
    options = {"family": name, "sample_size": SAMPLE, **THEIRS[name][2]}
    record = fit(frame, **options).record
    estimated = not DISTRIBUTIONS[name].fixed_dispersion
    theirs = oracle(frame, record, their_family(name, link), fit_options={"use_t": estimated})
    likelihood = theirs.family.loglike(frame.y, theirs.mu, scale=theirs.deviance / ROWS if estimated else 1)
    assert record["aic"] == pytest.approx(2 * (len(theirs.params) + estimated) - 2 * likelihood, abs=1e-3)
    tests = {key: list(value["coefficients"].values()) for key, value in record["tests"].items()}
    assert tests["p"] == pytest.approx(list(theirs.pvalues[1:]), abs=1e-3)
    assert tests["upper"] == pytest.approx(list(theirs.conf_int()[1][1:]), abs=1e-4)
    robust = oracle(frame, record, their_family(name, link), fit_options={"cov_type": "HC0"})
    for method in ("sample", "full"):
        errors = fit(frame, robust=True, method=method, **options).record["std_errors"]
        assert list(errors.values()) == pytest.approx(list(robust.bse[1:]), rel=1e-3)


def classes(rows=ROWS):
    random = np.random.default_rng(3)
    frame = table(rows, columns=3).drop(columns="y").assign(g=random.choice(["p", "q"], rows))
    x = ((frame.iloc[:, :3] - 3) / frame.iloc[:, :3].std()).assign(g=frame.g == "q").to_numpy(float)
    return frame.assign(
        y=np.array(list("dbca"))[(x @ random.normal(0, 0.5, (4, 4)) + random.gumbel(size=(rows, 4))).argmax(1)]
    )


@pytest.mark.parametrize("method", ["sample", "full"])
def test_multinomial_is_the_default_for_three_labels(method):
    frame = classes()
    fitted = fit(frame, sample_size=SAMPLE, method=method)
    record = fitted.record
    x = design(frame, record["coefficients"]["a"])
    theirs = sm.MNLogit(frame.y, x).fit(disp=False, tol=1e-12)
    assert (record["family"], record["classes"]) == ("multinomial", list("abcd"))
    assert not any(record["coefficients"]["a"].values())
    for k, label in enumerate("bcd"):
        ours = np.array([record["intercept"][label], *record["coefficients"][label].values()])
        assert (np.abs(ours - theirs.params[k]) / theirs.bse[k]).max() < 0.01
        assert list(record["std_errors"][label].values()) == pytest.approx(list(theirs.bse[k][1:]), rel=1e-3)
    assert record["null_deviance"] == pytest.approx(-2 * theirs.llnull, rel=1e-6)
    assert fitted.model.predict(frame) == pytest.approx(theirs.predict(x).to_numpy(), abs=1e-4)


@pytest.mark.parametrize("absent", ["a", "c"])
def test_a_level_that_lacks_a_class(absent):
    frame = classes()
    frame.loc[frame[frame.y != absent].index[:60], "g"] = "r"
    fitted = fit(frame, sample_size=SAMPLE)
    assert fitted.record["separated"] == ["g=r"]
    shares = fitted.model.predict(frame[frame.g == "r"]).mean(axis=0)
    counts = frame.y[frame.g == "r"].value_counts().reindex(list("abcd"), fill_value=0)
    assert 60 * shares == pytest.approx(counts.to_numpy(), abs=1)
    assert 60 * shares["abcd".index(absent)] > 0.8


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("extra", [{}, {"g": "x"}, {"one": 2.0}])
def test_no_intercept(family, extra):
    frame = drawn(family, "log").drop(columns=["w", "o", *["g"] * ("g" not in extra)])
    frame = frame.assign(x0=frame.x0 + 50, **{k: v for k, v in extra.items() if k != "g"})
    record = fit(frame, family=family, intercept=False, sample_size=SAMPLE).record
    x = design(frame, record["coefficients"]).drop(columns="const")
    theirs = sm.GLM(frame.y, x, family=THEIRS[family][0]()).fit(tol=1e-12)
    assert (record["intercept"], record["aliased"]) == (0, [])
    assert ("g=a" in record["coefficients"]) == ("g" in extra)
    assert gaps(record, theirs).max() < 0.01
    assert list(record["std_errors"].values()) == pytest.approx(list(theirs.bse), rel=1e-3)


def test_levels_in_place_of_the_intercept_keep_a_large_mean_apart():
    frame = drawn("gaussian", "identity", 900).assign(x0=lambda f: f.x0 + 1e9)
    slopes = [fit(frame, intercept=intercept).record["coefficients"]["x0"] for intercept in (True, False)]
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-10)


def test_exposure_is_a_logged_offset_and_weights_have_no_scale():
    frame = drawn("poisson", "log").assign(e=lambda f: np.exp(f.o))
    record = fit(frame, family="poisson", exposure="e", exclude=["o", "w"], sample_size=SAMPLE).record
    assert_full_data_answer(record, oracle(frame, record, exposure=frame.e))
    small, large = (
        fit(frame.assign(w=frame.w * scale), family="poisson", weight="w", alpha=0.01, sample_size=SAMPLE).record
        for scale in (1e-9, 1e9)
    )
    assert small["coefficients"] == pytest.approx(large["coefficients"], abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"method": "full"}, {"method": "full", "solver": "newton"}])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_penalties_match_glum_with_the_same_zeros(family, l1_ratio, options):
    from glum import GeneralizedLinearRegressor

    frame = table(ROWS, family, columns=10, seed=5)
    frame.loc[::7, "x1"] = np.nan
    record = fit(frame, family=family, alpha=0.02, l1_ratio=l1_ratio, sample_size=SAMPLE, tol=1e-4, **options).record
    x = design(frame, record["coefficients"]).drop(columns="const")
    theirs = GeneralizedLinearRegressor(
        family=family.replace("gaussian", "normal"), alpha=0.02, l1_ratio=l1_ratio, gradient_tol=1e-10, max_iter=500
    ).fit(x, frame.y)
    ours = np.array(list(record["coefficients"].values()))
    assert np.abs((ours - theirs.coef_) * x.std()).max() < 1e-5
    assert list(ours == 0) == list(theirs.coef_ == 0)
    assert (ours == 0).any() == (l1_ratio > 0)
    assert record["std_errors"] is None


@pytest.mark.parametrize("intercept", [True, False])
def test_penalties_match_scikit_learn_on_levels_and_copies(intercept):
    frame = drawn("gaussian", "identity").assign(copy=lambda f: f.x0)
    record = fit(frame, alpha=0.01, l1_ratio=0.5, weight="w", intercept=intercept, sample_size=SAMPLE).record
    x = design(frame, record["coefficients"]).drop(columns="const")
    theirs = ElasticNet(0.01, l1_ratio=0.5, tol=1e-13, max_iter=10**5, fit_intercept=intercept, precompute=True)
    theirs.fit(x, frame.y, sample_weight=frame.w)
    assert [record["intercept"], *record["coefficients"].values()] == pytest.approx(
        [theirs.intercept_, *theirs.coef_], abs=1e-7
    )


def test_standardised_penalty_and_a_free_intercept():
    frame = table(ROWS).assign(y=lambda f: f.y + 1000)
    x = frame.drop(columns="y")
    record = fit(frame, alpha=0.5, standardize=True, sample_size=SAMPLE).record
    theirs = Ridge(0.5 * ROWS).fit(x / x.std(ddof=0), frame.y)
    assert list(record["coefficients"].values()) == pytest.approx(list(theirs.coef_ / x.std(ddof=0)), rel=1e-8)
    for l1_ratio in (0, 1):
        record = fit(frame, alpha=1e15, l1_ratio=l1_ratio, sample_size=SAMPLE).record
        assert record["intercept"] == pytest.approx(frame.y.mean(), abs=1e-6)


def test_penalised_multinomial_matches_scikit_learn():
    frame = classes().drop(columns="g")
    x = frame.drop(columns="y")
    record = fit(frame, alpha=0.01, sample_size=SAMPLE).record
    theirs = LogisticRegression(alpha=0.01 * ROWS, solver="newton-cholesky", tol=1e-12).fit(x, frame.y)
    assert pd.DataFrame(record["coefficients"]).T.to_numpy() == pytest.approx(theirs.coef_, abs=1e-5)


@pytest.mark.parametrize(("name", "link"), CASES)
def test_slopes_and_curvatures_by_finite_differences(name, link):
    family = Family.of(name, Options(family=name, link=link, **THEIRS[name][2]))
    y, eta, h = drawn(name, link, 50).y.to_numpy(float), -0.8 if name == "binomial" else 0.8, 1e-5

    def at(value):
        terms = family.terms(y, np.full((1, 50), value), np.ones(50))
        return terms.loss, terms.slope.sum(), terms.curvature.sum()

    (low, low_slope, _), (_, slope, curvature), (high, high_slope, _) = at(eta - h), at(eta), at(eta + h)
    assert [slope, curvature] == pytest.approx([(high - low) / (2 * h), (high_slope - low_slope) / (2 * h)], rel=1e-6)


@pytest.mark.parametrize(
    ("name", "link", "y", "eta", "loss", "slope"),
    [
        ("poisson", "log", 0, -900, 0, 0),
        ("poisson", "log", 1, -900, 899, -1),
        ("gamma", "log", 1, 900, 899, 1),
        ("negative_binomial", "log", 0, 900, 900, 1),
        ("binomial", "cloglog", 1, -900, 900, -1),
        ("binomial", "cloglog", 0, 9, np.exp(9), np.exp(9)),
        (
            "binomial",
            "probit",
            1,
            -50,
            -stats.norm.logcdf(-50),
            -np.exp(stats.norm.logpdf(50) - stats.norm.logcdf(-50)),
        ),
    ],
)
def test_an_outlier_whose_mean_overflows_keeps_its_loss(name, link, y, eta, loss, slope):
    terms = Family.of(name, Options(link=link)).terms(np.array([y], float), np.array([[eta]], float), np.ones(1))
    assert [terms.loss, terms.slope[0, 0]] == pytest.approx([loss, slope], rel=1e-10)


def test_an_inflated_pearson_statistic_does_not_fake_convergence():
    frame = drawn("tweedie", "log", 5000).drop(columns=["w", "o"])
    frame.loc[0, ["x0", "y"]] = -60, 1e-3
    options = {"family": "tweedie", "power": 1.9, "method": "full"}
    loose, tight = (fit(frame, tol=tol, **options).record for tol in (0.005, 1e-7))
    assert loose["deviance"] - tight["deviance"] <= 0.005**2 * tight["deviance"] / tight["df_residual"] * 1.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson", "link": "probit"}, "--link probit"),
        ({"family": "gamma"}, "above 0"),
        ({"alpha": 1, "l1_ratio": 1, "solver": "lbfgs"}, "batch or newton"),
        ({"power": 1.5}, "--family tweedie"),
    ],
)
def test_impossible_choices_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(table(100, "poisson"), **options)
