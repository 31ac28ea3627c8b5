"""What the summary and the page of `evaluate` both say."""

from collections.abc import Iterator

from samplegd.report.parts import Fact, Record, Table
from samplegd.report.summary import amount, balance
from samplegd.report.wording import counted, shown

CLEAR = 1.96  # standard errors


def facts(record: Record) -> Iterator[Fact]:
    yield from ((role.capitalize(), name) for role, name in record["columns"].items() if name)
    if "new_class_rows" in record:
        yield "New classes", f"{counted(record['new_class_rows'], 'row')}, which count only as wrong answers"
    if isinstance(record["actual"], dict):
        yield from ((f"Class {shown(k)}", balance(n, record["expected"][k])) for k, n in record["actual"].items())
    elif record["expected"] is not None:
        yield "Total", balance(record["actual"], record["expected"])
    if "against" in record:
        yield "Against", against_verdict(record["against"])


def against_verdict(against: Record) -> str:
    gap, error = against["difference"], against["std_error"]
    if gap is None or error is None or error != error:
        return "the two models' deviances have no finite difference with a standard error"
    winner = (
        "neither is clearly better"
        if abs(gap) <= CLEAR * error
        else f"{'this' if gap < 0 else 'the other'} model is better"
    )
    return f"{winner}: the mean deviance differs by {shown(gap, 3)}, with a standard error of {shown(error, 2)}"


def outcome(group: Record, label: str | None = None) -> tuple[float, float]:
    """Return a group's actual and expected total. A multinomial's are those of one class."""
    actual, expected = (group[key] if label is None else group[key][label] for key in ("actual", "expected"))
    return actual, float("nan") if expected is None else expected


def classes_in(groups: list[Record]) -> list[str | None]:
    return list(groups[0]["actual"]) if groups and isinstance(groups[0]["actual"], dict) else [None]


def groups_table(name: str, groups: list[Record], columns: Record) -> Table:
    """Return actual against expected for each level or band, with its exposure if the `columns` give it one."""
    exposure = bool(columns["exposure"] or columns["weight"])
    classes, rows = classes_in(groups), []
    for group in groups:
        for label in classes:
            actual, expected = outcome(group, label)
            ratio = f"{actual / expected:.3f}" if expected > 0 and actual >= 0 else None
            sizes = [group["rows"], *[amount(group["exposure"])] * exposure]
            rows.append(
                [group["level"], *[label] * (label is not None), *sizes, amount(actual), amount(expected), ratio]
            )
    lead = [name, *["class"] * (classes != [None])]
    return Table([*lead, "rows", *["exposure"] * exposure, "actual", "expected", "ratio"], rows, left=len(lead))
