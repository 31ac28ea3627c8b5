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
from samplegd.design.features import Features, Key, Levels
from samplegd.errors import InputError, nearest
from samplegd.glm.block import Block


@dataclass(frozen=True, eq=False)
class Linear:
    features: Features
    dates: frozenset[str]  # the numbers that are dates or timestamps
    keys: tuple[Key, ...]
    means: np.ndarray  # in training, of the numbers and then of the levels
    intercept: np.ndarray  # (outputs,)
    coefficients: np.ndarray  # (outputs, numbers + levels)
    missing: str
    typed: frozenset[str] = frozenset()  # the categories whose levels are matched by value, and not as text

    @property
    def centre(self) -> np.ndarray:
        """The outputs' means in training."""
        return self.intercept + self.coefficients @ self.means

    @cached_property
    def theta(self) -> np.ndarray:
        """For `blocks`: the coefficients of ones, the centred numbers, the levels, and unseen levels."""
        p = len(self.features.numeric)
        columns = np.array([name for name, _ in self.keys], object)
        effects = self.coefficients[:, p:] * self.means[p:]
        average = [effects[:, columns == name].sum(axis=1) for name in self.features.categorical]
        return np.column_stack(
            [self.intercept + self.coefficients[:, :p] @ self.means[:p], self.coefficients, *average]
        )

    def schema(self, source: Source, others: list[str], plain: list[str]) -> pa.Schema:
        """How to read the features, `others` that are needed too, and `plain` columns to pass on or test."""
        for name in [*self.features.names, *others]:
            if name not in source.columns:
                raise InputError(
                    f"The model needs column {name!r}, which {source.location} lacks. {nearest(name, source.columns)}"
                )
            self._check(source.columns[name])
        return source.schema([*self.features.names, *others, *plain], self.features.categorical)

    def _check(self, column: Column) -> None:
        if column.conflict:
            raise InputError(column.conflict)
        wanted: tuple[str, ...] = ("time",) if column.name in self.dates else ("number", "boolean")
        if column.name in self.features.categorical:
            wanted = ("text", "binary", "number", "boolean", "time")
        if column.name in self.features.names and column.kind not in (*wanted, "null") and not column.hive:
            raise InputError(
                f"Column {column.name!r} is {column.type}, but the model was fitted on {wanted[0]} values."
            )

    def levels(self) -> Levels:
        return Levels(self.keys, grow=False, typed=self.typed)

    def blocks(self, chunk: Chunk, levels: Levels, unseen: Counter[str]) -> Iterator[tuple[slice, Block]]:
        """An unseen level gets the training average of its column's effect, and is counted."""
        features, p = self.features, len(self.features.numeric)
        for rows, dense, codes in features.encode(chunk, self.means[:p], levels, p + 1):
            for c, name in enumerate(features.categorical):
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
            values[:, self.features.incomplete(chunk, self.missing == "error")] = np.nan
        return values

    def to_json(self) -> dict[str, object]:
        p = len(self.features.numeric)
        entries = [
            {"mean": m, "coefficient": c}
            for m, c in zip(self.means.tolist(), self.coefficients.T.tolist(), strict=True)
        ]
        numbers = zip(self.features.numeric, entries, strict=False)
        return {
            "missing": self.missing,
            "intercept": self.intercept.tolist(),
            "numbers": [{"column": name, "date": name in self.dates, **entry} for name, entry in numbers],
            "categories": list(self.features.categorical),
            "typed_categories": sorted(self.typed),
            "levels": [
                {"column": c, "level": v, **entry} for (c, v), entry in zip(self.keys, entries[p:], strict=True)
            ],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Linear":
        numbers, levels = stored["numbers"], stored["levels"]
        intercept = np.array(stored["intercept"], float)
        coefficients = np.array([entry["coefficient"] for entry in numbers + levels], float)
        keys = tuple((entry["column"], entry["level"]) for entry in levels)
        typed = stored.get("typed_categories")
        if typed is None:  # earlier releases did not record it, and took whatever spells a number for one
            typed = [name for name in stored["categories"] if spelling_of(_levels(keys, name)) != "text"]
        return cls(
            Features(tuple(entry["column"] for entry in numbers), tuple(stored["categories"])),
            frozenset(entry["column"] for entry in numbers if entry["date"]),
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
