"""The process in which one entry runs: `python -m benchmarks.timing WORKLOAD ENTRY RUNS DATA_JSON SCRATCH`."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.answers import Answer, Call, Entry
from benchmarks.datasets import Data
from benchmarks.processes import cluster
from benchmarks.workloads import WORKLOADS

OUTCOME = "outcome.json"


def _timed(call: Call) -> Answer:
    before, started = _cpu_seconds(), time.perf_counter()
    answer = call()
    return {"seconds": time.perf_counter() - started, "cpu_seconds": _cpu_seconds() - before, **answer}


def _cpu_seconds() -> float:
    """Those of this process and of its descendants, living or ended."""
    total, root = 0.0, psutil.Process()
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _run(entry: Entry, data: Data, scratch: Path, runs: int) -> Answer:
    """The last answer, with the best time. The warm-up may be the best: it did the same work."""
    with cluster(entry.workers):
        if entry.once:
            entry.setup(replace(data, path=data.files[0]), scratch)()
        call = entry.setup(data, scratch)
        answers = [_timed(call) for _ in range(1 if entry.once else 1 + runs)]
    times = [answer["seconds"] for answer in answers]
    return {**answers[-1], "seconds": min(times), "times": times, "cpu_seconds": min(a["cpu_seconds"] for a in answers)}


def main(workload: str, name: str, runs: str, data: str, scratch: str) -> None:
    entry = next(entry for entry in WORKLOADS[workload].entries if entry.name == name)
    outcome = _run(entry, Data(**json.loads(data)), Path(scratch), int(runs))
    Path(scratch, OUTCOME).write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
