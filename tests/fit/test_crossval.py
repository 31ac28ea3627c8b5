"""--alpha cv, against scikit-learn on the same folds."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, ElasticNetCV, LassoCV, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

from fits import design, fit, table, write
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd.workflows.compare import compare
from samplegd.workflows.studying import study_to_fit


def folds_of(folder, **options):
    studied = study_to_fit(folder, Options(target="y", alpha="cv", **options), LocalRunner())
    return np.concatenate([block.fold for part in studied.source.partitions for block in studied.encoding.blocks(part)])


def with_noise(frame, columns=10):
    noise = np.random.default_rng(1).standard_normal((len(frame), columns))
    return frame.join(pd.DataFrame(noise).add_prefix("noise"))


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    frame = with_noise(table(3000))
    frame["kind"] = np.random.default_rng(2).choice(list("abc"), len(frame))
    frame["y"] += 1000 + 0.3 * (frame["kind"] == "b")
    frame.loc[::17, "x1"] = np.nan
    frame["w"] = np.random.default_rng(3).integers(1, 4, len(frame)).astype(float)
    return frame, write(frame, tmp_path_factory.mktemp("regression"))


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1},
        {"l1_ratio": 0.5, "folds": 3, "weight": "w"},
        {"l1_ratio": 1, "standardize": True, "method": "full"},
    ],
    ids=str,
)
def test_least_squares_equals_scikit_learn_on_the_same_folds(regression, options):
    frame, folder = regression
    record = fit(folder, alpha="cv", sample_size=500, **options).record
    search, folds = record["cv"], folds_of(folder, **options)
    x = design(frame, record["coefficients"]).drop(columns="const")
    units = x.std(ddof=0) if options.get("standardize") else pd.Series(1.0, x.columns)
    weights = frame["w"] if "weight" in options else pd.Series(1.0, frame.index)
    x["x1"] = frame["x1"].fillna(np.average(frame["x1"].dropna(), weights=weights[frame["x1"].notna()]))
    settings = {"alphas": search["alphas"], "cv": PredefinedSplit(folds), "tol": 1e-12, "max_iter": 100_000}
    peer = LassoCV(**settings) if options["l1_ratio"] == 1 else ElasticNetCV(l1_ratio=options["l1_ratio"], **settings)
    peer.fit(x / units, frame["y"], sample_weight=weights)
    # Folds differ in size, and scikit-learn's own mean gives each the same say.
    expected = np.average(peer.mse_path_, axis=1, weights=np.bincount(folds, weights))
    assert len(search["alphas"]) == 100
    assert search["mean_deviance"] == pytest.approx(expected, rel=1e-6)
    assert search["std_error"] == pytest.approx(peer.mse_path_.std(axis=1, ddof=1) / search["folds"] ** 0.5, rel=0.1)
    assert record["alpha"] == search["best"] == search["alphas"][expected.argmin()]
    assert 0 < search["alphas"].index(search["best"]) < 99
    peer = ElasticNet(search["best"], l1_ratio=options["l1_ratio"], tol=1e-12, max_iter=100_000)
    peer.fit(x / units, frame["y"], sample_weight=weights)
    numbers = [name for name in x if "kind" not in name]  # the lasso may shift all of a category's levels alike
    for name in numbers:
        expected = peer.coef_[x.columns.get_loc(name)] / units[name]
        assert record["coefficients"][name] == pytest.approx(expected, abs=1e-3 / x[name].std())
        assert (record["coefficients"][name] == 0) == (expected == 0)
        assert search["path"][name][search["alphas"].index(search["best"])] == pytest.approx(expected, rel=1e-4)
    assert max(abs(path[0]) for path in search["path"].values()) < 1e-9


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_equals_scikit_learn_on_the_same_folds(regression, intercept):
    frame, folder = regression
    record = fit(folder, alpha="cv", intercept=intercept).record
    x, y, folds = design(frame, record["coefficients"]).drop(columns="const"), frame["y"], folds_of(folder)
    for alpha, deviance in list(zip(record["cv"]["alphas"], record["cv"]["mean_deviance"], strict=True))[::11]:
        squares = 0
        for learn, held in PredefinedSplit(folds).split():
            peer = Ridge(alpha * len(learn), fit_intercept=intercept, solver="svd").fit(x.iloc[learn], y[learn])
            squares += ((peer.predict(x.iloc[held]) - y[held]) ** 2).sum()
        assert deviance == pytest.approx(squares / len(y), rel=1e-6)


def test_least_squares_costs_no_extra_pass(regression):
    searched = fit(regression[1], alpha="cv", l1_ratio=1, sample_size=500).record
    assert searched["passes"] == fit(regression[1], alpha=0.1, l1_ratio=1, sample_size=500).record["passes"]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_equals_scikit_learn_when_the_sample_is_all_rows(tmp_path, classes):
    frame = with_noise(table(600))
    frame["y"] = pd.qcut(frame["y"], classes, labels=list("abc")[:classes]).astype(str)
    folder = write(frame, tmp_path)
    search, folds = fit(folder, alpha="cv").record["cv"], folds_of(folder)
    x, y = frame.drop(columns="y"), frame["y"]
    assert len(search["path"]) == x.shape[1] * (1 if classes == 2 else classes)
    for i in (10, search["alphas"].index(search["best"]), 45):
        loss = 0
        for learn, held in PredefinedSplit(folds).split():
            peer = LogisticRegression(alpha=search["alphas"][i] * len(learn), solver="newton-cholesky", tol=1e-9)
            loss += log_loss(y[held], peer.fit(x.iloc[learn], y[learn]).predict_proba(x.iloc[held]), normalize=False)
        assert search["mean_deviance"][i] == pytest.approx(2 * loss / len(y), rel=1e-4)


@pytest.mark.parametrize(("family", "method"), [("binomial", "sample"), ("poisson", "full")])
def test_the_chosen_penalty_is_fitted_to_the_full_data(tmp_path, family, method):
    folder = write(with_noise(table(20_000, family)), tmp_path)
    options = {"family": family, "l1_ratio": 1, "standardize": True}
    searched = fit(folder, alpha="cv", method=method, sample_size=2000, **options).record
    exact = fit(folder, alpha=searched["cv"]["best"], method="full", solver="newton", tol=1e-6, **options).record
    assert searched["converged"]
    assert searched["alpha"] == searched["cv"]["best"]
    for name, error in fit(folder, family=family).record["std_errors"].items():
        assert searched["coefficients"][name] == pytest.approx(exact["coefficients"][name], abs=0.01 * error)
    assert min(searched["cv"]["mean_deviance"]) < 0.98 * searched["cv"]["mean_deviance"][0]


@pytest.mark.parametrize("order", [None, "y"])
def test_the_penalty_is_chosen_for_all_the_rows_and_not_for_the_sample(tmp_path, order):
    frame = with_noise(table(100_000, "binomial", columns=3), 7).assign(g=lambda f: np.sqrt(f.index % 400).astype(int))
    frame = (frame.sort_values(order) if order else frame).reset_index(drop=True)
    folder, options = write(frame, tmp_path, files=12), {"categorical": ["g"], "standardize": True, "folds": 3}
    record, folds = fit(folder, alpha="cv", sample_size=4000, **options).record, folds_of(folder, **options)
    search, x = record["cv"], design(frame, record["coefficients"]).drop(columns="const")
    x, best = ((x - x.mean()) / x.std(ddof=0)).to_numpy(), search["alphas"].index(search["best"])

    def deviance(alpha):
        loss = 0
        for learn, held in PredefinedSplit(folds).split():
            peer = LogisticRegression(alpha=alpha * len(learn), solver="newton-cholesky", tol=1e-9)
            loss += log_loss(frame.y[held], peer.fit(x[learn], frame.y[learn]).predict_proba(x[held]), normalize=False)
        return 2 * loss

    near = sorted({best - 3, best, min(best + 3, 49)})
    theirs = [deviance(search["alphas"][i]) for i in near]
    assert len(x) * np.array(search["mean_deviance"])[near] == pytest.approx(theirs, abs=0.5)
    assert theirs[near.index(best)] <= min(theirs) + 0.1
    assert not search["exact"]


def test_compare_gives_every_run_the_chosen_penalty(regression):
    options = Options(target="y", alpha="cv", l1_ratio=1, folds=4)
    runs = compare(regression[1], options, LocalRunner()).record["runs"]
    assert {run["alpha"] for run in runs} == {runs[0]["cv"]["best"]}


def test_a_group_stays_in_one_fold(tmp_path):
    frame = table(2000).assign(shop=np.arange(2000) % 40)
    sizes = Counter(folds_of(write(frame, tmp_path), holdout_by="shop").tolist())
    assert len(sizes) > 1
    assert all(size % 50 == 0 for size in sizes.values())


def test_a_search_that_cannot_work_is_refused(tmp_path):
    with pytest.raises(InputError, match="--alpha cv needs rows in two folds"):
        fit(write(table(100).assign(shop=1), tmp_path / "one"), alpha="cv", holdout_by="shop", holdout=1e-9)
    with pytest.raises(InputError, match="--alpha cv has no coefficient"):
        fit(write(table(100)[["y"]].assign(x=1.0), tmp_path / "flat"), alpha="cv")
