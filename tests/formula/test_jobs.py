"""Formulas in every job, from the command line, job files and Python."""

import json
import pickle
import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from distributed import Client
from sklearn.decomposition import PCA
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.model_selection import GridSearchCV

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import assert_same_model, fit, write
from formula_oracle import FUNCTIONS, assert_as_statsmodels, policies, reference_fit
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor, SamplePCA, compare, load_model, sample
from samplegd.model import Model

FORMULA = "y ~ bs(age, df=5) * sex + log(density) + region * fuel + car:region"
POISSON = {"family": "poisson", "exposure": "years"}
FLAGS = "--formula", FORMULA, "--family", "poisson", "--exposure", "years"


@pytest.fixture(scope="module")
def frame():
    return policies(8000)


@pytest.fixture(scope="module")
def data(frame, tmp_path_factory):
    return str(write(frame, tmp_path_factory.mktemp("policies")))


@pytest.fixture(scope="module")
def model(data):
    return SampleGDRegressor(formula=FORMULA, **POISSON).fit(data)


def record_of(*arguments):
    result = samplegd(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_command_line_and_a_job_file_fit_what_python_fits(data, model):
    Path("job.yaml").write_text(f"data: {data}\nformula: {FORMULA}\nfamily: poisson\nexposure: years\nout: b\n")
    for record in (record_of("train", data, *FLAGS, "--out", "a"), record_of("train", "--config", "job.yaml")):
        assert record["formula"] == FORMULA
        assert_same_model(record, model.record_, within=1e-6)
    printed = samplegd("train", data, *FLAGS, "--reference", "largest", "--out", "a").stdout
    assert printed.startswith(FORMULA) and re.search(r"region:fuel +6 ", printed) and "'region=south'" in printed
    assert samplegd("report", "a").exit_code == 0
    wrong = samplegd("train", data, "--formula", "y ~ age + regoin", "--out", "c")
    assert wrong.exit_code == 2 and "Did you mean 'region'?\n    y ~ age + regoin\n              ^" in wrong.stderr


def test_predict_takes_raw_columns_and_gives_intervals_and_rates(frame, model):
    model.save("model")
    write(frame.drop(columns=["y", "years"]).assign(age=frame.age.mask(frame.index < 3, 120)), "new")
    record = record_of("predict", "model", "new", "--interval", "--rate", "--out", "scored")
    assert record["columns"][:3] == ["prediction", "lower", "upper"]
    assert record["beyond_range"] == {"bs(age, df=5)": 3} and record["rate"]
    theirs = reference_fit(FORMULA, frame, **POISSON)[0]
    expected = theirs.get_prediction(theirs.model.exog, exposure=np.ones(len(frame))).summary_frame()[3:]
    scored = pd.read_parquet("scored")[3:][["prediction", "lower", "upper"]]
    np.testing.assert_allclose(scored, expected[["mean", "mean_ci_lower", "mean_ci_upper"]], rtol=1e-4)
    rows = frame[3:].drop(columns="years")
    pd.testing.assert_frame_equal(load_model("model").predict_interval(rows, exposure=1), scored)
    lazy = model.predict_interval(dd.from_pandas(rows, npartitions=2), exposure=2)
    np.testing.assert_allclose(lazy.compute(), 2 * scored)
    assert "bs(age, df=5) in 3 rows" in samplegd("predict", "model", "new", "--rate", "--out", "scored").stdout
    assert "needs column 'years'" in samplegd("predict", "model", "new", "--out", "scored").stderr


def test_what_has_no_interval_or_rate_says_so(frame, data):
    record_of("train", data, "--formula", "y ~ age", "--alpha", "0.1", "--out", "model")
    for flag, words in [("--interval", "penalised"), ("--rate", "fitted with --exposure")]:
        result = samplegd("predict", "model", data, flag, "--out", "scored")
        assert result.exit_code == 2 and words in result.stderr
    assert not hasattr(load_model("model"), "cov_") and load_model("model").table().std_error.isna().all()
    released = Path(__file__).parents[1] / "models/0.1.0"
    with pytest.raises(InputError, match="train it again"):
        load_model(released / "gaussian").predict_interval(released / "rows.parquet")
    with pytest.raises(InputError, match="above 0"):
        SampleGDRegressor(formula="y ~ age", **POISSON).fit(frame).predict(frame, exposure=0)


def test_an_interval_under_the_inverse_link_is_in_order(frame):
    model = SampleGDRegressor(formula="car ~ age", family="gamma", link="inverse").fit(frame[:200])
    ends = model.predict_interval(pd.DataFrame({"age": [40, 1e4, -1e4]}))
    assert ((ends.lower < ends.prediction) & (ends.prediction < ends.upper)).all()
    assert np.isinf(ends[1:]).sum(axis=1).tolist() == [1, 1]


def test_the_model_file_holds_the_terms_as_plain_data(frame, model):
    model.save("model")
    stored = json.loads(Path("model/model.json").read_text())
    spline, logarithm = stored["terms"][0]["factors"][0], stored["terms"][2]["factors"][0]
    assert stored["version"] == 2 and spline["bounds"] == [18, 89] and len(spline["knots"]) == 2
    assert logarithm["expression"] == ["log", ["column", "density"]]
    Path("model/result.json").unlink()
    for copy in (load_model("model"), pickle.loads(pickle.dumps(model))):
        assert copy.formula == FORMULA
        np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
        np.testing.assert_allclose(copy.cov_, model.cov_)
    for old, new in [('["log"', '["eval"'), ('"bounds"', '"ends"'), ('"root": "', '"root": "AAAA')]:
        with pytest.raises(InputError, match="not a model that samplegd can read"):
            Model.from_json(json.dumps(stored).replace(old, new), "m")


@pytest.mark.parametrize(
    "own",
    [
        {"method": "full", "solver": "newton"},
        {"method": "full", "solver": "lbfgs"},
        {"solver": "adam", "sample_size": 1500},
        {"solver": "sgd", "sample_size": 1500, "scale": "minmax"},
    ],
)
def test_every_method_reaches_the_same_fit(own, frame, data):
    assert_as_statsmodels(FORMULA, frame, data, own=own, **POISSON)
    assert_as_statsmodels("y ~ car:region", frame, data, own=own, **POISSON)


def test_on_a_cluster(frame, data, shared_cluster):
    with Client(shared_cluster.address):
        for rows in (data, dd.from_pandas(frame, npartitions=3)):
            assert_as_statsmodels(FORMULA, frame, rows, own={"sample_size": 1500}, **POISSON)


def test_the_holdout_is_scored_on_the_computed_target(frame, data):
    formula = "log1p(y) ~ ns(age, df=3) * sex"
    held = SampleGDRegressor(formula=formula, holdout_filter="power = 4").fit(data)
    rest, rows = SampleGDRegressor(formula=formula).fit(frame.query("power != 4")), frame.query("power == 4")
    np.testing.assert_allclose(held.coef_, rest.coef_)
    assert held.record_["holdout"]["deviance"] == pytest.approx(np.mean((np.log1p(rows.y) - rest.predict(rows)) ** 2))
    assert held.score(rows) == pytest.approx(held.record_["holdout"]["r2"])
    guarded = ["train", data, "--holdout", "0.3", "--max-loss-increase", "0.01", "--out", "model", "--formula"]
    assert [samplegd(*guarded, each).exit_code for each in (formula, formula + "+ fuel", "log1p(y) ~ fuel")] == [
        0,
        0,
        3,
    ]


def test_a_penalty_is_on_every_cell_but_for_a_chosen_reference(frame):
    cells = pd.get_dummies(frame.region + frame.sex, dtype=float)
    regions, slopes = pd.get_dummies(frame.region, dtype=float), pd.get_dummies(frame.sex).mul(frame.car, axis=0)
    x = pd.concat([regions, pd.get_dummies(frame.sex, dtype=float), frame.car, cells, slopes.add_prefix("car")], axis=1)
    formula = "y ~ region * sex + car * sex"
    ridge = SampleGDRegressor(formula=formula, alpha=0.1).fit(frame)
    np.testing.assert_allclose(ridge.coef_, Ridge(0.1 * len(x)).fit(x, frame.y).coef_, atol=1e-8)
    x = x.drop(columns=["south", "southf", "southm"])
    net = SampleGDRegressor(formula=formula, alpha=0.01, l1_ratio=0.5, standardize=True, reference="region=south")
    theirs = ElasticNet(0.01, tol=1e-12, max_iter=10**5).fit(x / x.std(ddof=0), frame.y)
    np.testing.assert_allclose(net.fit(frame).coef_, theirs.coef_ / x.std(ddof=0), atol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_cross_validation_chooses_a_penalty(family, frame, data):
    options = {"formula": FORMULA, "family": family, "l1_ratio": 1, "sample_size": 3000}
    chosen = SampleGDRegressor(alpha="cv", **options).fit(data)
    again = SampleGDRegressor(alpha=chosen.record_["alpha"], **options).fit(data)
    assert 0 < np.count_nonzero(chosen.coef_) < len(chosen.coef_)
    np.testing.assert_allclose(chosen.predict(frame), again.predict(frame), rtol=1e-3)


def test_compare_and_tune_keep_the_formulas_model(frame, data):
    expected = fit(data, formula=FORMULA, holdout=0.2, **POISSON).record
    compared = compare(data, formula=FORMULA, **POISSON)
    assert compared.table.converged.iloc[:2].all()
    assert_same_model(compared.model.record_, expected)
    record_of("compare", data, "--formula", "log1p(y) ~ bs(age, df=4) * sex", "--out", "compared")
    assert "bs(age, df=4)[1]" in Path("compared/report.html").read_text()
    record_of("tune", data, *FLAGS, "--sample-size", "1000,2000", "--solver", "batch,adam", "--out", "tuned")
    assert_same_model(load_model("tuned").record_, expected)
    assert load_model("tuned").predict_interval(frame[:3]).notna().all(axis=None)


def test_state_keeps_the_knots_until_a_row_is_beyond_them(frame):
    options = {"formula": "log1p(y) ~ bs(car, df=5) * sex + .", "state": "state", "target": None}
    frame = frame[["y", "car", "sex", "region"]]
    data = write(frame[:6000], "data")

    def run():
        result = fit(str(data), **options)
        spline, rows = result.model.predictor.design.factors["bs(car, df=5)"], pd.read_parquet(data)
        assert spline.bounds == (rows.car.min(), rows.car.max())
        theirs = reference_fit(f"log1p(y) ~ bs(car, knots={spline.knots}) * sex + region", rows[list(frame)])[0]
        np.testing.assert_allclose(result.model.predict(rows), theirs.fittedvalues, atol=1e-9)
        return result.record["files_read"], spline.knots, result.record["left_out"]

    first = run()
    assert run() == (0, first[1], {})
    frame[6000:].query("1 < car < 20").assign(extra=1.5).to_parquet(data / "part-0004.parquet", index=False)
    assert run() == (1, first[1], {"extra": "newer than the feature list in --state"})
    frame[:50].assign(car=frame.car + 100).to_parquet(data / "part-0005.parquet", index=False)
    files, knots, _ = run()
    assert files == 6 and knots != first[1] and run()[0] == 0


def test_pca_sample_and_describe_take_a_formula(frame, data):
    formula = "~ log(density) + bs(age, df=4) + car:sex"
    x = patsy.dmatrix(formula + "- 1", frame, patsy.EvalEnvironment([FUNCTIONS]))
    scores = SamplePCA(formula=formula, scale="none", variance=1).fit(frame).transform(frame)
    np.testing.assert_allclose(np.abs(scores), np.abs(PCA().fit_transform(x)), atol=1e-8)
    assert len(record_of("pca", data, "--formula", "log1p(y) " + formula, "--scores", "--out", "pca")["columns"]) == 7
    picked = sample(data, formula="log1p(y) " + formula, sample_size=2000)
    assert list(picked) == [*frame, "sample_weight"]
    for values in (lambda f: np.log(f.density), lambda f: f.car * (f.sex == "m"), lambda f: np.log1p(f.y)):
        assert np.average(values(picked), weights=picked.sample_weight) == pytest.approx(values(frame).mean(), rel=1e-4)
    assert list(record_of("describe", data, "--formula", formula)["columns"]) == ["density", "age", "car", "sex"]


def test_scikit_learn_can_search_over_formulas(frame):
    grid = {"formula": ["~ fuel", "~ ns(age, df=3, bounds=[18, 89]) * sex"]}
    search = GridSearchCV(SampleGDRegressor(family="poisson"), grid, cv=2).fit(frame.drop(columns="y"), frame.y)
    assert search.best_params_["formula"] == grid["formula"][1]
    claimed = SampleGDClassifier(formula="I(y > 0) ~ log(age)").fit(frame)
    assert claimed.classes_.tolist() == [False, True]
    assert claimed.score(frame) == (claimed.predict(frame) == (frame.y > 0)).mean()
    with pytest.raises(InputError, match="requires y"):
        SampleGDRegressor(formula="~ age").fit(frame)


@pytest.mark.filterwarnings("ignore:Beyond the training range")
@pytest.mark.parametrize("gaps", [False, True])
def test_to_sklearn_handles_functions_of_one_column(gaps, frame):
    formula = "y ~ bs(age, df=5) + ns(log(density), df=3) + poly(power, 2) + cut(car, 4) + sqrt(clip(car, 1, 9)) + car"
    holes = frame.assign(
        **{name: frame[name].mask(frame.index % k == 0) for k, name in enumerate(frame.columns[:3], 7)}
    )
    model = SampleGDRegressor(formula=formula + "+ C(region, base='west')", **POISSON).fit(holes if gaps else frame)
    served, rows = model.to_sklearn(), holes.assign(age=holes.age + 5)[model.feature_names_in_]
    assert b"samplegd" not in pickle.dumps(served)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(served.predict(rows), model.predict(rows), rtol=1e-9)


@pytest.mark.parametrize("term", ["age:sex", "I(age / car)", "month(start)"])
def test_to_sklearn_names_the_term_that_it_cannot_handle(term, frame):
    with pytest.raises(InputError, match=re.escape(f"the term '{term}'") + ".*samplegd export"):
        SampleGDRegressor(formula=f"y ~ log(car) + {term}").fit(frame).to_sklearn()
