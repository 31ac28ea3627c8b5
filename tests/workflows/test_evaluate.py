"""`evaluate` against scikit-learn and pandas."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import table, write
from portfolio import policies
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor, evaluate, load_model
from samplegd.scan.groups import in_bands
from samplegd.scan.histogram import Binned
from samplegd.scan.statistic import gather

TERMS = " ~ age + log(density) + fuel"
POWERS = {"gaussian": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


def lorenz_gini(rate, volume, actual):
    sums = pd.DataFrame({"x": volume, "y": actual}).groupby(np.asarray(rate).round(12)).sum().cumsum()
    return 1 - 2 * metrics.auc(np.r_[0, sums.x] / sums.x.iloc[-1], np.r_[0, sums.y] / sums.y.iloc[-1])


@pytest.mark.parametrize("rows", [2000, 150_000])
@pytest.mark.parametrize(
    ("family", "target", "more"),
    [
        ("gaussian", "cost", {}),
        ("gaussian", "cost", {"offset": "shift"}),
        ("poisson", "claims", {"exposure": "years"}),
        ("tweedie", "claims", {"exposure": "years"}),
        ("gamma", "cost", {"link": "inverse"}),
    ],
)
def test_the_metrics_of_numbers(family, target, more, rows):
    model = SampleGDRegressor(
        formula=target + (" ~ age + power + fuel" if "link" in more else TERMS), family=family, weight="w", **more
    ).fit(policies())
    frame = policies(rows, seed=1)
    record, exact = evaluate(model, write(frame, "new")).record, 1e-9 if rows < 10_000 else 1e-4
    y, w, mean, power = frame[target], frame.w, model.predict(frame), POWERS[family]
    years, shift = frame.years if "exposure" in more else 1.0 + 0 * w, frame["shift"] * ("offset" in more)
    constant = shift + years * (w * (y - shift) * years ** (1 - power)).sum() / (w * years ** (2 - power)).sum()
    for prefix, predicted, close in (("", mean, 1e-9), ("constant_", constant, exact)):
        theirs = {
            "deviance": metrics.mean_tweedie_deviance(y, predicted, sample_weight=w, power=power),
            "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=w),
            "mae": metrics.mean_absolute_error(y, predicted, sample_weight=w),
            "r2": metrics.r2_score(y, predicted, sample_weight=w),
        }
        assert {name: record[prefix + name] for name in theirs} == pytest.approx(theirs, rel=close, abs=close)
    assert record["explained"] == pytest.approx(1 - record["deviance"] / theirs["deviance"], abs=min(exact, 1e-7))
    totals = [record[key] for key in ("rows", "exposure", "actual", "expected")]
    assert totals == pytest.approx([rows, w @ years, w @ y, w @ mean], rel=1e-9)
    assert record["gini"] == pytest.approx(lorenz_gini(mean / years, w * years, w * y), abs=exact)
    for name, count in (("lift", 10), ("calibration", 20)):
        bands = pd.DataFrame(record[name])
        own = np.searchsorted(bands.upper * (1 + 1e-13), mean / years)
        np.testing.assert_allclose(bands[["actual", "expected"]].T, [np.bincount(own, w * v) for v in (y, mean)], 1e-9)
        np.testing.assert_allclose(bands.exposure, w @ years / count, 0.02)


@pytest.mark.parametrize("rows", [2000, 150_000])
def test_the_metrics_of_two_classes(rows):
    model, frame = SampleGDClassifier(formula="won" + TERMS).fit(policies()), policies(rows, seed=1)
    record, p = evaluate(model, frame, sample_weight=frame.w).record, model.predict_proba(frame)[:, 1]
    y, weighted, close = frame.won, {"sample_weight": frame.w}, 1e-9 if rows < 10_000 else 1e-4
    assert record["log_loss"] == pytest.approx(metrics.log_loss(y, p, **weighted), abs=1e-9)
    assert record["accuracy"] == pytest.approx(metrics.accuracy_score(y, p > 0.5, **weighted), abs=1e-9)
    assert record["explained"] == pytest.approx(metrics.d2_log_loss_score(y, p, **weighted), abs=1e-9)
    assert record["auc"] == pytest.approx(metrics.roc_auc_score(y, p, **weighted), abs=close)
    assert record["gini"] == pytest.approx(lorenz_gini(p, frame.w, frame.w * y), abs=close)
    share = np.average(y, weights=frame.w)
    assert (record["constant_auc"], record["constant_accuracy"]) == pytest.approx((0.5, max(share, 1 - share)))
    false, true, _ = metrics.roc_curve(y, p, **weighted, drop_intermediate=False)
    x, up = (np.array(record["roc"][key]) for key in ("false_positive", "true_positive"))
    assert np.interp(x + up, false + true, true) == pytest.approx(up, abs=1e-9) and (x[-1], up[-1]) == (1, 1)


def test_the_metrics_of_several_classes_and_a_new_one():
    model, frame = SampleGDClassifier(formula="tier" + TERMS).fit(policies()), policies(seed=1)
    p, odd = model.predict_proba(frame), frame.head(30).assign(tier="other")
    record = evaluate(model, pd.concat([frame, odd]), by="fuel").record
    assert (record["rows"], record["new_class_rows"]) == (3030, 30)
    assert record["explained"] == pytest.approx(metrics.d2_log_loss_score(frame.tier, p), abs=1e-9)
    assert record["accuracy"] == pytest.approx((model.predict(frame) == frame.tier).sum() / 3030)
    assert record["actual"] == frame.tier.value_counts().to_dict()
    diesel = dict(zip(model.classes_, p[frame.fuel == "diesel"].sum(axis=0), strict=True))
    assert record["by"]["fuel"][0]["expected"] == pytest.approx(diesel, rel=1e-9)


def test_rows_with_one_rate_are_tied_whatever_their_exposure():
    frame = policies()
    model = SampleGDRegressor(formula="claims ~ fuel", family="poisson", exposure="years").fit(frame)
    record = evaluate(model, frame).record
    assert len(record["lift"]) == 2
    assert record["gini"] == pytest.approx(lorenz_gini(1 * (frame.fuel == "diesel"), frame.years, frame.claims), 1e-9)


@pytest.mark.filterwarnings("ignore:Unseen levels")
def test_actual_against_expected_by_any_column():
    model = SampleGDRegressor(formula="claims" + TERMS, family="poisson", exposure="years").fit(policies())
    frame = policies(20_000, seed=1, gaps=0.05, new=True)
    names = ["region", "member", "doors", "age", "density", "start"]
    found, frame["mean"] = evaluate(model, write(frame, "new"), by=names), model.predict(frame)
    assert found.record["unseen_levels"] == {"fuel": (~frame.fuel.isin(["diesel", "petrol"])).sum()}
    for name in names:
        table, values = found.by(name), frame[name]
        if name in names[3:]:
            values = (values - pd.Timestamp(0)) / pd.Timedelta(days=1) if name == "start" else values.astype(float)
            values = pd.cut(values, [-np.inf, *table.upper.dropna()], labels=table.index[:-1]).astype(object)
            assert 8 <= len(table) <= 11 and table.exposure[:-1].max() < 0.2 * frame.years.sum()
        labels = values.map(
            lambda v: (
                "(missing)"
                if pd.isna(v)
                else str(v).removesuffix(".0").replace("True", "true").replace("False", "false")
            )
        )
        theirs = frame.groupby(labels).agg(rows=("w", "size"), actual=("claims", "sum"), expected=("mean", "sum"))
        np.testing.assert_allclose(table[theirs.columns], theirs.loc[table.index], 1e-9)
        assert len(table) == len(theirs) and table.index[-1] == "(missing)"


def test_two_models_are_compared_row_by_row():
    write(frame := policies(), "data")
    for out, formula in (("a", "claims" + TERMS), ("b", "claims ~ fuel + power")):
        flags = "--family", "poisson", "--exposure", "years", "--weight", "w", "--out", out
        assert samplegd("train", "data", "--formula", formula, *flags).exit_code == 0
    result = samplegd("evaluate", "a", "data", "--against", "b", "--by", "region,age", "--out", "judged")
    assert "this model is better" in result.stdout and "constant" in result.stdout, result.output
    against = json.loads(Path("judged/result.json").read_text())["against"]
    y, w, (a, b) = frame.claims, frame.w, (load_model(name).predict(frame) for name in "ab")
    gaps = 2 * (y * np.log(b / a) + a - b)
    mean = np.average(gaps, weights=w)
    error = (w * (gaps - mean)).std(ddof=1) * len(w) ** 0.5 / w.sum()
    assert (against["difference"], against["std_error"]) == pytest.approx((mean, error), rel=1e-9)
    bands = pd.DataFrame(against["double_lift"])
    own = np.searchsorted(bands.upper * (1 + 1e-13), a / b)
    np.testing.assert_allclose(bands[["actual", "expected", "against"]].T, [np.bincount(own, w * v) for v in (y, a, b)])
    page = Path("judged/report.html").read_text("utf-8")
    assert all(f'id="{name}"' in page for name in ("double-lift", "calibration", "lift", "lorenz", "actual-expected"))
    assert "<b>$" not in page


def test_a_model_of_arrays_is_evaluated_on_arrays():
    frame = policies()
    X, given = frame[["age", "power"]].to_numpy(), {"exposure": frame.years}
    model = SampleGDRegressor(family="poisson").fit(X, frame.claims.to_numpy(), frame.w, **given)
    theirs = metrics.mean_poisson_deviance(frame.claims, model.predict(X, **given))
    assert evaluate(model, X, frame.claims, **given).record["deviance"] == pytest.approx(theirs, rel=1e-9)
    with pytest.raises(InputError, match="There is no model"):
        evaluate("absent", X)


def test_the_holdout_is_scored_as_evaluate_would():
    frame = policies()
    options = {"family": "poisson", "exposure": "years", "holdout_filter": "power > 110"}
    model = SampleGDRegressor(formula="claims" + TERMS, **options).fit(frame)
    held, record = model.record_["holdout"], evaluate(model, frame, filter="power > 110").record
    assert "constant_deviance" in held and held == pytest.approx({key: record[key] for key in held}, rel=1e-12)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model data --by regoin", "--by: there is no column 'regoin'. Did you mean 'region'?"),
        ("model unlabelled", "target needs column 'claims'"),
        ("model empty", "3,000 no target"),
        ("model data --against other", "--against: the other model predicts 'cost'"),
        ("model data --weight region", "--weight: column 'region'"),
        ("model data --against other --out other", "--out other holds"),
    ],
)
def test_bad_input_is_named(words, message):
    write(frame := policies(), "data"), write(frame.drop(columns="claims"), "unlabelled")
    write(frame.assign(claims=np.nan), "empty")
    for out, target in (("model", "claims"), ("other", "cost")):
        SampleGDRegressor(formula=f"{target} ~ age").fit(frame).save(out)
    result = samplegd("evaluate", *words.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@given(st.lists(st.floats(), min_size=1, max_size=200), st.integers(1, 7), st.sampled_from([16, 64, 300]))
def test_a_histogram_is_the_same_however_the_rows_are_split(values, parts, most):
    x, statistic = np.array(values), Binned(lambda x: (x, np.ones((2, len(x)))), most)
    whole = gather(statistic, [x]).in_order()
    merged = statistic.merge([gather(statistic, np.array_split(own, 2)) for own in np.array_split(x[::-1], parts)])
    np.testing.assert_array_equal(
        np.c_[whole.edges, whole.sums], np.c_[merged.in_order().edges, merged.in_order().sums]
    )
    known = ~np.isnan(whole.edges)
    assert len(whole.edges) <= most
    assert whole.sums[known, 0].cumsum().tolist() == [(x <= edge).sum() for edge in whole.edges[known]]


@given(
    st.integers(0, 99), st.sampled_from([1e-9, 1, 1e9]), st.sampled_from([0, 5, 1e6]), st.sampled_from([0, 0.5, 0.995])
)
def test_bands_hold_exactly_the_rows_between_their_edges(seed, scale, centre, tied):
    random = np.random.default_rng(seed)
    x = scale * (centre + random.standard_t(2, 9000) * (random.random(9000) >= tied))
    for even in (False, True):
        bands = in_bands(gather(Binned(lambda x: (x, np.ones((2, len(x)))), 4096), [x]), even)
        counts = [(x == high if low == high else (x > low) & (x <= high)).sum() for low, high in bands.edges]
        assert bands.sums[:, 0].tolist() == counts and sum(counts) >= (8950 if even else 9000)


@pytest.mark.parametrize("condition", ["day >= 3", "n >= 3250", "day >= 1 and n < 1100 and x0 > 3"])
def test_the_filtered_count_includes_skipped_files_and_row_groups(condition, tmp_path):
    frame = table(4000).assign(n=np.arange(4000), day=np.arange(4000) // 1000)
    for day, rows in frame.groupby("day"):
        write(rows.drop(columns="day"), tmp_path / f"data/day={day}", files=1, row_group_size=100)
    model = SampleGDRegressor(features=["x0"], filter=condition).fit(tmp_path / "data", "y")
    model.save("model")
    evaluated = samplegd("evaluate", "model", tmp_path / "data", "--filter", condition, "--json")
    for record in (model.record_, json.loads(evaluated.stdout)):
        assert record["dropped"] == {"filtered": len(frame) - len(frame.query(condition))}
        assert record["files_read"] == 1
