"""What jobs return: frozen dataclasses, and the one function that turns them into their JSON record."""

from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

Record = dict[str, Any]


class Result:
    """The base of a job's result. Each field is a key of its `record`, unless it is declared as below."""

    @cached_property
    def record(self) -> Record:
        """The result as plain dictionaries, lists, numbers and text."""
        return plain(self)


def inline() -> Any:
    """Declare a field whose own keys go straight into the record."""
    return field(metadata={"record": "inline"})


def optional() -> Any:
    """Declare a field that is None by default, and then has no key."""
    return field(default=None, metadata={"record": "optional"})


def unrecorded() -> Any:
    """Declare a field that is for Python alone, such as a model or a handle."""
    return field(repr=False, metadata={"record": "never"})


def plain(value: Any) -> Any:
    """Return `value` with its dataclasses, mappings, tuples and arrays as dictionaries and lists."""
    if is_dataclass(value):
        record: Record = {}
        for each in fields(value):
            how, own = each.metadata.get("record"), getattr(value, each.name)
            if how == "inline":
                record |= plain(own) or {}
            elif how is None or (how == "optional" and own is not None):
                record[each.name] = plain(own)
        return record
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
