"""Arrays that a process keeps between passes: in memory up to a fixed allowance, and beyond that on its disk."""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from samplegd.errors import RunError

ALIGNMENT = 64
DISK_WEIGHT = 16  # Dask is told this fraction of the spilled bytes: enough to keep tasks near them, too few to spill

_lock = threading.RLock()
_in_memory = 0
_file: weakref.ref[_File] | None = None


class Kept:
    """Named arrays, which must not be changed. They are in memory if this process holds under `allowance` bytes so."""

    def __init__(self, arrays: Mapping[str, np.ndarray], allowance: int) -> None:
        self.allowance, self.bytes = allowance, sum(array.nbytes for array in arrays.values())
        self._arrays: dict[str, np.ndarray] | None = None
        if _reserve(self.bytes, allowance):
            self._arrays = {name: np.require(array, requirements=["C", "W"]) for name, array in arrays.items()}
            weakref.finalize(self, _reserve, -self.bytes, sys.maxsize)
            return
        self._places, self._size = {}, 0
        for name, array in arrays.items():
            self._places[name] = array.shape, array.dtype, self._size
            self._size += _rounded(array.nbytes, ALIGNMENT)
        try:
            self._file = _File.shared()
            self._start = self._file.append(list(arrays.values()))
        except OSError as error:
            raise RunError(
                f"Cannot keep the coded rows in {_folder() or tempfile.gettempdir()}: {error.strerror}. "
                "Point TMPDIR, or Dask's temporary-directory, at a disk with more room."
            ) from error
        weakref.finalize(self, self._file.release, self._start, self._size)

    def load(self) -> dict[str, np.ndarray]:
        """Return the arrays. Spilled ones are mapped for as long as they are in use, and must not outlive `self`."""
        if self._arrays is not None:
            return self._arrays
        mapped = mmap.mmap(self._file.handle.fileno(), self._size, access=mmap.ACCESS_COPY, offset=self._start)
        return {name: np.ndarray(shape, dtype, mapped, at) for name, (shape, dtype, at) in self._places.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        spilled = self._arrays is None
        return Kept, ({name: array.copy() if spilled else array for name, array in self.load().items()}, self.allowance)

    def __sizeof__(self) -> int:
        return self.bytes if self._arrays is not None else self.bytes // DISK_WEIGHT


def _reserve(size: int, allowance: int) -> bool:
    global _in_memory
    with _lock:
        fits = size == 0 or _in_memory + size <= allowance
        _in_memory += size * fits
    return fits


class _File:
    """One file for each process. It has no name, so no rows stay on the disk however the process ends."""

    def __init__(self) -> None:
        self.handle, self.end, self.process = tempfile.TemporaryFile(dir=_folder(), buffering=0), 0, os.getpid()  # noqa: SIM115
        weakref.finalize(self, self.handle.close)

    @classmethod
    def shared(cls) -> _File:
        global _file
        with _lock:
            if (file := _file() if _file else None) is None or file.process != os.getpid():
                _file = weakref.ref(file := cls())
        return file

    def append(self, arrays: list[np.ndarray]) -> int:
        """Write the arrays, each aligned, and return where the first begins."""
        size = sum(_rounded(array.nbytes, ALIGNMENT) for array in arrays)
        with _lock:
            start = at = self.end
            self.end += _rounded(size, mmap.ALLOCATIONGRANULARITY)
            self.handle.truncate(self.end)
        for array in arrays:
            content, done = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, 0
            while done < array.nbytes:
                done += os.pwrite(self.handle.fileno(), content[done:], at + done)
            at += _rounded(array.nbytes, ALIGNMENT)
        return start

    def release(self, start: int, size: int) -> None:
        """Give a stretch back to the file system, where that can be done. Otherwise it goes with the whole file."""
        with suppress(AttributeError, OSError, ValueError), mmap.mmap(self.handle.fileno(), size, offset=start) as part:
            if self.process == os.getpid():
                part.madvise(mmap.MADV_REMOVE)


def _folder() -> str | None:
    """Return the folder of the Dask worker that runs in this process, if there is one."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker().local_directory
    return sys.modules["dask"].config.get("temporary-directory", None) if "dask" in sys.modules else None


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
