"""The command line's own behaviour: flags, job files, streams, signals and exit statuses."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest

from commands import COMMAND, in_empty_folder, samplegd  # noqa: F401
from samplegd.engine.progress import Progress
from samplegd.errors import InputError, NotPublished, RunError
from samplegd.options import GROUPS, Options
from samplegd.report.parts import Table
from samplegd.report.text import SUMMARIES
from samplegd.workflows.search import Search
from samplegd_jobs import catalog, progress, runs
from samplegd_jobs.job import resolve
from servers import wait_until

TRAIN = ("train", "data", "--target", "y", "--out", "model")


@pytest.fixture
def train_does(monkeypatch):
    """Keeps `train`'s flags and replaces its work."""
    return lambda run: monkeypatch.setattr(runs, "train", run)


@pytest.fixture
def options_from(train_does):
    def parse(*arguments):
        seen = []
        train_does(lambda request: seen.append(request) or {})
        result = samplegd(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return seen[0].options

    return parse


def test_help_loads_nothing_heavy():
    heavy = {"numpy", "pandas", "dask", "pyarrow", "fsspec", "rich"}
    shown = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "train", "-h"], capture_output=True)
    assert b"--no-intercept" in shown.stdout and b"Examples:" in shown.stdout
    assert not heavy & set(re.findall(r"\| +(\w+)", shown.stderr.decode()))


@pytest.mark.parametrize("job", catalog.JOBS, ids=lambda job: job.name)
def test_examples_use_only_the_jobs_own_flags(job):
    help = samplegd(job.name, "--help").stdout
    flags, examples = (set(re.findall(r"--[a-z][\w-]+", part)) for part in help.split("Examples:"))
    assert examples and examples <= flags


def test_the_help_names_every_exit_status():
    assert re.findall(r"\d", samplegd("--help").stdout.partition("Exit status")[2]) == ["0", "1", "2", "3"]


def test_the_help_keeps_its_sections_in_the_order_of_the_options_page():
    sections = re.findall(r"^(\w[\w ]*):$", samplegd("train", "--help").stdout, re.MULTILINE)
    assert sections == ["Arguments", "Output", *GROUPS, "Cluster"]


def test_flags_become_options(options_from):
    options = options_from(
        *TRAIN, "--features", "a, b", "--features", "c", "--filter", "a in (1, 2)", "--filter", "b > 0",
        "--no-intercept", "--alpha", "1e-3", "--storage-option", "key=12=", "--storage-option", "anon=False",
        "--storage-option", '{"client_kwargs": {"retries": 2}}',
    )  # fmt: skip
    assert options == Options(
        target="y", features=("a", "b", "c"), filter=("a in (1, 2)", "b > 0"), intercept=False, alpha=0.001,
        storage_options={"key": "12=", "anon": False, "client_kwargs": {"retries": 2}},
    )  # fmt: skip


def test_flags_override_the_job_file(options_from, tmp_path):
    lines = [
        "data: d", "out: m", "target: no", "positive: 01", "features: [on, 'a,b']", "exclude: c, d", "tol: 1e-2",
        "sample-size: 1_000", "intercept: false", "seed: 1", "filter: a > 1", "storage_options: {a: 1, b: 2}",
        "weight:",
    ]  # fmt: skip
    (tmp_path / "job.yaml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    in_file = Options(
        target="no", positive="01", features=("on", "a,b"), exclude=("c", "d"), tol=0.01, sample_size=1000,
        intercept=False, seed=1, filter=("a > 1",), storage_options={"a": 1, "b": 2},
    )  # fmt: skip
    assert options_from("train", "--config", "job.yaml") == in_file
    flags = ("--intercept", "--seed", "0", "--features", "z", "--storage-option", "b=x")
    assert options_from("train", "--config", "job.yaml", *flags) == replace(
        in_file, intercept=True, seed=0, features=("z",), storage_options={"a": 1, "b": "x"}
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("family: POISSON\nlink: Log", {"family": "poisson", "link": "log"}),
        ("Family: Negative Binomial\nSOLVER: L-BFGS", {"family": "negative_binomial", "solver": "lbfgs"}),
        ("--alpha: CV\nscale: None", {"alpha": "cv", "scale": "none"}),
        ("sample size: 1e5\nepochs: 20.0\nseed: 010", {"sample_size": 100_000, "epochs": 20, "seed": 10}),
        ("seed: '12345678901234567891'", {"seed": 12345678901234567891}),
        ("intercept: 'False'\nrobust: 1", {"intercept": False, "robust": True}),
        ("weight:\xa0a\xa0b\nexclude:\n\xa0\xa0-\xa0c", {"weight": "a\xa0b", "exclude": ("c",)}),
        ("features: &f [a, b]\ncategorical: *f", {"features": ("a", "b"), "categorical": ("a", "b")}),
        ("storage_options: {account: 0123, port: 21}", {"storage_options": {"account": "0123", "port": 21}}),
    ],
)
def test_a_job_file_as_people_type_it(options_from, tmp_path, typed, meant):
    (tmp_path / "job.yaml").write_text(typed, encoding="utf-8")
    assert vars(options_from(*TRAIN, "--config", "job.yaml")) == vars(Options(target="y")) | meant


def test_choices_take_any_letter_case_in_flags_and_in_python(options_from):
    assert options_from(*TRAIN, "--family", "Inverse-Gaussian").family == "inverse_gaussian"
    assert Options(family="POISSON", method="Full") == Options(family="poisson", method="full")
    assert resolve(catalog.COMPARE, {"data": "d", "target": "y", "out": "m", "solvers": ["CG"]}, None)["solvers"] == (
        "cg",
    )
    candidates = Search({"solver": ["ADAM"], "batch_size": ["Auto", "8"]}).candidates(Options(), None)
    assert [(each.solver, each.batch_size) for each in candidates] == [("adam", None), ("adam", 8)]


def aliased(levels, form):
    lines = [f"  a{i}: &a{i} {form.replace('@', f'*a{i - 1}')}" for i in range(1, levels)]
    return "\n".join(["storage_options:", "  a0: &a0 {x: y}", *lines])


HOSTILE = {
    "deep list": ("filter: " + "[" * 3000 + "]" * 3000, "nested"),
    "deep mapping": ("filter: " + "{a: " * 3000 + "}" * 3000, "nested"),
    "deep block": ("filter:\n" + "- " * 3000 + "a", "nested"),
    "deep aliases": (aliased(3000, "[@]"), "nested"),
    "own alias": ("filter: &a [*a]", "nested"),
    "alias bomb": (aliased(12, "[@, @, @, @, @, @, @, @, @]"), "too large"),
    "merge bomb": (aliased(9, "{<<: [@, @, @, @, @, @, @, @, @]}"), "too large"),
    "huge": ("filter: " + "a" * 2**21, "too large"),
    "false tag": ("seed: !!bool maybe", "not valid YAML"),
    "list as a key": ("[a]: b", "a key must be a name"),
    "inner key twice": ("storage_options:\n  key: a\n  key: b", "line 3: the key 'key' is given twice"),
}


@pytest.mark.parametrize("option", ["--config", "--cluster"])
@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_file_is_refused_by_name(tmp_path, option, case):
    text, cause = HOSTILE[case]
    (tmp_path / "given.yaml").write_text(text)
    result = samplegd("generate", "--out", "data", option, "given.yaml")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "given.yaml" in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "job_file", "message"),
    [
        (["train", "data", "--out", "m"], None, "train needs --target"),
        (["predict", "--out", "m"], None, "predict needs MODEL_DIR"),
        ([*TRAIN, "--seed", "x"], None, "--seed must be a whole number"),
        ([*TRAIN, "--seed", "1.5"], None, "--seed must be a whole number"),
        ([*TRAIN, "--seed", "1e999999999"], None, "--seed must be a whole number"),
        (TRAIN, "sample_size: 20.000", "--sample-size must be a whole number"),
        (TRAIN, "epochs: 1:30", "--epochs must be a whole number"),
        (TRAIN, "tol: " + "9" * 400, "--tol must be a number"),
        ([*TRAIN, "--storage-option", '{"a":' * 3000], None, "key=value"),
        ([*TRAIN, "--family", "poison"], None, "Did you mean 'poisson'"),
        ([*TRAIN, "--storage-option", "hunter2"], None, "key=value"),
        ([*TRAIN, "--config", "absent.yaml"], None, "Cannot read absent.yaml"),
        (TRAIN, "l1_ration: 1", "job.yaml, line 1: unknown key 'l1_ration'. Did you mean 'l1_ratio'"),
        (TRAIN, "intercept: maybe", "job.yaml: intercept must be true or false"),
        (TRAIN, "weight: [a, b]", "job.yaml: weight must be a single value"),
        (TRAIN, "storage_options: {secret: hunter2", "job.yaml, line 1 is not valid YAML"),
        (["pca", "data", "--out", "m"], "solver: adam", "unknown key 'solver'"),
        (["compare", *TRAIN[1:], "--solvers", "lbfsg"], None, "Did you mean 'lbfgs'"),
        (["generate", "--out", "m", "--cluster", "absent.yaml"], None, "Cannot read absent.yaml"),
        (["generate", "--out", "m", "--scheduler", "nowhere"], None, "--scheduler must look like"),
        (["generate", "--out", "m", "--scheduler", "a:1", "--cluster", "c"], None, "not both"),
        (["train", "[red]absent", *TRAIN[2:]], None, "[red]absent"),
    ],
)
def test_a_wrong_command_gives_one_message_and_no_output(tmp_path, arguments, job_file, message):
    if job_file:
        (tmp_path / "job.yaml").write_text(job_file)
    result = samplegd(*arguments, *(["--config", "job.yaml"] if job_file else []))
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr and "hunter2" not in result.stderr
    assert set(os.listdir()) <= {"job.yaml"}


def test_a_job_refuses_an_option_that_would_not_affect_it():
    result = samplegd("predict", "model", "data", "--out", "scored", "--alpha", "1")
    assert result.exit_code == 2 and "--alpha" in result.stderr


@pytest.mark.parametrize(("kind", "status"), [(RunError, 1), (InputError, 2), (NotPublished, 3), (OSError, 1)])
def test_exit_statuses_and_no_secrets(train_does, kind, status):
    def fail(request):
        raise kind("hunter2 failed at ftp://me:word@host/[bold]")

    train_does(fail)
    result = samplegd(*TRAIN, "--storage-option", "secret=hunter2")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert "*** failed at ftp://***@host/[bold]" in result.stderr


def test_the_users_text_is_never_markup_and_never_cut(train_does, monkeypatch):
    name = "[/red] :smile: " + "long " * 40
    train_does(lambda request: {"job": "train"})
    monkeypatch.setitem(SUMMARIES, "train", lambda record: [name, Table([name, "b"], [[name + "\x1b[2J", 1.0]])])
    shown = samplegd(*TRAIN).stdout
    assert shown.count(name.strip()) == 3 and "\x1b" not in shown


def test_a_long_table_is_cut_and_says_how_much_is_left(train_does, monkeypatch):
    train_does(lambda request: {"job": "train", "out": "model"})
    monkeypatch.setitem(SUMMARIES, "train", lambda record: [Table(["row"], [[i] for i in range(1100)])])
    *rows, rest, _, last = samplegd(*TRAIN).stdout.splitlines()
    assert [row.strip() for row in rows] == ["row", *map(str, range(60))]
    assert (rest, last) == ("... and 1,040 more: see --json", "Written to model")


def test_json_is_alone_on_standard_output_and_logs_are_plain_lines():
    result = samplegd("generate", "--rows", 100, "--out", "data", "--json")
    with open("data/_result.json") as file:
        assert json.loads(result.stdout) == json.load(file)
    assert json.loads(result.stdout)["versions"]["pyarrow"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\S+ generate: 8 of 8 tasks in \S+ s\n", result.stderr)
    assert len(pd.read_parquet("data")) == 100


def test_a_long_job_logs_passes_that_have_advanced_and_not_their_starts(monkeypatch, caplog):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    passes = progress.Passes()
    with caplog.at_level("INFO", "samplegd"):
        for done in (0, 4, 0, 2):
            passes.log(Progress("epoch", done, 4, 1.0))
    assert caplog.messages == ["epoch: 4 of 4 tasks in 1.0 s", "epoch 2: 2 of 4 tasks in 1.0 s"]


def test_a_terminal_gets_a_bar_on_standard_error():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "generate", "--rows", "100", "--out", "data", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as job:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux's way to say that the terminal's other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        assert json.load(job.stdout)["rows"] == 100
    os.close(ours)
    assert b"generate" in shown and b"100%" in shown


@pytest.mark.parametrize(("number", "moment"), [(signal.SIGINT, "starting"), (signal.SIGTERM, "writing")])
def test_a_signal_stops_the_workers_and_keeps_the_old_result(tmp_path, number, moment):
    samplegd("generate", "--rows", 100, "--out", "data")
    command = [*COMMAND, "generate", "--rows", "20000000", "--columns", "2", "--files", "2000", "--out", "data"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        wait_until(lambda: len(psutil.Process(job.pid).children()) > 1)
        if moment == "writing":
            wait_until(lambda: any(tmp_path.glob(".data.samplegd/stage/*/*.parquet")))
        children = psutil.Process(job.pid).children(recursive=True)
        (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)  # a terminal signals the whole group
        said = job.communicate(timeout=60)[1]  # ends when the last worker has let go of the pipe
    assert job.returncode == 128 + number
    assert [line for line in said.splitlines() if not line[:4].isdigit()] == [f"Stopped by {number.name}."]
    assert wait_until(lambda: not any(alive(child) for child in children))
    assert (os.listdir(), len(pd.read_parquet("data"))) == (["data"], 100)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("long_temp", [False, True])
def test_local_workers_start_whatever_is_in_the_users_folder(tmp_path, long_temp):
    for name in ("numba", "pandas", "distributed"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    (temp := tmp_path / ("t" * 120)).mkdir()
    (tmp_path / "cluster.yaml").write_text("{module: dask.distributed, class: LocalCluster, kwargs: {n_workers: 1}}")
    command = [Path(sys.executable).with_name("samplegd"), "generate", "--rows", "100", "--out", "data"]
    environment = os.environ | ({"TMPDIR": str(temp)} if long_temp else {})
    subprocess.run([*command, "--cluster", "cluster.yaml"], env=environment, check=True, capture_output=True)
    assert (len(pd.read_parquet("data")), (tmp_path / "imported").exists()) == (100, False)
