"""The weighted cross-products of a block's dense columns, which are most of the arithmetic in a pass."""

import numpy as np

from samplegd.glm.scratch import scratch
from samplegd.jit import compiled

NARROW = 128  # up to this many columns, BLAS spends so long on packing them that a plain loop is faster
TILE = 4096  # bytes of each column, so that a tile stays in the second-level cache


def cross_products(dense: np.ndarray, weights: np.ndarray | None, precision: type[np.floating]) -> np.ndarray:
    """`dense diag(weights) denseᵀ`, of which only the lower triangle counts.

    Column 0 of the result is always in double precision: levels can nearly add up to the ones, so it must be as exact
    as they are.
    """
    if weights is None and precision == dense.dtype:
        return _squared(dense)
    if weights is not None and weights.min(initial=0) < 0:
        return np.multiply(dense, weights, out=scratch("scaled", dense.shape)) @ dense.T
    scaled = scratch("scaled", dense.shape, precision)
    sums = _scale(dense, dense[0] if weights is None else np.sqrt(weights), scaled)
    product = _squared(scaled)
    product[:, 0] = sums
    return product


def _squared(x: np.ndarray) -> np.ndarray:
    d = len(x)
    return _tiled(x)[:d, :d] if d <= NARROW else (x @ x.T).astype(np.float64, copy=False)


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


@compiled
def _tiled(x: np.ndarray) -> np.ndarray:
    """The lower triangle of `x xᵀ`, with some padding. Four columns by three fill the sixteen vector registers."""
    d, n = x.shape
    out, last, step = np.zeros((d + 3, d + 2)), d - 1, TILE // x.itemsize
    for start in range(0, n, step):
        rows = slice(start, min(start + step, n))
        for a in range(0, d, 4):
            a0, a1 = x[a, rows], x[min(a + 1, last), rows]
            a2, a3 = x[min(a + 2, last), rows], x[min(a + 3, last), rows]
            for b in range(0, min(a + 4, d), 3):
                b0, b1, b2 = x[b, rows], x[min(b + 1, last), rows], x[min(b + 2, last), rows]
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
