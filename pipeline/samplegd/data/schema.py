"""What a source knows about each column, and how a column's values are cast to the type that is asked for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.values import LEVELS, Kind, as_levels, brackets_of, is_uuid, kind_of
from samplegd.errors import InputError, nearest

MICROSECONDS_PER_DAY = 86_400e6


class Extent(NamedTuple):
    """The range of an integer column over whole row groups or partitions. It shows whether the column may be an id."""

    low: int
    high: int
    rows: int
    may_be_unique: bool  # nothing shows that a value is repeated or missing


def merge_extents(parts: Sequence[Extent]) -> Extent | None:
    """Return the extent of all the parts' rows. Two parts that begin or end at one value show a repeat."""
    if not parts:
        return None
    lows, highs, rows, unique = zip(*parts, strict=True)
    apart = len(set(lows)) == len(set(highs)) == len(parts) and max(highs) - min(lows) + 1 >= sum(rows)
    return Extent(min(lows), max(highs), sum(rows), apart and all(unique))


@dataclass(frozen=True)
class Column:
    """One column of a source, as all of its files or partitions have it."""

    name: str
    type: pa.DataType  # what every file's values are cast to
    categorical: bool = False  # its writer marked it so, or it is a hive key
    hive: bool = False
    partitioned: bool = False  # a table records the one value that it has in some or all of the files
    aside: str | None = None  # why it is no default feature, where its source knows
    conflict: str | None = None  # an error, but only for a job that uses the column
    order: tuple[str, ...] | None = None  # the levels of an ordered category; empty if their order is not known
    extent: Extent | None = None  # of integers, where the source can tell without a pass

    @property
    def kind(self) -> Kind:
        return kind_of(self.type)


def find(columns: Mapping[str, Column], name: str, option: str) -> Column:
    """Return the column that the user named with `option`, or raise an `InputError` if it cannot be used."""
    if name not in columns:
        raise InputError(f"{option}: there is no column {name!r}. {nearest(name, columns)}")
    if conflict := columns[name].conflict:
        raise InputError(conflict)
    return columns[name]


def columns_of(schema: pa.Schema, where: str) -> dict[str, Column]:
    """Return the columns of one file or frame, which messages call `where`, with what pandas noted about them."""
    notes = schema.pandas_metadata or {}
    index = {name for name in notes.get("index_columns", ()) if isinstance(name, str)}
    marked = {note.get("field_name") for note in notes.get("columns", ()) if note["pandas_type"] == "categorical"}
    columns: dict[str, Column] = {}
    for field in schema:
        name, coded, intervals = field.name, pa.types.is_dictionary(field.type), brackets_of(field) is not None
        columns[name] = Column(
            name,
            pa.string() if intervals else _canonical(field.type),
            categorical=name in marked or coded or intervals,
            aside="pandas' stored index" if name in index else None,
            conflict=f"{where} has two columns named {name!r}." if name in columns else None,
            order=() if intervals or (coded and field.type.ordered) else None,
        )
    return columns


def _canonical(type_: pa.DataType) -> pa.DataType:
    """Return the nearest type that all of Arrow's kernels accept."""
    if pa.types.is_dictionary(type_):
        return _canonical(type_.value_type)
    if pa.types.is_float16(type_):
        return pa.float32()
    if pa.types.is_decimal(type_) and type_.bit_width < 128:
        return pa.decimal128(type_.precision, type_.scale)
    return type_ if is_uuid(type_) else {"text": pa.string(), "binary": pa.binary()}.get(kind_of(type_), type_)


def one_order(orders: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return an order of all the levels that agrees with each of `orders`, or an empty one if they contradict."""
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


def conform(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast one file's values to the type that the whole source gives their column."""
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
    """Return a column's values, with NaN for null. Dates and timestamps are days since 1970."""
    if isinstance(array, pa.FloatingPointArray) and array.null_count:  # three times as fast as Arrow's own conversion
        return array.fill_null(pa.scalar(np.nan, array.type)).to_numpy()
    if isinstance(array, pa.FloatingPointArray | pa.IntegerArray):
        return array.to_numpy(zero_copy_only=False)
    if isinstance(array, pa.BooleanArray):  # a cast to floats takes eight times as long
        return array.cast(pa.uint8()).to_numpy(zero_copy_only=False)
    if kind_of(array.type) == "time":
        ticks = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False).cast(pa.int64())
        return ticks.to_numpy(zero_copy_only=False) / MICROSECONDS_PER_DAY
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
