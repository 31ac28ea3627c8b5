"""Every data file is listed once, or the job says why not: links, globs, commit markers and lists of paths."""

import errno
import glob
import json
import os
from urllib.parse import quote

import fsspec
import numpy as np
import pandas as pd
import pytest

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import table, write
from samplegd import SampleGDRegressor, SamplePCA, compare, sample
from samplegd.data.listing import list_files
from samplegd.errors import InputError, RunError


class Tree:
    """A folder on some store, whose files need no rows to be listed."""

    def __init__(self, url, options=None):
        self.url, self.options = str(url), options or {}
        self.fs, self.root = fsspec.url_to_fs(self.url, **self.options)

    def put(self, *names, text="rows"):
        for name in names:
            self.fs.makedirs(os.path.dirname(f"{self.root}/{name}"), exist_ok=True)
            self.fs.pipe_file(f"{self.root}/{name}", text.encode())

    def found(self, *inside):
        files = list_files([f"{self.url}/{name}" for name in inside] or self.url, self.options).files
        return [file.path.removeprefix(self.root + "/") for file in files]


@pytest.fixture
def disk(tmp_path):
    return Tree(tmp_path / "t")


@pytest.fixture(params=["disk", "memory", "s3"])
def tree(request, tmp_path):
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return Tree(bucket.url + "/t", bucket.options)
    return Tree(f"memory://{tmp_path}/t" if request.param == "memory" else tmp_path / "t")


def test_globs_match_what_the_standard_library_finds(tree, tmp_path):
    names = ["a.parquet", "b1.parquet", "k=1/a.parquet", "k=1/m=2/a.parquet", "k=2/b2.parquet", "k=22/x/y/a.parquet"]
    oracle = Tree(tmp_path / "oracle")
    for each in (tree, oracle):
        each.put(*names)
    tree.put("_SUCCESS", "k=1/_temporary/0/a.parquet", "k=2/c.parquet._COPYING_", "k=2/.a.parquet.crc", "k=1/a.md")
    for pattern in ["*", "*.parquet", "b*", "k=?", "k=[!1]*/*", "*/a.parquet", "**/a.parquet", "k=*/**/a.*", "k=1/**"]:
        matches = glob.glob(pattern, root_dir=oracle.root, recursive=True)
        right = [name for name in names if any(f"{name}/".startswith(match.rstrip("/") + "/") for match in matches)]
        assert tree.found(pattern) == right != [], pattern
    assert tree.found() == names
    for pattern in ("z*", "absent/*"):
        with pytest.raises(InputError, match="No file matches"):
            tree.found(pattern)


@pytest.mark.parametrize("inside", [(), ("*/*/*.parquet",), ("**/*.parquet",)])
@pytest.mark.parametrize(("code", "kind"), [(errno.EACCES, InputError), (errno.EIO, RunError)])
def test_a_folder_that_cannot_be_listed_is_named(disk, monkeypatch, inside, code, kind):
    disk.put("k=1/m=1/a.parquet", "k=1/m=2/a.parquet", "k=2/m=1/a.parquet", "_private/a.parquet")
    scandir, closed = os.scandir, ["_private"]

    def guarded(path):  # a mode would not stop root
        if path.endswith(tuple(closed)):
            raise OSError(code, os.strerror(code))
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        assert len(disk.found(*inside)) == 3
        closed.append("m=2")
        with pytest.raises(kind, match=f"k=1/m=2: {os.strerror(code)}"):
            disk.found(*inside)


@pytest.mark.parametrize("inside", [(), ("*",), ("*/*.parquet",), ("**/*.parquet",)])
def test_links_are_followed_and_no_file_is_read_twice(disk, tmp_path, caplog, inside):
    disk.put("k=2/b.parquet", "../archive/a.parquet")
    links = {"k=1": "../archive", "current": "k=2", "k=2/a.parquet": "b.parquet", "k=2/.gone": "x", "notes.md": "x"}
    for name, target in links.items():
        (tmp_path / "t" / name).symlink_to(target)
    assert disk.found(*inside) == ["k=1/a.parquet", "k=2/b.parquet"]
    assert "current/b.parquet" in caplog.text
    (tmp_path / "t/k=2/again").symlink_to("." if inside == ("*",) else "..")  # a cycle within the data
    assert disk.found(*inside) == ["k=1/a.parquet", "k=2/b.parquet"]


@pytest.mark.parametrize("inside", [(), ("**/*.parquet",)])
@pytest.mark.parametrize(("target", "message"), [("gone", "broken link"), ("k=2", "symbolic links"), ("..", "holds")])
def test_a_link_that_leads_nowhere_or_above_the_data_is_named(disk, tmp_path, inside, target, message):
    disk.put("k=1/a.parquet")
    (tmp_path / "t/k=2").symlink_to(target)
    with pytest.raises(InputError, match=f"k=2.*{message}"):
        disk.found(*inside)


def test_a_pipe_is_refused(disk):
    disk.put("a.parquet")
    os.mkfifo(disk.root + "/b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet is not a regular file"):
        disk.found()


def test_a_glob_works_while_the_caller_handles_a_network_error(disk):
    disk.put("a.parquet")
    try:
        raise ConnectionError
    except ConnectionError:
        assert disk.found("*.parquet") == ["a.parquet"]


def spark_batch(*names):
    entries = [{"path": "hdfs://old/home/" + quote(name, "/="), "size": 4, "action": "add"} for name in names]
    return "\n".join(["v1", *map(json.dumps, entries)])


def test_a_streaming_sink_is_read_by_its_log(tree, caplog):
    live, dead = ["s/k=a%3A b/p0.parquet", "s/k=c/p1.parquet"], ["s/k=c/p0.parquet", "s/k=c/p2.parquet"]
    tree.put(*live, *dead, "u/p0.parquet")
    tree.put("s/_spark_metadata/8", "s/_spark_metadata/.11.tmp", text=spark_batch(*dead))
    tree.put("s/_spark_metadata/9.compact", text=spark_batch(live[0]))
    tree.put("s/_spark_metadata/10", text=spark_batch(live[1]))
    assert tree.found() == tree.found("*") == [*live, "u/p0.parquet"]
    assert "p2.parquet" in caplog.text
    assert tree.found("s") == tree.found("s/k=*/*.parquet") == tree.found(*live, *dead) == live
    assert tree.found("s/k=c") == live[1:]
    assert tree.found(dead[0]) == dead[:1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("_spark_metadata/1", spark_batch("a"), "_spark_metadata lacks a batch"),
     ("_spark_metadata/0", "v2", "_spark_metadata/0 is damaged"),
     ("_spark_metadata/0", "v1", "no file that is committed"),
     ("_committed_7", '{"added": [', "_committed_7 is damaged")],
)  # fmt: skip
def test_markers_that_do_not_say_what_is_live_are_refused(disk, name, text, message):
    disk.put("a")
    disk.put(name, text=text)
    with pytest.raises(InputError, match=message):
        disk.found()


def test_databricks_transactions(tree):
    vacuumed, replaced, live, failed_task, running = names = [
        f"part-{i}-tid-{transaction}-x-c000.parquet" for i, transaction in enumerate([1, 2, 3, 3, 4])
    ]
    tree.put(*(f"k=1/{name}" for name in [*names, "plain.parquet", "_started_3", "_started_4"]), f"k=2/{running}")
    tree.put("k=1/_committed_2", text=json.dumps({"added": [replaced], "removed": []}))
    tree.put("k=1/_committed_3", text=json.dumps({"added": [live], "removed": [replaced, "plain.parquet"]}))
    right = [f"k=1/{vacuumed}", f"k=1/{live}"]
    assert tree.found() == [*right, f"k=2/{running}"]
    assert tree.found("k=1/part-*") == tree.found("k=1/*.parquet") == right
    assert tree.found(*right, f"k=1/{failed_task}") == right


def test_a_table_is_refused_wherever_its_files_are_chosen_from(tree):
    tree.put("d/k=1/a.parquet", "d/k=2/a.parquet", "d/_delta_log/0.json", "plain/a.parquet")
    for inside in [(), ("*/k=1/*",), ("d/k=1/a.parquet", "d/k=2/a.parquet")]:
        with pytest.raises(InputError, match="Delta"):
            tree.found(*inside)
    assert tree.found("*/a.parquet") == ["plain/a.parquet"]


def test_names_in_a_list_are_distinct_and_stay_when_a_partition_joins(disk):
    names = ["y=1/m=1/a", "y=1/m=2/a", "y=2/m=1/a"]
    disk.put(*names)
    for chosen in (names[:2], names, names[::-1]):
        assert [file.name for file in list_files([f"{disk.url}/{name}" for name in chosen]).files] == chosen
    assert list_files([f"{disk.url}/{name}" for name in names[:2]]).outer_keys == {"y"}
    assert disk.found("y=2", "y=*/m=1", "y=1/m=1/a") == ["y=2/m=1/a", "y=1/m=1/a"]


def test_what_a_shell_adds_to_a_list_is_skipped(disk, caplog):
    data = ["_b.parquet", "a", ".cache/c"]
    others = ["_SUCCESS", "README.md", "d._COPYING_", "_temporary/0/e.parquet"]
    disk.put(*data, *others)
    assert disk.found(*data, *others, "_temporary") == data
    assert "README.md" in caplog.text


@pytest.mark.parametrize(
    ("second", "message"), [("absent", "absent does not exist"), ("memory://a", "different stores"), ("", "empty")]
)
def test_a_bad_path_in_a_list_is_named(disk, second, message):
    disk.put("a")
    with pytest.raises(InputError, match=message):
        list_files([disk.url, second])


def test_a_list_of_paths_in_python(tmp_path):
    frame = table(900, columns=2)
    folder = write(frame, tmp_path / "data", files=3)
    paths = sorted(folder.iterdir())
    whole, listed = (SampleGDRegressor(holdout=0.3).fit(data, "y") for data in (folder, paths[::-1]))
    assert listed.record_["rows"] == whole.record_["rows"]
    np.testing.assert_allclose(listed.coef_, whole.coef_, rtol=1e-4)
    np.testing.assert_allclose(listed.predict((paths[2], paths[0])), listed.predict(frame)[np.r_[600:900, :300]])
    assert SamplePCA().fit(paths).transform(paths[1:]).shape[0] == 600
    assert sample(paths[:2], "y").sample_weight.sum() == pytest.approx(600)
    assert compare(paths, "y").record["inputs"]["paths"] == list(map(str, paths))
    for chosen in (paths[:2], paths):
        assert SampleGDRegressor(state="state").fit(chosen, "y").record_["files_read"] == (1 if chosen is paths else 2)
    for unlisted in ([], folder.glob("*"), set(paths)):
        with pytest.raises(InputError, match="as a list"):
            SampleGDRegressor().fit(unlisted, "y")
    two = SampleGDRegressor().fit([write(frame, tmp_path / "more"), folder], "y")
    with pytest.raises(InputError, match="inside the input"):
        two.save(folder / "model")


def test_a_list_of_paths_in_a_command_and_a_job_file(tmp_path):
    for name in ("a,1", "b"):
        write(table(100, columns=1), name, files=1)
    (tmp_path / "job.yaml").write_text("{data: ['a,1', b], target: y, out: model}")
    assert json.loads(samplegd("train", "--config", "job.yaml", "--json").stdout)["rows"] == 200
    assert json.loads(samplegd("train", "b", "--config", "job.yaml", "--json").stdout)["rows"] == 100
    assert samplegd("predict", "model", "b", "a,1", "--out", "scored").exit_code == 0
    assert list(pd.read_parquet("scored").source_file.unique()) == ["b/part-0000.parquet", "a,1/part-0000.parquet"]
    assert "inside the input b" in samplegd("predict", "model", "a,1", "b", "--out", "b/scored").stderr
