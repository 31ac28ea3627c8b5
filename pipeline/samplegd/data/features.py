"""Turn feature columns into a block's dense columns and level codes. Training and prediction share this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Final

import numpy as np
import pyarrow as pa

from samplegd.data.filters import is_number
from samplegd.data.schema import as_levels, as_numbers
from samplegd.data.source import Chunk, even
from samplegd.errors import InputError
from samplegd.glm.products import look_up, mark_missing, shift_into
from samplegd.glm.scratch import scratch

Key = tuple[str, str | None]
"""A column and one of its levels. The level None marks missing values, of a number as of a category."""

NO_LEVEL: Final = -1
BLOCK_VALUES = 700_000  # few enough to stay in the processor's cache
LEAST_BLOCK, MOST_BLOCK = 2048, 32_000  # rows


class Levels:
    """Gives each key a code. One task owns it, and if it may `grow`, new keys get the next codes."""

    def __init__(self, keys: Iterable[Key], grow: bool) -> None:
        self.index = {key: code for code, key in enumerate(keys)}
        self.grow = grow
        self._last: dict[str, tuple[pa.Array, np.ndarray]] = {}

    def code(self, key: Key) -> int:
        return self.index.setdefault(key, len(self.index)) if self.grow else self.index.get(key, NO_LEVEL)

    def _alike(self, name: str, value: str | None) -> int:
        """In new data, a number stands for its level however it is spelled: the folder month=01 for the integer 1."""
        if self.grow or value is None or not is_number(value):
            return NO_LEVEL
        return self._by_number.get((name, Decimal(value)), NO_LEVEL)

    @cached_property
    def _by_number(self) -> dict[tuple[str, Decimal], int]:
        return {(name, Decimal(v)): code for (name, v), code in self.index.items() if v is not None and is_number(v)}

    def codes(self, name: str, array: pa.Array) -> np.ndarray:
        try:
            levels = as_levels(array)
        except pa.ArrowInvalid:
            raise InputError(f"Column {name!r} holds bytes that are not text, so they cannot name levels.") from None
        values, indices = levels.dictionary, levels.indices
        places = (indices.fill_null(len(values)) if indices.null_count else indices).to_numpy()
        if name not in self._last or not self._last[name][0].equals(values):
            keys = [(name, value) for value in [*values.to_pylist(), None]]
            known = [self.index[key] if key in self.index else self._alike(*key) for key in keys]
            self._last[name] = values, np.array(known, np.int32)
        table = self._last[name][1]
        codes = look_up(table, places)
        if self.grow and codes.min(initial=0) < 0:  # a dictionary may list values that no row has
            for place in np.unique(places[codes < 0]):
                table[place] = self.code((name, values[place].as_py() if place < len(values) else None))
            codes = look_up(table, places)
        return codes


@dataclass(frozen=True)
class Features:
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric + self.categorical

    def encode(
        self, chunk: Chunk, shift: np.ndarray, levels: Levels, height: int, keep: bool = False, whole: bool = False
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of rows that fit the processor's cache, or the `whole` chunk, each with its dense columns and codes.

        The first of the `height` dense columns are ones and the shifted numbers. They are scratch memory, unless they
        are to `keep`. The categories' codes come first, and then those of each row's missing numbers, packed.
        """
        batch, n, c = chunk.batch, len(chunk), len(self.categorical)
        numbers = list(zip(map(as_numbers, batch.select(self.numeric).columns), shift.tolist(), strict=False))
        categories = [levels.codes(name, batch.column(name)) for name in self.categorical]
        step = max(n, 1) if whole else _block_rows(n, height)
        for start in range(0, max(n, 1), step):
            rows = slice(start, min(start + step, n))
            shape = height, rows.stop - start
            dense = np.empty(shape) if keep else scratch("dense", shape)
            dense[0] = 1
            suspects = [j for j, number in enumerate(numbers) if not shift_into(*number, start, dense, j + 1)]
            codes = np.full((c + len(suspects), shape[1]), NO_LEVEL, np.int32)
            for row, category in zip(codes, categories, strict=False):
                row[:] = category[rows]
            if suspects:
                counts = np.zeros(shape[1], np.int32)
                for j in suspects:
                    if mark_missing(dense[j + 1], levels.code((self.numeric[j], None)), codes[c:], counts):
                        refuse(chunk, self.numeric[j], np.isinf(numbers[j][0] - shift[j]), "must be finite")
                codes = codes[: c + counts.max()].copy()
            yield rows, dense, codes

    def incomplete(self, chunk: Chunk, error: bool) -> np.ndarray:
        """The rows that miss some feature. With `error`, there must be none."""
        rows = np.zeros(len(chunk), bool)
        for name in self.names:
            missing = is_missing(chunk.batch.column(name))
            if error:
                refuse(chunk, name, missing, "cannot have missing values under --missing error")
            rows |= missing
        return rows


def _block_rows(rows: int, height: int) -> int:
    """An odd multiple of 16, so that the columns are aligned, and do not all compete for the same lines of cache."""
    return even(max(rows, 1), max(min(BLOCK_VALUES // height, MOST_BLOCK), LEAST_BLOCK)) // 32 * 32 + 48


def is_missing(array: pa.Array) -> np.ndarray:
    if not array.null_count:
        return np.isnan(array.to_numpy()) if pa.types.is_floating(array.type) else np.zeros(len(array), bool)
    return array.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def floats(chunk: Chunk, name: str) -> np.ndarray:
    """A column as doubles of our own, with NaN for missing values."""
    try:
        values = np.array(as_numbers(chunk.batch.column(name)), np.float64)
    except pa.ArrowInvalid:
        raise InputError(f"Column {name!r} must hold numbers, but is text in {chunk.file_of(0)}.") from None
    refuse(chunk, name, np.isinf(values), "must be finite")
    return values


def refuse(chunk: Chunk, name: str, bad: np.ndarray, need: str) -> None:
    if bad.any():
        rows = np.flatnonzero(bad)
        shown = dict.fromkeys(map(str, chunk.batch.column(name).take(rows[:50]).to_pylist()))
        values = ", ".join("null" if value == "None" else value for value in list(shown)[:5])
        raise InputError(f"Column {name!r} {need}, but has {values} in {chunk.file_of(rows[0])}.")
