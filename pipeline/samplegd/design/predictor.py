"""Linear functions of the encoded features, as applied to new rows: a model's predictors, or a PCA's scores."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.schema import Column
from samplegd.data.source import Chunk, Source
from samplegd.data.values import is_text, spelling_of
from samplegd.design.design import Design
from samplegd.design.levels import Key, Levels
from samplegd.design.terms import Category, Date, Number
from samplegd.errors import InputError, nearest
from samplegd.glm.block import Block

# The kinds of column that can serve as each type of input. Messages name the first.
ACCEPTED = {
    "number": ("number", "boolean"),
    "date": ("time",),
    "category": ("text", "binary", "number", "boolean", "time"),
}


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    design: Design
    keys: tuple[Key, ...]
    means: np.ndarray  # in training, of the numbers and then of the levels
    intercept: np.ndarray  # (outputs,)
    coefficients: np.ndarray  # (outputs, numbers + levels)
    missing: str
    typed: frozenset[str] = frozenset()  # the categories whose levels are matched by value, and not as text

    @classmethod
    def fitted(
        cls, design: Design, keys: tuple[Key, ...], means: np.ndarray, coefficients: np.ndarray,
        columns: Mapping[str, Column], missing: str,
    ) -> "LinearPredictor":  # fmt: skip
        """Build it from a fit on data with these `columns`.

        `means` is (width,) and `coefficients` (outputs, width), in the data's own units. Both start with the intercept.
        """
        typed = typed_categories(keys, [columns[name] for name in design.coded if name in columns])
        return cls(
            design, keys, means[1:].copy(), coefficients[:, 0].copy(), coefficients[:, 1:].copy(), missing, typed
        )

    @property
    def centre(self) -> np.ndarray:
        """The outputs' means in training."""
        return self.intercept + self.coefficients @ self.means

    @cached_property
    def theta(self) -> np.ndarray:
        """For `blocks`: the coefficients of ones, the centred numbers, the levels, and unseen levels."""
        p = len(self.design.dense)
        columns = np.array([name for name, _ in self.keys], object)
        effects = self.coefficients[:, p:] * self.means[p:]
        average = [effects[:, columns == name].sum(axis=1) for name in self.design.coded]
        return np.column_stack(
            [self.intercept + self.coefficients[:, :p] @ self.means[:p], self.coefficients, *average]
        )

    def schema(self, source: Source, others: list[str], plain: list[str]) -> pa.Schema:
        """How to read the features, `others` that are needed too, and `plain` columns to pass on or test."""
        needs = [(name, type_) for term in self.design.terms for name, type_ in term.inputs().items()]
        needs.sort(key=lambda need: need[1] == "category")
        for name, type_ in [*needs, *((name, None) for name in others)]:
            if name not in source.columns:
                raise InputError(
                    f"The model needs column {name!r}, which {source.location} lacks. {nearest(name, source.columns)}"
                )
            column = source.columns[name]
            if column.conflict:
                raise InputError(column.conflict)
            if type_ and column.kind not in (*ACCEPTED[type_], "null") and not column.hive:
                raise InputError(
                    f"Column {name!r} is {column.type}, but the model was fitted on {ACCEPTED[type_][0]} values."
                )
        inputs = self.design.inputs
        return source.schema([*inputs, *others, *plain], set(inputs) - self.design.numeric_inputs)

    def levels(self) -> Levels:
        return Levels(self.keys, grow=False, typed=self.typed)

    def blocks(self, chunk: Chunk, levels: Levels, unseen: Counter[str]) -> Iterator[tuple[slice, Block]]:
        """An unseen level gets the training average of its column's effect, and is counted."""
        p = len(self.design.dense)
        for rows, dense, codes in self.design.encode(chunk, self.means[:p], levels):
            for c, name in enumerate(self.design.coded):
                if count := np.count_nonzero(new := codes[c] < 0):
                    unseen[name] += int(count)
                    codes[c, new] = len(self.keys) + c
            yield rows, Block(dense, codes, self.theta.shape[1], dense[0])

    def apply(self, chunk: Chunk, levels: Levels, unseen: Counter[str]) -> np.ndarray:
        """The outputs, as (outputs, n). They are NaN for a row that --missing drop would have dropped."""
        values = np.empty((len(self.theta), len(chunk)))
        for rows, block in self.blocks(chunk, levels, unseen):
            values[:, rows] = block.dot(self.theta)
        if self.missing != "fill":
            values[:, self.design.incomplete(chunk, self.missing == "error")] = np.nan
        return values

    def to_json(self) -> dict[str, object]:
        p = len(self.design.dense)
        entries = [
            {"mean": m, "coefficient": c}
            for m, c in zip(self.means.tolist(), self.coefficients.T.tolist(), strict=True)
        ]
        numbers = zip(self.design.dense, entries, strict=False)
        dates = {term.name for term in self.design.terms if isinstance(term, Date)}
        return {
            **({"terms": self.design.to_json()} if self.design.derived else {}),
            "missing": self.missing,
            "intercept": self.intercept.tolist(),
            "numbers": [{"column": name, "date": name in dates, **entry} for name, entry in numbers],
            "categories": list(self.design.coded),
            "typed_categories": sorted(self.typed),
            "levels": [
                {"column": c, "level": v, **entry} for (c, v), entry in zip(self.keys, entries[p:], strict=True)
            ],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "LinearPredictor":
        numbers, levels = stored["numbers"], stored["levels"]
        intercept = np.array(stored["intercept"], float)
        coefficients = np.array([entry["coefficient"] for entry in numbers + levels], float)
        keys = tuple((entry["column"], entry["level"]) for entry in levels)
        typed = stored.get("typed_categories")
        if typed is None:  # earlier releases did not record it, and took whatever spells a number for one
            typed = [name for name in stored["categories"] if spelling_of(_levels(keys, name)) != "text"]
        plain = [(Date if entry["date"] else Number)(entry["column"]) for entry in numbers]
        return cls(
            Design.from_json(stored["terms"])
            if "terms" in stored
            else Design((*plain, *map(Category, stored["categories"]))),
            keys,
            np.array([entry["mean"] for entry in numbers + levels], float),
            intercept,
            coefficients.reshape(len(numbers + levels), len(intercept)).T,
            stored["missing"],
            frozenset(typed),
        )


def typed_categories(keys: tuple[Key, ...], columns: Iterable[Column]) -> frozenset[str]:
    """The categories whose levels are values and not mere text.

    Hive keys count if they spell times, booleans or UUIDs. Digits do not, as they may be codes such as 007 or 1.10.
    """

    def typed(column: Column) -> bool:
        spelling = spelling_of(_levels(keys, column.name))
        return (
            not is_text(column.type) or spelling == "interval" or (column.hive and spelling not in ("text", "number"))
        )

    return frozenset(column.name for column in columns if typed(column))


def _levels(keys: Iterable[Key], name: str) -> list[str]:
    return [level for column, level in keys if column == name and level is not None]
