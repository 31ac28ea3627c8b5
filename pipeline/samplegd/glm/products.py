"""Compiled loops behind a block's products. A code below 0 stands for no column."""

import numpy as np

from samplegd.common.jit import compiled


@compiled
def shift_into(column: np.ndarray, shift: float, start: int, dense: np.ndarray, place: int) -> bool:
    """Fill `dense[place]` with `column[start:] - shift`. Returns whether all of that is surely finite."""
    values, out, total = column[start:], dense[place], 0.0
    for i in range(len(out)):
        out[i] = values[i] - shift
        total += out[i]
    return bool(np.isfinite(total))


@compiled
def scatter_into(columns: np.ndarray, values: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the matrix that has these `values` in these `columns` and zeros elsewhere, less its `shift`."""
    for j in range(len(out)):
        out[j, :] = -shift[j]
    for s in range(len(columns)):
        for i in range(columns.shape[1]):
            out[np.uint32(columns[s, i]), i] += values[s, i]


@compiled
def look_up(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`table[places]`, without NumPy's copy of `places` as 64-bit integers. A place out of range gives the last."""
    out, last = np.empty(len(places), table.dtype), np.uint64(len(table) - 1)
    for i in range(len(places)):
        out[i] = table[min(np.uint64(places[i]), last)]
    return out


@compiled
def mark_missing(values: np.ndarray, code: int, marks: np.ndarray, counts: np.ndarray) -> bool:
    """Turn NaN into 0, and put `code` in that row's next free place in `marks`. Returns whether any is infinite."""
    infinite = False
    for i in range(len(values)):
        if not abs(values[i]) < np.inf:
            if np.isnan(values[i]):
                values[i] = 0
                marks[counts[i], i] = code
                counts[i] += 1
            else:
                infinite = True
    return infinite


@compiled
def add_level_effects(codes: np.ndarray, effects: np.ndarray, eta: np.ndarray) -> None:
    for k in range(eta.shape[0]):
        for c in range(codes.shape[0]):
            for i in range(codes.shape[1]):
                if codes[c, i] >= 0:
                    eta[k, i] += effects[k, np.uint32(codes[c, i])]


@compiled
def add_level_sums(codes: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for k in range(values.shape[0]):
        for i in range(codes.shape[1]):
            for c in range(codes.shape[0]):
                if codes[c, i] >= 0:
                    sums[k, np.uint32(codes[c, i])] += values[k, i]
