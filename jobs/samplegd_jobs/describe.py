"""Summarise a dataset's columns."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

from samplegd.errors import listed
from samplegd.options import Options
from samplegd.report.text import counted
from samplegd_jobs.display import table
from samplegd_jobs.job import COLUMNS, DATA, PLACES, Job, Record, Request, declared, out

SPREAD = ("min", "q1", "median", "q3", "max", "mean", "std")
WIDEST_MATRIX = 10


def run(request: Request) -> Record:
    from samplegd_jobs.session import session

    options = request.build(Options)
    with session(request) as (data, runner, output):
        from samplegd.workflows.describe import describe

        return output.finish(describe(data, options, runner), data)


def summary(record: Record) -> Iterator[Any]:
    size = f"{counted(record['rows'], 'row')} and {counted(len(record['columns']), 'column')}"
    yield f"{size} in {counted(record['files'], 'file')}"
    numbers, categories, others = [], [], []
    for name, column in record["columns"].items():
        start = [name, column["type"]]
        if "mean" in column:
            numbers.append([*start, *(column[key] for key in ("missing", *SPREAD))])
        elif "levels" in column:
            levels = column["levels"] if "commonest" in column else f"over {column['levels_over']:,}"
            commonest = ", ".join(f"{level[:30]} ({count:,})" for level, count in column.get("commonest", {}).items())
            categories.append([*start, commonest, column["missing"], levels])
        else:
            others.append([*start, column.get("conflict", ""), column.get("missing")])
    spread = [f"{key}*" if key in record["estimated"] else key for key in SPREAD]
    for headers, rows, left in (
        (["number", "type", "missing", *spread], numbers, 2),
        (["category", "type", "commonest", "missing", "levels"], categories, 3),
        (["other", "type", "", "missing"], others, 3),
    ):
        if rows:
            yield from ("", table(headers, rows, left))
    if record["estimated"]:
        yield f"\n* Estimated from {counted(record['quartile_rows'], 'row')}."
    if infinite := [name for name, column in record["columns"].items() if column.get("infinite")]:
        yield f"\nInfinite values are in {listed(infinite)}."
    yield from _correlations(**record["correlation"])


def _correlations(columns: list[str], matrix: list[list[float]]) -> Iterator[Any]:
    """The matrix while it fits a screen, and otherwise its largest entries."""
    if len(columns) > WIDEST_MATRIX:
        pairs = [
            (name, other, r) for i, name in enumerate(columns) for other, r in zip(columns[:i], matrix[i], strict=False)
        ]
        strongest = heapq.nlargest(WIDEST_MATRIX, (p for p in pairs if not math.isnan(p[2])), lambda p: abs(p[2]))
        yield from ("", table(["strongest correlations", "", ""], [[a, b, f"{r:.2f}"] for a, b, r in strongest], 2))
    elif len(columns) > 1:
        cells = [[None if math.isnan(r) else f"{r:.2f}" for r in row] for row in matrix]
        yield from (
            "",
            table(["correlation", *columns], [[name, *row] for name, row in zip(columns, cells, strict=True)]),
        )


JOB = Job(
    "describe",
    "Show each column's type, missing values and spread, in one pass.",
    ("sales/", '"logs/2024-*/*.parquet" --features latency,region --json'),
    (DATA, out("A folder for result.json.", required=False), *declared(Options, COLUMNS), *PLACES),
    run,
    summary,
)
