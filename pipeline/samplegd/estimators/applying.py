"""Apply a fit to new rows: at once for memory and paths, and lazily for Dask collections."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.frames import Frame, FramePartition, is_dask, known_lengths, lazy_partitions
from samplegd.data.opening import open_source
from samplegd.data.outputs.folder import StorageOptions
from samplegd.data.schema import find
from samplegd.data.source import Partition
from samplegd.design.coder import Novelties
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.estimators.inputs import runner_for
from samplegd.model import warn_of
from samplegd.options import Options

Finish = Callable[[np.ndarray], np.ndarray]
"""From linear predictors of shape (outputs, n) to what is returned, whose first axis is the rows."""
Collected = tuple[np.ndarray, pa.Table, Novelties]
"""Some rows' results, their extra columns, and the counts of their novelties."""


def apply(predictor: LinearPredictor, data: Any, finish: Finish, storage: StorageOptions) -> Any:
    """Return `finish` of the linear predictor for a path or a `Frame`: a Dask array if the frame is Dask's."""
    if not (isinstance(data, Frame) and is_dask(data.features)):
        return collect(predictor, data, finish, storage, {})[0]
    import dask.array as da
    from dask.delayed import delayed

    empty = finish(np.empty((predictor.height, 0)))
    partitions = lazy_partitions(data, optimise=False)
    lengths = known_lengths(data.features) or [np.nan] * len(partitions)
    task = delayed(partial(_apply_partition, predictor, finish, empty))
    shapes = [(rows, *empty.shape[1:]) for rows in lengths]
    return da.concatenate([da.from_delayed(task(p), s, meta=empty) for p, s in zip(partitions, shapes, strict=True)])


def _apply_partition(predictor: LinearPredictor, finish: Finish, empty: np.ndarray, part: FramePartition) -> np.ndarray:
    if not part.rows:  # the types of an empty partition mean nothing
        return empty
    evaluator = Evaluator(predictor)
    eta = evaluator.eta_of([part], predictor.schema(part.source()))
    warn_of(evaluator.novelties)
    return finish(eta)


def collect(
    predictor: LinearPredictor, data: Any, finish: Finish, storage: StorageOptions, extras: Mapping[str, str]
) -> tuple[np.ndarray, pa.Table]:
    """Bring each row's result to this process, with the columns in `extras`, each with the argument that named it."""
    runner = runner_for(data.features if isinstance(data, Frame) else data)
    source = open_source(data, Options(storage_options=storage), runner)  # the training filters do not apply
    names = [find(source.columns, name, argument).name for name, argument in extras.items()]
    task = partial(_collect_partition, predictor, predictor.schema(source), source.schema(names), finish)
    results, table, novelties = runner.fetch(runner.fold(task, source.partitions, _merge, "predict"))
    warn_of(novelties)
    return results, table


def _collect_partition(
    predictor: LinearPredictor, reads: pa.Schema, extras: pa.Schema, finish: Finish, partition: Partition
) -> Collected:
    evaluator = Evaluator(predictor)
    batches = [chunk.batch for chunk in partition.chunks(extras)] if len(extras) else []
    return finish(evaluator.eta_of([partition], reads)), pa.Table.from_batches(batches, extras), evaluator.novelties


def _merge(parts: list[Collected]) -> Collected:
    results, tables, novelties = zip(*parts, strict=True)
    return np.concatenate(results), pa.concat_tables(tables), sum(novelties, Counter())
