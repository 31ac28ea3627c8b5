"""The bases of R's `bs` and `ns` as piecewise polynomials, which take a few multiplications a row to evaluate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import factorial
from typing import Any

import numpy as np

from samplegd.common.jit import compiled, inlined

FEW_EDGES = 24  # up to this many, comparing with each is faster than a binary search


@dataclass(frozen=True)
class Pieces:
    """Basis functions by piece. A piece lists only a run of them, from `first` on, and the others are zero there.

    Piece k starts at `starts[k]`, and its polynomials are in `(x - starts[k]) * scales[k]`. The last piece is the upper
    bound alone.
    """

    starts: np.ndarray
    scales: np.ndarray
    first: np.ndarray
    coefficients: np.ndarray  # (pieces, slots, degree + 1), from the constant up

    def at(self, x: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        """Fill `columns` and `values`, both (slots, n), for the points `x`. Beyond an end, a point is at that end."""
        pieces = bands(x, self.starts[1:], upper_closed=False)
        _evaluate(x, pieces, self.starts, self.scales, self.first, self.coefficients, columns, values)


def spline_basis(knots: Sequence[float], bounds: Sequence[float], degree: int, natural: bool) -> Any:
    """Return SciPy's B-splines without the first, or their combinations that have no curvature at the bounds."""
    from scipy.interpolate import BSpline  # slow to import, and only splines need it

    (low, high), count = bounds, len(knots) + degree + 1
    padded = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)]
    mix = np.eye(count)[:, 1:]
    if natural:  # the same QR factorisation as R's, so that the columns are R's too
        mix = mix @ np.linalg.qr(BSpline(padded, mix, degree)([low, high], 2).T, "complete")[0][:, 2:]
    return BSpline(padded, mix, degree)


@lru_cache(maxsize=256)
def spline_pieces(knots: Sequence[float], bounds: Sequence[float], degree: int, natural: bool) -> Pieces:
    """Return the `spline_basis` as its Taylor series at each knot."""
    basis = spline_basis(knots, bounds, degree, natural)
    starts, width = np.unique(basis.t), basis.c.shape[1]
    lengths = np.r_[np.diff(starts), 0]
    full = np.stack([basis(starts, k) * lengths[:, None] ** k / factorial(k) for k in range(degree + 1)], axis=-1)
    slots = width if natural else min(degree + 1, width)
    first = np.minimum(full.any(axis=-1).argmax(axis=1), width - slots).astype(np.int32)
    runs = np.array([piece[start : start + slots] for piece, start in zip(full, first, strict=True)])
    return Pieces(starts, np.divide(1, lengths, out=np.zeros(len(starts)), where=lengths > 0), first, runs)


def bands(x: np.ndarray, edges: np.ndarray, upper_closed: bool) -> np.ndarray:
    """Return how many `edges` each point has passed. One that is on an edge has, unless bands are `upper_closed`."""
    if len(edges) > FEW_EDGES:
        return np.searchsorted(edges, x, "left" if upper_closed else "right").astype(np.int32)
    return _count_below(x, edges if upper_closed else np.nextafter(edges, -np.inf))


@compiled
def _count_below(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    out = np.zeros(len(x), np.int32)
    for edge in edges:
        for i in range(len(x)):
            out[i] += edge < x[i]
    return out


@compiled
def _evaluate(
    x: np.ndarray,
    pieces: np.ndarray,
    starts: np.ndarray,
    scales: np.ndarray,
    first: np.ndarray,
    coefficients: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    _, slots, order = coefficients.shape
    for i in range(len(x)):
        k = np.uint32(pieces[i])
        t = max(x[i] - starts[k], 0.0) * scales[k]
        if slots == order == 4:  # cubic B-splines, for which loops of a known length are unrolled
            for s in range(4):
                columns[s, i], values[s, i] = first[k] + s, _horner(coefficients, k, s, 4, t)
        else:
            for s in range(slots):
                columns[s, i], values[s, i] = first[k] + s, _horner(coefficients, k, s, order, t)


@inlined
def _horner(coefficients: np.ndarray, piece: int, slot: int, order: int, t: float) -> float:
    total = coefficients[piece, slot, order - 1]
    for power in range(2, order + 1):
        total = total * t + coefficients[piece, slot, order - power]
    return total
