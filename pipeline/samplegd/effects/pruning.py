"""Drop the rows that absorbed effects fit perfectly, as fixest does: singletons, and levels with a constant outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from samplegd.effects.kernels import mark_levels
from samplegd.effects.panel import Coding, Panel
from samplegd.effects.shards import Segment, Shard
from samplegd.errors import InputError
from samplegd.glm.block import Block
from samplegd.glm.families import Family

FALLING, FINITE, RISING, REPEATED = 1, 2, 4, 128  # where a row's loss is least; and that a level has several rows
SINGLETON, CONSTANT, SEPARATED = "singleton", "constant outcome", "separated"


def limit_signs(family: Family, y: np.ndarray) -> np.ndarray:
    """Return the sign of the infinite linear predictor that fits each row perfectly, or 0 if there is none."""
    signs = np.sign(family.limits(y)[0])
    return np.where(y > 0, 0, signs) if family.name == "gaussian" else signs


def prune(panel: Panel, family: Family, reason: str = "") -> None:
    """Drop rows until every level of an absorbed factor has a finite effect and several rows, and count them.

    `reason` is why any rows are gone since the last count.
    """
    coding, barred = panel.coding, dict[int, np.ndarray]()
    while True:
        census = panel.fold(partial(_census, coding, family, barred), _merged, "singletons")
        if reason:
            panel.dropped[reason] += panel.rows - census.rows
        panel.rows, panel.used = census.rows, [marks > 0 for marks in census.marks]
        marks = {k: census.marks[k] for k in coding.absorbed}
        reason, found = SINGLETON, {k: (own > 0) & (own < REPEATED) for k, own in marks.items()}
        if not any(own.any() for own in found.values()):
            constant = (FALLING | REPEATED, RISING | REPEATED)
            reason, found = CONSTANT, {k: (own == constant[0]) | (own == constant[1]) for k, own in marks.items()}
        if not (found := {k: own for k, own in found.items() if own.any()}):
            break
        barred = barred | {k: own | barred.get(k, False) for k, own in found.items()}
    if not panel.rows:
        names = " and ".join(repr(coding.groupings[k].name) for k in coding.absorbed)
        counts = ", ".join(f"{count:,} {reason}" for reason, count in panel.dropped.items())
        raise InputError(f"The effects of {names} fit every row perfectly ({counts}), so no row is left to learn from.")
    if barred:
        panel.shards = panel.runner.hold(partial(_without, coding, barred), panel.shards)


@dataclass(frozen=True)
class _Census:
    """The number of rows, and for each level the bits of the kinds of row that it has."""

    rows: int
    marks: list[np.ndarray]


def _census(coding: Coding, family: Family, barred: dict[int, np.ndarray], shard: Shard) -> _Census:
    rows, marks = 0, [np.zeros(size, np.uint8) for size in coding.sizes[: coding.factors]]
    for segment in shard.segments:
        for block, groups in segment.rows():
            kinds = np.full(len(block), FINITE, np.uint8)
            if family.separable and coding.absorbed:
                kinds = np.uint8(1) << (limit_signs(family, block.y) + 1).astype(np.uint8)
            if barred:
                kinds *= _kept(coding, barred, segment, block, groups)
            rows += int(np.count_nonzero(kinds))
            for k, own in enumerate(marks):
                mark_levels(coding.codes(segment, groups, k), kinds, own)
    return _Census(rows, marks)


def _merged(parts: Sequence[_Census]) -> _Census:
    marks = parts[0].marks
    for part in parts[1:]:
        marks = [a | b | ((a > 0) & (b > 0)) * np.uint8(REPEATED) for a, b in zip(marks, part.marks, strict=True)]
    return _Census(sum(part.rows for part in parts), marks)


def _kept(
    coding: Coding, barred: dict[int, np.ndarray], segment: Segment, block: Block, groups: np.ndarray
) -> np.ndarray:
    return ~np.logical_or.reduce([own.take(coding.codes(segment, groups, k)) for k, own in barred.items()])


def _without(coding: Coding, barred: dict[int, np.ndarray], shard: Shard) -> Shard:
    return Shard([segment.where(partial(_kept, coding, barred, segment)) for segment in shard.segments])
