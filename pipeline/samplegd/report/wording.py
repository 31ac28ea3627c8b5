"""How numbers, counts and names are written, on a terminal and on a page."""

import math
from collections.abc import Mapping
from typing import Any

METRICS = {
    "mae": "MAE", "rmse": "RMSE", "r2": "R2", "log_loss": "log loss", "auc": "AUC", "accuracy": "accuracy",
    "deviance": "deviance",
}  # fmt: skip
TYPESET_METRICS = METRICS | {"r2": "R²"}


def shown(value: Any, digits: int = 5) -> str:
    """Return a value as terminal text. Control characters are escaped, since names come from the user's data."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def typeset(value: Any, digits: int = 5) -> str:
    """Return a value as a page shows it: as `shown` does, but with words for truth values and fewer exponents."""
    if value is None or isinstance(value, bool):
        return {None: "–", True: "yes", False: "no"}[value]
    if isinstance(value, float) and 10**digits <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return shown(value, digits) if isinstance(value, int | float) else str(value)


def counted(count: float | str, noun: str, plural: str = "") -> str:
    """Return a count with its noun, as in "1 row" or "2,000 rows"."""
    text = shown(count, 3)
    return f"{text} {noun if text == '1' else plural or noun + 's'}"


def seconds(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1}f} s"


def distance(value: float | None) -> str:
    """Return a distance in standard errors. Below a millionth of one, its digits would only be rounding error."""
    if value is None:
        return "unknown"
    return "< 0.000001" if value < 1e-6 else f"{value:.6f}".rstrip("0") if value < 1e-4 else typeset(value, 2)


def closeness(value: float | None, fraction: bool = False) -> str:
    """Return a distance as the end of a sentence. With `fraction`, only some of the data was read."""
    optimum = "the optimum of those rows" if fraction else "the full-data optimum"
    return f"{distance(value).replace('<', 'less than')} standard errors from {optimum}"


def unused_rows(record: Mapping[str, Any]) -> list[str]:
    """Return a phrase for each reason why rows were dropped. A count that lacks some skipped files says so."""
    phrases = {reason: f"{count:,} {reason}" for reason, count in record.get("dropped", {}).items() if count}
    if record.get("inputs", {}).get("uncounted_files"):
        phrases["filtered"] = f"at least {phrases['filtered']}" if "filtered" in phrases else "some filtered"
    return list(phrases.values())
