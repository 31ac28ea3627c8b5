"""Time samplegd beside its peers, with the peak memory, passes and accuracy of each entry."""

import argparse
import json
import signal
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.datasets import prepare
from benchmarks.measure import Limits, Result, measure
from benchmarks.workloads import WORKLOADS

KINDS = ("samplegd", "baseline", "in-memory", "dask-ml", "spark", "h2o")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, memory = parser.add_argument, 0.7 * psutil.virtual_memory().total / 1e9
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    add("--only", nargs="+", choices=KINDS, default=KINDS[:-2], help="the kinds of entry (default: all but the last 2)")
    add("--scale", type=float, default=1.0, help="multiplies row counts of a million or more (default: 1)")
    add("--data", type=Path, default=Path("out/benchmark-data"), help="where data is kept (default: %(default)s)")
    add("--out", type=Path, default=Path("out/benchmark"), help="where results go (default: %(default)s)")
    add("--update", action="store_true", help="keep the results in --out of the entries that are not run again")
    add("--runs", type=int, default=2, help="runs after the warm-up (default: 2)")
    add("--memory", type=float, default=memory, metavar="GB", help="stop an entry above this (default: 70%% of RAM)")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="stop an entry after this (default: 600)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if arguments.scale <= 0 or arguments.runs < 0:
        parser.error("--scale must be above 0, and --runs 0 or more")
    return arguments


def _stands(old: Result, new: Result) -> bool:
    """Results on another number of rows cannot be compared, so they go too."""
    return old["workload"] != new["workload"] or (old["entry"] != new["entry"] and old["rows"] == new["rows"])


def main() -> int:
    """Exit status 1 means that an entry of samplegd failed or was inaccurate."""
    arguments, about, status = _arguments(), report.setting(), 0
    limits, earlier = Limits(arguments.runs, arguments.memory, arguments.timeout), arguments.out / "results.json"
    results = json.loads(earlier.read_text())["results"] if arguments.update and earlier.exists() else []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinding stops the running entry
    print(" | ".join(report.COLUMNS))
    for name in arguments.workloads or WORKLOADS:
        for entry in (entry for entry in WORKLOADS[name].entries if entry.kind in arguments.only):
            data = prepare(WORKLOADS[name].data, arguments.data.resolve(), arguments.scale)
            result = measure(name, entry, data, limits)
            results = [*(old for old in results if _stands(old, result)), result]
            report.save(results, about, arguments.out)
            print(" | ".join([name, *report.cells(result, results)]), flush=True)
            if entry.kind == "samplegd" and ("failed" in result or not result.get("accurate", True)):
                status = 1
    report.chart(results, about, arguments.out)
    print(f"Results are in {arguments.out}.")
    return status


if __name__ == "__main__":
    raise SystemExit(main())
