"""Statistics whose values are arrays over the working columns, the levels or the outcomes.

Each task numbers levels and classes as it meets them. So an array names its axes, and is grown and rearranged by those
names. A new statistic of this kind extends `Totals` with its `shapes` and an `add`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from samplegd.common.jit import compiled
from samplegd.data.source import Chunk
from samplegd.design.design import Design
from samplegd.design.encoding import Encoder
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.linalg import mirrored, padded

Shape = tuple[int | str, ...]
"""Each axis has a fixed length, or is `columns`, `levels` or `outcomes`."""


class Encoded(NamedTuple):
    """A block, with all that a statistic may want to know of its rows."""

    block: Block
    residual: np.ndarray  # the target as a number, less what the basis's anchor predicts
    outcome: np.ndarray  # as `Encoding.outcomes` gives it
    lengths: Mapping[str, int]  # of the named axes so far
    grown: bool  # some are longer than at the last block
    encoder: Encoder
    chunk: Chunk
    rows: slice  # the block's place in the chunk
    so_far: Mapping[str, Any]  # the states of the statistics that come earlier, by their names


@dataclass(frozen=True)
class Total:
    """An array that adds up over rows, or with `least` keeps the least value."""

    values: np.ndarray
    shape: Shape
    least: bool = False

    @property
    def fill(self) -> float:
        """The value for no rows."""
        return np.nan if self.least else 0.0

    def taken(self, places: Mapping[str, np.ndarray]) -> Total:
        """Return the entries at these places along the named axes. The place -1 stands for one that has no rows."""
        values = self.values
        for axis, name in enumerate(self.shape):
            if isinstance(name, str) and not np.array_equal(places[name], np.arange(values.shape[axis])):
                spare = tuple(length + (k == axis) for k, length in enumerate(values.shape))
                values = padded(values, spare, self.fill).take(places[name], axis)
        return replace(self, values=values)

    def grown(self, lengths: Mapping[str, int]) -> Total:
        """Return the same, with the named axes as long as this."""
        shape = tuple(lengths.get(axis, 0) if isinstance(axis, str) else axis for axis in self.shape)
        return self if shape == self.values.shape else replace(self, values=padded(self.values, shape, self.fill))


class Totals:
    """The base of a statistic whose value is a dictionary of `Total`."""

    least: ClassVar[bool] = False

    def shapes(self) -> Mapping[str, Shape]:
        """Return the name and shape of each array."""
        raise NotImplementedError

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        """Add `rows` to the arrays in place. They come in the order of `shapes`, and are large enough."""
        raise NotImplementedError

    def empty(self) -> dict[str, Total]:
        shapes = self.shapes().items()
        return {name: Total(np.zeros([0] * len(axes)), axes, self.least).grown({}) for name, axes in shapes}

    def update(self, state: dict[str, Total], rows: Encoded) -> dict[str, Total]:
        if rows.grown:
            state.update({name: total.grown(rows.lengths) for name, total in state.items()})
        self.add(rows, *(total.values for total in state.values()))
        return state

    def finish(self, state: dict[str, Total]) -> dict[str, Total]:
        return state

    @staticmethod
    @np.errstate(all="ignore")  # what overflows is not finite in the result, and is judged there
    def merge(values: Sequence[Mapping[str, Total]]) -> dict[str, Total]:
        """Merge the totals that all of `values` have. Their axes must be lined up."""
        return {
            name: replace(first, values=reduce(np.fmin if first.least else np.add, (v[name].values for v in values)))
            for name, first in values[0].items()
            if all(name in value for value in values)
        }


@dataclass(frozen=True)
class CrossProducts(Totals):
    """Each fold's weighted cross-products of the working columns and the target's residual."""

    folds: int
    float32: bool

    def shapes(self) -> Mapping[str, Shape]:
        k = self.folds
        return {"grams": (k, "columns", "columns"), "residuals": (k, "columns"), "residual_squares": (k,)}

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        block, (grams, residuals, squares) = rows.block, arrays
        for k, gram in enumerate(grams):
            own = slice(None) if block.fold is None else np.flatnonzero(block.fold == k)
            part = block if isinstance(own, slice) else block.take(own)
            products = part.add_gram(gram, part.weight, self.float32 and not len(block.codes), rows.residual[own])
            residuals[k] += products[:-1]
            squares[k] += products[-1]

    def finish(self, state: dict[str, Total]) -> dict[str, Total]:
        return state | {"grams": replace(state["grams"], values=mirrored(state["grams"].values))}


class Counts(Totals):
    """The rows of each outcome and their weight, and the rows of each outcome in each level."""

    def shapes(self) -> Mapping[str, Shape]:
        return {"outcome_rows": ("outcomes",), "outcome_weights": ("outcomes",), "level_rows": ("outcomes", "levels")}

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        _count(rows.block.members, rows.outcome, rows.block.weights, *arrays)


@compiled
def _count(
    codes: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
) -> None:
    for k in range(len(rows)):
        count, total = 0, 0.0
        for i in range(len(outcome)):
            count += outcome[i] == k
            total += weight[i] * (outcome[i] == k)
        rows[k] += count
        weights[k] += total
    for i in range(len(outcome) if len(codes) else 0):
        for c in range(len(codes)):
            if codes[c, i] >= 0:
                levels[np.uint32(outcome[i]), np.uint32(codes[c, i])] += 1


@dataclass(frozen=True)
class Constants(Totals):
    """The weighted sum of the offsets, and the part of the log-likelihood that no coefficient changes."""

    family: Family | None

    def shapes(self) -> Mapping[str, Shape]:
        return {"constants": (2,)}

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        block, (constants,) = rows.block, arrays
        constants[0] += 0 if block.offset is None else block.weights @ block.offset
        constants[1] += self.family.likelihood_constant(block.y, block.weight) if self.family else 0


@dataclass(frozen=True)
class Ranges(Totals):
    """The least raw value of each number, and the negative of the greatest."""

    design: Design
    least = True

    def shapes(self) -> Mapping[str, Shape]:
        return {"ranges": (2, len(self.design.dense))}

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        if not rows.rows.start:  # once for each chunk
            numbers = self.design.numbers(rows.chunk)
            ends = [[float(np.fmin.reduce(x)) for x in numbers], [-float(np.fmax.reduce(x)) for x in numbers]]
            np.fmin(arrays[0], ends, out=arrays[0])
