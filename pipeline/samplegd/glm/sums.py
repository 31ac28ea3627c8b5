"""What one sweep adds up at given coefficients. Sums merge by addition; scaling and penalties come afterwards."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from samplegd.glm.block import Block, Dataset
from samplegd.glm.families import Family
from samplegd.glm.linalg import mirrored, spread


@dataclass(frozen=True)
class Wants:
    """The sums to gather beyond the loss and gradient."""

    hessian: bool = False
    information: bool = False  # the expected Hessian, where it differs from the observed one
    meat: bool = False  # the cross-products of the rows' gradients, for robust errors
    null: np.ndarray | None = None  # also evaluate the model that has only these intercepts
    single: bool = False  # cross-products in single precision are accurate enough


@dataclass(frozen=True)
class Sums:
    loss: float
    gradient: np.ndarray  # (outputs, width)
    pearson: float = 0.0
    mistakes: int = 1
    squares: dict[str, np.ndarray] = field(default_factory=dict)  # by their names in `Wants`: (pairs, width, width)
    null: "Sums | None" = None

    def plus(self, other: "Sums", sign: int = 1) -> "Sums":
        return Sums(
            self.loss + sign * other.loss,
            self.gradient + sign * other.gradient,
            self.pearson + sign * other.pearson,
            self.mistakes + other.mistakes,
            self.squares | {name: self.squares[name] + sign * square for name, square in other.squares.items()},
            self.null.plus(other.null, sign) if self.null and other.null else self.null,
        )

    def moved(self, move: Callable[[np.ndarray, int], np.ndarray]) -> "Sums":
        """With the columns rearranged by `move(array, axes)`."""
        squares = {name: move(square, 2) for name, square in self.squares.items()}
        return replace(self, gradient=move(self.gradient, 1), squares=squares)


Measure = Callable[[np.ndarray, Wants], Sums]
"""The sums at given working coefficients, of shape (outputs, width)."""


def merge(parts: Sequence[Sums]) -> Sums:
    total = parts[0]
    for part in parts[1:]:
        total = total.plus(part)
    return total


class Tally:
    """Running sums over the blocks of one task. Levels that `theta` does not know yet have no effect."""

    def __init__(self, family: Family, theta: np.ndarray, wants: Wants) -> None:
        self.family, self.theta, self.wants = family, theta, wants
        outputs, width = theta.shape
        asked = {
            "hessian": wants.hessian,
            "information": wants.information and not family.canonical,
            "meat": wants.meat,
        }
        pairs = max(outputs * (outputs - 1) // 2, 1)
        squares = {name: np.zeros((pairs, width, width)) for name, wanted in asked.items() if wanted}
        self.sums = Sums(0.0, np.zeros_like(theta), 0.0, 0, squares)
        self.null = None if wants.null is None else Tally(family, wants.null, Wants(hessian=True))

    def add(self, block: Block) -> None:
        if self.theta.shape[1] == 1:
            block = block.intercept_only()
        elif block.width > self.theta.shape[1]:
            old = np.arange(self.theta.shape[1])
            self.theta = spread(self.theta, old, block.width, 1)
            self.sums = self.sums.moved(lambda array, axes: spread(array, old, block.width, axes))
        family, sums = self.family, self.sums
        eta = block.dot(self.theta)
        mistakes = family.mistakes(block.y, eta) if family.classifies and not sums.mistakes else 1
        if block.offset is not None:
            eta += block.offset
        terms = family.terms(block.y, eta, block.weights)
        gradient = sums.gradient + block.sums(terms.slope)
        for name, square in sums.squares.items():
            rows = (
                _products(terms.slope) if name == "meat" else terms.curvature if name == "hessian" else terms.expected
            )
            for gram, weights in zip(square, rows, strict=True):
                block.add_gram(gram, weights, self.wants.single)
        self.sums = Sums(
            sums.loss + terms.loss, gradient, sums.pearson + terms.pearson, sums.mistakes + mistakes, sums.squares
        )
        if self.null:
            self.null.add(block)

    def total(self) -> Sums:
        squares = {name: mirrored(square) for name, square in self.sums.squares.items()}
        return replace(self.sums, squares=squares, null=self.null.total() if self.null else None)


def _products(slope: np.ndarray) -> np.ndarray:
    if len(slope) == 1:
        return slope**2
    a, b = np.triu_indices(len(slope), 1)
    return -slope[a] * slope[b]


def tally(family: Family, theta: np.ndarray, wants: Wants, blocks: Iterable[Block]) -> Sums:
    running = Tally(family, theta, wants)
    with np.errstate(all="ignore"):  # a trial step may overflow; its loss is then not finite, and it is rejected
        for block in blocks:
            running.add(block)
        return running.total()


def measure_rows(family: Family, data: Dataset) -> Measure:
    """A `theta` of one column is a model of the intercept alone."""

    def measure(theta: np.ndarray, wants: Wants) -> Sums:
        return data.fold(partial(tally, family, theta, wants), merge, "verify" if wants.hessian else "epoch")

    return measure


def measure_gram(gram: np.ndarray, target: np.ndarray) -> Measure:
    """Least squares from the cross-products alone. `target` holds the working coefficients that give y."""

    def measure(theta: np.ndarray, wants: Wants) -> Sums:
        gap = theta[0] - target
        gradient = gram @ gap
        squares = max(float(gap @ gradient), 0.0)
        return Sums(squares / 2, gradient[None], squares, squares={"hessian": gram[None]} if wants.hessian else {})

    return measure


def assembled(square: np.ndarray, outputs: int) -> np.ndarray:
    """One symmetric matrix over all outputs' coefficients.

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
