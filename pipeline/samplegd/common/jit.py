"""The three ways in which this package compiles a function with Numba, and how the machine code is cached."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from numba import njit


def _compiler(**settings: Any) -> Callable[[Any], Any]:
    """Return a decorator like `njit(**settings)`, whose cache on disk is optional and never stale.

    Numba checks only a function's own file, and so misses an edit to what it calls in another. It names a cache file
    after the function's `__qualname__`, so that name gets a checksum of all the source that the function can reach.
    """
    settings |= {"nogil": True, "error_model": "numpy"}

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_checksum(function.__module__):08x}"
        try:
            return njit(cache=True, **settings)(function)
        except RuntimeError:  # no folder is writable, so each process compiles for itself
            return njit(**settings)(function)

    return decorate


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
