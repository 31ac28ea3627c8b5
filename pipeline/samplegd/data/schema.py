"""What each column is, and one schema for files that disagree."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.errors import InputError, nearest

Kind = Literal["number", "boolean", "text", "time", "binary", "null", "other"]
LEVELS = pa.dictionary(pa.int32(), pa.string())
SMALL_CODES = 128
MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType  # what every file's values are cast to
    categorical: bool = False  # its writer marked it so, or it is a hive key
    hive: bool = False
    aside: str | None = None  # why it is no default feature, where its source knows
    conflict: str | None = None  # an error, but only for a job that uses the column

    @property
    def kind(self) -> Kind:
        return kind_of(self.type)


def kind_of(type_: pa.DataType) -> Kind:
    is_ = pa.types
    if is_.is_dictionary(type_):
        return kind_of(type_.value_type)
    if is_.is_floating(type_) or is_.is_integer(type_) or is_.is_decimal(type_):
        return "number"
    if is_.is_boolean(type_):
        return "boolean"
    if is_.is_string(type_) or is_.is_large_string(type_) or is_.is_string_view(type_):
        return "text"
    if is_.is_timestamp(type_) or is_.is_date(type_):
        return "time"
    if is_.is_binary(type_) or is_.is_large_binary(type_) or is_.is_binary_view(type_):
        return "binary"
    return "null" if is_.is_null(type_) else "other"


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
        name = field.name
        columns[name] = Column(
            name,
            _plain(field.type),
            categorical=name in marked or pa.types.is_dictionary(field.type),
            aside="pandas' stored index" if name in index else None,
            conflict=f"{where} has two columns named {name!r}." if name in columns else None,
        )
    return columns


def _plain(type_: pa.DataType) -> pa.DataType:
    """The nearest type that all of Arrow's kernels accept."""
    if pa.types.is_dictionary(type_):
        return _plain(type_.value_type)
    if pa.types.is_float16(type_):
        return pa.float32()
    return {"text": pa.string(), "binary": pa.binary()}.get(kind_of(type_), type_)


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
        )
    return columns | _case_conflicts(columns, variants)


def _common(types: Iterable[pa.DataType]) -> pa.DataType | None:
    distinct = [type_ for type_ in types if not pa.types.is_null(type_)]
    if len(distinct) <= 1:
        return distinct[0] if distinct else pa.null()
    kinds = {kind_of(type_) for type_ in distinct}
    if kinds <= {"number", "boolean"}:
        whole = all(pa.types.is_integer(type_) and type_ != pa.uint64() for type_ in distinct)
        return pa.int64() if whole else pa.float64()
    if kinds == {"time"}:
        return pa.timestamp("us", min((t.tz for t in distinct if getattr(t, "tz", None)), default=None))
    return pa.string() if kinds == {"text", "binary"} else None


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
    if type_ == LEVELS and not pa.types.is_dictionary(array.type):
        return array.cast(pa.string()).dictionary_encode()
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


def as_levels(array: pa.Array) -> pa.DictionaryArray:
    """A column's values as text, so that 1 in one file and 1.0 in another are one level. NaN is null."""
    if array.type == LEVELS:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), LEVELS)
    if pa.types.is_boolean(array.type):
        return pa.DictionaryArray.from_arrays(array.cast(pa.int32()), ["false", "true"], safe=False)
    if pa.types.is_integer(array.type):
        low, high = pc.min_max(array).as_py().values()
        if low is not None and 0 <= low <= high < SMALL_CODES:  # these are their own codes, with no hashing
            names = [str(code) for code in range(high + 1)]
            return pa.DictionaryArray.from_arrays(array.cast(pa.int32(), safe=False), names, safe=False)
    encoded = pc.dictionary_encode(without_nan(array))
    values = encoded.dictionary
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        text = pc.if_else(whole, values.cast(pa.int64(), safe=False).cast(pa.string()), text)
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), text, safe=False)


def without_nan(array: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array
