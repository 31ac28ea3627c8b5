"""The three ways in which this package compiles a function with Numba, and how the machine code is cached."""

import re
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba import njit
from numba.core.compiler_lock import global_compiler_lock

LONGEST_COMPILATION = 60  # seconds


def _compiler(**settings: Any) -> Callable[[Any], Any]:
    """Return a decorator like `njit(**settings)`, whose cache on disk is optional and never stale.

    Numba checks only a function's own file, and so misses an edit to what it calls in another. It names a cache file
    after the function's `__qualname__`, so that name gets a checksum of all the source that the function can reach.
    """
    settings |= {"nogil": True, "error_model": "numpy"}

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_checksum(function.__module__):08x}"
        try:
            dispatcher = njit(cache=True, **settings)(function)
        except RuntimeError:  # no folder is writable, so each process compiles for itself
            return njit(**settings)(function)
        if stats := getattr(dispatcher, "stats", None):  # NUMBA_DISABLE_JIT leaves a plain function
            lock = Path(stats.cache_path, f"{function.__module__}.{function.__name__}.lock")
            dispatcher.compile = partial(_one_process_at_a_time, dispatcher.compile, lock)
        return dispatcher

    return decorate


def _one_process_at_a_time(compile_: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Compile under a file lock, so that the workers which share a disk wait for one of them and then load its code.

    Numba's own lock comes first, as it does when one compiled function calls another, so two threads cannot deadlock.
    """
    with global_compiler_lock, ExitStack() as held:
        with suppress(OSError):  # a wait that times out, or a disk without locks, only costs a second compilation
            held.enter_context(FileLock(lock, timeout=LONGEST_COMPILATION))
        return compile_(signature)


@cache
def _checksum(module: str) -> int:
    """Return a checksum of `module` and of the modules of this package that it imports, directly or not."""
    reached = [module]
    for name in reached:  # the list grows as it is read
        imports = re.findall(r"^(?:from|import) (samplegd\.[\w.]+)", _source(name), re.MULTILINE)
        reached += sorted(set(imports) - set(reached))
    return zlib.crc32("".join(map(_source, reached)).encode())


@cache
def _source(module: str) -> str:
    """Return the text of a module of this package. That of a subpackage is the text of all its modules."""
    path = "/".join(module.split(".")[1:])
    folder, file = files("samplegd") / path, files("samplegd") / f"{path}.py"
    found = sorted(folder.iterdir(), key=str) if folder.is_dir() else [file]
    return "".join(each.read_text("utf-8") for each in found if each.name.endswith(".py") and each.is_file())


compiled = _compiler(fastmath={"contract", "reassoc"})
"""For a loop whose sums may be reordered, so that it can use vector instructions."""

compiled_strictly = _compiler()
"""For a formula whose order of operations decides its accuracy."""

inlined = _compiler(fastmath={"contract"}, forceinline=True)
"""For a function that is compiled into its callers, where arguments that are constant there settle its branches."""
