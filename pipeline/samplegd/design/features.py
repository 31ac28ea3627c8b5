"""Turn feature columns into a block's dense columns and level codes. Training and prediction share this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa

from samplegd.data.schema import as_numbers
from samplegd.data.source import Chunk, even_size
from samplegd.data.values import Value, as_levels, identity, is_text, value_of
from samplegd.errors import InputError
from samplegd.glm.products import look_up, mark_missing, shift_into
from samplegd.glm.scratch import scratch

Key = tuple[str, str | None]
"""A column and one of its levels. The level None marks missing values, of a number as of a category."""

NO_LEVEL: Final = -1
BLOCK_VALUES = 700_000  # few enough to stay in the processor's cache
LEAST_BLOCK, MOST_BLOCK = 2048, 32_000  # rows


class Levels:
    """Gives each key a code. One task owns it, and if it may `grow`, new keys get the next codes.

    `typed` names the columns whose levels were made from something other than text.
    """

    def __init__(self, keys: Iterable[Key], grow: bool, typed: frozenset[str] = frozenset()) -> None:
        self.index = {key: code for code, key in enumerate(keys)}
        self.grow, self.typed = grow, typed
        self._last: dict[str, tuple[pa.Array, np.ndarray]] = {}
        self._by_value: dict[tuple[str, bool], tuple[dict[Any, int], set[type], bool]] = {}

    def code(self, key: Key) -> int:
        return self.index.setdefault(key, len(self.index)) if self.grow else self.index.get(key, NO_LEVEL)

    def find(self, name: str, level: str | None, from_text: bool) -> int:
        """The code of a level in new data, or `NO_LEVEL`.

        Text must equal text. Where either side has another type, the values are compared: the folder month=01 is the
        integer 1, and a date is its midnight.
        """
        code = self.index.get((name, level), NO_LEVEL)
        if code != NO_LEVEL or self.grow or level is None or (from_text and name not in self.typed):
            return code
        value = value_of(level)
        codes, types, by_instant = self._values(name, getattr(value, "zoned", False))
        if name in self.typed and not from_text and types and types.isdisjoint([type(value), str]):
            example = next(known for column, known in self.index if column == name and known is not None)
            raise InputError(f"Column {name!r} holds values such as {level}, but the model's are such as {example}.")
        return codes.get(identity(value, by_instant), NO_LEVEL)

    def _values(self, name: str, zoned: bool) -> tuple[dict[Any, int], set[type], bool]:
        """A column's codes by value, the types of those values, and whether times go by instant."""
        if (name, zoned) not in self._by_value:
            values: dict[int, Value] = {
                code: value_of(level) for (column, level), code in self.index.items() if column == name and level
            }
            by_instant = zoned and all(getattr(value, "zoned", True) for value in values.values())
            codes: dict[Any, int] = {}
            for code, value in values.items():
                key = identity(value, by_instant)
                codes[key] = NO_LEVEL if key in codes else code  # the number 1 cannot choose between "01" and "001"
            self._by_value[name, zoned] = codes, set(map(type, values.values())), by_instant
        return self._by_value[name, zoned]

    def codes(self, name: str, array: pa.Array) -> np.ndarray:
        try:
            levels = as_levels(array)
        except pa.ArrowInvalid:
            raise InputError(f"Column {name!r} holds bytes that are not text, so they cannot name levels.") from None
        values, indices = levels.dictionary, levels.indices
        places = (indices.fill_null(len(values)) if indices.null_count else indices).to_numpy()
        if name not in self._last or not self._last[name][0].equals(values):
            from_text = is_text(array.type)
            known = [self.find(name, level, from_text) for level in [*values.to_pylist(), None]]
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
    return even_size(max(rows, 1), max(min(BLOCK_VALUES // height, MOST_BLOCK), LEAST_BLOCK)) // 32 * 32 + 48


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
