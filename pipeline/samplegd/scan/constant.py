"""The constant model that suits the scored rows best: one intercept, with the rows' own offsets and exposures.

That intercept is not known during the pass. So the rows are scored exactly under one that is near it, and a histogram
of their offsets tells what the move to the best one changes. Without offsets it has one bin, and is exact.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from samplegd.glm.families import CURVES, Family
from samplegd.scan.histogram import Binned, Histogram
from samplegd.scan.ranking import auc
from samplegd.scan.scored import Scored, deviances
from samplegd.scan.statistic import Reduction, Statistic, Together

STEPS, HALVINGS = 100, 40
NOTHING = 1e-12  # a deviance that has fallen to this share of what it was is rounding error


def constant_statistic(family: Family, has_offsets: bool) -> Statistic[Scored, dict[str, Any]]:
    """Return the statistic that `constant_metrics` takes."""
    parts: dict[str, Statistic[Scored, Any]] = {"sums": Reduction(_sums)}
    if has_offsets:
        parts["offsets"] = Binned(_by_offset)
    if not family.classifies and (family.link in ("log", "identity") or not has_offsets):
        parts["residuals"] = Binned(_by_residual)
    return Together(parts)


def _sums(scored: Scored) -> np.ndarray:
    """Return the weight, the deviance, the squared error, and the total of each output's outcome."""
    rows = scored.constant
    squares = 0 if rows.family.classifies else (rows.y - rows.mean[0]) ** 2 @ rows.weight
    outcomes = scored.models[0].amounts[2 : 2 + rows.family.outputs].sum(axis=1)
    return np.r_[rows.weight.sum(), rows.deviance @ rows.weight, squares, outcomes]


def _by_offset(scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    rows = scored.constant
    assert rows.offset is not None
    return rows.offset, np.array([rows.weight, rows.weight * rows.y, rows.weight * rows.offset])


def _by_residual(scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Bin each row by the change in the constant's mean that would fit it. Under the log link that is a share."""
    rows = scored.constant
    residual, scale = rows.y - rows.mean[0], rows.mean[0] if rows.family.link == "log" else 1
    return residual / scale, np.array([rows.weight * scale, rows.weight * residual])


def constant_metrics(family: Family, centre: np.ndarray, found: Mapping[str, Any]) -> dict[str, float]:
    """Return the best constant's mean `deviance`, and its errors or its accuracy. The rows were scored at `centre`."""
    total, deviance, squares, *outcomes = found["sums"]
    if family.outputs > 1:
        shares = np.array(outcomes) / total
        return {"deviance": 2 * special.entr(shares).sum(), "accuracy": shares.max()}
    bins = found["offsets"].in_order().sums if "offsets" in found else np.array([[total, outcomes[0], 0.0]])
    weight, y, offset = bins[:, 0].copy(), bins[:, 1] / bins[:, 0], bins[:, 2] / bins[:, 0]
    family, classifies = replace(family, rates=family.name == "binomial"), family.classifies
    best = _best_intercept(family, y, offset, weight, centre[0])
    before, after = (deviances(family, y, (c + offset)[None]) @ weight for c in (centre[0], best))
    left = deviance - before + after
    metrics = {"deviance": 0.0 if left < NOTHING * deviance else left / total}
    old, new = (family.mean(c + offset) for c in (centre[0], best))
    if classifies:
        return metrics | {"accuracy": weight @ np.where(new > 0.5, y, 1 - y) / total, "auc": auc(weight, weight * y)}
    metrics["rmse"] = np.sqrt(max(squares + weight @ ((y - new) ** 2 - (y - old) ** 2), 0) / total)
    if "residuals" in found:
        metrics["mae"] = _absolute_error(family, found["residuals"], centre[0], best) / total
    return metrics


def _absolute_error(family: Family, residuals: Histogram, start: float, best: float) -> float:
    mean = CURVES[family.link].mean
    move = np.expm1(best - start) if family.link == "log" else mean(np.array(best)) - mean(np.array(start))
    return np.abs(residuals.sums @ [-move, 1]).sum()


def _best_intercept(family: Family, y: np.ndarray, offset: np.ndarray, weight: np.ndarray, start: float) -> float:
    """Minimise the deviance by Fisher scoring, with steps that are halved until they do no harm."""

    def at(intercept: float) -> tuple[float, float]:
        terms = family.terms(y, (intercept + offset)[None], weight)
        return terms.loss, -terms.slope.sum() / terms.expected.sum()

    loss, step = at(start)
    for _ in range(STEPS):
        tried = ((start + step / 2**k, *at(start + step / 2**k)) for k in range(HALVINGS))
        better = next((each for each in tried if each[1] <= loss + 1e-14 * abs(loss)), None)
        if better is None:
            break
        moved, (start, loss, step) = abs(better[0] - start), better
        if moved <= 1e-13 * abs(start):
            break
    return start
