"""A small weighted sample of real rows that keeps the data's means and variances."""

import time
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.outputs import PartWriter
from samplegd.data.schema import LEVELS
from samplegd.engine.runner import Handle, Runner
from samplegd.options import Options, SamplingOptions
from samplegd.result import Inline, Omissible, Record, Result, Unrecorded
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.pca import PcaSummary
from samplegd.sampling.selection import Sample
from samplegd.survey.study import Cost, DataSummary
from samplegd.workflows import views
from samplegd.workflows.studying import MATCH_ALONE, study

WEIGHT = "sample_weight"
GROUP_BYTES = 32 << 20


@dataclass(frozen=True)
class Sampled(Result):
    """The result of `sample`."""

    table: Unrecorded[Handle]  # of the picked rows, with all their columns
    data: Inline[DataSummary]
    sample_rows: int
    moment_error: float
    matched: str
    pca: PcaSummary
    views: Record
    cost: Inline[Cost]
    parts: Omissible[list[str]] = None


def sample(data: Any, options: Options, runner: Runner, parts: PartWriter | None = None) -> Sampled:
    """Pick a weighted sample of `data`. With `parts`, the worker that picks the rows writes them there."""
    began, studied = time.perf_counter(), study(data, options, runner, candidates=True, all_columns=True)
    components = studied.components(options.part(SamplingOptions), levels=False)
    picked = studied.sample(components, studied.sample_size, MATCH_ALONE)
    wanted = set(studied.encoding.schema.names) - {WEIGHT, *options.exclude}
    columns = [name for name in studied.source.columns if name in wanted]
    table, summary = studied.with_candidates(_table, picked, columns), runner.submit(attrgetter("summary"), picked)
    written = [runner.fetch(runner.submit(_write, parts, table))] if parts else None
    summary, seen = runner.fetch(summary), views.of_sample(studied, components, picked)
    cost = replace(studied.cost, seconds=time.perf_counter() - began)
    rows, error, matched = summary.rows, summary.moment_error, summary.matched
    return Sampled(table, studied.summary, rows, error, matched, components.summary, seen, cost, written)


def _table(candidates: Candidates, picked: Sample, columns: list[str]) -> pa.Table:
    return candidates.table.select(columns).take(picked.rows).append_column(WEIGHT, [picked.block.weights])


def _write(parts: PartWriter, table: pa.Table) -> str:
    """Levels become text a row group at a time, since they can be long."""
    table, schema = table.combine_chunks(), as_text(table.schema)
    levels = [column.chunk(0).dictionary for column in table.columns if column.type == LEVELS]
    longest = sum(pc.max(pc.binary_length(values)).as_py() or 0 for values in levels)
    groups = table.to_batches(max(GROUP_BYTES // (longest + 1), 1))
    return parts.write(0, "", schema, (group.cast(schema) for group in groups))


def as_text(schema: pa.Schema) -> pa.Schema:
    """Return `schema` with plain text in place of the dictionaries that levels are read as."""
    return pa.schema([field.with_type(pa.string()) if field.type == LEVELS else field for field in schema])
