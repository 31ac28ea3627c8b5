"""Reusable working memory for the loop over blocks."""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike

LARGEST = 64 << 20
LINE = 64  # of the cache; vector loads that straddle two are slower
_held = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """An uninitialised array that is valid until this thread asks for `name` again.

    Dask workers return freed memory to the system at once, so a new array for each block would be paid for in page
    faults every time.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > LARGEST:
        return np.empty(shape, dtype)
    buffer = vars(_held).get(name)
    if buffer is None or buffer.size < size:
        spare = np.empty(size + LINE, np.uint8)
        buffer = vars(_held)[name] = spare[-spare.ctypes.data % LINE :]
    return buffer[:size].view(dtype).reshape(shape)
