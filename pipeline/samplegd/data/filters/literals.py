"""Turn a comparison as the user wrote it into an exact test of a column. One that makes no sense is a ValueError."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.filters.conditions import ORDERINGS, Filter, Junction, Test, TextTest, interpretations
from samplegd.data.schema import Column
from samplegd.data.values import Moment, Spelling, is_uuid, moment_of, spelling_of, value_of
from samplegd.errors import listed

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Literal(NamedTuple):
    """A value as the user wrote it in a filter."""

    text: str
    quoted: bool


class KeyType(NamedTuple):
    """The type of value that all of a hive key's folders spell."""

    spelling: Spelling
    plain: bool  # as integers are written, so that they cannot be codes such as 007 or 1.10

    @classmethod
    def of(cls, values: Sequence[str]) -> KeyType:
        return cls(spelling_of(values), all(re.fullmatch(r"0|-?[1-9]\d*", value) for value in values))


def stored_test(column: Column, op: str, literals: Sequence[Literal]) -> Filter:
    """Return the test of a column that the files store. `op` is an ordering, "in", or a test for null."""
    name, type_ = column.name, column.type
    if not literals or column.kind == "null":
        return Test(name, "in" if literals else op)
    if column.kind == "text":
        return _text_test(column, op, literals)
    if column.kind == "other":
        raise ValueError(f"column {name!r} is {type_}, which cannot be compared")
    values = sorted({_value(literal.text, column) for literal in literals})
    if pa.types.is_floating(type_) and op == "in" and 0 in values:  # Arrow's sets tell 0.0 from -0.0
        values = sorted([*values, 0.0, -0.0])
    if column.kind in ("boolean", "binary") or pa.types.is_floating(type_):
        return Test(name, op, tuple(values))
    return _discrete_test(column, op, values)


def key_test(name: str, key: KeyType, op: str, literals: Sequence[Literal]) -> TextTest:
    """Return the test of a hive key, which is text that may spell values of another type."""
    return TextTest(name, op, tuple(sorted({_key_value(name, key, op, literal) for literal in literals})))


def _key_value(name: str, key: KeyType, op: str, literal: Literal) -> tuple[str, Any]:
    """Return how to interpret a hive key's text, and the value to compare it with."""
    text, own = literal.text, spelling_of([literal.text])
    if key.spelling == "text" or (literal.quoted and key.spelling == "number" and not key.plain):
        return _text_value(name, op, literal)
    if key.spelling == "time" and isinstance(moment := value_of(text), Moment):
        return _time_value(moment)
    if key.spelling != "time" and (own == key.spelling or (key.spelling == "boolean" and text in ("0", "1"))):
        return "value", interpretations(text)["value"]
    if literal.quoted and op == "in":  # the next run may find a folder such as day=unknown
        return "text", text
    raise ValueError(f"the hive key {name!r} is a {key.spelling} in every folder, and {text!r} is not")


def _text_test(column: Column, op: str, literals: Sequence[Literal]) -> Filter:
    """Return the test of a text column. An ordered category is compared by the order of its levels."""
    name, order = column.name, column.order
    if order is not None and op in ORDERINGS:
        if literals[0].text not in order:
            known = f"are {listed(order)}" if order else "have no one order in the files"
            raise ValueError(f"{literals[0].text!r} has no place among the categories of {name!r}, which {known}")
        place = order.index(literals[0].text)
        return Test(name, "in", tuple(sorted(level for k, level in enumerate(order) if ORDERINGS[op][0](k, place))))
    values = sorted({_text_value(name, op, literal) for literal in literals})
    as_text = Test(name, op, tuple(value for way, value in values if way == "text"))
    as_time = TextTest(name, op, tuple(pair for pair in values if pair[0] != "text"))
    parts = tuple(test for test in (as_text, as_time) if test.values)
    return parts[0] if len(parts) == 1 else Junction(False, parts)


def _text_value(name: str, op: str, literal: Literal) -> tuple[str, Any]:
    """Return how to interpret text, and the value to compare it with. Only a time without quotes is not text."""
    if not literal.quoted:
        if isinstance(moment := value_of(literal.text), Moment):
            return _time_value(moment)
        if op in ORDERINGS and spelling_of([literal.text]) == "number":
            raise ValueError(f"column {name!r} is text; put {literal.text} in quotes to compare it as text")
    return "text", literal.text


def _time_value(moment: Moment) -> tuple[str, int]:
    return ("instant", moment.instant) if moment.zoned else ("clock", moment.clock)


def _value(text: str, column: Column) -> Any:
    """Return the literal in the column's terms: for a discrete type, as an exact number of its smallest steps."""
    type_, number = column.type, text.replace("_", "")
    unlike = ValueError(f"column {column.name!r} is {type_}, and {text!r} is not")
    if column.kind == "boolean" and text.lower() in ("true", "false", "1", "0"):
        return bool(value_of(text))
    if column.kind == "number" and spelling_of([number]) == "number":
        if pa.types.is_floating(type_):
            return pa.scalar(float(number), type_).as_py()
        exact = Decimal(number)
        return Fraction(exact) * Fraction(10) ** getattr(type_, "scale", 0) if exact.is_finite() else float(exact)
    if column.kind not in ("time", "binary"):
        raise unlike
    try:
        if column.kind == "binary":
            return UUID(text).bytes if is_uuid(type_) else text.encode()
        moment = moment_of(text)
    except ValueError:
        raise unlike from None
    step = 86_400 * 10**9 if type_ == pa.date32() else NANOSECONDS[getattr(type_, "unit", "ms")]
    return Fraction(_instant(moment, text, getattr(type_, "tz", None)), step)


def _instant(moment: Moment, text: str, zone: str | None) -> int:
    """Return nanoseconds in UTC. A time without a zone is in `zone`, and one that its clocks skip is their jump."""
    if moment.zoned or zone is None:
        return moment.instant
    seconds, rest = divmod(moment.clock, 10**9)
    clock = pa.scalar(seconds, pa.timestamp("s"))
    early, late = (pc.assume_timezone(clock, zone, ambiguous=k, nonexistent="latest") for k in ("earliest", "latest"))
    if early.value != late.value:
        raise ValueError(f"{text!r} comes twice in {zone}, as the clocks go back; add its offset from UTC")
    return early.value * 10**9 + rest


def _discrete_test(column: Column, op: str, steps: Sequence[Fraction | float]) -> Test:
    """Return the test of integers, decimals or times. A literal may lie between two values, or beyond them all."""
    type_ = column.type
    if decimal := pa.types.is_decimal(type_):
        low, high = 1 - 10**type_.precision, 10**type_.precision - 1
    else:
        limits = np.iinfo(f"{'uint' if pa.types.is_unsigned_integer(type_) else 'int'}{type_.bit_width}")
        low, high = limits.min, limits.max
    if op == "in":
        counts = [int(step) for step in steps if low <= step <= high and step == int(step)]
    elif low <= steps[0] <= high:
        counts = [math.ceil(steps[0]) if op in ("<", ">=") else math.floor(steps[0])]
    else:
        op, counts = "not in" if ORDERINGS[op][0](low, steps[0]) else "in", []
    return Test(column.name, op, tuple(Decimal(f"{count}e{-type_.scale}") if decimal else count for count in counts))
