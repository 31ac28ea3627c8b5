"""With default settings the answer is the full data's, on ordinary data and on data built to break a sample."""

import re

import numpy as np
import pandas as pd
import pytest

from fits import assert_full_data_answer, fit, gaps, oracle, outcome, table, true_distance, write
from samplegd.errors import RunError
from samplegd.survey.memory import Budget

ROWS = 120_000
FAMILIES = ["gaussian", "binomial", "poisson"]


@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_data_costs_about_one_pass(tmp_path, family):
    frame = table(ROWS, family, columns=8, seed=1)
    record = fit(write(frame, tmp_path, files=16), family=family).record
    assert_full_data_answer(record, oracle(frame, record))
    assert record["passes"] <= 1.15
    assert record["sample_rows"] == 20_000
    assert record["pca"]["engine"] == "dask-ml"


def sorted_by_target(random, family):
    return table(ROWS, family, seed=2).sort_values("y")


def sorted_by_feature(random, family):
    return table(ROWS, family, seed=3).sort_values("x0")


def heavy_tails(random, family):
    x = random.standard_t(1.5, (ROWS, 4))
    eta = x @ [0.3, -0.2, 0.1, 0]
    return (
        pd.DataFrame(x).add_prefix("x").assign(y=outcome(np.tanh(eta) if family == "poisson" else eta, family, random))
    )


def smallest_component(random, family):
    common, small = random.standard_normal((ROWS, 1)), random.standard_normal((ROWS, 4))
    y = outcome(0.5 * (small[:, 0] - small[:, 1]), family, random)
    return pd.DataFrame(common + 1e-4 * small).add_prefix("x").assign(y=y)


def constant_and_duplicated(random, family):
    frame = table(ROWS, family, seed=4)
    return frame.assign(same=0.1, twice=2 * frame.x1, total=frame.x0 + frame.x2)


def duplicated_at_first_only(random, family):
    frame = table(ROWS, family, seed=5)
    return frame.assign(copy=frame.x1 + (np.arange(ROWS) % 30_000 > 20_000) * random.standard_normal(ROWS))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "make",
    [sorted_by_target, sorted_by_feature, heavy_tails, smallest_component, constant_and_duplicated,
     duplicated_at_first_only],
)  # fmt: skip
def test_hard_data(tmp_path, make, family):
    frame = make(np.random.default_rng(7), family)
    record = fit(write(frame, tmp_path), family=family).record
    assert_full_data_answer(record, oracle(frame, record))
    assert record["passes"] <= 4
    assert record["aliased"] == (["same", "twice", "total"] if make is constant_and_duplicated else [])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_mean_of_a_billion_with_a_spread_of_one(tmp_path, family):
    random = np.random.default_rng(8)
    x = random.standard_normal((ROWS, 2)) + 1e9
    frame = pd.DataFrame(x).add_prefix("x").assign(y=outcome((x - 1e9) @ [0.5, -0.25], family, random))
    record = fit(write(frame, tmp_path), family=family).record
    centred = record | {"intercept": record["intercept"] + 1e9 * sum(record["coefficients"].values())}
    assert gaps(centred, oracle(frame - [1e9, 1e9, 0], record)).max() < 0.01
    assert record["converged"]
    assert record["passes"] <= 2.1


@pytest.mark.parametrize("sentinel", [1e6, 999_999_999, 3e38])
@pytest.mark.parametrize(("rows", "at"), [(ROWS, 0), (ROWS, ROWS - 1), (3000, 5)])
@pytest.mark.parametrize("agrees", [True, False])
def test_a_gross_outlier_does_not_fake_convergence(tmp_path, sentinel, rows, at, agrees):
    frame = table(rows, "binomial", seed=6)
    others = frame.drop(index=at)
    free = oracle(others, fit(others).record)
    frame.loc[at, ["x0", "y"]] = sentinel * frame.x0.std(), int((free.params.x0 > 0) == agrees)
    record = fit(write(frame, tmp_path)).record
    if agrees:  # it is predicted exactly, and has no say
        assert gaps(record, free).max() < 0.01
    else:  # it pins its column's coefficient near zero
        assert abs(record["coefficients"]["x0"] * frame.x0[at]) < 200
        assert gaps(record, oracle(others, fit(others, exclude=["x0"]).record)).max() < 0.02


@pytest.mark.parametrize("solver", ["batch", "lbfgs", "newton"])
def test_a_gross_outlier_does_not_stop_the_full_arm_early(solver):
    frame = table(5000, "binomial", seed=6)
    free = oracle(frame[1:], fit(frame[1:]).record)
    frame.loc[0, ["x0", "y"]] = 1e9 * frame.x0.std(), int(free.params.x0 > 0)
    record = fit(frame, method="full", solver=solver).record
    assert (record["converged"], record["separated"]) == (True, [])
    assert gaps(record, free).max() < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_without_a_correction_the_distance_does_not_rest_on_a_distant_pilot(seed):
    random = np.random.default_rng(seed)
    x = random.standard_t(3, (60_000, 5))
    y = (np.c_[2 * x[:, 0] - 6, 0 * x[:, 0], -x[:, 1] / 2] + random.gumbel(size=(len(x), 3))).argmax(axis=1)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    reported, measured = (fit(frame, family="multinomial", correct=False, verify=v).record for v in (False, True))
    assert measured["distance_kind"] == "measured"
    assert reported["distance"] == pytest.approx(measured["distance"], rel=0.1)


def test_a_pilot_fits_in_a_small_workers_memory():
    budget = Budget(task_memory=500 << 20, partitions=16, folds=1)
    assert budget.pilot_size(10**8, 10) == 250_000
    assert 4 * 8 * 100 * budget.pilot_size(10**8, 100) <= 350 << 20


def test_a_large_mean_that_only_late_rows_have(tmp_path):
    random = np.random.default_rng(9)
    late = np.where(np.arange(ROWS) % 30_000 > 10_000, random.standard_normal(ROWS), np.nan)
    frame = pd.DataFrame({"late": late + 1e9, "y": np.nan_to_num(late) + random.standard_normal(ROWS)})
    record = fit(write(frame, tmp_path)).record
    assert gaps(record, oracle(frame - [1e9, 0], record)).drop("const").max() < 0.01


@pytest.mark.parametrize("order", [None, "y"])
def test_a_class_of_one_in_ten_thousand(tmp_path, order):
    random = np.random.default_rng(10)
    x = random.standard_normal((500_000, 4))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=outcome(x @ [1, -0.5, 0.25, 0] - 9.9, "binomial", random))
    record = fit(write(frame.sort_values(order) if order else frame, tmp_path)).record
    assert_full_data_answer(record, oracle(frame, record))
    assert record["passes"] <= 4


@pytest.mark.parametrize("family", FAMILIES)
def test_numeric_flights_by_month(tmp_path, flights, family):
    columns = ["dep_delay", "distance", "air_time", "hour", "day"]
    frame = flights[[*columns, "arr_delay", "month"]].dropna()
    y = {"gaussian": frame.arr_delay, "binomial": frame.arr_delay > 15, "poisson": frame.arr_delay.clip(0) // 15}
    frame = frame.assign(y=y[family])
    frame.to_parquet(tmp_path, partition_cols=["month"])  # under random names, which seed the sample
    records = [fit(tmp_path, family=family, features=columns, seed=seed).record for seed in range(5)]
    reference = oracle(frame, records[0])
    for record in records:
        assert_full_data_answer(record, reference)
    passes = sorted(record["passes"] for record in records)
    assert passes[0] <= 4
    assert passes[-1] <= 6


def test_a_sample_that_separates_though_the_data_does_not(tmp_path):
    random = np.random.default_rng(11)
    x = random.standard_normal(60_000)
    frame = pd.DataFrame({"x": x, "y": outcome(300 * x, "binomial", random)})
    record = fit(write(frame, tmp_path), sample_size=40).record
    assert record["sample"]["status"] == "separated"
    assert_full_data_answer(record, oracle(frame, record))


@pytest.mark.parametrize("rows", [500, 60_000])
@pytest.mark.parametrize("method", ["sample", "full"])
def test_complete_separation_is_a_failed_fit(rows, method):
    frame = table(rows, columns=3)
    with pytest.raises(RunError, match=r"separation.*'x1'"):
        fit(frame.assign(y=frame.x1 > 3), method=method)


def test_a_level_with_one_positive_row_does_not_derail_the_correction():
    frame = table(ROWS, "binomial", columns=2).assign(g=lambda f: (f.index % 100).astype(str))
    rare = frame.g.isin(["7", "8", "9"])
    frame.loc[rare, "y"] = (frame.index[rare] < 100) * 1
    record = fit(frame).record
    assert not record["separated"]
    assert record["passes"] <= 4.1  # from a sample without its one positive row, such a level takes 12 to 20


@pytest.mark.parametrize("seed", [0, 1])
def test_a_number_that_separates_some_rows_is_named(seed):
    frame = table(40_000, "binomial", seed=seed).assign(flag=lambda f: (np.arange(len(f)) % 500 == 0) * 1.0)
    record = fit(frame.assign(y=frame.y * (1 - frame.flag))).record
    assert record["separated"] == ["flag"]
    assert record["std_errors"]["flag"] is None


@pytest.mark.parametrize("family", FAMILIES)
def test_the_sample_alone_reports_its_true_distance(family):
    frame = table(ROWS, family, seed=12)
    record = fit(frame, family=family, correct=False, sample_size=100).record
    assert record["distance"] == pytest.approx(true_distance(record, oracle(frame, record)), rel=0.1)
    assert (record["std_errors"], record["converged"]) == (None, False)


def test_an_exact_fit_converges(tmp_path):
    frame = table(ROWS).assign(y=lambda f: 2 * f.x0 - f.x3 + 1e6)
    for method in ("sample", "full"):
        record = fit(write(frame, tmp_path), method=method).record
        assert record["converged"]
        assert [record["intercept"], record["coefficients"]["x0"]] == pytest.approx([1e6, 2], rel=1e-8)


def test_a_fit_that_cannot_converge_says_so_unless_epochs_were_given():
    frame = table(3000, "binomial")
    with pytest.raises(RunError, match="did not converge"):
        fit(frame, method="full", learning_rate=1e-9)
    record = fit(frame, method="full", learning_rate=1e-9, epochs=2).record
    assert (record["converged"], record["epochs"]) == (False, 2)


def nist(reference, name):
    lines = (reference / "nist" / f"{name}.dat").read_text().splitlines()
    certified = np.array([line.split()[1:3] for line in lines[30:60] if re.match(r"\s*B\d", line)], float)
    data = np.loadtxt(lines[60:])
    powers = range(1, len(certified) + name.startswith("NoInt"))
    x = data[:, 1:] if name == "Longley" else np.column_stack([data[:, 1] ** k for k in powers])
    return pd.DataFrame(x).add_prefix("x").assign(y=data[:, 0]), certified


@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]
)
@pytest.mark.parametrize("copies", [1, 2000])
def test_nist_certified_values(tmp_path, reference, name, copies):
    frame, certified = nist(reference, name)
    intercept = not name.startswith("NoInt")
    record = fit(write(pd.concat([frame] * copies), tmp_path, files=1), intercept=intercept).record
    ours = [record["intercept"]] * intercept + list(record["coefficients"].values())
    assert not record["aliased"]
    assert ours == pytest.approx(certified[:, 0], rel=1e-5 if name == "Wampler5" else 1e-6, abs=0)
    if copies == 1:
        errors = [record["intercept_std_error"]] * intercept + list(record["std_errors"].values())
        assert errors == pytest.approx(certified[:, 1], rel=1e-5, abs=0 if certified[:, 1].all() else 1e-8)
