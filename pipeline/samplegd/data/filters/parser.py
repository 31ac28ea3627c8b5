"""Row filters: a small grammar that is parsed and never run as code.

filter     := all ("or" all)*          all := one ("and" one)*
one        := "not" one | "(" filter ")" | column test
test       := ("<" | "<=" | ">" | ">=" | "=" | "==" | "!=") value | ["not"] "in" "(" value, ... ")"
            | "is" ["not"] "null"

`today` and `latest` have become plain values by now: see `samplegd.data.relative`.
"""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache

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
    """Return the filters for the rows to use and for those to hold out. `keys` has the values of each hive key."""
    parts = tuple(_Parser(text, columns, "--filter", keys).parse() for text in options.filter)
    text = options.holdout_filter
    holdout = None if text is None else _Parser(text, columns, "--holdout-filter", keys).parse()
    return Junction(True, parts) if parts else None, holdout


class _Parser:
    """A recursive-descent parser of one filter, which messages call `option`."""

    def __init__(self, text: str, columns: Mapping[str, Column], option: str, keys: Mapping[str, list[str]]) -> None:
        self.text, self.columns, self.option = text, columns, option
        self.key_type = cache(lambda name: KeyType.of(keys[name]))
        self.tokens: deque[tuple[str, str]] = deque()
        at, end = 0, len(text.rstrip())
        while at < end:
            if not (found := TOKEN.match(text, at)):
                raise self.error(f"cannot read {text[at:].strip()!r}")
            self.tokens.append((str(found.lastgroup), found.group(str(found.lastgroup))))
            at = found.end()

    def error(self, problem: str) -> InputError:
        shown = self.text[:MOST_QUOTED] + "…" * (len(self.text) > MOST_QUOTED)
        return InputError(f"{self.option} {shown!r}: {problem}. A filter looks like \"age < 65 and plan = 'gold'\".")

    def parse(self) -> Filter:
        parsed = self.junction(False, 0)
        if self.tokens:
            raise self.error(f"{self.tokens[0][1]!r} is not expected")
        return parsed

    def take(self, *wanted: str) -> str | None:
        """Consume and return the next token, if it is one of the keywords or signs `wanted`."""
        token = self.tokens[0][1].lower() if self.tokens else ""  # one in quotes still has them, so it never matches
        if (token := SPELLINGS.get(token, token)) not in wanted:
            return None
        self.tokens.popleft()
        return token

    def need(self, *wanted: str) -> str:
        if (token := self.take(*wanted)) is None:
            raise self.error(f"expected {' or '.join(wanted)}")
        return token

    def word(self, what: str) -> Literal:
        """Consume and return the next name or value."""
        if not self.tokens or self.tokens[0][0] == "sign":
            raise self.error(f"expected {what}")
        kind, token = self.tokens.popleft()
        return Literal(token[1:-1].replace(token[0] * 2, token[0]) if kind == "quoted" else token, kind == "quoted")

    def junction(self, every: bool, depth: int) -> Filter:
        """Parse the rule `all` if `every`, and else the rule `filter`."""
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
        column = find(self.columns, self.word("a column").text, self.option)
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
        try:
            if column.hive:
                return key_test(column.name, self.key_type(column.name), op, literals)
            return stored_test(column, op, literals)
        except ValueError as error:
            raise self.error(str(error)) from None
