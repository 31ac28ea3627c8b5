"""A small weighted sample of real rows that keeps the data's means and variances."""

import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.outputs import PartWriter
from samplegd.data.schema import LEVELS
from samplegd.engine.runner import Handle, Runner
from samplegd.options import Options
from samplegd.sampling.selection import Sample
from samplegd.survey.study import study
from samplegd.survey.sweep import Survey
from samplegd.workflows import views
from samplegd.workflows.train import MATCH_ALONE

WEIGHT = "sample_weight"
GROUP_BYTES = 32 << 20


def sample_rows(data: Any, options: Options, runner: Runner) -> tuple[Handle, dict[str, Any]]:
    """A handle to the rows as an Arrow table, with all their columns, and the record."""
    began = time.perf_counter()
    studied = study(data, options, runner, sample=True, pilot=False, carry=True)
    components = studied.components(options, levels=False)
    picked = studied.sample(components, studied.sample_size, MATCH_ALONE)
    order = [name for name in studied.source.columns if name in studied.encoding.schema.names and name != WEIGHT]
    table = runner.submit(_table, studied.survey, picked, [name for name in order if name not in options.exclude])
    about = runner.fetch(runner.submit(Sample.record, picked))
    record = {"sample_rows": about["rows"], "moment_error": about["moment_error"], "matched": about["matched"]}
    record["views"] = views.of_sample(studied, components, picked)
    return table, studied.record() | record | {"pca": components.record(), "seconds": time.perf_counter() - began}


def sample(data: Any, options: Options, runner: Runner, parts: PartWriter) -> dict[str, Any]:
    table, record = sample_rows(data, options, runner)
    return record | {"parts": [runner.fetch(runner.submit(_write, parts, table))]}


def _table(found: Survey, picked: Sample, columns: list[str]) -> pa.Table:
    return found.caught.table.select(columns).take(picked.rows).append_column(WEIGHT, [picked.block.weights])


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
