"""Remote files give the rows of local ones, from few bytes, many requests at once, and a store that stumbles."""

import re
import shutil
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import in_empty_folder  # noqa: F401
from fits import assert_same_model, fit, table, write
from samplegd.data.opening import open_source
from samplegd.data.parquet import access, partition, ranges, read_ahead
from samplegd.engine.runner import LocalRunner
from samplegd.engine.turns import await_turn
from samplegd.errors import RunError
from samplegd.options import Options
from servers import Site, http_server


def read(data, names, limit=None, **options):
    source = open_source(data, Options(**options), LocalRunner())
    schema = source.schema(names, names)
    chunks = [chunk for each in source.partitions for chunk in each.chunks(schema, limit)]
    return pa.Table.from_batches([chunk.batch for chunk in chunks]).to_pylist(), [i for c in chunks for i in c.ids]


def upload(gateway, folder):
    gateway.bucket.fs.pipe({f"{gateway.bucket.url}/{path}": path.read_bytes() for path in Path(folder).iterdir()})
    return f"{gateway.bucket.url}/{folder}"


def spans_in(requests):
    found = (re.fullmatch(r"bytes=(\d*)-(\d+)", request.headers.get("Range", "")) for request in requests)
    return [int(span[2]) - int(span[1] or 1) + 1 for span in found if span]


@pytest.fixture(scope="module")
def module_site():
    made = Site()
    with http_server(made.answer) as made.url:
        yield made


@settings(max_examples=15)
@given(
    names=st.lists(st.sampled_from(["a", "b.c", "text", "nested", "same"]), min_size=1, unique=True),
    limit=st.none() | st.integers(1, 3000),
    group=st.sampled_from([400, 1100, 3000]),
    large_group=st.sampled_from([6000, 1 << 30]),
    request_bytes=st.sampled_from([5000, 1 << 20]),
)
def test_any_plan_of_requests_gives_the_local_rows(
    module_site, tmp_path_factory, names, limit, group, large_group, request_bytes
):
    random, path = np.random.default_rng(group), tmp_path_factory.mktemp("plan") / "a.parquet"
    a, text = random.normal(size=3000), random.integers(0, 500, 3000).astype(str)
    rows = pa.table({"a": a, "b.c": -a, "text": text, "nested": [{"v": [x]} for x in a], "same": [1] * 3000})
    pq.write_table(rows, path, row_group_size=group, data_page_size=2000, write_batch_size=100, use_dictionary=["text"])
    module_site.files["a.parquet"], requests = path.read_bytes(), []
    module_site.fault = requests.append
    sizes = {"LARGE_GROUP": large_group, "REQUEST_BYTES": request_bytes, "ROUND_BYTES": 8000, "PAGE_BYTES": 1000}
    with pytest.MonkeyPatch.context() as patch:
        for module, values in [
            (ranges, sizes), (read_ahead, {"SMALL_FILE": 0, "TINY_FILE": 0}), (access, {"TAIL_BYTES": (500, 500)}),
            (partition, {"BUFFER_BYTES": 1000}),
        ]:  # fmt: skip
            for name, value in values.items():
                patch.setattr(module, name, value)
        assert read(f"{module_site.url}/a.parquet", names, limit) == read(path, names, limit)
    footer = pq.read_metadata(path).serialized_size + 8
    assert sum(spans_in(requests)) <= path.stat().st_size + footer  # so no byte of the rows is fetched twice


def test_five_of_fifty_columns_fetch_a_small_share_of_the_bytes(gateway):
    frame, requests = table(60_000, columns=49), []
    url, names = upload(gateway, write(frame, "data", 3, row_group_size=10_000)), ["x3", "x4", "x20", "x41", "y"]
    gateway.fault = requests.append
    assert read(url, names, storage_options=gateway.options) == read("data", names)
    assert all("Range" in request.headers for request in requests if ".parquet" in request.path)
    assert 0.09 < sum(spans_in(requests)) / sum(path.stat().st_size for path in Path("data").iterdir()) < 0.12


def test_one_task_has_many_requests_in_flight_and_one_for_each_small_file(gateway):
    url = upload(gateway, write(table(120), "data", 12))
    source = open_source(url, Options(storage_options=gateway.options), LocalRunner())
    together, requests = threading.Barrier(12, timeout=30), []

    def wait_for_the_others(request):
        requests.append(request.command)
        together.wait()

    gateway.fault = wait_for_the_others
    assert sum(map(len, source.partitions[0].chunks(source.schema(["y"])))) == 120
    assert requests == ["GET"] * 12


def test_requests_run_only_so_far_ahead_of_the_rows(site, monkeypatch):
    monkeypatch.setattr(read_ahead, "AHEAD_BYTES", 1 << 20)
    monkeypatch.setattr(ranges, "REQUEST_BYTES", 1 << 20)
    site.files["a.parquet"], requests = table(400_000).to_parquet(row_group_size=20_000, use_dictionary=False), []
    source = open_source(f"{site.url}/a.parquet", Options(), LocalRunner())
    site.fault = requests.append
    chunks = source.partitions[0].chunks(source.schema(source.columns))
    next(chunks)
    time.sleep(0.3)
    assert 1.5e6 < sum(spans_in(requests)) < 3.5e6 < source.partitions[0].bytes


@pytest.mark.parametrize("driver", ["memory", "zip", "simplecache"])
def test_other_drivers_give_the_local_rows(gateway, driver):
    path = write(table(30_000), "data", 1, row_group_size=10_000) / "part-0000.parquet"
    if driver == "memory":
        url, options = f"memory:/{path.resolve()}", None
        fsspec.filesystem("memory").pipe_file(url, path.read_bytes())
    elif driver == "zip":
        url, options = f"zip://{path.name}::{shutil.make_archive('rows', 'zip', 'data')}", None
    else:
        url, options = f"simplecache::{upload(gateway, 'data')}", {"s3": gateway.options}
    assert read(url, ["x1", "y"], storage_options=options) == read("data", ["x1", "y"])


@dataclass
class Remote:
    number: int
    remote = True


@pytest.mark.parametrize("workers", [1, 2])
def test_the_next_item_starts_its_requests_while_no_more_compute_than_there_are_cores(workers):
    started, computing, most = [threading.Event() for _ in range(8)], set(), []

    def task(item):
        started[item.number].set()
        await_turn()
        computing.add(item.number)
        assert started[2 * workers - 1].wait(30)
        time.sleep(0.01)
        most.append(len(computing))
        computing.remove(item.number)
        return [item.number]

    assert LocalRunner(workers).fold(task, list(map(Remote, range(8))), lambda parts: sum(parts, []), "") == [*range(8)]  # noqa: RUF017
    assert max(most) == workers


@pytest.mark.parametrize("rows", [200, 60_000], ids=["small", "large"])
@pytest.mark.parametrize("reply", [(503, {}, b""), (200, {"Content-Length": 999}, b"cut short")], ids=["503", "cut"])
def test_a_stores_passing_errors_are_retried(gateway, monkeypatch, rows, reply):
    monkeypatch.setattr("samplegd.data.stores.PAUSES", (0, 0, 0))
    url, seen = upload(gateway, write(table(rows), "data", 2)), Counter()

    def stumble(request):
        seen[key := (request.command, request.path, request.headers.get("Range"))] += 1
        return reply if seen[key] == 1 and request.command == "GET" else None

    gateway.fault = stumble
    assert_same_model(
        fit(url, features=["x1"], storage_options=gateway.options).record, fit("data", features=["x1"]).record, 1e-6
    )


@pytest.mark.parametrize("rows", [200, 60_000], ids=["small", "large"])
def test_a_file_that_is_rewritten_on_s3_during_the_run_is_detected(gateway, rows):
    frame, plain = table(rows), {"compression": None, "use_dictionary": False}
    url = upload(gateway, write(frame, "data", 1, **plain))
    source = open_source(url, Options(storage_options=gateway.options), LocalRunner())
    upload(gateway, write(-frame, "data", 1, **plain))
    with pytest.raises(RunError, match=r"part-0000\.parquet changed during"):
        fit(source, features=["x1"])


@pytest.mark.parametrize("options", [{}, {"filter": "n > 1500"}])
def test_a_state_opens_only_the_files_that_have_changed(monkeypatch, options):
    grade = pd.Categorical(["low", "high"] * 2000, ["low", "high"], ordered=True)
    frame = table(4000).assign(n=range(4000), grade=grade, note="a")
    write(frame[:3000], "data", 30)
    frame[3000:3500].assign(note=np.nan).to_parquet("data/odd.parquet", index=False)  # its type clashes, without values
    opened, original = set(), access.reading
    for module in (access, partition):
        monkeypatch.setattr(module, "reading", lambda fs, file: opened.add(file.name) or original(fs, file))
    fit("data", state="state", **options)
    frame[3500:].to_parquet("data/new.parquet", index=False)
    fresh = fit("data", **options).record
    for names in ({"new.parquet"}, set()):
        opened.clear()
        record = fit("data", state="state", **options).record
        assert (opened, record["left_out"]) == (names, fresh["left_out"])
        assert_same_model(record, fresh, 1e-6)
    assert "grade=high" in record["coefficients"]
    (stored,) = Path("state/footers").iterdir()
    stored.write_bytes(stored.read_bytes()[:-5])
    assert fit("data", state="state", **options).record["files_read"] == 0
    assert len(opened) == 32
