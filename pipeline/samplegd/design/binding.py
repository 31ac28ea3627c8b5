"""From a formula's variables and the data's columns to terms. The columns' types say what has levels."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from samplegd.data.schema import Column, as_numbers, conform
from samplegd.data.source import Source
from samplegd.data.values import Moment, value_of
from samplegd.design.design import Design
from samplegd.design.factors import Bands, Factor, Grouping, Polynomial, Spline, Value
from samplegd.design.product import Product
from samplegd.design.terms import Category, Date, Number, Term, column_term
from samplegd.errors import InputError, nearest
from samplegd.formula import bases
from samplegd.formula.algebra import expand, variables
from samplegd.formula.parser import parse
from samplegd.formula.syntax import (
    DATE_PARTS,
    LEAVES,
    Expression,
    Formula,
    Variable,
    is_truth,
    mistake,
    spelled,
)
from samplegd.options import ColumnOptions


class Binder:
    """Binds one formula to the `columns` of some data. The `categorical` ones have levels, whatever their type."""

    def __init__(self, formula: Formula, columns: Mapping[str, Column], categorical: Collection[str] = ()) -> None:
        self.formula, self.columns, self.categorical = formula, columns, categorical
        self.written = [variable for variable in variables(formula.terms) if variable]
        for name, place in formula.places.items():
            if name not in columns:
                raise mistake(formula.text, place, f"there is no column {name!r:.80}. {nearest(name[:80], columns)}")

    def design(self, dot: Sequence[str]) -> Design:
        """Return the design, in which the dot stands for these columns.

        It skips one that a term of its own spans already: a category, a spline or a polynomial of it.
        """
        spanned = {each.column for each in self.written if each.function in ("C", "bs", "ns", "poly")}
        terms = expand(self.formula, [name for name in dot if name not in spanned])
        used = dict.fromkeys(variable for term in terms for variable in term)
        if (target := Variable(self.formula.response or ())) in used:
            raise self._error(target.expression, f"{target.name!r} is on both sides of ~.")
        numbers = {v.column for v in used if v.column is not None and not (v.function or self._has_levels(v.column))}
        factors = {variable: self._factor(variable, numbers) for variable in used}
        factors = dict(zip(factors, _with_one_base(list(factors.values())), strict=True))
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(each.name for each in factors.values()))}
        products = (sorted({factors[each] for each in term}, key=lambda factor: ranks[factor.name]) for term in terms)
        design = Design(tuple(dict.fromkeys(map(_term, products))))
        names = Counter([*design.dense, *design.coded, *(n for term in design.products for n in term.valued_names())])
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"--formula: two terms would be named {twice[0]!r}. Rename the column of that name.")
        return design

    def expression(self, expression: Expression, times: bool = False) -> Expression:
        """Return the expression with each column marked as a number, a date or a label. `times` must be dates."""
        head, *operands = expression
        if head == "column":
            return self._number(self._column(operands[0]), times)
        if head in LEAVES:
            return expression
        if head in DATE_PARTS and operands[0][0] != "column":
            raise self._error(expression, f"{head} takes a column of dates or times, as it is.")
        if any(operand[0] == "text" for operand in operands):
            return self._compared(head, *operands)
        return head, *(self.expression(operand, head in DATE_PARTS) for operand in operands)

    def _error(self, expression: Expression, problem: str) -> InputError:
        while expression[0] not in LEAVES:
            expression = expression[1]
        return mistake(self.formula.text, self.formula.places.get(expression[1], 0), problem)

    def _column(self, name: str) -> Column:
        column = self.columns[name]
        if column.conflict:
            raise InputError(column.conflict)
        if column.kind == "other":
            raise self._error(("column", name), f"column {name!r} is {column.type}, which cannot be a feature.")
        return column

    def _has_levels(self, name: str) -> bool:
        return isinstance(column_term(self._column(name), name in self.categorical), Category)

    def _number(self, column: Column, times: bool) -> Expression:
        if _has_times(column) or (column.hive and times):
            return "date", column.name, getattr(column.type, "tz", None)
        if times or not (column.kind in ("number", "boolean", "null") or column.hive):
            need = "dates or times" if times else "numbers"
            raise self._error(
                ("column", column.name), f"column {column.name!r} is {column.type}, but {need} are needed."
            )
        return "column", column.name

    def _compared(self, operator: str, *operands: Expression) -> Expression:
        """Return the comparison of a column with text, which for a column of dates or times must spell one."""
        (_, name), (_, text) = sorted(operands)
        column, leaf = self._column(name), ("column", name)
        equality = operator in ("==", "!=")
        if column.kind == "text" and equality:
            marked: dict[str, Expression] = {"column": ("label", name), "text": ("text", text)}
        elif not _has_times(column):
            how = "can only equal text, or differ from it" if column.kind == "text" else "cannot be compared with text"
            raise self._error(leaf, f"column {name!r} is {column.type}, so it {how}.")
        elif isinstance(moment := value_of(text), Moment):
            marked = {"column": self._number(column, True), "text": ("number", _days(moment, column))}
        else:
            raise self._error(leaf, f"column {name!r} holds dates, but {text!r:.40} is not one, such as 2026-05-25.")
        return operator, *(marked[operand[0]] for operand in operands)

    def _factor(self, variable: Variable, numbers: Collection[str]) -> Factor:
        """`C(x)` is named as its column is, unless that is among the formula's plain `numbers`."""
        name, function, column, settings = variable.name, variable.function, variable.column, dict(variable.settings)
        base = spelled(("number", base)) if isinstance(base := settings.get("base"), float) else base
        if column is not None and (function == "C" or (function is None and self._has_levels(column))):
            name = replace(variable, settings=()).name if column in numbers else column
            return Grouping(name, ("label", self._column(column).name), base)
        expression = self.expression(variable.expression)
        if function in ("C", None) and expression[0] in DATE_PARTS:
            return Grouping(spelled(expression), expression, base)
        if function == "C":
            return Grouping(replace(variable, settings=()).name, expression, base)
        if function == "cut":
            edges = settings["edges"]
            return Bands(name, expression, **{"edges" if isinstance(edges, tuple) else "count": edges})
        if function == "poly":
            return Polynomial(name, expression, settings["degree"])
        if function is None:
            return Value(name, expression)
        df, degree = bases.width(variable), settings.get("degree", bases.CUBIC)
        knots = settings.get("knots", () if df == bases.least_df(function, settings) else None)
        return Spline(name, expression, function == "ns", degree, df, knots, settings.get("bounds"))


def _has_times(column: Column) -> bool:
    return column.kind == "time" or (column.hive and "date" in (column.aside or ""))


def _days(moment: Moment, column: Column) -> float:
    """Return a time as the column's own become numbers. One without a zone is on the column's clock, as in a filter."""
    zone = getattr(column.type, "tz", None)
    ticks, own = (moment.instant, zone) if moment.zoned and zone else (moment.clock, None)
    times = pa.array([ticks // 1000], pa.timestamp("us", own))
    return float(as_numbers(conform(times, pa.timestamp("us", zone)))[0])


def _with_one_base(factors: list[Factor]) -> list[Factor]:
    """Give each mention of a grouping the reference level that any of them names."""
    chosen: dict[str, Factor] = {}
    for factor in sorted(factors, key=lambda factor: getattr(factor, "base", None) is None):
        first = chosen.setdefault(factor.name, factor)
        if first.expression != factor.expression:
            raise InputError(f"--formula: two terms would be named {factor.name!r}. Rename the column of that name.")
        if isinstance(factor, Grouping) and factor.base not in (None, getattr(first, "base", None)):
            raise InputError(f"--formula: {factor.name!r} is given two reference levels.")
    return [chosen[factor.name] for factor in factors]


def _term(factors: Sequence[Factor]) -> Term:
    """Return the product of these factors. A column alone is the plain term that it is without a formula."""
    first, (kind, column, *_) = factors[0], factors[0].expression
    if len(factors) == 1 and first.name == column and kind in ("label", "column", "date"):
        if isinstance(first, Grouping):
            return Category(column, first.base)
        return Date(column) if kind == "date" else Number(column)
    return Product(":".join(factor.name for factor in factors), tuple(factors))


def response_of(options: ColumnOptions, columns: Mapping[str, Column]) -> Expression | None:
    """Return the expression on the left of the formula, if the target is more than a column."""
    formula = parse(options.formula) if options.formula else None
    return Binder(formula, columns).expression(formula.computed) if formula and formula.computed else None


def with_response(source: Source, options: ColumnOptions) -> Source:
    """Return the source with a computed target among its columns. It has a type, but no file can be asked for it."""
    if not (response := response_of(options, source.columns)):
        return source
    name = str(options.target)
    if name in source.columns:
        raise InputError(f"--formula: the data has a column named {name!r}. To use that, write it in `backticks`.")
    type_ = pa.bool_() if is_truth(response) else pa.float64()
    column = Column(name, type_, conflict=f"{name!r} is the formula's target, and not a column of the data.")
    return replace(source, columns={**source.columns, name: column})
