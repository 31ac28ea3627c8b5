"""Expand a formula's operators into a list of terms, as R does (Wilkinson and Rogers, 1973)."""

from collections.abc import Iterator, Sequence
from math import prod

from samplegd.errors import InputError
from samplegd.formula.bases import width
from samplegd.formula.syntax import Formula, Terms, Variable

MOST_TERMS, MOST_FACTORS, WIDEST = 5000, 6, 1000
MOST_STEPS = 40 * MOST_TERMS  # of the expansion, so that one which keeps cancelling itself ends quickly too

Expanded = dict[frozenset[int], None]
"""Terms in order, each as the set of its variables' numbers."""


def variables(terms: Terms) -> Iterator[Variable | None]:
    """Yield the variables in the order that they are written, with None for the dot."""
    if terms[0] != "chain":
        yield terms[1] if terms[0] == "variable" else None
    elif terms[1:]:
        for operand in (terms[1], *(operand for _, operand in terms[2:])):
            yield from variables(operand)


def expand(formula: Formula, dot: Sequence[str] = ()) -> list[tuple[Variable, ...]]:
    """Return the terms, with the main effects first. `dot` names the columns that the dot stands for.

    Within a term, variables are in the order of their first mention, so `a:b` and `b:a` are one term.
    """
    expansion = _Expansion([Variable(("column", name)) for name in dot])
    found = sorted(expansion.of(formula.terms), key=len)
    known = list(expansion.numbers)
    terms = [tuple(known[number] for number in sorted(term)) for term in found]
    for term in terms:
        name = ":".join(variable.name for variable in term)
        if len(term) > MOST_FACTORS:
            raise InputError(f"--formula: {name!r:.200} joins {len(term)} variables, and the limit is {MOST_FACTORS}.")
        if (columns := prod(map(width, term))) > WIDEST:
            raise InputError(f"--formula: {name!r:.200} has {columns:,} columns, and the limit is {WIDEST:,}.")
    return terms


class _Expansion:
    """Numbers the variables as it meets them, and counts its work."""

    def __init__(self, dot: Sequence[Variable]) -> None:
        self.dot, self.steps = dot, 0
        self.numbers: dict[Variable, int] = {}

    def of(self, terms: Terms) -> Expanded:
        if terms[0] != "chain":
            each = terms[1:] if terms[0] == "variable" else self.dot
            self._spend(len(each))
            return {frozenset([self.numbers.setdefault(variable, len(self.numbers))]): None for variable in each}
        left = self.of(terms[1]) if terms[1:] else {}
        for operator, operand in terms[2:]:
            left = self._applied(operator, left, self.of(operand))
            if len(left) > MOST_TERMS + len(self.dot):
                raise _too_many()
        return left

    def _applied(self, operator: str, left: Expanded, right: Expanded) -> Expanded:
        """Return `left operator right`. It may change `left`."""
        if operator in "+-":
            self._spend(len(right))
            for term in right:
                left.setdefault(term) if operator == "+" else left.pop(term, None)
            return left
        self._spend((len(left) + 1) * len(right))
        crossed = {a | b: None for a in left for b in right}
        return crossed if operator == ":" else left | right | crossed

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise _too_many()


def _too_many() -> InputError:
    return InputError(f"--formula expands to over {MOST_TERMS:,} terms, which is the limit.")
