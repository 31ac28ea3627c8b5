"""The runner that sends tasks to a Dask cluster."""

import asyncio
import concurrent.futures
import math
import os
import pickle
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import count, cycle, pairwise
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import cloudpickle
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef
from distributed import Client, Future, KilledWorker, futures_of
from distributed.comm import CommClosedError

from samplegd.engine.cluster_checks import await_workers, check_installations, run_on_workers, time_limit
from samplegd.engine.heap import heap_room
from samplegd.engine.progress import start_pass
from samplegd.engine.runner import FAN_IN, Handle, Readable, all_remote, mapped, memory_limit
from samplegd.errors import RunError

PREFIX = "samplegd_"  # of our tasks' keys
MESSAGE_BYTES = 2**22  # the most of a function that travels inside a graph; Dask warns of a graph of 10 MB
COPIES_BYTES = 2**23  # the most that a pass spends on copies of its function, one for each task
TASK_BYTES = 512 << 20  # the most that small items may read together in one task
WATCHED_TASKS = 50  # progress follows this many of a pass's tasks, so its cost is bounded


class ClusterRunner:
    """The `Runner` that uses a Dask client. A handle is a future, whose result reaches the client only by `fetch`.

    `imports` names slow modules that the client will need. They are loaded when it first has to wait.
    `timeout` limits the wait for a first worker.
    """

    def __init__(self, client: Client, imports: Sequence[str] = (), timeout: float | None = None) -> None:
        self.client = client
        self._imports = list(imports)
        self._futures: WeakSet[Future] = WeakSet()
        timeout = timeout or time_limit()
        workers = await_workers(client, timeout)
        self._addresses = list(workers)
        check_installations(client, timeout)
        # Workers with no limit of their own share what their machine or container has.
        unlimited = [address for address, worker in workers.items() if not worker["memory_limit"]]
        machines = run_on_workers(client, timeout, memory_limit, workers=unlimited) if unlimited else {}
        sharing = Counter(workers[address]["host"] for address in unlimited)
        limits = [
            (w["memory_limit"] or machines.get(address, memory_limit()) // sharing[w["host"]], w["nthreads"])
            for address, w in workers.items()
        ]
        self.workers = sum(threads for _, threads in limits)
        self.total_memory = sum(limit for limit, _ in limits)
        self.task_memory = min(limit // threads for limit, threads in limits)

    def fold[T](self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> Handle:
        if not len(items):
            return self.submit(merge, [])
        if all(isinstance(item, Readable) for item in items):
            fn, items = partial(_each_merged, fn, merge), self._batches(items)
        tasks, places = self._tasks(fn, items, what)
        level = leaves = list(places)
        merging = self._pickled(merge)
        while len(level) > 1:
            name, groups = _name("merge"), [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)]
            # A short last group goes straight into the final merge, if that has room.
            rest = groups.pop() if 1 < len(groups) <= FAN_IN + 1 - len(groups[-1]) else []
            tasks += [Task((name, i), _call, List(*merging), List(*map(TaskRef, g))) for i, g in enumerate(groups)]
            level = [*((name, i) for i in range(len(groups))), *rest]
        report = start_pass(what, len(items))
        watched = leaves[:: -(-len(leaves) // WATCHED_TASKS)][1:] if report else []
        futures = self._start(tasks, items, places, [*watched, level[0]])
        if report:
            _follow(futures, report, len(items))
        return futures[-1]

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        tasks, places = self._tasks(fn, items, "cache")
        return self._start(tasks, items, places, list(places)) if places else []

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        return self._submit(getattr(fn, "__name__", "task").strip("_<>"), fn, *args)

    def fetch(self, handle: Handle) -> Any:
        try:
            with cluster_failures():
                if self._imports:  # loaded here while the workers are busy: another thread could see one half made
                    with suppress(TimeoutError):
                        handle.exception(timeout=0.2)
                    while self._imports and not handle.done():
                        import_module(self._imports.pop(0))
                return handle.result()
        except KeyboardInterrupt:  # an interactive session keeps the traceback, and through it our futures
            self.client.cancel(list(self._futures))
            raise

    def _batches(self, items: Sequence[Readable]) -> list[bytes]:
        """Return each task's items, pickled so that the scheduler need not unpack their thousands of files.

        A task costs some milliseconds, so small items share one, as long as each thread still gets two. Remote
        items need only one, since within a task the next item is fetched while this one is computed on.
        """
        least = 1 if all_remote(items) else 2
        together = min(max(TASK_BYTES // max(item.bytes for item in items), 1), FAN_IN)
        tasks = min(self.workers * max(math.ceil(len(items) / together / self.workers), least), len(items))
        each, longer = divmod(len(items), tasks)  # the longer tasks go first, so that the threads end together
        ends = pairwise(each * i + min(i, longer) for i in range(tasks + 1))
        return [cloudpickle.dumps(items[start:stop]) for start, stop in ends]

    def _pickled(self, fn: Callable[..., Any]) -> list[Any]:
        """Pickle `fn`, so that the scheduler never opens it, and return the pieces that `_load` joins.

        A small function is one piece, of bytes. A large one, as with a wide model's sums, goes ahead as futures. They
        are tasks and not scattered data, so that they survive the loss of a worker.
        """
        pickled = cloudpickle.dumps(fn)
        if len(pickled) <= MESSAGE_BYTES:
            return [pickled]
        whole = np.frombuffer(pickled, np.uint8)  # Dask copies bytes at each hop, but not arrays
        pieces = np.split(whole, range(MESSAGE_BYTES, len(whole), MESSAGE_BYTES))
        return [self.client.submit(np.asarray, piece, key=_name("piece")) for piece in pieces]

    def _submit(self, what: str, fn: Callable[..., Any], *args: Any) -> Future:
        handles = {i: arg for i, arg in enumerate(args) if futures_of(arg)}
        values = {i: arg for i, arg in enumerate(args) if i not in handles}
        future = self.client.submit(_call, self._pickled(partial(_apply, fn, values)), handles, key=_name(what))
        self._futures.add(future)
        return future

    def _tasks(self, fn: Callable[[Any], Any], items: Sequence[Any], what: str) -> tuple[list[Task], dict[Any, Any]]:
        """Return the tasks that apply `fn` to each item, and the key of each result with the worker to prefer, if any.

        A small function is copied into each task, and a large one is a task that they share. Dask would then run all
        of a short pass on the worker that holds it, so those tasks are dealt out, unless their data has its own place.
        """
        name, pieces = _name(what), self._pickled(fn)
        arguments = {(name, i): TaskRef(it.key) if isinstance(it, Delayed) else it for i, it in enumerate(items)}
        places: dict[Any, Any] = dict.fromkeys(arguments)
        if isinstance(pieces[0], bytes) and len(pieces[0]) * len(items) <= COPIES_BYTES:
            return [Task(key, _call, List(*pieces), argument) for key, argument in arguments.items()], places
        if len(items) <= 2 * self.workers and not any(isinstance(item, Future | Delayed) for item in items):
            places = dict(zip(arguments, cycle(self._addresses), strict=False))
        shared = Task(_name("function"), _load, List(*pieces))
        return [shared, *(Task(key, _run, shared.ref(), argument) for key, argument in arguments.items())], places

    def _start(
        self, tasks: list[Task], items: Sequence[Any], places: dict[Any, Any], wanted: list[Any]
    ) -> list[Future]:
        """Send `tasks` to the scheduler, with the graphs of any `Delayed` items. Return the futures of `wanted`."""
        lazy: list[Any] = [item for item in items if isinstance(item, Delayed)]
        preferences = {"workers": places.get, "allow_other_workers": True} if any(places.values()) else None
        layer = MaterializedLayer({task.key: task for task in tasks}, annotations=preferences)
        graph = HighLevelGraph.from_collections(_name("pass"), layer, lazy)
        futures = self.client.get(graph, wanted, sync=False)
        self._futures.update(futures)
        return futures


def may_deadlock(client: Client) -> bool:
    """Say whether a task of the cluster may be waiting for this thread, so that it must not wait for the cluster.

    Dask cannot tell a thread that a task has started. The sign is a worker in this process, busy with a user's task.
    """
    if threading.current_thread() is threading.main_thread():
        return False
    here = [at for at, process in run_on_workers(client, time_limit(), _process).items() if process == _process()]
    running = client.processing(here).values() if here else []
    return any(PREFIX not in str(key) for keys in running for key in keys)


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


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
    """Report the partitions done, in proportion to the `futures` that have finished.

    Only the callback keeps a watched task's future, so its result is freed once it is merged.
    """
    finished, watched = count(1), len(futures)

    def advance(future: Future) -> None:
        if future.status == "finished":
            report(next(finished) * total // watched)

    for future in futures:
        future.add_done_callback(advance)


def _load(pieces: list[Any]) -> Any:
    return pickle.loads(b"".join(pieces))


def _call(pieces: list[Any], *args: Any) -> Any:
    return _run(_load(pieces), *args)


def _run[T](fn: Callable[..., T], *args: Any) -> T:
    """Call `fn` with room on the heap for its temporary arrays."""
    _topmost = heap_room()
    return fn(*args)


def _apply[T](fn: Callable[..., T], values: dict[int, Any], results: dict[int, Any]) -> T:
    """Call `fn` on arguments that travelled in two groups, each keyed by position."""
    return fn(*(arg for _, arg in sorted((values | results).items())))


def _each_merged[T](fn: Callable[[Any], T], merge: Callable[[list[T]], T], batch: bytes) -> T:
    """Apply `fn` to each item of a pickled batch, and merge the results."""
    items = pickle.loads(batch)
    parts = list(mapped(partial(_run, fn) if all_remote(items) else fn, items, 1))  # each thread has its own heap
    return merge(parts) if len(parts) > 1 else parts[0]


def _name(what: str) -> str:
    """Return a key that no other task has, and that Dask's dashboard shows as ours."""
    return f"{PREFIX}{what.replace(' ', '_')}-{uuid4().hex}"
