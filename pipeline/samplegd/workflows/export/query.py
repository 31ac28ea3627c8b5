"""A model as one SELECT, which gives the table's columns and what `predict` would."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import special
from sqlglot import exp

from samplegd.design.lookup import UNSEEN, TermTable, gap_places, term_tables
from samplegd.formula.syntax import columns_in
from samplegd.model import Model
from samplegd.workflows.export import syntax as sql
from samplegd.workflows.export.joins import joined
from samplegd.workflows.export.syntax import DIALECTS, Sql, number
from samplegd.workflows.export.values import ALIAS, LEAST_EXPONENT, Values

TAIL_DEGREE = 18  # of the polynomial that gives the normal distribution to 11 digits


def query(model: Model, dialect: str, table: str) -> str:
    """Return the text of the query. A multinomial's has each class's probability too."""
    source = sql.table_named(table, dialect)
    source.set("alias", exp.TableAlias(this=exp.to_identifier(ALIAS)))
    writer = _Writer(model, dialect)
    columns = [
        exp.Alias(this=value, alias=exp.to_identifier(name, quoted=name != "prediction"))
        for name, value in writer.outputs()
    ]
    star = exp.Column(this=exp.Star(), table=exp.to_identifier(ALIAS))
    select = exp.Select(expressions=[star, *columns]).from_(source, copy=False)
    select.set("joins", [each.join for each in writer.factors])
    # Pretty printing indents the lines within a name or a level, which would change it, and is slow for many.
    pretty = sum(len(each.values) for each in model.predictor.effects) < 1000 and not any(
        "\n" in node.name for node in select.find_all(exp.Identifier, exp.Literal)
    )
    return sql.in_own_words(select, dialect).sql(dialect, copy=False, pretty=pretty, max_text_width=120) + "\n"


class _Writer:
    """Writes one model's linear predictors and means."""

    def __init__(self, model: Model, dialect: str) -> None:
        self.model, self.predictor, self.values = model, model.predictor, Values(model, DIALECTS[dialect])
        self.tables, self.gaps = term_tables(model.predictor), gap_places(model.predictor)
        self.factors = [joined(self.values, each, f"e{k}") for k, each in enumerate(model.predictor.effects, 1)]

    def outputs(self) -> Iterator[tuple[str, Sql]]:
        theta = self.predictor.theta
        if len(theta) == 1:
            yield "prediction", self._unless_incomplete(self._mean(self._linear(theta[0])))
            return
        shares = []
        for k, own in enumerate(theta):
            odds = (_exponential(self._linear(other - own)) for j, other in enumerate(theta) if j != k)
            shares.append(sql.over(number(1), sql.chained(exp.Add, [number(1), *odds])))
        yield "prediction", self._unless_incomplete(sql.greatest(*(share.copy() for share in shares)))
        for label, share in zip(self.model.classes, shares, strict=True):
            yield f"probability_{label}", self._unless_incomplete(share)

    def _unless_incomplete(self, value: Sql) -> Sql:
        """Return null for the rows that `predict` leaves without a prediction, or refuses for a missing value."""
        predictor = self.predictor
        needed = [
            *((*predictor.design.inputs, *predictor.effect_inputs) if predictor.missing != "fill" else ()),
            predictor.offset,
            predictor.exposure,
        ]
        tests = [self.values.is_missing(name) for name in needed if name]
        return sql.case([(sql.chained(exp.Or, tests), exp.Null())], value) if tests else value

    def _mean(self, eta: Sql) -> Sql:
        link, name = self.model.family.link, self.predictor.exposure
        if not name:
            return _inverse_link(link, eta)
        exposure = self.values.number(name)
        if link == "log":
            return sql.times(exposure, _exponential(eta))
        idle = sql.binary(exp.EQ, exposure.copy(), number(0))
        return sql.case([(idle, number(0))], _inverse_link(link, sql.binary(exp.Add, eta, sql.call("LN", exposure))))

    def _linear(self, theta: np.ndarray) -> Sql:
        """Return the linear predictor of these coefficients, with the offset but not the exposure."""
        predictor = self.predictor
        centred = {table.name for table in self.tables if table.plain}
        means = [
            0.0 if name in centred else mean
            for name, mean in zip(predictor.design.dense, predictor.means, strict=False)
        ]
        parts: list[Sql | None] = [sql.cast(number(theta[0] - theta[1 : len(means) + 1] @ means))]
        parts += [self._term(table, theta) for table in self.tables]
        parts += [each.effect.copy() for each in self.factors]
        for name, place in self.gaps.items():
            if name not in centred and theta[place]:
                parts.append(sql.case([(self.values.is_missing(name), number(theta[place]))], number(0)))
        return sql.or_zero(sql.total([*parts, self.values.number(predictor.offset) if predictor.offset else None]))

    def _term(self, table: TermTable, theta: np.ndarray) -> Sql | None:
        coefficients = table.coefficients(theta)
        if table.plain and table.numbers:
            when_missing = theta[self.gaps[table.name]] if table.name in self.gaps else 0
            centred = sql.minus(self.values.raw(table.numbers[0].expression), self.predictor.means[table.places[0] - 1])
            effect = sql.call("COALESCE", sql.times(number(coefficients[0]), centred), number(when_missing))
            return effect if coefficients[0] or when_missing else None
        tests = [self.values.level_tests(*pair) for pair in zip(table.groupings, table.levels, strict=True)]
        if (own := self._by_levels(table, tests, coefficients)) is None:
            return None
        gap = self.values.any_gap(list(dict.fromkeys(n for each in table.numbers for n in columns_in(each.expression))))
        return own if gap is None else sql.case([(gap, number(0))], own)

    def _by_levels(
        self, table: TermTable, tests: Sequence[tuple[Sql | None, list[Sql | None]]], coefficients: np.ndarray
    ) -> Sql | None:
        """Return nested CASEs for the groupings that have `tests`. A level like the unseen one needs no branch."""
        if not tests or not coefficients.any():
            return self.values.combination(table.numbers, coefficients)
        (missing, own), levels = tests[0], table.levels[-len(tests)]
        gap = levels.index(None) if None in levels else UNSEEN
        distinct = [(test, k) for k, test in enumerate(own) if (coefficients[k] != coefficients[UNSEEN]).any()]
        # The missing level comes first, since an expression's value means nothing in those rows.
        plain = table.groupings[-len(tests)].expression[0] == "label" and gap == UNSEEN
        branches = [
            (test.copy(), sql.or_zero(self._by_levels(table, tests[1:], coefficients[k])))
            for test, k in [(None if plain else missing, gap), *distinct]
            if test is not None
        ]
        return sql.case(branches, sql.or_zero(self._by_levels(table, tests[1:], coefficients[UNSEEN])))


def _exponential(eta: Sql) -> Sql:
    return sql.call("EXP", sql.least(sql.greatest(eta, number(LEAST_EXPONENT)), number(-LEAST_EXPONENT)))


def _inverse_link(link: str, eta: Sql) -> Sql:
    match link:
        case "identity":
            return eta
        case "log":
            return _exponential(eta)
        case "inverse":
            return sql.over(number(1), eta)
        case "logit":
            return sql.over(number(1), sql.minus(_exponential(exp.Neg(this=sql.bracketed(eta))), -1))
        case "cloglog":  # 1 - exp(-rate) loses its digits where the rate is small
            rate, small = _exponential(eta.copy()), sql.binary(exp.LT, eta, number(-12))
            series = sql.polynomial([0, 1, -0.5], rate)
            return sql.case([(small, series)], sql.binary(exp.Sub, number(1), _exponential(exp.Neg(this=rate))))
    return _normal_distribution(eta)


def _normal_distribution(eta: Sql) -> Sql:
    """Return Φ(eta). Most databases lack the error function, so its tail is exp(-x² / 2) times a polynomial."""
    size = sql.least(sql.call("ABS", eta.copy()), number(36))
    argument = sql.minus(sql.over(number(8), sql.minus(size.copy(), -4)), 1)
    bell = sql.call("EXP", sql.times(number(-0.5), sql.times(size.copy(), size.copy())))
    lead, roots = _tail_polynomial()
    factors = [
        sql.minus(sql.call("POWER", sql.minus(argument.copy(), root.real), number(2)), -(root.imag**2))
        if root.imag
        else sql.minus(argument.copy(), root.real)
        for root in roots
    ]
    tail = sql.over(sql.chained(exp.Mul, [number(lead), bell, *factors]), sql.minus(size, -4))
    side = sql.case([(sql.binary(exp.GT, eta, number(0)), number(1))], number(0))
    return sql.call("ABS", sql.binary(exp.Sub, side, tail))


@cache
def _tail_polynomial() -> tuple[float, list[complex]]:
    """Return the polynomial in u = 8 / (x + 4) - 1 that interpolates (x + 4) exp(x² / 2) Φ(-x), which is smooth in u.

    It is its leading coefficient and its roots, one of each conjugate pair. Horner's brackets nest too deep to parse.
    """
    series = Chebyshev.interpolate(lambda u: 4 / (u + 1) * special.erfcx((8 / (u + 1) - 4) / np.sqrt(2)), TAIL_DEGREE)
    return series.coef[-1] * 2 ** (TAIL_DEGREE - 1), [
        complex(root) for root in series.roots().astype(complex) if root.imag >= 0
    ]
