"""The weighted cross-products of a block's levels and valued columns, with its dense columns and with each other.

A *table* has a row for each of those sparse columns, and a column for each working column. It is the foot of the
matrix of cross-products, and only its part on and below that matrix's diagonal counts. A code below 0 is no column.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from samplegd.common.jit import compiled, inlined
from samplegd.glm.gram import Four
from samplegd.glm.scratch import scratch

LANES = 12  # dense columns of a row that wait in registers, while they are added to each of its levels
HASH_BITS = 14
MOST_JOINT_SUMS = 200_000  # few enough to stay in the processor's cache
LEAST_JOINT_CODES = 3  # with fewer rows of codes, finding their combinations costs more than it saves


def add_sparse_gram(
    dense: np.ndarray, codes: np.ndarray, places: np.ndarray, values: np.ndarray, weights: np.ndarray, table: np.ndarray
) -> None:
    """Add the sparse columns' rows of `Xᵀ diag(weights) X` to their `table`. The arrays are as in `Block`.

    Rows often have many codes, but few combinations of them. Each combination is then summed as if it were one level.
    """
    count, width = table.shape
    most = min(len(weights) // 4, MOST_JOINT_SUMS // width, 1 << (HASH_BITS - 2))
    joint, examples = _combinations(codes, most, count) if len(codes) >= LEAST_JOINT_CODES else (codes, ())
    if not len(examples):
        _add_entries(dense, codes, places, values, weights, table)
        return
    longer = scratch("joint sums", (count + len(examples), width))
    longer[:] = 0
    _add_entries(dense, joint, places, values, weights, longer)
    table += longer[:count]
    _share_out(longer[count:], codes.take(examples, axis=1), table)


def _add_entries(
    dense: np.ndarray, codes: np.ndarray, places: np.ndarray, values: np.ndarray, weights: np.ndarray, table: np.ndarray
) -> None:
    """As `add_sparse_gram`, row by row. Rows of the `table` beyond the sparse columns' own have no diagonal."""
    d, count, ones = len(dense), table.shape[1] - len(dense), values[:0]
    sums = _dense_sums(dense, codes, ones, weights, len(table))
    table[:, :d] += sums
    np.einsum("ii->i", table[:count, d:])[:] += sums[:count, 0]  # a level times itself is that level times the ones
    if len(places):
        table[:count, :d] += _dense_sums(dense, places, values, weights, count)
    for a in range(1, len(codes)):
        _add_pairs(codes[a], weights, codes[:a], ones, d, table)
    for s in range(len(places)):
        weighted = weights * values[s]
        _add_pairs(places[s], weighted, codes, ones, d, table)
        _add_pairs(places[s], weighted, places[: s + 1], values[: s + 1], d, table)


def _dense_sums(
    dense: np.ndarray, codes: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """Return the weighted dense columns' sums for each of `count` codes. Empty `values` are all 1."""
    sums = scratch("level sums", (-(-len(dense) // LANES), count, LANES))
    sums[:] = 0
    _add_dense(dense, codes, values, weights, sums)
    return sums.transpose(1, 0, 2).reshape(count, -1)[:, : len(dense)]


def _add_four(out: np.ndarray, start: np.uint64, four: Four, by: float) -> None:
    """Add `four * by` to the flat `out`, from `start` on. Compiled, it is one vector instruction."""
    out[start : start + 4] += np.multiply(four, by)


@intrinsic
def _vector_add_four(typing: Any, out: Any, start: Any, four: Any, by: Any) -> Any:
    """Numba makes vectors only of long loops, and with a loop this short it takes twice as long."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, data = ir.VectorType(ir.DoubleType(), 4), context.make_array(out)(context, builder, arguments[0]).data
        left = right = ir.Constant(vector, ir.Undefined)
        for k in range(4):
            left = builder.insert_element(left, builder.extract_value(arguments[2], k), ir.IntType(32)(k))
            right = builder.insert_element(right, arguments[3], ir.IntType(32)(k))
        place = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        product = builder.fmul(left, right, flags=["contract"])
        builder.store(builder.fadd(builder.load(place, align=8), product, flags=["contract"]), place, align=8)

    return types.void(out, types.uint64, types.UniTuple(types.float64, 4), types.float64), generate


@overload(_add_four, inline="always")
def _add_four_compiled(out: Any, start: Any, four: Any, by: Any) -> Any:
    vector: Any = _vector_add_four

    def add(out: Any, start: Any, four: Any, by: Any) -> None:
        vector(out, start, four, by)

    return add


@inlined
def _four(dense: np.ndarray, first: int, i: int) -> Four:
    """Return four dense columns of row `i`. Past the last column, any will do."""
    last = np.uint64(len(dense) - 1)
    a, b = min(np.uint64(first), last), min(np.uint64(first + 1), last)
    c, d = min(np.uint64(first + 2), last), min(np.uint64(first + 3), last)
    return dense[a, i], dense[b, i], dense[c, i], dense[d, i]


@compiled
def _add_dense(dense: np.ndarray, codes: np.ndarray, values: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Each of `sums` takes the next `LANES` dense columns."""
    for part in range(len(sums)):
        out, first = sums[part].reshape(-1), part * LANES
        two, three = len(dense) > first + 4, len(dense) > first + 8
        for i in range(len(weights)):
            low = _four(dense, first, i)
            middle, high = _four(dense, first + 4, i) if two else low, _four(dense, first + 8, i) if three else low
            for c in range(len(codes)):
                if codes[c, i] >= 0:
                    start, by = np.uint64(codes[c, i] * LANES), weights[i] * values[c, i] if len(values) else weights[i]
                    _add_four(out, start, low, by)
                    if two:
                        _add_four(out, start + np.uint64(4), middle, by)
                    if three:
                        _add_four(out, start + np.uint64(8), high, by)


@inlined
def _meeting(a: int, b: int, d: int, width: int) -> np.uint32:
    """Return the place in a flat table where two codes meet, or 0 if either is below 0."""
    high, low = max(a, b), min(a, b)
    return np.uint32(np.uint32(high) * np.uint32(width) + np.uint32(low) + np.uint32(d) if low >= 0 else 0)


@compiled
def _add_pairs(
    own: np.ndarray, weights: np.ndarray, others: np.ndarray, values: np.ndarray, d: int, table: np.ndarray
) -> None:
    """Add each row's weight where its `own` code meets each of its `others`, times that one's value if there are any.

    Where most rows have a code, the places are computed first, with vectors. Place 0 takes what belongs nowhere.
    """
    flat, width, n, present = table.reshape(-1), table.shape[1], len(own), 0
    kept, places = flat[0], np.empty(n, np.uint32)
    for i in range(n):
        present += own[i] >= 0
    if 2 * present < n:
        for i in range(n):
            for b in range(len(others) if own[i] >= 0 else 0):
                flat[_meeting(own[i], others[b, i], d, width)] += weights[i] * (values[b, i] if len(values) else 1)
    else:
        for b in range(len(others)):
            for i in range(n):
                places[i] = _meeting(own[i], others[b, i], d, width)
            for i in range(n):
                flat[places[i]] += weights[i] * (values[b, i] if len(values) else 1)
    flat[0] = kept


@compiled
def _combinations(codes: np.ndarray, most: int, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one row of codes for the rows' combinations of `codes`, from `first` on, and a row that has each.

    If there are over `most`, no such rows are returned.
    """
    n, size = codes.shape[1], 1.0
    keys, joint, examples = np.zeros(n, np.uint64), np.empty((1, n), np.int32), np.empty(most, np.int64)
    for c in range(len(codes) if most else 0):
        least, greatest = codes[c, 0], codes[c, 0]
        for i in range(n):
            least, greatest = min(least, codes[c, i]), max(greatest, codes[c, i])
        size *= greatest - least + 1
        for i in range(n):
            keys[i] = keys[i] * np.uint64(greatest - least + 1) + np.uint64(codes[c, i] - least)
    numbers, count = np.full(1 << HASH_BITS, -1, np.int32), 0
    for i in range(n if size < 2.0**63 else 0):
        slot = np.int64(keys[i] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - HASH_BITS))
        while numbers[slot] >= 0 and keys[examples[numbers[slot]]] != keys[i]:
            slot = (slot + 1) % len(numbers)
        if numbers[slot] < 0:
            if count == most:
                return joint, examples[:0]
            numbers[slot], examples[count] = count, i
            count += 1
        joint[0, i] = first + numbers[slot]
    return joint, examples[:count]


@compiled
def _share_out(sums: np.ndarray, combinations: np.ndarray, table: np.ndarray) -> None:
    """Add each combination's `sums` with the dense and the valued columns to those of each of its levels."""
    count, width = table.shape
    d, by_level = width - count, np.zeros(table.shape)
    for k in range(len(sums)):
        for a in range(len(combinations)):
            level = combinations[a, k]
            for j in range(width if level >= 0 else 0):
                by_level[level, j] += sums[k, j]
            for b in range(a + 1 if level >= 0 else 0):
                other = combinations[b, k]
                if other >= 0:
                    table[max(level, other), d + min(level, other)] += sums[k, 0]
    for k in range(count):
        for j in range(d + k):
            table[k, j] += by_level[k, j] + (by_level[j - d, d + k] if j >= d else 0.0)
