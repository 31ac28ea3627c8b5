"""Compiled loops behind the products of a block that has valued columns. A place below 0 stands for no column."""

import numpy as np

from samplegd.common.jit import compiled, inlined

TABLE_BITS = 14
MOST_JOINT_SUMS = 200_000  # few enough to stay in the processor's cache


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


def add_sparse_gram(
    dense: np.ndarray, codes: np.ndarray, places: np.ndarray, values: np.ndarray, weights: np.ndarray, gram: np.ndarray
) -> None:
    """Add the sparse columns' rows of the lower triangle of `X diag(weights) Xᵀ`.

    Interactions have many rows of codes, but often few combinations of them. Summing by those takes half the time.
    """
    most = min(len(weights) // 4, MOST_JOINT_SUMS // len(gram), 1 << (TABLE_BITS - 2))
    joint, examples = _combinations(codes, most)
    if len(examples):
        _add_by_combination(dense, joint, codes[:, examples], places, values, weights, gram)
    else:
        _add_by_row(dense, codes, places, values, weights, gram)


@compiled
def _combinations(codes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each row's combination of codes, and a row that has each; or none, if there are too many."""
    n, size = codes.shape[1], 1.0
    keys, numbers, examples = np.zeros(n, np.uint64), np.empty(n, np.uint32), np.empty(most, np.int64)
    for c in range(len(codes) if most else 0):
        least = codes[c].min()
        radix = codes[c].max() - least + 1
        size *= radix
        for i in range(n):
            keys[i] = keys[i] * np.uint64(radix) + np.uint64(codes[c, i] - least)
    table, count = np.full(1 << TABLE_BITS, -1, np.int32), 0
    for i in range(n if size < 2.0**63 else 0):
        slot = np.int64(keys[i] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - TABLE_BITS))
        while table[slot] >= 0 and keys[examples[table[slot]]] != keys[i]:
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            if count == most:
                return numbers, examples[:0]
            table[slot], examples[count] = count, i
            count += 1
        numbers[i] = table[slot]
    return numbers, examples[:count]


@compiled
def _add_by_combination(
    dense: np.ndarray,
    joint: np.ndarray,
    combinations: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    gram: np.ndarray,
) -> None:
    """`sums` has a row for each sparse column and then for each combination, with its products with every column."""
    d, count = len(dense), len(gram) - len(dense)
    sums, row = np.zeros((count + combinations.shape[1], len(gram))), np.empty(d)
    pairs = sums[:, d:]
    for i in range(len(weights)):
        own = np.uint64(count + joint[i])
        for j in range(d):
            row[j] = weights[i] * dense[j, i]
        for j in range(d):
            sums[own, j] += row[j]
        for s in range(len(places)):
            if places[s, i] >= 0:
                column, value = np.uint32(places[s, i]), values[s, i]
                for j in range(d):
                    sums[column, j] += value * row[j]
                value *= weights[i]
                pairs[own, column] += value
                for t in range(s + 1):
                    if places[t, i] >= 0:
                        pairs[column, np.uint32(places[t, i])] += value * values[t, i]
    for k in range(combinations.shape[1]):
        for a, level in enumerate(combinations[:, k]):
            if level >= 0:
                for j in range(len(gram)):
                    sums[level, j] += sums[count + k, j]
                for other in combinations[: a + 1, k]:
                    if other >= 0:
                        pairs[level, other] += sums[count + k, 0]
    for k in range(count):
        for j in range(d + k + 1):
            gram[d + k, j] += sums[k, j] + (pairs[j - d, k] if d <= j < d + k else 0.0)


@compiled
def _add_by_row(
    dense: np.ndarray, codes: np.ndarray, places: np.ndarray, values: np.ndarray, weights: np.ndarray, gram: np.ndarray
) -> None:
    d, count = len(dense), len(gram) - len(dense)
    padded = (d + 7) // 8 * 8  # whole vectors, so that the inner loop has no remainder
    sums, row, pairs = np.zeros((count, padded)), np.zeros(padded), gram[d:, d:]
    active, entries = np.empty(len(codes) + len(places) + 1, np.uint32), np.ones(len(codes) + len(places) + 1)
    for i in range(len(weights)):
        weight = weights[i]
        for j in range(d):
            row[j] = weight * dense[j, i]
        for a in range(_row_entries(codes, places, values, i, active, entries)):
            column, entry = active[a], entries[a]
            for j in range(padded):
                sums[column, j] += entry * row[j]
            for b in range(a + 1):
                pairs[max(column, active[b]), min(column, active[b])] += weight * entry * entries[b]
    for k in range(count):
        for j in range(d):
            gram[d + k, j] += sums[k, j]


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
