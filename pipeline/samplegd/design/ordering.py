"""The order in which a column's levels, and a target's classes, are listed."""

from collections.abc import Iterable, Sequence
from typing import Any

from samplegd.data.schema import Column
from samplegd.data.values import identity, is_text, spelling_of, value_of
from samplegd.design.features import Key


def in_order(labels: Iterable[str], column: Column) -> list[str]:
    """The levels of `column`: in its own order if it has one, by value if all spell one kind of it, else as text."""
    values: dict[str, Any] = {label: value_of(label) for label in sorted(labels)}
    ranked = sorted(values, key=values.__getitem__) if len(set(map(type, values.values()))) == 1 else list(values)
    places = {level: place for place, level in enumerate(column.order or ())}
    return sorted(ranked, key=lambda label: places.get(label, len(places)))


def sorted_keys(keys: Iterable[Key], columns: Sequence[Column]) -> tuple[Key, ...]:
    """The keys by column, and within a column in its own order, with the missing level last."""
    levels: dict[str, list[str | None]] = {column.name: [] for column in columns}
    for name, level in keys:
        levels[name].append(level)
    return tuple(
        (column.name, level)
        for column, own in zip(columns, levels.values(), strict=True)
        for level in [*in_order((level for level in own if level is not None), column), *[None] * (None in own)]
    )


def ordered_classes(classes: Iterable[str], column: Column, positive: str | None) -> tuple[str, ...]:
    """In sort order, but with the positive class last.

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
