"""Apply a model to Parquet."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.opening import open_source
from samplegd.data.outputs import PartWriter
from samplegd.data.schema import find
from samplegd.data.source import Chunk, Source
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.options import Options
from samplegd.workflows.rowwise import ORIGIN, Maker, write_rows

UNPREDICTED = ""  # counted beside the columns' unseen levels; no feature is named so in a message


def predict(model: Model, data: Any, runner: Runner, parts: PartWriter, keep: Sequence[str] = ()) -> dict[str, Any]:
    began = time.perf_counter()
    source = open_source(data, Options(), runner)
    outputs = _outputs(model)
    kept = _kept(source, keep, {*outputs.names, *ORIGIN.names})
    reads, writes = model.schema(source, kept), pa.schema([*source.schema(kept), *outputs])
    written = write_rows(source, runner, parts, reads, writes, partial(_start, model, kept), "predict")
    unpredicted = written.counts.pop(UNPREDICTED, 0)
    return {
        "rows": written.rows,
        "columns": [*writes.names, *ORIGIN.names],
        "family": model.family.name,
        "positive": model.classes[-1] if model.classes and model.family.outputs == 1 else None,
        "unseen_levels": dict(written.counts),
        "without_prediction": unpredicted,
        "files_read": source.files,
        "seconds": time.perf_counter() - began,
        "parts": written.parts,
    }


def _outputs(model: Model) -> pa.Schema:
    fields = [("prediction", pa.float64())]
    fields += [("label", model.labels.type)] if model.classes else []
    fields += [(f"probability_{label}", pa.float64()) for label in model.classes if model.family.outputs > 1]
    return pa.schema(fields)


def _kept(source: Source, keep: Sequence[str], taken: set[str]) -> list[str]:
    """The columns to copy. The keys of hive folders come back with the folders."""
    for name in keep:
        find(source.columns, name, "--keep")
    in_folders = {key for partition in source.partitions for piece in partition.pieces for key in piece.file.inner_keys}
    if clash := sorted(taken & {*keep, *in_folders}):
        raise InputError(f"The output has its own column {clash[0]!r}, so --keep or a hive key cannot bring another.")
    return [name for name in dict.fromkeys(keep) if name not in in_folders]


def _start(model: Model, kept: list[str], counts: Counter[str]) -> Maker:
    levels, labels = model.predictor.levels(), model.labels

    def make(chunk: Chunk) -> tuple[Chunk, list[pa.Array]]:
        with np.errstate(all="ignore"):
            means = model.family.mean(model.eta(chunk, levels, counts))
        unknown = np.isnan(means[0])
        counts[UNPREDICTED] += int(np.count_nonzero(unknown))
        mask = unknown if unknown.any() else None
        arrays = [pa.array(means.max(axis=0), mask=mask)]
        if model.classes:
            best = means.argmax(axis=0) if len(means) > 1 else (means[0] > 0.5).view(np.int8)
            arrays.append(labels.take(pa.array(best, mask=mask)))
        arrays += [pa.array(row, mask=mask) for row in means] if len(means) > 1 else []
        return chunk, [*(chunk.batch.column(name) for name in kept), *arrays]

    return make
