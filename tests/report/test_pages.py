"""Reports: that their views are true to the data, and that their pages stand alone."""

import json
import os
import re
import shutil
import subprocess
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import table
from samplegd.data.outputs import read_record
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options
from samplegd.report import render
from samplegd.report.findings import compare_verdict, same_solver
from samplegd.workflows import views
from samplegd.workflows.compare import compare
from samplegd.workflows.studying import study

ODD = r"<script>x</script> $\frac{$"
CHARTS = {"costs", "loss", "contours", "surface", "coefficients", "fit", "variance", "correlations", "sample"}
PROBE = """<script>onload = () => document.title = JSON.stringify({
    drawn: [...document.images].filter(image => image.naturalWidth > 0).length, scripts: document.scripts.length,
    overflow: document.documentElement.scrollWidth > innerWidth })</script>"""


def compared(frame, **options):
    return {"job": "compare", **compare(frame, Options(target="y", **options), LocalRunner()).record}


def charts(names):
    return {match[1] for name in names if (match := re.fullmatch(r"_?report-(.*)\.png", name))}


@pytest.fixture(scope="module", params=[(1, "poisson"), (8, "binomial"), (500, "gaussian")], ids=str)
def files(request):
    columns, family = request.param
    frame = table(4000, family, columns).rename(columns={"x0": ODD})
    return render(compared(frame, family=family, sample_size=1500, epochs=30))


def test_the_page_holds_every_figure_and_keeps_names_as_text(files):
    page = files["report.html"].decode()
    assert charts(files) == CHARTS
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["data:image/png;base64"] * len(CHARTS)
    assert escape(ODD) in page and "<script" not in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_draws_the_page_offline(files, tmp_path):
    page = re.sub(r"<meta http-equiv.*>", PROBE, files["report.html"].decode())  # its policy would stop the probe
    (tmp_path / "page.html").write_text(page, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120)
    found = json.loads(re.search("<title>(.*)</title>", shown.stdout)[1])
    assert found == {"drawn": len(CHARTS), "scripts": 1, "overflow": False}


def test_the_views_are_true_to_rows_that_they_do_not_hold():
    frame = table(12_000, columns=3)
    record = compared(frame, sample_size=2000, holdout_filter="x0 > 3.0", alpha=0.01)
    rows, seen, fit = frame[frame.x0 <= 3], record["views"], record["runs"][0]
    assert seen["correlation"]["matrix"] == pytest.approx(rows.corr().to_numpy(), abs=1e-6)
    slices = seen["landscape"]
    across, up = (slices[key].split()[-1] for key in ("x_label", "y_label"))
    b = pd.Series(fit["coefficients"] | {across: slices["x"][2], up: slices["y"][20]})
    loss = (rows.y - rows[b.index] @ b).var(ddof=0) / 2 + 0.01 * b @ b / 2
    assert [panel["loss"][20][2] for panel in slices["panels"]] == pytest.approx([loss, loss], rel=0.05)
    curves = seen["race"]["curves"]
    assert curves["sample"]["excess"][0] == pytest.approx(curves["full batch"]["excess"][0], rel=0.05)
    assert not set(map(float, re.findall(r"-?\d+\.\d+", json.dumps(record)))) & set(frame.to_numpy().ravel())


def test_the_weights_give_the_sample_the_datas_density():
    frame, options = table(20_000, columns=1).drop(columns="y"), Options(sample_size=4000)
    studied = study(frame, options, LocalRunner(), candidates=True)
    components = studied.components(options, levels=False)
    seen = views.of_sample(studied, components, studied.sample(components, 4000, 1e-9))["sample"]
    normal = np.exp(-np.square(seen["x"]) / 2)
    error = {key: np.abs(seen[key] - normal / normal.sum()).sum() for key in ("data", "weighted", "picked")}
    assert max(error["data"], error["weighted"]) < 0.06 < error["picked"]


@pytest.mark.parametrize(
    ("speedup", "words"), [(3.0, "3.0 times as fast"), (1.04, "about as fast"), (0.5, "2.0 times as long")]
)
def test_the_verdict_says_who_was_faster(speedup, words):
    def run(name, seconds, converged=True):
        method, distance = name.split()[0], 0.002 if converged else 40.0
        return {"name": name, "method": method, "seconds": seconds, "converged": converged, "distance": distance}

    runs = [
        run("sample", 1) | {"inputs": {}},
        run("full batch", 0.1, False),
        run("full cg", 9),
        run("full newton", speedup),
    ]
    record = {"speedup": 0.1, "runs": runs}
    assert f"{words} as the fastest full-data run, full newton, and ended 0.002 standard" in compare_verdict(record)
    assert "10.0 times as long" in same_solver(record) and "stopped 40 standard" in same_solver(record)


@pytest.fixture
def data():
    frame, random = table(1500, columns=3), np.random.default_rng(1)
    frame["plan"] = random.choice(["_a", "$b$", None], len(frame))
    frame["kind"] = pd.qcut(frame.y + random.normal(size=len(frame)), 3, ["low", "mid", "top"]).astype(str)
    frame.assign(constant=1.0).to_parquet("data")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("compare data --target kind --exclude y --solvers adam", CHARTS),
        ("compare data --target kind --alpha cv", {"cv"}),
        ("train data --target y --alpha cv", {"cv", "coefficients", "loss"}),
        ("tune data --target y --sample-size 200,600 --solver batch,sgd", {"tuning", "coefficients"}),
        ("pca data --scores", {"variance", "loadings"}),
        ("sample data --sample-size 300", {"variance"}),
        ("describe data", {"spreads", "correlations"}),
        ("generate --rows 100 --family multinomial", {"coefficients"}),
    ],
)
def test_a_report_for_any_run(data, command, expected):
    assert samplegd(*command.split(), "--out", "run").exit_code == 0
    if not Path("run/report.html").exists():
        result = samplegd("report", "run")
        assert result.exit_code == 0, result.stderr
        assert Path(result.stdout.split()[-1]).exists()
    assert charts(read_record("run")["output_files"]) >= expected


def test_a_report_leaves_a_folder_of_rows_readable(data):
    samplegd("train", "data", "--target", "y", "--out", "model")
    samplegd("predict", "model", "data", "--out", "run")
    samplegd("report", "run")
    assert "1,500 of 1,500 rows got a prediction" in Path("run/_report.html").read_text("utf-8")
    assert len(pd.read_parquet("run")) == 1500
    assert samplegd("report", "absent").exit_code == 2


def test_the_demo_ends_with_the_reports_path():
    assert samplegd("demo", "--rows", 3000, "--columns", 2).stdout.endswith("out/demo/compare/report.html\n")
