"""The working coordinates of a block's dense columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from samplegd.design.levels import Key
from samplegd.glm.block import Block
from samplegd.glm.linalg import ROUNDING, inverse_rows, replacing


@dataclass(frozen=True)
class Basis:
    """How the numbers become dense working columns whose cross-products lose no digits.

    Each number has its `shift` taken off, and a missing one is then 0. With the ones and the levels, those are the
    *shifted* columns. A number that the levels and the earlier numbers nearly determine is then replaced by what they
    leave of it, which gives cross-products the accuracy of a QR factorisation. The target is treated alike: sums hold
    its residual from the working coefficients `anchor`.
    """

    shift: np.ndarray
    resolution: np.ndarray  # of each number: the usual gap between its neighbouring values
    keys: tuple[Key, ...]  # the levels that follow the dense columns in `rows` and `anchor`
    replaced: np.ndarray  # the dense columns that are replaced
    rows: np.ndarray  # (replaced, width): each as a combination of the shifted columns
    anchor: np.ndarray  # (width,)

    @classmethod
    def shifted(cls, shift: np.ndarray, resolution: np.ndarray, target_shift: float) -> Basis:
        """Return the basis that only takes a constant off each number and off the target."""
        dense = len(shift) + 1
        anchor = target_shift * np.eye(1, dense)[0]
        return cls(shift, resolution, (), np.zeros(0, np.intp), np.zeros((0, dense)), anchor)

    @property
    def dense(self) -> int:
        return len(self.shift) + 1

    def over(self, keys: Sequence[Key]) -> Basis:
        """Return the same basis for blocks that have these levels. A level that is new to it plays no part."""
        both = self.rearranged(np.vstack([self.rows, self.anchor]), self.keys, keys)
        return replace(self, keys=tuple(keys), rows=both[:-1], anchor=both[-1])

    def rearranged(self, theta: np.ndarray, old: Sequence[Key], new: Sequence[Key]) -> np.ndarray:
        """Take rows of working coefficients from the `old` levels to the `new`. One that was not there gets 0."""
        index = {key: self.dense + i for i, key in enumerate(old)}
        return np.pad(theta, ((0, 0), (0, 1))).take([*range(self.dense), *(index.get(key, -1) for key in new)], axis=1)

    @property
    def matrix(self) -> sparse.csr_array:
        """The linear map from the shifted columns to the working ones."""
        return replacing(self.replaced, self.rows)

    @property
    def inverse(self) -> sparse.csr_array:
        """The linear map from the working columns to the shifted ones."""
        return replacing(self.replaced, inverse_rows(self.replaced, self.rows))

    def sizes(self, gram: np.ndarray) -> np.ndarray:
        """Return the size of the terms that make up each working column, over the rows that `gram` is of."""
        squares = np.abs(np.diagonal(gram)).copy()
        back = inverse_rows(self.replaced, self.rows)
        squares[self.replaced] = np.abs(np.einsum("ij,ij->i", back @ gram, back))
        sizes = np.sqrt(squares / (gram[0, 0] or 1))
        sizes[1 : self.dense] = np.hypot(sizes[1 : self.dense], self.shift)
        sizes[self.replaced] = np.abs(self.rows) @ sizes
        return sizes

    def noise(self, gram: np.ndarray) -> np.ndarray:
        """Return the rounding error in each working column's values over those rows. Ones and levels are exact."""
        return ROUNDING * np.r_[0, self.sizes(gram)[1 : self.dense], np.zeros(len(self.keys))]

    def apply(self, block: Block) -> None:
        """Turn the shifted columns of `block` into working ones, in place."""
        if len(self.replaced):
            block.dense[self.replaced] = block.dot(self.rows)

    def residual(self, block: Block, target: np.ndarray) -> np.ndarray:
        """Return `target` less what the anchor predicts for the rows of `block`."""
        return target - (block.dot(self.anchor[None])[0] if self.anchor[1:].any() else self.anchor[0])
