"""The estimators keep scikit-learn's contract, and give one model from any kind of input."""

import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fits import assert_full_data_answer, assert_same_model, oracle, table, write
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor, SamplePCA, load_model

EXPECTED = {"check_dtype_object": "text is a valid feature, so a mixed column is an InputError, not NumPy's TypeError"}


def mixed(family):
    frame = table(600, family, 2)
    random = np.random.default_rng(1)
    frame = frame.assign(plan=random.choice(["a", "b", None], 600), zone=pd.Categorical(random.integers(0, 3, 600)))
    return frame.assign(x0=frame.x0.mask(random.random(600) < 0.1))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [SampleGDRegressor(), SampleGDClassifier(), SamplePCA()],
    expected_failed_checks=lambda estimator: EXPECTED,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_arrays_dask_and_parquet_give_one_model_here_and_on_a_cluster(tmp_path):
    frame = table(6000, "poisson", 3)
    X, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy()
    path, lazy = write(frame, tmp_path), dd.from_pandas(frame, npartitions=3)
    base = SampleGDRegressor(family="poisson").fit(X, y)
    assert_full_data_answer(base.record_, oracle(frame, base.record_))

    def check():
        for data, target in [(path, "y"), (lazy, "y"), (da.from_array(X, (2000, 2)), da.from_array(y, 1700))]:
            model = SampleGDRegressor(family="poisson", sample_size=1000).fit(data, target)
            assert_same_model(base.record_, model.record_)
            assert isinstance(model.predict(data), np.ndarray if data is path else da.Array)
            np.testing.assert_allclose(model.predict(data), model.predict(X))
            assert model.score(data, target) == pytest.approx(base.score(X, y), abs=1e-3)

    check()
    with Client(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        check()


def test_grid_search_over_a_pipeline():
    frame = table(300)
    grid = {"samplegdregressor__alpha": [1e3, 0.0]}
    search = GridSearchCV(make_pipeline(SamplePCA(variance=1), SampleGDRegressor()), grid, cv=2)
    assert search.fit(frame.drop(columns="y"), frame.y).best_params_ == {"samplegdregressor__alpha": 0.0}


def test_pca_matches_scikit_learn():
    X = table(300).to_numpy()
    ours = SamplePCA(scale="none", variance=0.999).fit(X)
    np.testing.assert_allclose(ours.transform(X), PCA(ours.n_components_).fit_transform(X), atol=1e-7)


def test_weights_and_exposures_beside_the_features():
    frame, (w, years) = table(500, "poisson", 2), np.random.default_rng(0).uniform(1, 2, (2, 500))
    X = frame.drop(columns="y")
    model = SampleGDRegressor(family="poisson").fit(X, frame.y, sample_weight=w, exposure=years)
    reference = oracle(frame, model.record_, var_weights=w, exposure=years)
    np.testing.assert_allclose(model.predict(X, exposure=years), reference.fittedvalues, rtol=1e-5)
    for call in (lambda: model.predict(X), model.to_sklearn):
        with pytest.raises(InputError, match="exposure"):
            call()


def test_the_estimator_decides_between_numbers_and_classes():
    X, y = np.arange(8.0)[:, None], np.arange(8) > 3
    assert SampleGDRegressor().fit(X, y * 1).record_["family"] == "gaussian"
    with pytest.warns(ConvergenceWarning, match="separation"):
        predicted = SampleGDClassifier().fit(X, y).predict(X)
    assert predicted.dtype == bool and (predicted == y).all()


def test_save_and_load(tmp_path):
    frame = mixed("binomial")
    model = SampleGDClassifier(positive="0").fit(frame, "y")
    model.save(tmp_path)
    assert load_model(tmp_path).summary() == model.summary()
    (tmp_path / "result.json").unlink()
    alone = load_model(tmp_path)
    assert "std. error" in alone.summary()
    np.testing.assert_allclose(
        alone.predict_proba(frame), SampleGDClassifier().fit(frame, "y").predict_proba(frame), 1e-5
    )


@pytest.mark.filterwarnings("ignore:Unseen levels")
def test_exports_predict_the_same_without_samplegd(tmp_path):
    counts, labels = mixed("poisson").assign(t=np.linspace(1, 2, 600)), mixed("binomial")
    new = counts.drop(columns="y").assign(plan=["new", "a", None] * 200, zone=[0, 7] * 300)
    dated = counts.assign(day=pd.date_range("2024-01-01", periods=600))
    plain = table(100)
    fits = [
        (SampleGDRegressor().fit(plain, "y"), "predict", plain.drop(columns="y")),
        (SampleGDRegressor(features=["day", "x1"]).fit(dated, "y"), "predict", dated),
        (SampleGDRegressor(family="poisson", exposure="t").fit(counts, "y"), "predict", new),
        (SampleGDRegressor(family="negative_binomial").fit(counts, "y"), "predict", new),
        (SampleGDClassifier(positive="0").fit(labels, "y"), "predict_proba", new),
        (SampleGDClassifier(link="cloglog").fit(labels, "y"), "predict_proba", new),
        (SampleGDClassifier().fit(labels.assign(y=[9, 10, 2] * 200), "y"), "predict_proba", new),
    ]
    cases = [(model.to_sklearn(), method, rows, getattr(model, method)(rows)) for model, method, rows in fits]
    script = """
import pickle, sys, numpy
sys.modules.update(samplegd=None, dask=None)
for model, method, rows, expected in pickle.load(sys.stdin.buffer):
    numpy.testing.assert_allclose(getattr(model, method)(rows), expected, atol=1e-9)
"""
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(cases), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
