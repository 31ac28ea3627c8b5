"""Turn a chunk's rows into the columns of a design matrix, in training and in prediction alike."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, SupportsInt

import numpy as np
from numpy.typing import DTypeLike

from samplegd.data.source import even_size
from samplegd.design.cells import Cells
from samplegd.design.columns import refuse
from samplegd.design.design import Design
from samplegd.design.expressions import Inputs
from samplegd.design.factors import Sparse, Spline
from samplegd.design.levels import NO_LEVEL, Levels
from samplegd.design.product import Product
from samplegd.glm.block import Block
from samplegd.glm.products import mark_missing, scatter_into, shift_into
from samplegd.glm.scratch import scratch

BLOCK_VALUES = 700_000  # few enough to stay in the processor's cache
LEAST_BLOCK, MOST_BLOCK = 2048, 32_000  # rows

Novelty = Literal["unseen", "empty", "beyond"]
Novelties = Counter[tuple[Novelty, str]]
"""The rows unlike any in training: by factor with an unseen level, by term in an empty cell, by spline beyond it."""


class Coder:
    """Encodes one task's chunks, with the `levels` that the task knows. In `new` rows it counts the `novelties`."""

    def __init__(self, design: Design, levels: Levels, new: bool = False) -> None:
        self.design, self.levels, self.new = design, levels, new
        self.novelties: Novelties = Counter()
        known = design.factor_levels(levels.index) if design.crossed else {}
        self.factors = {
            factor.name: Levels(((factor.name, v) for v in known.get(factor.name, ())), levels.grow, levels.typed)
            for term in design.crossed.values()
            for factor in term.groupings
        }
        self.cells: dict[str, Cells] = {}
        for name, term in {term.name: term for term in design.crossed.values()}.items():
            own = [self.factors[factor.name] for factor in term.groupings]
            self.cells[name] = Cells(term, levels, own, averaged=new and not design.contrasts[name])

    def encode(
        self, inputs: Inputs, shift: np.ndarray, persist: bool = False, split: bool = True
    ) -> Iterator[tuple[slice, Block]]:
        """Yield runs of rows that fit the processor's cache, or without `split` all rows, each with its block.

        The block's dense columns are the ones, and then the numbers less their `shift`, with 0 for a missing one. The
        next run overwrites them, unless they are to `persist`. Its codes have one row for each coded column, and then
        as many rows as it takes to list each observation's missing numbers. It has no target yet.
        """
        design, chunk, n = self.design, inputs.chunk, len(inputs.chunk)
        plain = {j: x for term, start in design.dense_starts(False) for j, x in enumerate(term.dense(chunk), start)}
        (coded, cells), shifts = self._codes(inputs), shift.tolist()
        height, empty = len(design.dense) + 1, _fresh if persist else scratch
        step = _block_rows(n, height + 2 * design.slots) if split else max(n, 1)
        for start in range(0, max(n, 1), step):
            rows = slice(start, min(start + step, n))
            shape = height, rows.stop - start
            dense = empty("dense", shape, np.float64)
            dense[0] = 1
            not_finite = [j for j, x in plain.items() if not shift_into(x, shifts[j], start, dense, j + 1)]
            codes = np.full((len(coded) + len(not_finite), shape[1]), NO_LEVEL, np.int32)
            for row, own in zip(codes, coded, strict=False):
                row[:] = own[rows]
            if not_finite:
                counts = np.zeros(shape[1], np.int32)
                for j in not_finite:
                    name, marks = design.dense[j], codes[len(coded) :]
                    if mark_missing(dense[j + 1], self.levels.code((name, None)), marks, counts):
                        refuse(chunk, name, np.isinf(plain[j] - shift[j]), "must be finite", plain[j])
                codes = codes[: len(coded) + counts.max()].copy()
            valued = self._products(inputs, rows, cells, shift, dense, empty) if design.products else {}
            yield rows, Block(dense, codes, height + len(self.levels.index), dense[0], **valued)
        if self.new:
            self._count_rest(inputs, cells)

    def _codes(self, inputs: Inputs) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """Return the rows of a block's codes, but for plain numbers' gaps, and each interaction's numbered cells."""
        design, levels = self.design, self.levels
        factors = {name: own.codes(name, design.groupings[name].levels(inputs)) for name, own in self.factors.items()}
        cells = {name: own.numbered([factors[f.name] for f in own.term.groupings]) for name, own in self.cells.items()}
        coded: dict[str, np.ndarray] = {}
        for term in design.terms:
            if type(term) is not Product:  # `isinstance` is slow for a Protocol's subclass
                arrays = zip(term.coded_names(), term.coded(inputs.chunk), strict=True)
                coded |= {name: levels.codes(name, array) for name, array in arrays}
            elif term.name in cells and not term.numbers:
                coded[term.name] = self.cells[term.name].codes(cells[term.name])
            elif not term.numbers:
                coded[term.name] = levels.codes(term.name, term.groupings[0].levels(inputs))
        if self.new:
            own = {name: codes for name, codes in coded.items() if name not in cells} | factors
            self._count("unseen", {name: np.count_nonzero(codes < 0) for name, codes in own.items()})
        rows = list(coded.values())
        for name in design.gaps:
            if (missing := inputs.gaps(name)) is not None:
                rows.append(np.where(missing, levels.code((name, None)), NO_LEVEL))
        return rows or [np.full(len(inputs.chunk), NO_LEVEL, np.int32)] * bool(design.slots), cells

    def _products(
        self, inputs: Inputs, rows: slice, cells: Mapping[str, np.ndarray], shift: np.ndarray, dense: np.ndarray,
        empty: Callable[..., np.ndarray],
    ) -> dict[str, Any]:  # fmt: skip
        """Fill in the products' dense columns, and return the block's fields for their valued ones."""
        design, known = self.design, dict[str, Sparse]()
        for term, start in design.dense_starts(True):
            stop = start + len(term.dense_names())
            scatter_into(*term.entries(inputs, rows, known), shift[start:stop], dense[start + 1 : stop + 1])
        if not design.slots:
            return {}
        shape = design.slots, dense.shape[1]
        places, values = empty("places", shape, np.int32), empty("values", shape, np.float64)
        for term, slots in design.valued_slots:
            entries = term.entries(inputs, rows, known)
            self.cells[term.name].place(cells[term.name][rows], entries, places[slots])
            values[slots] = entries.values
        return {"places": places, "values": values}

    def _count_rest(self, inputs: Inputs, cells: Mapping[str, np.ndarray]) -> None:
        crossed = {name: own for name, own in self.cells.items() if not own.term.numbers}
        self._count("empty", {name: np.count_nonzero(own.empty[cells[name]]) for name, own in crossed.items()})
        splines = [factor for factor in self.design.factors.values() if isinstance(factor, Spline)]
        self._count("beyond", {each.name: each.outside(inputs.value(each.expression, each.name)) for each in splines})

    def _count(self, novelty: Novelty, rows: Mapping[str, SupportsInt]) -> None:
        self.novelties.update({(novelty, name): int(count) for name, count in rows.items() if count})


def rows_with(novelty: Novelty, novelties: Novelties) -> dict[str, int]:
    """Return the counts of one kind, by name."""
    return {name: rows for (kind, name), rows in novelties.items() if kind == novelty}


def _fresh(name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """As `scratch`, but the array is the caller's to keep."""
    return np.empty(shape, dtype)


def _block_rows(rows: int, height: int) -> int:
    """Return the rows in a block: an odd multiple of 16, so columns are aligned and use different lines of cache."""
    return even_size(max(rows, 1), max(min(BLOCK_VALUES // height, MOST_BLOCK), LEAST_BLOCK)) // 32 * 32 + 48
