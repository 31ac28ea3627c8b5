"""Signatures, docstrings and messages of the Python API, which all follow from `Options`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from inspect import Parameter, Signature
from typing import Any

from samplegd.errors import InputError, RunError, nearest
from samplegd.options import SPECS, Options, flag

COLUMNS = (
    "features", "formula", "exclude", "categorical", "filter", "snapshot", "missing", "weight", "storage_options",
)  # fmt: skip
SPELLINGS = {flag(name): f"`{name}`" for name in SPECS} | {
    flag(f"no_{name}"): f"`{name}=False`" for name, spec in SPECS.items() if spec.kind == "flag"
}


def all_but(*names: str) -> list[str]:
    """Return the names of all the other options."""
    return [name for name in SPECS if name not in names]


def reworded(text: str) -> str:
    """Return a message with its options spelled as Python's keywords, and not as flags."""
    return re.sub(r"(?<![\w'/-])--[a-z][a-z0-9-]*", lambda found: SPELLINGS.get(found[0], found[0]), text)


@contextmanager
def python_wording() -> Iterator[None]:
    """Reword the message of any error of ours that leaves the block."""
    try:
        yield
    except (InputError, RunError) as error:
        error.args = (reworded(str(error)),)
        raise


def with_options[T: Callable[..., Any]](names: Iterable[str], **defaults: Any) -> Callable[[T], T]:
    """Give a class, or a function that ends in `**options`, these options as keywords, and document them."""
    keywords = {
        field.name: Parameter(
            field.name, Parameter.KEYWORD_ONLY, default=defaults.get(field.name, field.default), annotation=field.type
        )
        for field in fields(Options)
        if field.name in names
    }

    def decorate(target: Any) -> Any:
        if isinstance(target, type):
            target.__init__ = _constructor(target.__name__, keywords)  # type: ignore[misc]
        function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
        *own, _ = inspect.signature(function).parameters.values()
        function.__signature__ = Signature([*own, *keywords.values()])
        entries = [f"{name} : default={k.default!r}\n    {reworded(SPECS[name].help)}" for name, k in keywords.items()]
        target.__doc__ = "\n".join([inspect.cleandoc(target.__doc__ or ""), "", "Parameters", "-" * 10, *entries])
        return target

    return decorate


def _constructor(owner: str, keywords: Mapping[str, Parameter]) -> Callable[..., None]:
    """Return an `__init__` that only stores its keywords, as scikit-learn requires."""

    def __init__(self: Any, **options: Any) -> None:
        refuse_unknown(owner, options, keywords)
        for name, keyword in keywords.items():
            setattr(self, name, options.get(name, keyword.default))

    return __init__


def refuse_unknown(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{owner} has no option {name!r}. {nearest(name, known)}")
