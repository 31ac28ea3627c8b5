"""Apply a fit to new rows: at once for memory and paths, and lazily for Dask collections."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.frames import Frame, FramePartition, is_dask, known_lengths, lazy_partitions
from samplegd.data.opening import open_source
from samplegd.data.schema import find
from samplegd.data.source import Partition
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.engine.runner import Runner
from samplegd.estimators.inputs import runner_for
from samplegd.model import warn_of_unseen
from samplegd.options import Options

Finish = Callable[[np.ndarray], np.ndarray]
"""From linear predictors of shape (outputs, n) to what is returned, whose first axis is the rows."""
Part = tuple[np.ndarray, pa.Table, Counter[str]]
"""Some rows' results, their extra columns, and the counts of their unseen levels."""


def applied(predictor: LinearPredictor, data: Any, finish: Finish, options: Options) -> Any:
    """`data` is a path or a `Frame`."""
    if isinstance(data, Frame) and is_dask(data.features):
        return _lazily(predictor, data, finish)
    return gathered(predictor, data, finish, options, {})[0]


def gathered(
    predictor: LinearPredictor, data: Any, finish: Finish, options: Options, extras: Mapping[str, str]
) -> tuple[np.ndarray, pa.Table]:
    """Each row's result, and its `extras`: columns, by the argument that named them. All come to this process."""
    runner: Runner = runner_for(data.features if isinstance(data, Frame) else data)
    source = open_source(data, options, runner)
    names = list(dict.fromkeys(find(source.columns, name, argument).name for argument, name in extras.items()))
    task = partial(_gather, predictor, predictor.schema(source), source.schema(names), finish)
    results, table, unseen = runner.fetch(runner.fold(task, source.partitions, _joined, "predict"))
    warn_of_unseen(unseen)
    return results, table


def _gather(
    predictor: LinearPredictor, reads: pa.Schema, extras: pa.Schema, finish: Finish, partition: Partition
) -> Part:
    batches, evaluator = (
        [chunk.batch for chunk in partition.chunks(extras)] if len(extras) else [],
        Evaluator(predictor),
    )
    return finish(evaluator.eta_of([partition], reads)), pa.Table.from_batches(batches, extras), evaluator.unseen


def _joined(parts: list[Part]) -> Part:
    results, tables, unseen = zip(*parts, strict=True)
    return np.concatenate(results), pa.concat_tables(tables), sum(unseen, Counter())


def _lazily(predictor: LinearPredictor, frame: Frame, finish: Finish) -> Any:
    import dask.array as da
    from dask.delayed import delayed

    nothing = finish(np.empty((len(predictor.intercept), 0)))
    partitions = lazy_partitions(frame, optimise=False)
    lengths = known_lengths(frame.features) or [np.nan] * len(partitions)
    shared = delayed(partial(_one, predictor, finish, nothing))
    blocks = [
        da.from_delayed(shared(partition), (rows, *nothing.shape[1:]), meta=nothing)
        for partition, rows in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(blocks)


def _one(predictor: LinearPredictor, finish: Finish, nothing: np.ndarray, partition: FramePartition) -> np.ndarray:
    if not partition.rows:  # the types of an empty partition mean nothing
        return nothing
    evaluator = Evaluator(predictor)
    eta = evaluator.eta_of([partition], predictor.schema(partition.source()))
    warn_of_unseen(evaluator.unseen)
    return finish(eta)
