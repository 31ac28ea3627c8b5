"""Row filters: a small grammar that is parsed and never run as code.

    filter     := all ("or" all)*          all := one ("and" one)*
    one        := "not" one | "(" filter ")" | column test
    test       := ("<" | "<=" | ">" | ">=" | "=" | "==" | "!=") value | ["not"] "in" "(" value, ... ")"
                | "is" ["not"] "null"

As in SQL, a missing value passes no comparison.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.schema import Column, find, kind_of, without_nan
from samplegd.errors import InputError

TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`)"""
    r"""|(?P<sign><=|>=|==|!=|<>|[<>=()\[\],&|])|(?P<word>[^\s<>=!()\[\],&|'"`]+))"""
)
KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal", "==": "equal", "!=": "not_equal"}
OPPOSITES = {"<": ">=", "<=": ">", "==": "!=", "null": "present"}
OPPOSITES |= {b: a for a, b in OPPOSITES.items()}
SPELLINGS = {"=": "==", "<>": "!=", "&": "and", "|": "or", "[": "(", "]": ")"}
DEEPEST = 50

Ends = tuple[pa.Array, pa.Array, bool]
"""A column's least and greatest value in some rows, and whether it may be missing in any."""
Bounds = Callable[[str], Ends | None]


@dataclass(frozen=True)
class Test:
    column: str
    op: str
    value: str = ""
    numeric: bool = False  # the column is a hive key, which is text, and is compared with a number

    def tests(self) -> Iterator["Test"]:
        yield self

    def negated(self) -> "Test":
        return Test(self.column, OPPOSITES[self.op], self.value, self.numeric)

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        return self._holds(batch.column(self.column), self.op)

    def may_match(self, bounds: Bounds) -> bool:
        known = bounds(self.column)
        if known is None:
            return True
        low, high, gaps = known
        if self.op in ("null", "present"):
            return gaps if self.op == "null" else not low.null_count
        if self.op == "==":
            return bool(self._holds(low, "<=")[0] and self._holds(high, ">=")[0])
        return bool(self._holds(low, self.op)[0] or self._holds(high, self.op)[0])

    def _holds(self, array: pa.Array, op: str) -> np.ndarray:
        array = without_nan(array)
        if op in ("null", "present"):
            return (array.is_null() if op == "null" else array.is_valid()).to_numpy(zero_copy_only=False)
        if pa.types.is_null(array.type):
            return np.zeros(len(array), bool)
        array, value = _comparable(array.cast(pa.float64()) if self.numeric else array, self.value)
        return pc.call_function(KERNELS[op], [array, value]).fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Junction:
    every: bool  # "and" if true, else "or"
    parts: tuple["Filter", ...]

    def tests(self) -> Iterator[Test]:
        return (test for part in self.parts for test in part.tests())

    def negated(self) -> "Junction":
        return Junction(not self.every, tuple(part.negated() for part in self.parts))

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        return reduce(operator.and_ if self.every else operator.or_, (part.mask(batch) for part in self.parts))

    def may_match(self, bounds: Bounds) -> bool:
        return (all if self.every else any)(part.may_match(bounds) for part in self.parts)


Filter = Test | Junction


def _comparable(array: pa.Array, text: str) -> tuple[pa.Array, pa.Scalar]:
    """The column and the value, in types that compare as the user means."""
    type_ = array.type
    match kind_of(type_):
        case "number" if pa.types.is_floating(type_):
            return array, pa.scalar(float(text), type_)
        case "number" if pa.types.is_integer(type_) and re.fullmatch(r"\+?\d{1,19}|-\d{1,18}", text):
            return array, pa.scalar(int(text), pa.uint64() if type_ == pa.uint64() else pa.int64())
        case "number" if pa.types.is_decimal(type_):
            return array, pa.scalar(Decimal(text))
        case "number":
            return array.cast(pa.float64(), safe=False), pa.scalar(float(text))
        case "boolean":
            return array, pa.scalar(text).cast(pa.bool_())
        case "time":
            moment, zone = datetime.fromisoformat(text), getattr(type_, "tz", None)
            value = pa.scalar(moment, pa.timestamp("us", "UTC" if moment.tzinfo else None))
            value = pc.assume_timezone(value, zone) if zone and not moment.tzinfo else value
            return array.cast(pa.timestamp("us", zone), safe=False), value.cast(pa.timestamp("us", zone))
    return array, pa.scalar(text)


def parse(text: str, columns: Mapping[str, Column], option: str, keys: Mapping[str, list[str]]) -> Filter:
    """`keys` holds the values of each hive key, which tell whether it is a number."""
    return _Parser(text, columns, option, keys).whole()


class _Parser:
    def __init__(self, text: str, columns: Mapping[str, Column], option: str, keys: Mapping[str, list[str]]) -> None:
        self.text, self.columns, self.option, self.keys = text, columns, option, keys
        self.tokens: list[tuple[str, str]] = []
        at, end = 0, len(text.rstrip())
        while at < end:
            found = TOKEN.match(text, at)
            if not found:
                raise self.error(f"cannot read {text[at:].strip()!r}")
            self.tokens.append((str(found.lastgroup), found.group(str(found.lastgroup))))
            at = found.end()

    def error(self, problem: str) -> InputError:
        return InputError(
            f"{self.option} {self.text!r}: {problem}. A filter looks like \"age < 65 and plan = 'gold'\"."
        )

    def whole(self) -> Filter:
        parsed = self.junction(False, 0)
        if self.tokens:
            raise self.error(f"{self.tokens[0][1]!r} is not expected")
        return parsed

    def take(self, *wanted: str) -> str | None:
        if self.tokens and self.tokens[0][0] != "quoted":
            token = self.tokens[0][1].lower()
            token = SPELLINGS.get(token, token)
            if token in wanted:
                del self.tokens[0]
                return token
        return None

    def need(self, *wanted: str) -> str:
        token = self.take(*wanted)
        if token is None:
            raise self.error(f"expected {' or '.join(wanted)}")
        return token

    def word(self, what: str) -> tuple[str, bool]:
        """The next name or value, and whether it was in quotes."""
        if not self.tokens or self.tokens[0][0] == "sign":
            raise self.error(f"expected {what}")
        kind, token = self.tokens.pop(0)
        return (token[1:-1].replace(token[0] * 2, token[0]), True) if kind == "quoted" else (token, False)

    def junction(self, every: bool, depth: int) -> Filter:
        parts: list[Filter] = []
        while not parts or self.take("and" if every else "or"):
            parts.append(self.one(depth) if every else self.junction(True, depth))
        return parts[0] if len(parts) == 1 else Junction(every, tuple(parts))

    def one(self, depth: int) -> Filter:
        if depth > DEEPEST:
            raise self.error(f"it nests more than {DEEPEST} deep")
        if self.take("not"):
            return self.one(depth + 1).negated()
        if self.take("("):
            inner = self.junction(False, depth + 1)
            self.need(")")
            return inner
        column = find(self.columns, self.word("a column")[0], self.option)
        op = self.need(*KERNELS, "in", "not", "is")
        if op == "is":
            test = Test(column.name, "present" if self.take("not") else "null")
            self.need("null")
            return test
        if op in KERNELS:
            return self.comparison(column, op)
        if op == "not":
            self.need("in")
        self.need("(")
        choices = [self.comparison(column, "==")]
        while self.need(",", ")") == ",":
            choices.append(self.comparison(column, "=="))
        within = Junction(False, tuple(choices))
        return within if op == "in" else within.negated()

    def comparison(self, column: Column, op: str) -> Test:
        value, quoted = self.word("a value")
        if not quoted and value in self.columns:
            raise self.error(f"two columns cannot be compared; if {value} is a value, put it in quotes")
        if not quoted and value.lower() in ("null", "none", "nan"):
            raise self.error('write "is null" or "is not null" for missing values')
        numeric = column.hive and all(map(is_number, [value, *self.keys[column.name]]))
        if column.kind == "text" and not numeric and not quoted and op not in ("==", "!=") and is_number(value):
            raise self.error(f"column {column.name!r} is text; put {value} in quotes to compare it as text")
        test = Test(column.name, op, value, numeric)
        try:
            test._holds(pa.nulls(1, column.type), op)
        except (ValueError, ArithmeticError, pa.ArrowException):
            raise self.error(f"column {column.name!r} is {column.type}, and {value!r} is not") from None
        return test


def is_number(text: Any) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", text) is not None
