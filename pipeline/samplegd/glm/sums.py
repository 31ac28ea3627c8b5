"""What one sweep adds up at given coefficients. Sums merge by addition; scaling and penalties come afterwards."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from samplegd.glm.block import Block, Dataset, concatenate
from samplegd.glm.families import Family, Terms, by_pair
from samplegd.glm.linalg import RESOLVED, mirrored, padded, skipping_cholesky

EDGE_ROWS = 10  # for each dense column: the rows beyond the edge that a sweep reports, beside one for each level


@dataclass(frozen=True)
class DerivativeRequest:
    """The sums to gather beyond the loss and gradient."""

    hessian: bool = False
    information: bool = False  # the expected Hessian, where it differs from the observed one
    meat: bool = False  # the cross-products of the rows' gradients, for robust errors
    null: np.ndarray | None = None  # also evaluate the model that has only these intercepts
    float32: bool = False  # gather the dense columns' cross-products in single precision
    convex: bool = False  # leave negative curvature out of the Hessian
    edge: bool = False  # report rows whose mean has left the family's range


@dataclass(frozen=True)
class Sums:
    """The weighted loss of some rows, and its derivatives in the working coefficients."""

    loss: float
    gradient: np.ndarray  # (outputs, width)
    pearson: float = 0.0
    mistakes: int = 1  # 0 if every row is on its own class's side; otherwise just above 0
    squares: dict[str, np.ndarray] = field(default_factory=dict)  # by their names in the request: (pairs, width, width)
    null: "Sums | None" = None
    separated: int = 0  # the linear predictors that are at their limits
    beyond: Block | None = None  # the rows that are furthest beyond the edge; its `y` holds how far

    def plus(self, other: "Sums", sign: int = 1) -> "Sums":
        beyond = [rows for rows in (self.beyond, other.beyond) if rows is not None]
        return Sums(
            self.loss + sign * other.loss,
            self.gradient + sign * other.gradient,
            self.pearson + sign * other.pearson,
            self.mistakes + other.mistakes,
            self.squares | {name: self.squares[name] + sign * square for name, square in other.squares.items()},
            self.null.plus(other.null, sign) if self.null and other.null else self.null,
            self.separated + sign * other.separated,
            _furthest(concatenate(beyond)) if beyond else None,
        )

    def moved(self, move: Callable[[np.ndarray, int], np.ndarray]) -> "Sums":
        """Return the sums with their columns rearranged by `move(array, axes)`."""
        squares = {name: move(square, 2) for name, square in self.squares.items()}
        return replace(self, gradient=move(self.gradient, 1), squares=squares)

    @property
    def information(self) -> np.ndarray:
        """The expected Hessian."""
        return self.squares.get("information", self.squares["hessian"])


def _furthest(rows: Block) -> Block:
    """Return the rows of greatest `y`, and the row of greatest `y` in each level."""
    order = np.argsort(-rows.y, kind="stable")
    firsts = [np.unique(codes[order], return_index=True)[1] for codes in rows.codes]
    return rows.take(order[reduce(np.union1d, firsts, np.arange(min(len(rows), EDGE_ROWS * len(rows.dense))))])


Measure = Callable[[np.ndarray, DerivativeRequest], Sums]
"""The sums at given working coefficients, of shape (outputs, width)."""


def merge(parts: Sequence[Sums]) -> Sums:
    return reduce(Sums.plus, parts)


class Tally:
    """Running sums over the blocks of one task. Levels that `theta` does not know yet have no effect."""

    def __init__(self, family: Family, theta: np.ndarray, request: DerivativeRequest) -> None:
        self.family, self.theta, self.request = family, theta, request
        outputs, width = theta.shape
        asked = {
            "hessian": request.hessian,
            "information": request.information and not family.canonical,
            "meat": request.meat,
        }
        pairs = max(outputs * (outputs - 1) // 2, 1)
        self.squares = {name: np.zeros((pairs, width, width)) for name, wanted in asked.items() if wanted}
        self.sums = Sums(0.0, np.zeros_like(theta), 0.0, 0)
        self.null = None if request.null is None else Tally(family, request.null, DerivativeRequest(hessian=True))

    def add(self, block: Block) -> None:
        if block.width > self.theta.shape[1]:
            self._widen(block.width)
        family, eta = self.family, block.eta(self.theta)
        mistakes = 1
        if family.classifies and not self.sums.mistakes:
            mistakes = family.mistakes(block.y, eta if block.offset is None else eta - block.offset)
        terms = family.terms(block.y, eta, block.weights)
        beyond = self._beyond(block, eta[0]) if self.request.edge and not np.isfinite(terms.loss) else None
        separated = 0 if block.limit is None else int(np.count_nonzero(block.limit))
        own = Sums(terms.loss, block.sums(terms.slope), terms.pearson, mistakes, separated=separated, beyond=beyond)
        self.sums = self.sums.plus(own)
        for name, square in self.squares.items():
            for gram, weights in zip(square, self._weights(name, terms, block), strict=True):
                block.add_gram(gram, weights, self.request.float32)
        if self.null:
            self.null.add(block.intercept_only())

    def total(self) -> Sums:
        squares = {name: mirrored(square) for name, square in self.squares.items()}
        return replace(self.sums, squares=squares, null=self.null.total() if self.null else None)

    def _widen(self, width: int) -> None:
        self.theta = padded(self.theta, (len(self.theta), width))
        self.sums = replace(self.sums, gradient=padded(self.sums.gradient, self.theta.shape))
        self.squares = {name: padded(square, (len(square), width, width)) for name, square in self.squares.items()}

    def _weights(self, name: str, terms: Terms, block: Block) -> Iterable[np.ndarray]:
        """Return the rows' weights in the cross-products called `name`, for each pair of classes."""
        if self.family.outputs > 1:
            return by_pair(terms.slope, -1) if name == "meat" else by_pair(terms.curvature, block.weights)
        if name == "hessian":
            return np.maximum(terms.curvature, 0) if self.request.convex else terms.curvature
        return terms.slope**2 if name == "meat" else terms.expected

    def _beyond(self, block: Block, eta: np.ndarray) -> Block | None:
        excess = -self.family.edge * eta
        rows = np.flatnonzero((excess >= 0) & self.family.may_reach_edge(block.y))
        return _furthest(replace(block, y=excess).take(rows)) if len(rows) else None


def tally(family: Family, theta: np.ndarray, request: DerivativeRequest, blocks: Iterable[Block]) -> Sums:
    """Return the sums over `blocks` at the working coefficients `theta`."""
    running = Tally(family, theta, request)
    with np.errstate(all="ignore"):  # a trial step may overflow; its loss is then not finite, and it is rejected
        for block in blocks:
            running.add(block)
        return running.total()


def measure_rows(family: Family, data: Dataset) -> Measure:
    """Return the measure that sweeps `data` each time."""

    def measure(theta: np.ndarray, request: DerivativeRequest) -> Sums:
        return data.fold(partial(tally, family, theta, request), merge, "verify" if request.hessian else "epoch")

    return measure


def measure_gram(gram: np.ndarray, anchor: np.ndarray, residual: np.ndarray) -> Measure:
    """Return the measure of least squares, which needs no rows.

    `residual` holds the products of `y - X anchor` with each working column, and then with itself. The sums go through
    a Cholesky factor, because coefficients can be far from the anchor in a direction that changes no row.
    """
    lower = skipping_cholesky(np.block([[gram, residual[:-1, None]], [residual]]), RESOLVED)

    def measure(theta: np.ndarray, request: DerivativeRequest) -> Sums:
        gaps = np.r_[theta[0] - anchor, -1] @ lower
        squares, gradient = float(gaps @ gaps), lower[:-1] @ gaps
        return Sums(squares / 2, gradient[None], squares, squares={"hessian": gram[None]} if request.hessian else {})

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


def output_diagonals(square: np.ndarray, outputs: int) -> np.ndarray:
    """Return the diagonal of the `assembled` matrix, as (outputs, width)."""
    diagonals = np.einsum("kii->ki", square)
    if outputs == 1:
        return diagonals
    return (np.array(np.triu_indices(outputs, 1)) == np.arange(outputs)[:, None, None]).sum(axis=1) @ diagonals
