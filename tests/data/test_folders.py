"""Folders as Spark, Hive and people leave them."""

import os

import pytest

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
    [(".hoodie/a.commit", "", "Hudi"), ("_delta_log/0.json", "year=1", "Delta"),
     ("_delta_log/0.json", "*/*", "Delta"), ("metadata/v1.metadata.json", "data", "Iceberg")],
)  # fmt: skip
def test_hudi_and_files_picked_from_a_table_are_refused_by_name(tmp_path, marker, inside, name):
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
