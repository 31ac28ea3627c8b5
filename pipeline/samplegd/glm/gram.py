"""The weighted cross-products of a block's dense columns, which are most of the arithmetic in a pass.

The tiled loop earns its place end to end: with BLAS alone, the benchmark's `narrow` and `multinomial` take an eighth
longer, and `tall` a fifth.
"""

import platform

import numpy as np
from llvmlite.binding import get_host_cpu_features

from samplegd.common.jit import compiled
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
    if d <= NARROW:  # each row of the tile is a cache line longer than it need be, so that they use different lines
        tile = scratch("scaled", (d + 3, (TILE + LINE) // precision().itemsize), precision)
        product, root, tile[d:] = np.zeros((d + 3, d + 3)), np.ones(TILE // tile.itemsize), 0
        _add_tiles(dense, more, root[:0] if weights is None else weights, root, tile, sums, product)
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
    return sums[0] + four[0] * by, sums[1] + four[1] * by, sums[2] + four[2] * by, sums[3] + four[3] * by


@compiled
def _add_tiles(
    x: np.ndarray, more: np.ndarray, weights: np.ndarray, root: np.ndarray, tile: np.ndarray, sums: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Scale each tile of rows as `_scale` does, and multiply it while it is in the cache. Empty `weights` are all 1."""
    for start in range(0, x.shape[1], len(root)):
        count = min(len(root), x.shape[1] - start)
        for i in range(count if len(weights) else 0):
            root[i] = np.sqrt(weights[np.uint64(start + i)])
        _scale(x, more, start, root[:count], tile, sums)
        _add_products(tile, count, out)


@compiled
def _add_products(tile: np.ndarray, count: int, out: np.ndarray) -> None:
    """Add the products of the first `count` values to the lower triangle of `out`. Both have three spare rows."""
    d, zero = len(tile) - 3, tile.dtype.type(0)
    for a in range(0, d, 4):
        a0, a1, a2, a3 = tile[a], tile[a + 1], tile[a + 2], tile[a + 3]
        for b in range(0, min(a + 4, d), ACROSS):
            b0, b1, b2, b3 = tile[b], tile[b + 1], tile[b + 2], tile[b + 3]
            s0 = s1 = s2 = s3 = zero, zero, zero, zero
            for i in range(count):
                four = a0[i], a1[i], a2[i], a3[i]
                s0, s1, s2 = _plus(s0, four, b0[i]), _plus(s1, four, b1[i]), _plus(s2, four, b2[i])
                s3 = _plus(s3, four, b3[i]) if ACROSS == 4 else s3
            for k in range(4):
                out[a + k, b] += s0[k]
                out[a + k, b + 1] += s1[k]
                out[a + k, b + 2] += s2[k]
                out[a + k, b + 3] += s3[k]
