"""Write some columns for each input row, in the input's order and hive folders."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.outputs import PartWriter
from samplegd.data.parquet import FilePartition
from samplegd.data.schema import LEVELS
from samplegd.data.source import Chunk, Source, coalesce
from samplegd.engine.runner import Runner

ORIGIN = pa.schema([("source_file", LEVELS), ("source_row", pa.int64())])
GROUP_VALUES = 2_000_000  # in each row group that is written

Maker = Callable[[Chunk], tuple[Chunk, list[pa.Array]]]
"""The rows of a chunk to write, and their columns."""


@dataclass(frozen=True)
class Written:
    parts: list[str]
    counts: Counter[str]
    rows: int


def write_rows(
    source: Source, runner: Runner, parts: PartWriter, reads: pa.Schema, writes: pa.Schema,
    start: Callable[[Counter[str]], Maker], what: str,
) -> Written:  # fmt: skip
    """`start(counts)` gives a task its own `Maker`, which may count things."""
    tasks, index = [], 0
    for partition in source.partitions:
        runs = groupby(partition.pieces, lambda piece: piece.file.hive_folder)
        folders = [(folder, replace(partition, pieces=tuple(pieces))) for folder, pieces in runs]
        tasks.append(_Task(index, folders))
        index += len(folders)
    return runner.fetch(runner.fold(partial(_write, parts, reads, writes, start), tasks, _merge, what))


@dataclass(frozen=True)
class _Task:
    index: int
    folders: Sequence[tuple[str, FilePartition]]


def _write(
    parts: PartWriter, reads: pa.Schema, writes: pa.Schema, start: Callable[[Counter[str]], Maker], task: _Task
) -> Written:
    counts: Counter[str] = Counter()
    make, schema, sizes = start(counts), pa.schema([*writes, *ORIGIN]), []

    def made(partition: FilePartition) -> Iterator[Chunk]:
        for chunk in partition.chunks(reads):
            chunk, arrays = make(chunk)
            spans, rows = chunk.origins()
            names, codes = np.unique([span.file for span in chunk.ranges], return_inverse=True)
            files = pa.DictionaryArray.from_arrays(codes.astype(np.int32)[spans], names.tolist(), safe=False)
            sizes.append(len(chunk))
            yield Chunk(pa.RecordBatch.from_arrays([*arrays, files, pa.array(rows)], schema=schema), chunk.ids)
            del chunk  # it may be a view of a whole row group, and the next one is about to be decoded

    # Computed numbers neither repeat nor compress, so trying either only costs time.
    coded = [field.name for field in schema if not pa.types.is_floating(field.type) and field.name != "source_row"]
    settings: dict[str, Any] = {"use_dictionary": coded, "column_encoding": {"source_row": "DELTA_BINARY_PACKED"}}
    names = []
    for index, (folder, partition) in enumerate(task.folders, task.index):
        groups = (chunk.batch for chunk in coalesce(made(partition), GROUP_VALUES // len(schema)))
        names.append(parts.write(index, folder, schema, groups, **settings))
    return Written(names, counts, sum(sizes))


def _merge(parts: list[Written]) -> Written:
    names = [name for part in parts for name in part.parts]
    return Written(names, sum((part.counts for part in parts), Counter()), sum(part.rows for part in parts))
