"""What a value is, whichever type or spelling it comes in.

Levels, class labels, hive keys and filter literals are all text. `as_levels` gives a typed value its one spelling, and
`value_of` reads any usual spelling back as an exact value, which never passes through a double.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Literal, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Kind = Literal["number", "boolean", "text", "time", "binary", "null", "other"]
Spelling = Literal["number", "boolean", "time", "uuid", "interval", "text"]

LEVELS = pa.dictionary(pa.int32(), pa.string())
UUID_BYTES = pa.binary(16)
SMALL_CODES = 128

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?|inf|infinity)"
SPELLINGS: dict[Spelling, re.Pattern[str]] = {
    "number": re.compile(NUMBER, re.I | re.A),
    "boolean": re.compile("true|false", re.I | re.A),
    "time": re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){1,2}(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)?)?", re.A),
    "uuid": re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.I | re.A),
    "interval": re.compile(rf"([(\[])({NUMBER}), ({NUMBER})([)\]])", re.A),
}
BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}


class Moment(NamedTuple):
    """A date or time, in nanoseconds since 1970. Without a zone, the two counts are equal."""

    instant: int  # in UTC
    clock: int  # as the local clock shows it
    zoned: bool


class Interval(NamedTuple):
    """A band of numbers, as `pandas.cut` makes them."""

    left: Decimal
    right: Decimal
    brackets: str


Value = Decimal | Moment | UUID | Interval | str
"""A boolean is the number 0 or 1."""


def kind_of(type_: pa.DataType) -> Kind:
    """Return the family of an Arrow type. A dictionary has that of its values."""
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
    binary = (is_.is_binary, is_.is_large_binary, is_.is_binary_view, is_.is_fixed_size_binary, is_uuid)
    if any(test(type_) for test in binary):
        return "binary"
    return "null" if is_.is_null(type_) else "other"


def is_uuid(type_: pa.DataType) -> bool:
    """Say whether this is a UUID. Many writers store one as 16 bytes, with no annotation."""
    return isinstance(type_, pa.UuidType) or type_ == UUID_BYTES


def is_text(type_: pa.DataType) -> bool:
    """Say whether values of this type are their own spelling, so that "01" and "1" are two of them."""
    return kind_of(type_) in ("text", "binary") and not is_uuid(type_)


def spelling_of(texts: Iterable[str]) -> Spelling:
    """Return the type of value that all of `texts` spell, or "text" if there is no one such type."""
    found = {next((name for name, form in SPELLINGS.items() if form.fullmatch(text)), None) for text in texts}
    return (found.pop() if len(found) == 1 else None) or "text"


def value_of(text: str) -> Value:
    """Return the value that `text` spells, or else the text itself."""
    match spelling_of([text]):
        case "number":
            return Decimal(text)
        case "boolean":
            return Decimal(text.lower() == "true")
        case "uuid":
            return UUID(text)
        case "interval":
            left, right = text[1:-1].split(", ")
            return Interval(Decimal(left), Decimal(right), text[0] + text[-1])
        case "time":
            with suppress(ValueError):  # a 13th month, or the like
                return moment_of(text)
    return text


def moment_of(text: str) -> Moment:
    """Read an ISO 8601 date or time to the nanosecond, or raise a ValueError."""
    read, microsecond = datetime.fromisoformat(text), timedelta(microseconds=1)
    finer = re.search(r"[.,]\d{6}(\d{1,3})", text)
    clock = (read.replace(tzinfo=None) - datetime(1970, 1, 1)) // microsecond * 1000
    clock += int(finer[1].ljust(3, "0")) if finer else 0
    return Moment(clock - (read.utcoffset() or timedelta()) // microsecond * 1000, clock, read.tzinfo is not None)


def identity(value: Value, by_instant: bool) -> Any:
    """Return a key that equal values share. Times are compared `by_instant` if both have a zone, else by clock."""
    return ("time", value.instant if by_instant else value.clock) if isinstance(value, Moment) else value


def as_levels(array: pa.Array) -> pa.DictionaryArray:
    """Return a column's values as text, so that 1, 1.0 and the decimal 1.00 are one level. NaN is null."""
    if array.type == LEVELS:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), LEVELS)
    if pa.types.is_boolean(array.type):
        return pa.DictionaryArray.from_arrays(array.cast(pa.int32()), ["false", "true"], safe=False)
    if pa.types.is_integer(array.type) and len(array) and not array.null_count:
        values = array.to_numpy()
        if values.min() >= 0 and (high := int(values.max())) < SMALL_CODES:  # they are their own codes, with no hashing
            return pa.DictionaryArray.from_arrays(values.astype(np.int32), _code_names(high + 1), safe=False)
    encoded = pc.dictionary_encode(without_nan(getattr(array, "storage", array)))
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), _spelled(encoded.dictionary), safe=False)


@cache
def _code_names(count: int) -> pa.StringArray:
    return pa.array(map(str, range(count)), pa.string())


def listed_levels(array: pa.DictionaryArray) -> tuple[str, ...]:
    """Return the levels that a dictionary lists, in its order."""
    return tuple(_spelled(array.dictionary).drop_null().to_pylist())


def from_levels(levels: Sequence[str], type_: pa.DataType) -> pa.Array:
    """Return the values of this type that `levels` spell. This is the inverse of `as_levels`."""
    if is_uuid(type_):
        return pa.array([UUID(level).bytes for level in levels], UUID_BYTES).cast(type_)
    return pa.array(levels, pa.string()).cast(type_)


def _spelled(values: pa.Array) -> pa.StringArray:
    """Return text that depends on neither the width of a number, the scale of a decimal nor the unit of a time."""
    values = getattr(values, "storage", values)
    if is_uuid(values.type):
        digits = np.frombuffer(b"".join(values.to_pylist()).hex().encode(), np.uint8).reshape(-1, 32)
        dashed = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
        return pa.array(dashed.view("S36").ravel(), pa.string())
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        return pc.if_else(whole, values.cast(pa.int64(), safe=False).cast(pa.string()), text)
    if pa.types.is_decimal(values.type) or pa.types.is_timestamp(values.type):
        text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0+)($|[-+EZ])", r"\1\2")  # trailing zeros
        text = pc.replace_substring_regex(text, r" 00:00:00$|^(0)E.*", r"\1")  # midnight, and a zero's exponent
        return pc.replace_substring(text, "E", "e")
    return text


def without_nan(array: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array


def brackets_of(field: pa.Field) -> str | None:
    """Return the two brackets of a column of pandas' intervals, or None for any other column.

    Until pandas has registered its types with Arrow in this process, the field's metadata is all that tells.
    """
    type_ = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if getattr(type_, "extension_name", None) == "pandas.interval":
        return BRACKETS[type_.closed]
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.interval":
        return BRACKETS[json.loads(notes[b"ARROW:extension:metadata"])["closed"]]
    return None


def interval_text(array: pa.Array, brackets: str) -> pa.Array:
    """Return pairs of edges as pandas prints them: `(0, 10]`. A dictionary stays one."""
    if pa.types.is_dictionary(array.type):
        levels = interval_text(array.dictionary, brackets)
        return pa.DictionaryArray.from_arrays(array.indices, levels, ordered=array.type.ordered)
    edges = (side.dictionary_encode() for side in getattr(array, "storage", array).flatten())
    left, right = (pa.array(map(str, e.dictionary.to_pandas()), pa.string()).take(e.indices) for e in edges)
    return pc.binary_join_element_wise(brackets[0], left, ", ", right, brackets[1], "")
