"""Tables as they are found: categories, nulls, odd types and files that disagree."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fits import assert_full_data_answer, assert_same_model, design, fit, mixed, oracle, outcome, table, write
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd.workflows.describe import describe
from samplegd.workflows.train import train


def save(folder, **tables):
    for name, columns in tables.items():
        pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), folder / f"{name}.parquet")
    return folder


def assert_same_predictions(frame, fitted, theirs):
    x = design(frame, theirs.params.index[1:])
    errors = np.sqrt(np.einsum("ij,ij->i", x @ theirs.cov_params(), x))
    assert (np.abs(fitted.model.decision_function(frame) - x @ theirs.params) / errors).max() < 0.01


@pytest.mark.slow
def test_all_of_the_flights(tmp_path, flights):
    flights.to_parquet(tmp_path, partition_cols=["month"])
    fitted = fit(tmp_path, "arr_delay")
    record, known = fitted.record, flights.dropna(subset="arr_delay")
    assert set(record["left_out"]) == {"tailnum", "time_hour"}
    assert record["aliased"] == ["year", "minute"]
    assert record["dropped"] == {"no target": len(flights) - len(known)}
    import statsmodels.api as sm

    x = design(known, [name for name in record["coefficients"] if name not in record["aliased"]])
    assert_same_predictions(known, fitted, sm.OLS(known.arr_delay, x).fit(method="qr"))


def test_housing(tmp_path, housing):
    fitted = fit(write(housing, tmp_path), "median_house_value", sample_size=500)
    assert {"total_bedrooms=(missing)", "ocean_proximity=ISLAND"} <= set(fitted.record["coefficients"])
    assert_same_predictions(housing, fitted, oracle(housing, fitted.record, target="median_house_value"))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_same_rows_in_any_number_of_files(tmp_path, family):
    frame = mixed(family=family).sort_values("count")
    one, *others = (fit(write(frame, tmp_path / str(n), n), family=family).record for n in (1, 7, 300))
    assert_full_data_answer(one, oracle(frame, one))
    for other in others:
        assert_same_model(one, other)
    filtered = fit(tmp_path / "300", family=family, filter=["count >= 3", "count != 5"]).record
    assert_same_model(fit(frame.query("count >= 3 and count != 5"), family=family).record, filtered)
    assert filtered["files_read"] < 180


def test_dictionaries_in_any_order_and_a_level_in_the_last_file(tmp_path):
    frame = mixed()
    frame.loc[len(frame) - 40 :, "plan"] = "able"
    orders = [["gold", "basic", "free", "unused"], ["free", "gold", "basic"], ["basic", "able", "free", "gold"]]
    for i, order in enumerate(orders):
        part = frame[i * 10_000 : (i + 1) * 10_000]
        part.assign(plan=pd.Categorical(part.plan, order)).to_parquet(tmp_path / f"{i}.parquet")
    record = fit(tmp_path).record
    assert_same_model(fit(frame).record, record)
    assert record["references"] == ["plan=able"]


def test_a_column_that_is_constant_in_one_file_is_kept(tmp_path):
    frame = mixed()
    frame.loc[:15_000, "x0"] = 1.0
    record = fit(write(frame, tmp_path, 2)).record
    assert not record["aliased"]
    assert_full_data_answer(record, oracle(frame, record))


def test_categories_that_repeat_other_columns_are_named_and_predict_right():
    frame = mixed().assign(again=lambda f: f.plan + "!", one="same", number=lambda f: f["count"], empty=np.nan)
    fitted = fit(frame, categorical=["number"])
    assert {"again=free!", "count", "one=same", "empty"} <= set(fitted.record["aliased"])
    plain = fit(frame.drop(columns=["again", "one", "empty", "count"]), categorical=["number"])
    assert fitted.model.predict(frame) == pytest.approx(plain.model.predict(frame), abs=1e-4)


def test_files_that_disagree_on_order_types_and_columns(tmp_path):
    frame = mixed(3000).assign(late=lambda f: f.x0**2, price=lambda f: f.x0.round(2))
    a, b, c = (frame[i * 1000 : (i + 1) * 1000].copy() for i in range(3))
    a["late"], b["plan"], c.loc[c.index[:50], "count"] = np.nan, None, np.nan
    prices = pa.array([decimal.Decimal(f"{value:.2f}") for value in a.price], pa.decimal128(10, 2))
    first = pa.Table.from_pandas(a.drop(columns=["late", "price"]), preserve_index=False).append_column("price", prices)
    second = pa.Table.from_pandas(b.assign(plan=np.nan).iloc[:, ::-1].astype({"count": "uint8"}), preserve_index=False)
    third = pa.Table.from_pandas(c, preserve_index=False)
    third = third.set_column(third.schema.get_field_index("plan"), "plan", third["plan"].cast(pa.string_view()))
    record = fit(save(tmp_path, a=first, b=second, c=third), exclude=["x0"]).record
    expected = fit(pd.concat([a, b, c]), exclude=["x0"]).record
    assert {"count", "price", "count=(missing)", "late=(missing)"} <= set(record["coefficients"])
    assert record["coefficients"] == pytest.approx(expected["coefficients"], abs=1e-7)


@pytest.mark.parametrize(
    "type_",
    ["int8", "int16", "int32", "uint32", "uint64", "float16", "float32", pa.decimal128(12, 2), pa.decimal256(40, 2)],
)
def test_every_numeric_type_is_a_number(tmp_path, type_):
    values = pa.array([3, 1, 4, 1, 5, None, 9, 2], pa.int32())
    x = values.cast(pa.float32() if type_ == "float16" else type_).cast(type_)
    record = fit(save(tmp_path, a={"x": x, "y": [7.0, 3, 9, 3, 11, 0, 19, 5]})).record
    assert record["coefficients"]["x"] == pytest.approx(2)


def test_integer_levels_match_across_types(tmp_path):
    y = [1.0, 2.0, 1.2, 2.2]
    save(tmp_path, a={"zip": [10, 9, 10, 9], "y": y}, b={"zip": [10.0, 9.0, float("nan"), None], "y": y})
    fitted = fit(tmp_path, categorical=["zip"])
    assert list(fitted.record["coefficients"]) == ["zip=10", "zip=(missing)"]
    assert fitted.model.predict(pd.DataFrame({"zip": ["10"]})) == fitted.model.predict(pd.DataFrame({"zip": [10]}))


@pytest.mark.parametrize(
    ("other", "words"),
    [({"v": ["a", "b"], "y": [1.0, 2]}, "'v' is int64"), ({"V": [1, 2], "y": [1.0, 2]}, "spelled 'V'")],
)
def test_a_true_conflict_names_both_files(tmp_path, other, words):
    save(tmp_path, old={"v": [1, 2, 4], "x": [1, 5, 2], "y": [1.0, 2, 5]}, recent=other)
    with pytest.raises(InputError, match=words) as error:
        fit(tmp_path)
    assert "old.parquet" in str(error.value)
    assert "recent.parquet" in str(error.value)
    assert fit(tmp_path, features=["x"]).record["rows"] == 5


def test_default_features_leave_out_what_cannot_be_one(tmp_path):
    rows = 3000
    frame = table(rows, columns=1).sample(frac=1, random_state=0)
    frame = frame.assign(
        user_id=frame.index * 7, customerID=frame.index % 50, n=np.arange(rows), when=pd.Timestamp("2024-01-01"),
        tags=[[1]] * rows, blob=b"x", note=[f"n{i}" for i in range(rows)], prediction=0.5, paid=frame.index % 3,
    )  # fmt: skip
    (tmp_path / "day=2024-01-31").mkdir()
    frame.to_parquet(tmp_path / "day=2024-01-31" / "a.parquet")
    record = fit(tmp_path).record
    assert record["features"] == ["x0", "paid"]
    assert set(record["left_out"]) == {*frame.columns, "day", "__index_level_0__"} - {"x0", "paid", "y"}
    assert fit(tmp_path, features=["user_id", "n", "blob", "when"]).record["features"] == [
        "user_id",
        "n",
        "blob",
        "when",
    ]
    with pytest.raises(InputError, match="'tags'"):
        fit(tmp_path, features=["tags"])


@pytest.mark.parametrize("rows", [200, 60_000])
def test_text_with_too_many_levels_is_left_out_wherever_they_are(tmp_path, rows):
    frame = table(rows, columns=1).assign(name=[f"n{i * min(rows, 1200) // rows}" for i in range(rows)])
    record = fit(write(frame, tmp_path, 20, use_dictionary=False)).record
    assert list(record["left_out"]) == ["name"]


def test_bytes_that_are_not_text_are_named(tmp_path):
    with pytest.raises(InputError, match="'raw'"):
        fit(save(tmp_path, a={"raw": [b"\xff", b"a"], "y": [1.5, 2]}), features=["raw"])


def test_dates_are_days_when_named(tmp_path):
    days = [datetime.date(2024, 1, day) for day in (1, 5, 9, 20)]
    moments = pa.array(pd.to_datetime(days) + pd.Timedelta(hours=12))
    save(tmp_path, a={"t": days, "y": [2.0, 10, 18, 40]}, b={"t": moments, "y": [3.0, 11, 19, 41]})
    fitted = fit(tmp_path, features=["t"])
    assert fitted.record["coefficients"]["t"] == pytest.approx(2)
    with pytest.raises(InputError, match="'t' is int64"):
        fitted.model.predict(pd.DataFrame({"t": [19_723]}))


@pytest.mark.parametrize(
    ("labels", "options", "positive"),
    [([False, True], {}, "true"), ([0.0, 1.0], {}, "1"), (["no", "yes"], {}, "yes"),
     (["yes", "no"], {"positive": "no"}, "no"),
     ([2, 10], {"family": "binomial"}, "10"), ([True, False], {"positive": "False"}, "false")],
)  # fmt: skip
def test_binary_targets(labels, options, positive):
    frame = table(25_000, "binomial")
    record = fit(frame.assign(y=np.array(labels)[frame.y]), **options).record
    assert (record["family"], record["positive"]) == ("binomial", positive)
    assert_full_data_answer(record, oracle(frame, record))


def test_a_target_that_only_begins_as_zeros_and_ones(tmp_path):
    frame = table(40_000, "binomial")
    frame.loc[len(frame) - 1, "y"] = 2
    assert fit(write(frame, tmp_path)).record["family"] == "gaussian"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 7}, {"family": "binomial"}, r"'0', '1', '7'"),
        ({"y": -3}, {"family": "poisson"}, r"'y'.* -3 in part-0003"),
        ({"x0": np.inf}, {}, r"'x0'.*inf in part-0003"),
        ({"x0": 1e200}, {}, r"'x0'.*too large"),
        ({"count": -2}, {"weight": "count"}, r"'count'.* -2 in part-0003"),
        ({}, {"weight": "x1"}, r"'x1' needs a value"),
        ({}, {"exposure": "count", "family": "poisson"}, r"'count'.*above 0"),
        ({}, {"missing": "error"}, r"'x1'.*part-0000"),
        ({}, {"positive": "yes"}, r"--positive 'yes'"),
        ({}, {"filter": ["y == 1"]}, r"only one class, the value '1'"),
        ({}, {"features": ["x0", "plann"]}, r"Did you mean 'plan'"),
        ({}, {"filter": ["x0 > 1e99"]}, r"--filter leaves no rows"),
        ({}, {"holdout_filter": "count > 99"}, r"--holdout-filter holds out no rows"),
    ],
)
def test_bad_values_are_named(tmp_path, change, options, message):
    frame = mixed(25_000)
    for column, value in change.items():
        frame.loc[len(frame) - 5, column] = value
    with pytest.raises(InputError, match=message):
        fit(write(frame, tmp_path), **options)


def test_rows_without_a_target_and_incomplete_rows_are_counted():
    frame = mixed().astype({"y": float})
    frame.loc[3, ["y", "x1", "plan"]] = np.nan, 1.0, "gold"
    record = fit(frame, missing="drop").record
    complete = frame.dropna()
    assert record["dropped"] == {"no target": 1, "missing feature": len(frame) - len(complete) - 1}
    assert_full_data_answer(record, oracle(complete, record))


def test_weight_two_is_a_repeated_row():
    frame = mixed(3000, "poisson").assign(w=lambda f: f["count"] % 3)
    repeated = frame.loc[frame.index.repeat(frame.w)].drop(columns="w")
    weighted, plain = fit(frame, family="poisson", weight="w").record, fit(repeated, family="poisson").record
    for key in ("coefficients", "std_errors", "deviance", "null_deviance", "aic"):
        assert weighted[key] == pytest.approx(plain[key], rel=1e-6)


@pytest.mark.parametrize(("family", "value"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
@pytest.mark.parametrize("level", ["aaa", "zzz"])
def test_a_separated_level(family, value, level):
    frame = mixed(family=family)
    rare = frame.index % 4000 == 17
    frame.loc[rare, ["plan", "y"]] = level, value
    fitted = fit(frame, family=family)
    assert fitted.record["separated"] == [f"plan={level}"]
    assert fitted.record["passes"] <= 4
    assert 0.5 < np.abs(fitted.model.predict(frame[rare]) - value).sum() < 1  # unlike outcomes to expect
    others = fit(frame[~rare].fillna({"x1": frame.x1.mean()}).assign(gap=frame.x1.isna()), family=family)
    expected = others.model.predict(frame[~rare].fillna({"x1": frame.x1.mean()}).assign(gap=frame.x1.isna()))
    assert fitted.model.predict(frame[~rare]) == pytest.approx(expected, abs=1e-4)


def test_many_skewed_levels(tmp_path):
    random = np.random.default_rng(1)
    rows = 100_000
    codes = np.minimum(random.zipf(1.4, (2, rows)), [[150], [12]])
    frame = table(rows, columns=2).assign(a=codes[0].astype(str), b=codes[1].astype(str))
    frame["y"] = outcome(0.3 * frame.y + random.normal(0, 0.3, 151)[codes[0]], "binomial", random)
    record = fit(write(frame, tmp_path)).record
    assert_full_data_answer(record, oracle(frame, record))
    assert record["passes"] <= 3.1


def test_holdouts_by_group_and_by_filter(tmp_path):
    frame = mixed().assign(customer=lambda f: f.index % 300)
    folder = write(frame, tmp_path)
    grouped = fit(folder, holdout_by="customer").record
    assert grouped["holdout"]["rows"] % 100 == 0
    assert grouped["holdout"]["rows"] == pytest.approx(0.2 * len(frame), rel=0.3)
    assert fit(frame.astype({"customer": float}), holdout_by="customer").record["rows"] == grouped["rows"]
    late = fit(folder, holdout_filter="customer >= 200", exclude=["customer"]).record
    assert_same_model(fit(frame[frame.customer < 200], exclude=["customer"]).record, late)


class Small(LocalRunner):
    def __init__(self):
        super().__init__()
        self.task_memory = 400 * 10**6


def test_an_impossible_plan_is_refused_with_both_numbers(tmp_path):
    frame = table(50_000, columns=1).assign(shop=lambda f: f.index // 10)
    with pytest.raises(InputError, match=r"need about \d\.\d\d GB.*has 0\.40 GB.*'shop'"):
        train(write(frame, tmp_path), Options(target="y", categorical=["shop"]), Small())


PUBLIC = {
    "alltypes_plain": "double_col", "alltypes_tiny_pages": "double_col", "datapage_v2.snappy": "c",
    "fixed_length_decimal": None, "float16_nonzeros_and_nans": None, "int32_decimal": None, "int96_from_spark": None,
    "nested_lists.snappy": None,
}  # fmt: skip


@pytest.mark.parametrize(("name", "target"), PUBLIC.items())
def test_files_from_other_writers(reference, name, target):
    path = reference / "parquet-testing" / f"{name}.parquet"
    described = describe(path, Options(), LocalRunner()).record
    assert (described["rows"], list(described["columns"])) == (
        pq.read_metadata(path).num_rows,
        pq.read_schema(path).names,
    )
    if target:
        assert fit(path, target).record["converged"]
    else:
        with pytest.raises(InputError, match="No column is usable"):
            fit(path, list(described["columns"])[-1])
