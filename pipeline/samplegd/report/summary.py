"""The summary of a fit: what the model is, how well it does, and its coefficients."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from samplegd.errors import listed
from samplegd.report import findings
from samplegd.report.factors import factor_facts
from samplegd.report.findings import LEAST_P
from samplegd.report.parts import Fact, Record, Table
from samplegd.report.wording import METRICS, counted, shown

ENDINGS = {
    "converged": "converged",
    "levelled": "the loss levelled off",
    "epochs": "stopped at the limit of epochs",
    "stalled": "stalled",
    "separated": "separated",
}
STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
MOST_NAMES = 12
MOST_LINES, NEVER_FOLDED = 40, 5  # of the coefficient table, and the coefficients of one term
RATIOS = {"log": "relativity", "logit": "odds ratio", "cloglog": "hazard ratio"}  # what exp(coefficient) is


def model_facts(fit: Record) -> Iterator[Fact]:
    """Yield what the model is, and what a reader of its coefficients must know."""
    for role in ("weight", "offset", "exposure"):
        if name := role_of(fit, role):
            yield role.capitalize(), name
    if fit["alpha"]:
        yield "Penalty", f"alpha {shown(fit['alpha'])}, L1 ratio {shown(fit['l1_ratio'])}"
    if fit.get("options", {}).get("project") and (pca := fit.get("pca")):
        yield "Projected", f"on the {pca['n_components']:,} of {len(pca['explained_variance_ratio']):,} components kept"
    yield from factor_facts(fit)
    if not fit.get("clusters"):
        yield "Errors", errors_of(fit)
    yield from _column_facts(fit)


def role_of(fit: Record, role: str) -> str | None:
    """Return the column that was the weight, the offset or the exposure. Earlier releases kept it in the options."""
    return fit.get(role) or fit.get("options", {}).get(role)


def errors_of(fit: Record) -> str:
    if not fit["tests"] and fit["aliased"] and set(fit["aliased"]) >= set(fit["coefficients"]):
        return "none, since every feature is aliased"
    if not fit["tests"]:
        return "none: a fit that is penalised, projected, uncorrected, on the edge or not converged has none"
    return "robust (sandwich errors, HC0)" if fit["robust"] else "model-based"


def _column_facts(fit: Record) -> Iterator[Fact]:
    if fit["references"]:
        yield "References", f"{listed(fit['references'], MOST_NAMES)}: the levels that the others are measured from"
    causes = fit.get("aliased_with", {})
    for name in fit["aliased"][:MOST_NAMES]:
        cause = f"determined by {listed(causes[name])}" if causes.get(name) else "constant"
        yield "Aliased", f"{name!r}: {cause if name in causes else 'constant, or a combination of other columns'}"
    if len(fit["aliased"]) > MOST_NAMES:
        yield "Aliased", f"and {len(fit['aliased']) - MOST_NAMES:,} more"
    if fit["separated"]:
        rows = fit.get("separated_rows")
        left = f", so {counted(rows, 'row')} left the fit and these are cautious stand-ins" if rows else ""
        yield "Separated", f"{listed(fit['separated'], MOST_NAMES)}: no finite coefficient is best{left}"
    if fit.get("on_edge"):
        yield "On the edge", "the best fit takes some means to the end of their range, so it has no standard errors"


def quality_facts(fit: Record) -> Iterator[Fact]:
    """Yield how well the model fits its training rows."""
    names = {"null_deviance": "null", "df_residual": "degrees of freedom", "dispersion": "dispersion", "aic": "AIC"}
    others = [f"{name} {shown(fit[key], 7)}" for key, name in names.items() if fit[key] is not None]
    share = "" if (explained := explained_in_training(fit)) is None else f"; {explained:.2%} explained"
    yield "Deviance", f"{shown(fit['deviance'], 7)} ({', '.join(others)}){share}"
    if fit.get("expected") is not None:
        yield "Total", balance(fit["actual"], fit["expected"], fit["expected_std_error"])
    if (pearson := fit.get("pearson_dispersion")) is not None:
        narrow = pearson > 1.2 and fit["tests"] and not (fit["robust"] or fit.get("clusters"))
        advice = "; above 1, so the intervals are too narrow without robust errors" if narrow else ""
        yield "Dispersion", f"Pearson's is {shown(pearson, 3)}{advice}"


def explained_in_training(fit: Record) -> float | None:
    return 1 - fit["deviance"] / fit["null_deviance"] if fit["null_deviance"] and fit["deviance"] is not None else None


def balance(actual: float, expected: float, error: float = 0.0) -> str:
    """Return actual against expected. An `error` above 0 is the standard error of an estimated expected total."""
    estimated = f" (estimated, ± {amount(1.96 * error, 2)})" if error else ""
    ratio = f"; ratio {actual / expected:.3f}" if actual > 0 and expected > 0 else ""
    return f"actual {amount(actual)}, expected {amount(expected)}{estimated}{ratio}"


def amount(value: float | None, digits: int = 6) -> str:
    return f"{value:,.0f}" if value is not None and 1000 <= abs(value) < 1e15 else shown(value, digits)


def holdout_facts(fit: Record) -> Iterator[Fact]:
    """Yield the holdout's size and totals, and what the guard compared."""
    if held := fit.get("holdout"):
        new = f" ({held['new_class_rows']:,} of a new class)" if "new_class_rows" in held else ""
        totals = f": {balance(held['actual'], held['expected'])}" if held.get("expected") is not None else ""
        yield "Holdout", f"{counted(held['rows'], 'row')}{new}{totals}"
    if fit.get("refit"):
        yield "Refit", "this fit includes the held-out rows; their scores are those of the fit without them"
    if "guard" in fit:
        yield "Guard", _guard(fit["guard"])


def _guard(guard: Record | None) -> str:
    if guard is None:
        return "passed: there was no published model to compare with"
    error = f", standard error {shown(guard['std_error'], 2)}" if "std_error" in guard else ""
    constant = f", a constant's {shown(guard['constant_loss'], 6)}" if "constant_loss" in guard else ""
    return (
        f"passed on {counted(guard['rows'], 'held-out row')}: deviance {shown(guard['loss'], 6)}, the published "
        f"model's {shown(guard['published_loss'], 6)} ({guard['increase']:+z.2%}{error}){constant}"
    )


def scores_table(title: str, record: Record, against: Record | None = None) -> Table | None:
    """Return each metric beside the constant model's, and beside those of a model that it is set `against`.

    The `record` is that of `evaluate`, or of a fit, whose holdout is meant.
    """
    scores, offset = (
        (record, record["columns"]["offset"]) if "by" in record else (record.get("holdout"), record.get("offset"))
    )
    if not scores:
        return None
    names = {"deviance": "deviance", "explained": "deviance explained", "gini": "Gini"} | METRICS
    constant = {"explained": 0.0, "gini": None if offset else 0.0} | {
        key.removeprefix("constant_"): scores[key] for key in scores if key.startswith("constant_")
    }
    columns = {"model": scores} | ({"against": against} if against else {})
    columns |= {"constant": constant} if "deviance" in constant else {}
    known = [key for key in names if scores.get(key) is not None and not math.isnan(scores[key])]
    rows = [[names[key], *(_metric(key, own.get(key)) for own in columns.values())] for key in known]
    return Table([title, *columns], rows)


def _metric(key: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.2%}" if key == "explained" else shown(round(value, 10) + 0.0 if key == "r2" else value)


def fit_facts(fit: Record) -> Iterator[Fact]:
    """Yield how far the fit is from the optimum, and what it cost: a line for each."""
    ending = (
        "converged"
        if fit["converged"]
        else "not corrected"
        if fit.get("sample") and not fit.get("correction")
        else ENDINGS.get(fit.get("status", ""), "not converged")
    )
    kind = fit.get("distance_kind", "measured")
    gap = f"{'at most ' * (kind == 'estimated')}{shown(fit['distance'], 2)} standard errors"
    optimum = "the optimum of those rows" if "fraction" in fit.get("inputs", {}) else "the full-data optimum"
    yield "Distance", f"{gap} from {optimum} ({'estimated, 99% limit' if kind == 'estimated' else kind}; {ending})"
    if "passes" in fit:
        part = (fit["sample_rows"] or fit["rows"]) < fit["rows"]
        on = f"a sample of {counted(fit['sample_rows'], 'row')}" if part else "all the rows"
        yield "Cost", f"{cost(fit)}; {fit['solver']}, {counted(fit['epochs'], 'epoch')} on {on}"


def cost(record: Record) -> str:
    passes, files = counted(round(record["passes"], 2), "pass", "passes"), counted(record["files_read"], "file")
    in_memory = record.get("inputs", {}).get("files") == 0
    return f"{passes}{'' if in_memory else f' over {files}'}, {record['seconds']:.2f} s"


def coefficients(fit: Record, label: str | None, fold: bool = True) -> Table:
    """Return one class's coefficients. If they are many, the largest terms are each folded into one line."""
    found = findings.coefficient_columns(fit, label)
    columns = {"": found["name"], "estimate": found["estimate"]}
    if "p" in found:
        columns |= {"std. error": found["error"], "lower 95%": found["lower"], "upper 95%": found["upper"]}
    if fit["link"] in RATIOS:
        columns["exp(estimate)"] = [_ratio(*pair) for pair in zip(found["name"], found["estimate"], strict=True)]
    if "p" in found:
        columns["statistic"] = [shown(value, 4) for value in found["statistic"]]
        columns |= {"p": list(map(p_value, found["p"])), " ": list(map(_stars, found["p"]))}
    lines = list(zip(*columns.values(), strict=True))
    rows: list[Any] = lines[: fit.get("options", {}).get("intercept", True)]
    sizes, rest = term_sizes(fit, found["name"][1:]), iter(lines[1:])
    folded = _folded(sizes) if fold else set()
    for term, size in sizes.items():
        own = list(itertools.islice(rest, size))
        if term in folded:
            p, estimates = fit.get("terms", {}).get(term, {}).get("p"), [line[1] for line in own if line[1] is not None]
            span = f", {shown(min(estimates), 3)} to {shown(max(estimates), 3)}" if estimates else ""
            line = {"": f"{term}: {size:,} coefficients{span}", "p": p_value(p), " ": _stars(p)}
            own = [tuple(line.get(name, "") for name in columns)]
        rows += own
    note = "A folded term shows the Wald test of all its coefficients. They are in --json and table()." * bool(folded)
    return Table(list(columns), rows, note, whole=True)


def term_sizes(fit: Record, names: list[str]) -> dict[str, int]:
    """Return how many of the coefficients belong to each term. In earlier releases' records their names tell."""
    runs = itertools.groupby(names, lambda name: name.partition("=")[0])
    sizes = fit.get("term_sizes") or {term: len(list(own)) for term, own in runs}
    return sizes if sum(sizes.values()) == len(names) else dict.fromkeys(names, 1)


def _folded(sizes: dict[str, int]) -> set[str]:
    folded, lines = set(), sum(sizes.values())
    for term in sorted(sizes, key=lambda term: -sizes[term]):
        if lines > MOST_LINES and sizes[term] > NEVER_FOLDED:
            folded.add(term)
            lines -= sizes[term] - 1
    return folded


def _ratio(name: str, estimate: float | None) -> float | str:
    """Return exp(estimate), but not for one function of a spline or a polynomial, where it means nothing."""
    in_basis = re.search(r"\b(bs|ns|poly)\(.*\)\[\d+\]", name)
    return "" if estimate is None or in_basis else math.exp(estimate) if estimate < 700 else math.inf


def p_value(p: float | None) -> str:
    return f"<{LEAST_P}" if p is not None and p < LEAST_P else shown(p, 3)


def _stars(p: float | None) -> str:
    return next((mark for limit, mark in STARS if p is not None and p < limit), "")
