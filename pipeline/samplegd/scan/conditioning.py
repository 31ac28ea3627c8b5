"""Keep the working columns well conditioned, so that their cross-products lose no digits.

Everything here is judged on the whole encoded matrix, in the order: levels, ones, numbers, target. So a number is
measured against the categories and the missing-value patterns too.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from samplegd.design.basis import Basis
from samplegd.glm.linalg import ROUNDING, bordered, gram_schmidt, inverse_rows, replacing
from samplegd.scan.moments import Moments


def noise(moments: Moments, basis: Basis) -> np.ndarray:
    """Return the rounding error in each working column's values, and last in the target's residual."""
    target = np.abs(basis.anchor) @ basis.sizes(moments.gram) + np.sqrt(moments.residual[-1] / moments.weight)
    return np.r_[basis.noise(moments.gram), ROUNDING * target]


def refined(moments: Moments, basis: Basis, limit: float, with_target: bool, valued: Container[str]) -> Basis | None:
    """Return a better basis, if this one magnifies the rounding of cross-products more than `limit` times.

    This is one round of Gram-Schmidt. The target counts only `with_target`: least squares reports its cross-products.
    The `valued` columns take no part: over all their cells they add up to a number, which must keep its own column.
    """
    dense, width, basis = moments.dense, moments.width, basis.over(moments.keys)
    levels = [j for j, (name, _) in enumerate(moments.keys, dense) if name not in valued]
    # Of levels that add up to others, the last is left out. A rare one would make the rest's coefficients cancel.
    levels.sort(key=np.diagonal(moments.gram).__getitem__)
    order = np.r_[levels, :dense, width].astype(np.intp)
    floor = moments.weight * noise(moments, basis) ** 2
    candidates = len(levels) + np.arange(1, dense + with_target)
    gram = bordered(moments.gram, moments.residual)[np.ix_(order, order)]
    rows, magnification = gram_schmidt(gram, floor[order], candidates)
    if magnification.max(initial=0) <= limit:
        return None
    # Replacing a column costs time in every pass, so those that are nearly independent are left.
    worth = magnification > np.sqrt(limit)
    columns, combinations = order[candidates[worth]], np.zeros((np.count_nonzero(worth), width + 1))
    combinations[:, order] = rows[worth]
    rows = _on_the_ones(combinations, moments)
    numbers, anchor = columns < width, basis.anchor - rows[columns == width, :width].sum(axis=0)
    columns, rows = columns[numbers], rows[numbers, :width]
    replaced = np.union1d(basis.replaced, columns)
    return replace(
        basis,
        replaced=replaced,
        rows=(replacing(columns, rows) @ basis.matrix)[replaced].toarray(),
        anchor=replacing(columns, inverse_rows(columns, rows)).T @ anchor,
    )


def _on_the_ones(rows: np.ndarray, moments: Moments) -> np.ndarray:
    """Return the same combinations, with 0 for each category's median level, so that they suit a new level too."""
    names, counts = np.array([name for name, _ in moments.keys], object), moments.level_rows
    for name in dict.fromkeys(names):
        own = np.flatnonzero(names == name)
        if counts[own].sum() == moments.rows:
            weights = np.broadcast_to(counts[own], (len(rows), len(own)))
            median = np.quantile(rows[:, moments.dense + own], 0.5, axis=1, weights=weights, method="inverted_cdf")
            rows[:, moments.dense + own] -= median[:, None]
            rows[:, 0] += median
    return rows
