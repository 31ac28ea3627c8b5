"""Compiled loops behind a block's products. A code below 0 stands for no column."""

import numpy as np
from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp"})


@compiled
def scale_rows(dense: np.ndarray, root: np.ndarray, out: np.ndarray) -> None:
    for j in range(dense.shape[0]):
        for i in range(dense.shape[1]):
            out[j, i] = dense[j, i] * root[i]


@compiled
def add_level_effects(codes: np.ndarray, effects: np.ndarray, eta: np.ndarray) -> None:
    for k in range(eta.shape[0]):
        for c in range(codes.shape[0]):
            for i in range(codes.shape[1]):
                if codes[c, i] >= 0:
                    eta[k, i] += effects[k, codes[c, i]]


@compiled
def add_level_sums(codes: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for k in range(values.shape[0]):
        for i in range(codes.shape[1]):
            for c in range(codes.shape[0]):
                if codes[c, i] >= 0:
                    sums[k, codes[c, i]] += values[k, i]


@compiled
def add_level_gram(dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, gram: np.ndarray) -> None:
    """The levels' rows of the lower triangle of `X diag(weights) Xᵀ`."""
    d = dense.shape[0]
    row = np.empty(d)
    active = np.empty(codes.shape[0], np.uint64)
    for i in range(codes.shape[1]):
        count = 0
        for c in range(codes.shape[0]):
            if codes[c, i] >= 0:
                active[count] = d + codes[c, i]
                count += 1
        if count:
            weight = weights[i]
            for j in range(d):
                row[j] = weight * dense[j, i]
            for a in range(count):
                level = active[a]
                for j in range(d):
                    gram[level, j] += row[j]
                for b in range(a + 1):
                    gram[max(level, active[b]), min(level, active[b])] += weight
