"""A nightly job: moving windows, the guard, --refit and --keep-versions."""

import json
import re
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import samplegd as library
from commands import in_empty_folder, samplegd  # noqa: F401
from fits import write
from samplegd import InputError, NotPublished, SampleGDRegressor, load_model
from samplegd.data import relative
from samplegd.data.outputs import publish, read_record
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options

FIRST = date(2026, 12, 20)
JOB = """
data: events
formula: clicked ~ price + rank + device
filter: day >= today - 10
holdout_filter: day > latest - 2
max_loss_increase: 0.02
refit: true
keep_versions: 3
report: false
state: state
out: model
"""
FAULTS = {
    "lost labels": lambda rows, random: rows.assign(clicked=0),
    "a wrong unit": lambda rows, random: rows.assign(price=rows.price * 100),
    "shuffled labels": lambda rows, random: rows.assign(clicked=random.permutation(rows.clicked)),
}
# By night: the fault, and how many days before it the spoilt days are. Each is repaired the next morning.
BAD_NIGHTS = {
    4: ("lost labels", [0, 1]),
    8: ("a wrong unit", [4]),
    12: ("shuffled labels", [2, 3, 4, 5, 6, 7]),
    16: ("lost labels", [0]),
    20: ("a wrong unit", [0]),
    23: ("shuffled labels", [0]),
    27: ("lost labels", [3, 4]),
}


def events(day, rows=4000):
    random = np.random.default_rng(day)
    frame = pd.DataFrame({"price": random.normal(3, 1.5, rows), "rank": random.normal(size=rows)})
    frame["device"] = random.choice(["phone", "desk"], rows)
    eta = 0.4 * frame.price - 0.5 * frame["rank"] + 0.3 * (frame.device == "phone") - 2.6 + 0.003 * day
    return frame.assign(clicked=(random.random(rows) < special.expit(eta)).astype(int))


def land(day, fault=None):
    rows = FAULTS[fault](events(day), np.random.default_rng(day)) if fault else events(day)
    write(rows, f"events/day={FIRST + timedelta(day)}", files=1)


@pytest.mark.slow
def test_thirty_nights(monkeypatch):
    Path("job.yaml").write_text(JOB)
    published = []
    for day in range(10):
        land(day)
    for night in range(30):
        day, (fault, ago) = night + 10, BAD_NIGHTS.get(night, (None, []))
        monkeypatch.setattr(relative, "today", lambda day=day: FIRST + timedelta(day + 1))
        land(day)
        for k in ago:
            land(day - k, fault)
        result = samplegd("train", "--config", "job.yaml")
        assert result.exit_code == (3 if fault else 0), (night, fault, result.output)
        record = read_record("model")
        if not fault:
            published.append(f"versions/{record['run_id']}")
            assert (record["rows"], record["holdout"]["rows"]) == (40_000, 8000)
            assert ("passed on" in result.stdout) == (night > 0)
        assert (
            record["kept_versions"]
            == published[-3:]
            == sorted(p.relative_to("model").as_posix() for p in Path("model/versions").iterdir())
        )
        for k in ago:
            land(day - k)
    window = pd.concat(map(events, range(30, 40)))
    exact = SampleGDRegressor(formula="clicked ~ price + rank + device", family="binomial").fit(window)
    assert load_model("model").coef_[0] == pytest.approx(exact.coef_, abs=1e-3)
    assert samplegd("predict", f"model/{published[-3]}", "events", "--out", "scored").exit_code == 0


def test_the_summary_tells_the_window_from_the_holdout():
    for day in range(4):
        land(day)
    filters = "--filter", "day > latest - 3", "--holdout-filter", "day > latest - 1"
    lines = samplegd("train", "events", "--target", "clicked", *filters, "--no-report", "--out", "model").stdout
    assert re.search(r"^Filters +day > 2026-12-20\nHeld out +day > 2026-12-22$", lines, re.MULTILINE)


def test_the_guard_from_python_on_a_frame():
    frame = pd.concat([events(day).assign(day=day) for day in range(8)], ignore_index=True)
    job = {"formula": "clicked ~ price + rank", "holdout_filter": "day > latest - 2", "out": "model", "report": False}
    job["max_loss_increase"] = 0.5
    assert library.train(frame[frame.day < 7], **job, refit=True).record_["guard"] is None
    before = load_model("model/scored")
    with pytest.raises(NotPublished, match=r"worse by .* has lost \d+% of the published one's gain"):
        library.train(frame.assign(price=frame.price * np.where(frame.day == 2, 100, 1)), **job)
    with pytest.raises(NotPublished, match="All 8,000 held-out rows have the same 'clicked'"):
        library.train(frame.assign(clicked=frame.clicked * (frame.day < 6)), **job)
    with pytest.raises(InputError, match=r"holds out the rows where 'day == 0', and the published one .* 'day > 4'"):
        library.train(frame, **job | {"holdout_filter": "day == latest - 7"})
    guard, held = library.train(frame, **job).record_["guard"], frame[frame.day > 5]
    p = before.predict_proba(held)[np.arange(len(held)), held.clicked]
    assert (guard["rows"], guard["published_loss"]) == (8000, pytest.approx(-2 * np.log(p).mean()))
    assert not Path("model/scored").exists()


def test_a_refit_has_all_the_rows_and_the_scores_of_the_fit_without_them():
    frame = events(0).assign(user=np.arange(4000) % 97)
    scored, whole = (SampleGDRegressor(holdout_by="user", refit=refit).fit(frame, "clicked") for refit in (False, True))
    assert whole.coef_ == pytest.approx(SampleGDRegressor(exclude=["user"]).fit(frame, "clicked").coef_)
    assert whole.record_["holdout"] == scored.record_["holdout"] and "Refit" in whole.summary()
    with pytest.raises(InputError, match="`refit` needs a holdout"):
        SampleGDRegressor(refit=True).fit(frame, "clicked")


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("d >= today - 30 and t < TODAY+1", "d >= 2027-01-30 and t < 2027-03-02"),
        (
            "d > latest-2 or not (d not in (latest, latest -1))",
            "d > 2027-01-01 or not (d not in (2027-01-03, 2027-01-02))",
        ),
        ("t > latest - 1 and `as text` <= latest", "t > 2027-01-02T12:30:00 and `as text` <= 2027-01-03"),
        ("n > latest - 2 and ymd > latest - 3 and ymd < today", "n > 7 and ymd > 20261231 and ymd < 20270301"),
        ("word == latest and word != 'today - 1' and latest < 3", None),
    ],
)
def test_today_and_latest(text, meaning, monkeypatch):
    monkeypatch.setattr(relative, "today", lambda: date(2027, 3, 1))
    times = pd.Series([datetime(2027, 1, 3, 12, 30), None, datetime(2026, 5, 1), datetime(2026, 6, 1)])
    frame = pd.DataFrame({"t": times, "d": times.dt.date, "as text": times.dt.strftime("%Y-%m-%d"), "n": [9, 1, 2, 3]})
    frame = frame.assign(ymd=[20270103, 20260101, 20260102, 20260103], word="latest", latest=1.5)
    monkeypatch.setattr("samplegd.data.parquet.planning.PARTITION_BYTES", (1, 1))
    for data in (frame, write(frame, "data")):
        assert relative.settled(data, Options(filter=text), LocalRunner()).filter == (meaning or text,)
    for bad in ("word > latest - 1", "n > today", "d > today - 999999"):
        with pytest.raises(InputError, match=f"--filter: .* '{bad.split()[0]}'"):
            relative.settled(frame, Options(filter=bad), LocalRunner())


KILLED = """
import os, shutil, sys
from samplegd.data.outputs import publish

os.fsync = int  # a kill loses nothing that the system has been handed

def run(out, step):
    left = [step]
    def count(event, arguments):
        writes = event == "open" and "w" in str(arguments[1])
        if writes or event in ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir"):
            left[0] -= 1
            left[0] or os._exit(9)
    sys.addaudithook(count)
    with publish(out) as stage:
        stage.write("model.json", "new"), stage.write("scored/model.json", "new")
        stage.commit({}, keep=2)
    os._exit(0)

for step in range(1, 200):
    shutil.copytree("out", f"copies/{step}/out")
    if not (child := os.fork()):
        run(f"copies/{step}/out", step)
    if not os.waitpid(child, 0)[1]:
        print(step)
        break
"""


def release(out, text, keep, storage=None):
    with publish(out, storage_options=storage) as stage:
        stage.write("model.json", text), stage.write("scored/model.json", text)
        return stage.commit({}, keep=keep)


def whole_versions(out):
    folders = [record.parent for record in sorted(Path(out).glob("versions/*/result.json"))]
    assert all((each / "scored/model.json").read_text() == (each / "model.json").read_text() for each in folders)
    return [(each / "model.json").read_text() for each in folders]


@pytest.mark.parametrize("swapped", [True, False], ids=["swapped", "file by file"])
def test_a_run_that_is_killed_at_any_step_loses_no_version(swapped, monkeypatch):
    monkeypatch.setattr("os.fsync", int)
    for text in ("first", "second"):
        release("out", text, 2)
    if not swapped:
        Path("out/notes").mkdir()
    steps = int(subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True, check=True).stdout)
    assert steps > 20
    for step in range(1, steps + 1):
        out = f"copies/{step}/out"
        assert (kept := whole_versions(out))[-2:] in (["first", "second"], ["second", "new"])
        assert Path(out, "model.json").read_text() in kept
        release(out, "next", 2)
        assert whole_versions(out) == [kept[-1], "next"] and len(list(Path(out, "versions").iterdir())) == 2


def test_versions_begin_with_the_published_model_and_outlast_a_run_without_the_flag():
    release("out", "first", None), release("out", "second", 3), release("out", "third", None)
    assert whole_versions("out") == ["first", "second"]
    (note := next(iter(sorted(Path("out/versions").iterdir()))) / "notes.txt").write_text("mine")
    release("out", "fourth", 2)
    assert whole_versions("out") == ["third", "fourth"] and note.read_text() == "mine"


def test_versions_on_an_object_store(bucket):
    records = [release(f"{bucket.url}/out", text, 2, bucket.options) for text in "abc"]
    kept = [f"{bucket.url}/out/{name}" for name in records[-1]["kept_versions"]]
    assert [read_record(url, bucket.options) for url in kept] == json.loads(json.dumps(records[1:]))
    with pytest.raises(InputError, match="holds no result"):
        read_record(f"{bucket.url}/out/{records[0]['kept_versions'][0]}", bucket.options)
