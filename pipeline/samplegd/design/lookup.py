"""A fitted term as a table: for each combination of its levels, the coefficients of its columns of numbers.

SQL, the rating table and the report's curves are all read from these tables. The places in them are found by the coder
that predicts, so an unseen level or an empty cell means the same everywhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
from scipy import sparse

from samplegd.design.cells import UNRESOLVED, Cells
from samplegd.design.factors import Factor, Grouping, Sparse, Value
from samplegd.design.levels import NO_LEVEL
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.design.product import Product
from samplegd.design.terms import Category, Date, Number, Term
from samplegd.errors import InputError

UNSEEN = -1  # as the number of a level
MOST_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class TermTable:
    """`places[a, b, …, j]` is the column of the predictor's `theta` for the levels a, b, … and the numbers' column j.

    Each grouping's axis has its `levels`, and last an unseen one. `NO_LEVEL` stands for a coefficient of zero.
    """

    name: str
    numbers: Sequence[Value]
    groupings: Sequence[Grouping]
    levels: Sequence[Sequence[str | None]]
    places: np.ndarray
    plain: bool  # one column as it is; if that is a number, a missing value counts as its mean, and not as zero

    @property
    def factors(self) -> list[Factor]:
        return [*self.numbers, *self.groupings]

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Return the entries of `theta`, whose last axis is the predictor's columns, at each of the `places`."""
        return np.where(self.places == NO_LEVEL, 0.0, theta[..., self.places])

    def rows(self, at: Mapping[str, np.ndarray], count: int, width: int) -> sparse.csr_array:
        """Return the (count, width) matrix that takes a row of `theta` to the term's effect at `count` points.

        `at` has each number's values there, and each grouping's level numbers.
        """
        values = reduce(_crossed, (basis(each, at[each.name]) for each in self.numbers), np.ones((count, 1)))
        places = np.broadcast_to(self.places[tuple(at[each.name] for each in self.groupings)], values.shape)
        points, columns = np.nonzero(places != NO_LEVEL)
        return sparse.csr_array((values[points, columns], (points, places[points, columns])), (count, width))


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def basis(factor: Value, x: np.ndarray) -> np.ndarray:
    """Return a factor's columns at these values of its expression, as (n, width)."""
    (columns, values), out = factor.at(np.ascontiguousarray(x, float)), np.zeros((len(x), factor.width))
    out[np.arange(len(x)), columns] = values
    return out


def term_tables(predictor: LinearPredictor, strict: bool = True) -> list[TermTable]:
    """Return the table of each term. One that can have none is an `InputError`, or unless `strict` left out."""
    evaluator, tables = Evaluator(predictor), []
    levels = predictor.design.factor_levels(predictor.keys)
    dense = {name: j for j, name in enumerate(predictor.design.dense, 1)}
    for term in predictor.design.terms:
        try:
            tables.append(_table(term, evaluator, levels, dense))
        except InputError:
            if strict:
                raise
    return tables


def gap_places(predictor: LinearPredictor) -> dict[str, int]:
    """Return the column of `theta` for each number whose missing values have a coefficient of their own."""
    design = predictor.design
    numbers, keys = {*design.dense, *design.gaps}, enumerate(predictor.keys, len(design.dense) + 1)
    return {name: j for j, (name, level) in keys if level is None and name in numbers}


def _table(
    term: Term, evaluator: Evaluator, levels: Mapping[str, list[str | None]], dense: Mapping[str, int]
) -> TermTable:
    design, first = evaluator.predictor.design, len(dense) + 1
    if type(term) in (Number, Date):
        value = Value(term.name, ("date", term.name, None) if type(term) is Date else ("column", term.name))
        return TermTable(term.name, [value], [], [], np.array([dense[term.name]]), True)
    if not isinstance(term, Product | Category):
        raise InputError(f"The term {term.name!r} is of the kind {type(term).__name__}, which cannot be exported.")
    numbers, groupings = (
        (term.numbers, term.groupings) if isinstance(term, Product) else ([], [design.groupings[term.name]])
    )
    own = [levels.get(each.name, []) for each in groupings]
    if not groupings:
        return TermTable(term.name, numbers, [], [], np.array([dense[name] for name in term.dense_names()]), False)
    if term.name in evaluator.coder.cells:
        cells = evaluator.coder.cells[term.name]
        own = [[level for _, level in factor.index] for factor in cells.factors]
        codes = _cell_codes(cells)
    else:
        index = evaluator.levels.index
        codes = np.array([*(index[term.name, v] for v in own[0]), len(index) + design.coded.index(term.name)])[:, None]
    places = np.where(codes == NO_LEVEL, NO_LEVEL, codes + first)
    return TermTable(term.name, numbers, groupings, own, places, isinstance(term, Category))


def _cell_codes(cells: Cells) -> np.ndarray:
    """Return the code of every combination of levels in each of the term's columns, as its coder gives them to rows."""
    shape, width = [len(factor.index) + 1 for factor in cells.factors], len(cells.term.columns)
    if prod(shape) * width > MOST_ENTRIES:
        raise InputError(f"The term {cells.term.name!r} has too many combinations of levels to be written out.")
    grid = np.indices(shape, np.int32).reshape(len(shape), -1)
    numbers = cells.numbered([np.where(own == size - 1, UNSEEN, own) for own, size in zip(grid, shape, strict=True)])
    if not cells.term.numbers:
        return cells.codes(numbers).reshape(*shape, 1)
    columns = np.arange(width, dtype=np.int32)[:, None].repeat(len(numbers), axis=1)
    codes = np.full(columns.shape, UNRESOLVED, np.int32)
    cells.place(numbers, Sparse(columns, np.ones(columns.shape)), codes)
    return codes.T.reshape(*shape, width)
