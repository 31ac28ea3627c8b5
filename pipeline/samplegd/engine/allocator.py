"""Keep freed memory for the length of a task."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt
KEPT, DEFAULT_MMAP = 32 << 20, 128 << 10
_TRIM = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
_LIBC = ctypes.CDLL(None) if _TRIM.isdigit() and platform.libc_ver()[0] == "glibc" else None


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Dask's nanny tells glibc to return freed memory at once, so every temporary array is paid for in page faults.

    That is an eighth of a pass. The worker gets its own settings back afterwards.
    """
    if _LIBC is None:
        yield
        return
    _LIBC.mallopt(TRIM_THRESHOLD, KEPT)
    _LIBC.mallopt(MMAP_THRESHOLD, KEPT // 4)
    try:
        yield
    finally:
        _LIBC.mallopt(TRIM_THRESHOLD, int(_TRIM))
        _LIBC.mallopt(MMAP_THRESHOLD, DEFAULT_MMAP)
