"""Chunks in, blocks out: the target, weights and offsets beside the features."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from samplegd.data.source import Chunk, Partition
from samplegd.design.basis import Basis
from samplegd.design.features import Features, Key, Levels, floats, refuse
from samplegd.design.rows import Rows
from samplegd.glm.block import Block, cut
from samplegd.glm.families import Family


@dataclass(frozen=True)
class Encoding:
    """How one job reads and encodes rows. It is the same on every worker."""

    schema: pa.Schema
    rows: Rows
    features: Features
    basis: Basis
    keys: tuple[Key, ...] = ()
    family: Family | None = None  # of a numeric target; None for labels, and where there is no target
    classes: tuple[str, ...] = ()
    base_class: str | None = None  # for labels, the target as a number says whether a row's is another

    @property
    def dense(self) -> int:
        return len(self.features.numeric) + 1

    @property
    def labelled(self) -> bool:
        return self.family is None and self.rows.options.target is not None

    def blocks(self, partition: Partition, keep: bool = False) -> Iterator[Block]:
        encoder = Encoder(self, grow=False)
        for chunk in partition.chunks(self.schema):
            if len(chunk := self.rows.select(chunk, self.features, Counter())):
                yield from encoder.encode(chunk, keep)
            del chunk  # it may be a view of a whole row group, and the next one is about to be decoded


class Encoder:
    """One task's encoder. If it may `grow`, it takes in the levels and classes that it meets."""

    def __init__(self, encoding: Encoding, grow: bool) -> None:
        self.encoding, self.target = encoding, encoding.rows.options.target
        known = dict.fromkeys(encoding.keys + encoding.basis.keys) if grow else encoding.keys
        self.levels, self.basis = Levels(known, grow), encoding.basis.over(list(known))
        self.labels = Levels(((str(self.target), label) for label in encoding.classes), grow)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(str(label) for _, label in self.labels.index)

    def encode(self, chunk: Chunk, keep: bool = False, whole: bool = False) -> Iterator[Block]:
        """Blocks in turn, or one of the `whole` chunk. Unless they are to `keep`, they live in scratch memory."""
        encoding, options = self.encoding, self.encoding.rows.options
        offset = offsets(chunk, options.offset, options.exposure)
        y = targets(chunk, self.target, encoding.family, self.labels)
        weight = floats(chunk, options.weight) if options.weight else None
        fold = (encoding.rows.draw(chunk, "fold") * options.folds).astype(np.int8) if options.alpha == "cv" else None
        runs = encoding.features.encode(chunk, self.basis.shift, self.levels, encoding.dense, keep, whole)
        for rows, dense, codes in runs:
            if len(self.levels.index) > len(self.basis.keys):
                self.basis = self.basis.over(list(self.levels.index))
            block = Block(dense, codes, len(self.basis.anchor), y[rows], *cut(rows, weight, offset, fold))
            self.basis.apply(block)
            yield block

    def residual(self, block: Block) -> np.ndarray:
        """Return the target as a number, less what the basis's anchor predicts. Least squares takes the offset off."""
        encoding, target = self.encoding, block.y
        if encoding.labelled:
            target = target != self.labels.index.get((str(self.target), encoding.base_class))
        elif block.offset is not None and encoding.family and encoding.family.least_squares:
            target = target - block.offset
        return self.basis.residual(block, target)


def targets(chunk: Chunk, name: str | None, family: Family | None, labels: Levels) -> np.ndarray:
    """The target as numbers. Labels, which need no `family`, become their codes."""
    if name is None:
        return np.zeros(len(chunk))
    if family is None or family.classifies:
        return labels.codes(name, chunk.batch.column(name)).astype(np.float64)
    y = floats(chunk, name)
    outside, need = family.outside(y)
    refuse(chunk, name, outside, f"must be {need} for the {family.name} family")
    return y


def offsets(chunk: Chunk, offset: str | None, exposure: str | None) -> np.ndarray | None:
    """Return the offset plus the log of the exposure. With no exposure that is minus infinity, and the mean is 0."""
    total = floats(chunk, offset) if offset else None
    if exposure:
        values = floats(chunk, exposure)
        refuse(chunk, exposure, values < 0, "is the exposure, so it cannot be negative")
        with np.errstate(divide="ignore"):
            total = np.log(values) if total is None else total + np.log(values)
    return total
