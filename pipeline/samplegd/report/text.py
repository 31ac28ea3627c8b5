"""A fit's summary as text, and the facts that the other jobs' summaries share with it."""

from collections.abc import Iterator

from samplegd.errors import listed
from samplegd.report.findings import LEAST_P, by_class, coefficient_columns, holdout_metrics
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
MOST_NAMES = 12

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
    yield from (heading(record), "")
    yield aligned([*data_facts(record), *_method_facts(record), *_column_facts(record), *_quality_facts(record)])
    for label in by_class(record, record["coefficients"]):
        yield from ("" if label is None else f"\nClass {shown(label)}", _coefficients(record, label))
    if record["tests"]:
        yield "\n*** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1" + (" (sandwich errors)" * record["robust"])


def heading(record: Record) -> str:
    positive = "" if record["positive"] is None else f", positive class {record['positive']!r}"
    return f"{shown(record['target'])}: {record['family']} with the {record['link']} link{positive}"


def aligned(facts: list[Fact]) -> str:
    """Return the facts as lines, with their texts in one column."""
    width = max(len(label) for label, _ in facts)
    return "\n".join(f"{label:<{width}}  {shown(text)}" for label, text in facts)


def data_facts(record: Record) -> Iterator[Fact]:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in record.get("dropped", {}).items() if count)
    yield "Rows", shown(record["rows"]) + (f" (not used: {dropped})" if dropped else "")
    if reasons := [f"{name} ({reason})" for name, reason in record.get("left_out", {}).items()]:
        rest = f" and {len(reasons) - MOST_NAMES:,} more" if len(reasons) > MOST_NAMES else ""
        yield "Left out", ", ".join(reasons[:MOST_NAMES]) + rest


def pca_facts(pca: Record | None) -> Iterator[Fact]:
    if pca and pca["n_components"]:
        kept, ratios = pca["n_components"], pca["explained_variance_ratio"]
        share = f"{sum(ratios[:kept]):.1%} of the variance"
        yield "PCA", f"{kept:,} of {counted(len(ratios), 'component')} kept, with {share} (by {pca['engine']})"


def sample_fact(rows: int, matched: str, error: float) -> Fact:
    if matched == "all":
        return "Sample", f"all {counted(rows, 'row')}"
    return "Sample", f"{counted(rows, 'row')}, weighted to match {MATCHED[matched]} (error {shown(error, 2)})"


def cost(record: Record) -> str:
    passes, files = counted(round(record["passes"], 2), "pass", "passes"), counted(record["files_read"], "file")
    return f"{passes} over {files}, {record['seconds']:.2f} s"


def _method_facts(record: Record) -> Iterator[Fact]:
    ending = "converged" if record["converged"] else "not converged"
    if "status" in record:
        yield from pca_facts(record.get("pca"))
        descent = f"{record['solver']}, {counted(record['epochs'], 'epoch')}"
        if sample := record.get("sample"):
            yield sample_fact(sample["rows"], sample["matched"], sample["moment_error"])
            yield "Sample's fit", f"{descent}, {ENDINGS[sample['status']]}"
        else:
            yield "Full-data fit", descent
        if correction := record.get("correction"):
            yield "Correction", f"moved the fit by {shown(correction['moved'], 3)} standard errors"
        ending = ENDINGS[record["status"]] if correction or not sample else "not corrected"
    yield "Distance", f"{shown(record['distance'], 2)} standard errors from the full-data optimum ({ending})"
    if record["alpha"]:
        yield "Penalty", f"alpha {shown(record['alpha'])}, L1 ratio {shown(record['l1_ratio'])}"


def _column_facts(record: Record) -> Iterator[Fact]:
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
        scores = [f"{name} {shown(value)}" for name, value in holdout_metrics(record, METRICS).items()]
        new = f" ({holdout['new_class_rows']:,} of a new class)" if "new_class_rows" in holdout else ""
        yield "Holdout", f"{counted(holdout['rows'], 'row')}{new}: {', '.join(scores)}"
    if "passes" in record:
        yield "Cost", cost(record)


def _coefficients(record: Record, label: str | None) -> Table:
    found = coefficient_columns(record, label)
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
