"""The linear predictor on new rows. This is the one path to predictions, holdout scores and a PCA's scores."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from samplegd.data.schema import Column
from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.columns import offsets
from samplegd.design.design import Design
from samplegd.design.levels import Key, Levels, has_typed_levels
from samplegd.errors import InputError, nearest
from samplegd.glm.block import Block, cut

# The kinds of column that can serve as each type of input. Messages name the first.
ACCEPTED = {
    "number": ("number", "boolean"),
    "date": ("time",),
    "category": ("text", "binary", "number", "boolean", "time"),
}


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """η = intercept + Xβ + offset + log(exposure), with all that it takes to build X from raw columns.

    A missing number gets its training mean, and an unseen level the training average of its column's effect.
    """

    design: Design
    keys: tuple[Key, ...]
    means: np.ndarray  # in training, of the dense columns and then of the keys' indicators
    intercept: np.ndarray  # (outputs,)
    coefficients: np.ndarray  # (outputs, dense + keys)
    missing: str  # the option: fill, drop or error
    typed: frozenset[str] = frozenset()  # the coded columns whose levels are matched by value, and not as text
    offset: str | None = None
    exposure: str | None = None

    @classmethod
    def fitted(
        cls, design: Design, keys: tuple[Key, ...], means: np.ndarray, coefficients: np.ndarray,
        columns: Mapping[str, Column], missing: str,
    ) -> "LinearPredictor":  # fmt: skip
        """Build it from a fit on data with these `columns`.

        `means` is (width,) and `coefficients` (outputs, width), in the data's own units. Both start with the intercept.
        """
        typed = frozenset(name for name in design.coded if name in columns and has_typed_levels(columns[name], keys))
        return cls(design, keys, means[1:], coefficients[:, 0].copy(), coefficients[:, 1:].copy(), missing, typed)

    @property
    def centre(self) -> np.ndarray:
        """The mean of each output in training, without the offsets."""
        return self.intercept + self.coefficients @ self.means

    @cached_property
    def theta(self) -> np.ndarray:
        """The coefficients of an `Evaluator`'s blocks: ones, centred numbers, keys, and each column's unseen level."""
        p = len(self.design.dense)
        columns = np.array([name for name, _ in self.keys], object)
        effects = self.coefficients[:, p:] * self.means[p:]
        unseen = [effects[:, columns == name].sum(axis=1) for name in self.design.coded]
        return np.column_stack([self.intercept + self.coefficients[:, :p] @ self.means[:p], self.coefficients, *unseen])

    def schema(self, source: Source, extra: Sequence[str] = (), as_levels: Iterable[str] = ()) -> pa.Schema:
        """Check that `source` has the inputs, and return the schema that reads them and the `extra` columns.

        Text in categories, and in the extra columns named in `as_levels`, is read as dictionaries.
        """
        offsets = [name for name in (self.offset, self.exposure) if name]
        needs = [need for term in self.design.terms for need in term.inputs().items()]
        for name, type_ in sorted(needs, key=lambda need: need[1] == "category"):
            column, accepted = _needed(source, name), ACCEPTED[type_]
            if column.kind not in (*accepted, "null") and not column.hive:
                raise InputError(f"Column {name!r} is {column.type}, but the model was fitted on {accepted[0]} values.")
        for name in offsets:
            _needed(source, name)
        inputs = self.design.inputs
        return source.schema([*inputs, *offsets, *extra], {*inputs, *as_levels} - self.design.numeric_inputs)


def _needed(source: Source, name: str) -> Column:
    if not (column := source.columns.get(name)):
        hint = nearest(name, source.columns)
        raise InputError(f"The model needs column {name!r}, which {source.location} lacks. {hint}")
    if column.conflict:
        raise InputError(column.conflict)
    return column


class Evaluator:
    """Applies a predictor to one task's rows. `unseen` counts, for each column, the rows with a new level."""

    def __init__(self, predictor: LinearPredictor) -> None:
        self.predictor = predictor
        self.levels = Levels(predictor.keys, grow=False, typed=predictor.typed)
        self.unseen: Counter[str] = Counter()

    def blocks(self, chunk: Chunk) -> Iterator[tuple[slice, Block]]:
        """Yield runs of rows, each with a block whose `eta(predictor.theta)` is their linear predictor."""
        predictor, design = self.predictor, self.predictor.design
        offset = offsets(chunk, predictor.offset, predictor.exposure)
        for rows, dense, codes in design.encode(chunk, predictor.means[: len(design.dense)], self.levels):
            for c, name in enumerate(design.coded):
                if count := np.count_nonzero(new := codes[c] < 0):
                    self.unseen[name] += int(count)
                    codes[c, new] = len(predictor.keys) + c
            yield rows, Block(dense, codes, predictor.theta.shape[1], dense[0], *cut(rows, None, offset))

    def eta(self, chunk: Chunk) -> np.ndarray:
        """Return the linear predictor as (outputs, n). It is NaN for a row that --missing drop would have dropped."""
        predictor = self.predictor
        eta = np.empty((len(predictor.theta), len(chunk)))
        for rows, block in self.blocks(chunk):
            eta[:, rows] = block.eta(predictor.theta)
        if predictor.missing != "fill":
            eta[:, predictor.design.incomplete(chunk, predictor.missing == "error")] = np.nan
        return eta

    def eta_of(self, partitions: Iterable[Partition], schema: pa.Schema) -> np.ndarray:
        """Return `eta` for all the rows of some partitions."""
        etas = (self.eta(chunk) for partition in partitions for chunk in partition.chunks(schema))
        return np.hstack([np.empty((len(self.predictor.theta), 0)), *etas])
