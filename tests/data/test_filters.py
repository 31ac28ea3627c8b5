"""Filters keep the rows that SQL keeps, whatever the type, and refuse what makes no sense."""

import base64
import datetime
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest
from hypothesis import given
from hypothesis import strategies as st

import random_filters as generator
from samplegd.data.opening import open_source
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.options import Options


def matching(data, text, as_levels=False):
    """The values of `row` that pass, and how many rows were read to find them."""
    try:
        source = open_source(data, Options(filter=[text]), LocalRunner())
    except InputError as error:
        if "leaves no rows" not in str(error):
            raise
        return [], 0
    names = ["row", *(test.column for test in source.filter.tests())]
    schema = source.schema(names, names if as_levels else ())
    chunks = [chunk for partition in source.partitions for chunk in partition.chunks(schema)]
    kept = [chunk.where(source.filter.mask(chunk.batch)).batch["row"].to_pylist() for chunk in chunks]
    return sorted(row for rows in kept for row in rows), source.rows


def compare_with_duckdb(seed, folder, filters):
    """Half are on stored columns, and half on a hive key beside two stored ones. Counts the filters that pruned."""
    random, pruned = np.random.default_rng(seed), Counter()
    table = generator.random_table(random)
    oracle, key = generator.oracle_of(table), generator.HIVE_KEYS[seed % len(generator.HIVE_KEYS)]
    others = [name for name in ("i64", "word", "day") if name != key][:2]
    generator.write_stored(table, folder / "stored", random)
    generator.write_hive(table, oracle, key, others, folder / "hive", random)
    for place, names in [("stored", list(generator.DOMAINS)), ("hive", [key] * 6 + others)] * (filters // 2):
        ours, sql = generator.random_filter(random, names)
        expected = [row for (row,) in oracle.execute(f'SELECT "row" FROM t WHERE {sql} ORDER BY 1').fetchall()]
        found, read = matching(folder / place, ours, as_levels=random.random() < 0.5)
        assert found == expected, (place, ours)
        assert place == "hive" or matching(table, ours)[0] == expected, ("in memory", ours)
        pruned[place] += read < len(table)
    return pruned


def test_random_filters_agree_with_duckdb(tmp_path_factory):
    runs = (compare_with_duckdb(seed, tmp_path_factory.mktemp("t"), 8) for seed in range(len(generator.HIVE_KEYS)))
    assert set(sum(runs, Counter())) == {"stored", "hive"}


@pytest.mark.slow
def test_a_thousand_random_filters_agree_with_duckdb(tmp_path_factory):
    pruned = sum((compare_with_duckdb(seed, tmp_path_factory.mktemp("t"), 20) for seed in range(100, 150)), Counter())
    assert min(pruned["stored"], pruned["hive"]) > 100


def stored(folder, *columns):
    """A file for each of the column's parts."""
    first = 0
    for i, column in enumerate(columns):
        pq.write_table(pa.table({"row": range(first, first + len(column)), "k": column}), folder / f"{i}.parquet")
        first += len(column)
    return folder


def hive(folder, keys):
    for row, key in enumerate(keys):
        (folder / f"k={key}").mkdir()
        pq.write_table(pa.table({"row": [row]}), folder / f"k={key}" / "0.parquet")
    return folder


@pytest.mark.parametrize(
    ("keys", "text", "rows"),
    [
        (["01", "02", "10"], "k > 1", [1, 2]),
        (["01", "1", "001"], "k = 1", [0, 1, 2]),
        (["1.1", "1.2"], "k != '1.10'", [0, 1]),
        (["1", "2", "10"], "k < '3'", [0, 1]),
        (["1", "2"], "k != 'unknown'", [0, 1]),
        (["True", "False"], "k = true", [0]),
        (["2024-07-01", "NULL"], "k is null", [1]),
        (["2024-06", "2024-07"], "k >= 2024-07", [1]),
        (["2024-07-01", "unknown"], "k = 2024-07-01T00:00", [0]),
        (["2024-07-01 00%3A00%3A00%2B0200", "2024-07-01 01%3A00%3A00%2B0200"], "k <= 2024-07-01", [0]),
    ],
)
def test_hive_keys(tmp_path, keys, text, rows):
    assert matching(hive(tmp_path, keys), text)[0] == rows


def zoned(zone, *times):
    return pd.to_datetime(times).tz_localize(zone)


def ordered(*levels):
    return pa.array(pd.Categorical(levels, levels, ordered=True))


@pytest.mark.parametrize(
    ("parts", "text", "rows"),
    [
        ([pa.array([-1, 2**62 + 1]), pa.array([2**62, 2**63], pa.uint64())], f"k > {2**62}", [1, 3]),
        ([pa.array([2**62 + 1]), pa.array([Decimal(f"{2**62}.5"), Decimal(2**62)])], f"k > {2**62}", [0, 1]),
        ([[datetime.date(2024, 7, 1)], zoned("Asia/Tokyo", "2024-07-01")], "k = 2024-07-01", [0, 1]),
        ([zoned("America/Sao_Paulo", "2018-11-03 23:00", "2018-11-04 01:00")], "k >= 2018-11-04", [1]),
        ([[datetime.date(9999, 12, 31), datetime.date(1, 1, 1)]], "k > 2024-01-01", [0]),
        ([["2024-07-01 00:00:00", "2024-07-01T09:00"]], "k <= 2024-07-01", [0]),
        ([ordered("low", "mid"), ordered("mid", "high")], "k > 'low'", [1, 2, 3]),
        ([pa.array([Decimal("1.5"), Decimal(2)], pa.decimal32(3, 1))], "k in (1.50, 7)", [0]),
        ([pa.nulls(2)], "not k > 3", []),
    ],
)  # fmt: skip
def test_stored_columns(tmp_path, parts, text, rows):
    assert matching(stored(tmp_path, *parts), text)[0] == rows


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([[1, 2]], "k = true"),
        ([[1, 2]], "k > 2024-01-01"),
        ([[True]], "k = 2"),
        ([[datetime.date(2024, 1, 1)]], "k > 5"),
        ([[datetime.date(2024, 1, 1)]], "k = 2024-13-01"),
        ([zoned("Europe/Paris", "2024-10-27")], "k > 2024-10-27T02:30"),
        ([["07/01/2024"]], "k > 2024-01-01"),
        ([[[1]]], "k = 1"),
        ([pa.array([bytes(16)], pa.uuid())], "k = 'abc'"),
        ([ordered("low", "high")], "k < 'medium'"),
        ([ordered("low", "high"), ordered("high", "low")], "k < 'high'"),
    ],
)
def test_a_comparison_that_makes_no_sense_is_refused(tmp_path, parts, text):
    with pytest.raises(InputError, match=r"\bk\b"):
        matching(stored(tmp_path, *parts), text)


@pytest.mark.parametrize(
    ("keys", "text"),
    [(["20240701"], "k >= 2024-07-01"), (["2024-07-01"], "k > 2024"), (["true"], "k = 2"), (["1", "a"], "k > 0"),
     (["2024-07-01", "unknown"], "k >= 2024-07-01")],
)  # fmt: skip
def test_a_comparison_that_makes_no_sense_for_a_hive_key_is_refused(tmp_path, keys, text):
    with pytest.raises(InputError, match="'k'"):
        matching(hive(tmp_path, keys), text)


def test_a_long_list_goes_over_the_rows_once(tmp_path, monkeypatch):
    calls, is_in = [], pc.is_in
    monkeypatch.setattr(pc, "is_in", lambda rows, values: calls.append(len(rows)) or is_in(rows, values))
    found, _ = matching(stored(tmp_path, range(5000)), f"k in ({', '.join(map(str, range(0, 40_000, 2)))})")
    assert (found, calls) == (list(range(0, 5000, 2)), [5000])


class PlainKeys(encryption.KmsClient):
    def __init__(self, settings):
        super().__init__()

    def wrap_key(self, key, name):
        return base64.b64encode(key)

    def unwrap_key(self, wrapped, name):
        return base64.b64decode(wrapped)


def test_an_encrypted_column_never_aborts_the_process(tmp_path):
    x, secrets = np.random.default_rng(0).normal(size=40), ["name", "salary", "grade"]
    table = pa.table(
        {"name": ["a", "b"] * 20, "salary": range(40), "grade": ordered(*map(str, range(40))), "x": x, "y": x**3}
    )
    settings = encryption.EncryptionConfiguration(footer_key="f", column_keys={"c": secrets}, plaintext_footer=True)
    keys = encryption.CryptoFactory(PlainKeys).file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(table, tmp_path / "t.parquet", encryption_properties=keys, row_group_size=10)
    script = """
import sys
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd.workflows.describe import describe
for feature, test in [("x", "x > 0"), ("x", "salary > 3"), ("name", "x > 0")]:
    try:
        print(describe(sys.argv[1], Options(features=[feature], filter=[test]), LocalRunner()).rows)
    except InputError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows, *refusals = done.stdout.splitlines()
    assert int(rows) == (x > 0).sum()
    assert ["t.parquet" in line and "decrypt" in line for line in refusals] == [True, True]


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
    assert matching(folder, expression[0])[0] == list(frame.row[expression[1](frame).fillna(False)])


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
    assert matching(folder, text)[0] == list(frame.row[mask(frame).fillna(False)]) != []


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
