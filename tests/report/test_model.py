"""The summary and the report of a model."""

import re
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import write
from portfolio import policies
from samplegd import SampleGDClassifier, SampleGDRegressor, evaluate, load_model, train
from samplegd.data.outputs import read_record

POISSON = {"family": "poisson", "exposure": "years"}


def test_the_summary_is_about_the_model():
    frame = policies(60_000).assign(claims=lambda f: f.claims * 2)
    model = SampleGDRegressor(formula="claims ~ bs(age, df=4) + fuel", weight="w", sample_size=5000, **POISSON).fit(
        frame
    )
    text, mean, record = model.summary(), model.predict(frame), model.record_
    assert text.startswith("claims ~ bs(age, df=4) + fuel: poisson") and "PCA" not in text
    for line in ("Weight +w", "Exposure +years", "Errors +model-based", "Dispersion +Pearson's is 2.* too narrow"):
        assert re.search(f"^{line}", text, re.MULTILINE), line
    assert re.search(r"^Distance .*(measured|99% limit).*\nCost .*\n\n", text, re.MULTILINE)
    pearson = frame.w @ ((frame.claims - mean) ** 2 / mean) / record["df_residual"]
    assert record["pearson_dispersion"] == pytest.approx(pearson, rel=5e-3)
    assert (record["actual"], record["expected"]) == pytest.approx((frame.w @ frame.claims, frame.w @ mean), rel=1e-4)
    row = model.table().loc["fuel=petrol"]
    shown = re.search("^fuel=petrol(.*)", text, re.MULTILINE)[1].split()[:5]
    assert list(map(float, shown)) == pytest.approx(
        [*row[["estimate", "std_error", "lower", "upper"]], np.exp(row.estimate)], 1e-4
    )


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "claims ~ age + fuel", "family": "tweedie", "exposure": "years"},
        {"formula": "claims ~ age + fuel", "family": "tweedie", "exposure": "years", "sample_size": 2000},
        {"formula": "cost ~ age - 1", "offset": "shift"},
        {"formula": "cost ~ age + power - 1", "family": "gamma", "link": "inverse"},
        {"formula": "won ~ age - 1", "family": "binomial"},
    ],
)
def test_the_total_of_the_means_needs_no_pass(options):
    frame = policies(30_000 if "sample_size" in options else 3000)
    model = SampleGDRegressor(weight="w", **options).fit(frame)
    ours, theirs = model.record_, evaluate(model, frame).record
    assert ours["actual"] == pytest.approx(theirs["actual"], rel=1e-9)
    assert ours["expected"] == pytest.approx(theirs["expected"], rel=1e-6, abs=4 * ours["expected_std_error"])
    assert bool(ours["expected_std_error"]) == ("sample_size" in options) == ("(estimated, ±" in model.summary())
    assert ours["expected_std_error"] < 0.01 * ours["expected"]


def test_large_terms_are_folded_and_no_other_coefficient_is_hidden():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(3000, 70))).add_prefix("x")
    frame.insert(0, "shop", random.integers(0, 300, 3000).astype(str))
    write(frame.assign(treated=random.random(3000) < 0.5), "data")
    text = samplegd("train", "data", "--target", "x0", "--out", "model").stdout
    assert re.search(r"^treated +-?0\.", text, re.MULTILINE) and "shop: 299 coefficients" in text
    assert "shop=1" not in text and " more" not in text and load_model("model").summary() in text


def test_a_notebook_shows_a_fitted_estimator_as_tables():
    model = SampleGDClassifier(formula="won ~ region")
    assert "sk-container" in model._repr_mimebundle_()["text/html"]
    page = model.fit(policies())._repr_mimebundle_()["text/html"]
    assert page == model._repr_html_() and page.count("<table>") == 3
    assert "exp(estimate)" in page and escape("<b>$") in page and "<b>" not in page


def test_a_report_opens_with_curves_that_are_the_models():
    frame = policies(6000)
    formula = "claims ~ bs(age, df=4) * fuel + log(density) + region"
    model = train(frame, formula=formula, holdout_filter="power > 110", out="model", **POISSON)
    page, record = Path("model/report.html").read_text("utf-8"), read_record("model")
    order = ["terms", "calibration", "lift", "lorenz", "actual-expected", "loss"]
    assert re.findall(r'<figure [^>]* id="([^"]*)"', page)[:6] == order and "R²" not in page.partition("<main>")[0]
    terms, held = {term["term"]: term for term in record["views"]["model"]["terms"]}, frame[frame.power > 110]
    both = terms["bs(age, df=4):fuel"]
    grid = pd.DataFrame({"age": np.clip(both["x"], 18, 79), "density": 1.0, "region": "R1", "years": 1.0})
    eta = np.log([model.predict(grid.assign(fuel=each["name"].removeprefix("fuel="))) for each in both["series"]])
    assert np.ptp(eta - [each["effect"] for each in both["series"]]) < 1e-9
    low, high, exposure = np.array(both["bars"]).T
    assert exposure == pytest.approx(
        [held.years[(held.age > a) & (held.age <= b)].sum() for a, b in zip(low, high, strict=True)]
    )
    region, table = terms["region"], model.table()
    assert region["bars"] == pytest.approx(held.groupby("region").years.sum()[region["levels"]].tolist())
    assert region["series"][0]["upper"][1:] == pytest.approx([table.upper[f"region={v}"] for v in region["levels"][1:]])


def test_a_curves_interval_is_statsmodels():
    frame = policies()
    train(frame, formula="cost ~ poly(power, 2)", holdout_filter="age > 70", out="model")
    (term,) = read_record("model")["views"]["model"]["terms"]
    rows = frame[frame.age <= 70].astype({"power": float})
    theirs = smf.glm("cost ~ power + I(power ** 2)", rows, family=sm.families.Gaussian()).fit(use_t=True)
    x, middle = np.array(term["x"]), rows.power.mean()
    ends = theirs.t_test(np.c_[0 * x, x - middle, x**2 - middle**2]).conf_int()
    np.testing.assert_allclose([term["series"][0][key] for key in ("lower", "upper")], ends.T, 1e-6)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--formula|tier ~ age * member + start + region:fuel|--holdout|0.3", marks=pytest.mark.slow),
        "--formula|cost ~ 1|--holdout|0.002",
        "--formula|won ~ age + bs(power, df=4):log(density) + one|--alpha|0.1|--fraction|0.5",
    ],
)
def test_a_report_of_an_awkward_model(flags):
    write(policies(gaps=0.1).assign(one=1.0), "data")
    assert samplegd("train", "data", "--out", "model", *flags.split("|")).exit_code == 0
    assert Path("model/report.html").exists() == ("--holdout" in flags)
    assert "--holdout" in flags or samplegd("report", "model").exit_code == 0
    page = Path("model/report.html").read_text("utf-8")
    assert ('id="terms"' in page) == ("~ 1" not in flags) and ("of the data was read" in page) == (
        "--fraction" in flags
    )


def test_a_curve_is_drawn_to_its_ends_and_an_event_study_across_its_periods():
    frame = policies(20_000).assign(late=lambda f: f.index % 2 == 0, period=lambda f: f.index % 9)
    frame.loc[:20, "age"] = 130
    write(frame, Path("rows"))
    formula = "claims ~ bs(age, df=4) + late:C(period)"
    assert samplegd("train", "rows", "--formula", formula, "--holdout", 0.2, "--out", "model").exit_code == 0
    curve, study = read_record("model")["views"]["model"]["terms"]
    assert (curve["x"][0], curve["x"][-1]) == (frame.age.min(), 130)
    assert study["levels"] == list("012345678") and [each["name"] for each in study["series"]] == ["late=0", "late=1"]
