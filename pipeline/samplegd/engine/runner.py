"""Map a function over partitions and merge the results, in this process or on a Dask cluster."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from samplegd.engine.progress import start_pass
from samplegd.engine.resources import memory_limit, one_blas_thread

T = TypeVar("T")

Handle = Any
"""A result that stays where it was computed. Pass it to `submit`, or `fetch` it."""

FAN_IN = 8  # the most results that one merge takes


class Readable(ABC):
    """An item of a pass that knows how much it reads, so that a few small ones can share a task."""

    @property
    @abstractmethod
    def bytes(self) -> int: ...


class Runner(Protocol):
    """Where tasks run. Functions must be pure: a task may be run again."""

    workers: int  # the tasks that can run at once
    task_memory: int  # the bytes that one task may use
    total_memory: int

    def fold(self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> Handle:
        """Make one pass, labelled `what`: apply `fn` to each item, and merge the results in the items' order.

        An item may be a handle or a Dask `Delayed`. `merge` must be associative, and must not change its inputs.
        """

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        """Apply `fn` to each item, and keep each result in memory for as long as its handle lives."""

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        """Run `fn(*args)` as one task. Handles among `args` become their values."""

    def fetch(self, handle: Handle) -> Any:
        """Wait for a result, and bring it to this process."""

    def scheduler(self, what: str) -> Any:
        """Return a `scheduler` argument for `dask.compute`, which runs a whole graph as one task of this runner.

        For a collection of one block, handing out each step would only add round trips.
        """


class LocalRunner:
    """The `Runner` that uses threads of this process, by default one for each core. A handle is the value itself."""

    def __init__(self, workers: int | None = None, memory: int | None = None) -> None:
        from dask.system import CPU_COUNT  # it respects affinity and a container's quota

        self.workers = workers or CPU_COUNT
        self.total_memory = memory or memory_limit()
        self.task_memory = self.total_memory // self.workers

    def fold(self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> T:
        merged: list[T] = []
        report = start_pass(what, len(items))
        with closing(self._map(fn, items)) as results:  # or a failed merge would leave the threads and their limit
            for done, result in enumerate(results, 1):
                if report:
                    report(done)
                merged.append(result)
                if len(merged) == FAN_IN:
                    merged = [merge(merged)]
        return merge(merged)

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        return list(self._map(fn, items))

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        return fn(*args)

    def fetch(self, handle: Handle) -> Any:
        return handle

    def scheduler(self, what: str) -> Any:
        return "synchronous"

    def _map(self, fn: Callable[[Any], T], items: Sequence[Any]) -> Generator[T, None, None]:
        """Yield `fn` of each item, in order."""
        if min(len(items), self.workers) <= 1:
            yield from map(fn, map(_value, items))
            return
        with one_blas_thread(), ThreadPoolExecutor(self.workers) as pool:
            running: deque[Future[T]] = deque()  # few at a time, so that unmerged results cannot pile up
            for item in items:
                running.append(pool.submit(lambda item: fn(_value(item)), item))
                if len(running) > 2 * self.workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


def _value(item: Any) -> Any:
    return item.compute(scheduler=_in_this_thread(item)) if hasattr(item, "__dask_graph__") else item


def _in_this_thread(collections: Any) -> str | None:
    """Return the scheduler that computes in this thread, unless the collections rest on data persisted on a cluster."""
    persisted = "distributed" in sys.modules and sys.modules["distributed"].futures_of(collections)
    return None if persisted else "synchronous"


def compute(*collections: Any) -> tuple[Any, ...]:
    """Compute Dask collections on the current scheduler, or in this thread if it must not wait for a cluster.

    Inside a task, Dask would open a client on the worker, and that changes the worker's settings.
    """
    import dask.base

    worker, client = _worker_and_client()
    confined = worker or (client and not _may_wait_for(client))
    return dask.base.compute(*collections, scheduler=_in_this_thread(collections) if confined else None)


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
    from samplegd.engine.on_cluster import may_hold_up

    return not client.asynchronous and not may_hold_up(client)
