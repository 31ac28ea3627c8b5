"""Compiled loops behind a block's products. A code below 0 stands for no column."""

import numpy as np

from samplegd.common.jit import compiled
from samplegd.glm.scratch import scratch

TILE = 512  # rows that are transposed at a time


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
                    eta[k, i] += effects[k, codes[c, i]]


@compiled
def add_level_sums(codes: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for k in range(values.shape[0]):
        for i in range(codes.shape[1]):
            for c in range(codes.shape[0]):
                if codes[c, i] >= 0:
                    sums[k, codes[c, i]] += values[k, i]


def add_level_gram(dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, gram: np.ndarray) -> None:
    """Add the levels' rows of the lower triangle of `X diag(weights) Xᵀ`."""
    d, padded = len(dense), -(-len(dense) // 8) * 8  # whole vectors, so that the inner loop has no remainder
    sums, rows = scratch("level sums", (len(gram) - d, padded)), scratch("level rows", (TILE, padded))
    sums[:], rows[:] = 0, 0
    _level_products(dense, codes, weights, rows, sums)
    gram[d:, :d] += sums[:, :d]
    np.einsum("ii->i", gram)[d:] += sums[:, 0]
    for a in range(1, len(codes)):
        own = np.flatnonzero(codes[a] >= 0) if 2 * np.count_nonzero(codes[a] >= 0) < len(weights) else None
        some = (codes, weights) if own is None else (codes[: a + 1].take(own, axis=1), weights[own])
        _add_pairs(*some, a, d, gram)


@compiled
def _level_products(
    dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray
) -> None:
    """Add up the weighted dense columns by level, into `sums`. `rows` is room to transpose a tile of them."""
    members, levels = np.empty(TILE * len(codes) + 1, np.uint32), np.empty(TILE * len(codes) + 1, np.uint32)
    for start in range(0, len(weights), TILE):
        own, count = weights[start : start + TILE], np.uint64(0)
        for j in range(len(dense)):
            column = dense[j, start:]
            for i in range(len(own)):
                rows[i, j] = column[i] * own[i]
        for i in range(len(own)):
            for c in range(len(codes)):
                code = codes[c, np.uint64(start + i)]
                members[count], levels[count] = i, code
                count += np.uint64(code >= 0)
        for k in range(count):
            level, member = levels[k], members[k]
            for j in range(rows.shape[1]):
                sums[level, j] += rows[member, j]


@compiled
def _add_pairs(codes: np.ndarray, weights: np.ndarray, a: int, d: int, gram: np.ndarray) -> None:
    """Add each row's weight where its level in `codes[a]` meets each of its earlier ones. The levels start at `d`.

    The places are computed first, with vectors. A row that lacks either level adds to one above the diagonal.
    """
    flat, places = gram.reshape(-1), np.empty(len(weights), np.uint32)
    width, corner, spare = np.uint32(len(gram)), np.uint32(d * len(gram) + d), flat[1]
    for b in range(a):
        for i in range(len(weights)):
            high, low = max(codes[a, i], codes[b, i]), min(codes[a, i], codes[b, i])
            places[i] = corner + np.uint32(high) * width + np.uint32(low) if low >= 0 else np.uint32(1)
        for i in range(len(weights)):
            flat[places[i]] += weights[i]
    flat[1] = spare
