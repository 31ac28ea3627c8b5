"""Choose where a call from Python runs. `distributed` is used only if the caller has imported it already."""

import sys
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from samplegd.engine.runner import LocalRunner, Runner, local_scheduler, memory_limit


def compute(*collections: Any) -> tuple[Any, ...]:
    """Compute Dask collections on the current scheduler, or in this thread if it must not wait for a cluster.

    Inside a task, Dask would open a client on the worker, and that changes the worker's settings.
    """
    import dask.base

    worker, client = _worker_and_client()
    confined = worker or (client and not _may_wait_for(client))
    return dask.base.compute(*collections, scheduler=local_scheduler(collections) if confined else None)


opened_runner: ContextVar[Runner | None] = ContextVar("opened_runner", default=None)
"""The runner of the innermost `open_cluster` block."""


def current_runner() -> Runner:
    """Return the runner for a call from Python: on the cluster in use if there is one, else in this process.

    A call from inside a Dask task stays within that task's thread and its share of the worker's memory. If it waited
    for tasks of its own, they might never get a thread.
    """
    if opened := opened_runner.get():
        return opened
    worker, client = _worker_and_client()
    if worker:
        return LocalRunner(1, (worker.memory_manager.memory_limit or memory_limit()) // worker.state.nthreads)
    if client and _may_wait_for(client):
        from samplegd.engine.on_cluster import ClusterRunner

        return ClusterRunner(client)
    return LocalRunner()


def _worker_and_client() -> tuple[Any, Any]:
    """Return the Dask worker if this is one of its tasks, and else the current client. Each is None if absent."""
    if "distributed" in sys.modules:
        from distributed import get_client, get_worker

        with suppress(ValueError):
            return get_worker(), None
        with suppress(ValueError):
            return None, get_client()
    return None, None


def _may_wait_for(client: Any) -> bool:
    """Say whether this thread can block on the client's tasks with no risk of a deadlock."""
    from samplegd.engine.on_cluster import may_deadlock

    return not client.asynchronous and not may_deadlock(client)
