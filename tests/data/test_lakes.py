"""Delta and Iceberg tables give the rows that their own libraries read, or are refused by name."""

import json
import shutil
import sys
import tarfile
import traceback
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import WriterProperties, write_deltalake
from pyiceberg.table import StaticTable

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import assert_full_data_answer, assert_same_model, fit, gaps, mixed, oracle
from lakes import Delta, Iceberg, assert_same_rows, rows_of
from samplegd import SampleGDRegressor
from samplegd.data.listing import list_files
from samplegd.data.opening import open_source
from samplegd.data.parquet import footers
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, RunError
from samplegd.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")

DELTA_TABLES = [
    "basic-with-inserts-deletes-checkpoint", "data-reader-escaped-chars", "dv-partitioned-with-checkpoint",
    "dv-with-columnmapping", "table-with-columnmapping-mode-id", "table-with-columnmapping-mode-name",
    "v2-checkpoint-parquet",
]  # fmt: skip
ICEBERG_TABLES = [
    "add_columns_with_defaults/default.db/add_columns_with_defaults", "column_mapping/warehouse/default.db/my_table",
    "hive_partitioned_table", "name_mapping/warehouse_1/mydb/t1",
]  # fmt: skip
both_formats = pytest.mark.parametrize("kind", [Delta, Iceberg])


@pytest.fixture(scope="module")
def published(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name in ("delta", "iceberg"):
        with tarfile.open(reference / f"{name}-tables.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def opened(monkeypatch):
    """A list that gains an item whenever Arrow opens a data file."""
    calls, original = [], footers.ParquetFile.__init__
    monkeypatch.setattr(footers.ParquetFile, "__init__", lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


def on_s3(bucket, folder):
    bucket.fs.pipe({f"{bucket.url}/{p.relative_to(folder)}": p.read_bytes() for p in folder.rglob("*") if p.is_file()})


@pytest.mark.parametrize("name", DELTA_TABLES)
def test_published_delta_tables(published, name):
    ours = rows_of(published / name / "delta")
    expected = pq.read_table(published / name / "expected", coerce_int96_timestamp_unit="us")
    assert_same_rows(ours, expected.select(ours.column_names).cast(ours.schema))


@pytest.mark.parametrize("name", ICEBERG_TABLES)
def test_published_iceberg_tables(published, name, monkeypatch):
    folder = Path("data/persistent", name)
    ours = rows_of(published / folder)
    monkeypatch.chdir(published)
    latest = str(max((folder / "metadata").glob("*.metadata.json")))
    table = StaticTable.from_metadata(latest)
    assert_same_rows(ours, table.scan().to_arrow())
    for each in table.snapshots():
        assert_same_rows(
            rows_of(latest, snapshot=each.snapshot_id), table.scan(snapshot_id=each.snapshot_id).to_arrow()
        )


@pytest.mark.parametrize(
    "name", ["dv-with-columnmapping/delta", "data-reader-escaped-chars/delta", "data/persistent/hive_partitioned_table"]
)
def test_published_tables_that_were_copied_to_s3(published, bucket, name):
    on_s3(bucket, published / name)
    assert_same_rows(rows_of(bucket.url, storage_options=bucket.options), rows_of(published / name))


@pytest.mark.parametrize("name", ["mytable", "mytable_partitioned"])
def test_equality_deletes_are_refused(published, name):
    result = samplegd("describe", published / "data/persistent/equality_deletes/warehouse/mydb" / name)
    assert (result.exit_code, "equality deletes" in result.stderr) == (2, True)


def follow_history(lake, steps):
    """After each step the rows are the library's, and the model is statsmodels', with a state and without."""
    earlier, store = [], {"storage_options": lake.options}
    for step in steps:
        getattr(lake, step)()
        rows = lake.read()
        assert_same_rows(rows_of(lake.url, **store), rows)
        for state in (None, "state"):
            record = fit(lake.url, features=[n for n in rows.column_names if n != "y"], state=state, **store).record
            assert (record["rows"], record["inputs"]["snapshot"]) == (len(rows), lake.snapshot), step
            assert gaps(record, oracle(rows.to_pandas(), record)).max() < 1e-6, step
        earlier.append(lake.snapshot)
    for snapshot in earlier[::3]:
        assert_same_rows(rows_of(lake.url, snapshot=snapshot, **store), lake.read(snapshot))


@both_formats
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
@pytest.mark.parametrize("place", ["disk", "s3"])
def test_random_histories(kind, seed, place, tmp_path, request):
    random = np.random.default_rng(seed)
    steps = random.permutation([*kind.STEPS, "delete_in_place", "append"])
    if place == "disk":
        follow_history(kind(tmp_path / "a table", seed=seed), steps)
    else:
        bucket = request.getfixturevalue("bucket")
        lake = kind(f"{bucket.url}/table", bucket.options, seed, partition_by=["day"])
        follow_history(lake, steps if seed else [*steps[:2], "delete_in_place"])


@pytest.mark.parametrize(
    ("kind", "way"), [(Delta, "i"), (Delta, "u"), (Delta, "p"), (Iceberg, "parquet"), (Iceberg, "puffin")]
)
def test_every_form_of_deletes(kind, way, tmp_path):
    lake = kind(tmp_path / "t", partition_by=())
    lake.delete_in_place(way)
    assert 150 < len(lake.read()) < 270
    assert_same_rows(rows_of(lake.url), lake.read())


@both_formats
def test_large_files_with_deletes_are_split_into_row_groups_on_s3(kind, bucket, monkeypatch):
    for name in ("planning.SMALL_FILE", "read_ahead.SMALL_FILE", "read_ahead.TINY_FILE", "pieces.FILE_COST"):
        monkeypatch.setattr(f"samplegd.data.parquet.{name}", 0)
    monkeypatch.setattr("samplegd.data.parquet.planning.PARTITION_BYTES", (1, 1))
    lake = kind(f"{bucket.url}/a table=1", bucket.options, partition_by=())
    if kind is Delta:
        lake.write("overwrite", writer_properties=WriterProperties(max_row_group_size=50))
    else:
        lake.table.transaction().set_properties({"write.parquet.row-group-limit": 50}).commit_transaction()
        lake.overwrite()
        lake.swap_names()
    lake.delete_in_place()
    assert len(open_source(lake.url, Options(storage_options=lake.options), LocalRunner()).partitions) > 2
    assert_same_rows(rows_of(lake.url, storage_options=lake.options), lake.read())


@both_formats
def test_the_stores_settings_may_come_from_the_environment(kind, bucket, monkeypatch):
    lake, given = kind(f"{bucket.url}/t", bucket.options, partition_by=()), bucket.options
    keys = {"ACCESS_KEY_ID": given["key"], "SECRET_ACCESS_KEY": given["secret"]}
    for name, value in (keys | {"ENDPOINT_URL": given["endpoint_url"], "DEFAULT_REGION": "eu-west-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert_same_rows(rows_of(lake.url, storage_options={"skip_instance_cache": True}), lake.read())


def test_a_fit_whose_first_look_finds_only_deleted_rows(tmp_path):
    frame, lake = mixed(40_000), Delta(tmp_path / "t", partition_by=())
    write_deltalake("t", pa.Table.from_pandas(frame), mode="overwrite", schema_mode="overwrite")
    lake.delete_in_place(positions=range(20_000))
    record = fit("t", sample_size=2000).record
    assert_full_data_answer(record, oracle(frame[20_000:], record))
    lake.delete_in_place(positions=range(40_000))
    with pytest.raises(InputError, match=r"No row of t is left"):
        fit("t")


@both_formats
def test_a_store_that_refuses_a_tables_metadata_gives_one_error_without_secrets(kind, gateway):
    lake = kind(f"{gateway.bucket.url}/t", gateway.bucket.options, partition_by=())
    denial = 403, {}, b"<Error><Code>AccessDenied</Code><Message>dummy-secret-key</Message></Error>"
    gateway.fault = lambda request: denial if request.path.endswith(".json") else None
    with pytest.raises(InputError, match="Cannot read") as caught:
        list_files(lake.url, gateway.options)
    assert "dummy-secret-key" not in "".join(traceback.format_exception(caught.value))


@both_formats
def test_predictions_skip_deleted_rows_and_keep_their_numbers(kind, tmp_path):
    lake = kind(tmp_path / "t", partition_by=["day"])
    lake.delete_in_place(share=1)
    model = SampleGDRegressor(features=["x", "xx"]).fit(lake.url, "y")
    lake.append()
    lake.delete_in_place()
    model.save("model")
    assert samplegd("predict", "model", lake.url, "--keep", "x,xx,day", "--out", "scored").exit_code == 0
    scored, frame = pd.read_parquet("scored"), lake.frame()
    assert sorted(zip(scored.x, scored.day, strict=True)) == sorted(zip(frame.x, frame.day, strict=True))
    assert np.allclose(scored.prediction, model.predict(scored[["x", "xx"]]))
    assert np.allclose(scored.prediction, model.predict(lake.url))
    for name, rows in scored.groupby("source_file", observed=True):
        assert pq.ParquetFile(f"{lake.url}/{name}").read()["x"].take(rows.source_row.tolist()).to_pylist() == [*rows.x]


@both_formats
def test_every_job_reads_the_snapshot_that_is_asked_for_and_records_it(kind, tmp_path):
    lake = kind(tmp_path / "t", partition_by=())
    first = lake.snapshot
    lake.append()
    fitting = ("--target", "y", "--out", "model")
    for before, after in [
        (["train"], fitting), (["describe"], ()), (["pca"], ("--out", "pca")), (["sample"], ("--out", "sample")),
        (["predict", "model"], ("--out", "scored")),
    ]:  # fmt: skip
        for more, snapshot, files in [((), lake.snapshot, 2), (("--snapshot", first), first, 1)]:
            record = json.loads(samplegd(*before, lake.url, *after, *more, "--json").stdout)
            assert (record["inputs"]["snapshot"], record["files_read"]) == (snapshot, files)
    record = SampleGDRegressor(snapshot=first).fit(lake.url, "y").record_
    assert (record["rows"], record["inputs"]["snapshot"]) == (300, first)
    for data in (lake.url, lake.frame(), "scored"):
        with pytest.raises(InputError, match="--snapshot"):
            fit(data, snapshot=77)


@both_formats
def test_a_run_keeps_its_snapshot_while_writers_commit(kind, tmp_path, shared_cluster):
    from distributed import Client

    from samplegd.engine.on_cluster import ClusterRunner

    lake = kind(tmp_path / "t")
    lake.delete_in_place()
    listing, rows = list_files(lake.url), lake.frame()
    lake.overwrite()
    with Client(shared_cluster.address, set_as_default=False) as client:
        assert_same_model(fit(listing, runner=ClusterRunner(client)).record, fit(rows).record, 1e-6)


@both_formats
def test_a_state_reads_only_what_has_changed(kind, tmp_path, opened):
    lake = kind(tmp_path / "t", partition_by=["day"])
    assert fit(lake.url, state="state").record["files_read"] == 2
    for step, files in [("append", 2), ("add_column", 2)]:
        getattr(lake, step)()
        assert fit(lake.url, state="state").record["files_read"] == files
    lake.delete_in_place()
    record = fit(lake.url, state="state").record
    assert 0 < record["files_read"] <= 3
    assert_same_model(record, fit(lake.frame().drop(columns="x1")).record, 1e-6)
    opened.clear()
    assert (fit(lake.url, state="state").record["files_read"], opened) == (0, [])


@both_formats
@pytest.mark.parametrize(
    ("text", "query"),
    [("day = 2", "day == 2"), ("region is null", "region.isna()"), ("region != 'north' and x > 0", "x > 0 and other"),
     ("not (day < 2 or region = 'north')", "day >= 2 and other")],
)  # fmt: skip
def test_files_that_their_partition_values_rule_out_are_never_opened(kind, tmp_path, text, query):
    lake = kind(tmp_path / "t", partition_by=["region", "day"])
    frame = lake.frame().assign(other=lambda frame: frame.region.notna() & (frame.region != "north")).query(query)
    kept = {(None if pd.isna(region) else region, day) for region, day in zip(frame.region, frame.day, strict=True)}
    for file in list_files(lake.url).files:
        if (file.keys["region"], file.keys["day"]) not in kept:
            Path(file.path).unlink()
    assert sorted(rows_of(lake.url, filter=text)["y"].to_pylist()) == sorted(frame.y)
    with pytest.raises(RunError, match=r"\.parquet is in the table's snapshot, but was removed"):
        rows_of(lake.url)


@pytest.mark.parametrize(
    ("transform", "type_"),
    [("year", pa.date32()), ("month", pa.timestamp("us")), ("day", pa.date32()), ("hour", pa.timestamp("us", "UTC"))],
)
def test_periods_that_a_filter_rules_out_are_never_opened(tmp_path, transform, type_):
    lake, edge = Iceberg(tmp_path / "t", partition_by=()), pd.Timestamp("2026-01-01")
    step = pd.Timedelta(days=1) if type_ == pa.date32() else pd.Timedelta(microseconds=1)
    rows = pa.table({"t": pa.array([edge - step, edge, None]).cast(type_), "y": [1.0, 2.0, 3.0]})
    lake.table.update_schema().union_by_name(rows.schema).commit()
    lake.table.update_spec().add_field("t", transform, "period").commit()
    lake.table.overwrite(rows)
    for text, y in [(f"t >= '{edge - step}' and t < '{edge}'", 1), ("t is null", 3), (f"t <= '{edge}' and y > 1", 2)]:
        assert rows_of(lake.url, filter=text)["y"].to_pylist() == [y]
    next(path for path in Path("t/data").glob("period=2025*/*")).unlink()
    assert rows_of(lake.url, filter=f"t > '{edge - step}'")["y"].to_pylist() == [2]


@both_formats
def test_the_filtered_count_of_a_table_is_exact_or_says_that_it_is_not(kind, tmp_path):
    lake = kind(tmp_path / "t", partition_by=["day"])
    for exact in (True, kind is not Iceberg):
        record, filtered = fit(lake.url, filter="day = 2").record, (lake.frame().day != 2).sum()
        printed = samplegd("train", lake.url, "--target", "y", "--filter", "day = 2", "--out", "model").stdout
        if exact:
            assert record["dropped"] == {"filtered": filtered} and f"not used: {filtered} filtered" in printed
        else:
            assert record["inputs"]["uncounted_files"] == 1 and "not used: some filtered" in printed
        lake.delete_in_place()


def test_a_window_on_a_date_moves_without_reading_what_stays_inside():
    days = np.repeat([date(2026, 1, day) for day in range(1, 6)], 50)
    x, y = np.random.default_rng(0).normal(size=(2, 250))
    write_deltalake("t", pa.table({"day": days, "x": x, "y": y}), partition_by="day")
    for window, files in [("day >= 2026-01-01 and day < 2026-01-05", 4), ("day >= 2026-01-02", 1)]:
        record = fit("t", filter=window, state="state").record
        assert (record["files_read"], record["rows"]) == (files, 200)
    assert_same_model(record, fit(pd.DataFrame({"x": x, "y": y})[50:]).record, 1e-6)


def test_a_filter_on_a_renamed_column_uses_that_columns_statistics(tmp_path):
    lake = Iceberg(tmp_path / "t", partition_by=())
    lake.swap_names()
    limit = lake.frame().xx.max()
    assert len(rows_of(lake.url, filter=f"x > {limit}")) == (lake.frame().x > limit).sum() > 0


def test_delta_columns_whose_physical_names_are_each_others(tmp_path):
    lake = Delta(tmp_path / "t")
    first = map(json.loads, Path("t/_delta_log", f"{0:020d}.json").read_text().splitlines())
    metadata = next(action["metaData"] for action in first if "metaData" in action)
    schema, swaps = json.loads(metadata["schemaString"]), {"x": "xx", "xx": "x", "day": "region", "region": "day"}
    for number, field in enumerate(schema["fields"], 1):
        field["metadata"] = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": field["name"]}
        field["name"] = swaps.get(field["name"], field["name"])
    before, features = lake.read(), ["columnMapping", "deletionVectors"]
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "5"}
    metadata |= {"schemaString": json.dumps(schema), "configuration": settings, "partitionColumns": ["day", "region"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    lake.commit({"protocol": protocol}, {"metaData": metadata})
    assert_same_rows(rows_of("t"), before.rename_columns([swaps.get(name, name) for name in before.column_names]))


def test_nested_columns_follow_their_renamed_parts(tmp_path):
    lake = Iceberg(tmp_path / "t", partition_by=())
    rows = pa.table({"y": [1.0, 2.0, 3.0], "s": [[{"a": 1, "b": 2}], [], [None, {"a": 3, "b": None}]]})
    lake.table.update_schema().union_by_name(rows.schema).commit()
    lake.table.append(rows)
    lake.table.update_schema().delete_column("s.element.a").commit()
    lake.table.update_schema().rename_column("s.element.b", "a").commit()
    assert rows_of(lake.url)["s"].drop_null().to_pylist() == [[{"a": 2}], [], [None, {"a": None}]]


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_table_in_a_catalog(place, tmp_path, request, monkeypatch):
    import pyiceberg.catalog
    from pyiceberg.utils.config import Config

    bucket = request.getfixturevalue("bucket") if place == "s3" else None
    lake = Iceberg(f"{bucket.url}/t", bucket.options) if bucket else Iceberg(tmp_path / "t")
    Path(".pyiceberg.yaml").write_text(
        "catalog:\n  lake:\n" + "".join(f"    {k}: {v}\n" for k, v in lake.settings.items())
    )
    monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())
    result = samplegd("train", "iceberg:lake.shop.sales", "--target", "y", "--state", "state", "--out", "m", "--json")
    assert_same_model(json.loads(result.stdout), fit(lake.frame()).record, 1e-6)
    written = [path.read_text("latin-1") for folder in ("m", "state") for path in Path(folder).rglob("*.*")]
    assert not any("dummy-" in text for text in [result.output, *written])
    for name in ("lake.shop.absent", "sales"):
        with pytest.raises(InputError, match=name):
            list_files(f"iceberg:{name}")


def test_a_moved_iceberg_table_is_read_where_it_is(tmp_path):
    lake = Iceberg(tmp_path / "t")
    lake.delete_in_place("parquet")
    rows = lake.read()
    shutil.move("t", "moved")
    assert_same_rows(rows_of("moved"), rows)


@pytest.mark.parametrize("version", [min, max])
def test_a_folder_that_leaves_the_current_version_in_doubt_is_refused(tmp_path, version):
    Iceberg(tmp_path / "t")
    rival = version(Path("t/metadata").glob("*.json"))
    shutil.copy(rival, rival.with_name(f"{rival.name[:5]}-other.metadata.json"))
    with pytest.raises(InputError, match="Only its catalog knows"):
        list_files("t")


@pytest.mark.parametrize("feature", ["teleportation", "variantShredding"])
def test_an_unknown_reader_feature_is_refused_by_name(tmp_path, feature):
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    Delta(tmp_path / "t").commit({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(InputError, match=feature):
        list_files("t")


def test_damaged_or_missing_deletes_are_never_ignored(tmp_path):
    Delta(tmp_path / "t").delete_in_place("u")
    (path,) = Path("t/ab").iterdir()
    path.write_bytes(path.read_bytes()[:-6] + b"damage")
    for _ in range(2):
        with pytest.raises(InputError, match=f"deletes of .*{path.name}"):
            rows_of("t")
        path.unlink(missing_ok=True)


@pytest.mark.parametrize(("kind", "library"), [(Delta, "deltalake"), (Iceberg, "pyiceberg.catalog")])
def test_without_the_extra_the_message_says_how_to_install_it(kind, library, tmp_path, monkeypatch):
    lake, extra = kind(tmp_path / "t"), kind.__name__.lower()
    monkeypatch.delitem(sys.modules, f"samplegd.data.tables.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        list_files(lake.url)


@both_formats
def test_a_tables_small_files_are_planned_without_their_footers(kind, tmp_path, opened, monkeypatch):
    monkeypatch.setattr("samplegd.data.parquet.planning.EXTENT_FILES", 2)
    source = open_source(kind(tmp_path / "t", partition_by=["region", "day"]).url, Options(), LocalRunner())
    assert (source.files, source.rows, len(opened)) == (6, 300, 2)
