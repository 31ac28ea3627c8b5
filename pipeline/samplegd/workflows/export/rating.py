"""A model as a rating table: a base, and for each term the amount by which each level or value moves it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from samplegd.design.effects import Effects
from samplegd.design.factors import Value
from samplegd.design.levels import MISSING
from samplegd.design.lookup import MOST_ENTRIES, UNSEEN, TermTable, gap_places
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.workflows.views.scores import spelled
from samplegd.workflows.views.terms import TermEffects, range_of

INTERCEPT, NEW, PER_UNIT = "(intercept)", "(unseen)", "(per unit)"
MOST_WHOLE, STEPS = 200, 40  # a curve is listed at every whole number if there are so few, and else in round steps
FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
PLAIN_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?", re.A)


class Entries(NamedTuple):
    """Some lines of the table. Each of `rows` takes the predictor's coefficients to that line's effect."""

    term: str
    names: list[str]
    levels: list[str]
    rows: sparse.csr_array


def rating_table(model: Model) -> str:
    """Return CSV. Under the log and logit links it has relativities, and the interval is theirs."""
    effects, text = TermEffects(model), io.StringIO()
    ratios, classes = model.family.link in ("log", "logit"), model.classes if model.family.outputs > 1 else ()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(
        [*["class"] * bool(classes), "term", "level", "name", "coefficient", *["relativity"] * ratios, "lower", "upper"]
    )
    found = [(each, effects.estimates(each.rows)) for each in _entries(effects)]
    for k, label in enumerate(classes or [None]):
        for each, estimates in found:
            with np.errstate(over="ignore"):
                numbers = np.vstack([estimates[0, k], np.exp(estimates[:, k])]) if ratios else estimates[:, k]
            for level, name, own in zip(each.levels, each.names, numbers.T.tolist(), strict=True):
                words = [*([] if label is None else [label]), each.term, level, name]
                writer.writerow([*map(as_text, words), *(value if value == value else None for value in own)])
    for factor in model.predictor.effects:
        writer.writerows(_of_factor(factor, ratios))
    return text.getvalue()


def _of_factor(factor: Effects, ratios: bool) -> Iterator[list[Any]]:
    """Yield a line for each level of an absorbed or shrunk factor. Its effects have no intervals."""
    levels = [MISSING if level is None else str(level) for level in factor.table()["level"].to_pylist()]
    effects = np.r_[factor.values, 0]
    for level, effect, ratio in zip([*levels, NEW], effects.tolist(), np.exp(effects * ratios).tolist(), strict=True):
        yield [*map(as_text, (factor.name, level, f"{factor.name}={level}")), effect, *[ratio] * ratios, None, None]


def as_text(text: str) -> str:
    """Return text that no spreadsheet runs as a formula. A leading apostrophe is their mark for plain text."""
    return "'" + text if FORMULA_START.match(text) and not PLAIN_NUMBER.fullmatch(text) else text


def _entries(effects: TermEffects) -> Iterator[Entries]:
    predictor, width = effects.model.predictor, effects.width
    dense, gaps = len(predictor.design.dense), gap_places(predictor)
    base = np.r_[1, -predictor.means[:dense], np.zeros(width - dense - 1)]
    yield Entries(INTERCEPT, [INTERCEPT], [""], sparse.csr_array(base[None]))
    for table in effects.tables:
        yield _of_term(table, width)
        if table.plain and table.numbers:  # a missing value counts as the mean
            row = np.zeros((1, width))
            row[0, table.places[0]] = predictor.means[table.places[0] - 1]
            if table.name in gaps:
                row[0, gaps.pop(table.name)] = 1
            yield Entries(table.name, [f"{table.name}={MISSING}"], [MISSING], sparse.csr_array(row))
    for name, place in gaps.items():
        yield Entries(name, [f"{name}={MISSING}"], [MISSING], sparse.csr_array(([1.0], ([0], [place])), (1, width)))


def _of_term(table: TermTable, width: int) -> Entries:
    """Return a line for each combination of the groupings' levels and of the curves' listed values."""
    axes: list[list[tuple[str, Any]]] = [list(_values(factor)) for factor in table.numbers]
    for levels in table.levels:
        axes.append([*((MISSING if level is None else level, k) for k, level in enumerate(levels)), (NEW, UNSEEN)])
    if np.prod(list(map(len, axes)), dtype=float) > MOST_ENTRIES:
        raise InputError(f"The term {table.name!r} has too many combinations of values for a rating table.")
    lines = list(itertools.product(*axes))
    at = {factor.name: np.array([line[i][1] for line in lines]) for i, factor in enumerate(table.factors)}
    names = [
        ":".join(map(_named, (each.name for each in table.factors), (label for label, _ in line), strict=True))
        for line in lines
    ]
    return Entries(
        table.name, names, [" : ".join(label for label, _ in line) for line in lines], table.rows(at, len(lines), width)
    )


def _named(factor: str, label: str) -> str:
    return factor if label == PER_UNIT else f"{factor}={label}"


def _values(factor: Value) -> Iterator[tuple[str, float]]:
    """Yield the values at which a number is listed. A straight line needs only its effect for each unit."""
    if (ends := range_of(factor)) is None:
        yield PER_UNIT, 1.0
        return
    logged = factor.expression[0] == "log" and factor.expression[1][0] == "column"
    if logged:  # the column's own values are listed, and not their logarithms
        for value in dict.fromkeys(float(f"{x:.3g}") for x in np.exp(np.linspace(*ends, STEPS + 1))):
            yield spelled(value), float(np.log(value))
    else:
        yield from ((spelled(x, factor.expression[0] == "date"), x) for x in _grid(*ends))


def _grid(low: float, high: float) -> Sequence[float]:
    step = 10 ** np.floor(np.log10((high - low) / STEPS * 2))
    step = 1.0 if low == round(low) and high == round(high) and 5 <= high - low <= MOST_WHOLE else step
    return [float(f"{k * step:.12g}") for k in range(int(np.floor(low / step)), int(np.ceil(high / step)) + 1)]
