"""Folders as Spark, Hive and people leave them, and the filters that skip parts of them."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fits import fit, table, write
from samplegd.data.listing import list_files
from samplegd.data.opening import open_source
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, RunError
from samplegd.options import Options


def put(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else content.to_parquet(path, index=False)


def test_a_folder_as_found(tmp_path):
    root, frame = tmp_path / "données [2024] *", table(400, columns=1)
    put(root, "city=S%C3%A3o Paulo%2F1/kind=a/000000_0", frame[:100])
    put(root, "city=__HIVE_DEFAULT_PARTITION__/kind=a/part-1.snappy.parquet", frame[100:200])
    put(root, "city=Oslo/kind=b/part-2.c000", frame[200:300])
    put(tmp_path, "elsewhere/linked.parquet", frame[300:])
    os.symlink(tmp_path / "elsewhere", root / "city=Oslo" / "kind=a")
    put(root, "city=Oslo/kind=b/empty.parquet", frame[:0].astype(str))
    put(root, "_temporary/0/part-9.parquet", frame)
    for name in ("_SUCCESS", "_metadata", "city=Oslo/.part.crc", ".DS_Store", "README.md", "city=Oslo_$folder$"):
        put(root, name, "")
    record = fit(root).record
    assert record["rows"] == 400
    assert list(record["coefficients"]) == ["x0", "city=São Paulo/1", "city=(missing)", "kind=b"]
    assert fit(root, filter=["city is null or city == 'São Paulo/1'"]).record["files_read"] == 2


def test_globs_files_and_keys_above_the_root(tmp_path):
    for month in ("01", "02", "10"):
        put(tmp_path, f"month={month}/a.parquet", table(50, columns=1, seed=int(month)))
    assert fit(f"{tmp_path}/month=0*/*.parquet").record["features"] == ["x0", "month"]
    assert fit(f"{tmp_path}/month=0*").record["rows"] == 100
    assert fit(f"file://{tmp_path}/month=10/a.parquet").record["features"] == ["x0"]
    assert fit(tmp_path, filter=["month > 1"]).record["files_read"] == 2
    assert fit(tmp_path, target="month", family="poisson").record["rows"] == 150


@pytest.mark.parametrize(
    ("marker", "inside", "name"),
    [("_delta_log/0.json", "", "Delta"), ("_delta_log/0.json", "year=1", "Delta"),
     ("_delta_log/0.json", "*/*", "Delta"),
     ("metadata/v1.metadata.json", "", "Iceberg"), ("metadata/v1.metadata.json", "data", "Iceberg")],
)  # fmt: skip
def test_table_formats_are_refused_by_name(tmp_path, marker, inside, name):
    for folder in ("year=1", "data"):
        put(tmp_path, f"{folder}/a.parquet", table(10))
    put(tmp_path, marker, "{}")
    with pytest.raises(InputError, match=name):
        list_files(tmp_path / inside)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.csv", r"read_csv\(.*to_parquet"), ("a.parquet", r"a\.parquet"), ("_SUCCESS", "no Parquet")],
)
def test_what_is_not_parquet_is_named(tmp_path, name, message):
    put(tmp_path, name, "x,y\n1,2\n")
    with pytest.raises(InputError, match=message):
        fit(tmp_path)


def test_a_file_that_changes_between_passes_is_detected(tmp_path):
    source = open_source(write(table(100), tmp_path), Options(), LocalRunner())
    put(tmp_path, "part-0002.parquet", table(25, seed=1))
    with pytest.raises(RunError, match=r"part-0002\.parquet changed"):
        fit(source)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    random, rows = np.random.default_rng(0), 600
    frame = pd.DataFrame(
        {
            "row": np.arange(rows),
            "a": np.where(random.random(rows) < 0.2, np.nan, np.sort(random.integers(0, 10, rows))),
            "b c": random.integers(0, 10, rows).astype("float32") / 10,
            "text": random.choice(["it's", "a and b", "__import__('os')", None], rows),
            "when": pd.date_range("2024-01-01", periods=rows, freq="h", tz="America/New_York"),
            "key": random.integers(0, 12, rows),
            "ok": random.random(rows) < 0.5,
        }
    )
    folder = tmp_path_factory.mktemp("lake")
    pq.write_to_dataset(pa.Table.from_pandas(frame), folder, partition_cols=["key"], row_group_size=10)
    return folder, frame.convert_dtypes()


def matching(folder, text):
    try:
        source = open_source(folder, Options(filter=[text]), LocalRunner())
    except InputError as error:
        assert "leaves no rows" in str(error)
        return []
    chunks = [chunk for part in source.partitions for chunk in part.chunks(source.schema(source.columns))]
    return sorted(row for c in chunks for row in c.where(source.filter.mask(c.batch)).batch["row"].to_pylist())


OPERATORS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
comparisons = st.builds(
    lambda name, op, value: (f"{name} {op} {value}", lambda f: getattr(f[name], OPERATORS[op])(value)),
    st.sampled_from(["a", "key"]), st.sampled_from(list(OPERATORS)), st.integers(0, 11),
)  # fmt: skip
expressions = st.recursive(
    comparisons | st.just(("a is null", lambda f: f.a.isna())),
    lambda inner: st.one_of(
        st.builds(lambda x: (f"not ({x[0]})", lambda f: ~x[1](f)), inner),
        st.builds(lambda x, y: (f"({x[0]}) and ({y[0]})", lambda f: x[1](f) & y[1](f)), inner, inner),
        st.builds(lambda x, y: (f"({x[0]}) OR ({y[0]})", lambda f: x[1](f) | y[1](f)), inner, inner),
    ),
    max_leaves=4,
)


@given(expressions)
def test_filters_with_their_pushdown_agree_with_pandas(lake, expression):
    folder, frame = lake
    assert matching(folder, expression[0]) == list(frame.row[expression[1](frame).fillna(False)])


@pytest.mark.parametrize(
    ("text", "mask"),
    [
        ("`b c` = 0.1", lambda f: (f["b c"] * 10).round() == 1),
        ("text in ('it''s', \"a and b\")", lambda f: f.text.isin(["it's", "a and b"])),
        ("text == \"__import__('os')\"", lambda f: f.text == "__import__('os')"),
        ("when >= 2024-01-20", lambda f: f.when >= "2024-01-20"),
        ("when < '2024-01-20T00:00:00Z'", lambda f: f.when < pd.Timestamp("2024-01-20", tz="UTC")),
        ("ok == true & row < 7.5", lambda f: f.ok & (f.row < 7.5)),
        ("key not in [1, 2]", lambda f: ~f.key.isin([1, 2])),
    ],
)
def test_filters_on_each_type(lake, text, mask):
    folder, frame = lake
    assert matching(folder, text) == list(frame.row[mask(frame).fillna(False)]) != []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a <",
        "a + 1 > 2",
        "a > high",
        "a == null",
        "a < row",
        "text > 3",
        "print(1)",
        "a in (1",
        "(" * 999,
        "wen > 1",
    ],
)
def test_a_bad_filter_gets_one_message(lake, text):
    with pytest.raises(InputError, match="--filter"):
        open_source(lake[0], Options(filter=[text]), LocalRunner())
