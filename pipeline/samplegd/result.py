"""What jobs return: frozen dataclasses, and the one function that turns them into their JSON record."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

import numpy as np

T = TypeVar("T")

Record = dict[str, Any]
Inline = Annotated[T, "inline"]
"""A field whose own keys go straight into the record."""
Omissible = Annotated[T | None, "omissible"]
"""A field that has no key while it is None."""
Unrecorded = Annotated[T, "unrecorded"]
"""A field that is for Python alone, such as a model or a handle."""


class Result:
    """The base of a job's result. Each field is a key of its `record`, unless its type is one of the three above."""

    @cached_property
    def record(self) -> Record:
        """The result as plain dictionaries, lists, numbers and text."""
        return plain(self)


def plain(value: Any) -> Any:
    """Return `value` with its dataclasses, mappings, tuples and arrays as dictionaries and lists."""
    if is_dataclass(value):
        record: Record = {}
        for each in fields(value):
            (how,), own = getattr(each.type, "__metadata__", [None]), getattr(value, each.name)
            if how == "inline":
                record |= plain(own) or {}
            elif how is None or (how == "omissible" and own is not None):
                record[each.name] = plain(own)
        return record
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
