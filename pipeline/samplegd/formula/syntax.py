"""What a formula is made of, and how each part is spelled."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from samplegd.errors import InputError

Expression = tuple[Any, ...]
"""A value for each row, as a tree of plain data: an operator or a function, and then its operands.

`log(a / 2)` is `("log", ("/", ("column", "a"), ("number", 2.0)))`. The leaves are `("number", value)`,
`("text", value)` and `("column", name)`. Once the data's types are known, a column that is read as levels becomes
`("label", name)`, and a date or time becomes `("date", name, zone)`.
"""

COLUMNS = ("column", "label", "date")
LEAVES = (*COLUMNS, "number", "text")
DATE_PARTS = ("year", "month", "weekday", "hour")
FUNCTIONS = {"log": 1, "log1p": 1, "sqrt": 1, "exp": 1, "abs": 1, "clip": 3, "I": 1} | dict.fromkeys(DATE_PARTS, 1)
"""The functions that give a value, each with its number of arguments."""

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
NEGATION = 6
PRECEDENCE = {"|": 1, "&": 2, **dict.fromkeys(COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5, "**": 7}
NAME = re.compile(r"[^\W\d][\w.]*")
SHOWN = 60  # characters on each side of a mistake


@dataclass(frozen=True)
class Variable:
    """One factor of a term: an expression, which a `function` such as `bs` or `cut` may expand by its `settings`."""

    expression: Expression
    function: str | None = None
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def column(self) -> str | None:
        """The column's name, if the expression is no more than a column."""
        return self.expression[1] if self.expression[0] == "column" else None

    @property
    def name(self) -> str:
        """Its one spelling. A column alone keeps its own name, without quotes."""
        if self.function is None:
            return spelled(self.expression) if self.column is None else self.column
        named = self.function not in ("cut", "poly")
        settings = [f"{key}=" * named + _literal(value) for key, value in self.settings]
        return f"{self.function}({', '.join([spelled(self.expression), *settings])})"


Terms = tuple[Any, ...]
"""The right of `~`, unexpanded: `("variable", Variable)`, `(".",)`, or `("chain", first, (operator, operand), ...)`."""


@dataclass(frozen=True)
class Grouped:
    """The rows grouped by the values of some columns: a factor whose effects are absorbed or shrunk, or clusters."""

    columns: tuple[str, ...]
    shrunk: bool = False
    sd: float | None = None  # of a shrunk factor's prior, if it is given

    @property
    def name(self) -> str:
        return ":".join(self.columns)


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `intercept` is None unless the formula itself says whether there is one."""

    text: str
    response: Expression | None
    terms: Terms
    intercept: bool | None
    places: Mapping[str, int]  # where each column is first named
    factors: tuple[Grouped, ...] = ()  # the shrunk and the absorbed ones

    @property
    def target(self) -> str | None:
        """The name of what is on the left of `~`."""
        return self.response and Variable(self.response).name  # type: ignore[return-value]

    @property
    def computed(self) -> Expression | None:
        """The response, unless it is a column as it is."""
        return self.response if self.response and self.response[0] != "column" else None


def mistake(text: str, place: int, problem: str) -> InputError:
    """Return the error for a `problem`, with a mark under that place in the formula."""
    start = max(place - SHOWN, 0)
    before, after = "..." * (start > 0) + text[start:place], text[place : place + SHOWN]
    line = "".join(c if c.isprintable() else " " for c in before + after) + "..." * (len(text) > place + SHOWN)
    return InputError(f"--formula: {problem}\n    {line}\n    {' ' * len(before)}^")


def leaves(expression: Expression) -> Iterator[Expression]:
    """Yield the columns that an expression reads. One that is malformed, as in a damaged file, is a ValueError."""
    head, *operands = expression
    if head in COLUMNS:
        yield expression
    elif head not in LEAVES:
        if len(operands) != (2 if head in PRECEDENCE else 1 if head == "neg" else FUNCTIONS.get(head)):
            raise ValueError(f"it has an expression with the unknown operator {head!r}")
        for operand in operands:
            yield from leaves(operand)


def columns_in(expression: Expression) -> list[str]:
    return list(dict.fromkeys(leaf[1] for leaf in leaves(expression)))


def is_truth(expression: Expression) -> bool:
    """Whether the expression's values are true and false."""
    return is_truth(expression[1]) if expression[0] == "I" else expression[0] in (*COMPARISONS, "&", "|")


def spelled(expression: Expression, least: int = 0) -> str:
    """Return the text that parses to `expression`, in brackets if its operator binds less tightly than `least`."""
    head, *operands = expression
    if head in COLUMNS:
        return operands[0] if NAME.fullmatch(operands[0]) else "`" + operands[0].replace("`", "``") + "`"
    if head in LEAVES:
        return _literal(operands[0])
    if head in FUNCTIONS:
        return f"{head}({', '.join(map(spelled, operands))})"
    if head == "neg":
        rank, text = NEGATION, f"-{spelled(operands[0], NEGATION)}"
    else:
        rank = PRECEDENCE[head]
        left, right = (rank + 1, NEGATION) if head == "**" else (rank + (head in COMPARISONS), rank + 1)
        text = f"{spelled(operands[0], left)} {head} {spelled(operands[1], right)}"
    return f"({text})" if rank < least else text


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value).removesuffix(".0")
