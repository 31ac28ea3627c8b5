"""Remote files: their versions, their secrets, and whose fault a failure is."""

import json
import time
import traceback
from datetime import UTC, datetime
from email.utils import formatdate

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec import AbstractFileSystem

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import fit, table
from samplegd import SampleGDRegressor
from samplegd.data.listing import Version, list_files
from samplegd.data.opening import open_source
from samplegd.data.outputs import PartWriter, publish, read_record
from samplegd.data.outputs.folder import Folder
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, RunError
from samplegd.options import Options
from servers import http_server

NOON = datetime(2024, 7, 1, 12, tzinfo=UTC)
SIGNED = "?X-Amz-Credential=id/2024/s3&X-Amz-Signature=hunter2"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("samplegd.data.stores.PAUSES", (0, 0, 0))


def line(slope, rows=200):
    """The bytes of a file whose size does not depend on the slope."""
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    return pd.DataFrame({"x": x, "y": slope * x + noise / 100}).to_parquet(compression=None, use_dictionary=False)


def version(**info):
    return Version.of(AbstractFileSystem(), {"size": 9, **info})


@pytest.mark.parametrize(
    ("listed", "asked", "rewritten"),
    [
        ({"ETag": '"a"', "LastModified": NOON.replace(microsecond=5000)}, {"ETag": "a"}, {"ETag": '"b"'}),
        ({"generation": "1", "etag": "a", "mtime": NOON}, {"generation": 1, "etag": "b"}, {"generation": "2"}),
        ({"etag": "0x8D", "last_modified": NOON}, {"etag": '"0x8D"'}, {"etag": '"0x8E"', "last_modified": NOON}),
        ({"modify": "20240701120000.25"}, {"modify": "20240701120000"}, {"modify": "20240701120000.75"}),
        ({"modificationTime": 1719835200250}, {"modificationTime": 1719835200250}, {"modificationTime": 1719835200251}),
        ({"ETag": "a", "mtime": NOON}, {"Last-Modified": "Mon, 01 Jul 2024 12:00:00 GMT"}, {"mtime": 1719835201}),
    ],
    ids=["S3", "GCS", "Azure", "FTP", "WebHDFS", "other keys in the listing"],
)
def test_each_drivers_version(listed, asked, rewritten):
    assert not version(**asked).differs(version(**listed))
    assert version(**rewritten).differs(version(**listed))
    assert version(**listed).stamp() == version(**listed).stamp() != version(**rewritten).stamp()


@pytest.mark.parametrize("info", [{}, {"ETag": ""}, {"modify": "Jul 1 12:00"}, {"created": NOON}])
def test_without_a_version_a_file_is_new_to_each_run_and_steady_within_one(info):
    assert version(**info).stamp() != version(**info).stamp()
    assert not version(**info).differs(version(**info))
    assert version(**info, size=10).differs(version(**info))


def test_a_file_rewritten_within_the_second_of_its_time_is_not_taken_for_unchanged():
    recent = version(**{"Last-Modified": formatdate(time.time(), usegmt=True)})
    assert recent.stamp() != recent.stamp()


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", None])
def test_a_rewritten_file_over_http_gives_the_new_model(site, header):
    for slope, read in [(1, 1), (1, header is None), (2, 1)]:
        site.files["a.parquet"] = line(slope)
        site.headers = {header: formatdate(slope * 1e6, usegmt=True)} if header else {}
        record = fit(f"{site.url}/a.parquet", state="state").record
        assert (record["coefficients"]["x"], record["files_read"]) == (pytest.approx(slope, abs=0.01), read)


def test_a_rewritten_file_in_memory_gives_the_new_model(tmp_path):
    for slope, read in [(1, 1), (None, 0), (2, 1)]:
        if slope:
            pd.DataFrame({"x": [0.0, 1, 2], "y": [0.0, slope, 3]}).to_parquet(f"memory://{tmp_path}/a.parquet")
        assert fit(f"memory://{tmp_path}", state="state").record["files_read"] == read


def test_a_change_over_http_during_the_run_is_detected(site):
    site.files["a.parquet"], site.headers = line(1), {"ETag": "1"}
    source = open_source(f"{site.url}/a.parquet{SIGNED}", Options(), LocalRunner())
    site.files["a.parquet"], site.headers = line(2), {"ETag": "2"}
    with pytest.raises(RunError, match=r"a\.parquet changed during"):
        fit(source)


@pytest.mark.parametrize("query", [SIGNED, "?hunter2"])
def test_a_signature_opens_the_file_and_goes_nowhere_else(site, tmp_path, query):
    site.files["k=1/a.parquet"], site.headers = line(1), {"ETag": "1"}
    site.fault = lambda request: None if "hunter" in request.path and request.command == "GET" else 403
    url = f"{site.url}/k=1/a.parquet{query}"
    train = ("--target", "y", "--holdout", "0.3", "--state", "state", "--out", "model", "--json")
    results = [samplegd("train", each, *train) for each in (url, url.replace("hunter2", "hunter3"))]
    first, second = (json.loads(result.stdout) for result in results)
    assert (second["holdout"], second["files_read"]) == (first["holdout"], 0)
    assert fit(url.replace("hunter2", "hunter4"), holdout=0.3).record["rows"] == first["rows"]
    results.append(samplegd("predict", "model", url, "--out", "scored"))
    assert set(pd.read_parquet("scored").source_file) == {"a.parquet"}
    model = SampleGDRegressor().fit(url, "y")
    model.save("saved")
    texts = [*(result.output for result in results), repr(model.record_), repr(list_files(url))]
    texts += [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
    assert not any("hunter" in text for text in texts)


def test_a_list_of_signed_urls(site):
    site.files = {"k=1/a.parquet": line(1), "k=2/a.parquet": line(1)}
    urls = [f"{site.url}/{name}{SIGNED}{i}" for i, name in enumerate(site.files)]
    assert [(file.name, file.keys["k"]) for file in list_files(urls).files] == list(zip(site.files, "12", strict=True))
    assert fit(urls).record["rows"] == 400
    with pytest.raises(InputError, match="two different queries"):
        list_files([urls[0], urls[0] + "0"])


@pytest.mark.parametrize("rows", [200, 300_000], ids=["small", "large"])
@pytest.mark.parametrize("when", ["listing", "reading"])
@pytest.mark.parametrize(("status", "kind"), [(503, RunError), (429, RunError), (403, InputError)])
def test_failures_over_http(site, rows, when, status, kind):
    site.files["a.parquet"] = line(1, rows)
    url = f"{site.url}/a.parquet{SIGNED}"
    data = url if when == "listing" else open_source(url, Options(), LocalRunner())
    site.fault = lambda request: status if when == "listing" or request.command == "GET" else None
    with pytest.raises(kind, match=rf"a\.parquet.*{status}") as caught:
        fit(data)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("status", "exit_code"), [(503, 1), (403, 2)])
def test_a_failure_on_a_worker_keeps_its_kind_and_its_secret(site, shared_cluster, status, exit_code):
    site.files["a.parquet"] = line(1)
    site.fault = lambda request: status if request.command == "GET" else None
    result = samplegd("describe", f"{site.url}/a.parquet{SIGNED}", "--scheduler", shared_cluster.address)
    assert (result.exit_code, "Error: Cannot read" in result.stderr) == (exit_code, True)
    logs = "".join(path.read_text() for path in shared_cluster.folder.glob("*.log"))
    assert "a.parquet" in logs and "hunter2" not in logs + result.output


def test_a_wrong_url_and_a_server_that_is_down(site):
    assert samplegd("describe", f"{site.url}/absent.parquet{SIGNED}").exit_code == 2
    with http_server(site.answer) as closed:
        pass
    result = samplegd("describe", f"{closed}/a.parquet{SIGNED}")
    assert (result.exit_code, "hunter2" in result.output) == (1, False)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [(503, "ServiceUnavailable", RunError), (500, "InternalError", RunError), (502, "", RunError),
     (403, "InvalidAccessKeyId", InputError), (400, "InvalidToken", InputError)],
)  # fmt: skip
def test_failures_on_s3(gateway, status, code, kind):
    url, options = gateway.bucket.url, gateway.options
    gateway.bucket.fs.pipe_file(f"{url}/data/a.parquet", line(1))
    source = open_source(f"{url}/data", Options(storage_options=options), LocalRunner())
    table(50).to_parquet("local.parquet")
    parts = PartWriter(Folder.at(f"{url}/out", options), "run")
    gateway.fault = lambda request: (status, {}, f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode())
    for action in (
        lambda: list_files(f"{url}/data", options),
        lambda: list_files(f"{url}/data/*.parquet", options),
        lambda: fit(source),
        lambda: fit("local.parquet", state=f"{url}/state", storage_options=options),
        lambda: publish(f"{url}/out", (), options).__enter__(),
        lambda: parts.write(0, "", pa.schema({"x": pa.int8()}), []),
        lambda: read_record(f"{url}/out", options),
    ):
        with pytest.raises(kind, match="Cannot"):
            action()


def test_s3_that_is_down_and_paths_that_are_wrong(gateway):
    for url in (f"{gateway.bucket.url}/absent", "s3://absent/data", "s3://absent/*"):
        with pytest.raises(InputError, match="absent"):
            list_files(url, gateway.options)
    with http_server(gateway.answer) as closed:
        pass
    with pytest.raises(RunError, match="Cannot list"):
        list_files(gateway.bucket.url, gateway.options | {"endpoint_url": closed})


def test_a_user_who_may_list_only_the_datas_prefix(gateway):
    gateway.bucket.fs.pipe_file(f"{gateway.bucket.url}/data/a.parquet", line(1))
    gateway.fault = lambda request: (
        None if "a.parquet" in request.path or "prefix=data" in request.path else (403, {}, b"")
    )
    for inside in ("", "/*.parquet", "/a*"):
        assert len(list_files(f"{gateway.bucket.url}/data{inside}", gateway.options).files) == 1


def test_the_requests_to_list_a_bucket_do_not_grow_with_its_folders(gateway):
    requests, counts = [], []
    gateway.fault = requests.append
    for days in (2, 20):
        gateway.bucket.fs.pipe({f"{gateway.bucket.url}/t/day={day}/a.parquet": b"rows" for day in range(days)})
        for inside in ("", "/day=*/*.parquet"):
            assert len(list_files(f"{gateway.bucket.url}/t{inside}", gateway.options).files) == days
        counts.append(len(requests))
        requests.clear()
    assert counts[0] == counts[1]


@pytest.mark.parametrize("rows", [200, 300_000], ids=["small", "large"])
def test_a_page_that_fails_its_checksum_is_refused(tmp_path, rows):
    frame, path = table(rows, columns=1), tmp_path / "a.parquet"
    content = frame.to_parquet(compression=None, use_dictionary=False, write_page_checksum=True)
    path.write_bytes(content)
    assert fit(path).record["rows"] == rows
    path.write_bytes(content.replace(frame.y[rows - 9].tobytes(), bytes(8)))
    with pytest.raises(InputError, match=r"a\.parquet.*checksum"):
        fit(path)
