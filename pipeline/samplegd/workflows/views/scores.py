"""The tables that a scoring pass gives: by a column, by the prediction, and by two models' disagreement."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from samplegd.data.schema import Column
from samplegd.design.factors import Factor, Grouping
from samplegd.design.levels import MISSING, in_order
from samplegd.model import Model
from samplegd.result import Inline, Omissible, Record
from samplegd.scan import metrics
from samplegd.scan.groups import Bands, in_bands
from samplegd.scan.histogram import Histogram
from samplegd.scan.ranking import cumulative_curve, equal_bands
from samplegd.scan.scored import OUTCOMES, ROWS, VOLUME
from samplegd.workflows.scoring import Scores

LIFT, CALIBRATION = 10, 20  # bands
LEAST_IN_BAND = 10  # rows, on average


@dataclass(frozen=True)
class Totals:
    """Some rows' weighted totals. A multinomial's `actual` and `expected` are by class."""

    rows: int
    exposure: float  # times the weight; without an exposure, the weight alone
    actual: Any
    expected: Any

    @classmethod
    def of(cls, amounts: np.ndarray, classes: tuple[str, ...] = ()) -> Totals:
        """`amounts` are summed `Predicted.amounts`, and `classes` are those of a multinomial."""
        both = amounts[OUTCOMES : OUTCOMES + 2 * max(len(classes), 1)].reshape(2, -1).tolist()
        actual, expected = (dict(zip(classes, own, strict=True)) if classes else own[0] for own in both)
        return cls(round(amounts[ROWS]), float(amounts[VOLUME]), actual, expected)


@dataclass(frozen=True)
class Group:
    """The rows of one level, or of a band of a number, which runs from above `lower` up to `upper`."""

    level: str
    totals: Inline[Totals]
    lower: Omissible[float] = None
    upper: Omissible[float] = None


@dataclass(frozen=True)
class RankedBand:
    """The rows whose prediction, or whose disagreement, is above the last band's `upper` and at most this one's."""

    upper: float
    totals: Inline[Totals]
    against: Omissible[float] = None  # the total that the other model expects


@dataclass(frozen=True)
class Curves:
    """How a model's predictions order the rows, and how true they are. Each curve's points are shares."""

    calibration: list[RankedBand]
    lift: list[RankedBand]
    lorenz: Omissible[Record] = None
    roc: Omissible[Record] = None


def classes_of(model: Model) -> tuple[str, ...]:
    """Return the classes that a model's totals are split by."""
    return model.classes if model.family.outputs > 1 else ()


def curves(scores: Scores) -> Curves:
    model, own = scores.models[0], scores.metrics[0]
    family, ranks = model.family, scores.tally.found["model 0"]["ranks"].in_order()
    origin, sign = metrics.rank_origin(family, model.predictor.centre), -1 if family.link == "inverse" else 1
    with np.errstate(all="ignore"):
        uppers = ranks.edges if family.outputs > 1 else family.mean(origin + sign * ranks.edges)
    volume, actual, lorenz, roc = ranks.sums[:, VOLUME], ranks.sums[:, OUTCOMES], None, None
    if np.isfinite(own.get("gini", np.nan)):
        lorenz = dict(zip(("exposure", "actual"), cumulative_curve(volume, actual), strict=True))
    if np.isfinite(own.get("auc", np.nan)):
        shares = cumulative_curve((volume - actual)[::-1], actual[::-1])
        roc = dict(zip(("false_positive", "true_positive"), shares, strict=True))
    return Curves(_ranked(uppers, ranks.sums, CALIBRATION), _ranked(uppers, ranks.sums, LIFT), lorenz, roc)


def double_lift(scores: Scores) -> list[RankedBand] | None:
    """Return bands by the ratio of the first model's prediction to the second's, or a Gaussian's difference."""
    if "disagreement" not in scores.tally.found:
        return None
    gaps = scores.tally.found["disagreement"].in_order()
    ratios = metrics.compared_by_ratio(scores.models[0].family)
    return _ranked(np.exp(gaps.edges.clip(max=700)) if ratios else gaps.edges, gaps.sums, LIFT)


def _ranked(uppers: np.ndarray, sums: np.ndarray, count: int) -> list[RankedBand]:
    starts = equal_bands(sums[:, VOLUME], max(min(count, int(sums[:, ROWS].sum()) // LEAST_IN_BAND), 1))
    bands = zip(uppers[np.r_[starts[1:], 0] - 1].tolist(), np.add.reduceat(sums, starts), strict=True)
    return [RankedBand(upper, Totals.of(own), *own[OUTCOMES + 2 :].tolist()) for upper, own in bands]


def groups(scores: Scores, factor: Factor, columns: Mapping[str, Column], even: bool = False) -> list[Group]:
    """Return a factor's levels in order, or its bands, and last the rows that miss it. `even` is as in `in_bands`."""
    found, classes = scores.tally.found[f"by {factor.name}"], classes_of(scores.models[0])
    if isinstance(found, Histogram):
        return _banded(in_bands(found, even), factor.expression[0] == "date", classes)
    assert isinstance(factor, Grouping)
    sums = dict(zip(*found, strict=True))
    column = columns.get(factor.expression[1]) if factor.expression[0] == "label" else None
    order = [*in_order((level for level in sums if level is not None), column), *[None] * (None in sums)]
    return [Group(MISSING if level is None else level, Totals.of(sums[level], classes)) for level in order]


def _banded(bands: Bands, dates: bool, classes: tuple[str, ...]) -> list[Group]:
    found = []
    for (low, high), sums in zip(bands.edges, bands.sums, strict=True):
        lower, upper = (spelled(edge, dates) for edge in (low, high))
        level = upper if low == high else f"({lower}, {upper}{']' if high < np.inf else ')'}"
        found.append(Group(level, Totals.of(sums, classes), low, high))
    return found + [Group(MISSING, Totals.of(sums, classes)) for sums in bands.missing]


def spelled(value: float, date: bool = False) -> str:
    """Return a number in full, or the time that many days after 1970."""
    if date and abs(value) < 700_000:
        return str(datetime(1970, 1, 1) + timedelta(milliseconds=round(value * 86_400_000))).removesuffix(" 00:00:00")
    return repr(float(value)).removesuffix(".0")
