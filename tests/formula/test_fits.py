"""What a formula's terms compute, how interactions are coded, and what happens to awkward rows."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

from fits import assert_same_model, fit, write
from formula_oracle import assert_as_statsmodels, gaps, policies, reference_fit
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor
from samplegd.data.frames import open_frame
from samplegd.design.predictor import Evaluator
from samplegd.glm.block import Block, concatenate
from samplegd.glm.linalg import mirrored
from samplegd.options import SourceOptions
from samplegd.survey import knots

R_BASES = json.loads(Path(__file__).with_name("r_bases.json").read_text())["cases"]


@pytest.fixture(scope="module")
def frame():
    return policies()


def fitted(formula, data, **options):
    return SampleGDRegressor(formula=formula, **options).fit(data)


def chunk_of(predictor, frame):
    source = open_frame(frame, SourceOptions())
    return next(source.partitions[0].chunks(predictor.schema(source)))


@pytest.mark.parametrize("case", R_BASES, ids=lambda case: case["term"])
def test_bases_equal_those_of_r(case):
    rows = pd.DataFrame({"x": case["rows"], "y": np.cos(case["rows"])})
    predictor = fit(rows, formula=f"y ~ {case['term']}").model.predictor
    ours = np.transpose(predictor.design.numbers(chunk_of(predictor, pd.DataFrame({"x": case["at"]}))))
    size = len(rows) ** 0.5 if case["term"].startswith("poly") else 1  # R's columns have length 1
    np.testing.assert_allclose(ours / size, np.reshape(case["basis"], ours.shape), atol=1e-12)


@given(st.integers(0, 999))
def test_a_block_multiplies_as_its_dense_matrix_does(seed):
    random, n, d, sparse = np.random.default_rng(seed), (20, 90)[seed % 2], 1 + seed % 11, 9
    codes = np.array([random.integers(-1, 3, n), np.where(random.random(n) < 0.5, -1, 8)], np.int32)
    places = np.array([random.choice([-1, 3, 4], n), random.choice([-1, 5, 6, 7], n)], np.int32)
    dense, values = np.vstack([np.ones(n), random.normal(size=(d - 1, n))]), random.normal(size=(2, n))
    whole = Block(dense, codes, d + sparse, dense[0], places=places, values=values)
    block = concatenate([whole.take(np.arange(15)), whole.take(np.arange(15, n))])
    x = np.vstack([dense, np.zeros((sparse + 1, n))])
    for own, entries in [*zip(codes, [1, 1], strict=True), *zip(places, values, strict=True)]:
        x[np.where(own < 0, -1, d + own), np.arange(n)] = entries
    x, theta, weights, extra = x[:-1], random.normal(size=(2, d + sparse)), *random.normal(size=(2, n))
    np.testing.assert_allclose(block.dot(theta), theta @ x, atol=1e-12)
    np.testing.assert_allclose(block.sums(values), values @ x.T, atol=1e-12)
    gram, square = np.zeros((d + sparse, d + sparse)), random.normal(size=(sparse, sparse))
    np.testing.assert_allclose(block.add_gram(gram, weights, extra=extra)[:-1], x @ (weights * extra), atol=1e-12)
    np.testing.assert_allclose(mirrored(gram), x * weights @ x.T, atol=1e-12)
    np.testing.assert_allclose(block.level_quadratic(square), (square @ x[d:] * x[d:]).sum(axis=0), atol=1e-12)


VARIABLES = ["sex", "region", "cut(power, [6, 9])", "car", "log(density)", "bs(age, df=4)"]
TERMS = st.lists(st.sampled_from(VARIABLES), min_size=1, max_size=3, unique=True).map(":".join)


@given(st.lists(TERMS, min_size=1, max_size=4), st.booleans())
def test_any_mix_of_terms_spans_what_patsy_spans_and_has_full_rank(terms, intercept):
    frame, formula = policies(3000, "gaussian"), f"y ~ {' + '.join(terms)}" + " - 1" * (not intercept)
    # Without an intercept, a row at a spline's own bound would have no standard error to be measured in.
    formula = formula.replace("df=4", "knots=[50], bounds=[10, 95]")
    theirs = formula.replace("bounds=[10, 95]", "lower_bound=10, upper_bound=95")
    model = assert_as_statsmodels(formula, frame, same_coding=False, theirs=theirs)
    assert model.record_["aliased"] == []
    assert len(model.coef_) + intercept == len(frame) - reference_fit(theirs, frame)[0].df_resid


def test_coefficients_have_the_values_and_the_order_of_treatment_contrasts(frame):
    formula = "y ~ age * sex + region * fuel + ns(car, df=2):sex"
    model = fitted(formula, frame)
    assert list(model.coef_names_[:9]) == [
        *["age", "sex=m", "region=north", "region=south", "region=west", "fuel=other", "fuel=petrol", "age:sex=m"],
        "region=north:fuel=other",
    ]
    assert list(model.coef_names_[-4:]) == [f"sex={sex}:ns(car, df=2)[{k}]" for k in (1, 2) for sex in "fm"]
    assert model.record_["references"] == ["sex=f", "region=east", "fuel=diesel"]
    theirs = smf.ols("y ~ age * sex + region * fuel", frame).fit()
    ours = fitted("y ~ age * sex + region * fuel", frame)
    names = [re.sub(r"\[T\.(\w+)\]", r"=\1", name).replace("Intercept", "(intercept)") for name in theirs.params.index]
    table, order = ours.table().loc[names], ours.table().index.get_indexer(names)
    np.testing.assert_allclose(table[["estimate", "std_error", "p"]].T, [theirs.params, theirs.bse, theirs.pvalues])
    np.testing.assert_allclose(table[["lower", "upper"]], theirs.conf_int())
    np.testing.assert_allclose(ours.cov_[np.ix_(order, order)], theirs.cov_params(), atol=1e-14)
    tests = theirs.wald_test_terms(scalar=True).table
    assert {name: test["p"] for name, test in ours.record_["terms"].items()} == pytest.approx(dict(tests.pvalue[1:]))


def test_a_large_category_times_a_number_stays_sparse():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"store": random.integers(0, 300, 9000).astype(str), "x": random.normal(size=9000)})
    frame["y"] = frame.x * (frame.store.astype(int) % 7) + frame.store.str.len()
    predictor = fit(frame, formula="y ~ store * x").model.predictor
    ((_, block),) = Evaluator(predictor).blocks(chunk_of(predictor, frame))
    assert block.dense.shape[0] + block.codes.shape[0] + block.values.shape[0] == 4
    np.testing.assert_allclose(block.eta(predictor.theta)[0], frame.y, atol=1e-8)


def test_too_many_cells_are_refused_by_the_terms_name():
    rows = np.arange(40_000)
    with pytest.raises(InputError, match="'a:b' has over 16,384 cells"):
        fit(pd.DataFrame({"a": rows % 400, "b": rows % 401, "y": rows % 7}), formula="y ~ C(a):C(b)")


def test_a_number_far_from_zero_keeps_its_digits_within_levels(frame):
    near, far = (fitted("y ~ car * region", frame.assign(car=frame.car + shift)) for shift in (0, 1e9))
    assert far.record_["aliased"] == []
    slopes = [name for name in near.coef_names_ if "car" in name]
    np.testing.assert_allclose(far.table().loc[slopes], near.table().loc[slopes], rtol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_rows_in_any_order_or_files_give_one_model(family, tmp_path):
    frame = policies(20_000, family)
    formula = "y ~ bs(age, knots=[30, 50]) * sex + ns(log(density), knots=[4, 6]) + cut(car, [3, 9]) * region"
    layouts = [(frame, 1), (frame.sort_values("age"), 7), (frame.sort_values(["region", "density"])[::-1], 23)]
    first, *others = (
        fit(
            write(rows, tmp_path / str(files), files, row_group_size=500),
            formula=formula,
            sample_size=2000,
            family=family,
        )
        for rows, files in layouts
    )
    for other in others:
        assert other.model.predictor.design == first.model.predictor.design
        assert list(other.record["coefficients"]) == list(first.record["coefficients"])
        assert_same_model(first.record, other.record, within=1e-8 if family == "gaussian" else 0.005)


def test_knots_of_sorted_files_come_from_all_of_them(tmp_path, monkeypatch):
    frame = policies(40_000).sort_values("car")
    monkeypatch.setattr(knots, "EXACT_ROWS", 10_000)
    monkeypatch.setattr(knots, "SPREAD_ROWS", 4000)

    def spline(**options):
        model = fit(write(frame, tmp_path, 8), formula="y ~ bs(car, df=6)", **options).model
        return model.predictor.design.factors["bs(car, df=6)"]

    assert spline().bounds == (frame.car.min(), frame.car.max())
    np.testing.assert_allclose(np.searchsorted(frame.car, spline().knots) / len(frame), [0.25, 0.5, 0.75], atol=0.04)
    assert spline() == spline() != spline(seed=1)
    few = frame.query("age < 25").car  # the filter leaves few enough rows for exact knots
    assert spline(filter="age < 25").knots == pytest.approx(few.quantile([0.25, 0.5, 0.75]).tolist(), rel=1e-14)


@pytest.mark.parametrize("term", ["ns(x, df={})", "bs(x, df={})", "bs(x, df={}, degree=1)"])
@pytest.mark.parametrize("heap", [0, 4, 9])
@pytest.mark.parametrize("df", [3, 5, 9, 12])
def test_a_spline_of_heaped_values_has_its_df_if_there_are_enough_values(term, heap, df):
    random = np.random.default_rng(heap)
    x = np.r_[np.full(700, heap), np.arange(300) % 10] ** 1.5
    record = fit(pd.DataFrame({"x": x, "y": random.standard_normal(1000)}), formula=f"y ~ {term.format(df)}").record
    assert (record["terms"][term.format(df)]["df"], record["aliased"]) == (min(df, 9), [])


def test_tied_values_give_fewer_bands_but_as_many_knots(frame):
    tied = frame.assign(car=frame.car.clip(lower=8))
    model = fitted("y ~ bs(car, df=7) + cut(power, 40)", tied)
    assert model.record_["aliased"] == []
    assert {name: test["df"] for name, test in model.record_["terms"].items()} == {
        "bs(car, df=7)": 7,
        "cut(power, 40)": 7,
    }
    with pytest.raises(InputError, match=r"'poly\(power, 9\)' needs 10 distinct values, but its rows have 8"):
        fitted("y ~ poly(power, 9)", frame)
    for value in (1.0, np.nan):
        with pytest.raises(InputError, match=r"'ns\(car\)' needs 2 distinct values"):
            fitted("y ~ ns(car)", frame.assign(car=value))


@pytest.mark.parametrize("spline", ["bs(age, df=5)", "ns(age, df=3)"])
def test_beyond_the_training_range_a_spline_keeps_its_end_value(spline, frame):
    model = fitted(f"y ~ {spline} * sex", frame)
    with pytest.warns(match=re.escape(f"Beyond the training range: '{spline}' in 3 rows")):
        means = model.predict(pd.DataFrame({"age": [18, 17, -1e9, 89, 500], "sex": "m"}))
    np.testing.assert_allclose(means, model.predict(pd.DataFrame({"age": [18, 18, 18, 89, 89], "sex": "m"})))


def test_a_missing_input_zeroes_its_terms_and_sets_an_indicator(frame):
    random = np.random.default_rng(1)
    holes = frame.assign(**{n: frame[n].mask(random.random(len(frame)) < 0.1) for n in ("age", "car", "density")})
    ours = "y ~ bs(age, df=4) * sex + I(car / density) + car * region + I(age > 40)"
    model = fitted(ours, holes, family="poisson")
    assert [name for name in model.coef_names_ if "missing" in name] == [
        f"{name}=(missing)" for name in ("age", "density", "car")
    ]
    theirs = (  # at its lower bound, the spline is zero
        f"y ~ bs(age.fillna(18), knots=[{holes.age.median()}]) * sex + I((car / density).fillna(0)) + I(age > 40)"
        "+ car.fillna(0) * region + age.isna() + car.isna() + density.isna()"
    )
    found = gaps(model, holes, reference_fit(theirs, holes, "poisson")[0], None)
    assert found["prediction"] < 0.01 and found["interval"] < 1e-3
    dropped = fitted(ours, holes, missing="drop")
    np.testing.assert_allclose(dropped.coef_, fitted(ours, holes.dropna()).coef_, rtol=1e-9)
    assert (np.isnan(dropped.predict(holes)) == holes.isna().any(axis=1)).all()


def test_a_gap_that_training_never_saw_gets_the_columns_mean(frame):
    model = fitted("y ~ age * sex + bs(log(density), df=4) * sex + ns(start, df=2)", frame)
    gappy = frame[:5].assign(age=np.nan, density=np.nan, start=pd.NaT)
    filled = frame[:5].assign(age=frame.age.mean(), density=frame.density.mean(), start=frame.start.mean())
    np.testing.assert_allclose(model.predict(gappy), model.predict(filled), rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ region * sex * age", "y ~ region:sex", "y ~ region * bs(age, df=4) + sex"])
def test_an_unseen_level_gets_the_average_of_the_levels(formula, frame):
    model, rows = fitted(formula, frame, reference="region=south"), frame[:20]
    shares = frame.region.value_counts(normalize=True)
    average = sum(share * model.predict(rows.assign(region=level)) for level, share in shares.items())
    with pytest.warns(match="Unseen levels: 'region' in 20 rows"):
        ends = model.predict_interval(rows.assign(region="moon"))
    np.testing.assert_allclose(ends.prediction, average)
    assert (ends.lower < ends.prediction).all()


def test_an_empty_cell_gets_the_main_effects_alone(frame):
    empty = (frame.region == "west") & (frame.sex == "m")
    model = fitted("y ~ region * sex", frame[~empty])
    values = model.table().estimate
    assert "region=west:sex=m" not in values and model.record_["aliased"] == []
    with pytest.warns(match=f"training never saw: 'region:sex' in {empty.sum()} rows"):
        np.testing.assert_allclose(model.predict(frame)[empty], values[["(intercept)", "region=west", "sex=m"]].sum())


@pytest.mark.parametrize(("region", "sex"), [("west", "m"), ("east", "m"), ("east", "f")])
@pytest.mark.parametrize("formula", ["y ~ region * sex + car", "y ~ region * sex * car"])
def test_a_cell_without_events_is_separated(formula, region, sex, frame):
    cell = (frame.region == region) & (frame.sex == sex)
    model = fitted(formula, frame.assign(y=frame.y.mask(cell, 0)), family="poisson", sample_size=1500)
    ends = model.predict_interval(frame)
    assert model.record_["separated_rows"] == cell.sum()
    assert (ends.lower.isna() == cell).all() and (ends.prediction[cell] < 0.05).all()
    found = gaps(model, frame[~cell], reference_fit(formula, frame[~cell], "poisson")[0], None)
    assert found["prediction"] < 0.01 and found["interval"] < 1e-3


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ log(car)", r"'log\(car\)' takes the log of zero or less where column 'car' is 0.0 in .*part-0002"),
        ("y ~ bs(log(car), df=4):sex", r"'bs\(log\(car\), df=4\)' takes the log .* 'car' is 0.0 in .*part-0002"),
        ("y ~ I(age / car > 2)", r"'I\(age / car > 2\)' divides by zero where .* 'car' is 0.0 in .*part-0002"),
        ("I(y / car) ~ age", r"'I\(y / car\)' divides by zero where .* 'car' is 0.0 in .*part-0002"),
        ("y ~ sqrt(car - 1)", "root of a negative number"),
        ("y ~ exp(density)", "too large"),
    ],
)
def test_an_undefined_value_names_the_term_the_file_and_the_column(formula, words, frame, tmp_path):
    with pytest.raises(InputError, match=words):
        fitted(formula, str(write(frame.assign(car=frame.car.mask(frame.index == 3500, 0)), tmp_path)))


def test_rows_that_are_not_used_may_be_undefined(frame):
    zeros = frame.assign(car=frame.car.mask(frame.index < 9, 0))
    assert fitted("y ~ bs(log(car), df=4)", zeros, filter="car > 0").record_["rows"] == len(frame) - 9
    ratio = fitted("I(age / car) ~ sex", zeros, weight="car")
    assert ratio.record_["dropped"] == {"zero weight": 9}
    assert ratio.score(zeros, sample_weight="car") == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("formula", ["y ~ brand + x", "y ~ x + brand:x"])
@pytest.mark.parametrize(
    ("roles", "largest"),
    [({}, "a"), ({"exposure": "years"}, "b"), ({"weight": "w"}, "c"), ({"exposure": "years", "weight": "w"}, "d")],
)
def test_the_largest_level_has_the_most_exposure_times_weight(formula, roles, largest, tmp_path):
    brands = pd.DataFrame({"brand": [*"abcd"], "years": [0.1, 1, 0.1, 0.8], "w": [1, 1, 9, 5]})
    rows, random = brands.loc[brands.index.repeat([900, 500, 400, 300])], np.random.default_rng(0)
    data = write(rows.assign(x=random.random(len(rows)), y=random.poisson(rows.years)), tmp_path / "data")
    for _ in range(2):  # the second run has only what the state has kept
        options = {"family": "poisson", "reference": "largest", "state": str(tmp_path / "state"), **roles}
        assert fit(data, formula=formula, **options).record["references"] == [f"brand={largest}"]


def test_reference_levels_by_choice_or_the_largest(frame):
    first = fitted("y ~ region * sex + fuel:age + age + C(power)", frame)
    largest = [f"{name}={frame[name].mode()[0]}" for name in ("region", "sex", "power", "fuel")]
    for formula, reference, expected in [
        ("y ~ region * sex + fuel:age + age + C(power)", "largest", largest),
        ("y ~ region * sex + fuel:age + age + C(power)", ["largest", "sex=f"], [largest[0], "sex=f", *largest[2:]]),
        (
            "y ~ C(region, base='west') + region * sex + fuel:age + age + C(power, base=7)",
            "fuel=petrol",
            ["region=west", "sex=f", "power=7", "fuel=petrol"],
        ),
    ]:
        model = fitted(formula, frame, reference=reference)
        assert model.record_["references"] == expected
        assert not [name for name in model.coef_names_ if set(name.split(":")) & set(expected)]
        np.testing.assert_allclose(model.predict(frame), first.predict(frame), atol=1e-10)
    plain = fit(frame, features=["region", "age"], reference="region=south").record
    assert list(plain["coefficients"]) == ["region=east", "region=north", "region=west", "age"]


@pytest.mark.parametrize(
    ("formula", "reference", "words"),
    [
        ("y ~ region", "region=nort", "no training row has the level 'nort' of 'region'. Did you mean 'north'"),
        ("y ~ C(region, base='nort')", (), "no training row has the level 'nort'"),
        ("y ~ region", "regoin=north", "no category 'regoin' among the features. Did you mean 'region'"),
        ("y ~ C(region, base='east')", "region=north", "two reference levels"),
        ("y ~ C(region, base='east') + C(region, base='west'):age", (), "two reference levels"),
    ],
)
def test_a_wrong_reference_is_refused(formula, reference, words, frame):
    with pytest.raises(InputError, match=words):
        fitted(formula, frame, reference=reference)


def test_bands_numbers_and_ordered_categories_are_listed_in_their_own_order(frame):
    sizes = pd.Categorical.from_codes(frame.index % 3, ["small", "medium", "large"], ordered=True)
    model = fitted("y ~ cut(car, [2, 10]) + C(power) + sex + sex:size", frame.assign(size=sizes))
    assert list(model.coef_names_) == [
        *["cut(car, [2, 10])=(2, 10]", "cut(car, [2, 10])=(10, inf)", *(f"power={k}" for k in range(5, 12)), "sex=m"],
        *(f"sex={sex}:size={size}" for sex in "fm" for size in ("medium", "large")),
    ]
    edge = model.predict(frame[:3].assign(car=[2, 1, 2.001], power=4, sex="f", size="small"))
    assert edge[0] == edge[1] != edge[2]


def test_names_and_levels_stay_text(frame):
    odd = {"north": 'a","b', "east": "x:y=z", "south": "true", "west": None}
    named = frame.assign(region=frame.region.map(odd)).rename(columns={"region": "a + `b`", "age": "log(car)"})
    model = fitted("y ~ `a + ``b``` * sex + `log(car)`:sex + I(`a + ``b``` == 'x:y=z'):car", named)
    plain = fitted("y ~ region * sex + age:sex + I(region == 'east'):car", frame)
    np.testing.assert_allclose(model.predict(named), plain.predict(frame))
    assert {"a + `b`=true:sex=m", "a + `b`=(missing):sex=m", "sex=f:log(car)"} <= set(model.coef_names_)
    with pytest.raises(InputError, match=r"two terms would be named 'log\(car\)'"):
        fitted("y ~ `log(car)` + log(car)", named)


def test_levels_in_cells_are_matched_by_value_and_times_by_the_training_clock(frame):
    zoned = frame.assign(start=frame.start.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    model = fitted("y ~ C(power) * sex + weekday(start):sex + hour(start) + year(start) + I(month(start) > 6)", zoned)
    other = zoned.assign(power=zoned.power.map("{:02d}".format), start=zoned.start.dt.tz_convert("UTC"))
    np.testing.assert_array_equal(model.predict(other), model.predict(zoned))
    assert {"year(start)=2022", "sex=f:weekday(start)=7", "hour(start)=23"} <= set(model.coef_names_)


def test_hive_keys_serve_as_numbers_and_dates(frame, tmp_path):
    rows = frame[:900].assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index[:900] % 9, "D"))
    rows.assign(day=rows.day.dt.strftime("%Y-%m-%d")).to_parquet(tmp_path / "d", partition_cols=["day", "power"])
    formula = "y ~ weekday(day) + ns(day, df=2) + log(power):sex"
    on_disk, in_memory = fitted(formula, str(tmp_path / "d")), fitted(formula, rows)
    np.testing.assert_allclose(on_disk.predict(rows), in_memory.predict(rows), atol=1e-9)


def test_the_dot_is_every_other_usable_column(frame):
    rows = frame.assign(policy_id=frame.index, note=frame.index.astype(str) + "x")
    record = fitted("log1p(y) ~ bs(age, df=4) + C(power) + . - fuel", rows, weight="years", exclude="density").record_
    assert list(record["terms"]) == ["bs(age, df=4)", "power", "car", "sex", "region"]
    assert set(record["left_out"]) == {"start", "policy_id", "note"}
    plain, dotted = fit(rows).record, fit(rows, formula="y ~ .").record
    assert dotted["coefficients"] == plain["coefficients"] and dotted["left_out"] == plain["left_out"]


def test_a_formula_may_have_no_terms(frame, tmp_path):
    model = fitted("y ~ 1", str(write(frame, tmp_path)), family="poisson", holdout=0.1)
    assert model.predict(str(tmp_path)) == pytest.approx(np.full(len(frame), frame.y.mean()), rel=0.03)


def test_a_multinomial_has_tests_over_all_its_classes(frame):
    rows = frame.assign(kind=frame.y.clip(upper=2))
    model = SampleGDClassifier(formula="kind ~ log(age) * sex").fit(rows)
    theirs = smf.mnlogit("kind ~ np.log(age) * sex", rows).fit(disp=0)
    np.testing.assert_allclose(model.predict_proba(rows), theirs.predict(rows), atol=1e-6)
    order = [0, 2, 1, 3, 4, 6, 5, 7]
    np.testing.assert_allclose(model.cov_[4:, 4:], theirs.cov_params().iloc[order, order], rtol=1e-3, atol=1e-8)
    expected = theirs.wald_test(np.eye(8)[[3, 7]], scalar=True)
    assert model.record_["terms"]["log(age):sex"] == pytest.approx(
        {"df": 2, "statistic": expected.statistic, "p": expected.pvalue}, rel=1e-3
    )
    assert model.table().loc[(2, "sex=m"), "estimate"] == model.coef_[2, 1]
    with pytest.raises(InputError, match="has no interval"):
        model.predict_interval(rows)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "date"])
@pytest.mark.parametrize(
    ("written", "first"),
    [("at >= 2026-05-25", "2026-05-25"), ("'2026-05-24 23:30' < at", "2026-05-25"), ("at > '2026-05-20'", None)],
)
def test_a_date_is_compared_on_the_clock_of_its_column(written, first, zone):
    clock = pd.Series(pd.date_range("2026-05-01", periods=1000, freq="h"))
    clock = clock.dt.floor("D") if zone == "date" else clock
    after = clock >= first if first else clock > "2026-05-20"
    frame = pd.DataFrame({"at": clock.dt.date if zone == "date" else clock.dt.tz_localize(zone), "y": 3.0 * after})
    model = fitted(f"y ~ I({written})", frame)
    assert model.coef_ == pytest.approx([3]) and model.predict(frame) == pytest.approx(frame.y, abs=1e-9)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(at - 2026-05-25)", "a date can only be compared"),
        ("I(at < 2026-02-31)", "'2026-02-31' is not one"),
        ("I(age > 2026-05-25)", "'age' is int64, so it cannot be compared with text"),
        ("I(sex > 'f')", "can only equal text"),
    ],
)
def test_a_date_is_never_read_as_a_subtraction(term, message, frame):
    with pytest.raises(InputError, match=re.escape(message)):
        fitted(f"y ~ {term}", frame.assign(at=pd.Timestamp("2026-05-01")))


@pytest.mark.parametrize("reference", ["cut(age,[30,50])=(30, 50]", {"cut(age, [30, 50])": "(30, 50]"}])
def test_a_band_is_named_as_a_reference_as_the_formula_spells_it(reference, frame):
    model = fitted("y ~ cut(age,[30,50])", frame, reference=reference)
    assert model.record_["references"] == ["cut(age, [30, 50])=(30, 50]"]
    with pytest.raises(InputError, match=re.escape("Did you mean 'cut(age, [30, 50])'?")):
        fitted("y ~ cut(age,[30,50]) + sex", frame, reference="age=(30, 50]")
    with pytest.raises(InputError, match="takes NAME=LEVEL"):
        fitted("y ~ sex", frame, reference="sex")
