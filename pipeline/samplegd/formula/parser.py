"""Read a formula's text by recursive descent.

formula  := [variable] "~" sum ["|" factor ("+" factor)*]
sum      := ["-"] term (("+" | "-") term)*
term     := product | "shrink(" factor ["," "sd=" number] ")"      factor := column (":" column)*
product  := crossed ("*" crossed)*      crossed := atom (":" atom)*
atom     := "(" sum ")" | "." | variable
variable := column | function "(" value, ... ")" | basis "(" value ("," [name "="] literal)* ")"
value    := arithmetic and comparisons of columns, functions, numbers and text, with R's precedence
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from samplegd.errors import InputError, nearest
from samplegd.formula import bases
from samplegd.formula.syntax import (
    COMPARISONS,
    FUNCTIONS,
    LEAVES,
    NAME,
    NEGATION,
    PRECEDENCE,
    Expression,
    Formula,
    Grouped,
    Terms,
    Variable,
    columns_in,
    mistake,
)

LONGEST, DEEPEST = 50_000, 40
TOKEN = re.compile(
    r"(?P<date>(?:19|20)[0-9]{2}-[01][0-9]-[0-3][0-9](?![\w.]))"  # as in a filter, and never a subtraction
    rf"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{NAME.pattern})"
    r"""|(?P<quoted>`(?:[^`]|``)*`)|(?P<text>'(?:[^']|'')*'|"(?:[^"]|"")*")"""
    r"|(?P<sign>\*\*|[<>=!]=|[-+*/^:~|&<>=.,()\[\]])|\s+"
)
TOO_DEEP = f"this is nested more than {DEEPEST} deep."
ARITHMETIC = "Arithmetic and comparisons go inside I(...), as in I(a / b) or I(x ** 2)."
SHRINK = "shrink is a term of its own, added with +, as in y ~ x + shrink(zip) + shrink(store:week, sd=0.3)."
ADVICE = {
    **dict.fromkeys(["/", "**", "&", *COMPARISONS], ARITHMETIC),
    "|": "One | comes after all the terms, as in y ~ x | worker + firm.",
    "=": "To compare, write ==.",
}
OTHER_FUNCTIONS = {
    "offset": "For offset(log(x)) use --exposure x, and for offset(x) use --offset x.",
    "i": "For an event study, write treated:C(period, base=-1).",
    "factor": "Write C(x) for a category.",
    "s": "Write bs(x, df=6) or ns(x, df=6) for a spline.",
}


class Token(NamedTuple):
    """A word of the formula. The `kind` of a sign is the sign itself."""

    kind: str
    value: Any
    place: int


@lru_cache(maxsize=16)
def parse(text: str) -> Formula:
    """Return the formula that `text` spells, or raise an `InputError` that points at its first mistake."""
    if len(text) > LONGEST:
        raise InputError(f"--formula has {len(text):,} characters, and the limit is {LONGEST:,}. Write . for the rest.")
    return _Parser(text).formula()


def _tokens(text: str) -> Iterator[Token]:
    place = 0
    while place < len(text):
        if not (found := TOKEN.match(text, place)):
            problem = (
                "is never closed." if text[place] in "`'\"" else "is not expected. Put an odd name in `backticks`."
            )
            raise mistake(text, place, f"{text[place]!r} {problem}")
        kind, word = found.lastgroup, found[0]
        if kind == "number" and not math.isfinite(float(word)):
            raise mistake(text, place, "this number is too large.")
        if kind == "sign":
            yield Token("**" if word == "^" else word, word, place)
        elif kind in ("quoted", "text"):
            yield Token(kind, word[1:-1].replace(2 * word[0], word[0]), place)
        elif kind == "date":
            yield Token("text", word, place)
        elif kind:
            yield Token(kind, float(word) if kind == "number" else word, place)
        place = found.end()
    yield from [Token("end", None, len(text.rstrip()))] * 2


class _Parser:
    """The state of one parse. Each rule of the grammar is a method."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.at, self.depth = text, list(_tokens(text)), 0, 0
        self.places: dict[str, int] = {}
        self.intercept: bool | None = None
        self.factors: list[Grouped] = []

    @property
    def token(self) -> Token:
        return self.tokens[self.at]

    @property
    def calling(self) -> str | None:
        """The name of the function whose call starts here."""
        return self.token.value if (self.token.kind, self.tokens[self.at + 1].kind) == ("name", "(") else None

    def take(self, *kinds: str) -> Token | None:
        if (token := self.token).kind not in kinds:
            return None
        self.at += 1
        return token

    def need(self, kind: str, wanted: str = "") -> Token:
        if not (token := self.take(kind)):
            raise self.unexpected(wanted or repr(kind))
        return token

    def error(self, token: Token, problem: str) -> InputError:
        return mistake(self.text, token.place, problem)

    def unexpected(self, wanted: str) -> InputError:
        token = self.token
        found = "the formula ends" if token.kind == "end" else f"found {str(token.value)[:40].removesuffix('.0')!r}"
        return self.error(token, f"expected {wanted}, but {found}. {ADVICE.get(token.kind, '')}".strip())

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > DEEPEST:
            raise self.error(self.token, TOO_DEEP)
        yield
        self.depth -= 1

    def formula(self) -> Formula:
        first, response = self.token, None
        if not any(token.kind == "~" for token in self.tokens):
            raise self.error(first, 'there is no ~. A formula looks like "y ~ x + log(z)".')
        if first.kind != "~":
            if (left := self.variable()).function:
                raise self.error(first, f"{left.function} cannot be on the left of ~.")
            response = left.expression
        self.need("~")
        terms = self.sum()
        separator = "|"
        while self.take(separator):
            self.factors.append(Grouped(self.factor()))
            separator = "+"
        self.need("end", "'+' or another operator" if separator == "|" else "'+' or ':'")
        return Formula(self.text, response, terms, self.intercept, self.places, tuple(self.factors))

    def factor(self) -> tuple[str, ...]:
        columns: list[str] = []
        while not columns or self.take(":"):
            if self.calling or self.token.kind not in ("name", "quoted"):
                raise self.error(self.token, "an absorbed or shrunk factor is a column, or several joined by a colon.")
            columns.append(self.operand()[1])
        if self.token.kind == "**":
            raise self.error(self.token, "join the columns of a factor with a colon, as in firm:year.")
        return tuple(columns)

    def shrink(self) -> Grouped:
        self.at += 2
        columns, sd = self.factor(), None
        if self.take(","):
            if (self.token.value, self.tokens[self.at + 1].kind) == ("sd", "="):
                self.at += 2
            token, sd = self.token, self.number("sd=, and a number")
            if not 1e-100 < sd < 1e100:
                raise self.error(token, "sd must be above 0, and between 1e-100 and 1e100.")
        self.need(")", "',' or ')'")
        if self.token.kind in (":", "*"):
            raise self.error(self.token, SHRINK)
        return Grouped(columns, True, sd)

    def sum(self) -> Terms:
        """Only the outermost sum may add or remove the intercept, which R writes as 1, or its absence as 0."""
        steps, sign = [], self.take("+", "-") or Token("+", "+", 0)
        while True:
            if self.token.kind == "number" and self.token.value in (0, 1) and not self.depth:
                self.intercept = bool(self.need("number").value) == (sign.kind == "+")
            elif self.calling == "shrink" and sign.kind == "+" and not self.depth:
                self.factors.append(self.shrink())
            else:
                steps.append((sign.kind, self.chain("*", lambda: self.chain(":", self.atom))))
            if not (following := self.take("+", "-")):
                return ("chain", ("chain",), *steps)
            sign = following

    def chain(self, operator: str, operand: Callable[[], Terms]) -> Terms:
        first, steps = operand(), []
        while self.take(operator):
            steps.append((operator, operand()))
        return ("chain", first, *steps) if steps else first

    def atom(self) -> Terms:
        if self.take("."):
            return (".",)
        if not self.take("("):
            return "variable", self.variable()
        with self.nested():
            inner = self.sum()
        self.need(")")
        return inner

    def variable(self) -> Variable:
        first = self.token
        if first.kind not in ("name", "quoted"):
            raise self.unexpected("a column or a function" + " (a name goes in `backticks`)" * (first.kind == "text"))
        variable = self.basis() if self.calling in bases.SETTINGS else Variable(self.operand())
        if problem := _problem_in(variable.expression, 0):
            raise self.error(first, problem)
        if not columns_in(variable.expression):
            raise self.error(first, "this reads no column, so it is the same in every row.")
        return variable

    def basis(self) -> Variable:
        function, given = self.need("name"), dict[str, Any]()
        known = bases.SETTINGS[function.value]
        self.need("(")
        expression = self.value()
        while self.take(","):
            token, name = self.token, known[0]
            if (token.kind, self.tokens[self.at + 1].kind) == ("name", "="):
                name, self.at = token.value, self.at + 2
            if name not in known:
                raise self.error(token, f"{function.value} has no setting {name!r:.40}. {nearest(name[:40], known)}")
            if name in given:
                raise self.error(token, f"{name} is given twice.")
            given[name] = self.literal()
        self.need(")", "',' or ')'")
        try:
            return Variable(expression, function.value, bases.checked(function.value, given))
        except ValueError as error:
            raise self.error(function, str(error)) from None

    def literal(self) -> Any:
        if text := self.take("text"):
            return text.value
        if not self.take("["):
            return self.number("a number, 'text' or [a, list]")
        numbers = [self.number("a number")]
        while self.take(","):
            numbers.append(self.number("a number"))
        self.need("]", "',' or ']'")
        return tuple(numbers)

    def number(self, wanted: str) -> float:
        return (-1 if self.take("-") else 1) * self.need("number", wanted).value + 0.0

    def value(self, least: int = 0) -> Expression:
        """Read operators that bind at least as tightly as `least`. This is precedence climbing."""
        with self.nested():
            left = ("neg", self.value(NEGATION)) if self.take("-") else self.operand()
            while (rank := PRECEDENCE.get(operator := self.token.kind, -1)) >= least:
                self.at += 1
                left = operator, left, self.value(NEGATION if operator == "**" else rank + 1)
                if operator in COMPARISONS and self.token.kind in COMPARISONS:
                    raise self.error(self.token, "join two comparisons with &, as in 1 < x & x < 5.")
        return left

    def operand(self) -> Expression:
        if self.calling:
            return self.call()
        if token := self.take("name", "quoted"):
            self.places.setdefault(token.value, token.place)
            return "column", token.value
        if token := self.take("number", "text"):
            return token.kind, token.value
        self.need("(", "a column, a number or a function")
        inner = self.value()
        self.need(")")
        return inner

    def call(self) -> Expression:
        token = self.need("name")
        if (name := token.value) in bases.SETTINGS:
            raise self.error(token, f"{name} makes a term of its own, so it cannot be inside another function.")
        if name == "shrink":
            raise self.error(token, SHRINK)
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, *bases.SETTINGS]
            advice = OTHER_FUNCTIONS.get(name) or nearest(name.rpartition(".")[2][:40], known)
            raise self.error(token, f"there is no function {name!r:.40}. {advice}")
        self.need("(")
        arguments = [self.value()]
        while self.take(","):
            arguments.append(self.value())
        self.need(")", "',' or ')'")
        if len(arguments) != FUNCTIONS[name]:
            raise self.error(token, f"write {'clip(x, low, high)' if name == 'clip' else f'{name}(x)'}.")
        return name, *arguments


def _problem_in(expression: Expression, depth: int) -> str | None:
    """Return what is wrong with an expression whatever the data. A long chain of operators nests, too."""
    head, *operands = expression
    if depth > 5 * DEEPEST:
        return f"this has more than {5 * DEEPEST} operators in a row."
    if head == "text":
        example = "I(region == 'north') or I(day >= 2026-05-25)"
        return f"text or a date can only be compared with a column, as in {example}. A name goes in `backticks`."
    if head in LEAVES or (head in COMPARISONS and {operand[0] for operand in operands} == {"column", "text"}):
        return None
    for operand in operands:
        if problem := _problem_in(operand, depth + 1):
            return problem
    return None
