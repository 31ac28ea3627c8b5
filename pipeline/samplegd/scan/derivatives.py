"""The statistic that fits rest on: the loss of the rows and its derivatives, at given coefficients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from samplegd.glm.block import Block
from samplegd.glm.families import Family, Terms, by_pair
from samplegd.glm.linalg import mirrored, padded
from samplegd.glm.sums import Sums, furthest

FEW_ROWS = 256  # nearly always enough to show that the classes are not separated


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
    pearson_gradient: bool = False


@dataclass(frozen=True)
class Derivatives:
    """The `Sums` of blocks at the working coefficients `theta`. Levels beyond those of `theta` have no effect.

    A task's running sums hold only the lower triangles of their matrices.
    """

    family: Family
    theta: np.ndarray  # (outputs, width)
    request: DerivativeRequest

    @cached_property
    def _null(self) -> Derivatives | None:
        null = self.request.null
        request = DerivativeRequest(hessian=True, information=True)
        return None if null is None else Derivatives(self.family, null, request)

    def empty(self) -> Sums:
        request, (outputs, width) = self.request, self.theta.shape
        information = request.information and not self.family.canonical
        asked = {"hessian": request.hessian, "information": information, "meat": request.meat}
        shape = max(outputs * (outputs - 1) // 2, 1), width, width
        squares = {name: np.zeros(shape) for name, wanted in asked.items() if wanted}
        return Sums(0.0, np.zeros((outputs, width)), 0.0, 0, squares, self._null.empty() if self._null else None)

    def eta(self, block: Block) -> np.ndarray:
        return block.eta(padded(self.theta, (len(self.theta), block.width)))

    def update(self, state: Sums, block: Block) -> Sums:
        eta = self.eta(block)
        return self.add(state, block, eta, self.family.terms(block.y, eta, block.weights))

    def add(self, state: Sums, block: Block, eta: np.ndarray, terms: Terms) -> Sums:
        """Like `update`, for a caller that has the rows' linear predictors and terms already."""
        family, mistakes = self.family, 1
        if block.width > state.gradient.shape[1]:
            state = _widened(state, block.width)
        if family.classifies and not state.mistakes:
            own = eta if block.offset is None else eta - block.offset
            mistakes = family.mistakes(block.y[:FEW_ROWS], own[:, :FEW_ROWS]) or family.mistakes(block.y, own)
        for name, square in state.squares.items():
            for gram, weights in zip(square, self._weights(name, terms, block), strict=True):
                block.add_gram(gram, weights, self.request.float32)
        separated = 0 if block.limit is None else int(np.count_nonzero(block.limit))
        beyond = self._beyond(block, eta[0]) if self.request.edge and not np.isfinite(terms.loss) else None
        sums = Sums(terms.loss, block.sums(terms.slope), terms.pearson, mistakes, separated=separated, beyond=beyond)
        if self.request.pearson_gradient:
            sums = replace(sums, pearson_gradient=block.sums(family.pearson_slope(eta, terms)))
        if self._null and state.null:
            state = replace(state, null=self._null.update(state.null, block.intercept_only()))
        return state.plus(sums)

    def finish(self, state: Sums) -> Sums:
        return replace(state, squares={name: mirrored(square) for name, square in state.squares.items()})

    def merge(self, values: Sequence[Sums]) -> Sums:
        return reduce(Sums.plus, values)

    def _weights(self, name: str, terms: Terms, block: Block) -> Iterable[np.ndarray]:
        """Return the rows' weights in the cross-products called `name`, for each pair of classes."""
        if name == "meat":
            return by_pair(terms.slope, -1) if self.family.outputs > 1 else terms.slope**2
        curvature = terms.curvature if name == "hessian" else terms.expected
        return self.family.gram_weights(np.maximum(curvature, 0) if self.request.convex else curvature, block.weights)

    def _beyond(self, block: Block, eta: np.ndarray) -> Block | None:
        excess = -self.family.edge * eta
        rows = np.flatnonzero((excess >= 0) & self.family.may_reach_edge(block.y))
        return furthest(replace(block, y=excess).take(rows)) if len(rows) else None


def _widened(sums: Sums, width: int) -> Sums:
    """Return the same sums, with room for levels that have only just turned up."""
    shape = len(sums.gradient), width
    squares = {name: padded(square, (len(square), width, width)) for name, square in sums.squares.items()}
    pearson = padded(sums.pearson_gradient, shape) if isinstance(sums.pearson_gradient, np.ndarray) else 0.0
    return replace(sums, gradient=padded(sums.gradient, shape), squares=squares, pearson_gradient=pearson)
