"""A model's inputs, expressions, levels and bases in SQL, each as `design` computes it from Arrow."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
from numpy.polynomial import Polynomial as Powers
from sqlglot import exp

from samplegd.data.source import Chunk
from samplegd.data.values import Moment, spelling_of, value_of
from samplegd.design.expressions import Inputs
from samplegd.design.factors import Bands, Grouping, Polynomial, Spline, Value
from samplegd.formula.syntax import DATE_PARTS, Expression, columns_in, is_truth
from samplegd.model import Model
from samplegd.workflows.export import syntax as sql
from samplegd.workflows.export.syntax import Dialect, Sql, number

ALIAS = "t"  # of the table
ARITHMETIC = {"+": exp.Add, "-": exp.Sub, "*": exp.Mul}
TESTS = {"<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE, "==": exp.EQ, "!=": exp.NEQ}
FUNCTIONS = {"log": "LN", "sqrt": "SQRT", "exp": "EXP", "abs": "ABS", "**": "POWER"}
LEAST_EXPONENT = -700  # PostgreSQL raises an error where the exponential would round to zero


class Values:
    """Writes the values of one model in one dialect. A missing value is null."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self.predictor, self.dialect = model.predictor, dialect
        self.types = model.fit.get("input_types", {})  # earlier releases did not record them

    def column(self, name: str) -> Sql:
        return exp.Column(this=exp.to_identifier(name, quoted=True), table=exp.to_identifier(ALIAS))

    def number(self, name: str) -> Sql:
        """Return a column of numbers or truths as doubles."""
        type_ = self.types.get(name)
        if type_ == "bool":
            column = self.column(name)
            return sql.cast(column if self.dialect.casts_truths else sql.cast(column, "int"))
        value = sql.cast(self.column(name))
        if type_ is None and not self.dialect.casts_truths and self._may_be_truths(name):
            spelled = sql.cast(self.column(name), "text")
            words = [
                (sql.binary(exp.EQ, spelled.copy(), sql.text(w)), number(k)) for k, w in enumerate(["false", "true"])
            ]
            value = sql.case(words, sql.cast(spelled))
        return value if type_ and "int" in type_ else self.dialect("without_nan", value)

    def _may_be_truths(self, name: str) -> bool:
        dense = self.predictor.design.dense
        return name in dense and 0 <= self.predictor.means[dense.index(name)] <= 1

    def days(self, name: str) -> Sql:
        return sql.over(sql.cast(self.dialect("seconds", self.column(name))), number(86_400))

    def raw(self, leaf: Expression) -> Sql:
        """Return a column of numbers, or of dates as numbers, with its gaps as they are."""
        return self.days(leaf[1]) if leaf[0] == "date" else self.number(leaf[1])

    def is_missing(self, name: str) -> Sql:
        type_ = self.types.get(name) or ("double" if name in self._numbers else "")
        return sql.is_null(self.number(name) if type_ in ("float", "double") else self.column(name))

    @property
    def _numbers(self) -> set[str]:
        own = {name for term in self.predictor.design.terms for name, kind in term.inputs().items() if kind == "number"}
        return own | {name for name in (self.predictor.offset, self.predictor.exposure) if name}

    def any_gap(self, names: Sequence[str]) -> Sql | None:
        """Return whether a row misses any of these columns that has no fill, or None if all have one."""
        tests = [self.is_missing(name) for name in names if name not in self.predictor.input_means]
        return sql.chained(exp.Or, tests) if tests else None

    def value(self, expression: Expression) -> Sql:
        """Return an expression's value, for rows in which `any_gap` is false."""
        head, *operands = expression
        if head == "number":
            return number(operands[0])
        if head in ("column", "date"):
            fill = self.predictor.input_means.get(operands[0])
            return self.raw(expression) if fill is None else sql.call("COALESCE", self.raw(expression), number(fill))
        if head in DATE_PARTS:
            return sql.cast(self._date_part(expression))
        if head != "I" and is_truth(expression):
            return sql.case([(self._truth(expression), number(1))], number(0))
        own = [self.value(operand) for operand in operands]
        if head in ARITHMETIC:
            return sql.binary(ARITHMETIC[head], *own)
        match head:
            case "I":
                return own[0]
            case "/":
                return sql.over(*own)
            case "neg":
                return exp.Neg(this=exp.Paren(this=own[0]))
            case "log1p":
                return sql.call("LN", sql.minus(own[0], -1))
            case "clip":
                return sql.least(sql.greatest(own[0], own[1]), own[2])
            case "exp":
                own = [sql.greatest(own[0], number(LEAST_EXPONENT))]
        return sql.call(FUNCTIONS[head], *own)

    def _truth(self, expression: Expression) -> Sql:
        head, *operands = expression
        if head == "I" and is_truth(expression):
            return self._truth(operands[0])
        if head in ("&", "|"):
            return sql.binary(exp.And if head == "&" else exp.Or, *map(self._truth, operands))
        if head not in TESTS:
            return sql.binary(exp.NEQ, self.value(expression), number(0))
        if {operand[0] for operand in operands} == {"label", "text"}:
            (_, name), (_, level) = sorted(operands)
            typed = self.types.get(name, "string") not in ("string", "binary")
            subject, (literal,) = self.matched(name, [level], typed)
            return sql.binary(TESTS[head], subject, literal)
        return sql.binary(TESTS[head], *map(self.value, operands))

    def _date_part(self, expression: Expression) -> Sql:
        part, (_, name, zone) = expression
        clock = self.column(name)
        if offset := re.fullmatch(r"([-+])(\d\d):?(\d\d)|UTC|Etc/UTC|Z", zone or ""):
            clock = self.dialect("in_zone", clock, sql.text("UTC")) if self.dialect.in_zone else clock
            if offset[1]:
                minutes = int(offset[1] + "1") * (60 * int(offset[2]) + int(offset[3]))
                clock = self.dialect("later", clock, sql.bracketed(exp.Literal.number(minutes)))
        elif zone:
            clock = self.dialect("in_zone", clock, sql.text(zone))
        if name not in self.predictor.input_means:
            return self.dialect(part, clock)
        gap = Inputs(
            Chunk(pa.record_batch({name: pa.nulls(1, pa.timestamp("us", zone))}), np.zeros(1)),
            self.predictor.input_means,
        )
        return sql.call("COALESCE", self.dialect(part, clock), number(gap.value(expression, name)[0]))

    def matched(self, name: str, levels: Sequence[str], typed: bool) -> tuple[Sql, list[Sql]]:
        """Return a column, and a literal for each level that equals it in the rows of that level.

        Where the column's type is not known, a level such as 0.1 is found in a float of either width.
        """
        column, spelling = self.column(name), spelling_of(levels) if typed else "text"
        if spelling == "boolean":
            return column, [exp.Boolean(this=level.lower() == "true") for level in levels]
        if spelling == "time":
            moments = [each for each in map(value_of, levels) if isinstance(each, Moment)]
            milliseconds = sql.call("ROUND", sql.times(sql.cast(self.dialect("seconds", column)), number(1000)))
            return milliseconds, [number(round(each.instant / 1e6)) for each in moments]
        # Where the type is not known, values are compared as doubles, unless those cannot tell the levels apart.
        codes = spelling == "number" and name not in self.types and len(set(map(float, levels))) < len(levels)
        if spelling != "number" or codes:
            return sql.cast(column, "text") if typed else column, list(map(sql.text, levels))
        type_ = self.types.get(name, "")
        if "int" in type_:
            return column, [sql.bracketed(exp.Literal.number(int(Decimal(level)))) for level in levels]
        exact = [float(np.float32(level) if type_ == "float" else level) for level in levels]
        value, narrow = self.number(name), [] if type_ else [(float(np.float32(v)), v) for v in exact]
        widened = [(sql.binary(exp.EQ, value.copy(), number(a)), number(b)) for a, b in narrow if a != b]
        return sql.case(widened, value), [number(v) if np.isfinite(v) else sql.cast(sql.text(str(v))) for v in exact]

    def level_tests(self, grouping: Grouping, levels: Sequence[str | None]) -> tuple[Sql | None, list[Sql | None]]:
        """Return whether a row's level is the missing one, and whether it is each of the `levels` if it is not.

        A test is None where no row can pass it.
        """
        expression, known = grouping.expression, [level for level in levels if level is not None]
        if isinstance(grouping, Bands):
            tests = self._band_tests(grouping)
            return self.any_gap(columns_in(expression)), [tests.get(str(level)) for level in levels]
        if expression[0] in ("column", "label", "date"):
            missing: Sql | None = self.is_missing(expression[1])
            subject, literals = self.matched(expression[1], known, grouping.name in self.predictor.typed)
        else:
            missing, subject = self.any_gap(columns_in(expression)), self.value(expression)
            literals = [number(float(value_of(level))) for level in known]  # type: ignore[arg-type]
        tests = {level: sql.binary(exp.EQ, subject.copy(), each) for level, each in zip(known, literals, strict=True)}
        return missing, [None if level is None else tests[level] for level in levels]

    def _band_tests(self, bands: Bands) -> dict[str, Sql]:
        edges, tests = bands.edges or (), {}
        for k, label in enumerate(bands.labels):
            ends = [(exp.GT, edge) for edge in edges[max(k - 1, 0) : k]] + [
                (exp.LTE, edge) for edge in edges[k : k + 1]
            ]
            own = [sql.binary(kind, self.value(bands.expression), number(edge)) for kind, edge in ends]
            tests[label] = sql.chained(exp.And, own)
        return tests

    def combination(self, factors: Sequence[Value], coefficients: np.ndarray) -> Sql | None:
        """Return the sum of the coefficients times the products of one column from each factor, or None for zero."""
        if not coefficients.any():
            return None
        if not factors:
            return number(coefficients[0])
        first, rest = factors[0], factors[1:]
        if not rest:
            return self._weighted(first, coefficients)
        parts = zip(np.eye(first.width), coefficients.reshape(first.width, -1), strict=True)
        inner = ((unit, self.combination(rest, own)) for unit, own in parts)
        return sql.total(sql.times(self._weighted(first, unit), own) for unit, own in inner if own is not None)

    def _weighted(self, factor: Value, coefficients: np.ndarray) -> Sql:
        x = self.value(factor.expression)
        if isinstance(factor, Spline):
            return _spline(factor, coefficients, x)
        if isinstance(factor, Polynomial):
            return _polynomial(factor, coefficients, x)
        return x if coefficients[0] == 1 else sql.times(number(coefficients[0]), x)


def _spline(spline: Spline, coefficients: np.ndarray, x: Sql) -> Sql:
    """Return the spline as one polynomial for each piece, and a constant beyond each end."""
    pieces = spline.pieces
    slots = pieces.coefficients.shape[1]
    powers = [coefficients[k : k + slots] @ own for k, own in zip(pieces.first, pieces.coefficients, strict=True)]
    branches = [(sql.binary(exp.LT, x.copy(), number(pieces.starts[0])), number(powers[0][0]))]
    for start, end, scale, own in zip(pieces.starts, pieces.starts[1:], pieces.scales, powers, strict=False):
        piece = sql.polynomial((own * scale ** np.arange(len(own))).tolist(), sql.minus(x.copy(), start))
        branches.append((sql.binary(exp.LT, x.copy(), number(end)), piece))
    return sql.case(branches, number(powers[-1][0]))


def _polynomial(factor: Polynomial, coefficients: np.ndarray, x: Sql) -> Sql:
    """Return the orthogonal polynomials' sum in powers of the standardised value, which keeps them well scaled."""
    assert factor.centres and factor.scales
    origin, unit = factor.centres[0], factor.scales[0]
    before, last, summed = Powers([0]), Powers([1]), Powers([0])
    for coefficient, centre, earlier, scale in zip(
        coefficients, factor.centres, [0, *factor.scales], factor.scales, strict=False
    ):
        before, last = last, (Powers([origin - centre, unit]) * last - earlier * before) / scale
        summed += coefficient * last
    return sql.polynomial(summed.coef.astype(float).tolist(), sql.over(sql.minus(x, origin), number(unit)))
