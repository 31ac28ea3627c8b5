"""What one sweep adds up at given coefficients. Sums merge by addition; scaling and penalties come afterwards."""

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from samplegd.glm.block import Block, concatenate

EDGE_ROWS = 10  # for each dense column: the rows beyond the edge that a sweep reports, beside one for each level


@dataclass(frozen=True)
class Sums:
    """The weighted loss of some rows, and its derivatives in the working coefficients."""

    loss: float
    gradient: np.ndarray  # (outputs, width)
    pearson: float = 0.0
    mistakes: int = 1  # 0 if every row is on its own class's side; otherwise just above 0
    squares: dict[str, np.ndarray] = field(default_factory=dict)  # hessian, information or meat: (pairs, width, width)
    null: Sums | None = None
    separated: int = 0  # the linear predictors that are at their limits
    beyond: Block | None = None  # the rows that are furthest beyond the edge; its `y` holds how far
    pearson_gradient: np.ndarray | float = 0.0

    def plus(self, other: Sums, sign: int = 1) -> Sums:
        """Return the sums of both sets of rows, or with `sign` -1 their difference."""
        beyond = [rows for rows in (self.beyond, other.beyond) if rows is not None]
        return Sums(
            self.loss + sign * other.loss,
            self.gradient + sign * other.gradient,
            self.pearson + sign * other.pearson,
            self.mistakes + other.mistakes,
            self.squares | {name: self.squares[name] + sign * square for name, square in other.squares.items()},
            self.null.plus(other.null, sign) if self.null and other.null else self.null,
            self.separated + sign * other.separated,
            furthest(concatenate(beyond)) if beyond else None,
            self.pearson_gradient + sign * other.pearson_gradient,
        )

    def moved(self, move: np.ndarray) -> Sums:
        """Return the sums a `move` away, by Taylor's formula: the loss to second order, and Pearson's sum to first."""
        pull = hessian_times(self.squares["hessian"], move)
        loss = self.loss + float(np.vdot(self.gradient + pull / 2, move))
        pearson = self.pearson + float(np.sum(self.pearson_gradient * move))
        return replace(self, loss=loss, gradient=self.gradient + pull, pearson=pearson)

    @property
    def information(self) -> np.ndarray:
        """The expected Hessian."""
        return self.squares.get("information", self.squares["hessian"])


def furthest(rows: Block) -> Block:
    """Return the rows of greatest `y`, and the row of greatest `y` in each level."""
    order = np.argsort(-rows.y, kind="stable")
    firsts = [np.unique(codes[order], return_index=True)[1] for codes in rows.codes]
    return rows.take(order[reduce(np.union1d, firsts, np.arange(min(len(rows), EDGE_ROWS * len(rows.dense))))])


def assembled(square: np.ndarray, outputs: int) -> np.ndarray:
    """Return one symmetric matrix over all outputs' coefficients.

    A multinomial's blocks add up to zero along each row of classes, so those of the pairs determine the rest.
    """
    if outputs == 1:
        return square[0]
    width = square.shape[-1]
    whole = np.zeros((outputs, width, outputs, width))
    for a, b, block in zip(*np.triu_indices(outputs, 1), square, strict=True):
        whole[a, :, b] = whole[b, :, a] = -block
        whole[a, :, a] += block
        whole[b, :, b] += block
    return whole.reshape(outputs * width, -1)


def hessian_times(square: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Return the `assembled` matrix times `move`, as (outputs, width), without assembling it."""
    if len(move) == 1:
        return move @ square[0]
    first, second = np.triu_indices(len(move), 1)
    pulls, product = np.matmul(square, (move[first] - move[second])[..., None])[..., 0], np.zeros_like(move)
    np.add.at(product, first, pulls)
    np.subtract.at(product, second, pulls)
    return product


def output_diagonals(square: np.ndarray, outputs: int) -> np.ndarray:
    """Return the diagonal of the `assembled` matrix, as (outputs, width)."""
    diagonals = np.einsum("kii->ki", square)
    if outputs == 1:
        return diagonals
    return (np.array(np.triu_indices(outputs, 1)) == np.arange(outputs)[:, None, None]).sum(axis=1) @ diagonals
