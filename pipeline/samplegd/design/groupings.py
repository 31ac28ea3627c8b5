"""The factors to absorb or shrink, and the clusters, as the options and the formula name them."""

from collections.abc import Mapping
from dataclasses import dataclass

from samplegd.data.schema import Column, find
from samplegd.errors import InputError
from samplegd.formula.parser import parse
from samplegd.formula.syntax import Grouped
from samplegd.options import ColumnOptions, flag


@dataclass(frozen=True)
class Groupings:
    """The ways in which a fit groups its rows. None of them is part of the design matrix."""

    factors: tuple[Grouped, ...]
    clusters: tuple[Grouped, ...]

    @classmethod
    def of(cls, options: ColumnOptions, columns: Mapping[str, Column]) -> Groupings:
        """Check the names against the data's `columns`. A name that is no column may be several, joined by colons."""

        def named(option: str) -> list[Grouped]:
            parts = ((text,) if text in columns else tuple(text.split(":")) for text in getattr(options, option))
            return [_checked(Grouped(own, option == "shrink"), columns, options, flag(option)) for own in parts]

        written = parse(options.formula).factors if options.formula else ()
        factors = [
            *(_checked(each, columns, options, "--formula") for each in written),
            *named("absorb"),
            *named("shrink"),
        ]
        for k, each in enumerate(factors):
            if any(set(each.columns) == set(other.columns) or each.name == other.name for other in factors[:k]):
                raise InputError(f"{each.name!r} is absorbed or shrunk twice. Name it once.")
        return cls(tuple(factors), tuple(named("cluster_by")))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that they read."""
        return tuple(dict.fromkeys(name for each in (*self.factors, *self.clusters) for name in each.columns))


def _checked(grouped: Grouped, columns: Mapping[str, Column], options: ColumnOptions, option: str) -> Grouped:
    for name in grouped.columns:
        if name == options.target:
            raise InputError(f"{option}: column {name!r} is the target, so it cannot group the rows.")
        if find(columns, name, option).kind == "other":
            raise InputError(f"{option}: column {name!r} is {columns[name].type}, which cannot have levels.")
    if len(set(grouped.columns)) < len(grouped.columns):
        raise InputError(f"{option}: {grouped.name!r} names a column twice.")
    return grouped
