"""Write columns that follow from each input row's linear predictor, in the input's order and hive folders."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.outputs import PartWriter
from samplegd.data.parquet import FilePartition
from samplegd.data.schema import LEVELS
from samplegd.data.source import Chunk, Source, coalesce
from samplegd.design.coder import Novelties
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner

ORIGIN = pa.schema([("source_file", LEVELS), ("source_row", pa.int64())])
GROUP_VALUES, GROUP_TEXT = 2_000_000, 32 << 20  # the values, and bytes of repeated text, in a row group that is written


@dataclass(frozen=True)
class RowOutput:
    """What to write for each row. `source_file` and `source_row` are added to it."""

    predictor: LinearPredictor
    reads: pa.Schema
    writes: pa.Schema  # those of its columns that `compute` does not give are copied from the input
    compute: Callable[[np.ndarray], dict[str, pa.Array]]  # columns by name, from what `Evaluator.eta` gives
    rows: Rows | None = None  # to write only those that it selects


@dataclass(frozen=True)
class Written:
    """The parts that were written, and counts of their rows."""

    parts: list[str]
    rows: int
    novelties: Novelties
    nulls: Counter[str]  # by computed column


def write_rows(source: Source, runner: Runner, parts: PartWriter, output: RowOutput, what: str) -> Written:
    """Write one part for each partition and hive folder. `what` names the pass in the progress display."""
    tasks, indices = [], count()
    for partition in source.partitions:
        runs = groupby(partition.pieces, lambda piece: piece.file.hive_folder)
        tasks.append([(next(indices), folder, replace(partition, pieces=tuple(pieces))) for folder, pieces in runs])
    return runner.fetch(runner.fold(partial(_write, parts, output), tasks, _merge, what))


def _write(parts: PartWriter, output: RowOutput, task: list[tuple[int, str, FilePartition]]) -> Written:
    """Write a part for each index, hive folder and rows in `task`."""
    evaluator, schema = Evaluator(output.predictor), pa.schema([*output.writes, *ORIGIN])
    sizes, nulls = [], Counter[str]()

    def computed(partition: FilePartition) -> Iterator[Chunk]:
        for chunk in partition.chunks(output.reads):
            if output.rows:
                chunk = output.rows.select(chunk, output.predictor.design, Counter())
            with np.errstate(all="ignore"):
                new = output.compute(evaluator.eta(chunk))
            arrays = [new[name] if name in new else chunk.batch.column(name) for name in output.writes.names]
            nulls.update({name: array.null_count for name, array in new.items()})
            sizes.append(len(chunk))
            yield Chunk(pa.record_batch([*arrays, *_origins(chunk)], schema.names), chunk.ids)
            del chunk  # it may be a view of a whole row group, and the next one is about to be decoded

    # Computed numbers neither repeat nor compress, so trying either only costs time.
    coded = [field.name for field in schema if not pa.types.is_floating(field.type) and field.name != "source_row"]
    settings: dict[str, Any] = {"use_dictionary": coded, "column_encoding": {"source_row": "DELTA_BINARY_PACKED"}}
    names = []
    for index, folder, partition in task:
        chunks = coalesce(computed(partition), GROUP_VALUES // len(schema))
        groups = (group for chunk in chunks for group in _row_groups(chunk.batch, schema))
        names.append(parts.write(index, folder, schema, groups, **settings))
    return Written(names, sum(sizes), evaluator.novelties, nulls)


def _origins(chunk: Chunk) -> list[pa.Array]:
    """Return the columns of `ORIGIN`."""
    ranges, rows = chunk.origins()
    files, codes = np.unique([each.file for each in chunk.ranges], return_inverse=True)
    return [pa.DictionaryArray.from_arrays(codes.astype(np.int32)[ranges], files.tolist(), safe=False), pa.array(rows)]


def _row_groups(batch: pa.RecordBatch, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Cast `batch` to `schema`, in slices if the text that it holds as dictionaries would be too large as a whole."""
    coded = [array for array, field in zip(batch.columns, schema, strict=True) if array.type == LEVELS != field.type]
    step = max(len(batch), 1) // (1 + sum(map(text_bytes, coded)) // GROUP_TEXT) + 1
    for start in range(0, max(len(batch), 1), step):
        yield pa.RecordBatch.from_arrays(batch.slice(start, step).columns, schema=schema)


def text_bytes(array: pa.DictionaryArray) -> int:
    """Return the size of the text, were each row to hold its own copy."""
    return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()


def _merge(parts: list[Written]) -> Written:
    return Written(
        [name for part in parts for name in part.parts],
        sum(part.rows for part in parts),
        sum((part.novelties for part in parts), Counter()),
        sum((part.nulls for part in parts), Counter()),
    )
