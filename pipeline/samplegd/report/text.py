"""Each job's summary, as lines of text and tables: what the command line prints, and an estimator's `summary`."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import accumulate

from samplegd.errors import listed
from samplegd.options import flag
from samplegd.report import evaluation, findings, summary
from samplegd.report.formulas import model_of, prediction_facts, terms_table
from samplegd.report.notebook import as_html
from samplegd.report.parts import Fact, Record, Table
from samplegd.report.summary import ENDINGS, MOST_NAMES
from samplegd.report.wording import METRICS, counted, shown, unused_rows

MATCHED = {
    "covariance": "the full means and covariance",
    "variances": "the full means and variances",
    "count": "the full count only",
}
SPREAD = ("min", "q1", "median", "q3", "max", "mean", "std")
WIDEST_MATRIX = 10

Pieces = Iterator[str | Table]  # each is printed on lines of its own


class Summary(str):
    """Text that a prompt shows without quotes, and a notebook as tables."""

    pieces: list[str | Table]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self.pieces)


def summary_of(record: Record, job: str = "train") -> Summary:
    """Return the text that a job prints for its record."""
    pieces = list(SUMMARIES[job](record))
    text = Summary("\n".join(as_text(piece) if isinstance(piece, Table) else piece for piece in pieces))
    text.pieces = pieces
    return text


def as_text(table: Table) -> str:
    """Return all of a table's rows in aligned columns, and then its caption."""
    cells = [[shown(value) for value in row] for row in [table.headers, *table.rows] if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = ([(str.ljust if k < table.left else str.rjust)(row[k], n) for k, n in enumerate(widths)] for row in cells)
    return "\n".join([*("  ".join(row).rstrip() for row in aligned), *filter(None, [table.caption])])


def train(record: Record) -> Pieces:
    """Yield a fit's summary. `record` may be the part that model.json holds, which does not say how the fit went."""
    facts = [*_data_facts(record), *summary.model_facts(record), *summary.quality_facts(record)]
    yield from (_heading(record), "", _facts([*facts, *summary.holdout_facts(record), *summary.fit_facts(record)]))
    if scores := summary.scores_table("holdout", record):
        yield from ("", scores)
    for label in findings.by_class(record, record["coefficients"]):
        yield from ("" if label is None else f"\nClass {shown(label)}", summary.coefficients(record, label))
    if tests := terms_table(record):
        yield from ("", tests)
    if record["tests"]:
        yield "\n*** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1"


def evaluate(record: Record) -> Pieces:
    facts = [*_data_facts(record), *evaluation.facts(record), *_unseen_facts(record), *prediction_facts(record)]
    files = f"{counted(record['files_read'], 'file')}, " * bool(record["files_read"])
    facts.append(("Cost", f"{files}{record['seconds']:.2f} s"))
    yield from (_heading(record), "", _facts(facts), "")
    yield from filter(None, [summary.scores_table("", record, record.get("against"))])
    for name, groups in record["by"].items():
        yield from ("", evaluation.groups_table(name, groups, record["columns"]))


def export(record: Record) -> Pieces:
    yield f"The model as {record['format'].upper()}: {counted(record['bytes'], 'byte')}."


def compare(record: Record) -> Pieces:
    runs, facts = record["runs"], [*_data_facts(record), *_pca_facts(record["pca"])]
    for label, run in zip(("Sample", "Full data"), runs, strict=False):
        rows = counted(run["sample_rows"] or run["rows"], "row")
        facts.append((label, f"{counted(run['epochs'], 'epoch')} on {rows}; in all {summary.cost(run)}"))
    yield from (_heading(record), "", _facts(facts), "")
    yield from filter(None, [findings.compare_verdict(record), findings.same_solver(record)])
    yield from ("", findings.runs_table(runs, METRICS, lambda distance: shown(distance, 3)), "")
    held = "Metrics are on the holdout. " if findings.holdout_metrics(runs[0], METRICS) else ""
    yield f"{held}Distance is in standard errors from the optimum."
    yield from (f"{run['name']}: {ENDINGS[run['status']]}." for run in runs if run["status"] != "converged")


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
    yield from (_heading(record), "", _facts([*_data_facts(record), *facts, ("Cost", summary.cost(record))]), "")
    yield Table(["solver", "rows", "variance", "rate", "batch", "columns", "epochs", "seconds", *metrics], rows)
    yield "\nMetrics are on the holdout, best first. Seconds are those of the descent."
    yield from (f"Failed: {_flags(each['options'])}: {shown(each['error'])}" for each in candidates if "error" in each)


def _flags(options: Record) -> str:
    return " ".join(f"{flag(name)} {value}" for name, value in options.items() if value is not None)


def predict(record: Record) -> Pieces:
    facts = [("Rows", shown(record["rows"])), ("Columns", ", ".join(record["columns"]))]
    if record["positive"] is not None:
        facts.append(("Prediction", f"the probability of the class {record['positive']!r}"))
    facts += [*_unseen_facts(record), *prediction_facts(record)]
    if record["without_prediction"]:
        facts.append(("No prediction", f"{counted(record['without_prediction'], 'row')} with missing values"))
    yield _facts([*facts, ("Cost", f"{counted(record['files_read'], 'file')}, {record['seconds']:.2f} s")])


def _unseen_facts(record: Record) -> Iterator[Fact]:
    if unseen := [f"{name} in {counted(n, 'row')}" for name, n in record["unseen_levels"].items() if n]:
        yield "Unseen levels", f"{', '.join(unseen)}; they get the column's average effect"


def pca(record: Record) -> Pieces:
    shares, rows = record["explained_variance_ratio"], []
    for k, (axis, total) in enumerate(zip(record["components"], accumulate(shares), strict=False)):
        largest = heapq.nlargest(3, zip(record["columns"], axis, strict=True), lambda pair: abs(pair[1]))
        loadings = ", ".join(f"{name} {loading:+.2f}" for name, loading in largest)
        rows.append([f"pc{k + 1}", loadings, record["explained_variance"][k], f"{shares[k]:.1%}", f"{total:.1%}"])
    yield from (_facts([*_data_facts(record), *_pca_facts(record), ("Cost", summary.cost(record))]), "")
    yield Table(["component", "largest loadings", "variance", "share", "cumulative"], rows, left=2)


def sample(record: Record) -> Pieces:
    picked = _sample_fact(record["sample_rows"], record["matched"], record["moment_error"])
    yield _facts([*_data_facts(record), *_pca_facts(record["pca"]), picked, ("Cost", summary.cost(record))])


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


JOBS = train, compare, tune, predict, evaluate, export, pca, sample, describe, generate, reproduce, report
SUMMARIES: dict[str, Callable[[Record], Pieces]] = {job.__name__: job for job in JOBS}


def _heading(record: Record) -> str:
    positive = "" if record["positive"] is None else f", positive class {record['positive']!r}"
    return f"{shown(model_of(record))}: {record['family']} with the {record['link']} link{positive}"


def _facts(facts: list[Fact]) -> Table:
    return Table((), facts, left=2, whole=True)


def _data_facts(record: Record) -> Iterator[Fact]:
    dropped = ", ".join(unused_rows(record))
    yield "Rows", shown(record["rows"]) + (f" (not used: {dropped})" if dropped else "")
    if (share := record.get("inputs", {}).get("fraction")) is not None:
        yield "Fraction", f"only {share:.1%} of the data was read; every figure here is of those rows"
    yield from _filter_facts(record)
    if reasons := [f"{name} ({reason})" for name, reason in record.get("left_out", {}).items()]:
        rest = f" and {len(reasons) - MOST_NAMES:,} more" if len(reasons) > MOST_NAMES else ""
        yield "Left out", ", ".join(reasons[:MOST_NAMES]) + rest


def _filter_facts(record: Record) -> Iterator[Fact]:
    """Yield what the filters that use `today` or `latest` have come to. The holdout's has a line of its own."""
    settled, options = record.get("inputs", {}).get("filters", {}), record.get("options", {})
    if kept := [settled[text] for text in options.get("filter", ()) if text in settled]:
        yield "Filters", "; ".join(kept)
    if held := settled.get(options.get("holdout_filter")):
        yield "Held out", held


def _pca_facts(pca: Record | None) -> Iterator[Fact]:
    if pca and pca["n_components"]:
        kept, ratios = pca["n_components"], pca["explained_variance_ratio"]
        share = f"{sum(ratios[:kept]):.1%} of the variance"
        yield "PCA", f"{kept:,} of {counted(len(ratios), 'component')} kept, with {share} (by {pca['engine']})"


def _sample_fact(rows: int, matched: str, error: float) -> Fact:
    if matched == "all":
        return "Sample", f"all {counted(rows, 'row')}"
    return "Sample", f"{counted(rows, 'row')}, weighted to match {MATCHED[matched]} (error {shown(error, 2)})"
