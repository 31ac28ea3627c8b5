"""The paper's estimator, and both reproductions against their known values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from commands import in_empty_folder, samplegd  # noqa: F401
from samplegd.data.outputs import read_record
from samplegd.errors import InputError, RunError
from samplegd.examples.gd_regressor import GDRegressor
from samplegd.examples.reproduce.housing import load_housing


def line(columns=1):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, columns))
    return x, 3 * x.sum(axis=1) + random.normal(size=200)


@pytest.mark.parametrize(("columns", "rate", "epochs"), [(1, 1e-4, 7), (3, 1e-3, 200)])
def test_the_estimator_makes_exactly_the_papers_updates(columns, rate, epochs):
    x, y = line(columns)
    m, b = np.full(columns, 100.0), -120.0
    for _ in range(epochs):
        residual = y - x @ m - b
        m, b = m + rate * 2 * residual @ x, b + rate * 2 * residual.sum()
    fitted = GDRegressor(rate, epochs).fit(x, y)
    assert fitted.n_iter_ == epochs
    assert fitted.predict(x) == pytest.approx(x @ m + b, abs=1e-9)


def test_a_diverging_rate_is_told_one_that_works():
    x, y = line()
    with pytest.raises(RunError, match="diverges") as failure:
        GDRegressor(0.1).fit(x, y)
    assert GDRegressor(float(str(failure.value).split()[-1].rstrip("."))).fit(x, y).score(x, y) > 0.85
    with pytest.raises(InputError, match="epochs"):
        GDRegressor(epochs=0).fit(x, y)


def test_the_estimator_in_a_grid_search_with_a_duplicated_column():
    x, y = line()
    search = GridSearchCV(GDRegressor(), {"epochs": [2, 60]}, cv=2, error_score="raise").fit(np.c_[x, x], y)
    assert search.best_params_ == {"epochs": 60}


def test_the_paper(tmp_path):
    result = samplegd("reproduce", "paper")
    record = read_record("out/paper")
    assert record["computed"] == {
        "original": pytest.approx({"mae": 16.424787360546866, "r2": 0.9517612252940124}, rel=1e-13),
        "sampled": pytest.approx({"mae": 16.646637991384672, "r2": 0.9485588105911298}, rel=1e-13),
    }
    descents = [(each["rows"], each["rate"], each["epochs"]) for each in record["descents"]]
    assert descents == [(800, 0.001, 8), (1000, 0.0001, 19), (800, 0.0001, 24)]
    _, picked, uniform = record["selection"]["fits"]
    assert picked["distance"] < 0.01  # weights that match the cross-products make least squares exact
    assert uniform["distance"] == pytest.approx(3.5, rel=0.5)  # the median of √((800/80 - 1) χ²₂)
    assert "16.646637991384672" in result.stdout
    assert "step size alone" in (tmp_path / "out/paper/report.html").read_text()


def test_the_housing_tutorial(reference, tmp_path):
    assert samplegd("reproduce", "housing", "--data", reference / "california-housing.csv").exit_code == 0
    record = read_record("out/housing")
    assert record["rows"] == 17_938
    assert [record["optimum"][key] for key in ("m", "b", "mse")] == pytest.approx(
        [0.343024, 0.528387, 0.343205], abs=1e-6
    )
    assert record["seeds"]["median_mse"] == pytest.approx(0.350, abs=0.002)
    assert record["seeds"]["share_under"] == pytest.approx(0.95, abs=0.025)
    assert len(record["sgd"]["path"]) == len(record["batch"]["path"]) == 101
    assert (tmp_path / "out/housing/report-scaled.png").exists()


def test_housing_from_scikit_learns_loader(monkeypatch):
    class Loaded:
        frame = pd.DataFrame({"MedInc": [1.0, 2, 9, 3], "MedHouseVal": [1.0, 2, 3, 4]})

    monkeypatch.setattr("sklearn.datasets.fetch_california_housing", lambda as_frame: Loaded)
    assert load_housing(None).to_dict("list") == {"income": [1, 2], "value": [1, 2]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["papr"], "Did you mean 'paper'"),
        (["paper", "--data", "other.csv"], "--data is for housing"),
        (["housing", "--data", "absent.csv"], "Cannot read --data absent.csv"),
        (["housing", "--data", "other.csv"], "median_income"),
    ],
)
def test_bad_input(arguments, message, tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    result = samplegd("reproduce", *arguments)
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
