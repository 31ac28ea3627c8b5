"""A result folder holds one whole run, and other people's files survive every run."""

import errno
import json
import multiprocessing
import os
import pickle
import resource
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from samplegd.common.redaction import redact
from samplegd.data.listing import list_files
from samplegd.data.outputs import Stage, add_files, disk, publish, read_file, read_record, refuse_inside, store
from samplegd.data.outputs.folder import Folder
from samplegd.errors import InputError, RunError


@dataclass
class Place:
    url: str
    options: dict | None = None

    @property
    def fs(self):
        return fsspec.url_to_fs(self.url, use_listings_cache=False, **(self.options or {}))[0]

    def names(self):
        root = self.url.removeprefix("s3://")
        return {path.removeprefix(root + "/") for path in self.fs.find(root)}

    def values(self):
        self.fs.invalidate_cache()
        return pd.read_parquet(self.url.removeprefix("s3://"), filesystem=self.fs)["x"].tolist()

    def publish(self, **announced):
        return publish(self.url, storage_options=self.options, **announced)

    def write_rows(self, values, folder=""):
        with self.publish(rows=True) as stage:
            return stage.commit({"parts": [write_part(stage, i, value, folder) for i, value in enumerate(values)]})

    def write_model(self, text):
        with self.publish(names=["model.json"]) as stage:
            stage.write("model.json", text)
            stage.commit({"text": text})


def write_part(stage, index, value, folder=""):
    batch = pa.record_batch({"x": [value]})
    return pickle.loads(pickle.dumps(stage.parts)).write(index, folder, batch.schema, [batch])


@pytest.fixture
def local(tmp_path):
    return Place(str(tmp_path / "out"))


@pytest.fixture
def remote(bucket):
    return Place(bucket.url + "/out", bucket.options)


@pytest.fixture(params=["local", "remote"])
def place(request):
    return request.getfixturevalue(request.param)


def test_a_rerun_replaces_its_own_files_and_no_others(place):
    place.write_rows(range(12), folder="month=[1]/day=2")
    assert place.values() == list(range(12))
    place.fs.pipe_file(place.url + "/_notes.txt", b"mine")
    record = place.write_rows([7, 8])
    assert place.values() == [7, 8]
    assert place.names() == {*record["parts"], "_result.json", "_notes.txt"}
    assert read_record(place.url, place.options) == record
    assert read_file(place.url, "_notes.txt", place.options) == b"mine"


def test_a_failed_run_leaves_the_last_result(place):
    place.write_rows([1, 2])
    before = place.names()
    with pytest.raises(KeyboardInterrupt), place.publish(rows=True) as stage:
        write_part(stage, 0, 9)
        raise KeyboardInterrupt
    assert (place.names(), place.values()) == (before, [1, 2])


def test_a_task_that_runs_again_neither_doubles_nor_damages_its_part(place):
    batch = pa.record_batch({"x": [5]})

    def interrupted():
        yield pa.record_batch({"x": [6]})
        raise OSError("the input is gone")

    with place.publish(rows=True) as stage:
        assert write_part(stage, 0, 5) == write_part(stage, 0, 5)
        with pytest.raises(OSError, match="the input is gone"):
            stage.parts.write(0, "", batch.schema, interrupted())
        stage.commit({})
    assert place.values() == [5]
    assert len(place.names()) == 2


@pytest.mark.parametrize("name", ["result.json", "model.json"])
def test_a_users_file_of_the_same_name_is_refused_before_any_work(place, name):
    place.fs.makedirs(place.url, exist_ok=True)
    place.fs.pipe_file(f"{place.url}/{name}", b"{}")
    with pytest.raises(InputError, match=f"{name} that samplegd did not write"), place.publish(names=["model.json"]):
        pytest.fail("the work began")
    assert place.names() == {name}


def test_added_files_belong_to_the_result(place):
    place.write_model("one")
    add_files(place.url, {"report.html": "old"}, place.options)
    add_files(place.url, {"report.html": "new"}, place.options)
    assert [read_file(place.url, name, place.options) for name in ("model.json", "report.html")] == [b"one", b"new"]
    place.write_model("two")
    assert place.names() == {"model.json", "result.json"}


def test_a_first_run_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), publish(tmp_path / "a" / "b" / "out") as stage:
        write_part(stage, 0, 1)
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == []


def test_a_task_that_outlives_its_run_writes_nothing(local, tmp_path):
    with local.publish() as stage:
        pass
    with pytest.raises(RunError, match="A worker cannot see"):
        write_part(stage, 0, 1, "a=1")
    assert list(tmp_path.iterdir()) == []


def test_the_working_folder_keeps_its_identity_and_its_input(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.parquet").write_text("rows")
    monkeypatch.chdir(tmp_path)
    for name in ("first.txt", "second.txt"):
        with publish(".", ["data"]) as stage:
            stage.write(name, "")
            stage.commit({})
    assert Place(os.getcwd()).names() == {"data/a.parquet", "second.txt", "result.json"}
    with pytest.raises(InputError, match="holds the input data"), publish(".", ["data"], rows=True):
        pass


def test_a_link_stays_a_link_and_permissions_stay(tmp_path):
    (tmp_path / "real").mkdir(mode=0o750)
    (tmp_path / "link").symlink_to("real")
    Place(str(tmp_path / "link")).write_model("one")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real" / "model.json").read_text() == "one"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o750


def test_a_mount_point_is_filled_from_inside(local, tmp_path, monkeypatch):
    local.write_rows([1, 2])
    inode = os.stat(local.url).st_ino
    monkeypatch.setattr(disk, "_is_mount", lambda path: True)
    with local.publish(rows=True) as stage:
        write_part(stage, 0, 3)
        assert os.listdir(tmp_path) == ["out"]
        assert local.values() == [1, 2]
        stage.commit({})
    assert (local.values(), os.stat(local.url).st_ino, len(os.listdir(local.url))) == ([3], inode, 2)


def test_a_file_saved_during_the_swap_survives(local, monkeypatch):
    local.write_model("one")
    exchange = disk._exchange

    def late(new, out):
        (out / "late.txt").write_text("mine")
        return exchange(new, out)

    monkeypatch.setattr(disk, "_exchange", late)
    local.write_model("two")
    assert local.names() == {"late.txt", "model.json", "result.json"}


@pytest.mark.parametrize("way", ["first run", "swap", "in place"])
def test_a_model_is_on_the_disk_before_it_replaces_the_last(local, tmp_path, monkeypatch, way):
    out, synced, fsync = tmp_path / "out", {}, os.fsync
    if way != "first run":
        local.write_model("old")
    if way == "in place":
        (out / "mine").mkdir()

    def spy(descriptor):
        status = os.fstat(descriptor)
        published = out.exists() and (out / "model.json").read_text() == "new"
        synced[status.st_ino] = (status.st_size, published)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    local.write_model("new")
    for status in (os.stat(out / "model.json"), os.stat(out / "result.json")):
        assert synced[status.st_ino] == (status.st_size, False)
    assert synced[(out if way == "in place" else tmp_path).stat().st_ino][1]


def test_a_disk_that_fails_to_sync_keeps_the_last_model(local, monkeypatch):
    local.write_model("old")

    def failing(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(RunError, match="Input/output error"):
        local.write_model("new")
    assert read_file(local.url, "model.json") == b"old"


@pytest.mark.parametrize("old", [[1], [1, 2, 3]])
def test_a_refused_delete_fails_the_run_and_the_next_one_clears_up(gateway, monkeypatch, old):
    monkeypatch.setattr(store, "TURN_SECONDS", 0.2)
    place = Place(gateway.bucket.url + "/out", gateway.options)
    kept = place.write_rows(old)["parts"][0]
    refusal = f"<Error><Key>out/{kept}</Key><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"

    def refuse(request):
        if request.command == "POST" and kept.encode() in request.body:
            return 200, {}, f"<DeleteResult>{refusal}</DeleteResult>".encode()
        return (403, {}, refusal.encode()) if request.command == "DELETE" and kept in request.path else None

    gateway.fault = refuse
    with pytest.raises(RunError, match=r"old files.*Access Denied"):
        place.write_rows([7])
    gateway.fault = lambda request: None
    place.write_rows([8])
    assert (place.values(), len(place.names())) == ([8], 2)


def test_a_part_that_the_record_omits_is_deleted(place):
    with place.publish(rows=True) as stage:
        write_part(stage, 0, 1)
        stage.commit({"parts": [write_part(stage, 1, 2)]})
        assert place.values() == [2]


def test_a_second_local_run_is_refused_while_the_first_writes(local):
    with local.publish(rows=True) as stage:
        write_part(stage, 0, 1)
        with pytest.raises(RunError, match="Another run is writing"):
            local.write_rows([2])
        stage.commit({})
    assert local.values() == [1]


def test_of_two_runs_on_a_store_the_later_one_wins(remote):
    with remote.publish(rows=True) as earlier:
        write_part(earlier, 0, 1)
        remote.write_rows([2])
        assert remote.values() == [2]  # so a killed run's parts go too
        write_part(earlier, 1, 1)
        with pytest.raises(RunError, match="A newer result"):
            earlier.commit({})
    assert (remote.values(), len(remote.names())) == ([2], 2)


def test_readers_of_a_store_see_no_part_of_a_run_that_is_writing_or_was_killed(remote):
    remote.write_rows([1], "k=1")
    killed = store.Store(Folder.at(remote.url, remote.options), "0-killed")
    killed.begin(ExitStack())  # which is never closed
    write_part(Stage(killed, None), 0, 2, "k=2")
    with remote.publish(rows=True) as stage:
        write_part(stage, 0, 3, "k=1")
        assert remote.values() == [1]
        assert (
            len(remote.fs.glob(f"{remote.url}/**/*.parquet")) == len(list_files(remote.url, remote.options).files) == 1
        )
        stage.commit({})
    assert (remote.values(), len(remote.names())) == ([3], 2)


def test_a_failure_while_the_parts_are_published_leaves_the_last_result(gateway, monkeypatch):
    monkeypatch.setattr(store, "TURN_SECONDS", 0.2)
    place = Place(f"{gateway.bucket.url}/out", gateway.options)
    place.write_rows([1])
    gateway.fault = lambda r: (403, {}, b"") if "x-amz-copy-source" in r.headers and "part-00000001" in r.path else None
    with pytest.raises(InputError, match="Cannot write"):
        place.write_rows([2, 3, 4])
    assert place.values() == [1]
    place.write_rows([5])
    assert (place.values(), len(place.names())) == ([5], 2)


def test_adding_a_file_on_a_store_does_not_disturb_a_run(remote):
    remote.write_rows([1])
    with remote.publish(rows=True) as running:
        write_part(running, 0, 2)
        add_files(remote.url, {"_report.html": ""}, remote.options)
        running.commit({})
    assert (remote.values(), len(remote.names())) == ([2], 2)


def test_a_run_that_died_while_publishing_to_a_store_is_taken_over(remote, monkeypatch):
    monkeypatch.setattr(store, "TURN_SECONDS", 0.2)
    pending = {"run_id": "dead", "output_files": ["model.json", "report.html"]}
    for name, text in {"_samplegd.pending": json.dumps(pending), "model.json": "", "report.html": ""}.items():
        remote.fs.pipe_file(f"{remote.url}/{name}", text.encode())
    remote.write_model("whole")
    assert remote.names() == {"model.json", "result.json"}


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("way", ["exchange", "two renames", "in place"])
def test_a_kill_at_every_step_loses_nothing(local, tmp_path, monkeypatch, way):
    if way == "two renames":
        monkeypatch.setattr(disk, "_exchange", lambda *folders: False)
    local.write_model("old")
    notes = tmp_path / "out" / ("mine/notes.txt" if way == "in place" else "notes.txt")
    notes.parent.mkdir(exist_ok=True)
    notes.write_text("mine")

    def killed_run():
        steps = count()

        def fatal(call):
            return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else call(*a, **k)

        for name in ("rename", "replace", "unlink", "rmdir", "link", "mkdir"):
            setattr(os, name, fatal(getattr(os, name)))
        local.write_model("new")

    for step in count():  # noqa: B007
        status = in_a_child(killed_run)
        if way == "two renames":
            with local.publish():  # the folder can be absent until the next run starts
                pass
        if way != "in place":
            assert read_file(local.url, "model.json").decode() == read_record(local.url)["text"]
        assert notes.read_text() == "mine"
        local.write_model("old")
        assert (os.listdir(tmp_path), len(local.names())) == (["out"], 3)
        if status != -signal.SIGKILL:
            break
    assert status == 0 and step > 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_disk_that_takes_no_more_gives_one_error_and_keeps_the_result(local, tmp_path):
    local.write_rows([1])

    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with pytest.raises(RunError, match=r"Cannot write to .*out: .*too large"):
            local.write_rows([2])

    assert in_a_child(run) == 0
    assert (local.values(), os.listdir(tmp_path)) == ([1], ["out"])


@pytest.mark.parametrize(
    ("folder", "data", "refused"),
    [
        ("data", "data", True),
        ("data/model", "data/", True),
        ("link/model", "data", True),
        ("data/model", "data/*", True),
        ("data/a/b", "data/**/*.parquet", True),
        ("data/model", "data/*.parquet", False),
        ("data2", "data", False),
    ],
)
def test_a_folder_inside_the_input_is_refused(tmp_path, monkeypatch, folder, data, refused):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")
    os.symlink("data", "link")
    try:
        refuse_inside(folder, [data], "--state")
        message = ""
    except InputError as error:
        message = str(error)
    assert message.startswith(f"--state {folder} is inside the input") == refused


@pytest.mark.parametrize("out", ["file", "file/below", "", "nonesuch://a"])
def test_an_impossible_folder_is_an_input_error(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError), publish(out):
        pass
    assert os.listdir() == ["file"]


def test_a_missing_bucket_is_an_input_error(remote):
    with pytest.raises(InputError, match="--out s3://absent/out"), publish("s3://absent/out", (), remote.options):
        pass


def test_records_are_strict_json(local):
    with local.publish() as stage:
        stage.commit({"a": np.array([1.5, np.nan]), "b": {"c": np.int32(2), "d": -np.inf}, "e": (np.True_,)})
    record = json.loads(read_file(local.url, "result.json"), parse_constant=pytest.fail)
    assert (record["a"], record["b"], record["e"]) == ([1.5, None], {"c": 2, "d": None}, [True])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://id:se/cr@t@bucket/a", "s3://***@bucket/a"),
        ("cannot read https://token@host/a?sig=abc&b=1 today", "cannot read https://***@host/a?*** today"),
        ("Cannot list http://host/my rows.parquet?a/b'c: gone", "Cannot list http://host/my rows.parquet?***: gone"),
        ("403, url='https://host/a?token'", "403, url='https://host/a?***'"),
        ("no reply to url: /webhdfs/a?delegation=abc (refused)", "no reply to url: /webhdfs/a?*** (refused)"),
        ("simplecache::ftp://me:word@host/a", "simplecache::ftp://***@host/a"),
        ("abfs://container@account/a?/b=1/*.parquet", "abfs://container@account/a?/b=1/*.parquet"),
        ("the key hunter2 is wrong in eu-west-1", "the key *** is wrong in eu-west-1"),
    ],
)
def test_redact(text, shown):
    assert redact(text, {"client_kwargs": {"aws_secret_access_key": "hunter2", "region_name": "eu-west-1"}}) == shown
