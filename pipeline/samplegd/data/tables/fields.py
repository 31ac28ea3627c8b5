"""A table's columns, and how to find them in a file that was written before some were renamed, dropped or added."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from samplegd.data.schema import conform


class Field(NamedTuple):
    """A column of a table, or a part of a nested one."""

    name: str
    type: pa.DataType
    id: int | None  # where both it and a file have ids, they alone decide
    stored_as: tuple[str, ...]  # its names in other files, in any letter case
    default: Any = None  # its value in files that lack it
    children: tuple[Field, ...] = ()  # a struct's fields, a list's element, or a map's key and value


def stored_names(fields: Sequence[Field], stored: Iterable[pa.Field]) -> dict[str, str]:
    """Return the name under which each field is stored, for those that are among `stored`."""
    stored = list(stored)
    by_id = {int(id_): each.name for each in stored if (id_ := (each.metadata or {}).get(b"PARQUET:field_id"))}
    by_name = {each.name.casefold(): each.name for each in stored} | {each.name: each.name for each in stored}

    def find(field: Field) -> str | None:
        if by_id and field.id is not None:
            return by_id.get(field.id)
        spellings = (*field.stored_as, *map(str.casefold, field.stored_as))
        return next((by_name[name] for name in spellings if name in by_name), None)

    return {field.name: name for field in fields if (name := find(field)) is not None}


def repeated(value: Any, type_: pa.DataType, rows: int) -> pa.Array:
    """Return a partition value or a default, once for each row."""
    if value is None:
        return pa.nulls(rows, type_)
    if isinstance(type_, pa.UuidType):
        return pa.repeat(pa.scalar(getattr(value, "bytes", value), type_.storage_type), rows).cast(type_)
    return pa.repeat(pa.scalar(value, type_), rows)


def nested_as(array: pa.Array, field: Field) -> pa.Array:
    """Return a stored column with the table's names and types at every depth. A cast would match parts by name."""
    if not field.children:
        return conform(array, field.type)
    missing = array.is_null() if array.null_count else None
    if pa.types.is_struct(field.type):
        names = stored_names(field.children, array.type)
        parts = [
            nested_as(array.field(names[child.name]), child)
            if child.name in names
            else repeated(child.default, child.type, len(array))
            for child in field.children
        ]
        return pa.StructArray.from_arrays(parts, fields=list(field.type), mask=missing)
    array = pa.concat_arrays([array])  # a slice's offsets cannot go with a mask
    if pa.types.is_map(field.type):
        keys, items = map(nested_as, (array.keys, array.items), field.children, strict=True)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=missing).cast(field.type)
    return (
        type(array).from_arrays(array.offsets, nested_as(array.values, *field.children), mask=missing).cast(field.type)
    )
