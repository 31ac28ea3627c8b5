"""Run one entry in a process of its own, watch its memory, and check its answer."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks.accuracy import CHECKS
from benchmarks.answers import Entry
from benchmarks.datasets import Data
from benchmarks.timing import OUTCOME
from benchmarks.workloads import WORKLOADS

Result = dict[str, Any]

SLOW_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # where set, they pin OpenBLAS to an older kernel
WATCH_SECONDS = 0.05
SEARCH_TICKS = 5  # a search for new processes reads all of the machine's, on cores that the entry needs


@dataclass(frozen=True)
class Limits:
    runs: int
    gigabytes: float
    seconds: float


class Failure(Exception):
    """The entry gave no answer that can be checked."""


def measure(workload: str, entry: Entry, data: Data, limits: Limits) -> Result:
    result: Result = {"workload": workload, "entry": entry.name, "kind": entry.kind, "rows": data.rows}
    _fill_page_cache(data)
    with TemporaryDirectory(dir=Path(data.path).parent) as scratch:
        try:
            memory = _run([workload, entry.name, str(limits.runs), json.dumps(asdict(data))], Path(scratch), limits)
            answer = json.loads(Path(scratch, OUTCOME).read_text())
            result |= memory | {key: answer.get(key) for key in ("seconds", "times", "cpu_seconds", "passes")}
            if (name := WORKLOADS[workload].check) and (entry.kind != "baseline" or "coefficients" in answer):
                error = float(CHECKS[name].error(answer, data))
                result |= {"error": error, "accurate": error <= CHECKS[name].limit}
        except Exception as failure:  # a malformed answer must not end the run either
            result["failed"] = str(failure) if isinstance(failure, Failure) else repr(failure)
    return result


def _fill_page_cache(data: Data) -> None:
    """The entry before may have pushed the files out of it."""
    buffer = bytearray(2**22)
    for name in data.files:
        with open(name, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _run(arguments: list[str], scratch: Path, limits: Limits) -> dict[str, float]:
    environment = {name: value for name, value in os.environ.items() if name not in SLOW_BLAS}
    words, log = [sys.executable, "-m", "benchmarks.timing", *arguments, str(scratch)], scratch / "log"
    with log.open("w") as output:
        child = subprocess.Popen(words, stdout=output, stderr=output, env=environment, start_new_session=True)
    try:
        memory = _watch(child, limits)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # its workers too
        child.wait()
    if child.returncode:
        lines = log.read_text().strip().splitlines() or [f"exit status {child.returncode}"]
        print("\n".join(lines[-25:]), file=sys.stderr)
        raise Failure(lines[-1][:200])
    return memory


def _watch(child: subprocess.Popen[bytes], limits: Limits) -> dict[str, float]:
    deadline, root = time.monotonic() + limits.seconds, psutil.Process(child.pid)
    peak = peak_private = 0.0
    for tick in count():
        if child.poll() is not None:
            break
        if tick % SEARCH_TICKS == 0:
            with suppress(psutil.Error):
                processes = [root, *root.children(recursive=True)]
        resident, private = _gigabytes(processes)
        peak, peak_private = max(peak, resident), max(peak_private, private)
        if private > limits.gigabytes:
            raise Failure(f"out of memory: over {limits.gigabytes:.3g} GB")
        if time.monotonic() > deadline:
            raise Failure(f"out of time: over {limits.seconds:g} s")
        time.sleep(WATCH_SECONDS)
    return {"peak_gb": peak, "private_gb": peak_private}


def _gigabytes(processes: list[psutil.Process]) -> tuple[float, float]:
    """Their resident memory, with and without the pages of mapped files."""
    resident = mapped = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_info()
            resident += memory.rss
            mapped += getattr(memory, "shared", 0)
    return resident / 1e9, (resident - mapped) / 1e9
