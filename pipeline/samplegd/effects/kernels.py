"""Compiled loops over rows and their levels.

`own` is each row's level of the eliminated factor, and `rest` has a row of levels for each other factor. Arrays over
levels are (levels, columns), so that a row touches one line of the cache. Indices are unsigned to spare their checks.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint32 as index

from samplegd.common.jit import compiled


@compiled
def counting_order(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of `keys`, which are below `count`, and where each key starts in it."""
    starts = np.zeros(count + 2, np.int64)
    for key in keys:
        starts[index(key) + 2] += 1
    starts, order = np.cumsum(starts), np.empty(len(keys), np.uint32)
    for i, key in enumerate(keys):
        order[starts[index(key) + 1]] = i
        starts[index(key) + 1] += 1
    return order, starts[:-1]


@compiled
def pack(columns: np.ndarray, order: np.ndarray, records: np.ndarray, first: int) -> None:
    """Copy the rows in `order` from `columns` into `records`, from its column `first` on."""
    for i, row in enumerate(order):
        for c in range(len(columns)):
            records[i, index(first + c)] = columns[c, row]


@compiled
def unpack(records: np.ndarray, order: np.ndarray, columns: np.ndarray) -> None:
    """Copy the `records` in `order` into `columns`."""
    for i, row in enumerate(order):
        for c in range(len(columns)):
            columns[c, i] = records[row, c]


@compiled
def add_dense_sums(own: np.ndarray, weight: np.ndarray, slope: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
    """Add each level's weighted sums of the dense columns to `out`, and its slopes to the last column."""
    for c in range(len(dense) + 1):
        column, total, level = index(c if c < len(dense) else out.shape[1] - 1), 0.0, own[0]
        values = dense[min(c, len(dense) - 1)]
        for i in range(len(own)):
            if own[i] != level:
                out[index(level), column] += total
                total, level = 0.0, own[i]
            total += weight[i] * values[i] if c < len(dense) else slope[i]
        out[index(level), column] += total


@compiled
def add_sparse_sums(
    levels: np.ndarray, weight: np.ndarray, places: np.ndarray, values: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Add `weight * values` to each level's column `first + places`. A place below 0 is no column."""
    for i in range(len(levels)):
        if places[i] >= 0:
            out[index(levels[i]), index(first + places[i])] += weight[i] * values[i]


@compiled
def add_centred_sums(
    own: np.ndarray, rest: np.ndarray, weight: np.ndarray, slope: np.ndarray, dense: np.ndarray, means: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """As `add_dense_sums` for the `rest`, with the `means` of each row's own level taken off all the columns."""
    last = out.shape[1] - 1
    for i in range(len(own)):
        w, level = weight[i], index(own[i])
        for f in range(len(rest)):
            j = index(rest[f, i])
            for c in range(len(dense)):
                out[j, c] += w * (dense[c, i] - means[level, c])
            for c in range(len(dense), last):
                out[j, index(c)] -= w * means[level, index(c)]
            out[j, last] += slope[i] - w * means[level, last]


@compiled
def add_diagonal(
    own: np.ndarray, rest: np.ndarray, weight: np.ndarray, inverse: np.ndarray, shared: np.ndarray, out: np.ndarray
) -> None:
    """Add three sums over the own levels to each of the `rest`'s: `t - t² / D`, `t` and `t² / D²`.

    `t` is the weight that the two levels share, and `1 / D` the own level's `inverse`. The first sum is the diagonal of
    the Schur complement, if `own` is sorted. `shared` is working memory, all zeros before and after.
    """
    start = 0
    while start < len(own):
        stop, share = start + 1, inverse[index(own[start])]
        while stop < len(own) and own[stop] == own[start]:
            stop += 1
        for f in range(len(rest)):
            for i in range(index(start), index(stop)):
                shared[index(rest[f, i])] += weight[i]
            for i in range(index(start), index(stop)):
                j = index(rest[f, i])
                t, shared[j] = shared[j], 0.0
                out[j, 0] += t - t * t * share
                out[j, 1] += t
                out[j, 2] += (t * share) ** 2
        start = stop


def _combining(typing: Any, out: Any, i: Any, a: Any, j: Any, scale: Any, b: Any, k: Any, columns: Any) -> Any:
    """`out[i] = a[j] + scale * b[k]` in vector instructions, for contiguous matrices with `len(columns)` columns.

    Numba vectorises only long loops. Rows of a few columns would take several times the instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), len(columns))

        def row(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, values[at]).data
            place = context.cast(builder, values[at + 1], signature.args[at + 1], types.intp)
            return builder.bitcast(
                builder.gep(data, [builder.mul(place, place.type(len(columns)))]), vector.as_pointer()
            )

        scales = vector(ir.Undefined)
        for lane in range(len(columns)):
            scales = builder.insert_element(scales, values[4], ir.IntType(32)(lane))
        first, second = (builder.load(row(at), align=8, typ=vector) for at in (2, 5))
        builder.store(builder.fadd(first, builder.fmul(scales, second)), row(0), align=8)

    return types.void(out, i, a, j, types.float64, b, k, columns), generate


_combine: Any = intrinsic(_combining)


@compiled
def gather_rest(
    own: np.ndarray, rest: np.ndarray, weight: np.ndarray, effects: np.ndarray, sums: np.ndarray,
    columns: tuple[int, ...],
) -> None:  # fmt: skip
    """Add the weighted `effects` of each row's `rest` to the `sums` of its own level.

    `columns` counts only by its length, which is that of a row of `effects`, and which the compiler then knows.
    """
    total = np.zeros((2, len(columns)))
    for i in range(len(own)):
        _combine(total, 0, total, 1, 1.0, effects, rest[0, i], columns)
        for f in range(1, len(rest)):
            _combine(total, 0, total, 0, 1.0, effects, rest[f, i], columns)
        _combine(sums, own[i], sums, own[i], weight[i], total, 0, columns)


@compiled
def scatter_rest(
    own: np.ndarray, rest: np.ndarray, weight: np.ndarray, effects: np.ndarray, means: np.ndarray, sums: np.ndarray,
    columns: tuple[int, ...],
) -> None:  # fmt: skip
    """Add the weighted `effects` of each row's `rest`, less its own level's `means`, to the `sums` of its `rest`."""
    total = np.zeros((1, len(columns)))
    for i in range(len(own)):
        _combine(total, 0, effects, rest[0, i], -1.0, means, own[i], columns)
        for f in range(1, len(rest)):
            _combine(total, 0, total, 0, 1.0, effects, rest[f, i], columns)
        for f in range(len(rest)):
            _combine(sums, rest[f, i], sums, rest[f, i], weight[i], total, 0, columns)


@compiled
def mark_levels(levels: np.ndarray, kinds: np.ndarray, marks: np.ndarray) -> None:
    """Set the bits of each row's `kinds` in its level's `marks`, and the bit 128 if the level had a row before."""
    for i in range(len(levels)):
        if kinds[i]:
            before = marks[index(levels[i])]
            marks[index(levels[i])] = before | kinds[i] | (128 if before else 0)
