"""A formula's terms of one numeric column, as chains of NumPy's and SciPy's own functions, for `to_sklearn`."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.interpolate import PPoly

from samplegd.design.expressions import OPERATIONS
from samplegd.design.factors import Bands, Factor, Grouping, Polynomial, Spline
from samplegd.design.product import Product
from samplegd.design.splines import spline_basis
from samplegd.design.terms import Term
from samplegd.errors import InputError
from samplegd.formula.syntax import FUNCTIONS, Expression

Chain = list[Callable[[Any], Any]]
ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "**": "pow"}  # as an array names its methods


def chain_of(term: Term) -> tuple[str, Chain]:
    """Return a term's column, and the functions that take its values, as (n, 1), to the term's columns.

    A missing value gives NaN. Bands give one column of their numbers, in which the missing one comes last.
    """
    factor = term.factors[0] if isinstance(term, Product) and len(term.factors) == 1 else None
    if factor is None or type(factor) is Grouping or not (found := _of_expression(factor.expression)):
        raise InputError(
            f"scikit-learn cannot compute the term {term.name!r}, so the model cannot be rebuilt from its parts. "
            "Use samplegd export, which writes it as SQL."
        )
    return found[0], found[1] + _of_basis(factor)


def _of_expression(expression: Expression) -> tuple[str, Chain] | None:
    """Return the same for an expression in which each step has one operand that is not a constant."""
    head, *operands = expression
    if head == "column":
        return operands[0], []
    if head not in OPERATIONS:
        return None
    constants = [_constant(operand) for operand in operands]
    place = constants.index(None) if constants.count(None) == 1 else -1
    if place < 0 or not (inner := _of_expression(operands[place])):
        return None
    if head == "clip" and not place:
        step: Any = methodcaller("clip", *constants[1:])
    elif head in ARITHMETIC:
        step = methodcaller(f"__{'r' * place}{ARITHMETIC[head]}__", constants[1 - place])
    elif head == "neg" or FUNCTIONS.get(head) == 1:
        step = OPERATIONS[head]
    else:
        return None
    return inner[0], [*inner[1], step]


def _constant(expression: Expression) -> float | None:
    if expression[0] == "neg" and (inner := _constant(expression[1])) is not None:
        return -inner
    return expression[1] if expression[0] == "number" else None


def _of_basis(factor: Factor) -> Chain:
    if isinstance(factor, Spline):
        assert factor.bounds
        basis = spline_basis(factor.knots or (), factor.bounds, factor.degree, factor.natural)
        return [np.ravel, methodcaller("clip", *factor.bounds), basis]
    if isinstance(factor, Polynomial):
        assert factor.centres and factor.scales
        centre, scale = factor.centres[0], factor.scales[0]
        points = np.linspace(-2, 2, factor.degree + 1)
        powers = np.polyfit(points, factor.at(centre + scale * points).values.T, factor.degree)
        standardise = [methodcaller("__sub__", centre), methodcaller("__truediv__", scale)]
        return [np.ravel, *standardise, PPoly(powers[:, None], [0, 1])]
    if isinstance(factor, Bands):
        return [partial(np.searchsorted, [*(factor.edges or ()), np.inf])]  # NaN sorts last, after the top band
    return []
