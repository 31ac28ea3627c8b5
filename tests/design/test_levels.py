"""A value is the same level, class and holdout group in any type, and only then."""

import datetime
import pickle
import uuid
import warnings
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fits import fit, predicted, table, write
from samplegd import InputError, SampleGDClassifier, SampleGDRegressor, SamplePCA, load_model
from samplegd.data.hashing import value_ids

pytestmark = pytest.mark.filterwarnings("error:Unseen levels")

DAYS = pd.to_datetime(["2024-01-01", "2024-07-01"])
TIMES = DAYS + pd.Timedelta("90min 500ms")
TWICE = pd.to_datetime(["2024-10-27 00:30Z", "2024-10-27 01:30Z"])  # both are 02:30 in Paris
KEYS = [uuid.UUID(int=2**127 + 255), uuid.UUID(int=3)]
BANDS = pd.cut([5, 15], [0, 10, 20])
LONG = [2**63 + 1, 2**63 + 2]


def uuids(keys):
    return pa.array([key.bytes for key in keys], pa.uuid())


def in_arrow(array):
    return pd.arrays.ArrowExtensionArray(array)


def two_levels(values, rows=40):
    """The first value has the mean 0, and the second 10."""
    places = np.arange(rows) % 2
    return pd.DataFrame({"c": pd.Series(values).take(places).reset_index(drop=True), "y": 10.0 * places})


ALIKE = {
    "units": (TIMES.as_unit("ns"), TIMES.as_unit("ms")),
    "units, the other way": (TIMES.as_unit("ms"), TIMES.as_unit("ns")),
    "date and midnight": (DAYS.date, DAYS.as_unit("ns")),
    "midnight and date": (DAYS, DAYS.date),
    "zones": (TWICE, TWICE.tz_convert("Europe/Paris")),
    "zones, the other way": (TWICE.tz_convert("Europe/Paris"), TWICE.tz_convert("Asia/Kolkata")),
    "a zone, then none": (DAYS.tz_localize("Asia/Tokyo"), DAYS.date),
    "no zone, then one": (DAYS.date, DAYS.tz_localize("Asia/Tokyo")),
    "time and text": (TIMES, ["2024-01-01T01:30:00.500", "2024-07-01 01:30:00.5"]),
    "text and date": (["2024-01-01", "2024-07-01"], DAYS),
    "boolean and integer": ([False, True], [0, 1]),
    "float and boolean": ([0.0, 1.0], [False, True]),
    "boolean and text": ([False, True], ["False", "true"]),
    "text and boolean": (["False", "True"], [False, True]),
    "long integers": (np.array(LONG, np.uint64), [Decimal(f"{n}.00") for n in LONG]),
    "nullable integers": ([2**62 + 1, 2**62 + 2], pd.array([2**62 + 1, 2**62 + 2], "Int64")),
    "scales": ([Decimal("1e-8"), Decimal("1.5")], [Decimal("1.000e-8"), Decimal("1.50")]),
    "decimal and float": ([Decimal("0.10"), Decimal("2.00")], [0.1, 2.0]),
    "widths": (np.float32([0.1, 0.7]), [0.1, 0.7]),
    "widths, the other way": ([0.1, 0.7], np.float32([0.1, 0.7])),
    "integer and digits": ([1, 2], ["01", "2.0"]),
    "digits and integer": (["01", "02"], [1, 2]),
    "UUID and text": (in_arrow(uuids(KEYS)), [str(key).upper() for key in KEYS]),
    "text and UUID": (list(map(str, KEYS)), in_arrow(uuids(KEYS))),
    "UUID and bytes": (in_arrow(uuids(KEYS)), in_arrow(uuids(KEYS).storage)),
    "bands": (BANDS, pd.cut([5, 15], [0.0, 10.0, 20.0])),
    "bands of times": (pd.cut(TIMES, 2),) * 2,
    "bands of durations": (pd.cut((TIMES - DAYS[0]).as_unit("us"), 2),) * 2,
    "bands and text": (BANDS, BANDS.astype(str)),
}


@pytest.mark.parametrize("case", ALIKE)
def test_a_level_is_found_in_any_type(case, tmp_path):
    trained, scored = ALIKE[case]
    SampleGDRegressor(categorical=["c"]).fit(two_levels(trained), "y").save(tmp_path)
    model, rows = load_model(tmp_path), pd.DataFrame({"c": scored})
    assert model.predict(rows) == pytest.approx([0, 10], abs=1e-6)
    assert pickle.loads(pickle.dumps(model.to_sklearn())).predict(rows) == pytest.approx([0, 10], abs=1e-6)


@pytest.mark.parametrize("case", ["units", "zones", "date and midnight", "nullable integers", "bands", "scales"])
def test_a_missing_level_is_exported(case):
    frame = two_levels(ALIKE[case][1])
    frame = frame.assign(c=frame.c.mask(frame.index < 9), y=frame.y.mask(frame.index < 9, 3))
    model = SampleGDRegressor(categorical=["c"]).fit(frame, "y")
    for served in (model, model.to_sklearn()):
        assert served.predict(frame[["c"]]) == pytest.approx(frame.y, abs=1e-6)


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        (["1.1", "1.2"], "1.10"),
        (["01", "02"], "1"),
        (["01", "001"], 1),
        (["true", "false"], "True"),
        ([2**62, 2**62 + 2], 2**62 + 1),
        (DAYS, DAYS[0] + pd.Timedelta(1, "ns")),
        (TWICE.tz_convert("Europe/Paris"), pd.Timestamp("2024-10-27 02:30")),
    ],
)
def test_a_lookalike_is_unseen(trained, scored):
    model, row = SampleGDRegressor(categorical=["c"]).fit(two_levels(trained), "y"), pd.DataFrame({"c": [scored]})
    with pytest.warns(UserWarning, match="'c' in 1 row"):
        assert model.predict(row) == pytest.approx([5])
    assert model.to_sklearn().predict(row) == pytest.approx([5])


@pytest.mark.parametrize(("trained", "scored"), [(DAYS, [19_723]), ([1, 2], DAYS), (BANDS, [5.0])])
def test_levels_of_another_kind_are_refused(trained, scored):
    with pytest.raises(InputError, match="Column 'c' holds values such as"):
        SampleGDRegressor(categorical=["c"]).fit(two_levels(trained), "y").predict(pd.DataFrame({"c": scored}))


@pytest.mark.parametrize("case", ["units", "boolean and integer", "date and midnight", "scales", "zones"])
def test_a_hive_key_is_the_level_that_it_spells(case, tmp_path):
    trained, scored = (two_levels(values).assign(x=np.cos(np.arange(40))) for values in ALIKE[case])
    pq.write_to_dataset(pa.table(trained), tmp_path, partition_cols=["c"])
    for first, second in [(tmp_path, scored), (scored, tmp_path)]:
        model = SampleGDRegressor(categorical=["c"]).fit(first, "y")
        assert model.score(second, "y") == pytest.approx(1)


@pytest.mark.parametrize(
    ("keys", "level"), [(["1.5", "nan"], "(missing)"), (["en", "nan"], "nan"), (["en", "NULL"], "(missing)")]
)
def test_a_hive_folder_of_missing_values(keys, level, tmp_path):
    two_levels(keys).to_parquet(tmp_path, partition_cols=["c"])
    assert fit(tmp_path).record["coefficients"] == pytest.approx({f"c={level}": 10})


def test_every_method_warns_of_unseen_levels(tmp_path):
    frame = table(200, "binomial", 1).assign(plan=["a", "b"] * 100)
    new = frame.assign(plan=["a", "new"] * 100)
    classifier, pca = SampleGDClassifier().fit(frame, "y"), SamplePCA(exclude=["y"]).fit(frame)
    for method in (classifier.predict, classifier.predict_proba, classifier.decision_function, pca.transform):
        for rows in (new, write(new, tmp_path), dd.from_pandas(new, npartitions=1)):
            with pytest.warns(UserWarning, match="'plan' in 100 rows"):
                np.asarray(method(rows))
        with warnings.catch_warnings(action="error", category=UserWarning):
            method(frame)


@pytest.mark.parametrize(
    "case", ["units", "date and midnight", "zones", "long integers", "scales", "decimal and float", "text and UUID"]
)
def test_a_holdout_group_is_the_same_in_any_type(case):
    first, second = (value_ids(pa.array(pd.Series(values))).tolist() for values in ALIKE[case])
    assert first == second and len(set(first)) == 2


def test_long_integers_stay_apart_in_files_of_two_types(tmp_path):
    for name, values in {"a": np.int64([-1, 2**62 + 1]), "b": np.uint64([2**62, 2**62 + 1])}.items():
        two_levels(values).to_parquet(tmp_path / f"{name}.parquet")
    assert list(fit(tmp_path, categorical=["c"]).record["coefficients"]) == [f"c={2**62}", f"c={2**62 + 1}"]


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [
        (["1.1", "1.10"], "1.1", "1.1"),
        ([2**62, 2**62 + 1], str(2**62), str(2**62)),
        ([False, True], "0", "false"),
        ([Decimal("1.50"), Decimal("2.00")], "1.5", "1.5"),
        (DAYS.as_unit("ns"), "2024-01-01T00:00", "2024-01-01"),
        (TWICE.tz_convert("Europe/Paris"), "2024-10-27T00:30Z", "2024-10-27 02:30:00+0200"),
        (pd.Categorical(["mild", "bad"], ["mild", "bad"], ordered=True), None, "bad"),
    ],
)
def test_the_positive_class(labels, positive, expected):
    frame = two_levels(labels).assign(y=np.cos(np.arange(40)))
    assert fit(frame, "c", family="binomial", positive=positive).record["positive"] == expected


@pytest.mark.parametrize("labels", [["1.1", "1.2"], ["1.0", "1.1"]])
def test_the_positive_class_of_text_is_not_matched_as_a_number(labels):
    with pytest.raises(InputError, match=r"--positive '1\.10' is not a label"):
        fit(two_levels(labels).assign(y=np.cos(np.arange(40))), "c", positive="1.10")


@pytest.mark.parametrize(
    "labels", [np.uint64(LONG), DAYS.date, TIMES.tz_localize("Asia/Tokyo"), [Decimal("1.50"), Decimal("2.00")]]
)
def test_labels_come_back_in_their_own_type(labels, tmp_path):
    frame = two_levels(labels).assign(y=lambda f: f.y.mask(f.index < 2, 10 - f.y))
    folder = write(frame, tmp_path / "in")
    estimator = SampleGDClassifier().fit(folder, "c")
    estimator.save(tmp_path / "model")
    _, out = predicted(load_model(tmp_path / "model")._model, folder, tmp_path / "out")
    assert list(out.label[2:]) == list(frame.c[2:])
    assert estimator.score(frame, "c") == 0.95


SIZES = ["small", "medium", "large"]


@pytest.mark.parametrize("form", ["pandas", "dask", "polars", "parquet", "files that lack a level"])
def test_an_ordered_category_keeps_its_order(form, tmp_path):
    frame = table(300, columns=1).assign(size=pd.Categorical(np.repeat(SIZES[::-1], 100), SIZES, ordered=True))
    data = {"dask": dd.from_pandas(frame, npartitions=2), "parquet": write(frame, tmp_path / "all")}.get(form, frame)
    if form == "polars":
        data = pl.from_pandas(frame.astype({"size": str})).cast({"size": pl.Enum(SIZES)})
    if form == "files that lack a level":
        (data := tmp_path / "some").mkdir()
        for i, part in enumerate([frame[:150], frame[150:]]):
            part.assign(size=part["size"].cat.remove_unused_categories()).to_parquet(data / f"{i}.parquet")
    record = fit(data).record
    assert (record["references"], list(record["coefficients"])) == (["size=small"], ["x0", "size=medium", "size=large"])


@pytest.mark.parametrize("form", ["frame", "arrow", "intervals", "parquet", "parquet of text"])
def test_bands_are_categories_in_their_order(form, tmp_path):
    x = np.arange(60) % 15 + 0.5
    frame = pd.DataFrame({"band": pd.cut(x, [0, 2, 10, 20], right=False), "y": np.digitize(x, [2, 10]) * 1.5})
    plain = frame.astype({"band": str if "text" in form else frame.band.cat.categories.dtype})
    data = write(plain, tmp_path) if "parquet" in form else {"frame": frame, "arrow": pa.table(frame)}.get(form, plain)
    fitted = fit(data)
    assert fitted.record["coefficients"] == pytest.approx({"band=[2, 10)": 1.5, "band=[10, 20)": 3})
    assert list(fitted.record["coefficients"]) == ["band=[2, 10)", "band=[10, 20)"]
    assert fitted.model.predict(frame) == pytest.approx(frame.y, abs=1e-6)
    assert fit(data, filter=["band != '[0, 2)'"]).record["rows"] == 52


@pytest.mark.parametrize("type_", [pa.uuid(), pa.binary(16)])
def test_uuid_keys(type_, tmp_path):
    random, frame = np.random.default_rng(0), table(600, columns=1)
    keys = [uuid.UUID(bytes=random.bytes(16)) for _ in range(30)] * 20
    stored = pa.table(frame).append_column("user", uuids(keys).cast(type_))
    pq.write_table(stored, path := tmp_path / "t.parquet", row_group_size=100)
    plain, as_text = fit(path), frame.assign(user=list(map(str, keys)))
    assert plain.record["left_out"] == {"user": "a UUID"}
    for options in [
        {"holdout_by": "user"},
        {"categorical": ["user"]},
        {"filter": [f"user != {keys[3]}"], "exclude": ["user"]},
    ]:
        ours, expected = fit(path, **options).record, fit(as_text, **options).record
        assert (ours["rows"], ours["coefficients"]) == (expected["rows"], pytest.approx(expected["coefficients"]))
    predicted(plain.model, path, tmp_path / "out", keep=["user"])
    assert pq.read_table(tmp_path / "out")["user"].equals(stored["user"])


def test_bytes_that_are_not_text_can_group_a_holdout():
    frame = table(600, columns=1).assign(user=[bytes([255, n]) for n in range(60)] * 10)
    assert fit(frame, holdout_by="user").record["holdout"]["rows"] % 10 == 0


def test_the_last_date_is_a_level_and_is_exported():
    frame = two_levels([datetime.date(2024, 1, 1), datetime.date(9999, 12, 31)])
    model = SampleGDRegressor(categorical=["c"]).fit(frame, "y")
    assert model.to_sklearn().predict(frame[["c"]]) == pytest.approx(frame.y, abs=1e-6)
