"""A fit's record in words and a coefficient table, and the pieces that other jobs' summaries share."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from samplegd.errors import listed

METRICS = {
    "mae": "MAE", "rmse": "RMSE", "r2": "R2", "log_loss": "log loss", "auc": "AUC", "accuracy": "accuracy",
    "deviance": "deviance",
}  # fmt: skip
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

Fact = tuple[str, str]
Record = dict[str, Any]
Table = Callable[[Sequence[str], Sequence[Sequence[Any]]], Any]


class Summary(str):
    """Text that a prompt or a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summary_of(record: Record) -> Summary:
    return Summary("\n".join(fit_pieces(record, _plain_table)))


def _plain_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [[shown(value) for value in row] for row in [headers, *rows]]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells)


def shown(value: Any, digits: int = 5) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def counted(count: float, noun: str, plural: str | None = None) -> str:
    return f"{shown(count, 3)} {noun if count == 1 else plural or noun + 's'}"


def fit_pieces(record: Record, table: Table) -> Iterator[Any]:
    """Lines and tables. `record` may be the part that model.json holds, which does not say how the fit went."""
    yield heading(record)
    yield ""
    yield facts([*data_facts(record), *_method_facts(record), *_column_facts(record), *_quality_facts(record)])
    for label in record["classes"] if isinstance(record["intercept"], dict) else [None]:
        yield "" if label is None else f"\nClass {shown(label)}"
        yield table(*_coefficients(record, label))
    if record["tests"]:
        yield "\n*** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1" + (" (sandwich errors)" * record["robust"])


def heading(record: Record) -> str:
    positive = "" if record["positive"] is None else f", positive class {record['positive']!r}"
    return f"{shown(record['target'])}: {record['family']} with the {record['link']} link{positive}"


def facts(rows: list[Fact]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:<{width}}  {shown(text)}" for label, text in rows)


def data_facts(record: Record) -> Iterator[Fact]:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in record.get("dropped", {}).items() if count)
    yield "Rows", shown(record["rows"]) + (f" (not used: {dropped})" if dropped else "")
    reasons = [f"{name} ({reason})" for name, reason in record.get("left_out", {}).items()]
    if reasons:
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


def cost_fact(record: Record) -> Fact:
    passes, files = counted(round(record["passes"], 2), "pass", "passes"), counted(record["files_read"], "file")
    return "Cost", f"{passes} over {files}, {record['seconds']:.2f} s"


def _descent_facts(record: Record) -> Iterator[Fact]:
    yield from pca_facts(record.get("pca"))
    descent = f"{record['solver']}, {counted(record['epochs'], 'epoch')}"
    if sample := record.get("sample"):
        yield sample_fact(sample["rows"], sample["matched"], sample["moment_error"])
        yield "Sample's fit", f"{descent}, {ENDINGS[sample['status']]}"
    else:
        yield "Full-data fit", descent
    if correction := record.get("correction"):
        yield "Correction", f"moved the fit by {shown(correction['moved'], 3)} standard errors"


def _method_facts(record: Record) -> Iterator[Fact]:
    ending = "converged" if record["converged"] else "not converged"
    if "status" in record:
        yield from _descent_facts(record)
        ending = ENDINGS[record["status"]] if record.get("correction") or not record.get("sample") else "not corrected"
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
        scores = [f"{name} {shown(holdout[key])}" for key, name in METRICS.items() if key in holdout]
        new = f" ({holdout['new_class_rows']:,} of a new class)" if "new_class_rows" in holdout else ""
        yield "Holdout", f"{counted(holdout['rows'], 'row')}{new}: {', '.join(scores)}"
    if "passes" in record:
        yield cost_fact(record)


def _coefficients(record: Record, label: str | None) -> tuple[list[str], list[tuple[Any, ...]]]:
    """`label` picks a class of a multinomial fit."""

    def column(source: Record, intercept: str = "intercept", features: str = "coefficients") -> list[Any]:
        first, rest = (source[key] if label is None else source[key][label] for key in (intercept, features))
        return [first, *rest.values()]

    features = record["coefficients"] if label is None else record["coefficients"][label]
    columns = {"": ["(intercept)", *features], "estimate": column(record)}
    if tests := record["tests"]:
        chances = column(tests["p"])
        columns["std. error"] = column(record, "intercept_std_error", "std_errors")
        columns["statistic"] = [shown(value, 4) for value in column(tests["z"])]
        columns["p"] = ["<2e-16" if p is not None and p < 2e-16 else shown(p, 3) for p in chances]
        columns[" "] = [next((mark for limit, mark in STARS if p is not None and p < limit), "") for p in chances]
    if record.get("correction") and record["sample"]["matched"] != "all":
        columns["sample alone"] = column(record["sample"])
    rows = list(zip(*columns.values(), strict=True))
    return list(columns), rows if record.get("options", {}).get("intercept", True) else rows[1:]
