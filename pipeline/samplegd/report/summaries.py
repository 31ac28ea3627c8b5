"""Each job's summary for a terminal, as lines of text and tables. `text` has that of `train`."""

import heapq
import math
from collections.abc import Callable
from itertools import accumulate

from samplegd.errors import listed
from samplegd.options import flag
from samplegd.report import findings
from samplegd.report.parts import Record, Table
from samplegd.report.text import ENDINGS, Pieces, aligned, cost, data_facts, heading, pca_facts, sample_fact, train
from samplegd.report.wording import METRICS, counted, shown

SPREAD = ("min", "q1", "median", "q3", "max", "mean", "std")
WIDEST_MATRIX = 10


def compare(record: Record) -> Pieces:
    runs, facts = record["runs"], [*data_facts(record), *pca_facts(record["pca"])]
    for label, run in zip(("Sample", "Full data"), runs, strict=False):
        rows = counted(run["sample_rows"] or run["rows"], "row")
        facts.append((label, f"{counted(run['epochs'], 'epoch')} on {rows}; in all {cost(run)}"))
    yield from (heading(record), "", aligned(facts), "")
    yield from filter(None, [findings.compare_verdict(record), findings.quickest_rival(record)])
    yield from ("", findings.runs_table(runs, METRICS, lambda distance: shown(distance, 3)), "")
    held = "Metrics are on the holdout. " if findings.holdout_metrics(runs[0], METRICS) else ""
    yield f"{held}Distance is in standard errors from the optimum."
    yield from (f"{run['name']}: {ENDINGS[run['status']]}." for run in runs if not run["converged"])


def tune(record: Record) -> Pieces:
    candidates, winner, ranked = record["candidates"], record["winner"], findings.ranked_candidates(record)
    metrics = findings.holdout_metrics(winner, METRICS)
    scores = ", ".join(f"{name} {shown(value)}" for name, value in metrics.items())
    ending = "corrected against the full data" if winner.get("correction") else "as it was fitted"
    facts = [
        ("Search", f"{counted(len(candidates), 'candidate')}, each fitted on its sample alone"),
        ("Best", _flags(ranked[0]["options"])),
        ("Model", f"the best, {ending}: {scores}"),
    ]
    rows = [
        [
            *(each["options"]["solver"], each["sample_rows"]),
            *(each["options"][name] for name in ("variance", "learning_rate", "batch_size")),
            *(each["columns"], each["epochs"], f"{each['seconds']:.3f}"),
            *findings.holdout_metrics(each, METRICS).values(),
        ]
        for each in ranked
    ]
    yield from (heading(record), "", aligned([*data_facts(record), *facts, ("Cost", cost(record))]), "")
    yield Table(["solver", "rows", "variance", "rate", "batch", "columns", "epochs", "seconds", *metrics], rows)
    yield "\nMetrics are on the holdout, best first. Seconds are those of the descent."
    yield from (f"Failed: {_flags(each['options'])}: {shown(each['error'])}" for each in candidates if "error" in each)


def _flags(options: Record) -> str:
    return " ".join(f"{flag(name)} {value}" for name, value in options.items() if value is not None)


def predict(record: Record) -> Pieces:
    facts = [("Rows", shown(record["rows"])), ("Columns", ", ".join(record["columns"]))]
    if record["positive"] is not None:
        facts.append(("Prediction", f"the probability of the class {record['positive']!r}"))
    if unseen := [f"{name} in {counted(n, 'row')}" for name, n in record["unseen_levels"].items() if n]:
        facts.append(("Unseen levels", f"{', '.join(unseen)}; they get the column's average effect"))
    if record["without_prediction"]:
        facts.append(("No prediction", f"{counted(record['without_prediction'], 'row')} with missing values"))
    yield aligned([*facts, ("Cost", f"{counted(record['files_read'], 'file')}, {record['seconds']:.2f} s")])


def pca(record: Record) -> Pieces:
    shares, rows = record["explained_variance_ratio"], []
    for k, (axis, total) in enumerate(zip(record["components"], accumulate(shares), strict=False)):
        largest = heapq.nlargest(3, zip(record["columns"], axis, strict=True), lambda pair: abs(pair[1]))
        loadings = ", ".join(f"{name} {loading:+.2f}" for name, loading in largest)
        rows.append([f"pc{k + 1}", loadings, record["explained_variance"][k], f"{shares[k]:.1%}", f"{total:.1%}"])
    yield from (aligned([*data_facts(record), *pca_facts(record), ("Cost", cost(record))]), "")
    yield Table(["component", "largest loadings", "variance", "share", "cumulative"], rows, left=2)


def sample(record: Record) -> Pieces:
    picked = sample_fact(record["sample_rows"], record["matched"], record["moment_error"])
    yield aligned([*data_facts(record), *pca_facts(record["pca"]), picked, ("Cost", cost(record))])


def describe(record: Record) -> Pieces:
    size = f"{counted(record['rows'], 'row')} and {counted(len(record['columns']), 'column')}"
    yield f"{size} in {counted(record['files'], 'file')}"
    numbers, categories, others = [], [], []
    for name, column in record["columns"].items():
        if "mean" in column:
            numbers.append([name, *(column[key] for key in ("type", "missing", *SPREAD))])
        elif "levels" in column:
            levels = column["levels"] if "commonest" in column else f"over {column['levels_over']:,}"
            commonest = ", ".join(f"{level[:30]} ({count:,})" for level, count in column.get("commonest", {}).items())
            categories.append([name, column["type"], commonest, column["missing"], levels])
        else:
            others.append([name, column["type"], column.get("conflict", ""), column.get("missing")])
    spread = [f"{key}*" if key in record["estimated"] else key for key in SPREAD]
    for table in (
        Table(["number", "type", "missing", *spread], numbers, left=2),
        Table(["category", "type", "commonest", "missing", "levels"], categories, left=3),
        Table(["other", "type", "", "missing"], others, left=3),
    ):
        if table.rows:
            yield from ("", table)
    if record["estimated"]:
        yield f"\n* Estimated from {counted(record['quartile_rows'], 'row')}."
    if infinite := [name for name, column in record["columns"].items() if column.get("infinite")]:
        yield f"\nInfinite values are in {listed(infinite)}."
    if len(record["correlation"]["columns"]) > 1:
        yield from ("", _correlations(**record["correlation"]))


def _correlations(columns: list[str], matrix: list[list[float]]) -> Table:
    """Return the matrix while it fits a screen, and otherwise its largest entries."""
    if len(columns) <= WIDEST_MATRIX:
        rows = [[name, *(None if math.isnan(r) else f"{r:.2f}" for r in matrix[i])] for i, name in enumerate(columns)]
        return Table(["correlation", *columns], rows)
    pairs = ((a, b, matrix[i][j]) for i, a in enumerate(columns) for j, b in enumerate(columns[:i]))
    strongest = heapq.nlargest(WIDEST_MATRIX, (p for p in pairs if not math.isnan(p[2])), lambda p: abs(p[2]))
    return Table(["strongest correlations", "", ""], [[a, b, f"{r:.2f}"] for a, b, r in strongest], left=2)


def generate(record: Record) -> Pieces:
    rows, files = counted(record["rows"], "row"), counted(record["files"], "file")
    yield f"Generated {rows} in {files} ({record['seconds']:.1f} s)."
    yield f"The target is {record['target']} ({record['recipe']['family']}). _result.json holds the true coefficients."


def reproduce(record: Record) -> Pieces:
    yield findings.reproduction_verdict(record)
    for table in findings.paper_tables(record) if record["name"] == "paper" else [findings.housing_table(record)]:
        yield from ("", table)


def report(record: Record) -> Pieces:
    yield f"Report: {record['report']}"


SUMMARIES: dict[str, Callable[[Record], Pieces]] = {
    job.__name__: job for job in (train, compare, tune, predict, pca, sample, describe, generate, reproduce, report)
}
