"""The options that a formula settles, and its checks that need no data."""

from typing import Any

from samplegd.errors import InputError
from samplegd.formula.algebra import expand
from samplegd.formula.parser import parse
from samplegd.formula.syntax import Grouped


def factors_in(text: str | None) -> tuple[Grouped, ...]:
    """Return the absorbed and the shrunk factors of a formula, if there is one."""
    return () if text is None else parse(text).factors


def settled_by(text: str, target: str | None, intercept: bool) -> dict[str, Any]:
    """Return the options `target` and `intercept` under a formula. Those that were given must agree with it."""
    formula = parse(text)
    terms = expand(formula, ["."])
    if formula.target and target not in (None, formula.target):
        raise InputError(
            f"--formula has the target {formula.target!r}, but {target!r} is given too. "
            'To give the target apart, leave it out of the formula, as in "~ a + b".'
        )
    if formula.intercept and not intercept:
        raise InputError("--formula asks for an intercept, so it cannot go with --no-intercept.")
    intercept = intercept and formula.intercept is not False
    if not (terms or intercept):
        raise InputError("--formula has neither terms nor an intercept, so there is nothing to fit.")
    return {"target": formula.target or target, "intercept": intercept}
