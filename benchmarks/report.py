"""The results as JSON, as Markdown tables and as a chart."""

import json
import os
import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from math import isnan
from pathlib import Path
from typing import Any

import psutil
from matplotlib.figure import Figure

from benchmarks.accuracy import CHECKS
from benchmarks.measure import Result
from benchmarks.targets import OURS, best, figure, targets
from benchmarks.workloads import READ, WORKLOADS

PACKAGES = ("samplegd", "numpy", "pyarrow", "polars", "scikit-learn", "glum", "dask", "dask-ml", "pyspark", "h2o")
HEADLINE = ("logistic", "formula", "absorb-three", "least-squares")
BARS = {READ.name: "#c9ced6", OURS: "#d9541e", **dict.fromkeys(("in-memory", "dask-ml", "spark", "h2o"), "#5b7796")}
COLUMNS = ("workload", "entry", "seconds", "× samplegd", "peak GB", "private GB", "passes", "error")


def setting() -> dict[str, Any]:
    machine = f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
    installed = {package.name: package.version for package in distributions()}
    versions = {name: installed[name] for name in PACKAGES if name in installed}
    return {"machine": machine, "versions": {"python": platform.python_version(), **versions}}


def save(results: list[Result], about: dict[str, Any], out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps({**about, "results": results}, indent=1) + "\n")
    (out / "results.md").write_text(_markdown(results, about))


def cells(result: Result, results: list[Result]) -> list[str]:
    if "failed" in result:
        return [result["entry"], "failed: " + result["failed"].replace("|", "/"), *[""] * 5]
    ratio = result["seconds"] / figure(results, result["workload"])
    numbers = (result["seconds"], ratio, result["peak_gb"], result["private_gb"], result["passes"])
    error = f"{result['error']:.1e}" + ("" if result["accurate"] else " (too large)") if "error" in result else ""
    return [result["entry"], *map(_number, numbers), error]


def _number(value: float | None) -> str:
    return "" if value is None or isnan(value) else f"{value:.3g}"


def _table(header: Iterable[str], rows: Iterable[list[str]]) -> str:
    header = list(header)
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def _result_rows(results: list[Result]) -> Iterator[list[str]]:
    for name, workload in WORKLOADS.items():
        for index, result in enumerate(result for result in results if result["workload"] == name):
            rows = f", {result['rows']:,} rows" if workload.check else ""
            yield ["" if index else f"`{name}`: {workload.title}{rows}", *cells(result, results)]


def _target_rows(results: list[Result]) -> Iterator[list[str]]:
    for target in targets(results):
        if not isnan(target.value):
            bound = f"at least {target.least:g}" if target.least is not None else f"at most {target.most:g}"
            accurate = best(results, target.workload, OURS).get("accurate", True)
            verdict = "missed: inaccurate" if not accurate else "met" if target.met else "missed"
            yield [f"`{target.workload}`", target.words, _number(target.value), bound, verdict]


def _markdown(results: list[Result], about: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    users = {key: [f"`{name}`" for name, workload in WORKLOADS.items() if workload.check == key] for key in CHECKS}
    users["coefficients"] = ["unless listed below"]
    errors = [[", ".join(users[key]), check.words, f"{check.limit:g}"] for key, check in CHECKS.items()]
    sections = [
        f"{about['machine']}; {versions}.",
        _table(COLUMNS, _result_rows(results)),
        _table(("workload", "error", "limit"), errors),
        _table(("workload", "figure", "measured", "target", "verdict"), _target_rows(results)),
    ]
    return "\n\n".join(sections) + "\n"


def chart(results: list[Result], about: dict[str, Any], out: Path) -> None:
    """One panel for each headline workload that has a result."""
    panels = {name: {who: found for who in BARS if (found := best(results, name, who))} for name in HEADLINE}
    panels = {name: bars for name, bars in panels.items() if bars}
    if not panels:
        return
    heights = [len(bars) for bars in panels.values()]
    page = Figure(figsize=(8, 0.6 + 0.32 * sum(heights) + 0.45 * len(panels)), layout="constrained")
    axes = page.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axis, (name, bars) in zip(axes, panels.items(), strict=True):
        seconds = [result["seconds"] for result in bars.values()]
        names = [result["entry"].split(",")[0] for result in bars.values()]
        drawn = axis.barh(names, seconds, 0.7, color=[BARS[who] for who in bars])
        axis.bar_label(drawn, [_bar_label(result, figure(results, name)) for result in bars.values()], padding=5)
        axis.set_title(
            f"{WORKLOADS[name].title}, {next(iter(bars.values()))['rows']:,} rows", loc="left", weight="bold"
        )
        axis.set(xlim=(0, 1.75 * max(seconds)), xticks=[], frame_on=False)
        axis.tick_params(length=0)
        axis.invert_yaxis()
    page.supxlabel(f"Time from Parquet to the result, and peak memory. {about['machine']}.", size=9, color="#555555")
    page.savefig(out / "headline.png", dpi=150)


def _bar_label(result: Result, our_seconds: float) -> str:
    if result["kind"] == "baseline":
        return f"{result['seconds']:.3g} s"
    ratio = "" if result["kind"] == OURS or isnan(our_seconds) else f" ({result['seconds'] / our_seconds:.1f}×)"
    return f"{result['seconds']:.3g} s{ratio}, {result['peak_gb']:.1f} GB" + ("" if result["accurate"] else ", inexact")
