"""The linear predictor on new rows. This is the one path to predictions, holdout scores and a PCA's scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np
import pyarrow as pa
from scipy import sparse

from samplegd.data.schema import Column
from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.coder import Coder
from samplegd.design.columns import incomplete, offsets
from samplegd.design.design import Design
from samplegd.design.effects import Effects
from samplegd.design.expressions import Inputs
from samplegd.design.levels import Key, Levels, has_typed_levels
from samplegd.errors import InputError, nearest
from samplegd.glm.block import Block
from samplegd.glm.covariance import StandardErrors

# The kinds of column that can serve as each type of input. Messages name the first.
ACCEPTED = {
    "number": ("number", "boolean"),
    "date": ("time",),
    "category": ("text", "binary", "number", "boolean", "time"),
}


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """η = intercept + Xβ + effects + offset + log(exposure), with all that it takes to build X from raw columns.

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
    input_means: Mapping[str, float] = field(default_factory=dict)  # of the products' inputs that were never missing
    errors: StandardErrors | None = None  # of the linear predictor, where intervals are wanted
    effects: tuple[Effects, ...] = ()  # of the absorbed and the shrunk factors

    @classmethod
    def fitted(
        cls, design: Design, keys: tuple[Key, ...], means: np.ndarray, coefficients: np.ndarray,
        columns: Mapping[str, Column], missing: str, input_means: Mapping[str, float],
    ) -> LinearPredictor:  # fmt: skip
        """Build it from a fit on data with these `columns`.

        `means` is (width,) and `coefficients` (outputs, width), in the data's own units. Both start with the intercept.
        """
        behind = {name: (design.column_behind(name, columns), own) for name, own in design.factor_levels(keys).items()}
        typed = frozenset(name for name, (column, own) in behind.items() if column and has_typed_levels(column, own))
        intercept, slopes = coefficients[:, 0].copy(), coefficients[:, 1:].copy()
        return cls(design, keys, means[1:], intercept, slopes, missing, typed, input_means=input_means)

    @property
    def effect_inputs(self) -> tuple[str, ...]:
        """The input columns of the absorbed and the shrunk factors."""
        return tuple(dict.fromkeys(name for each in self.effects for name in each.columns))

    @property
    def height(self) -> int:
        """The number of values that an `Evaluator` gives each row."""
        return len(self.intercept) + bool(self.errors)

    @property
    def centre(self) -> np.ndarray:
        """The mean of each output in training, without the offsets."""
        return self.intercept + self.coefficients @ self.means

    @cached_property
    def theta(self) -> np.ndarray:
        """The coefficients of an `Evaluator`'s blocks."""
        return self.for_blocks(np.c_[self.intercept, self.coefficients])

    def for_blocks(self, coefficients: np.ndarray) -> np.ndarray:
        """Take rows of an intercept and coefficients to the columns of an `Evaluator`'s blocks.

        Those are the ones, the centred numbers, the keys, the cells' `averages`, and each coded column's unseen level.
        """
        p = len(self.design.dense)
        slopes, sparse_ones = coefficients[:, 1:], coefficients[:, 1 + p :]
        columns, effects = np.array([name for name, _ in self.keys], object), sparse_ones * self.means[p:]
        unseen = [effects[:, columns == name].sum(axis=1) for name in self.design.coded]
        averages = [(self.averages[1] @ sparse_ones.T).T] if self.design.crossed else []
        return np.column_stack([coefficients[:, 0] + slopes[:, :p] @ self.means[:p], slopes, *averages, *unseen])

    @cached_property
    def averages(self) -> tuple[list[Key], sparse.csr_array]:
        """The cells that stand for averages over some groupings' levels, and the weight of each key in each.

        A level is weighted by its share of the training rows, so an unseen one gets the mean of all the levels' linear
        predictors, whichever level is the reference.
        """
        design, shares = self.design, self._shares()
        rows, entries = dict[Key, int](), list[tuple[float, int, int]]()
        for j, key in enumerate(self.keys):
            for average, over in design.averages(key) if key[0] in design.crossed else ():
                weight = prod(shares[name][level] for name, level in design.parts(key).items() if name in over)
                entries.append((weight, rows.setdefault(average, len(rows)), j))
        weights, *places = np.array(entries).reshape(-1, 3).T
        matrix = sparse.csr_array((weights, np.array(places, np.intp)), (len(rows), len(self.keys)))
        # Where no earlier term speaks for the empty cells, the others' weights must add up to 1.
        alone = np.array([not design.contrasts[design.term_of[name]] for name, _ in rows], bool)
        return list(rows), sparse.csr_array(sparse.diags_array(1 / np.where(alone, matrix.sum(axis=1), 1)) @ matrix)

    def _shares(self) -> dict[str, dict[str | None, float]]:
        """Return each level's share of the rows. Where no indicator tells them, a grouping's levels count alike."""
        design, totals = self.design, defaultdict[str, Counter[str | None]](Counter)
        for key, mean in zip(self.keys, self.means[len(design.dense) :].tolist(), strict=True):
            for name, level in design.parts(key).items() if key[0] not in design.valued else ():
                totals[name][level] += mean
        for name, levels in design.factor_levels(self.keys).items():
            totals.setdefault(name, Counter(levels))
        return {name: {v: n / total for v, n in own.items()} for name, own in totals.items() for total in [own.total()]}

    def with_constants(self, offset: float | None, exposure: float | None) -> LinearPredictor:
        """Return the predictor for rows that all have this offset, or this exposure, in place of its column."""
        predictor = self
        if offset is not None:
            predictor = replace(predictor, offset=None, intercept=predictor.intercept + offset)
        if exposure is not None:
            predictor = replace(predictor, exposure=None, intercept=predictor.intercept + np.log(exposure))
        return predictor

    def schema(self, source: Source, extra: Sequence[str] = (), as_levels: Iterable[str] = ()) -> pa.Schema:
        """Check that `source` has the inputs, and return the schema that reads them and the `extra` columns.

        Text in categories, and in the extra columns named in `as_levels`, is read as dictionaries.
        """
        offsets = [name for name in (self.offset, self.exposure) if name]
        needs = [need for term in self.design.terms for need in term.inputs().items()]
        needs += [(name, "category") for name in self.effect_inputs]
        for name, type_ in sorted(needs, key=lambda need: need[1] == "category"):
            column, accepted = _needed(source, name), ACCEPTED[type_]
            if column.kind not in (*accepted, "null") and not column.hive:
                raise InputError(f"Column {name!r} is {column.type}, but the model was fitted on {accepted[0]} values.")
        for name in offsets:
            _needed(source, name)
        inputs = self.design.inputs
        names = [*inputs, *self.effect_inputs, *offsets, *extra]
        return source.schema(names, {*inputs, *as_levels} - self.design.numeric_inputs)


def _needed(source: Source, name: str) -> Column:
    if not (column := source.columns.get(name)):
        hint = nearest(name, source.columns)
        raise InputError(f"The model needs column {name!r}, which {source.location} lacks. {hint}")
    if column.conflict:
        raise InputError(column.conflict)
    return column


class Evaluator:
    """Applies a predictor to one task's rows, and counts their `novelties`."""

    def __init__(self, predictor: LinearPredictor) -> None:
        self.predictor, design = predictor, predictor.design
        keys = [*predictor.keys, *(predictor.averages[0] if design.crossed else ())]
        self.levels = Levels(keys, grow=False, typed=predictor.typed)
        self.coder = Coder(design, self.levels, new=True)
        self.novelties = self.coder.novelties

    def blocks(self, chunk: Chunk) -> Iterator[tuple[slice, Block]]:
        """Yield runs of rows, each with a block whose `eta(predictor.theta)` is their linear predictor."""
        predictor, design = self.predictor, self.predictor.design
        offset, inputs = self._offsets(chunk), Inputs(chunk, predictor.input_means)
        for rows, block in self.coder.encode(inputs, predictor.means[: len(design.dense)]):
            for c, (name, codes) in enumerate(zip(design.coded, block.codes, strict=False)):
                if name not in design.crossed and codes.min(initial=0) < 0:
                    codes[codes < 0] = len(self.levels.index) + c
            yield rows, replace(block, width=predictor.theta.shape[1], offset=None if offset is None else offset[rows])

    def _offsets(self, chunk: Chunk) -> np.ndarray | None:
        """Return all that each row adds to its block's product: the offsets, and the effects of its levels."""
        total = offsets(chunk, self.predictor.offset, self.predictor.exposure)
        for each in self.predictor.effects:
            places = each.index.places(chunk.batch)
            if unseen := int(np.count_nonzero(places < 0)):
                self.novelties["unseen", each.name] += unseen
            own = np.where(places < 0, 0.0, each.values[places])
            total = own if total is None else total + own
        return total

    def eta(self, chunk: Chunk) -> np.ndarray:
        """Return the linear predictor as (outputs, n). It is NaN for a row that --missing drop would have dropped.

        If the predictor gives intervals, one more row holds the standard errors.
        """
        predictor, outputs = self.predictor, len(self.predictor.intercept)
        eta = np.empty((predictor.height, len(chunk)))
        for rows, block in self.blocks(chunk):
            eta[:outputs, rows] = block.eta(predictor.theta)
            if predictor.errors:
                eta[outputs, rows] = predictor.errors(block)
        if predictor.missing != "fill":
            error = predictor.missing == "error"
            lacking = predictor.design.incomplete(chunk, error) | incomplete(chunk, predictor.effect_inputs, error)
            eta[:, lacking] = np.nan
        return eta

    def eta_of(self, partitions: Iterable[Partition], schema: pa.Schema) -> np.ndarray:
        """Return `eta` for all the rows of some partitions."""
        etas = (self.eta(chunk) for partition in partitions for chunk in partition.chunks(schema))
        return np.hstack([np.empty((self.predictor.height, 0)), *etas])
