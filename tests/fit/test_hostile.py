"""Tables that are built to break a fit give the right model, or a refusal that names the cause."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize
from scipy.special import expit

from fits import design, fit, gaps, oracle, table, write
from hostile import disagreement
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor, load_model
from samplegd.errors import RunError

UNSOLVED = {275, 290, 425}  # large tables on which the oracle itself does not converge
ORACLE_PRECISION = 2e-5
# In 527, 604 and 938, a step within the tolerance still changes a standard error. In 736, a stand-in overflows.
QUICK = {*range(60), 527, 604, 736, 938}


@pytest.mark.filterwarnings("error::RuntimeWarning:samplegd.*")
@pytest.mark.parametrize("seed", [pytest.param(s, marks=() if s in QUICK else pytest.mark.slow) for s in range(1000)])
def test_a_hostile_table_agrees_with_the_qr_oracle(seed, tmp_path):
    assert disagreement(seed, tmp_path)[0] is None


@pytest.mark.parametrize(
    "seeds",
    [[*range(7), 279], pytest.param(sorted(set(range(520)) - UNSOLVED), marks=pytest.mark.slow)],
    ids=["few", "many"],
)
def test_the_distance_of_a_large_hostile_table_is_an_upper_limit(seeds, tmp_path):
    faults, records = zip(*(disagreement(seed, tmp_path / str(seed), large=True) for seed in seeds), strict=True)
    assert not any(faults)
    fits = [record for record in records if isinstance(record, dict)]
    beyond = [each for each in fits if each["true_distance"] > each["distance"] + ORACLE_PRECISION]
    assert len(beyond) <= max(0.02 * len(fits), 1)
    assert any(each["passes"] < 1.15 for each in fits)


def test_the_summary_names_what_determines_an_aliased_number():
    frame = table(5000, columns=2).assign(shop=lambda f: (f.index % 9).astype(str), area=lambda f: f.index % 9 * 1.5)
    model = SampleGDRegressor().fit(frame.assign(total=frame.x0 + frame.area, one=1.0), "y")
    assert model.record_["aliased_with"] == {"area": ["shop"], "total": ["x0", "shop"], "one": []}
    assert "'area': determined by 'shop'" in model.summary()


def test_a_code_too_large_for_doubles_is_refused():
    frame = table(5000, columns=1).assign(g=lambda f: np.where(f.index % 3, "sometimes", "never"))
    with pytest.raises(InputError, match=r"'days'.*'g'.*null"):
        fit(frame.assign(days=np.where(frame.g == "never", 2**63 - 1, frame.index % 10)))


@pytest.mark.parametrize("method", ["sample", "full"])
def test_a_lasso_on_two_clocks_that_nearly_agree(method):
    random = np.random.default_rng(0)
    start, wait = 1.7e9 + random.uniform(0, 3e7, 30_000), random.exponential(1, 30_000)
    frame = pd.DataFrame({"start": start, "end": start + wait, "y": wait + random.standard_normal(30_000)})
    record = fit(frame, alpha=0.01, l1_ratio=1, method=method).record
    shrunk = (np.cov(wait, frame.y, ddof=0)[0, 1] - 2 * 0.01) / wait.var()  # both coefficients pay the penalty
    assert record["coefficients"]["end"] == pytest.approx(shrunk, abs=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:statsmodels")
@pytest.mark.parametrize("method", ["sample", "full"])
@pytest.mark.parametrize("number", range(1, 13))
def test_separated_rows_are_those_that_ppmlhdfe_finds(reference, number, method):
    frame = pd.read_csv(reference / "separation" / f"{number:02d}.csv")
    marked, ids = frame.pop("separated") == 1, [name for name in frame if name.startswith("id")]
    record = fit(frame, family="poisson", features=list(frame)[1:], categorical=ids, method=method).record
    assert (record["separated_rows"], bool(record["separated"])) == (marked.sum(), marked.any())
    rest = frame[~marked]
    x = pd.get_dummies(rest.drop(columns="y"), columns=ids).astype(float).assign(const=1.0)
    assert record["deviance"] == pytest.approx(sm.GLM(rest.y, x, sm.families.Poisson()).fit().deviance, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"sample_size": 2000}, {"method": "full"}])
def test_a_level_with_no_event_expects_less_than_one(options):
    frame = table(9000, "poisson", columns=2).assign(g=lambda f: (f.index % 3).astype(str))
    frame.loc[:2, "g"], frame.loc[3:99, "g"], frame.loc[:99, "y"] = "few", "many", 0
    fitted = fit(frame, family="poisson", **options)
    record, rest = fitted.record, frame[100:]
    assert (record["separated"], record["separated_rows"]) == (["g=few", "g=many"], 100)
    estimable = {name: value for name, value in record["coefficients"].items() if name not in record["separated"]}
    assert gaps(record, oracle(rest, record | {"coefficients": estimable})).max() < 0.01
    average = np.average([record["coefficients"].get(f"g={g}", 0) for g in rest.g])
    for level, rows in frame[:100].groupby("g"):
        expected = (fitted.model.predict(rows.assign(g="0")) * np.exp(average)).sum()
        assert fitted.model.predict(rows).sum() == pytest.approx(expected / (1 + expected), rel=1e-3)
        assert record["std_errors"][f"g={level}"] is None


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_level_with_only_events_is_no_certainty_either(link):
    frame = table(5000, "binomial", columns=2).assign(g=lambda f: np.where(f.index < 4, "all", "other"))
    frame.loc[:3, "y"] = 1
    assert 0.1 < (1 - fit(frame, link=link).model.predict(frame[:4])).sum() < 1


EDGES = {"poisson": ("identity", 1), "binomial": ("log", -1)}


@pytest.mark.parametrize("options", [{}, {"sample_size": 500}, {"method": "full"}])
@pytest.mark.parametrize("family", EDGES)
def test_an_optimum_on_the_edge_is_that_of_a_constrained_solver(family, options):
    random, (link, sign) = np.random.default_rng(1), EDGES[family]
    frame = pd.DataFrame(random.random((3000, 3)), columns=list("abc"))
    y = random.poisson(4 * frame.a**2 + frame.b**3) if sign > 0 else random.random(3000) < expit(6 * frame.a - 1)
    record = fit(frame.assign(y=y), family=family, link=link, **options).record
    x, y = design(frame, list("abc")).to_numpy(), np.asarray(y, float)
    theirs = sm.families.Poisson() if sign > 0 else sm.families.Binomial()

    def deviance(b):
        return theirs.deviance(y, np.maximum(x @ b, 1e-12) if sign > 0 else np.exp(np.minimum(x @ b, -1e-12)))

    within = {"type": "ineq", "fun": lambda b: sign * x @ b, "jac": lambda b: sign * x}
    best = optimize.minimize(lambda b: deviance(b) / 3000, [sign, 0, 0, 0], constraints=within, tol=1e-13)
    assert (record["converged"], record["on_edge"], record["std_errors"]) == (True, True, None)
    assert record["deviance"] <= deviance(best.x) + 1e-3
    assert (sign * x @ [record["intercept"], *record["coefficients"].values()]).min() > -1e-12
    assert record["passes"] < (300 if options.get("method") else 30)


def test_a_fit_that_cannot_advance_gives_up_early():
    with pytest.raises(RunError, match="did not converge") as failure:
        fit(table(3000, "binomial"), method="full", learning_rate=1e-9)
    assert failure.value.fit.record["passes"] < 150


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_rates_with_their_trials_as_weights(link, tmp_path):
    random = np.random.default_rng(2)
    frame = pd.DataFrame({"x": random.standard_normal(40_000), "n": random.integers(1, 9, 40_000)})
    won = random.binomial(frame.n, expit(frame.x))
    frame = frame.assign(y=won / frame.n).sort_values("n")  # so that the first rows are only 0 and 1
    model = SampleGDRegressor(family="binomial", link=link, weight="n").fit(write(frame, tmp_path / "in", 1), "y")
    links = {"logit": sm.families.links.Logit, "probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}
    x = design(frame, ["x"]).sort_index()
    theirs = sm.GLM(np.c_[won, frame.n.sort_index() - won], x, sm.families.Binomial(links[link]())).fit(tol=1e-12)
    assert gaps(model.record_, theirs).max() < 0.01
    assert model.record_["std_errors"]["x"] == pytest.approx(theirs.bse.x, rel=1e-3)
    assert [model.record_["deviance"], model.record_["aic"]] == pytest.approx([theirs.deviance, theirs.aic], rel=1e-6)
    model.save(tmp_path / "model")
    assert load_model(tmp_path / "model").predict(x[["x"]]) == pytest.approx(theirs.predict(x), abs=1e-4)


def test_two_numeric_labels_are_still_classes():
    frame = table(500, "binomial").assign(y=lambda f: f.y + 1.0)
    assert fit(frame, family="binomial").record["classes"] == ["1", "2"]


def test_no_exposure_needs_no_count():
    frame = table(600, "poisson").assign(years=lambda f: np.where(f.y == 0, f.index % 2, 1))
    fitted = fit(frame, family="poisson", exposure="years")
    assert fitted.record["dropped"] == {"zero exposure": (frame.years == 0).sum()}
    assert not fitted.model.predict(frame[frame.years == 0]).any()
    with pytest.raises(InputError, match=r"'years' must be above 0 wherever 'y' is"):
        fit(frame.assign(years=frame.index % 2), family="poisson", exposure="years")


@pytest.mark.parametrize(
    "options", [{}, {"family": "gamma", "link": "inverse"}, {"family": "poisson", "link": "identity"}]
)
def test_exposure_is_refused_where_it_cannot_multiply(options):
    with pytest.raises(InputError, match="--family poisson"):
        fit(table(100).assign(y=lambda f: f.y.abs() + 2, years=0.5), exposure="years", **options)


def test_a_class_that_only_the_holdout_has_is_a_wrong_answer():
    frame = table(4000, "binomial").assign(y=lambda f: np.where(f.index >= 3900, "new", f.y.astype(str)), n=range(4000))
    model = SampleGDClassifier(exclude=["n"], holdout_filter="n >= 3000").fit(frame, "y")
    held, scores = frame[3000:], model.record_["holdout"]
    assert (scores["rows"], scores["new_class_rows"]) == (1000, 100)
    assert scores["accuracy"] == pytest.approx((model.predict(held) == held.y).mean())


def test_a_rare_level_that_the_peek_missed_costs_no_second_survey():
    random, rows = np.random.default_rng(), 300_000
    route, carrier = random.integers(0, 40, rows), random.integers(0, 8, rows)
    route[150_000], miles = 40, np.r_[random.uniform(100, 2500, 40), 5000]
    frame = pd.DataFrame({"carrier": carrier.astype(str), "route": route.astype(str)})
    frame = frame.assign(miles=miles[route] + 4 * random.standard_normal(rows), y=random.standard_normal(rows))
    record = fit(frame).record
    assert record["passes"] < 1.1 and gaps(record, oracle(frame, record)).max() < 0.01
