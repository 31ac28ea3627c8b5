"""Pieces of SQL as sqlglot's trees, and the few things that each database says in its own way.

Names and text enter a tree only as identifiers and literals, so sqlglot quotes them. Nodes are never shared: each
function here takes over the nodes that it is given.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import sqlglot
from sqlglot import exp

from samplegd.errors import InputError

Sql = exp.Expr
RUN = 40  # operands in one pair of brackets; databases limit the depth of an expression


@dataclass(frozen=True)
class Dialect:
    """Templates in a database's own words. In them, `x` stands for a value and `y` for a second one."""

    name: str
    seconds: str  # since 1970
    in_zone: str | None  # the clock of the zone y
    later: str = "x + y * INTERVAL '1 minute'"
    year: str = "EXTRACT(YEAR FROM x)"
    month: str = "EXTRACT(MONTH FROM x)"
    weekday: str = "EXTRACT(ISODOW FROM x)"  # Monday is 1
    hour: str = "EXTRACT(HOUR FROM CAST(x AS TIMESTAMP))"
    without_nan: str = "NULLIF(x, CAST('NaN' AS DOUBLE))"
    casts_truths: bool = True  # to doubles

    def __call__(self, template: str, x: Sql, y: Sql | None = None) -> Sql:
        """Return the template of this name, filled in."""
        if (text := getattr(self, template)) is None:
            raise InputError(f"--dialect {self.name} knows no time zones, which this model's dates need.")
        values = {"x": x, "y": y}
        filled = _parsed(text, self.name).transform(
            lambda node: values[node.name].copy() if isinstance(node, exp.Column) and node.name in values else node  # type: ignore[union-attr]
        )
        return bracketed(filled)


DIALECTS = {
    each.name: each
    for each in (
        Dialect("duckdb", "EPOCH(x)", "TIMEZONE(y, x)"),
        Dialect("postgres", "EXTRACT(EPOCH FROM x)", "TIMEZONE(y, x)", casts_truths=False),
        Dialect(
            "sqlite",
            "ROUND((JULIANDAY(x) - 2440587.5) * 86400000) / 1000",
            None,
            "DATETIME(x, y || ' minutes')",
            "CAST(STRFTIME('%Y', x) AS INTEGER)",
            "CAST(STRFTIME('%m', x) AS INTEGER)",
            "(CAST(STRFTIME('%w', x) AS INTEGER) + 6) % 7 + 1",
            "CAST(STRFTIME('%H', x) AS INTEGER)",
            "x",  # it stores NaN as null
        ),
        Dialect(
            "spark",
            "UNIX_MICROS(CAST(x AS TIMESTAMP)) / 1e6",
            "FROM_UTC_TIMESTAMP(x, y)",
            "x + MAKE_DT_INTERVAL(0, 0, y)",
            weekday="EXTRACT(DAYOFWEEK_ISO FROM x)",
        ),
        Dialect(
            "bigquery",
            "UNIX_MICROS(CAST(x AS TIMESTAMP)) / 1e6",
            "DATETIME(x, y)",
            "DATETIME_ADD(x, INTERVAL y MINUTE)",
            weekday="MOD(EXTRACT(DAYOFWEEK FROM x) + 5, 7) + 1",
            hour="EXTRACT(HOUR FROM CAST(x AS DATETIME))",
            without_nan="IF(IS_NAN(x), NULL, x)",
            casts_truths=False,
        ),
        Dialect(
            "snowflake",
            "DATE_PART(EPOCH_MICROSECOND, x) / 1e6",
            "CONVERT_TIMEZONE(y, x)",
            "DATEADD(MINUTE, y, x)",
            weekday="DAYOFWEEKISO(x)",
            casts_truths=False,
        ),
    )
}


@cache
def _parsed(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template, dialect)


def table_named(name: str, dialect: str) -> exp.Table:
    """Return the table `name`, `schema.name` or `catalog.schema.name`. A part is quoted unless it is a plain word."""
    part = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`]+'
    if not re.fullmatch(rf"(?:{part})(?:\.(?:{part})){{0,2}}", name):
        raise InputError(f"--table {name!r} is not a table's name, such as policies or warehouse.policies.")
    keywords = sqlglot.Dialect.get_or_raise(dialect).tokenizer_class.KEYWORDS
    parts = [
        exp.to_identifier(text[1:-1].replace(text[0] * 2, text[0]), quoted=True)
        if text[0] in '"`'
        else exp.to_identifier(text, quoted=not re.fullmatch(r"[A-Za-z_]\w*", text, re.A) or text.upper() in keywords)
        for text in re.findall(part, name)
    ]
    return exp.Table(**dict(zip(("this", "db", "catalog"), reversed(parts), strict=False)))


def number(value: float) -> Sql:
    """Return a double with all its digits. Without an exponent, most databases would take it for a decimal."""
    digits = repr(float(value)).removesuffix(".0")
    return exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)


def text(value: str) -> Sql:
    return exp.Literal.string(value)


def cast(value: Sql, type_: str = "double") -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build(type_))


def call(function: str, *arguments: Sql) -> Sql:
    """Return a call of a function that every dialect has under this name."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def bracketed(value: Sql) -> Sql:
    return exp.Paren(this=value) if isinstance(value, exp.Binary | exp.Not | exp.Neg | exp.Predicate) else value


def binary(kind: type[Sql], left: Sql, right: Sql) -> Sql:
    return kind(this=bracketed(left), expression=bracketed(right))


def times(left: Sql, right: Sql) -> Sql:
    return binary(exp.Mul, left, right)


def over(left: Sql, right: Sql) -> Sql:
    return exp.Div(this=bracketed(left), expression=bracketed(right), typed=True)


def minus(left: Sql, value: float) -> Sql:
    return binary(exp.Sub if value > 0 else exp.Add, left, number(abs(value))) if value else left


def chained(kind: type[Sql], operands: Sequence[Sql]) -> Sql:
    """Return the operands joined by an associative operator, in bracketed runs if they are many."""
    if len(operands) > RUN:
        return chained(
            kind, [exp.Paren(this=chained(kind, operands[i : i + RUN])) for i in range(0, len(operands), RUN)]
        )
    own = [each if isinstance(each, exp.Mul | exp.Div | exp.Is) else bracketed(each) for each in operands]
    return reduce(lambda left, right: kind(this=left, expression=right), own)


def total(operands: Iterable[Sql | None]) -> Sql | None:
    """Return the sum. None stands for zero, here and among the operands."""
    present = [each for each in operands if each is not None]
    return (chained(exp.Add, present) if len(present) > 1 else present[0]) if present else None


def or_zero(value: Sql | None) -> Sql:
    return number(0) if value is None else value


def is_null(value: Sql) -> Sql:
    return exp.Is(this=bracketed(value), expression=exp.Null())


def case(branches: Sequence[tuple[Sql, Sql]], default: Sql) -> Sql:
    """Return the value of the first branch whose condition holds."""
    return (
        exp.Case(ifs=[exp.If(this=test, true=value) for test, value in branches], default=default)
        if branches
        else default
    )


def greatest(*values: Sql) -> Sql:
    """Return the greatest of values that are not null. sqlglot's own node would repeat them, to allow for nulls."""
    return call("GREATEST", *values)


def least(*values: Sql) -> Sql:
    return call("LEAST", *values)


def in_own_words(tree: Sql, dialect: str) -> Sql:
    """Rename, in place, the functions of `greatest` and `least` for the one database that calls them otherwise."""
    for node in tree.find_all(exp.Anonymous) if dialect == "sqlite" else ():
        node.set("this", {"GREATEST": "MAX", "LEAST": "MIN"}.get(node.name, node.name))
    return tree


def polynomial(coefficients: Sequence[float], x: Sql) -> Sql:
    """Return the polynomial by Horner's rule. Its coefficients go from the constant up."""
    result = number(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = minus(times(result, x.copy()), -coefficient)
    return result
