"""Turn chunks of training rows into blocks: the design matrix, with the target, weights and offsets beside it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.source import Chunk, Partition
from samplegd.design.basis import Basis
from samplegd.design.coder import Coder
from samplegd.design.columns import floats, offsets, refuse
from samplegd.design.design import Design
from samplegd.design.expressions import Inputs
from samplegd.design.factors import Spline
from samplegd.design.levels import Key, Levels
from samplegd.design.rows import Rows
from samplegd.errors import RunError
from samplegd.glm.block import Block, cut
from samplegd.glm.families import Family


@dataclass(frozen=True)
class Encoding:
    """How one job reads and encodes rows. It is the same on every worker."""

    schema: pa.Schema
    rows: Rows
    design: Design
    basis: Basis
    keys: tuple[Key, ...] = ()  # the levels known so far, in the order of their codes
    family: Family | None = None  # of a numeric target; None for labels, and where there is no target
    classes: tuple[str, ...] = ()
    base_class: str | None = None  # where labels must serve as a number, this class is 0 and every other is 1
    folds: int = 1  # above 1, each row is given its fold for cross-validation

    @property
    def dense(self) -> int:
        """The number of dense columns, with the ones."""
        return len(self.design.dense) + 1

    def outcomes(self, y: np.ndarray) -> np.ndarray:
        """Return each row's class. A count is 0, or 1 if it is above; a rate is 0, 1, or 2 between; the rest are 0."""
        if self.family is None or self.family.rates:
            return (y if self.family is None else np.where(y == y.round(), y, 2)).astype(np.int32)
        return (y > 0).astype(np.int32) if self.family.has_zeros else np.zeros(len(y), np.int32)

    def blocks(self, partition: Partition, persist: bool = False) -> Iterator[Block]:
        """Read a partition, and yield its training rows. Each block overwrites the last, unless they `persist`."""
        encoder = Encoder(self, grow=False)
        for chunk in partition.chunks(self.schema):
            if len(chunk := self.rows.select(chunk, self.design, Counter())):
                yield from encoder.encode(chunk, persist)
            del chunk  # it may be a view of a whole row group, and the next one is about to be decoded


class BeyondBoundsError(RunError):
    """A training row is outside the range that a spline has learnt, so the range was learnt from other rows."""


class Encoder:
    """One task's encoder. If it may `grow`, it takes in the levels and classes that it meets."""

    inputs: Inputs  # of the chunk that is being encoded

    def __init__(self, encoding: Encoding, grow: bool) -> None:
        self.encoding, self.target = encoding, encoding.rows.columns.target
        known = dict.fromkeys(encoding.keys + encoding.basis.keys) if grow else encoding.keys
        self.levels, self.basis = Levels(known, grow), encoding.basis.over(list(known))
        self.coder = Coder(encoding.design, self.levels)
        self.labels = class_codes(str(self.target), encoding.classes, grow)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(str(label) for _, label in self.labels.index)

    @property
    def outcomes(self) -> int:
        """The number of values that `Encoding.outcomes` can give so far."""
        family = self.encoding.family
        return 1 + family.has_zeros + 2 * family.rates if family else max(len(self.labels.index), 1)

    def encode(self, chunk: Chunk, persist: bool = False, split: bool = True) -> Iterator[Block]:
        """Yield the chunk as blocks, or without `split` as one. Each overwrites the last, unless they `persist`."""
        encoding, options = self.encoding, self.encoding.rows.columns
        offset = offsets(chunk, options.offset, options.exposure)
        y = targets(encoding.rows.with_target(chunk), self.target, encoding.family, self.labels)
        weight = floats(chunk, options.weight) if options.weight else None
        fold = (encoding.rows.draw(chunk, "fold") * encoding.folds).astype(np.int8) if encoding.folds > 1 else None
        self.inputs, design = Inputs(chunk), encoding.design
        if self.levels.grow:
            _check_bounds(design, self.inputs)
        for rows, block in self.coder.encode(self.inputs, self.basis.shift, persist, split):
            if len(self.levels.index) > len(self.basis.keys):
                self.basis = self.basis.over(list(self.levels.index))
            for term, slots in design.valued_slots:
                if term.name in design.twins and block.values is not None:
                    block.values[slots] -= self.basis.shift[design.twins[term.name]]
            beside: Any = dict(zip(("y", "weight", "offset", "fold"), cut(rows, y, weight, offset, fold), strict=True))
            block = replace(block, **beside)
            self.basis.apply(block)
            yield block
        del self.inputs  # it may hold a view of a whole row group

    def residual(self, block: Block) -> np.ndarray:
        """Return the target as a number, less what the basis's anchor predicts. Least squares takes the offset off."""
        encoding, target = self.encoding, block.y
        if encoding.family is None and self.target is not None:  # labels
            target = (target != self.labels.index.get((str(self.target), encoding.base_class), -1)).astype(np.float64)
        elif block.offset is not None and encoding.family and encoding.family.least_squares:
            target = target - block.offset
        return self.basis.residual(block, target)


def _check_bounds(design: Design, inputs: Inputs) -> None:
    for each in design.factors.values():
        if isinstance(each, Spline) and each.spans_rows and each.outside(inputs.value(each.expression, each.name)):
            raise BeyondBoundsError(f"The rows of {each.name!r} changed during the run. Run the job again.")


def class_codes(target: str, classes: Iterable[str], grow: bool = False) -> Levels:
    """Return the coder that gives each of a target's `classes` its position."""
    return Levels(((target, label) for label in classes), grow)


def targets(chunk: Chunk, name: str | None, family: Family | None, labels: Levels) -> np.ndarray:
    """Return the target as numbers, checked against the family's range. Labels become their codes in `labels`."""
    if name is None:
        return np.zeros(len(chunk))
    if family is None or family.classifies:
        return labels.codes(name, chunk.batch.column(name)).astype(np.float64)
    y = floats(chunk, name)
    outside, need = family.outside(y)
    refuse(chunk, name, outside, f"must be {need} for the {family.name} family (--filter can drop other rows)")
    return y
