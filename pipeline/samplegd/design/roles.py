"""Choose the features, and say why the other columns were left out."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.schema import Column, find
from samplegd.data.source import Source
from samplegd.data.values import as_levels, is_uuid
from samplegd.design.binding import Binder, response_of
from samplegd.design.design import Design
from samplegd.design.groupings import Groupings
from samplegd.design.product import factor_names
from samplegd.design.terms import Category, Term, column_term, parse_term
from samplegd.errors import InputError
from samplegd.formula.algebra import variables
from samplegd.formula.parser import parse
from samplegd.formula.syntax import columns_in
from samplegd.options import ColumnOptions, flag

MOST_LEVELS = 1000
OUTPUTS = ("prediction", "sample_weight", "source_file", "source_row")
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|uuid|guid)|id[\W_].*|index|idx|level_0|row[\W_]?(id|n|nr|no|num|number|index|idx|names?)?"
    r"|unnamed: \d+|__index_level_\d+__|__null_dask_index__)|.*[a-z](Id|ID)|ID[a-z].*|[Ii]d[A-Z].*"
)
FLAG_NAME = re.compile(r"(?i:has|is)[\W_].*|(has|is|Has|Is)[A-Z].*")
KINDS_LEFT_OUT = {
    "time": "a date or timestamp",
    "binary": "binary",
    "null": "all null",
    "other": "nested, or of a type with no numeric value",
}


@dataclass(frozen=True)
class Roles:
    """The terms that a job uses, and the reason for each column that it leaves out."""

    design: Design
    optional: frozenset[str]  # features that nobody asked for, and that the data may yet rule out
    left_out: Mapping[str, str]
    constant: bool = False  # it may have no terms: the formula asks for none, or there are factors

    def without(self, reasons: Mapping[str, str]) -> Roles:
        """Return these roles with more features left out. If none remains, that is an error."""
        kept = (t for t in self.design.terms if reasons.keys().isdisjoint(frozenset([t.name]).union(*factor_names(t))))
        design = Design(tuple(kept))
        roles = replace(self, design=design, left_out={**self.left_out, **reasons})
        if not (design.terms or self.constant):
            why = "; ".join(f"{name!r} is {reason}" for name, reason in list(roles.left_out.items())[:8])
            raise InputError(f"No column is usable as a feature{why and ': '}{why}. Name some with --features.")
        return roles

    def as_before(self, names: Collection[str], left_out: Mapping[str, str], new: str) -> Roles:
        """Return these roles with only the optional features that an earlier run had among its terms' `names`.

        The others keep the reason that they were `left_out` for then, or else get the `new` one.
        """
        reasons = {name: left_out.get(name, new) for name in sorted(self.optional) if name not in names}
        return replace(self.without(reasons), optional=frozenset())


def choose(source: Source, options: ColumnOptions, holdout_by: str | None) -> Roles:
    """Choose the terms from the schema alone: those that the options name, or else one for each usable column."""
    columns = source.columns
    binder = Binder(parse(options.formula), columns, options.categorical) if options.formula else None
    taken = {*_check_roles(columns, options, holdout_by), *Groupings.of(options, columns).inputs}
    if binder:
        return _of_formula(binder, source, options, taken)
    derived = {name: term for name in options.features if name not in columns and (term := parse_term(name))}
    _check_names(columns, options, derived)
    grouped = set(Groupings.of(options, columns).inputs)
    named = {*options.features, *set(options.categorical) - grouped}
    chosen: dict[str, Term] = {}
    left_out = {}
    for name in options.features or [name for name in columns if name not in options.exclude]:
        if (name not in named and name in taken) or name == options.target:
            continue
        reason = None if name in named else _reason(columns[name], source.curated, columns)
        if reason:
            left_out[name] = reason
        elif name in derived:
            chosen[name] = derived[name]
        elif find(columns, name, "--features").kind == "other":
            raise InputError(f"Column {name!r} is {columns[name].type}, which cannot be a feature.")
        else:
            chosen[name] = column_term(columns[name], name in options.categorical)
    for name in options.categorical:
        if name not in chosen and name not in (options.target, *grouped):
            raise InputError(f"Column {name!r} is in --categorical, but is not among the features.")
    optional = frozenset(() if source.curated else set(chosen) - named)
    return Roles(Design(tuple(chosen.values())), optional, left_out, options.absorbs or options.shrinks).without({})


def _of_formula(binder: Binder, source: Source, options: ColumnOptions, taken: set[str]) -> Roles:
    """Return a formula's terms. Its dot stands for the columns that would be features without it."""
    formula, columns = binder.formula, source.columns
    _check_names(columns, replace(options, categorical=tuple(set(options.categorical) - {options.target})), {})
    dot, left_out = [], {}
    if None in variables(formula.terms):
        taken = {*taken, *options.exclude, *columns_in(formula.response or ("number", 0))}
        for name in (name for name in columns if name not in taken):
            if name not in options.categorical and (reason := _reason(columns[name], source.curated, columns)):
                left_out[name] = reason
            else:
                dot.append(name)
    design = binder.design(dot)
    for name in options.exclude:
        if name in design.inputs:
            raise InputError(f"Column {name!r} is in --formula, but is also in --exclude.")
    for name in options.categorical:
        if name not in (*design.groupings, options.target, *Groupings.of(options, columns).inputs):
            raise InputError(f"Column {name!r} is in --categorical, but is not a term of --formula.")
    if options.target in design.inputs:
        raise InputError(f"Column {options.target!r} is the target, so it cannot be on the right of --formula.")
    asked = {*options.categorical, *(each.column for each in binder.written if not each.function)}
    optional = frozenset(() if source.curated else set(dot).intersection(design.names) - asked)
    left_out = {name: reason for name, reason in left_out.items() if name not in design.inputs}
    constant = options.absorbs or options.shrinks or (bool(options.target) and not (design.terms or left_out))
    return Roles(design, optional, left_out, constant).without({})


def _check_names(columns: Mapping[str, Column], options: ColumnOptions, derived: Mapping[str, Term]) -> None:
    """Check that the columns that the options list exist, as do the inputs of the `derived` terms among them."""
    for name in options.exclude:
        if name not in columns:
            find(columns, name, "--exclude")
    for name in options.features:
        for column in derived[name].inputs() if name in derived else [name]:
            find(columns, column, "--features")
    for name in options.categorical:
        find(columns, name, "--categorical")
    for name in options.features:
        if name in options.exclude or name == options.target:
            raise InputError(f"Column {name!r} is in --features, but is also the target or in --exclude.")


def _check_roles(columns: Mapping[str, Column], options: ColumnOptions, holdout_by: str | None) -> set[str]:
    """Check the target, weight, offset, exposure and group columns, and return their names."""
    taken = set()
    for option in ("target", "weight", "offset", "exposure", "holdout_by"):
        name = holdout_by if option == "holdout_by" else getattr(options, option)
        if name is not None and option == "target" and response_of(options, columns):
            taken.add(name)
        elif name is not None:
            column = find(columns, name, flag(option))
            numeric = column.kind in ("number", "boolean") or column.hive
            if column.kind == "other" or (option in ("weight", "offset", "exposure") and not numeric):
                raise InputError(f"{flag(option)}: column {name!r} is {column.type}, which cannot serve as that.")
            taken.add(name)
    return taken


def _reason(column: Column, curated: bool, columns: Mapping[str, Column]) -> str | None:
    """Return why a column that nobody named is no feature, or None if it is one."""
    if curated or column.conflict:
        return None
    predicted = "source_row" in columns and (column.name == "label" or column.name.startswith("probability_"))
    if column.name in OUTPUTS or predicted:
        return "an output of samplegd"
    if pa.types.is_integer(column.type) and not column.categorical and ID_NAME.fullmatch(column.name):
        is_flag = FLAG_NAME.fullmatch(column.name) or (column.extent and column.extent[:2] == (0, 1))
        return column.aside or (None if is_flag else "an integer named as an id")
    if is_uuid(column.type):
        return column.aside or "a UUID"
    return column.aside or KINDS_LEFT_OUT.get(column.kind)


def ruled_out(roles: Roles, batch: pa.RecordBatch, source: Source) -> dict[str, str]:
    """Return the optional features that a `batch` of first rows shows to be ids or free text, with the reason."""
    kept = None if source.filter is None else source.filter.mask(batch)
    reasons = {}
    for term in roles.design.terms:
        if (name := term.name) not in roles.optional:
            continue
        array = batch.column(name)
        if isinstance(term, Category):
            if reason := too_many_levels(_levels_at_least(array, source.columns[name], kept), None):
                reasons[name] = reason
        elif len(roles.design.terms) > 1 and _numbers_the_rows(array, source.columns[name]):
            reasons[name] = "a row counter or id, unique and rising"
    return reasons


def _numbers_the_rows(array: pa.Array, column: Column) -> bool:
    """Whether these first rows are unique and rising, and the column's extent has room for all rows to be so.

    A panel's day number rises too, but at its pace it reaches the greatest value long before the last row.
    """
    extent = column.extent
    if extent is None or not extent.may_be_unique or len(array) < 100 or array.null_count:
        return False
    values = array.to_numpy(zero_copy_only=False)
    rises = values[1:] > values[:-1]  # not everywhere, since the rows come from several files
    if rises.mean() <= 0.9 or len(np.unique(values)) < len(values):
        return False
    pace = np.quantile((values[1:] - values[:-1])[rises].astype(float), 0.1)
    return pace * (extent.rows - 1) <= 1.5 * (extent.high - extent.low)


def _levels_at_least(array: pa.Array, column: Column, kept: np.ndarray | None) -> int:
    """Return a lower bound on a column's levels among the `kept` rows.

    Parquet's dictionary lists a whole row group's values, but one that the writer declared may list unused ones.
    """
    levels = as_levels(array if kept is None else array.filter(kept))
    all_used = kept is None and not column.categorical
    return len(levels.dictionary) if all_used else pc.count_distinct(levels.indices).as_py()


def too_many_levels(levels: int, rows: int | None) -> str | None:
    """Return why so many levels rule a category out, or None. `rows` is the total, once it is known."""
    if levels > MOST_LEVELS:
        return f"text with over {MOST_LEVELS:,} levels"
    return "text with nearly one level per row" if rows and rows > 2 and levels >= 0.8 * rows else None
