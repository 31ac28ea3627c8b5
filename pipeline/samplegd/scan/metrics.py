"""A model's metrics, and its difference from another model, as statistics of `Scored` rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from samplegd.glm.families import Family
from samplegd.scan.histogram import MOST_BINS, ROUNDING, Binned
from samplegd.scan.ranking import auc, gini
from samplegd.scan.scored import OUTCOMES, VOLUME, Predicted, Scored
from samplegd.scan.statistic import Reduction, Statistic, Together

ALL_BINS = 24 * MOST_BINS  # a search over many models gets coarser bins, so that their histograms stay small
WEIGHT, DEVIANCE, RIGHT, ABSOLUTE, SQUARED, CENTRED, CENTRED_SQUARED, AMOUNTS = range(8)
CONSTANT = -1  # as the number of a model


def score_statistic(model: int, family: Family, centre: np.ndarray, models: int) -> Statistic[Scored, dict[str, Any]]:
    """Return the statistic that `metrics_of` takes, for one of several `models`. `centre` is its mean predictor."""
    ranks = Binned(partial(_by_rank, model, rank_origin(family, centre)), min(MOST_BINS, ALL_BINS // models), ROUNDING)
    return Together({"sums": Reduction(partial(_sums, model, centre)), "ranks": ranks})


def rank_origin(family: Family, centre: np.ndarray) -> float:
    """Return the linear predictor that ranks are counted from. Bins are finest near it."""
    return 0.0 if family.outputs > 1 else float(centre[0])


def _sums(model: int, centre: np.ndarray, scored: Scored) -> np.ndarray:
    rows, sums = scored.models[model], np.zeros(AMOUNTS)
    family, weight = rows.family, rows.weight
    sums[[WEIGHT, DEVIANCE]] = weight.sum(), rows.deviance @ weight
    if family.classifies:
        sums[RIGHT] = weight @ ((rows.eta.argmax(axis=0) if family.outputs > 1 else rows.mean[0] > 0.5) == rows.y)
    else:
        error, centred = rows.y - rows.mean[0], rows.y - family.mean(centre)
        sums[ABSOLUTE:] = [each @ weight for each in (np.abs(error), error**2, centred, centred**2)]
    return np.r_[sums, rows.amounts.sum(axis=1)]


def _by_rank(model: int, origin: float, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Bin the rows by their predicted rate. A multinomial's outcome is whether its likeliest class was right."""
    rows = scored.models[model]
    if rows.family.outputs > 1:
        top, right = rows.mean.max(axis=0), rows.eta.argmax(axis=0) == rows.y
        return top, np.array([*rows.amounts[:OUTCOMES], rows.weight * right, rows.weight * top])
    rank = (rows.rate if rows.per_exposure else rows.eta)[0] - origin
    return -rank if rows.family.link == "inverse" else rank, rows.amounts


def metrics_of(family: Family, found: Mapping[str, Any], constant: Mapping[str, float]) -> dict[str, float]:
    """Return the metrics by name. Those of the `constant` model follow, as `constant_deviance` and so on."""
    sums, ranks = found["sums"], found["ranks"].in_order().sums
    mean = sums / sums[WEIGHT]
    own, beside = {"deviance": mean[DEVIANCE]}, dict(constant)
    if family.classifies:
        own |= {"log_loss": mean[DEVIANCE] / 2, "accuracy": mean[RIGHT]}
        own |= {"auc": auc(ranks[:, VOLUME], ranks[:, OUTCOMES])} if family.outputs == 1 else {}
        beside["log_loss"] = constant["deviance"] / 2
    else:
        variance = mean[CENTRED_SQUARED] - mean[CENTRED] ** 2
        variance = variance if variance > 1e-13 * mean[CENTRED_SQUARED] else np.nan
        own |= {"mae": mean[ABSOLUTE], "rmse": np.sqrt(mean[SQUARED]), "r2": 1 - mean[SQUARED] / variance}
        beside["r2"] = 1 - constant["rmse"] ** 2 / variance
    own["explained"] = 1 - mean[DEVIANCE] / (constant["deviance"] or np.nan)
    if family.outputs == 1:
        actual, expected = sums[AMOUNTS + OUTCOMES :]
        own |= {"gini": gini(ranks[:, VOLUME], ranks[:, OUTCOMES]), "actual": actual, "expected": expected}
    named = own | {f"constant_{name}": value for name, value in beside.items()}
    return {name: float(value) for name, value in named.items()}


@dataclass(frozen=True)
class Difference:
    """The weighted mean of one model's deviance less another's, row by row, and the standard error of that mean."""

    mean: float
    std_error: float

    @classmethod
    def of(cls, sums: np.ndarray) -> Difference:
        """`sums` is the value of `paired`."""
        rows, weight, total, weights, products, squares = sums
        mean = total / weight
        spread = max(squares - 2 * mean * products + mean**2 * weights, 0)
        return cls(float(mean), float(np.sqrt(spread * rows / (rows - 1)) / weight))


def paired(first: int, second: int) -> Statistic[Scored, np.ndarray]:
    """Return the statistic of two models' `Difference`. Either may be `CONSTANT`."""
    return Reduction(partial(_paired, first, second))


def _paired(first: int, second: int, scored: Scored) -> np.ndarray:
    both = [*scored.models, scored.constant]
    weight = both[first].weight
    gaps = weight * (both[first].deviance - both[second].deviance)
    return np.array([len(gaps), weight.sum(), gaps.sum(), weight @ weight, weight @ gaps, gaps @ gaps])


def disagreement(flipped: bool) -> Statistic[Scored, Any]:
    """Return the first model's amounts and the second's expected total, binned by how far the first's mean is above.

    That is the log of their ratio, or their difference where means may be negative. `flipped` models predict each
    other's other class.
    """
    return Binned(partial(_by_disagreement, flipped), dropped=ROUNDING)


def compared_by_ratio(family: Family) -> bool:
    return family.name != "gaussian"


def _by_disagreement(flipped: bool, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    first, second = scored.models
    other = 1 - second.mean[0] if flipped else second.mean[0]
    gap = np.log(first.mean[0] / other) if compared_by_ratio(first.family) else first.mean[0] - other
    return gap, np.vstack([first.amounts, first.weight * other])


def outcome_range() -> Statistic[Scored, np.ndarray]:
    """Return the statistic of the least and the greatest outcome."""
    return Reduction(_range, _widest)


def _range(scored: Scored) -> np.ndarray:
    rows: Predicted = scored.models[0]
    return np.array([rows.y.min(), rows.y.max()])


def _widest(ranges: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([min((r[0] for r in ranges), default=np.inf), max((r[1] for r in ranges), default=-np.inf)])
