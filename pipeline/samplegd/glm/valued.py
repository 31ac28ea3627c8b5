"""Compiled loops behind the products of a block that has valued columns. A place below 0 stands for no column."""

import numpy as np

from samplegd.common.jit import compiled, inlined


@compiled
def add_valued_effects(places: np.ndarray, values: np.ndarray, effects: np.ndarray, eta: np.ndarray) -> None:
    for k in range(eta.shape[0]):
        for s in range(places.shape[0]):
            for i in range(places.shape[1]):
                if places[s, i] >= 0:
                    eta[k, i] += effects[k, np.uint32(places[s, i])] * values[s, i]


@compiled
def add_valued_sums(places: np.ndarray, values: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for k in range(weights.shape[0]):
        for i in range(places.shape[1]):
            for s in range(places.shape[0]):
                if places[s, i] >= 0:
                    sums[k, np.uint32(places[s, i])] += weights[k, i] * values[s, i]


@compiled
def add_sparse_quadratic(
    codes: np.ndarray, places: np.ndarray, values: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    """Add `xᵀ matrix x` to `out`, where x is each row's part in the sparse columns."""
    active, entries = np.empty(len(codes) + len(places) + 1, np.uint32), np.ones(len(codes) + len(places) + 1)
    for i in range(len(out)):
        count = _row_entries(codes, places, values, i, active, entries)
        for a in range(count):
            for b in range(count):
                out[i] += entries[a] * entries[b] * matrix[active[a], active[b]]


@inlined
def _row_entries(
    codes: np.ndarray, places: np.ndarray, values: np.ndarray, i: int, active: np.ndarray, entries: np.ndarray
) -> int:
    """List the sparse columns of row `i` in `active`, with their `entries`. Returns their number."""
    count = 0
    for c in range(len(codes)):
        active[count], entries[count] = codes[c, i], 1.0
        count += codes[c, i] >= 0
    for s in range(len(places)):
        active[count], entries[count] = places[s, i], values[s, i]
        count += places[s, i] >= 0
    return count
