"""The statistic that fits rest on: the loss of the rows and its derivatives, at given coefficients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from samplegd.glm.block import Block
from samplegd.glm.families import Family, Terms, by_pair
from samplegd.glm.linalg import mirrored, padded
from samplegd.glm.sums import Sums, furthest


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
class Derivatives:
    """The `Sums` of blocks at the working coefficients `theta`. Levels beyond those of `theta` have no effect.

    A task's running sums hold only the lower triangles of their matrices.
    """

    family: Family
    theta: np.ndarray  # (outputs, width)
    request: DerivativeRequest

    @cached_property
    def _null(self) -> "Derivatives | None":
        null = self.request.null
        return None if null is None else Derivatives(self.family, null, DerivativeRequest(hessian=True))

    def empty(self) -> Sums:
        request, (outputs, width) = self.request, self.theta.shape
        information = request.information and not self.family.canonical
        asked = {"hessian": request.hessian, "information": information, "meat": request.meat}
        shape = max(outputs * (outputs - 1) // 2, 1), width, width
        squares = {name: np.zeros(shape) for name, wanted in asked.items() if wanted}
        return Sums(0.0, np.zeros((outputs, width)), 0.0, 0, squares, self._null.empty() if self._null else None)

    def update(self, state: Sums, block: Block) -> Sums:
        family, theta = self.family, padded(self.theta, (len(self.theta), block.width))
        if block.width > state.gradient.shape[1]:
            squares = {name: padded(s, (len(s), block.width, block.width)) for name, s in state.squares.items()}
            state = replace(state, gradient=padded(state.gradient, theta.shape), squares=squares)
        eta, mistakes = block.eta(theta), 1
        if family.classifies and not state.mistakes:
            mistakes = family.mistakes(block.y, eta if block.offset is None else eta - block.offset)
        terms = family.terms(block.y, eta, block.weights)
        for name, square in state.squares.items():
            for gram, weights in zip(square, self._weights(name, terms, block), strict=True):
                block.add_gram(gram, weights, self.request.float32)
        separated = 0 if block.limit is None else int(np.count_nonzero(block.limit))
        beyond = self._beyond(block, eta[0]) if self.request.edge and not np.isfinite(terms.loss) else None
        own = Sums(terms.loss, block.sums(terms.slope), terms.pearson, mistakes, separated=separated, beyond=beyond)
        if self._null and state.null:
            state = replace(state, null=self._null.update(state.null, block.intercept_only()))
        return state.plus(own)

    def finish(self, state: Sums) -> Sums:
        return replace(state, squares={name: mirrored(square) for name, square in state.squares.items()})

    def merge(self, values: Sequence[Sums]) -> Sums:
        return reduce(Sums.plus, values)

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
        return furthest(replace(block, y=excess).take(rows)) if len(rows) else None
