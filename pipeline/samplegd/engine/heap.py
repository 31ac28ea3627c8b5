"""Spare a thread on a Dask worker the page faults of its temporary buffers."""

import numpy as np

HEAP_ROOM, HEAP_PIECE = 32 << 20, 120 << 10  # a larger piece would be mapped, and not come from the heap


def heap_room() -> np.ndarray:
    """Return a buffer above a free stretch of this thread's heap. While it lives, temporary buffers reuse the stretch.

    Dask's nanny has glibc map each large buffer anew, and return the top of the heap at once. The page faults would add
    half to a pass. Free memory below a live buffer is neither returned nor mapped, and no setting need change.
    """
    return [np.empty(HEAP_PIECE, np.uint8) for _ in range(HEAP_ROOM // HEAP_PIECE)][-1]
