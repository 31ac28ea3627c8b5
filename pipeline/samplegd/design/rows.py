"""Which rows a job uses: filters, the holdout, and rows that cannot be learnt from."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from samplegd.data.filters import Filter
from samplegd.data.hashing import uniform, value_ids
from samplegd.data.schema import as_numbers, kind_of
from samplegd.data.source import FILTERED, Chunk
from samplegd.design.columns import floats, incomplete, is_missing, refuse
from samplegd.design.design import Design
from samplegd.design.expressions import with_column
from samplegd.formula.syntax import Expression, columns_in
from samplegd.options import ColumnOptions, SplitOptions

HELD_OUT = "held out"


@dataclass(frozen=True)
class Rows:
    """The rule that sorts rows into those to train on, those held out, and those dropped."""

    columns: ColumnOptions
    split: SplitOptions
    positive: str | None = None  # the class that counts as an event, if the user named one
    filter: Filter | None = None
    holdout_filter: Filter | None = None
    response: Expression | None = None  # what the target is computed from, if it is no column of the data
    required: tuple[str, ...] = ()  # the factors' and clusters' columns, where a missing value is not a level

    @property
    def inputs(self) -> list[str]:
        """The columns to read beside the design's: the target, weights, offsets, groups, and what filters test."""
        o = self.columns
        tested = [test.column for f in (self.filter, self.holdout_filter) if f is not None for test in f.tests()]
        target = columns_in(self.response) if self.response else [o.target]
        roles = (*target, o.weight, o.offset, o.exposure, self.split.holdout_by, *self.required)
        return [name for name in roles if name] + tested

    @property
    def numeric_inputs(self) -> set[str]:
        """The weights, offsets and exposures."""
        return {name for name in (self.columns.weight, self.columns.offset, self.columns.exposure) if name}

    @property
    def holds_out(self) -> bool:
        return bool(self.split.holdout or self.holdout_filter)

    def select(self, chunk: Chunk, design: Design, dropped: Counter[str], holdout: bool = False) -> Chunk:
        """Return the training rows, or the `holdout` ones, and count the others in `dropped` by reason.

        A value that can be neither used nor dropped, such as a negative weight, is refused.
        """
        if self.filter is not None:
            chunk = _without(chunk, {FILTERED: ~self.filter.mask(chunk.batch)}, dropped)
        if self.response and self.columns.weight:  # a ratio is often undefined where its weight is zero
            chunk = _without(chunk, {"zero weight": floats(chunk, self.columns.weight) == 0}, dropped)
        chunk = self.with_target(chunk)
        o, batch = self.columns, chunk.batch
        reasons = {"no target": is_missing(batch.column(o.target))} if o.target else {}
        for name in (o.weight, o.offset, o.exposure):
            if name:
                reasons[f"no {name}"] = missing = is_missing(batch.column(name))
                if o.missing != "drop":
                    unusable = missing & ~reasons.get("no target", np.False_)
                    refuse(chunk, name, unusable, "needs a value in every row (or use --missing drop)")
        if o.weight:
            weights = floats(chunk, o.weight)
            refuse(chunk, o.weight, weights < 0, "holds weights, so it cannot be negative")
            reasons["zero weight"] = weights == 0
        if o.exposure and o.target:
            reasons["zero exposure"] = idle = floats(chunk, o.exposure) == 0
            if idle.any():
                counted = self._has_event(chunk) & ~np.logical_or.reduce(list(reasons.values())[:-1])
                refuse(chunk, o.exposure, idle & counted, f"must be above 0 wherever {o.target!r} is")
        if o.missing != "fill":
            error = o.missing == "error"
            reasons["missing feature"] = design.incomplete(chunk, error) | incomplete(chunk, self.required, error)
        if self.holds_out:
            reasons[HELD_OUT] = self._held(chunk) ^ holdout
        return _without(chunk, reasons, dropped)

    def with_target(self, chunk: Chunk) -> Chunk:
        """Return the chunk with the target among its columns."""
        return with_column(chunk, str(self.columns.target), self.response) if self.response else chunk

    def draw(self, chunk: Chunk, purpose: str) -> np.ndarray:
        """Return a seeded uniform number for each row, shared by the rows of a --holdout-by group."""
        by = self.split.holdout_by
        return uniform(value_ids(chunk.batch.column(by)) if by else chunk.ids, self.split.seed, purpose)

    def _has_event(self, chunk: Chunk) -> np.ndarray:
        """Return the rows whose target is not known to be a count of 0."""
        target = chunk.batch.column(self.columns.target)
        if kind_of(target.type) in ("number", "boolean") and self.positive is None:
            return as_numbers(target) != 0
        return np.ones(len(chunk), bool)

    def _held(self, chunk: Chunk) -> np.ndarray:
        if self.holdout_filter is not None:
            return self.holdout_filter.mask(chunk.batch)
        return self.draw(chunk, "holdout") < (self.split.holdout or 0)


def _without(chunk: Chunk, reasons: dict[str, np.ndarray], dropped: Counter[str]) -> Chunk:
    """Drop the rows that any of the masks marks. Each is counted under its first reason."""
    if not any(rows.any() for rows in reasons.values()):
        return chunk
    keep = np.ones(len(chunk), bool)
    for reason, rows in reasons.items():
        if count := np.count_nonzero(rows & keep):
            dropped[reason] += int(count)
            keep &= ~rows
    return chunk.where(keep)
