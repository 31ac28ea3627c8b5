"""What each column is, and one schema for files that disagree."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.extents import Extent
from samplegd.data.intervals import brackets_of
from samplegd.data.values import LEVELS, Kind, as_levels, is_uuid, kind_of
from samplegd.errors import InputError, nearest

MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType  # what every file's values are cast to
    categorical: bool = False  # its writer marked it so, or it is a hive key
    hive: bool = False
    aside: str | None = None  # why it is no default feature, where its source knows
    conflict: str | None = None  # an error, but only for a job that uses the column
    order: tuple[str, ...] | None = None  # the levels of an ordered category; empty if their order is not known
    extent: Extent | None = None  # of integers, where the source can tell without a pass

    @property
    def kind(self) -> Kind:
        return kind_of(self.type)


def find(columns: Mapping[str, Column], name: str, option: str) -> Column:
    if name not in columns:
        raise InputError(f"{option}: there is no column {name!r}. {nearest(name, columns)}")
    column = columns[name]
    if column.conflict:
        raise InputError(column.conflict)
    return column


def columns_of(schema: pa.Schema, where: str) -> dict[str, Column]:
    """One file's or frame's columns, with what pandas noted about them."""
    notes = schema.pandas_metadata or {}
    index = {name for name in notes.get("index_columns", ()) if isinstance(name, str)}
    marked = {note.get("field_name") for note in notes.get("columns", ()) if note["pandas_type"] == "categorical"}
    columns: dict[str, Column] = {}
    for field in schema:
        name, coded, bands = field.name, pa.types.is_dictionary(field.type), brackets_of(field) is not None
        columns[name] = Column(
            name,
            pa.string() if bands else _plain(field.type),
            categorical=name in marked or coded or bands,
            aside="pandas' stored index" if name in index else None,
            conflict=f"{where} has two columns named {name!r}." if name in columns else None,
            order=() if bands or (coded and field.type.ordered) else None,
        )
    return columns


def _plain(type_: pa.DataType) -> pa.DataType:
    """The nearest type that all of Arrow's kernels accept."""
    if pa.types.is_dictionary(type_):
        return _plain(type_.value_type)
    if pa.types.is_float16(type_):
        return pa.float32()
    if pa.types.is_decimal(type_) and type_.bit_width < 128:
        return pa.decimal128(type_.precision, type_.scale)
    return type_ if is_uuid(type_) else {"text": pa.string(), "binary": pa.binary()}.get(kind_of(type_), type_)


def one_order(orders: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """An order of all the levels that agrees with each of `orders`, or an empty one if they contradict each other."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for order in sorted(set(map(tuple, orders))):
        for level in order:
            sorter.add(level)
        for before, after in pairwise(dict.fromkeys(order)):
            sorter.add(after, before)
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return ()


def unify(
    variants: Sequence[tuple[str, Mapping[str, Column]]], typed_in: Callable[[str], Mapping[pa.DataType, str]]
) -> dict[str, Column]:
    """One set of columns from each distinct schema and a file that has it.

    `typed_in(name)` gives the types under which a column holds any value, each with a file. It costs a look at
    the files, so it is asked only where types clash: writers give an all-null column any type they like.
    """
    columns = {}
    for name in dict.fromkeys(name for _, variant in variants for name in variant):
        seen = [variant[name] for _, variant in variants if name in variant]
        type_, conflict = _common({column.type for column in seen}), None
        if type_ is None:
            held = typed_in(name)
            type_ = _common(held)
            if type_ is None:
                conflict = _type_conflict(name, held)
        columns[name] = Column(
            name,
            seen[0].type if type_ is None else type_,
            categorical=any(column.categorical for column in seen),
            aside=next((column.aside for column in seen if column.aside), None),
            conflict=conflict or next((column.conflict for column in seen if column.conflict), None),
            order=() if any(column.order is not None for column in seen) else None,
        )
    return columns | _case_conflicts(columns, variants)


def _common(types: Iterable[pa.DataType]) -> pa.DataType | None:
    distinct = [type_ for type_ in types if not pa.types.is_null(type_)]
    if len(distinct) <= 1:
        return distinct[0] if distinct else pa.null()
    kinds = {kind_of(type_) for type_ in distinct}
    if kinds <= {"number", "boolean"}:
        return _common_number(distinct)
    if kinds == {"time"}:
        return pa.timestamp("us", min((t.tz for t in distinct if getattr(t, "tz", None)), default=None))
    if all(map(is_uuid, distinct)):
        return pa.uuid()
    return pa.string() if kinds <= {"text", "binary"} else None


def _common_number(types: Sequence[pa.DataType]) -> pa.DataType:
    """A type that holds all their values exactly, unless some are floats."""
    decimals = [type_ for type_ in types if pa.types.is_decimal(type_)]
    if any(map(pa.types.is_floating, types)) or (decimals and pa.bool_() in types):
        return pa.float64()
    if not decimals and pa.uint64() not in types:
        return pa.int64()
    if not decimals and not any(map(pa.types.is_signed_integer, types)):
        return pa.uint64()
    scale = max([0, *(type_.scale for type_ in decimals)])
    digits = scale + max(type_.precision - type_.scale if type_ in decimals else 20 for type_ in types)
    return pa.float64() if digits > 76 else (pa.decimal256 if digits > 38 else pa.decimal128)(digits, scale)


def _type_conflict(name: str, held: Mapping[pa.DataType, str]) -> str:
    a, b = next((a, b) for a in held for b in held if _common({a, b}) is None)
    return f"Column {name!r} is {a} in {held[a]}, but {b} in {held[b]}. Rewrite one, or use --exclude."


def _case_conflicts(
    columns: Mapping[str, Column], variants: Sequence[tuple[str, Mapping[str, Column]]]
) -> dict[str, Column]:
    """Names that differ only by letter case are two columns only if some file has both."""
    first: dict[str, str] = {}
    marked: dict[str, Column] = {}
    for name in columns:
        other = first.setdefault(name.casefold(), name)
        if other != name and not any(name in variant and other in variant for _, variant in variants):
            a, b = (next(file for file, variant in variants if n in variant) for n in (other, name))
            message = f"Column {other!r} in {a} is spelled {name!r} in {b}. Rename one, or use --exclude for both."
            marked |= {n: replace(columns[n], conflict=message) for n in (other, name)}
    return marked


def conform(array: pa.Array, type_: pa.DataType) -> pa.Array:
    if array.type == type_:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    if kind_of(type_) == "text" and is_uuid(array.type):
        return as_levels(array).cast(type_)
    if type_ == LEVELS and not pa.types.is_dictionary(array.type):
        return array.dictionary_encode().cast(LEVELS)
    if kind_of(array.type) == "time" and getattr(type_, "tz", None):
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if not getattr(array.type, "tz", None):  # a time without a zone is in the column's zone
            clock = array.cast(pa.timestamp(type_.unit), safe=False)
            return pc.assume_timezone(clock, type_.tz, ambiguous="earliest", nonexistent="latest")
    return array.cast(type_, safe=False)


def as_numbers(array: pa.Array) -> np.ndarray:
    """A column's values, with NaN for null. Dates and timestamps are days since 1970."""
    if isinstance(array, pa.FloatingPointArray | pa.IntegerArray):
        return array.to_numpy(zero_copy_only=False)
    if isinstance(array, pa.BooleanArray):  # a cast to floats takes eight times as long
        return array.cast(pa.uint8()).to_numpy(zero_copy_only=False)
    if kind_of(array.type) == "time":
        ticks = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False).cast(pa.int64())
        return ticks.to_numpy(zero_copy_only=False) / MICROSECONDS_PER_DAY
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
