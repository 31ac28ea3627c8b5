"""The weighted cross-products of a block's dense columns, which are most of the arithmetic in a pass.

The tiled loop earns its place: with BLAS alone, a survey of 5 to 50 columns takes a fifth to a third longer.
"""

import platform

import numpy as np
from llvmlite.binding import get_host_cpu_features

from samplegd.common.jit import compiled, inlined
from samplegd.glm.scratch import LINE, scratch

NARROW = 128  # up to this many columns, BLAS spends so long on packing them that a plain loop is faster
TILE = 4096  # bytes of each column, so that a tile stays in the second-level cache
# Four columns meet so many others at once. Their sums must fit the vector registers, of which AVX2 has only sixteen.
ACROSS = 4 if platform.machine() in ("arm64", "aarch64") or get_host_cpu_features().get("avx512f") else 3

Four = tuple[float, float, float, float]


def cross_products(
    dense: np.ndarray, weights: np.ndarray | None, precision: type[np.floating], extra: np.ndarray | None = None
) -> np.ndarray:
    """Return `x diag(weights) xᵀ`, where `x` is `dense` and then any `extra` row. Only the lower triangle counts.

    In single precision, the first row of `dense` must be the ones. Their products are still in double precision:
    levels can nearly add up to the ones, so those must be as exact as the levels' are.
    """
    more, n = dense[:0] if extra is None else extra[None], dense.shape[1]
    d = len(dense) + len(more)
    if weights is not None and weights.min(initial=0) < 0:
        x = dense if extra is None else np.vstack([dense, more])
        return np.multiply(x, weights, out=scratch("scaled", x.shape)) @ x.T
    sums = np.zeros(d)
    if d <= NARROW:
        product, step = np.zeros((d + 3, d + 3)), TILE // precision().itemsize
        if weights is None and precision == dense.dtype:
            _add_products(dense, more, n, step, product)
            return product[:d, :d]
        # Each row of the tile is a cache line longer than it need be, so that they use different lines.
        tile = scratch("scaled", (d, (TILE + LINE) // precision().itemsize), precision)
        _add_scaled(dense, more, np.zeros(0) if weights is None else weights, np.ones(step), tile, sums, product)
        product = product[:d, :d]
    else:
        scaled = scratch("scaled", (d, n), precision)
        _scale(dense, more, 0, np.ones(n) if weights is None else np.sqrt(weights), scaled, sums)
        product = (scaled @ scaled.T).astype(np.float64, copy=False)
    if precision == np.float32:
        product[:, 0] = sums
    return product


@compiled
def _scale(x: np.ndarray, more: np.ndarray, start: int, root: np.ndarray, out: np.ndarray, sums: np.ndarray) -> None:
    """Fill `out` with `x` and then `more`, from the column `start`, times `root`. Add those times `root²` to `sums`."""
    for j in range(len(sums)):
        values, own, total = x[j, start:] if j < len(x) else more[0, start:], out[j], 0.0
        for i in range(len(root)):
            own[i] = scaled = values[i] * root[i]
            total += scaled * root[i]
        sums[j] += total


@compiled
def _plus(sums: Four, four: Four, by: float) -> Four:
    """Add the first `ACROSS` of `four * by` to the `sums`."""
    last = sums[3] + four[3] * by if ACROSS == 4 else sums[3]
    return sums[0] + four[0] * by, sums[1] + four[1] * by, sums[2] + four[2] * by, last


@compiled
def _add_scaled(
    x: np.ndarray, more: np.ndarray, weights: np.ndarray, root: np.ndarray, tile: np.ndarray, sums: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Scale each tile of rows as `_scale` does, and multiply it while it is in the cache. Empty `weights` are all 1."""
    for start in range(0, x.shape[1], len(root)):
        count = min(len(root), x.shape[1] - start)
        for i in range(count if len(weights) else 0):
            root[i] = np.sqrt(weights[np.uint64(start + i)])
        _scale(x, more, start, root[:count], tile, sums)
        _add_products(tile, tile[:0], count, len(root), out)


@inlined
def _row(x: np.ndarray, more: np.ndarray, j: int, rows: slice) -> np.ndarray:
    """Return part of row `j` of `x` followed by `more`. Past the end, any row will do."""
    return more[0, rows] if j >= len(x) and len(more) else x[min(j, len(x) - 1), rows]


@compiled
def _add_products(x: np.ndarray, more: np.ndarray, n: int, step: int, out: np.ndarray) -> None:
    """Add the products of the first `n` values, `step` at a time, to the lower triangle of `out`, which is padded."""
    d, zero = len(x) + len(more), x.dtype.type(0)
    for start in range(0, n, step):
        rows = slice(start, min(start + step, n))
        for a in range(0, d, 4):
            a0, a1 = _row(x, more, a, rows), _row(x, more, a + 1, rows)
            a2, a3 = _row(x, more, a + 2, rows), _row(x, more, a + 3, rows)
            for b in range(0, min(a + 4, d), ACROSS):
                b0, b1 = _row(x, more, b, rows), _row(x, more, b + 1, rows)
                b2, b3 = _row(x, more, b + 2, rows), _row(x, more, b + ACROSS - 1, rows)
                s0 = s1 = s2 = s3 = zero, zero, zero, zero
                for i in range(len(a0)):
                    four = b0[i], b1[i], b2[i], b3[i]  # these stay in registers, and the others pass through one
                    s0, s1 = _plus(s0, four, a0[i]), _plus(s1, four, a1[i])
                    s2, s3 = _plus(s2, four, a2[i]), _plus(s3, four, a3[i])
                for k in range(ACROSS):
                    out[a, b + k] += s0[k]
                    out[a + 1, b + k] += s1[k]
                    out[a + 2, b + k] += s2[k]
                    out[a + 3, b + k] += s3[k]
