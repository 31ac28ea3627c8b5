"""Cells: the combinations of levels in an interaction. A cell is a level like any other, spelled as a JSON list."""

import json
from collections.abc import Iterable, Sequence
from typing import Final, Literal

import numpy as np

from samplegd.common.jit import compiled
from samplegd.design.factors import Sparse
from samplegd.design.levels import NO_LEVEL, Levels
from samplegd.design.product import Product
from samplegd.errors import InputError
from samplegd.glm.products import look_up

ANY: Final = True
"""In a cell, this stands for the average over a factor's levels. It is what a level gets that training never saw."""

Cell = tuple[str | Literal[True] | None, ...]

MOST_CELLS = 16_384
TABLE = 1 << 17  # the most combinations that are numbered without a sort
UNRESOLVED = -2


def cell_text(levels: Iterable[object]) -> str:
    return json.dumps(list(levels), ensure_ascii=False)


def cell_of(text: str | None) -> Cell:
    return tuple(json.loads(str(text)))


class Cells:
    """Finds the codes of one term's cells, for one task. `factors` has a coder for each of the term's groupings.

    A cell that `levels` lacks has no column, or if it is to be `averaged`, the column of the term's average.
    """

    def __init__(self, term: Product, levels: Levels, factors: Sequence[Levels], averaged: bool) -> None:
        self.term, self.levels, self.factors, self.averaged = term, levels, factors, averaged
        self.numbers: dict[tuple[int, ...], int] = {}  # of the combinations of the factors' codes that have been met
        self.table = np.zeros((0, len(term.columns)), np.int32)  # for each of those, its code in each column
        self.empty = np.zeros(0, bool)  # which of them have no column of their own

    def numbered(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the number of each row's combination of the factors' `codes`."""
        combined, size = codes[0] + 1, len(self.factors[0].index) + 1
        for own, factor in zip(codes[1:], self.factors[1:], strict=True):
            size *= (radix := len(factor.index) + 1)
            combined = combined.astype(np.int64 if size > TABLE else np.int32, copy=False) * radix + (own + 1)
            if size > TABLE:
                distinct, combined = np.unique(combined, return_inverse=True)
                size = len(distinct)
        example = _examples(combined, size)
        met = np.flatnonzero(example >= 0)
        if self.levels.grow and max(len(met), len(self.numbers)) > MOST_CELLS:
            raise InputError(f"The term {self.term.name!r} has over {MOST_CELLS:,} cells, which is the limit.")
        cells = zip(*(own[example[met]].tolist() for own in codes), strict=True)
        example[met] = [self.numbers.setdefault(cell, len(self.numbers)) for cell in cells]
        if new := len(self.numbers) - len(self.table):
            self.table = np.pad(self.table, ((0, new), (0, 0)), constant_values=UNRESOLVED)
            self.empty = np.pad(self.empty, (0, new), constant_values=True)
        return look_up(example, combined)

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        """Return the code of each row's cell, for a term that has levels alone."""
        self._resolve(np.flatnonzero(self.table[:, 0] == UNRESOLVED))
        return look_up(self.table.ravel(), numbers)

    def place(self, numbers: np.ndarray, entries: Sparse, out: np.ndarray) -> None:
        """Fill `out` with the code of each entry's valued column. A basis function that is zero there gets none."""
        zeros = all(factor.single for factor in self.term.numbers)
        while _place(self.table, numbers, *entries, zeros, out):
            slots, rows = np.nonzero(out == UNRESOLVED)
            self._resolve(np.unique(numbers[rows] * self.table.shape[1] + entries.columns[slots, rows]))

    def _resolve(self, places: np.ndarray) -> None:
        """Look up the keys at these places of the flattened table."""
        if not len(places):
            return
        cells, columns = list(self.numbers), list(self.term.columns)
        spellings = [[*(level for _, level in factor.index), ANY] for factor in self.factors]  # ANY is at NO_LEVEL
        for number, column in zip(*(part.tolist() for part in np.divmod(places, len(columns))), strict=True):
            cell = cell_text(own[code] for own, code in zip(spellings, cells[number], strict=True))
            code = self.levels.code((columns[column], cell))
            self.empty[number] &= code == NO_LEVEL and NO_LEVEL not in cells[number]
            if code == NO_LEVEL and self.averaged:
                code = self.levels.code((columns[column], cell_text([ANY] * len(spellings))))
            self.table[number, column] = code


@compiled
def _examples(combined: np.ndarray, size: int) -> np.ndarray:
    """Return a row that has each value, or -1."""
    rows = np.full(size, -1, np.int32)
    for i in range(len(combined)):
        rows[np.uint32(combined[i])] = i
    return rows


@compiled
def _place(
    table: np.ndarray, numbers: np.ndarray, columns: np.ndarray, values: np.ndarray, zeros: bool, out: np.ndarray
) -> bool:
    """Set `out` to `table[numbers, columns]`, but for values of zero unless `zeros`. Returns if any is unresolved."""
    least = 0
    for s in range(len(columns)):
        for i in range(len(numbers)):
            code = table[np.uint32(numbers[i]), np.uint32(columns[s, i])]
            out[s, i] = code if zeros or values[s, i] != 0 else NO_LEVEL
            least = min(least, out[s, i])
    return least == UNRESOLVED
