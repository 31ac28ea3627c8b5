"""Map a function over partitions and merge the results, in this process or on a Dask cluster."""

import os
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol, TypeVar

from samplegd.engine.progress import start_pass

T = TypeVar("T")

Handle = Any
"""A result that stays where it was computed. Pass it to `submit`, or `fetch` it."""

FAN_IN = 8


class Readable(ABC):
    """An item whose cost is known, so that a few cheap ones can share a task."""

    @property
    @abstractmethod
    def bytes(self) -> int: ...


class Runner(Protocol):
    """Where tasks run. Functions must be pure: a task may be run again."""

    workers: int
    task_memory: int  # the bytes that one task may use
    total_memory: int

    def fold(self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> Handle:
        """`fn` of each item, merged in the items' order. An item may be a handle or a Dask `Delayed`."""

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        """`fn` of each item, kept in memory for as long as the handles live."""

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        """One task. Handles among `args` become their values."""

    def fetch(self, handle: Handle) -> Any: ...

    def scheduler(self, what: str) -> Any:
        """What to give Dask's `scheduler` setting, so that a collection is computed in the same place, in one task.

        For a collection of one block, handing out each step would only add round trips.
        """


class LocalRunner:
    """Threads of this process. A handle is the value itself."""

    def __init__(self) -> None:
        import psutil

        self.workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.total_memory = psutil.virtual_memory().total
        self.task_memory = self.total_memory // self.workers

    def fold(self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> T:
        merged: list[T] = []
        report = start_pass(what, len(items))
        for done, result in enumerate(self._map(fn, items), 1):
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

    def _map(self, fn: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        def run(item: Any) -> T:
            return fn(item.compute(scheduler="synchronous") if hasattr(item, "__dask_graph__") else item)

        if len(items) == 1:
            yield run(items[0])
            return
        with one_blas_thread(), ThreadPoolExecutor(self.workers) as pool:
            running: deque[Future[T]] = deque()  # few at a time, so that unmerged results cannot pile up
            for item in items:
                running.append(pool.submit(run, item))
                if len(running) > 2 * self.workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Tasks already fill the cores, and BLAS threads on top of them only spin."""
    with _blas().limit(limits=1, user_api="blas"):
        yield


def current_runner() -> Runner:
    """The current Dask client's cluster if there is one, else this process. It never starts a cluster."""
    if "distributed" in sys.modules:
        from distributed import get_client

        from samplegd.engine.on_cluster import ClusterRunner

        try:
            client = get_client()
        except ValueError:
            return LocalRunner()
        return ClusterRunner(client)
    return LocalRunner()
