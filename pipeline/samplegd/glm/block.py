"""Encoded rows, and the three products that a design matrix needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from samplegd.glm.gram import cross_products
from samplegd.glm.products import add_level_effects, add_level_gram, add_level_sums

T = TypeVar("T")


@dataclass(frozen=True)
class Block:
    """`n` rows in working coordinates: `d` dense columns, and then the levels, which are kept as codes.

    Dense column 0 is all ones, and the last is the target, whose coefficient is always 0. With it in place, one
    cross-product gives all that least squares needs.
    """

    dense: np.ndarray  # (d, n)
    codes: np.ndarray  # (c, n) int32: each row's level in each coded column, or -1 for none
    width: int  # d + the number of levels
    y: np.ndarray  # a class's index, for classifiers
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    fold: np.ndarray | None = None  # for cross-validation

    def __len__(self) -> int:
        return self.dense.shape[1]

    def __sizeof__(self) -> int:
        """Dask asks, to know when to spill."""
        return sum(array.nbytes for array in vars(self).values() if isinstance(array, np.ndarray))

    @property
    def weights(self) -> np.ndarray:
        return self.dense[0] if self.weight is None else self.weight

    def take(self, rows: np.ndarray) -> "Block":
        taken: Any = {name: a.take(rows, axis=-1) for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return replace(self, **taken)

    def intercept_only(self) -> "Block":
        return replace(self, dense=self.dense[:1], codes=self.codes[:0], width=1)

    def dot(self, theta: np.ndarray) -> np.ndarray:
        """`theta X`, from (k, width) to (k, n)."""
        d = len(self.dense)
        eta = theta[:, :d] @ self.dense
        if len(self.codes):
            add_level_effects(self.codes, np.ascontiguousarray(theta[:, d:]), eta)
        return eta

    def eta(self, theta: np.ndarray) -> np.ndarray:
        eta = self.dot(theta)
        if self.offset is not None:
            eta += self.offset
        return eta

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`values Xᵀ`, from (k, n) to (k, width)."""
        levels = np.zeros((len(values), self.width - len(self.dense)))
        if len(self.codes):
            add_level_sums(self.codes, values, levels)
        return np.hstack([values @ self.dense.T, levels])

    def add_gram(self, gram: np.ndarray, weights: np.ndarray | None, single: bool = False) -> None:
        """Add `X diag(weights) Xᵀ` to the lower triangle of `gram`. `single` precision takes half the time."""
        dense, d = self.dense, len(self.dense)
        product = cross_products(dense, weights, np.float32 if single else np.float64)
        if single and not np.isfinite(product).all():
            product = cross_products(dense, weights, np.float64)
        gram[:d, :d] += product
        if len(self.codes):
            add_level_gram(dense, self.codes, dense[0] if weights is None else weights, gram)


def cut(rows: slice, *columns: np.ndarray | None) -> list[np.ndarray | None]:
    """Some rows of each of a block's optional columns."""
    return [None if column is None else column[rows] for column in columns]


class Dataset(Protocol):
    """Rows to learn from: map a function over their blocks, and merge the results."""

    @property
    def parts(self) -> int: ...

    @property
    def passes(self) -> float:
        """Sweeps over all the input's rows so far."""

    def fold(self, fn: Callable[[Iterable[Block]], T], merge: Callable[[list[T]], T], what: str) -> T:
        """`fn` gets one part's blocks. A block is valid only until the next one is asked for."""


@dataclass(frozen=True)
class InMemory:
    blocks: Sequence[Block]
    passes: float = 0.0  # what it took to collect these rows; sweeps over them are epochs, and read nothing
    parts: int = 1

    def fold(self, fn: Callable[[Iterable[Block]], T], merge: Callable[[list[T]], T], what: str) -> T:
        return fn(self.blocks)
