"""The runner that sends tasks to a Dask cluster."""

import asyncio
import concurrent.futures
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import count, pairwise
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakSet

import cloudpickle
import dask
import psutil
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from samplegd.engine.allocator import keeping_freed_memory
from samplegd.engine.cluster_checks import await_worker, check_installations, time_limit
from samplegd.engine.progress import start_pass
from samplegd.engine.runner import FAN_IN, Handle, Readable
from samplegd.errors import RunError

T = TypeVar("T")

INLINE_BYTES = 2**23  # the most that a pass spends on copies of its function
QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB"}  # a wide model's sums are large, and must travel
TASK_BYTES = 512 << 20
WATCHED_TASKS = 50  # progress follows this many of a pass's tasks, so its cost is bounded


class ClusterRunner:
    """A handle is a future. Results move from worker to worker, and reach the client only by `fetch`.

    `imports` names slow modules that the client will need. They are loaded when it first has to wait.
    """

    def __init__(self, client: Client, imports: Sequence[str] = ()) -> None:
        self.client = client
        self._imports = list(imports)
        self._futures: WeakSet[Future] = WeakSet()
        workers = await_worker(client, time_limit())
        check_installations(client, time_limit())
        limits = [(w["memory_limit"] or psutil.virtual_memory().total, w["nthreads"]) for w in workers]
        self.workers = sum(threads for _, threads in limits)
        self.total_memory = sum(limit for limit, _ in limits)
        self.task_memory = min(limit // threads for limit, threads in limits)

    def fold(self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> Handle:
        if not len(items):
            return self.submit(merge, [])
        if all(isinstance(item, Readable) for item in items):
            fn, items = partial(_each_merged, fn, merge), self._runs(items)
        tasks, leaves = self._tasks(fn, items, what)
        level, merging = leaves, cloudpickle.dumps(merge)
        while len(level) > 1:
            name, groups = _name("merge"), [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)]
            # A short last group goes straight into the final merge, if that has room.
            rest = groups.pop() if 1 < len(groups) <= FAN_IN + 1 - len(groups[-1]) else []
            tasks += [Task((name, i), _merge, merging, *map(TaskRef, group)) for i, group in enumerate(groups)]
            level = [*((name, i) for i in range(len(groups))), *rest]
        report = start_pass(what, len(items))
        watched = leaves[:: -(-len(leaves) // WATCHED_TASKS)][1:] if report else []
        futures = self._start(tasks, items, [*watched, level[0]])
        if report:
            _follow(futures, report, len(items))
        return futures[-1]

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        tasks, leaves = self._tasks(fn, items, "cache")
        return self._start(tasks, items, leaves) if leaves else []

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        return self._submit(getattr(fn, "__name__", "task").strip("_<>"), fn, *args)

    def fetch(self, handle: Handle) -> Any:
        try:
            with cluster_failures():
                if self._imports:
                    self._import_while_waiting(handle)
                return handle.result()
        except KeyboardInterrupt:  # an interactive session keeps the traceback, and through it our futures
            self.client.cancel(list(self._futures))
            raise

    def scheduler(self, what: str) -> Any:
        def compute(graph: Any, keys: Any) -> Any:
            return self.fetch(self._submit(what, _compute, cloudpickle.dumps((graph.__dask_graph__(), keys))))

        return compute

    def _runs(self, items: Sequence[Readable]) -> list[bytes]:
        """Each task's items, pickled so that the scheduler need not unpack their thousands of files.

        A task costs some milliseconds, so small items share one, as long as each thread still gets two.
        """
        together = min(max(TASK_BYTES // max(item.bytes for item in items), 1), FAN_IN)
        tasks = min(self.workers * max(math.ceil(len(items) / together / self.workers), 2), len(items))
        ends = pairwise(len(items) * i // tasks for i in range(tasks + 1))
        return [cloudpickle.dumps(items[start:stop]) for start, stop in ends]

    def _submit(self, what: str, fn: Callable[..., Any], *args: Any) -> Future:
        with dask.config.set(QUIET):
            future = self.client.submit(_call, fn, *args, key=_name(what))
        self._futures.add(future)
        return future

    def _tasks(self, fn: Callable[[Any], Any], items: Sequence[Any], what: str) -> tuple[list[Task], list[Any]]:
        """A task for each item, and their keys. `fn` is pickled here, once, and the scheduler never opens it."""
        name, tasks = _name(what), []
        function: Any = cloudpickle.dumps(fn)
        # Dask sends a short pass to the worker that holds its dependency, so only a long one may share its function.
        if len(function) * len(items) > INLINE_BYTES and len(items) > 2 * self.workers:
            tasks.append(Task(_name("function"), pickle.loads, function))
            function = TaskRef(tasks[0].key)
        keys = [(name, i) for i in range(len(items))]
        tasks += [Task(key, _call, function, _argument(item)) for key, item in zip(keys, items, strict=True)]
        return tasks, keys

    def _start(self, tasks: list[Task], items: Sequence[Any], wanted: list[Any]) -> list[Future]:
        lazy: list[Any] = [item for item in items if isinstance(item, Delayed)]
        graph = HighLevelGraph.from_collections(_name("pass"), {task.key: task for task in tasks}, lazy)
        with dask.config.set(QUIET):
            futures = self.client.get(graph, wanted, sync=False)
        self._futures.update(futures)
        return futures

    def _import_while_waiting(self, handle: Future) -> None:
        """In this thread, because two threads that import one package can see it half made."""
        with suppress(TimeoutError):
            handle.exception(timeout=0.2)
        while self._imports and not handle.done():
            import_module(self._imports.pop(0))


@contextmanager
def cluster_failures() -> Iterator[None]:
    """Report Dask's own failures as one message. An exception raised by a task passes through."""
    try:
        yield
    except KilledWorker as error:
        raise RunError(
            f"{error.allowed_failures + 1} workers died in turn while running the task {error.task}. "
            "The usual cause is too little memory: raise the workers' memory limit."
        ) from error
    except (concurrent.futures.CancelledError, asyncio.CancelledError, CommClosedError) as error:
        raise RunError("The connection to the Dask scheduler was lost, or it cancelled this run's tasks.") from error


def _follow(futures: list[Future], report: Callable[[int], None], total: int) -> None:
    """Only the callback keeps a watched task's future, so its result is freed once it is merged."""
    finished, watched = count(1), len(futures)

    def advance(future: Future) -> None:
        if future.status == "finished":
            report(next(finished) * total // watched)

    for future in futures:
        future.add_done_callback(advance)


def _argument(item: Any) -> Any:
    return TaskRef(item.key) if isinstance(item, Delayed) else item


def _call(fn: Any, *args: Any) -> Any:
    with keeping_freed_memory():
        return (pickle.loads(fn) if isinstance(fn, bytes) else fn)(*args)


def _each_merged(fn: Callable[[Any], T], merge: Callable[[list[T]], T], pickled: bytes) -> T:
    parts = [fn(item) for item in pickle.loads(pickled)]
    return merge(parts) if len(parts) > 1 else parts[0]


def _compute(pickled: bytes) -> Any:
    return dask.get(*pickle.loads(pickled))


def _merge(merge: bytes, *parts: Any) -> Any:
    return _call(merge, list(parts))


def _name(what: str) -> str:
    return f"samplegd_{what.replace(' ', '_')}-{uuid4().hex}"
