"""The kind of term that a formula makes of anything but a plain column: a product of one or more factors."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from samplegd.data.source import Chunk
from samplegd.design.expressions import Inputs
from samplegd.design.factors import Factor, Grouping, Sparse, Value
from samplegd.design.terms import Category, InputType, Number, Term, register
from samplegd.formula.syntax import columns_in, leaves
from samplegd.glm.products import scatter_into

INPUT_TYPES: Mapping[str, InputType] = {"label": "category", "date": "date", "column": "number"}


@register
@dataclass(frozen=True)
class Product(Term):
    """Every product of one column from each factor. A row that misses an input of the numbers is zero in all.

    Numbers alone make dense columns. Levels alone make one coded column, whose levels are the *cells*: combinations
    of levels. Both together make *valued* columns: each column of the numbers, once for each cell.
    """

    name: str
    factors: tuple[Factor, ...]

    @cached_property
    def numbers(self) -> list[Value]:
        return [factor for factor in self.factors if isinstance(factor, Value)]

    @cached_property
    def groupings(self) -> list[Grouping]:
        return [factor for factor in self.factors if isinstance(factor, Grouping)]

    @cached_property
    def number_inputs(self) -> list[str]:
        """The columns that the numbers are computed from."""
        return list(dict.fromkeys(name for factor in self.numbers for name in columns_in(factor.expression)))

    @cached_property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """Each column's name, and the name of each factor's part in it. The last factor varies fastest."""
        each = (factor.names if isinstance(factor, Value) else [factor.name] for factor in self.factors)
        return {":".join(parts): parts for parts in itertools.product(*each)}

    @property
    def slots(self) -> int:
        """The most of its columns of numbers that are other than zero in one row."""
        return prod(factor.slots for factor in self.numbers)

    def inputs(self) -> Mapping[str, InputType]:
        read = [leaf for factor in self.factors for leaf in leaves(factor.expression)]
        computed = {leaf[1]: INPUT_TYPES[leaf[0]] for leaf in read if leaf[0] != "label"}
        return {leaf[1]: computed.get(leaf[1], "category") for leaf in read}

    def dense_names(self) -> Sequence[str]:
        return () if self.groupings else tuple(self.columns)

    def coded_names(self) -> Sequence[str]:
        return () if self.numbers else (self.name,)

    def valued_names(self) -> Sequence[str]:
        return tuple(self.columns) if self.numbers and self.groupings else ()

    def dense(self, chunk: Chunk) -> Sequence[np.ndarray]:
        out = np.empty((len(self.dense_names()), len(chunk)))
        if len(out):
            scatter_into(*self.entries(Inputs(chunk), slice(None), {}), np.zeros(len(out)), out)
        return list(out)

    def entries(self, inputs: Inputs, rows: slice, known: dict[str, Sparse]) -> Sparse:
        """Return the products of the numbers in these rows. `known` keeps each factor's own, for other terms."""
        for factor in self.numbers:
            if factor.name not in known:
                known[factor.name] = factor.at(inputs.value(factor.expression, factor.name)[rows], len(known))
        columns, values = known[self.numbers[0].name]
        for factor in self.numbers[1:]:
            own, shape = known[factor.name], (len(values) * factor.slots, values.shape[1])
            columns = (columns[:, None] * factor.width + own.columns).reshape(shape)
            with np.errstate(all="ignore"):
                values = (values[:, None] * own.values).reshape(shape)
        if (missing := inputs.missing(self.number_inputs)) is not None:
            values = np.where(missing[rows], 0.0, values)
        if len(self.numbers) > 1:
            inputs.refuse_large(values, self.number_inputs, self.name, rows.start or 0)
        return Sparse(columns, values)


def factor_names(term: Term) -> tuple[frozenset[str], frozenset[str]]:
    """Return the names of a term's factors that give numbers, and of those that give levels."""
    if isinstance(term, Product):
        return frozenset(each.name for each in term.numbers), frozenset(each.name for each in term.groupings)
    own, none = frozenset([term.name]), frozenset[str]()
    return own if isinstance(term, Number) else none, own if isinstance(term, Category) else none
