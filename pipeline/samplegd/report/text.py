"""Each job's summary, as lines of text and tables: what the command line prints, and an estimator's `summary`."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import accumulate

from samplegd.errors import listed
from samplegd.options import flag
from samplegd.report import findings
from samplegd.report.findings import LEAST_P
from samplegd.report.formulas import model_of, prediction_facts, terms_table
from samplegd.report.parts import Fact, Record, Table
from samplegd.report.wording import METRICS, counted, shown

ENDINGS = {
    "converged": "converged",
    "levelled": "the loss levelled off",
    "epochs": "stopped at the limit of epochs",
    "stalled": "stalled",
    "separated": "separated",
}
MATCHED = {
    "covariance": "the full means and covariance",
    "variances": "the full means and variances",
    "count": "the full count only",
}
STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
SPREAD = ("min", "q1", "median", "q3", "max", "mean", "std")
MOST_NAMES, WIDEST_MATRIX = 12, 10

Pieces = Iterator[str | Table]  # each is printed on lines of its own


class Summary(str):
    """Text that a prompt or a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summary_of(fit: Record) -> Summary:
    """Return the text that `samplegd train` prints for a fit."""
    return Summary("\n".join(_as_text(piece) if isinstance(piece, Table) else piece for piece in train(fit)))


def _as_text(table: Table) -> str:
    cells = [[shown(value) for value in row] for row in [table.headers, *table.rows]]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells)


def train(record: Record) -> Pieces:
    """Yield a fit's summary. `record` may be the part that model.json holds, which does not say how the fit went."""
    yield from (_heading(record), "")
    yield _aligned([*_data_facts(record), *_method_facts(record), *_column_facts(record), *_quality_facts(record)])
    for label in findings.by_class(record, record["coefficients"]):
        yield from ("" if label is None else f"\nClass {shown(label)}", _coefficients(record, label))
    if tests := terms_table(record):
        yield from ("", tests)
    if record["tests"]:
        yield "\n*** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1" + (" (sandwich errors)" * record["robust"])


def compare(record: Record) -> Pieces:
    runs, facts = record["runs"], [*_data_facts(record), *_pca_facts(record["pca"])]
    for label, run in zip(("Sample", "Full data"), runs, strict=False):
        rows = counted(run["sample_rows"] or run["rows"], "row")
        facts.append((label, f"{counted(run['epochs'], 'epoch')} on {rows}; in all {_cost(run)}"))
    yield from (_heading(record), "", _aligned(facts), "")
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
    yield from (_heading(record), "", _aligned([*_data_facts(record), *facts, ("Cost", _cost(record))]), "")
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
    facts += prediction_facts(record)
    if record["without_prediction"]:
        facts.append(("No prediction", f"{counted(record['without_prediction'], 'row')} with missing values"))
    yield _aligned([*facts, ("Cost", f"{counted(record['files_read'], 'file')}, {record['seconds']:.2f} s")])


def pca(record: Record) -> Pieces:
    shares, rows = record["explained_variance_ratio"], []
    for k, (axis, total) in enumerate(zip(record["components"], accumulate(shares), strict=False)):
        largest = heapq.nlargest(3, zip(record["columns"], axis, strict=True), lambda pair: abs(pair[1]))
        loadings = ", ".join(f"{name} {loading:+.2f}" for name, loading in largest)
        rows.append([f"pc{k + 1}", loadings, record["explained_variance"][k], f"{shares[k]:.1%}", f"{total:.1%}"])
    yield from (_aligned([*_data_facts(record), *_pca_facts(record), ("Cost", _cost(record))]), "")
    yield Table(["component", "largest loadings", "variance", "share", "cumulative"], rows, left=2)


def sample(record: Record) -> Pieces:
    picked = _sample_fact(record["sample_rows"], record["matched"], record["moment_error"])
    yield _aligned([*_data_facts(record), *_pca_facts(record["pca"]), picked, ("Cost", _cost(record))])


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


def _heading(record: Record) -> str:
    positive = "" if record["positive"] is None else f", positive class {record['positive']!r}"
    return f"{shown(model_of(record))}: {record['family']} with the {record['link']} link{positive}"


def _aligned(facts: list[Fact]) -> str:
    """Return the facts as lines, with their texts in one column."""
    width = max(len(label) for label, _ in facts)
    return "\n".join(f"{label:<{width}}  {shown(text)}" for label, text in facts)


def _data_facts(record: Record) -> Iterator[Fact]:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in record.get("dropped", {}).items() if count)
    yield "Rows", shown(record["rows"]) + (f" (not used: {dropped})" if dropped else "")
    if (share := record.get("inputs", {}).get("fraction")) is not None:
        yield "Fraction", f"only {share:.1%} of the data was read; every figure here is of those rows"
    if reasons := [f"{name} ({reason})" for name, reason in record.get("left_out", {}).items()]:
        rest = f" and {len(reasons) - MOST_NAMES:,} more" if len(reasons) > MOST_NAMES else ""
        yield "Left out", ", ".join(reasons[:MOST_NAMES]) + rest


def _pca_facts(pca: Record | None) -> Iterator[Fact]:
    if pca and pca["n_components"]:
        kept, ratios = pca["n_components"], pca["explained_variance_ratio"]
        share = f"{sum(ratios[:kept]):.1%} of the variance"
        yield "PCA", f"{kept:,} of {counted(len(ratios), 'component')} kept, with {share} (by {pca['engine']})"


def _sample_fact(rows: int, matched: str, error: float) -> Fact:
    if matched == "all":
        return "Sample", f"all {counted(rows, 'row')}"
    return "Sample", f"{counted(rows, 'row')}, weighted to match {MATCHED[matched]} (error {shown(error, 2)})"


def _cost(record: Record) -> str:
    passes, files = counted(round(record["passes"], 2), "pass", "passes"), counted(record["files_read"], "file")
    return f"{passes} over {files}, {record['seconds']:.2f} s"


def _method_facts(record: Record) -> Iterator[Fact]:
    ending = "converged" if record["converged"] else "not converged"
    if "status" in record:
        yield from _pca_facts(record.get("pca"))
        descent = f"{record['solver']}, {counted(record['epochs'], 'epoch')}"
        if sample := record.get("sample"):
            yield _sample_fact(sample["rows"], sample["matched"], sample["moment_error"])
            yield "Sample's fit", f"{descent}, {ENDINGS[sample['status']]}"
        else:
            yield "Full-data fit", descent
        if correction := record.get("correction"):
            stages = f", from {correction['stages']} stages" if correction.get("stages", 1) > 1 else ""
            yield "Correction", f"moved the fit by {shown(correction['moved'], 3)} standard errors{stages}"
        ending = ENDINGS[record["status"]] if correction or not sample else "not corrected"
    kind = record.get("distance_kind", "measured")
    gap = f"{'at most ' * (kind == 'estimated')}{shown(record['distance'], 2)} standard errors"
    optimum = "the optimum of those rows" if "fraction" in record.get("inputs", {}) else "the full-data optimum"
    yield "Distance", f"{gap} from {optimum} ({'estimated, 99% limit' if kind == 'estimated' else kind}; {ending})"
    if record["alpha"]:
        yield "Penalty", f"alpha {shown(record['alpha'])}, L1 ratio {shown(record['l1_ratio'])}"


def _column_facts(record: Record) -> Iterator[Fact]:
    """Yield what a reader of the coefficients must know: reference levels, aliasing, separation and the edge."""
    if record["references"]:
        yield "References", f"{listed(record['references'], MOST_NAMES)}: the levels that the others are measured from"
    causes = record.get("aliased_with", {})
    for name in record["aliased"][:MOST_NAMES]:
        cause = f"determined by {listed(causes[name])}" if causes.get(name) else "constant"
        yield "Aliased", f"{name!r}: {cause if name in causes else 'constant, or a combination of other columns'}"
    if len(record["aliased"]) > MOST_NAMES:
        yield "Aliased", f"and {len(record['aliased']) - MOST_NAMES:,} more"
    if record["separated"]:
        rows = record.get("separated_rows")
        left = f", so {counted(rows, 'row')} left the fit and these are cautious stand-ins" if rows else ""
        yield "Separated", f"{listed(record['separated'], MOST_NAMES)}: no finite coefficient is best{left}"
    if record.get("on_edge"):
        yield "On the edge", "the best fit takes some means to the end of their range, so it has no standard errors"


def _quality_facts(record: Record) -> Iterator[Fact]:
    names = {"null_deviance": "null", "df_residual": "degrees of freedom", "dispersion": "dispersion", "aic": "AIC"}
    others = [f"{name} {shown(record[key], 7)}" for key, name in names.items() if record[key] is not None]
    yield "Deviance", f"{shown(record['deviance'], 7)} ({', '.join(others)})"
    if holdout := record.get("holdout"):
        scores = [f"{name} {shown(value)}" for name, value in findings.holdout_metrics(record, METRICS).items()]
        new = f" ({holdout['new_class_rows']:,} of a new class)" if "new_class_rows" in holdout else ""
        yield "Holdout", f"{counted(holdout['rows'], 'row')}{new}: {', '.join(scores)}"
    if "passes" in record:
        yield "Cost", _cost(record)


def _coefficients(record: Record, label: str | None) -> Table:
    found = findings.coefficient_columns(record, label)
    columns = {"": found["name"], "estimate": found["estimate"]}
    if "p" in found:
        columns["std. error"] = found["error"]
        columns["statistic"] = [shown(value, 4) for value in found["statistic"]]
        columns["p"] = [f"<{LEAST_P}" if p is not None and p < LEAST_P else shown(p, 3) for p in found["p"]]
        columns[" "] = [next((mark for limit, mark in STARS if p is not None and p < limit), "") for p in found["p"]]
    if "uncorrected" in found:
        columns["sample alone"] = found["uncorrected"]
    rows = list(zip(*columns.values(), strict=True))
    return Table(list(columns), rows if record.get("options", {}).get("intercept", True) else rows[1:])
