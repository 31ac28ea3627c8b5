"""Map a function over partitions and merge the results, in this process or on a Dask cluster."""

import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, Protocol

from samplegd.engine.progress import start_pass
from samplegd.engine.turns import in_turn

Handle = Any
"""A result that stays where it was computed. Pass it to `submit`, or `fetch` it."""

FAN_IN = 8  # the most results that one merge takes
_BLAS_LOCK = threading.Lock()


class Readable(ABC):
    """An item of a pass that knows how much it reads, so that a few small ones can share a task."""

    @property
    @abstractmethod
    def bytes(self) -> int: ...


def all_remote(items: Sequence[Any]) -> bool:
    """Say whether the items have a true `remote`: reading each starts with requests to a store, then `await_turn`."""
    return all(not hasattr(item, "__dask_graph__") and getattr(item, "remote", False) is True for item in items)


class Runner(Protocol):
    """Where tasks run. Functions must be pure: a task may be run again."""

    workers: int  # the tasks that can run at once
    task_memory: int  # the bytes that one task may use
    total_memory: int

    def fold[T](self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> Handle:
        """Make one pass, labelled `what`: apply `fn` to each item, and merge the results in the items' order.

        An item may be a handle or a Dask `Delayed`. `merge` must be associative, and must not change its inputs.
        """

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        """Apply `fn` to each item, and keep each result in memory for as long as its handle lives."""

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        """Run `fn(*args)` as one task. Handles among `args` become their values."""

    def fetch(self, handle: Handle) -> Any:
        """Wait for a result, and bring it to this process."""


class LocalRunner:
    """The `Runner` that uses threads of this process, by default one for each core. A handle is the value itself."""

    def __init__(self, workers: int | None = None, memory: int | None = None) -> None:
        from dask.system import CPU_COUNT  # it respects affinity and a container's quota

        self.workers = workers or CPU_COUNT
        self.total_memory = memory or memory_limit()
        self.task_memory = self.total_memory // self.workers

    def fold[T](self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> T:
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

    def _map[T](self, fn: Callable[[Any], T], items: Sequence[Any]) -> Generator[T]:
        """Yield `fn` of each item, in order."""
        with _one_blas_thread() if min(len(items), self.workers) > 1 else nullcontext():
            yield from mapped(fn, items, self.workers)


def mapped[T](fn: Callable[[Any], T], items: Sequence[Any], workers: int) -> Generator[T]:
    """Yield `fn` of each item, in order, with `workers` threads computing. More wait for a remote store."""
    threads = workers
    if all_remote(items):
        fn, threads = partial(in_turn, threading.Semaphore(workers), fn), 2 * workers
    if min(len(items), threads) <= 1:
        yield from map(fn, map(_value, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[T]] = deque()  # few at a time, so that unmerged results cannot pile up
        for item in items:
            running.append(pool.submit(lambda item: fn(_value(item)), item))
            if len(running) > threads + workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _value(item: Any) -> Any:
    """Return the item, computed first if it is a Dask collection."""
    return item.compute(scheduler=local_scheduler(item)) if hasattr(item, "__dask_graph__") else item


def local_scheduler(collections: Any) -> str | None:
    """Return the scheduler that computes in this thread, unless the collections rest on data persisted on a cluster."""
    persisted = "distributed" in sys.modules and sys.modules["distributed"].futures_of(collections)
    return None if persisted else "synchronous"


def memory_limit() -> int:
    """Return Dask's figure for the usable bytes of memory, which respects a container's limit."""
    return (sys.modules.get("distributed.system") or _distributed_system()).MEMORY_LIMIT


@cache
def _distributed_system() -> Any:
    """Load `distributed.system` alone. Its package takes a fifth of a second to import, and sets up logging."""
    package: Any = find_spec("distributed")
    spec: Any = PathFinder.find_spec("distributed.system", package.submodule_search_locations)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread while our own threads fill the cores, where more would only spin.

    The limit is the whole process's, so one caller at a time sets it. Another would take it for the value to restore.
    """
    if not _BLAS_LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _BLAS_LOCK.release()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
