"""Settle one set of columns for files whose schemas may differ, and for the hive keys in their paths."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from samplegd.data.listing import File, Listing
from samplegd.data.parquet.footers import Footer
from samplegd.data.schema import Column, columns_of, merge_extents, one_order
from samplegd.data.values import is_uuid, kind_of, spelling_of

NAN = ("nan", "NaN")
DATE = re.compile(r"(19|20)\d\d[-_/]?(0\d|1[0-2])[-_/]?([0-2]\d|3[01])([T _-].*)?|\d{4}-(0\d|1[0-2])")


def stored_columns(
    footers: Sequence[tuple[File, Footer]], types_with_values: Callable[[str], Mapping[pa.DataType, str]]
) -> dict[str, Column]:
    """Return the union of the files' columns, each with a type that holds every file's values.

    `types_with_values(name)` gives the types under which a column holds any value, each with a file. It opens the
    files again, so it is called only where types clash: writers give an all-null column any type they like.
    """
    first_files = {footer.signature: file.name for file, footer in reversed(footers)}
    schemas = {file: pa.ipc.read_schema(pa.py_buffer(signature)) for signature, file in first_files.items()}
    variants = {file: columns_of(schemas[file], file) for file in sorted(schemas)}
    detailed = [footer for _, footer in footers if footer.extents or footer.orders]
    columns = {}
    for name in dict.fromkeys(name for variant in variants.values() for name in variant):
        seen = [variant[name] for variant in variants.values() if name in variant]
        conflict = next((column.conflict for column in seen if column.conflict), None)
        type_ = _common_type({column.type for column in seen})
        if type_ is None and (type_ := _common_type(files := types_with_values(name))) is None:
            a, b = next((a, b) for a in files for b in files if _common_type({a, b}) is None)
            conflict = f"Column {name!r} is {a} in {files[a]}, but {b} in {files[b]}. Rewrite one, or use --exclude."
            type_ = seen[0].type
        ordered = any(column.order is not None for column in seen)
        columns[name] = Column(
            name,
            type_,
            categorical=any(column.categorical for column in seen),
            aside=next((column.aside for column in seen if column.aside), None),
            conflict=conflict,
            order=one_order(order for f in detailed for order in f.orders.get(name, ())) if ordered else None,
        )
    return with_extents(columns | _case_conflicts(columns, variants), detailed)


def table_columns(files: Sequence[File], location: str) -> dict[str, Column]:
    """Return the columns of the table that these files belong to. A partition column has its type, like any other."""
    assert files[0].table is not None
    columns = columns_of(pa.schema([(field.name, field.type) for field in files[0].table.fields]), location)
    partitioned = {name for file in files for name in file.keys}
    return {name: replace(column, partitioned=name in partitioned) for name, column in columns.items()}


def with_extents(columns: Mapping[str, Column], footers: Sequence[Footer]) -> dict[str, Column]:
    """Return the columns, with the extents that the footers give for those that count."""
    measured = [footer.extents for footer in footers if footer.extents]
    return {
        name: replace(column, extent=merge_extents([part for extents in measured for part in extents.get(name, ())]))
        if column.order is None and pa.types.is_integer(column.type)
        else column
        for name, column in columns.items()
    }


def _common_type(types: Iterable[pa.DataType]) -> pa.DataType | None:
    """Return the type that all of these can be cast to, or None if there is none."""
    distinct = [type_ for type_ in types if not pa.types.is_null(type_)]
    if len(distinct) <= 1:
        return distinct[0] if distinct else pa.null()
    kinds = {kind_of(type_) for type_ in distinct}
    if kinds <= {"number", "boolean"}:
        return _common_number(distinct)
    if kinds == {"time"}:
        return pa.timestamp("us", min((t.tz for t in distinct if getattr(t, "tz", None)), default=None))
    if all(map(is_uuid, distinct)):
        return pa.uuid()
    return pa.string() if kinds <= {"text", "binary"} else None


def _common_number(types: Sequence[pa.DataType]) -> pa.DataType:
    """Return a type that holds all these numbers exactly, unless some are floats."""
    decimals = [type_ for type_ in types if pa.types.is_decimal(type_)]
    if any(map(pa.types.is_floating, types)) or (decimals and pa.bool_() in types):
        return pa.float64()
    if not decimals and pa.uint64() not in types:
        return pa.int64()
    if not decimals and not any(map(pa.types.is_signed_integer, types)):
        return pa.uint64()
    scale = max([0, *(type_.scale for type_ in decimals)])
    digits = scale + max(type_.precision - type_.scale if type_ in decimals else 20 for type_ in types)
    return pa.float64() if digits > 76 else (pa.decimal256 if digits > 38 else pa.decimal128)(digits, scale)


def _case_conflicts(columns: Mapping[str, Column], variants: Mapping[str, Mapping[str, Column]]) -> dict[str, Column]:
    """Mark the columns whose names differ only by letter case, unless some file has both."""
    first: dict[str, str] = {}
    marked: dict[str, Column] = {}
    for name in columns:
        other = first.setdefault(name.casefold(), name)
        if other != name and not any(name in variant and other in variant for variant in variants.values()):
            a, b = (next(file for file, variant in variants.items() if n in variant) for n in (other, name))
            message = f"Column {other!r} in {a} is spelled {name!r} in {b}. Rename one, or use --exclude for both."
            marked |= {n: replace(columns[n], conflict=message) for n in (other, name)}
    return marked


def hive_column(key: str, values: list[str], shared: bool) -> Column:
    """Return the column for a hive key that has these values. A `shared` key lies at or above the listing's root."""
    dated = values and all(map(DATE.fullmatch, values))
    aside = "a hive key that all the files share" if shared else "a hive key that is a date" if dated else None
    return Column(key, pa.string(), categorical=True, hive=True, aside=aside)


def without_nan_keys(listing: Listing) -> Listing:
    """Read the folder k=nan as a missing value where the key's other folders are numbers, such as k=1.5."""
    pairs = {pair for file in listing.files for pair in file.keys.items()}
    missing = {
        (key, value)
        for key, value in pairs
        if value in NAN and spelling_of(v for k, v in pairs if k == key and v and v not in NAN) == "number"
    }
    if not missing:
        return listing
    keys = ({k: None if (k, v) in missing else v for k, v in file.keys.items()} for file in listing.files)
    return replace(listing, files=tuple(file._replace(keys=own) for file, own in zip(listing.files, keys, strict=True)))
