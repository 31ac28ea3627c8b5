"""The runner that sends tasks to a Dask cluster."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from uuid import uuid4

import psutil
from dask.delayed import delayed
from distributed import Client

from samplegd.engine.runner import FAN_IN, Handle

T = TypeVar("T")


class ClusterRunner:
    """A handle is a future. Results move from worker to worker, and reach the client only by `fetch`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [(w["memory_limit"] or psutil.virtual_memory().total, w["nthreads"]) for w in workers]
        self.workers = sum(threads for _, threads in limits)
        self.total_memory = sum(limit for limit, _ in limits)
        self.task_memory = min(limit // threads for limit, threads in limits)

    def fold(self, fn: Callable[[Any], T], items: Sequence[Any], merge: Callable[[list[T]], T], what: str) -> Handle:
        level = self._tasks(fn, items, what)
        while len(level) > 1:
            groups = [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)]
            level = [delayed(_merge)(merge, *group, dask_key_name=_key("merge")) for group in groups]
        return self.client.compute(level[0], optimize_graph=False)

    def hold(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Handle]:
        return self.client.compute(self._tasks(fn, items, "cache"), optimize_graph=False)

    def submit(self, fn: Callable[..., Any], *args: Any) -> Handle:
        return self.client.submit(fn, *args, key=_key(getattr(fn, "__name__", "task").strip("_")))

    def fetch(self, handle: Handle) -> Any:
        return handle.result()

    def scheduler(self) -> Any:
        return self.client

    def _tasks(self, fn: Callable[[Any], Any], items: Sequence[Any], what: str) -> list[Any]:
        shared = delayed(_Opaque(fn), name=_key("plan"), traverse=False)  # sent once, not with every task
        wrapped = [item if hasattr(item, "__dask_tokenize__") else _Opaque(item) for item in items]
        return [delayed(_call)(shared, item, dask_key_name=_key(what)) for item in wrapped]


class _Opaque:
    """Keeps Dask from walking through a value in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(fn: _Opaque, item: Any) -> Any:
    return fn.value(item.value if isinstance(item, _Opaque) else item)


def _merge(merge: Callable[[list[T]], T], *parts: T) -> T:
    return merge(list(parts))


def _key(what: str) -> str:
    return f"samplegd_{what.replace(' ', '_')}-{uuid4().hex}"
