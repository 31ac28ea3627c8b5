"""The failures that users are told about. Each carries one complete message."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The command or the data is at fault (exit status 2)."""


class RunError(RuntimeError):
    """The run failed: a lost cluster, divergence, no convergence (exit status 1)."""


class NotPublished(RuntimeError):
    """The new model was worse than the published one (exit status 3)."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests what `word` was meant to be, or else lists the choices."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"The choices are {listed(by_lower.values(), 12)}."


def listed(values: Iterable[object], most: int = 6) -> str:
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
