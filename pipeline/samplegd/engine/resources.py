"""The memory that this process may use, and the threads that BLAS takes."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

_LIMITING = threading.Lock()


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
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread while our own threads fill the cores, where more would only spin.

    The limit is the whole process's, so one caller at a time sets it. Another would take it for the value to restore.
    """
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING.release()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
