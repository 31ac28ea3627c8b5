"""Find the levels of the factors and of the clusters, and read the training rows with their codes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.source import Partition
from samplegd.design.encoding import Encoder, Encoding
from samplegd.design.level_index import LevelIndex, distinct, in_order, level_type, spelled_levels
from samplegd.errors import InputError, RunError
from samplegd.formula.syntax import Grouped
from samplegd.glm.block import Block
from samplegd.scan.statistic import Reduction, sweep
from samplegd.survey.study import Study

MOST_LEVELS = 50_000_000  # of one factor
WAITING_CHUNKS = 32  # whose levels are made distinct together


def find_levels(study: Study, groupings: Sequence[Grouped]) -> list[pa.Table]:
    """Return each grouping's levels in order, from one pass over its columns. Rows that are held out count too."""
    source, runner = study.source, study.runner
    tested = [test.column for test in source.filter.tests()] if source.filter else []
    schema = source.schema([*(name for each in groupings for name in each.columns), *tested])
    statistic = Reduction(partial(_levels_in, groupings), partial(_merged, groupings, schema), WAITING_CHUNKS)
    found = sweep(statistic, runner, source.partitions, partial(_batches, schema, source.filter), "levels")
    return runner.fetch(runner.submit(_sorted, found))


def _batches(schema: pa.Schema, test: Any, partition: Partition) -> Iterator[pa.RecordBatch]:
    for chunk in partition.chunks(schema):
        yield chunk.batch if test is None else chunk.where(test.mask(chunk.batch)).batch


def _levels_in(groupings: Sequence[Grouped], batch: pa.RecordBatch) -> list[pa.Table]:
    return [pa.table({name: spelled_levels(batch.column(name), name) for name in each.columns}) for each in groupings]


def _merged(groupings: Sequence[Grouped], schema: pa.Schema, parts: Sequence[list[pa.Table]]) -> list[pa.Table]:
    merged = []
    for k, each in enumerate(groupings):
        empty = pa.schema([(name, level_type(schema.field(name).type)) for name in each.columns]).empty_table()
        merged.append(distinct([part[k] for part in parts] or [empty]))
        if len(merged[-1]) > MOST_LEVELS:
            raise InputError(f"{each.name!r} has over {MOST_LEVELS:,} levels, which is the limit.")
    return merged


def _sorted(levels: list[pa.Table]) -> list[pa.Table]:
    return list(map(in_order, levels))


@dataclass(frozen=True)
class CodedReader:
    """Yields a partition's training rows as blocks, each with its (groupings, n) places among the `levels`."""

    encoding: Encoding
    levels: Sequence[pa.Table]

    @classmethod
    def of(cls, study: Study, levels: Sequence[pa.Table]) -> CodedReader:
        schema = study.encoding.schema
        more = study.source.schema(name for own in levels for name in own.column_names if name not in schema.names)
        return cls(replace(study.encoding, schema=pa.schema([*schema, *more])), levels)

    def __getstate__(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "levels": self.levels}

    @cached_property
    def _indexes(self) -> list[LevelIndex]:
        return list(map(LevelIndex, self.levels))

    def __call__(self, partition: Partition, split: bool = False) -> Iterator[tuple[Block, np.ndarray]]:
        encoding, encoder = self.encoding, Encoder(self.encoding, grow=False)
        for chunk in partition.chunks(encoding.schema):
            if len(chunk := encoding.rows.select(chunk, encoding.design, Counter())):
                codes, start = np.array([index.places(chunk.batch) for index in self._indexes]), 0
                if codes.min() < 0:
                    raise RunError(f"The rows of {chunk.file_of(0)} changed during the run. Run the job again.")
                for block in encoder.encode(chunk, split=split):
                    yield block, np.ascontiguousarray(codes[:, start : start + len(block)])
                    start += len(block)
            del chunk  # it may be a view of a whole row group, and the next one is about to be decoded
