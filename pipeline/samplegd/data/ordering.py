"""The order in which a column's levels, and a target's classes, are listed."""

from collections.abc import Iterable, Sequence

from samplegd.data.features import Key
from samplegd.data.filters import is_number
from samplegd.data.schema import Column


def in_order(labels: Iterable[str], column: Column) -> list[str]:
    """The levels of `column`, sorted."""
    labels = list(labels)
    return sorted(labels, key=lambda label: (float(label), label)) if all(map(is_number, labels)) else sorted(labels)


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
    """In sort order, but with the positive class last."""
    return tuple(sorted(in_order(classes, column), key=lambda label: is_positive(label, positive)))


def is_positive(label: str, positive: str | None) -> bool:
    """Whether `label` is the class that the option --positive names."""
    if positive is None:
        return False
    numeric = is_number(label) and is_number(positive) and float(label) == float(positive)
    return label == positive or numeric or (label in ("true", "false") and label == positive.lower())
