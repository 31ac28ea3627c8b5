"""Runs with --state give a fresh run's answer, and read only what they must."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from distributed import Client

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import assert_full_data_answer, assert_same_model, fit, oracle, table, write
from samplegd.data.parquet import partition as reader
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.progress import watching
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, RunError
from samplegd.options import Options
from samplegd.state import documents, grouping, index, surveyor
from samplegd.state.surveyor import EntryCache
from samplegd.workflows.pca import pca
from samplegd.workflows.sample import sample


@pytest.fixture
def opened(monkeypatch):
    """The files whose rows this process has read."""
    names, read = set(), reader.read

    def spy(fs, piece, *arguments, **more):
        names.add(piece.file.name)
        return read(fs, piece, *arguments, **more)

    monkeypatch.setattr(reader, "read", spy)
    return names


@pytest.fixture
def cluster(shared_cluster):
    with Client(shared_cluster.address, set_as_default=False) as client:
        yield ClusterRunner(client)


def nightly(data="data", state="state", **options):
    return fit(data, state=str(state), **options).record


def assert_as_fresh(record, data="data", **options):
    fresh = fit(data, **options).record
    assert (record["rows"], record["dropped"]) == (fresh["rows"], fresh["dropped"])
    for key in ("intercept", "coefficients", "std_errors", "holdout"):
        assert record[key] == (fresh[key] and pytest.approx(fresh[key], rel=1e-9, nan_ok=True)), key


def save(frame, path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    frame.to_parquet(path, index=False)


def write_days(frame, days, first=0):
    for day, rows in enumerate(np.array_split(np.arange(len(frame)), days), first):
        save(frame.iloc[rows], f"data/day={day}/rows.parquet")


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_an_added_a_rewritten_and_a_deleted_file_on_a_cluster(tmp_path, cluster):
    frame, places = table(51_000), {"data": tmp_path / "data", "state": tmp_path / "state", "runner": cluster}
    data = write(frame[:50_000], places["data"], files=100)
    assert nightly(**places)["files_read"] == 100
    changes = [
        (lambda: save(frame[50_000:50_500], data / "new.parquet"), 1),
        (lambda: save(frame[50_500:], data / "part-0007.parquet"), 1),
        ((data / "part-0050.parquet").unlink, 0),
    ]
    for change, files in changes:
        change()
        record = nightly(**places)
        assert (record["files_read"], record["passes"]) == (files, pytest.approx(files * 500 / record["rows"]))
        assert_as_fresh(record)


def test_logistic_reads_only_the_new_file_on_a_cluster(tmp_path, cluster):
    frame, places = table(202_000, "binomial"), {"data": tmp_path / "data", "state": tmp_path / "state"}
    write(frame[:200_000], "data", files=20)
    nightly(**places, runner=cluster)
    save(frame[200_000:], "data/new.parquet")
    record = nightly(**places, runner=cluster)
    assert (record["files_read"], record["passes"]) == (1, pytest.approx(1 / 101))
    assert_full_data_answer(record, oracle(frame, record))


@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial"])
def test_old_files_are_read_again_only_when_the_model_has_moved_and_then_stay_read(opened, family):
    """From the fourth night on, the new rows follow another model, and every anchor that is stored goes stale."""
    frame = table(190_000, "poisson" if family == "gamma" else family, columns=3, seed=5)
    frame = frame.assign(y=frame.y + 0.5 * (family == "gamma"), o=frame.index % 5 / 10)
    frame.loc[156_000:186_000, "x0"] = 2 * frame.x0.mean() - frame.x0
    options, passes = {"family": family, "offset": "o"}, []
    for night, (start, stop) in enumerate(pairwise([0, 150_000, 153_000, 156_000, 186_000, 188_000, 190_000])):
        write(frame[start:stop], f"data/night={night}", files=1 + (stop - start) // 15_000)
        record = nightly(**options, exclude=["night"])
        theirs = sm.families.Gamma(sm.families.links.Log()) if family == "gamma" else None
        reference = oracle(frame[:stop], record, theirs, offset=frame.o[:stop])
        assert_full_data_answer(record, reference)
        assert list(record["std_errors"].values()) == pytest.approx(list(reference.bse[1:]), rel=1e-3)
        assert record["null_deviance"] == pytest.approx(reference.null_deviance, rel=1e-5)
        passes.append(record["passes"])
    assert max(passes[1:3] + passes[4:]) < 0.1 < 0.5 < passes[3] < 1.2


def test_rows_that_gave_no_pilot_are_expanded_once_for_all_later_runs():
    frame = table(102_000, "binomial", columns=2)
    write(frame[:100_000].assign(y=lambda f: f.y * (f.index % 10_000 > 8000)), "data", files=10)  # a peek sees no event
    assert nightly()["passes"] > 2
    save(frame[100_000:101_000], "data/new.parquet")
    assert nightly()["files_read"] == 1


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gaussian", {"holdout": 0.2}),
        ("gaussian", {"alpha": "cv", "scale": "minmax"}),
        ("binomial", {"holdout_filter": "x0 > 3", "robust": True}),
        ("binomial", {"alpha": "cv", "folds": 2}),
        ("binomial", {"method": "full", "holdout": 0.1}),
        ("poisson", {"family": "poisson", "correct": False}),
        ("poisson", {"family": "multinomial", "holdout": 0.1}),
    ],
)
def test_with_nothing_changed_nothing_is_read(opened, family, options):
    frame = table(8000, family, columns=3)
    write(frame.assign(y=frame["y"].clip(upper=2)), "data")
    first = nightly(sample_size=1500, **options)
    opened.clear()
    second = nightly(sample_size=1500, **options)
    assert (opened, second["files_read"], second["passes"]) == (set(), 0, 0)
    for key in ("coefficients", "std_errors", "holdout", "distance", "history"):
        np.testing.assert_equal(second[key], first[key], key)


def test_files_read_counts_the_holdouts_sweep(opened):
    frame = table(5000)
    write(frame[:4000], "data")
    nightly(holdout=0.2)
    save(frame[4000:], "data/new.parquet")
    opened.clear()
    record = nightly(holdout=0.2)
    assert record["files_read"] == len(opened) == 5
    assert record["passes"] == pytest.approx(0.2 + 1)
    assert_as_fresh(record, holdout=0.2)


def test_a_holdout_filter_reads_only_the_row_groups_that_may_match(opened):
    frame = table(4000).assign(n=np.arange(4000))
    options = {"holdout_filter": "n >= 2950", "exclude": ["n"]}
    write(frame[1000:], "data", files=3, row_group_size=100)
    nightly(**options)
    save(frame[:1000], "data/new.parquet")
    opened.clear()
    record = nightly(**options)
    assert (record["files_read"], opened) == (3, {"new.parquet", "part-0001.parquet", "part-0002.parquet"})
    assert record["passes"] == pytest.approx((1000 + 1100) / 4000)
    assert record["holdout"] == pytest.approx(fit(frame, **options).record["holdout"], nan_ok=True)


@pytest.mark.parametrize("kind", ["hive", "delta"])
def test_a_guarded_night_reads_only_the_new_and_the_held_out_files(kind, opened):
    frame = table(11_000).assign(day=np.arange(11_000) // 1000)
    command = ["train", "data", "--target", "y", "--exclude", "day", "--holdout-filter", "day > latest - 2"]
    command += ["--state", "state", "--max-loss-increase", "0.5", "--out", "model", "--json"]
    for rows in (frame[:10_000], frame[10_000:]):
        if kind == "delta":
            pytest.importorskip("deltalake").write_deltalake("data", rows, mode="append", partition_by=["day"])
        else:
            rows.to_parquet("data", partition_cols=["day"], index=False)
        opened.clear()
        record = json.loads(samplegd(*command).stdout)
    assert sorted(name.split("/")[0] for name in opened) == ["day=10", "day=8", "day=9"]  # day 8 has changed sides
    assert (record["files_read"], record["passes"]) == (3, pytest.approx((2 + 2 + 2) / 11))  # fit, holdout and guard


def test_pca_and_sample_share_a_state_and_read_only_the_new_file():
    frame, options = table(21_000).drop(columns="y"), Options(state="state", sample_size=1000)
    write(frame[:20_000], "data")
    pca("data", options, LocalRunner())
    sample("data", options, LocalRunner())
    save(frame[20_000:].assign(note="late"), "data/new.parquet")

    found, fresh = (pca("data", each, LocalRunner()).record for each in (options, Options(exclude=["note"])))
    assert found["files_read"] == 1
    np.testing.assert_allclose(found["components"], fresh["components"], atol=1e-9)

    sampled = sample("data", options, LocalRunner())
    rows, record = sampled.table.to_pandas(), sampled.record
    assert (record["files_read"], len(rows)) == (1, 1000)
    assert rows["note"].notna().equals(rows["x0"].isin(frame["x0"][20_000:]))
    np.testing.assert_allclose(np.cov(rows[frame.columns].T, aweights=rows["sample_weight"], ddof=0), frame.cov(ddof=0))


def test_a_rolling_window_selects_entries(opened):
    write_days(table(40_000), 10)
    for first, last, files in [(0, 5, 6), (1, 6, 1), (2, 7, 1), (3, 3, 0), (0, 7, 0)]:
        options = {"filter": [f"day >= {first}", f"day <= {last} and x0 < 4"], "exclude": ["day"]}
        opened.clear()
        record = nightly(**options)
        assert record["files_read"] == len(opened) == files
        assert_as_fresh(record, **options)


def test_a_filter_that_hive_keys_only_partly_decide():
    write_days(table(4000), 4)
    for options, files in [
        ({}, 4),
        ({"filter": ["day >= 1 or x0 > 3"]}, 1),
        ({"filter": ["day >= 1 or x0 > 2.99"]}, 1),
        ({"holdout_filter": "day >= 3"}, 2),  # the day that lost its filter, and the one that is held out
    ]:
        record = nightly(**options)
        assert record["files_read"] == files
        assert_as_fresh(record, **options)
    assert nightly(holdout_filter="day >= 2")["passes"] == 0.25 + 0.5  # the day that changed sides, and the holdout


def test_levels_come_and_go_but_the_features_stay(monkeypatch):
    frame = table(4000).assign(plan=np.resize(["b", "c"], 4000), n=np.arange(4000) % 7)
    write(frame[:3000], "data", files=3)
    nightly()
    late = frame[3000:].assign(plan=np.resize(["a", "c", None], 1000), extra=1.5)
    save(late.assign(n=late["n"].where(late["n"] > 0)), "data/new.parquet")
    record = nightly()
    assert (record["files_read"], record["references"], list(record["left_out"])) == (1, ["plan=a"], ["extra"])
    assert_as_fresh(record, exclude=["extra"])
    assert "extra" not in nightly(seed=1)["features"]
    monkeypatch.setattr(index, "__version__", "99")
    upgraded = nightly(seed=1)
    assert (upgraded["files_read"], upgraded["features"]) == (4, record["features"])
    assert "extra" in nightly(seed=1, exclude=["x4"])["features"]

    os.remove("data/new.parquet")
    with pytest.raises(InputError, match="'extra' is a feature in --state"):
        nightly(seed=1, exclude=["x4"])
    nightly()
    save(late, "data/new.parquet")
    nightly()
    os.remove("data/new.parquet")
    record = nightly()
    assert record["files_read"] == 0
    assert_as_fresh(record)


@pytest.mark.parametrize("change", ["basis", "type", "target"])
def test_a_plan_that_no_longer_fits_is_made_anew(change):
    frame = table(4000, "binomial" if change == "target" else "gaussian").assign(flag=np.arange(4000) % 3 == 0)
    options = {"categorical": ["flag"]}
    save(frame[:2000], "data/a.parquet")
    save(frame[2000:].assign(x0=frame["x0"] + 1e9 * (change == "basis")), "data/b.parquet")
    nightly(**options)
    if change == "basis":
        os.remove("data/a.parquet")
    else:
        save(frame[:500].assign(**{"type": {"flag": 2.0}, "target": {"y": 7}}[change]), "data/c.parquet")
    record = nightly(**options)
    assert record["files_read"] == len(os.listdir("data"))
    assert_as_fresh(record, **options)
    assert nightly(**options)["files_read"] == 0


def test_a_sample_is_filled_up_after_most_files_are_deleted():
    write(table(40_000), "data", files=10)
    options = Options(state="state", sample_size=1000)
    sample("data", options, LocalRunner())
    for name in sorted(os.listdir("data"))[1:]:
        os.remove(f"data/{name}")
    records = [sample("data", options, LocalRunner()).record for _ in range(2)]
    assert [(each["sample_rows"], each["files_read"]) for each in records] == [(1000, 1), (1000, 0)]


@pytest.mark.parametrize("folder", ["", "day={}/"])
def test_the_state_stays_small_as_small_files_pile_up(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(grouping, "SUMMARY_BYTES", 0)  # so that this little data counts as large
    frame, options = table(200_000, columns=4), {"sample_size": 500, "features": ["x0", "x1", "x2", "x3"]}
    for night, files in enumerate([range(120), *(range(n, n + 10) for n in range(120, 200, 10))]):
        for i in files:
            save(frame[1000 * i : 1000 * (i + 1)], f"data/{folder.format(i)}{i}.parquet")
        record = nightly(**options)
        assert record["files_read"] == len(files), night
        assert bytes_in(tmp_path / "state") < 0.05 * bytes_in(tmp_path / "data")
    assert_as_fresh(record, **options)


def test_small_entries_are_merged_without_reading(tmp_path, monkeypatch):
    frame = table(21_000)
    write(frame[:20_000], "data", files=20)
    nightly()
    monkeypatch.setattr(grouping, "MOST_ENTRIES", 3)
    save(frame[20_000:], "data/new.parquet")
    record = nightly()
    assert (record["files_read"], len(list(tmp_path.glob("state/*/entry-*")))) == (1, 4)
    assert_as_fresh(record)
    assert_as_fresh(nightly())


def test_entries_that_a_window_left_behind_are_bounded(tmp_path, monkeypatch):
    write_days(table(6000), 6)
    nightly(filter=["day = 0"])
    monkeypatch.setattr(surveyor, "IDLE_BYTES", 2.5 * next(tmp_path.glob("state/*/entry-*")).stat().st_size)
    files = [nightly(filter=[f"day = {day}"])["files_read"] for day in (1, 2, 3, 4, 2, 0)]
    assert (files, len(list(tmp_path.glob("state/*/entry-*")))) == ([1, 1, 1, 1, 0, 1], 3)


def test_damage_is_mended_and_other_files_are_left_alone(tmp_path, caplog, monkeypatch):
    write(table(4000), "data")
    nightly()
    (shelf,) = (tmp_path / "state").glob("train-*")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (shelf, shelf.parent)} == {0o700}
    assert {stat.S_IMODE(path.stat().st_mode) for path in shelf.iterdir()} == {0o600}
    theirs = [shelf / "entry-notes.samplegd", shelf / "notes.txt", shelf.parent / "notes.txt"]
    first, second, third, _ = shelf.glob("entry-*")
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(second.read_bytes().replace(second.read_bytes()[900:908], b"\0" * 8))
    third.unlink()
    for path in [*theirs, shelf / "fit.samplegd"]:
        path.write_text("mine")
    record = nightly()
    assert record["files_read"] == 3
    assert "Damaged entries of the state were made again: 2" in caplog.text
    assert_as_fresh(record)

    (shelf / "index.samplegd").write_text("")
    assert [nightly()["files_read"] for _ in range(2)] == [4, 0]
    monkeypatch.setattr(documents, "HEADER", b"samplegd-state 3\n")
    assert [nightly()["files_read"] for _ in range(2)] == [4, 0]
    assert [path.read_text() for path in theirs] == ["mine"] * 3


def test_a_state_of_release_0_1_0_keeps_its_feature_list():
    """It was made from the first two of these files, when `late` was not yet a column and `note` was all distinct."""
    shutil.copytree(Path(__file__).with_name("0.1.0"), "state")
    frame = table(300, columns=2).assign(plan=np.resize(["a", "b"], 300), note="same", late=np.arange(300) % 7)
    for i in range(3):
        frame[100 * i : 100 * (i + 1)].to_parquet(f"memory://lake-of-0.1.0/{i}.parquet", index=False)
    first, second = (nightly("memory://lake-of-0.1.0") for _ in range(2))
    assert (first["features"], first["files_read"], second["files_read"]) == (["x0", "x1", "plan"], 3, 0)
    assert first["left_out"] == {"note": "text with nearly one level per row", "late": index.NEW_COLUMN}
    assert_as_fresh(second, frame, exclude=["note", "late"])


def test_runs_that_share_a_state_do_not_spoil_each_other():
    write(table(8000), "data", files=8)
    variants = [{"seed": seed, "holdout": 0.2} for seed in (0, 1, 0)] * 3
    with ThreadPoolExecutor(3) as pool:
        records = list(pool.map(lambda options: nightly(**options), variants))
    for record, options in zip(records, variants, strict=True):
        assert_as_fresh(record, **options)


def test_a_survey_resumes_from_its_finished_files(monkeypatch):
    write(table(10_000), "data", files=10)
    gather = EntryCache.gather

    def dying(self, entry):
        if entry.partition.pieces[0].file.name >= "part-0006":
            raise KeyboardInterrupt
        return gather(self, entry)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EntryCache, "gather", dying)
        nightly()
    record = nightly()
    assert (record["files_read"], record["passes"]) == (4, 0.4)
    assert_as_fresh(record)


@pytest.mark.parametrize("limit", [{}, {"epochs": 12, "learning_rate": 0.1}])
def test_a_full_descent_resumes_from_its_last_epoch(limit):
    write(table(4000, "binomial"), "data")
    options, started = {"method": "full", "tol": 1e-5, **limit}, []

    def dying(step):
        started.extend([step] * (step.what == "epoch" and step.done == 0))
        if len(started) == 6:
            raise KeyboardInterrupt

    with watching(dying), pytest.raises(KeyboardInterrupt):
        nightly(**options)
    record, fresh = nightly(**options), fit("data", **options).record
    assert [row["loss"] for row in record["history"][1:5]] == pytest.approx([r["loss"] for r in fresh["history"][1:5]])
    assert record["passes"] <= fresh["passes"] - 4
    assert record["coefficients"] == pytest.approx(fresh["coefficients"], rel=1e-9 if limit else 1e-4)
    assert not limit or record["epochs"] == 12


@pytest.mark.parametrize("options", [{"method": "full"}, {"sample_size": 1000}, {"alpha": 0.01, "sample_size": 1000}])
def test_the_last_model_is_a_start_even_with_a_new_reference_level(options):
    frame = table(20_200, "binomial").assign(plan=np.resize(["b", "c"], 20_200))
    write(frame[:20_000], "data")
    nightly(**options)
    save(frame[20_000:].assign(plan=np.resize(["a", "b", "c", "c"], 200)), "data/new.parquet")
    record, fresh = nightly(**options), fit("data", **options).record
    if "alpha" in options:
        assert record["coefficients"] == pytest.approx(fresh["coefficients"], rel=1e-3, abs=1e-4)
    else:
        assert_same_model(record, fresh)
    if "method" in options:
        assert record["history"][0]["loss"] == pytest.approx(fresh["history"][-1]["loss"], rel=0.01)
    else:
        assert record["passes"] < 2.1


def test_the_last_model_is_no_start_for_rows_far_from_its_own():
    frame, options = table(4000, "poisson"), {"family": "poisson", "method": "full", "solver": "newton"}
    write(frame[:3000], "data")
    nightly(**options)
    x0 = frame["x0"]
    save(frame[3000:].assign(x0=x0 + 1e4 * (x0 - x0.mean())), "data/new.parquet")
    assert_same_model(nightly(**options), fit("data", **options).record)


def test_a_wrong_state_is_refused(tmp_path):
    frame = table(100)
    write(frame, "data")
    (tmp_path / "file").write_text("")
    for data, state, message in [
        ("data", "data/state", "--state data/state is inside the input"),
        ("data", "file", "Cannot write to --state file"),
        (frame, "state", "--state needs the path of Parquet files"),
    ]:
        with pytest.raises(InputError, match=message):
            nightly(data, state)
    assert sorted(os.listdir()) == ["data", "file"]


def test_a_worker_that_cannot_see_the_state_says_so():
    write(table(100), "data")
    hiding = watching(lambda step: step.what == "survey" and shutil.rmtree("state", ignore_errors=True))
    with hiding, pytest.raises(RunError, match="A worker cannot see state"):
        nightly()


def test_the_state_on_an_object_store_holds_no_credentials(bucket, shared_cluster):
    frame = table(3000)
    for i in range(3):
        bucket.fs.pipe_file(f"{bucket.url}/data/{i}.parquet", frame[1000 * i : 1000 * (i + 1)].to_parquet(index=False))
        places = [
            "--out",
            f"{bucket.url}/model",
            "--state",
            f"{bucket.url}/state",
            "--scheduler",
            shared_cluster.address,
        ]
        store = ["--storage-option", json.dumps(bucket.options), "--json"]
        result = samplegd("train", f"{bucket.url}/data", "--target", "y", *places, *store)
        assert (result.exit_code, json.loads(result.stdout)["files_read"]) == (0, 1)
        assert "dummy-" not in result.output
    assert_as_fresh(json.loads(result.stdout), frame)
    for content in bucket.fs.cat(bucket.fs.find(f"{bucket.url}/state")).values():
        assert b"dummy-" not in documents.unpacked(content)


@pytest.mark.parametrize("job", [["train", "--target", "y"], ["pca"], ["sample"]])
def test_the_jobs_take_a_state(job):
    write(table(400), "data")
    command = [job[0], "data", *job[1:], "--out", "out", "--json", "--state"]
    assert [json.loads(samplegd(*command, "state").stdout)["files_read"] for _ in range(2)] == [4, 0]
    for state, message in [("data/state", "inside the input"), ("out/state", "inside --out")]:
        result = samplegd(*command, state)
        assert (result.exit_code, message in result.stderr) == (2, True)
