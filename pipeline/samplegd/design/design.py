"""A design is a list of terms. It turns rows into the design matrix, in training and in prediction alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from samplegd.data.source import Chunk, even_size
from samplegd.design.columns import is_missing, refuse
from samplegd.design.levels import NO_LEVEL, Levels
from samplegd.design.terms import KINDS, PLAIN, Term
from samplegd.glm.products import mark_missing, shift_into
from samplegd.glm.scratch import scratch

BLOCK_VALUES = 700_000  # few enough to stay in the processor's cache
LEAST_BLOCK, MOST_BLOCK = 2048, 32_000  # rows


@dataclass(frozen=True)
class Design:
    """The terms of a model, in the order that the user or the files list them.

    Its matrix has a column of ones, the `dense` columns, and then one indicator for each `Key`: a level of a `coded`
    column, or the missing values of a dense one. Indicators are held as integer codes, and never expanded.
    """

    terms: tuple[Term, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the terms."""
        return tuple(term.name for term in self.terms)

    @property
    def derived(self) -> list[str]:
        """The names of the terms that are more than one input column as it is."""
        return [term.name for term in self.terms if type(term) not in PLAIN]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The input columns to read."""
        return tuple(dict.fromkeys(name for term in self.terms for name in term.inputs()))

    @cached_property
    def numeric_inputs(self) -> frozenset[str]:
        """The inputs that some term computes with. The others are only read as levels."""
        return frozenset(name for term in self.terms for name, type_ in term.inputs().items() if type_ != "category")

    @cached_property
    def dense(self) -> tuple[str, ...]:
        """The names of the dense columns, without the ones."""
        return tuple(name for term in self.terms for name in term.dense_names())

    @cached_property
    def coded(self) -> tuple[str, ...]:
        """The names of the coded columns."""
        return tuple(name for term in self.terms for name in term.coded_names())

    @property
    def term_of(self) -> dict[str, str]:
        """The name of the term that each dense or coded column belongs to, in the order to show the columns."""
        return {name: term.name for term in self.terms for name in (*term.dense_names(), *term.coded_names())}

    def numbers(self, chunk: Chunk) -> list[np.ndarray]:
        """Return the raw values of each dense column, with NaN where one is missing. They may be views of `chunk`."""
        return [values for term in self.terms for values in term.dense(chunk)]

    def encode(
        self, chunk: Chunk, shift: np.ndarray, levels: Levels, persist: bool = False, split: bool = True
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield (rows, dense, codes) for runs of rows that fit the processor's cache, or without `split` for all rows.

        `dense` has the ones, and then the numbers less their `shift`, with 0 for a missing one. The next run overwrites
        it, unless it is to `persist`. `codes` has one row for each coded column, and then as many rows as it takes to
        list each observation's missing numbers.
        """
        numbers, shifts = self.numbers(chunk), shift.tolist()
        arrays = (array for term in self.terms for array in term.coded(chunk))
        categories = [levels.codes(name, array) for name, array in zip(self.coded, arrays, strict=True)]
        n, c, height = len(chunk), len(categories), len(numbers) + 1
        step = _block_rows(n, height) if split else max(n, 1)
        for start in range(0, max(n, 1), step):
            rows = slice(start, min(start + step, n))
            shape = height, rows.stop - start
            dense = np.empty(shape) if persist else scratch("dense", shape)
            dense[0] = 1
            not_finite = [j for j, x in enumerate(numbers) if not shift_into(x, shifts[j], start, dense, j + 1)]
            codes = np.full((c + len(not_finite), shape[1]), NO_LEVEL, np.int32)
            for row, category in zip(codes, categories, strict=False):
                row[:] = category[rows]
            if not_finite:
                counts = np.zeros(shape[1], np.int32)
                for j in not_finite:
                    if mark_missing(dense[j + 1], levels.code((self.dense[j], None)), codes[c:], counts):
                        refuse(chunk, self.dense[j], np.isinf(numbers[j] - shift[j]), "must be finite", numbers[j])
                codes = codes[: c + counts.max()].copy()
            yield rows, dense, codes

    def incomplete(self, chunk: Chunk, error: bool) -> np.ndarray:
        """Return which rows miss some input. With `error`, such a row is refused."""
        rows = np.zeros(len(chunk), bool)
        for name in sorted(self.inputs, key=lambda name: name not in self.numeric_inputs):
            missing = is_missing(chunk.batch.column(name))
            if error:
                refuse(chunk, name, missing, "cannot have missing values under --missing error")
            rows |= missing
        return rows

    def to_json(self) -> list[dict[str, Any]]:
        """Return each term as an object of its `kind` and its fields."""
        terms: Sequence[Any] = self.terms
        return [{"kind": type(term).__name__, **asdict(term)} for term in terms]

    @classmethod
    def from_json(cls, stored: Sequence[Mapping[str, Any]]) -> "Design":
        """Invert `to_json`. A kind that is not registered is a ValueError."""
        terms = []
        for entry in stored:
            if entry["kind"] not in KINDS:
                raise ValueError(f"it has a term of the unknown kind {entry['kind']!r}")
            terms.append(KINDS[entry["kind"]](**{k: _tuples(value) for k, value in entry.items() if k != "kind"}))
        return cls(tuple(terms))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _block_rows(rows: int, height: int) -> int:
    """Return the rows in a block: an odd multiple of 16, so columns are aligned and use different lines of cache."""
    return even_size(max(rows, 1), max(min(BLOCK_VALUES // height, MOST_BLOCK), LEAST_BLOCK)) // 32 * 32 + 48
