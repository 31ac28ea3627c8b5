"""The functions that turn one value into several columns or into levels, and the settings that each takes."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from samplegd.formula.syntax import Variable

SETTINGS = {
    "bs": ("df", "knots", "degree", "bounds"),
    "ns": ("df", "knots", "bounds"),
    "poly": ("degree",),
    "cut": ("edges",),
    "C": ("base",),
}
"""Each function's settings. The first may be given without its name."""

MOST_DF, MOST_DEGREE, MOST_POLYNOMIAL, MOST_BANDS = 100, 5, 12, 1000
CUBIC = 3


def checked(function: str, given: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Return a function's settings in their usual order and types. A wrong one is a ValueError that says why."""
    values = dict(given)
    if function == "poly":
        values["degree"] = _whole(given.get("degree"), 1, MOST_POLYNOMIAL, "poly needs a degree")
    elif function == "cut" and isinstance(given.get("edges"), tuple):
        _rising(given["edges"], 1, MOST_BANDS - 1, "cut's edges")
    elif function == "cut":
        values["edges"] = _whole(given.get("edges"), 2, MOST_BANDS, "cut needs a list of edges, or a number of bands")
    elif function == "C" and isinstance(given.get("base"), tuple):
        raise ValueError("base must be one level, as in base='R24'.")
    elif function in ("bs", "ns"):
        values |= _spline_settings(function, given)
    return tuple((name, values[name]) for name in SETTINGS[function] if name in values)


def _spline_settings(function: str, given: Mapping[str, Any]) -> dict[str, int]:
    whole = {}
    if "degree" in given:
        whole["degree"] = _whole(given["degree"], 1, MOST_DEGREE, "bs needs a degree")
    least = least_df(function, whole)
    if "df" in given:
        if "knots" in given:
            raise ValueError(f"{function} takes df or knots, and not both.")
        whole["df"] = _whole(given["df"], least, MOST_DF, f"{function} needs a df")
    if "knots" in given:
        _rising(given["knots"], 1, MOST_DF - least, "knots")
    if "bounds" in given:
        _rising(given["bounds"], 2, 2, "bounds")
        if not all(given["bounds"][0] < knot < given["bounds"][1] for knot in given.get("knots", ())):
            raise ValueError("the knots must lie between the bounds.")
    return whole


def least_df(function: str, settings: Mapping[str, Any]) -> int:
    """Return the number of columns of a spline that has no inner knot. Each knot adds one."""
    return settings.get("degree", CUBIC) if function == "bs" else 1


def width(variable: Variable) -> int:
    """Return the most columns of numbers that a variable can give. Levels count as one."""
    settings = dict(variable.settings)
    if variable.function in ("bs", "ns"):
        return settings.get("df") or least_df(variable.function, settings) + len(settings.get("knots", ()))
    return settings["degree"] if variable.function == "poly" else 1


def _whole(value: Any, least: int, most: int, need: str) -> int:
    if not (isinstance(value, float) and value.is_integer() and least <= value <= most):
        raise ValueError(f"{need} that is a whole number from {least} to {most:,}.")
    return int(value)


def _rising(values: Any, least: int, most: int, what: str) -> None:
    if not (isinstance(values, tuple) and least <= len(values) <= most and all(a < b for a, b in pairwise(values))):
        count = f"{least}" if least == most else f"{least} to {most:,}"
        raise ValueError(f"{what} must be a list of {count} numbers, each above the last, as in [18, 65].")
