"""Choose the features, and say why the other columns were left out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.schema import Column, find
from samplegd.data.source import Source
from samplegd.data.values import as_levels, is_uuid
from samplegd.design.features import Features
from samplegd.errors import InputError
from samplegd.options import Options, flag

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
    order: tuple[str, ...]  # the features, as the user or the files list them
    features: Features
    optional: frozenset[str]  # features that nobody asked for, and that the data may yet rule out
    left_out: Mapping[str, str]

    def without(self, reasons: Mapping[str, str]) -> "Roles":
        def kept(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in names if name not in reasons)

        features = Features(kept(self.features.numeric), kept(self.features.categorical))
        roles = replace(self, order=kept(self.order), features=features, left_out={**self.left_out, **reasons})
        if not roles.order:
            why = "; ".join(f"{name!r} is {reason}" for name, reason in list(roles.left_out.items())[:8])
            raise InputError(f"No column is usable as a feature{why and ': '}{why}. Name some with --features.")
        return roles


def choose(source: Source, options: Options) -> Roles:
    """The features, as far as the schema tells."""
    columns = source.columns
    taken = _check_roles(columns, options)
    for name in options.exclude:
        if name not in columns:
            find(columns, name, "--exclude")
    named = {n: find(columns, n, flag(o)) for o in ("features", "categorical") for n in getattr(options, o)}
    for name in options.features:
        if name in options.exclude or name == options.target:
            raise InputError(f"Column {name!r} is in --features, but is also the target or in --exclude.")
    chosen, left_out = [], {}
    for name in options.features or [name for name in columns if name not in options.exclude]:
        if (name not in named and name in taken) or name == options.target:
            continue
        reason = None if name in named else _reason(columns[name], source.curated, columns)
        if reason:
            left_out[name] = reason
        elif find(columns, name, "--features").kind == "other":
            raise InputError(f"Column {name!r} is {columns[name].type}, which cannot be a feature.")
        else:
            chosen.append(name)
    for name in options.categorical:
        if name not in chosen and name != options.target:
            raise InputError(f"Column {name!r} is in --categorical, but is not among the features.")
    coded = {
        n for n in chosen if n in options.categorical or columns[n].categorical or columns[n].kind in ("text", "binary")
    }
    features = Features(tuple(n for n in chosen if n not in coded), tuple(n for n in chosen if n in coded))
    optional = frozenset(() if source.curated else set(chosen) - set(named))
    return Roles(tuple(chosen), features, optional, left_out).without({})


def _check_roles(columns: Mapping[str, Column], options: Options) -> set[str]:
    taken = set()
    for option in ("target", "weight", "offset", "exposure", "holdout_by"):
        name = getattr(options, option)
        if name is not None:
            column = find(columns, name, flag(option))
            numeric = column.kind in ("number", "boolean") or column.hive
            if column.kind == "other" or (option in ("weight", "offset", "exposure") and not numeric):
                raise InputError(f"{flag(option)}: column {name!r} is {column.type}, which cannot serve as that.")
            taken.add(name)
    return taken


def _reason(column: Column, curated: bool, columns: Mapping[str, Column]) -> str | None:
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
    """The optional features that some rows already show to be of no use."""
    kept = None if source.filter is None else source.filter.mask(batch)
    reasons = {}
    for name in roles.order:
        array = batch.column(name)
        if name not in roles.optional:
            continue
        if name in roles.features.categorical:
            if reason := too_many_levels(_levels_at_least(array, source.columns[name], kept), None):
                reasons[name] = reason
        elif len(roles.order) > 1 and _numbers_the_rows(array, source.columns[name]):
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
    """Parquet's dictionary lists a whole row group's values, but one that the writer declared may list unused ones."""
    levels = as_levels(array if kept is None else array.filter(kept))
    return (
        len(levels.dictionary) if kept is None and not column.categorical else pc.count_distinct(levels.indices).as_py()
    )


def too_many_levels(levels: int, rows: int | None) -> str | None:
    if levels > MOST_LEVELS:
        return f"text with over {MOST_LEVELS:,} levels"
    return "text with nearly one level per row" if rows and rows > 2 and levels >= 0.8 * rows else None
