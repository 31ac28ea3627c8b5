"""The levels of categories and the classes of a target: their integer codes, and the order they are listed in."""

from collections.abc import Iterable
from typing import Any, Final

import numpy as np
import pyarrow as pa

from samplegd.data.schema import Column
from samplegd.data.values import Value, as_levels, identity, is_text, spelling_of, value_of
from samplegd.errors import InputError
from samplegd.glm.products import look_up

Key = tuple[str, str | None]
"""A column and one of its levels. The level None marks missing values, of a number as of a category."""

NO_LEVEL: Final = -1
MISSING: Final = "(missing)"  # how the level None is shown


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
        """Return a key's code. A new key gets the next one if the levels may grow, and else `NO_LEVEL`."""
        return self.index.setdefault(key, len(self.index)) if self.grow else self.index.get(key, NO_LEVEL)

    def find(self, name: str, level: str | None, from_text: bool) -> int:
        """Return the code of a level in new data, or `NO_LEVEL`.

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
        """Return each row's code. Only the distinct values are looked up, and not again while they stay the same."""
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


def levels_of(name: str, keys: Iterable[Key]) -> list[str]:
    """Return one column's levels, without the missing one."""
    return [level for column, level in keys if column == name and level is not None]


def has_typed_levels(column: Column, levels: Iterable[str | None]) -> bool:
    """Return whether a category's levels are values, such as numbers or dates, and not mere text.

    Hive keys count if they spell times, booleans or UUIDs. Digits do not, as they may be codes such as 007 or 1.10.
    """
    spelling = spelling_of(level for level in levels if level is not None)
    return not is_text(column.type) or spelling == "interval" or (column.hive and spelling not in ("text", "number"))


def in_order(labels: Iterable[str], column: Column | None) -> list[str]:
    """Sort levels: in the column's own order if it has one, by value if all spell one kind of it, else as text."""
    values: dict[str, Any] = {label: value_of(label) for label in sorted(labels)}
    ranked = sorted(values, key=values.__getitem__) if len(set(map(type, values.values()))) == 1 else list(values)
    places = {level: place for place, level in enumerate((column and column.order) or ())}
    return sorted(ranked, key=lambda label: places.get(label, len(places)))


def ordered_classes(classes: Iterable[str], column: Column, positive: str | None) -> tuple[str, ...]:
    """Sort a target's classes, with the `positive` one last.

    In a column of text, 1.10 does not name the class "1.1". That class goes first, so the last is not taken for it.
    """

    def rank(label: str) -> int:
        if label == positive:
            return 2
        lookalike = is_text(column.type) and "number" in (spelling_of([label]), spelling_of([positive or ""]))
        return (-1 if lookalike else 1) if is_positive(label, positive) else 0

    return tuple(sorted(in_order(classes, column), key=rank))


def is_positive(label: str, positive: str | None) -> bool:
    """Whether `label` has the value that the option --positive names."""
    if positive is None:
        return False
    values = value_of(label), value_of(positive)
    zoned = all(getattr(value, "zoned", False) for value in values)
    return identity(values[0], zoned) == identity(values[1], zoned)
