"""What follows from rows in the order of their predictions: the Gini index, ROC, and bands of equal exposure.

Each function takes sums by bin, from the lowest prediction to the highest. The rows in one bin count as tied.
"""

import numpy as np

CURVE_POINTS = 200


def gini(volume: np.ndarray, actual: np.ndarray) -> float:
    """Return twice the area between the diagonal and the Lorenz curve, or NaN unless the outcomes are amounts."""
    if actual.min() < 0 or not actual.any():
        return np.nan
    return 1 - 2 * volume @ (np.cumsum(actual) - actual / 2) / (volume.sum() * actual.sum())


def auc(weight: np.ndarray, positive: np.ndarray) -> float:
    """Return the area under the ROC curve, or NaN if there is one class."""
    negative = weight - positive
    return positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum())


def cumulative_curve(across: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the running shares of two amounts, from (0, 0) to (1, 1), at about evenly spaced bins' ends."""
    x, y = (np.r_[0, sums / sums[-1]] for sums in (np.cumsum(across), np.cumsum(up)))
    kept = np.unique(np.searchsorted(x + y, np.linspace(0, 2, CURVE_POINTS + 1)).clip(max=len(x) - 1))
    return x[kept], y[kept]


def equal_bands(volume: np.ndarray, count: int) -> np.ndarray:
    """Return the first bin of each of up to `count` bands of about equal volume. No bin is split."""
    bands = ((np.cumsum(volume) - volume / 2) / volume.sum() * count).astype(np.intp).clip(max=count - 1)
    return np.flatnonzero(np.diff(bands, prepend=-1))
