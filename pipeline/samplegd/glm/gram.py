"""The weighted cross-products of a block's dense columns, which are most of the arithmetic in a pass.

The tiled loop earns its place end to end: with BLAS alone, the benchmark's `narrow` and `multinomial` take an eighth
longer, and `tall` a fifth.
"""

import numpy as np

from samplegd.common.jit import compiled, inlined
from samplegd.glm.scratch import scratch

NARROW = 128  # up to this many columns, BLAS spends so long on packing them that a plain loop is faster
TILE = 4096  # bytes of each column, so that a tile stays in the second-level cache


def cross_products(
    dense: np.ndarray, weights: np.ndarray | None, precision: type[np.floating], extra: np.ndarray | None = None
) -> np.ndarray:
    """Return `x diag(weights) xᵀ`, where `x` is `dense` and then any `extra` row. Only the lower triangle counts.

    Column 0 of the result is always in double precision: levels can nearly add up to the ones, so it must be as exact
    as they are.
    """
    more = dense[:0] if extra is None else extra[None]
    if weights is None and precision == dense.dtype:
        return _squared(dense, more)
    if weights is not None and weights.min(initial=0) < 0:
        x = dense if extra is None else np.vstack([dense, more])
        return np.multiply(x, weights, out=scratch("scaled", x.shape)) @ x.T
    d, root = len(dense), dense[0] if weights is None else np.sqrt(weights)
    scaled = scratch("scaled", (d + len(more), dense.shape[1]), precision)
    sums = np.r_[_scale(dense, root, scaled[:d]), _scale(more, root, scaled[d:])]
    product = _squared(scaled, scaled[:0])
    product[:, 0] = sums
    return product


def _squared(x: np.ndarray, more: np.ndarray) -> np.ndarray:
    d = len(x) + len(more)
    if d <= NARROW:
        return _tiled(x, more)[:d, :d]
    product = (x @ x.T).astype(np.float64, copy=False)
    return np.block([[product, np.zeros((d - 1, 1))], [more @ x.T, more @ more.T]]) if len(more) else product


@compiled
def _scale(dense: np.ndarray, root: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out = dense * root`. Returns `dense @ root²`."""
    sums = np.empty(len(dense))
    for j in range(len(dense)):
        total = 0.0
        for i in range(len(root)):
            scaled = dense[j, i] * root[i]
            out[j, i] = scaled
            total += scaled * root[i]
        sums[j] = total
    return sums


@inlined
def _row(x: np.ndarray, more: np.ndarray, j: int, rows: slice) -> np.ndarray:
    """Return part of row `j` of `x` followed by `more`. Past the end, any row will do."""
    return more[0, rows] if j >= len(x) and len(more) else x[min(j, len(x) - 1), rows]


@compiled
def _tiled(x: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return the lower triangle of the rows' products, padded. Four rows by three fill the sixteen vector registers."""
    d, n = len(x) + len(more), x.shape[1]
    out, step = np.zeros((d + 3, d + 2)), TILE // x.itemsize
    for start in range(0, n, step):
        rows = slice(start, min(start + step, n))
        for a in range(0, d, 4):
            a0, a1 = _row(x, more, a, rows), _row(x, more, a + 1, rows)
            a2, a3 = _row(x, more, a + 2, rows), _row(x, more, a + 3, rows)
            for b in range(0, min(a + 4, d), 3):
                b0, b1, b2 = _row(x, more, b, rows), _row(x, more, b + 1, rows), _row(x, more, b + 2, rows)
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = x.dtype.type(0)
                for i in range(len(a0)):
                    p, q, r = b0[i], b1[i], b2[i]
                    s00, s01, s02 = s00 + a0[i] * p, s01 + a0[i] * q, s02 + a0[i] * r
                    s10, s11, s12 = s10 + a1[i] * p, s11 + a1[i] * q, s12 + a1[i] * r
                    s20, s21, s22 = s20 + a2[i] * p, s21 + a2[i] * q, s22 + a2[i] * r
                    s30, s31, s32 = s30 + a3[i] * p, s31 + a3[i] * q, s32 + a3[i] * r
                sums = s00, s01, s02, s10, s11, s12, s20, s21, s22, s30, s31, s32
                for k in range(12):
                    out[a + k // 3, b + k % 3] += sums[k]
    return out
