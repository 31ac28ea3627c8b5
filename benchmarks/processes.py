"""The processes that entries start."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

WORKERS = 2


@contextmanager
def cluster(workers: int) -> Iterator[None]:
    """Single-threaded worker processes on loopback, behind the current client."""
    if not workers:
        yield
        return
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as local, Client(local):
        yield


def command(*words: str) -> str:
    """Run a command to its end, and return what it printed."""
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {' '.join(done.stderr.split())[-200:]}")
    return done.stdout
