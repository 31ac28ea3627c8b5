"""Each column's type, missing values, levels and spread, and the correlations, from one pass."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.opening import open_source
from samplegd.data.schema import Column, find
from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.binding import Binder
from samplegd.design.roles import MOST_LEVELS
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.formula.algebra import variables
from samplegd.formula.parser import parse
from samplegd.options import Options, flag
from samplegd.result import Record, Result
from samplegd.scan.profile import Decoded, profile
from samplegd.scan.statistic import sweep
from samplegd.survey.memory import Budget

QUARTILE_ROWS, QUARTILE_VALUES = 50_000, 5_000_000
COMMONEST = 5
SPREAD = ("min", "q1", "median", "q3", "max", "mean")


@dataclass(frozen=True)
class Description(Result):
    """What `describe` found."""

    rows: int
    columns: dict[str, Record]  # each one's type and missing values, and its levels or its spread
    estimated: list[str]  # the statistics that come from a sample of `quartile_rows` rows
    quartile_rows: int
    correlation: Record  # the numeric `columns`, and their `matrix`
    files: int = 0
    files_read: int = 0
    passes: int = 1
    seconds: float = 0.0


def describe(data: Any, options: Options, runner: Runner) -> Description:
    """Return a summary of the chosen columns, over the rows that pass the filter."""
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
    statistics = profile(coded, others, keep, share, wide=len(numbers) >= 200)
    tested = [test.column for test in source.filter.tests()] if source.filter else []
    schema = source.schema([*(column.name for column in readable), *tested], [*coded, *tested])
    found = sweep(statistics, runner, source.partitions, partial(_read, schema, source.filter, numbers), "describe")
    described = runner.fetch(runner.submit(_description, columns, numbers, found))
    if not described.rows:
        raise InputError(f"--filter leaves no rows of {source.location}.")
    return replace(described, files=source.files, files_read=source.files, seconds=time.perf_counter() - began)


def _chosen(source: Source, options: Options) -> list[Column]:
    """Return the columns that the options ask for. A name that the data lacks is an error."""
    if options.formula:  # the columns that it reads, which with a dot may be any
        formula = Binder(parse(options.formula), source.columns).formula
        named = () if None in variables(formula.terms) else tuple(formula.places)
        options = replace(options, formula=None, target=None, features=named)
    for option in ("features", "exclude", "categorical"):
        for name in getattr(options, option):
            if name not in source.columns:
                find(source.columns, name, flag(option))
    columns = [source.columns[name] for name in options.features or source.columns if name not in options.exclude]
    if not [column for column in columns if not column.conflict]:
        raise InputError(next((c.conflict for c in columns if c.conflict), "--exclude leaves no column to describe."))
    return columns


def _read(schema: pa.Schema, filter: Any, numbers: list[str], partition: Partition) -> Iterator[Decoded]:
    yield Decoded.of(Chunk.empty(schema), numbers)  # so that a partition with no rows has a value too
    for chunk in partition.chunks(schema):
        yield Decoded.of(chunk if filter is None else chunk.where(filter.mask(chunk.batch)), numbers)


def _description(columns: list[Column], numbers: list[str], found: dict[str, Any]) -> Description:
    """Return the description that follows from the gathered statistics. It runs on the worker that holds them."""
    described: dict[str, Record] = {}
    missing = found["missing"] | dict(zip(numbers, found["gaps"][0], strict=True))
    for column in columns:
        entry = described[column.name] = {"type": str(column.type), "kind": column.kind}
        entry |= {"conflict": column.conflict} if column.conflict else {"missing": int(missing[column.name])}
    for name, counts in found["levels"].items():
        commonest = sorted((counts or {}).items(), key=lambda item: (-item[1], item[0]))[:COMMONEST]
        described[name] |= {"kind": "category", "levels": None if counts is None else len(counts)}
        described[name] |= {"levels_over": MOST_LEVELS} if counts is None else {"commonest": dict(commonest)}
    means, deviations, correlation = found["moments"].summary()
    (draws, sample), (least, negated), rows = found["sample"], found["ranges"], int(found["rows"])
    for j, name in enumerate(numbers):
        values = sample[j][~np.isnan(sample[j])]
        quartiles = np.quantile(values, [0.25, 0.5, 0.75]) if len(values) else np.full(3, np.nan)
        shown = _timestamp if described[name]["kind"] == "time" else float
        for key, value in zip(SPREAD, (least[j], *quartiles, -negated[j], means[j]), strict=True):
            described[name][key] = shown(value) if np.isfinite(value) else None
        described[name] |= {"std": float(deviations[j]), "infinite": int(found["gaps"][1, j])}
    estimated = ["q1", "median", "q3"] if len(draws) < rows and numbers else []
    return Description(rows, described, estimated, len(draws), {"columns": numbers, "matrix": correlation})


def _timestamp(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")
