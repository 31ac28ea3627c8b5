"""H2O, an optional peer. It needs Java and `pip install h2o`, and refuses to read from a hidden folder."""

import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.answers import Answer, Call, Entry, named
from benchmarks.datasets import Data
from benchmarks.processes import WORKERS

LOOPBACK = "127.0.0.1"
START_SECONDS = 90


def _connected(scratch: Path) -> Any:
    """Start a cloud of one node, and return the client's module. The node ends with the entry's process group.

    A list of nodes turns H2O's multicast search off. Its telemetry is off too, so nothing leaves the machine.
    """
    os.environ["DO_NOT_TRACK"] = "1"
    import h2o

    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    (nodes := scratch / "nodes").write_text(f"{LOOPBACK}:{port}\n")
    jar, heap = Path(h2o.__file__).parent / "backend/bin/h2o.jar", psutil.virtual_memory().total // 2**21
    java = "java", f"-Xmx{heap}m", "-Dsys.ai.h2o.telemetry.disabled=true", "-jar", jar
    where = "-ip", LOOPBACK, "-web_ip", LOOPBACK, "-port", port, "-flatfile", nodes, "-ice_root", scratch
    node = subprocess.Popen(list(map(str, (*java, *where, "-nthreads", WORKERS, "-name", scratch.name))))
    deadline = time.monotonic() + START_SECONDS
    while node.poll() is None and time.monotonic() < deadline:
        try:
            h2o.connect(url=f"http://{LOOPBACK}:{port}", verbose=False)
        except h2o.exceptions.H2OConnectionError:
            time.sleep(1)
        else:
            h2o.no_progress()
            return h2o
    raise RuntimeError("H2O did not start.")


def h2o_glm(**settings: Any) -> Entry:
    """An unpenalised GLM by iteratively reweighted least squares, timed from the Parquet files."""

    def setup(data: Data, scratch: Path) -> Call:
        h2o = _connected(scratch)
        from h2o.estimators import H2OGeneralizedLinearEstimator

        def call() -> Answer:
            rows = h2o.import_file(data.files)
            if data.family == "binomial":
                rows[data.target] = rows[data.target].asfactor()
            model = H2OGeneralizedLinearEstimator(family=data.family, lambda_=0, solver="IRLSM", **settings)
            model.train(data.numbers, data.target, rows)
            found = model.coef()
            return named(data.numbers, found["Intercept"], (found[name] for name in data.numbers))

        return call

    return Entry("H2O IRLSM", "h2o", setup, once=True)
