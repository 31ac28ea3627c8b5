"""Formulas on public data, against statsmodels with patsy. `-m slow` repeats them on all the rows."""

import numpy as np
import pandas as pd
import patsy
import pytest
from scipy import stats

from fits import write
from formula_oracle import FUNCTIONS, assert_as_statsmodels
from samplegd import SampleGDRegressor

FREQUENCY = {"family": "poisson", "exposure": "Exposure"}
POLICIES = [
    ("ClaimNb ~ bs(DrivAge, df=8) * VehGas + bs(log(Density), df=6) + Area", FREQUENCY),
    ("ClaimNb ~ ns(DrivAge, df=5) + ns(clip(VehAge, 0, 20), df=4) + log(BonusMalus) + VehBrand * VehGas", FREQUENCY),
    ("ClaimNb ~ cut(DrivAge, [21, 26, 31, 41, 51, 71]) * VehGas + cut(VehAge, [0, 10])", FREQUENCY),
    ("ClaimNb ~ cut(Density, 10) + C(Area, base='C') + poly(DrivAge, 4)", FREQUENCY),
    ("ClaimNb ~ C(VehPower) + I(BonusMalus > 50) + sqrt(Density) + I(VehAge == 0)", FREQUENCY),
    ("ClaimNb ~ Area * log(BonusMalus) + DrivAge * VehPower", FREQUENCY),
    ("ClaimNb ~ Area + Area:DrivAge + VehGas - 1", FREQUENCY),
    ("ClaimNb ~ Area * VehGas * log(DrivAge)", FREQUENCY),
    ("ClaimNb ~ bs(DrivAge, knots=[25, 40, 60]) + log1p(VehAge):VehGas", FREQUENCY | {"robust": True}),
    ("I(ClaimNb > 0) ~ log(Exposure) + ns(DrivAge, knots=[30, 50]) * VehGas + VehBrand", {"family": "binomial"}),
    (
        "I(clip(ClaimAmount, 0, 50000) / Exposure) ~ ns(DrivAge, df=3) + log(BonusMalus) + Area",
        {"family": "tweedie", "weight": "Exposure"},
    ),
]
SEVERITY = "I(clip(ClaimAmount, 0, 50000) / ClaimNb) ~ poly(DrivAge, 2) * VehGas + cut(VehAge, 4)"
FLIGHTS = [
    ("arr_delay ~ dep_delay * origin + log(distance)", {}),
    ("arr_delay ~ bs(sched_dep_time, df=7) * origin + month(time_hour)", {}),
    ("arr_delay ~ weekday(time_hour) * origin + hour(time_hour)", {}),
    ("arr_delay ~ I(distance / air_time) + origin + ns(dep_delay, df=2)", {"robust": True}),
    ("log(air_time) ~ poly(log(distance), 3) + month(time_hour):distance", {}),
    ("log(air_time) ~ (origin + C(months)) * log(distance) - 1", {}),
    ("air_time ~ log(distance) + cut(sched_dep_time, 6) * origin", {"family": "gamma"}),
    ("I(arr_delay > 15) ~ ns(sched_dep_time, df=4) + origin * month(time_hour)", {"family": "binomial"}),
    ("I(arr_delay > 0) ~ clip(dep_delay, -10, 20) * cut(distance, [500, 1000, 2000])", {"family": "binomial"}),
    ("abs(arr_delay) ~ sqrt(abs(dep_delay)) + exp(-distance / 1000) + I(day ** 2)", {"family": "poisson"}),
    ("arr_delay ~ origin + origin:weekday(time_hour) + dep_delay", {}),
]
HOUSING = [
    ("log(median_house_value) ~ bs(median_income, df=6) + ocean_proximity", {}),
    ("log(median_house_value) ~ ns(median_income, df=4) * ns(housing_median_age, df=3)", {}),
    ("log(median_house_value) ~ poly(latitude, 3) * poly(longitude, 2) + log(median_income)", {}),
    ("median_house_value ~ median_income * ocean_proximity + I(total_rooms / households)", {}),
    ("median_house_value ~ latitude * longitude * cut(housing_median_age, 3)", {}),
    ("median_house_value ~ log(median_income) + cut(housing_median_age, [10, 20, 40])", {"family": "gamma"}),
    ("median_house_value ~ bs(median_income, df=4, degree=1) + log(total_bedrooms)", {"weight": "households"}),
    ("sqrt(median_house_value) ~ C(ocean_proximity, base='INLAND') + I(median_income ** 2 / 10 - latitude)", {}),
    ("I(median_house_value > 200000) ~ ns(median_income, df=4) + log(population / households)", {"family": "binomial"}),
    ("households ~ log(population) * I(housing_median_age >= 30) + log1p(total_rooms)", {"family": "poisson"}),
    ("median_house_value ~ median_income:ocean_proximity + housing_median_age - 1", {}),
]
# Some cells are empty. Which coefficients remain is then a convention, so only the predictions can be compared.
SPARSE_CELLS = ["arr_delay ~ carrier * origin + dep_delay", "arr_delay ~ carrier:origin + log(distance)"]
SIZES = [30_000, pytest.param(None, marks=pytest.mark.slow)]


def cases(table):
    return pytest.mark.parametrize(("formula", "options"), table, ids=[formula for formula, _ in table])


def some(frame, rows):
    return frame if rows is None or rows >= len(frame) else frame.sample(rows, random_state=0).sort_index()


def check(formula, frame, folder, **options):
    """A sample of a tenth of the rows makes sure that the fit has to be corrected."""
    own = {"sample_size": min(len(frame) // 10, 20_000)}
    return assert_as_statsmodels(formula, frame, str(write(frame, folder)), own=own, **options)


@pytest.fixture(scope="module")
def portfolio(reference):
    return pd.read_parquet(reference / "freMTPL2.parquet")


@pytest.fixture(scope="module")
def arrivals(flights):
    known = flights.dropna(subset=["arr_delay", "dep_delay", "air_time"])
    known = known.assign(time_hour=pd.to_datetime(known.time_hour).dt.tz_convert("America/New_York"))
    return known.rename(columns={"month": "months", "hour": "hours"})  # in patsy, they would hide the functions


@pytest.mark.parametrize("rows", SIZES)
@cases(POLICIES)
def test_policies(formula, options, rows, portfolio, tmp_path):
    check(formula, some(portfolio, rows), tmp_path, **options)


def test_severity(portfolio, tmp_path):
    check(SEVERITY, portfolio.query("ClaimAmount > 0"), tmp_path, family="gamma", weight="ClaimNb")


@pytest.mark.parametrize("rows", SIZES)
@cases(FLIGHTS)
def test_flights(formula, options, rows, arrivals, tmp_path):
    check(formula, some(arrivals, rows), tmp_path, **options)


@pytest.mark.parametrize("formula", SPARSE_CELLS)
def test_empty_cells_are_left_out_quietly(formula, arrivals, tmp_path):
    frame = some(arrivals, 30_000)
    model = check(formula, frame, tmp_path, same_coding=False)
    assert model.record_["aliased"] == []
    assert len(model.coef_) == len(frame.groupby(["carrier", "origin"]))
    assert np.isfinite(model.cov_).all()


@cases(HOUSING)
def test_housing(formula, options, housing, tmp_path):
    check(formula, housing.dropna(), tmp_path, **options)


def test_intervals_and_tests_keep_their_digits_in_nearly_dependent_columns(housing):
    """California runs diagonally, so a surface's corners are barely determined. statsmodels' covariance fails here."""
    formula = "log(median_house_value) ~ ns(latitude, df=4) * ns(longitude, df=4)"
    model = SampleGDRegressor(formula=formula).fit(housing)
    y, x = map(np.asarray, patsy.dmatrices(formula, housing, patsy.EvalEnvironment([FUNCTIONS])))
    q, df = np.linalg.qr(x)[0], len(x) - x.shape[1]
    effects = q.T @ y[:, 0]
    dispersion = np.square(y[:, 0] - q @ effects).sum() / df
    ends = model.predict_interval(housing)
    reach = stats.t(df).ppf(0.975) * np.sqrt(dispersion * np.square(q).sum(axis=1))
    np.testing.assert_allclose(ends.upper - ends.prediction, reach, rtol=1e-4)
    test = model.record_["terms"]["ns(latitude, df=4):ns(longitude, df=4)"]
    assert test["statistic"] == pytest.approx(np.square(effects[-16:]).sum() / dispersion, rel=1e-4)
