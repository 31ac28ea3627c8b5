"""Encoded rows, and the three products that a design matrix needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samplegd.glm.gram import cross_products
from samplegd.glm.products import add_level_effects, add_level_sums
from samplegd.glm.sparse_gram import add_sparse_gram
from samplegd.glm.valued import add_sparse_quadratic, add_valued_effects, add_valued_sums


@dataclass(frozen=True)
class Block:
    """`n` rows of the design matrix X, stored by column, with the target, weights and offsets beside them.

    The *working columns* of X are `d` dense ones, of which column 0 is all ones, and then one indicator for each level.
    Indicators are never formed: each row lists its levels as integer codes. A level times a number is a *valued*
    column. Those are numbered among the levels, and each row lists its own in `places`, with their `values`. A block
    that has any also has a row of `codes`, so `len(codes)` says whether there is more than the dense columns.
    """

    dense: np.ndarray  # (d, n)
    codes: np.ndarray  # (c, n) int32: each row's level in each coded column, or -1 for none
    width: int  # d + the number of levels
    y: np.ndarray  # a class's index, for classifiers
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    fold: np.ndarray | None = None  # for cross-validation
    limit: np.ndarray | None = None  # (outputs, n): the infinite linear predictor of a separated row, and elsewhere 0
    places: np.ndarray | None = None  # (slots, n) int32: each row's valued columns, numbered as in `codes`
    values: np.ndarray | None = None  # (slots, n)

    def __len__(self) -> int:
        return self.dense.shape[1]

    def __sizeof__(self) -> int:
        """Dask asks, to know when to spill."""
        return sum(array.nbytes for array in self._arrays().values())

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    @property
    def weights(self) -> np.ndarray:
        return self.dense[0] if self.weight is None else self.weight

    @property
    def members(self) -> np.ndarray:
        """The levels and the valued columns that each row is in, numbered as in `codes`."""
        return self.codes if self.places is None else np.vstack([self.codes, self.places])

    @property
    def _valued(self) -> tuple[Any, Any]:
        """The `places` and `values`, which have no rows if there are none."""
        return (self.codes[:0], self.dense[:0]) if self.places is None else (self.places, self.values)

    def take(self, rows: np.ndarray) -> Block:
        """Return a copy of these rows."""
        return replace(self, **{name: array.take(rows, axis=-1) for name, array in self._arrays().items()})

    def intercept_only(self) -> Block:
        return self.dense_only(1)

    def dense_only(self, count: int) -> Block:
        """Return the block with only its first `count` dense columns."""
        none: Any = dict.fromkeys(["limit", "places", "values"])
        return replace(self, dense=self.dense[:count], codes=self.codes[:0], width=count, **none)

    def with_columns(self, columns: np.ndarray) -> Block:
        """Return the block with more dense columns, which come after its own and before the levels."""
        return replace(self, dense=np.vstack([self.dense, columns]), width=self.width + len(columns))

    def dot(self, theta: np.ndarray) -> np.ndarray:
        """`theta Xᵀ`, from (k, width) to (k, n)."""
        d = len(self.dense)
        eta = theta[:, :d] @ self.dense
        if len(self.codes):
            effects = np.ascontiguousarray(theta[:, d:])
            add_level_effects(self.codes, effects, eta)
            if self.places is not None:
                add_valued_effects(self.places, self.values, effects, eta)
        return eta

    def eta(self, theta: np.ndarray) -> np.ndarray:
        """Return the linear predictors at the working coefficients `theta`, offsets included."""
        eta = self.dot(theta)
        for extra in (self.offset, self.limit):
            if extra is not None:
                eta += extra
        return eta

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`values X`, from (k, n) to (k, width)."""
        return np.hstack([values @ self.dense.T, self.level_sums(values)])

    def level_sums(self, values: np.ndarray) -> np.ndarray:
        """Add up `values` within each level, from (k, n) to (k, levels). In a valued column they are weighted by it."""
        levels = np.zeros((len(values), self.width - len(self.dense)))
        if len(self.codes):
            add_level_sums(self.codes, values, levels)
        if self.places is not None:
            add_valued_sums(self.places, self.values, values, levels)
        return levels

    def level_quadratic(self, matrix: np.ndarray) -> np.ndarray:
        """Return `xᵀ matrix x` for each row, where x is its part in the columns after the dense ones."""
        out = np.zeros(len(self))
        add_sparse_quadratic(self.codes, *self._valued, matrix, out)
        return out

    def add_gram(
        self, gram: np.ndarray, weights: np.ndarray | None, float32: bool = False, extra: np.ndarray | None = None
    ) -> np.ndarray:
        """Add `Xᵀ diag(weights) X` to the lower triangle of `gram`. `float32` halves the dense columns' time.

        An `extra` column rides along at next to no cost. Returns its weighted products with X and then with itself.
        """
        dense, d = self.dense, len(self.dense)
        product = cross_products(dense, weights, np.float32 if float32 else np.float64, extra)
        if float32 and not np.isfinite(product).all():
            product = cross_products(dense, weights, np.float64, extra)
        gram[:d, :d] += product[:d, :d]
        if len(self.codes) and self.width > d:
            add_sparse_gram(dense, self.codes, *self._valued, dense[0] if weights is None else weights, gram[d:])
        if extra is None:
            return np.zeros(0)
        by_level = self.level_sums((extra if weights is None else extra * weights)[None])[0]
        return np.concatenate([product[d, :d], by_level, product[d, d:]])


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join blocks of one width."""
    coded = max(len(block.codes) for block in blocks)
    blocks = [
        replace(b, codes=np.pad(b.codes, ((0, coded - len(b.codes)), (0, 0)), constant_values=-1)) for b in blocks
    ]
    joined: Any = {name: np.concatenate([getattr(b, name) for b in blocks], axis=-1) for name in blocks[0]._arrays()}
    return replace(blocks[0], **joined)


def cut(rows: slice, *columns: np.ndarray | None) -> list[np.ndarray | None]:
    """Return some rows of each of a block's optional columns."""
    return [None if column is None else column[rows] for column in columns]
