"""dask-ml's exact SVD of a tall matrix in blocks: a graph that is built once for each shape, and a task that runs it.

dask-ml's `PCA` class takes its scheduler only from Dask's global settings. `TruncatedSVD` builds the same decomposition
and lets us say where it runs. The graph takes several times as long to build as to run, and a worker that runs it
needs no dask-ml.
"""

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

_BUILDING = threading.Lock()  # Dask swaps the warning filters as it builds a graph, and threads restore them wrongly
_blocks: ContextVar[Sequence[np.ndarray]] = ContextVar("blocks")  # of the matrix that this thread is decomposing


class SvdGraph(NamedTuple):
    """A Dask graph, and the keys of the singular values and the axes."""

    tasks: dict[Any, Any]
    outputs: list[Any]


@lru_cache(maxsize=16)
def svd_graph(blocks: int, shape: tuple[int, int]) -> SvdGraph:
    """Return the graph for a stack of so many `blocks`, each of this `shape`."""
    with _BUILDING:
        import dask
        import dask.array as da
        from dask_ml.decomposition import TruncatedSVD

        inputs = [da.from_delayed(dask.delayed(_block)(place), shape, float) for place in range(blocks)]
        fitted = TruncatedSVD(shape[1] - 1, algorithm="tsqr", compute=False).fit(da.concatenate(inputs))
        outputs = [each.to_delayed().item() for each in (fitted.singular_values_, fitted.components_)]
    return SvdGraph({key: task for each in outputs for key, task in each.dask.items()}, [each.key for each in outputs])


def _block(place: int) -> np.ndarray:
    """Dask renames keys as it fuses tasks, so a block cannot be put into the graph afterwards."""
    return _blocks.get()[place]


def svd(graph: SvdGraph, blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values and the axes of the stacked `blocks`.

    The steps are too small to hand out one by one. dask-ml leaves out the last axis, which is orthogonal to the others.
    """
    import dask

    with _blocks.set(blocks):
        singular, axes = dask.get(*graph)
    freest = np.argmin((axes**2).sum(axis=0))  # the feature that lies most outside those axes
    last = (np.arange(axes.shape[1]) == freest) - axes[:, freest] @ axes
    last /= np.linalg.norm(last)
    return np.append(singular, np.linalg.norm(np.vstack(blocks) @ last)), np.vstack([axes, last])
