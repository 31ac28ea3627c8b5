"""Apply a model to Parquet."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.opening import open_source
from samplegd.data.outputs import PartWriter
from samplegd.data.schema import find
from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.coder import rows_with
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.glm.families import Family
from samplegd.model import Model
from samplegd.options import ColumnOptions, Options, SplitOptions
from samplegd.result import Result
from samplegd.workflows.rowwise import ORIGIN, RowOutput, text_bytes, write_rows

PEEK_ROWS, LONG_TEXT = 1000, 100  # text is long if that many first rows average this many bytes


@dataclass(frozen=True)
class Predictions(Result):
    """What `predict` wrote."""

    rows: int
    columns: list[str]
    family: str
    positive: str | None  # the class whose probability is the prediction, for a binomial
    unseen_levels: dict[str, int]  # by column, the rows that got its average effect
    empty_cells: dict[str, int]  # by interaction, the rows with a combination of levels that training never saw
    beyond_range: dict[str, int]  # by spline, the rows that got its end value
    rate: bool  # every row was given an exposure of 1
    without_prediction: int  # rows whose missing values leave them with none
    files_read: int
    seconds: float
    parts: list[str]


def predict(
    model: Model, data: Any, runner: Runner, parts: PartWriter, keep: Sequence[str] = (), interval: bool = False,
    rate: bool = False, filter: Sequence[str] = (),
) -> Predictions:  # fmt: skip
    """Write the prediction for each row that passes the `filter`, after a copy of the input columns named in `keep`.

    An `interval` is the mean's, at 95%. A `rate` is for an exposure of 1, and needs no column of exposures.
    """
    began, predictor, ends = time.perf_counter(), model.predictor, None
    if rate and not predictor.exposure:
        raise InputError("--rate needs a model that was fitted with --exposure. This one's predictions need none.")
    predictor = predictor.with_constants(None, 1.0 if rate else None)
    if interval:
        predictor, ends = model.intervals(predictor)
    source = open_source(data, Options(filter=tuple(filter)), runner)
    compute = partial(_computed, model.family, model.classes, model.labels, ends)
    outputs = pa.record_batch(compute(np.ones((predictor.height, 1)))).schema
    copied = _copied(source, keep, {*outputs.names, *ORIGIN.names})
    rows = Rows(ColumnOptions(), SplitOptions(), filter=source.filter) if source.filter else None
    reads = predictor.schema(source, [*copied, *(rows.inputs if rows else ())], _long_text(source, copied, runner))
    writes = pa.schema([*source.schema(copied), *outputs])
    output = RowOutput(predictor, reads, writes, compute, rows)
    written = write_rows(source, runner, parts, output, "predict")
    return Predictions(
        rows=written.rows,
        columns=[*writes.names, *ORIGIN.names],
        family=model.family.name,
        positive=model.classes[-1] if model.classes and model.family.outputs == 1 else None,
        unseen_levels=rows_with("unseen", written.novelties),
        empty_cells=rows_with("empty", written.novelties),
        beyond_range=rows_with("beyond", written.novelties),
        rate=rate,
        without_prediction=written.nulls["prediction"],
        files_read=source.files,
        seconds=time.perf_counter() - began,
        parts=written.parts,
    )


def _copied(source: Source, keep: Sequence[str], taken: set[str]) -> list[str]:
    """Return the columns to copy. The keys of hive folders come back with the folders."""
    for name in keep:
        find(source.columns, name, "--keep")
    in_folders = {key for partition in source.partitions for piece in partition.pieces for key in piece.file.inner_keys}
    if clash := sorted(taken & {*keep, *in_folders}):
        raise InputError(f"The output has its own column {clash[0]!r}, so --keep or a hive key cannot bring another.")
    return [name for name in dict.fromkeys(keep) if name not in in_folders]


def _long_text(source: Source, names: list[str], runner: Runner) -> list[str]:
    """Return the columns whose first rows hold long text, which is best read as dictionaries. Short ids are not."""
    text = [name for name in names if source.columns[name].kind == "text"]
    return text and runner.fetch(runner.submit(_peek_at_text, source.schema(text, text), source.partitions[0]))


def _peek_at_text(schema: pa.Schema, partition: Partition) -> list[str]:
    batch = next(partition.chunks(schema, PEEK_ROWS), Chunk.empty(schema)).batch
    return [name for name in schema.names if text_bytes(batch.column(name)) > LONG_TEXT * len(batch)]


def _computed(
    family: Family, classes: tuple[str, ...], labels: pa.Array, ends: Callable[[np.ndarray], np.ndarray] | None,
    eta: np.ndarray,
) -> dict[str, pa.Array]:  # fmt: skip
    """Return the prediction, a classifier's label, and a multinomial's probabilities, of which it predicts the top.

    `ends` gives the mean and its interval, where that is wanted.
    """
    means, interval = np.split(ends(eta), [1]) if ends else (family.mean(eta), ())
    unknown = np.isnan(means[0])
    mask = unknown if unknown.any() else None
    columns = {"prediction": pa.array(means.max(axis=0), mask=mask)}
    columns |= {name: pa.array(end, from_pandas=True) for name, end in zip(("lower", "upper"), interval, strict=False)}
    if classes:
        best = means.argmax(axis=0) if len(means) > 1 else (means[0] > 0.5).view(np.int8)
        columns["label"] = labels.take(pa.array(best, mask=mask))
    if len(means) > 1:
        columns |= {f"probability_{c}": pa.array(row, mask=mask) for c, row in zip(classes, means, strict=True)}
    return columns
