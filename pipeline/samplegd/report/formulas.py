"""The lines of a summary that are about a formula's terms."""

from collections.abc import Iterator

from samplegd.report.findings import LEAST_P
from samplegd.report.parts import Fact, Record, Table
from samplegd.report.wording import counted, shown

NOVELTIES = {
    "empty_cells": ("New combinations", "they get no effect of their own"),
    "beyond_range": ("Beyond the range", "they get the spline's end value"),
}


def model_of(fit: Record) -> str:
    """Return the formula on one line and with its target, or without a formula the target alone."""
    formula = " ".join((fit.get("formula") or "").split())
    return f"{fit['target']} {formula}" if formula.startswith("~") else formula or fit["target"]


def terms_table(fit: Record) -> Table | None:
    """Return the Wald tests of the terms that have several coefficients. The others' are their coefficient's own."""
    tests = {name: test for name, test in fit.get("terms", {}).items() if test["df"] > 1 and test["p"] is not None}
    rows = [
        [name, test["df"], shown(test["statistic"], 5), f"<{LEAST_P}" if test["p"] < LEAST_P else shown(test["p"], 3)]
        for name, test in tests.items()
    ]
    return Table(["term", "df", "Wald", "p"], rows) if rows else None


def prediction_facts(record: Record) -> Iterator[Fact]:
    """Yield what `predict` has to say of rates, and of rows that the terms never met in training."""
    if record.get("rate"):
        yield "Exposure", "1 in every row"
    for key, (label, consequence) in NOVELTIES.items():
        if counts := [f"{name} in {counted(rows, 'row')}" for name, rows in record.get(key, {}).items()]:
            yield label, f"{', '.join(counts)}; {consequence}"
