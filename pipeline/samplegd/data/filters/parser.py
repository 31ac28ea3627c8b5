"""Row filters: a small grammar that is parsed and never run as code.

filter     := all ("or" all)*          all := one ("and" one)*
one        := "not" one | "(" filter ")" | column test
test       := ("<" | "<=" | ">" | ">=" | "=" | "==" | "!=") value | ["not"] "in" "(" value, ... ")"
            | "is" ["not"] "null"
"""

import re
from collections import deque
from collections.abc import Mapping, Sequence

from samplegd.data.filters.conditions import ORDERINGS, Filter, Junction
from samplegd.data.filters.literals import KeyType, Literal, key_test, stored_test
from samplegd.data.schema import Column, find
from samplegd.errors import InputError
from samplegd.options import SourceOptions

TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`)"""
    r"""|(?P<sign><=|>=|==|!=|<>|[<>=()\[\],&|])|(?P<word>[^\s<>=!()\[\],&|'"`]+))"""
)
SPELLINGS = {"=": "==", "<>": "!=", "&": "and", "|": "or", "[": "(", "]": ")"}
DEEPEST = 50
MOST_QUOTED = 200  # characters of a filter, in a message


def parse_filters(
    options: SourceOptions, columns: Mapping[str, Column], keys: Mapping[str, list[str]]
) -> tuple[Filter | None, Filter | None]:
    """The rows to keep, and the rows to hold out."""
    parts = tuple(parse(text, columns, "--filter", keys) for text in options.filter)
    held = options.holdout_filter
    return (
        Junction(True, parts) if parts else None,
        None if held is None else parse(held, columns, "--holdout-filter", keys),
    )


def parse(text: str, columns: Mapping[str, Column], option: str, keys: Mapping[str, list[str]]) -> Filter:
    """`keys` holds the values of each hive key, which tell its type."""
    return _Parser(text, columns, option, keys).whole()


class _Parser:
    def __init__(self, text: str, columns: Mapping[str, Column], option: str, keys: Mapping[str, list[str]]) -> None:
        self.text, self.columns, self.option, self.keys = text, columns, option, keys
        self.key_types: dict[str, KeyType] = {}
        self.tokens: deque[tuple[str, str]] = deque()
        at, end = 0, len(text.rstrip())
        while at < end:
            found = TOKEN.match(text, at)
            if not found:
                raise self.error(f"cannot read {text[at:].strip()!r}")
            self.tokens.append((str(found.lastgroup), found.group(str(found.lastgroup))))
            at = found.end()

    def error(self, problem: str) -> InputError:
        shown = self.text[:MOST_QUOTED] + "…" * (len(self.text) > MOST_QUOTED)
        return InputError(f"{self.option} {shown!r}: {problem}. A filter looks like \"age < 65 and plan = 'gold'\".")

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
                self.tokens.popleft()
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
        kind, token = self.tokens.popleft()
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
        op = self.need(*ORDERINGS, "==", "!=", "in", "not", "is")
        if op == "is":
            op = "present" if self.take("not") else "null"
            self.need("null")
            return self.test(column, op, [])
        if op in ORDERINGS:
            return self.test(column, op, [self.literal()])
        if op == "not":
            self.need("in")
        within = self.test(column, "in", [self.literal()] if op in ("==", "!=") else self.literals())
        return within if op in ("==", "in") else within.negated()

    def literals(self) -> list[Literal]:
        self.need("(")
        literals = [self.literal()]
        while self.need(",", ")") == ",":
            literals.append(self.literal())
        return literals

    def literal(self) -> Literal:
        value, quoted = self.word("a value")
        if not quoted and value in self.columns:
            raise self.error(f"two columns cannot be compared; if {value} is a value, put it in quotes")
        if not quoted and value.lower() in ("null", "none", "nan"):
            raise self.error('write "is null" or "is not null" for missing values')
        return Literal(value, quoted)

    def test(self, column: Column, op: str, literals: Sequence[Literal]) -> Filter:
        name = column.name
        if column.hive and name not in self.key_types:
            self.key_types[name] = KeyType.of(self.keys[name])
        try:
            return (
                key_test(name, self.key_types[name], op, literals) if column.hive else stored_test(column, op, literals)
            )
        except ValueError as error:
            raise self.error(str(error)) from None
