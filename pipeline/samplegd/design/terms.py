"""The kinds of term: each turns some input columns into some columns of the design matrix.

To add a kind, write one frozen dataclass that extends `Term`, and decorate it with `register`. Training, prediction,
the model file and `--state` then handle it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from samplegd.data.schema import Column, as_numbers
from samplegd.data.source import Chunk

InputType = Literal["number", "date", "category"]


class Term(Protocol):
    """A row-by-row function from input columns to *dense* columns of numbers and *coded* columns of levels.

    Its fields are what is saved, so they must be text, numbers or tuples of those. The defaults give no columns.
    """

    name: str  # as the user asks for it

    @classmethod
    def parse(cls, text: str) -> Term | None:
        """Return the term that `text` spells, if it is of this kind. `text` is a feature that names no column."""
        return None

    def inputs(self) -> Mapping[str, InputType]:
        """Return the columns that the term reads, and what each must hold."""

    def dense_names(self) -> Sequence[str]:
        return ()

    def dense(self, chunk: Chunk) -> Sequence[np.ndarray]:
        """Return one array for each of `dense_names`, with NaN for a missing value."""
        return ()

    def coded_names(self) -> Sequence[str]:
        return ()

    def coded(self, chunk: Chunk) -> Sequence[pa.Array]:
        """Return one array for each of `coded_names`. Each distinct value is a level, and so is null."""
        return ()


KINDS: dict[str, type[Term]] = {}


def register[Kind: type[Term]](kind: Kind) -> Kind:
    """Make a kind of term known. Saved designs refer to it by its class's name."""
    KINDS[kind.__name__] = kind
    return kind


@register
@dataclass(frozen=True)
class Number(Term):
    """A numeric or boolean column, as it is."""

    name: str

    def inputs(self) -> Mapping[str, InputType]:
        return {self.name: "number"}

    def dense_names(self) -> Sequence[str]:
        return (self.name,)

    def dense(self, chunk: Chunk) -> Sequence[np.ndarray]:
        return (as_numbers(chunk.batch.column(self.name)),)


@register
@dataclass(frozen=True)
class Date(Number):
    """A date or timestamp, as days since 1970."""

    def inputs(self) -> Mapping[str, InputType]:
        return {self.name: "date"}


@register
@dataclass(frozen=True)
class Category(Term):
    """A column whose values are levels."""

    name: str
    base: str | None = None  # the reference level, if a formula names one

    def inputs(self) -> Mapping[str, InputType]:
        return {self.name: "category"}

    def coded_names(self) -> Sequence[str]:
        return (self.name,)

    def coded(self, chunk: Chunk) -> Sequence[pa.Array]:
        return (chunk.batch.column(self.name),)


PLAIN = Number, Date, Category


def column_term(column: Column, categorical: bool) -> Term:
    """Return the term for a column that is used as it is. `categorical` says that the user asked for levels."""
    if categorical or column.categorical or column.kind in ("text", "binary"):
        return Category(column.name)
    return Date(column.name) if column.kind == "time" else Number(column.name)


def parse_term(text: str) -> Term | None:
    """Return the term that `text` spells, if some kind recognises it."""
    return next((term for kind in KINDS.values() if (term := kind.parse(text))), None)
