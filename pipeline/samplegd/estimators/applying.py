"""Apply a fit to new rows: at once for memory and paths, and lazily for Dask collections."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.frames import Frame, FramePartition, is_dask, known_lengths, lazy_partitions
from samplegd.data.opening import open_source
from samplegd.data.schema import find
from samplegd.data.source import Partition
from samplegd.engine.runner import Runner
from samplegd.estimators.inputs import runner_for
from samplegd.model import Predictor, etas
from samplegd.options import Options

Finish = Callable[[np.ndarray], np.ndarray]
"""From linear predictors of shape (outputs, n) to what is returned, whose first axis is the rows."""


def applied(predictor: Predictor, data: Any, finish: Finish, options: Options) -> Any:
    """`data` is a path or a `Frame`."""
    if isinstance(data, Frame) and is_dask(data.features):
        return _lazily(predictor, data, finish)
    return gathered(predictor, data, finish, options, {})[0]


def gathered(
    predictor: Predictor, data: Any, finish: Finish, options: Options, extras: Mapping[str, str]
) -> tuple[np.ndarray, pa.Table]:
    """Each row's result, and its `extras`: columns, by the argument that named them. All come to this process."""
    runner: Runner = runner_for(data.features if isinstance(data, Frame) else data)
    source = open_source(data, options, runner)
    names = list(dict.fromkeys(find(source.columns, name, argument).name for argument, name in extras.items()))
    task = partial(_gather, predictor, predictor.schema(source, []), source.schema(names), finish)
    return runner.fetch(runner.fold(task, source.partitions, _joined, "predict"))


def _gather(
    predictor: Predictor, reads: pa.Schema, extras: pa.Schema, finish: Finish, partition: Partition
) -> tuple[np.ndarray, pa.Table]:
    batches = [chunk.batch for chunk in partition.chunks(extras)] if len(extras) else []
    return finish(etas(predictor, reads, partition)), pa.Table.from_batches(batches, extras)


def _joined(parts: list[tuple[np.ndarray, pa.Table]]) -> tuple[np.ndarray, pa.Table]:
    results, tables = zip(*parts, strict=True)
    return np.concatenate(results), pa.concat_tables(tables)


def _lazily(predictor: Predictor, frame: Frame, finish: Finish) -> Any:
    import dask.array as da
    from dask.delayed import delayed

    nothing = finish(np.empty((len(predictor.linear.intercept), 0)))
    partitions = lazy_partitions(frame, optimise=False)
    lengths = known_lengths(frame.features) or [np.nan] * len(partitions)
    shared = delayed(partial(_one, predictor, finish, nothing))
    blocks = [
        da.from_delayed(shared(partition), (rows, *nothing.shape[1:]), meta=nothing)
        for partition, rows in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(blocks)


def _one(predictor: Predictor, finish: Finish, nothing: np.ndarray, partition: FramePartition) -> np.ndarray:
    if not partition.rows:  # the types of an empty partition mean nothing
        return nothing
    return finish(etas(predictor, predictor.schema(partition.source(), []), partition))
