"""Each column's type, missing values, levels and spread, and the correlations, from one pass."""

import time
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.opening import open_source
from samplegd.data.schema import Column, find
from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.roles import MOST_LEVELS
from samplegd.engine.runner import FAN_IN, Runner
from samplegd.errors import InputError
from samplegd.options import Options, flag
from samplegd.scan.profile import Profile, Profiler
from samplegd.survey.memory import Budget

QUARTILE_ROWS, QUARTILE_VALUES = 50_000, 5_000_000
COMMONEST = 5


def describe(data: Any, options: Options, runner: Runner) -> dict[str, Any]:
    began = time.perf_counter()
    source = open_source(data, options, runner)
    columns = _chosen(source, options)
    readable = [column for column in columns if not column.conflict]
    coded = [c.name for c in readable if c.categorical or c.kind == "text" or c.name in options.categorical]
    numbers = [c.name for c in readable if c.kind in ("number", "boolean", "time") and c.name not in coded]
    others = [c.name for c in readable if c.name not in {*coded, *numbers}]
    Budget(runner.task_memory, len(source.partitions), 3).check(len(numbers) + 2, len(numbers) + 2, 1, 0)
    keep = max(min(QUARTILE_ROWS, QUARTILE_VALUES // max(len(numbers), 1)), 2000)
    share = 1.0 if source.filter or source.rows is None else 1.2 * keep / source.rows
    profiler = Profiler(tuple(numbers), tuple(coded), tuple(others), keep, share)
    tested = [test.column for test in source.filter.tests()] if source.filter else []
    schema = source.schema([*(column.name for column in readable), *tested], [*coded, *tested])
    task = partial(_profile, profiler, schema, source.filter)
    found = runner.fold(task, source.partitions, profiler.merge, "describe")
    record = runner.fetch(runner.submit(_record, profiler, columns, found))
    if not record["rows"]:
        raise InputError(f"--filter leaves no rows of {source.location}.")
    rest = {"files": source.files, "files_read": source.files, "passes": 1, "seconds": time.perf_counter() - began}
    return record | rest


def _chosen(source: Source, options: Options) -> list[Column]:
    for option in ("features", "exclude", "categorical"):
        for name in getattr(options, option):
            if name not in source.columns:
                find(source.columns, name, flag(option))
    columns = [source.columns[name] for name in options.features or source.columns if name not in options.exclude]
    if not [column for column in columns if not column.conflict]:
        raise InputError(next((c.conflict for c in columns if c.conflict), "--exclude leaves no column to describe."))
    return columns


def _profile(profiler: Profiler, schema: pa.Schema, keep: Any, partition: Partition) -> Profile:
    with np.errstate(all="ignore"):
        parts = [profiler.of(Chunk.empty(schema))]
        for chunk in partition.chunks(schema):
            parts.append(profiler.of(chunk if keep is None else chunk.where(keep.mask(chunk.batch))))
            if len(parts) >= (FAN_IN if len(profiler.numbers) < 200 else 2):
                parts = [profiler.merge(parts)]
        return profiler.merge(parts)


def _record(profiler: Profiler, columns: list[Column], profile: Profile) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        means, deviations, correlation = profile.pairs.finished()
    described: dict[str, dict[str, Any]] = {}
    for column in columns:
        name = column.name
        entry = described[name] = {"type": str(column.type), "kind": column.kind}
        entry |= {"conflict": column.conflict} if column.conflict else {"missing": profile.missing[name]}
        if name in profile.levels:
            counts = profile.levels[name]
            entry |= {"kind": "category", "levels": None if counts is None else len(counts)}
            commonest = sorted((counts or {}).items(), key=lambda item: (-item[1], item[0]))[:COMMONEST]
            entry |= {"levels_over": MOST_LEVELS} if counts is None else {"commonest": dict(commonest)}
    for j, name in enumerate(profiler.numbers):
        values = profile.kept[j][~np.isnan(profile.kept[j])]
        quartiles = np.quantile(values, [0.25, 0.5, 0.75]) if len(values) else np.full(3, np.nan)
        spread = {"min": profile.ranges[0, j], **dict(zip(("q1", "median", "q3"), quartiles, strict=True))}
        spread |= {"max": -profile.ranges[1, j], "mean": means[j]}
        shown = _moment if described[name]["kind"] == "time" else float
        described[name] |= {key: shown(value) if np.isfinite(value) else None for key, value in spread.items()}
        described[name] |= {"std": float(deviations[j]), "infinite": profile.infinite[name]}
    estimated = ["q1", "median", "q3"] if len(profile.u) < profile.rows and profiler.numbers else []
    return {
        "rows": profile.rows,
        "columns": described,
        "estimated": estimated,
        "quartile_rows": len(profile.u),
        "correlation": {"columns": list(profiler.numbers), "matrix": correlation.tolist()},
    }


def _moment(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")
