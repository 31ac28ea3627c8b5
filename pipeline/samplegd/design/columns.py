"""Read one column of a chunk, and refuse its bad values with a message that names the file."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from samplegd.data.schema import as_numbers
from samplegd.data.source import Chunk
from samplegd.errors import InputError


def is_missing(array: pa.Array) -> np.ndarray:
    """Return which values are null or NaN."""
    if not array.null_count:
        return np.isnan(array.to_numpy()) if pa.types.is_floating(array.type) else np.zeros(len(array), bool)
    return array.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def incomplete(chunk: Chunk, names: Iterable[str], error: bool) -> np.ndarray:
    """Return which rows miss a value in any of these columns. With `error`, such a row is refused."""
    rows = np.zeros(len(chunk), bool)
    for name in names:
        missing = is_missing(chunk.batch.column(name))
        if error:
            refuse(chunk, name, missing, "cannot have missing values under --missing error")
        rows |= missing
    return rows


def floats(chunk: Chunk, name: str) -> np.ndarray:
    """Return a copy of a column as doubles, with NaN for missing values. Text and infinities are refused."""
    try:
        values = np.array(as_numbers(chunk.batch.column(name)), np.float64)
    except pa.ArrowInvalid:
        raise InputError(f"Column {name!r} must hold numbers, but is text in {chunk.file_of(0)}.") from None
    refuse(chunk, name, np.isinf(values), "must be finite")
    return values


def offsets(chunk: Chunk, offset: str | None, exposure: str | None) -> np.ndarray | None:
    """Return the offset plus the log of the exposure. With no exposure that is minus infinity, and the mean is 0."""
    total = floats(chunk, offset) if offset else None
    if exposure:
        values = floats(chunk, exposure)
        refuse(chunk, exposure, values < 0, "is the exposure, so it cannot be negative")
        with np.errstate(divide="ignore"):
            total = np.log(values) if total is None else total + np.log(values)
    return total


def refuse(chunk: Chunk, name: str, bad: np.ndarray, need: str, computed: np.ndarray | None = None) -> None:
    """Raise an InputError if any row is `bad`. `computed` has the values of a column that the chunk itself lacks."""
    if bad.any():
        rows = np.flatnonzero(bad)
        column = chunk.batch.column(name) if name in chunk.batch.schema.names else pa.array(computed)
        shown = dict.fromkeys(map(str, column.take(rows[:50]).to_pylist()))
        values = ", ".join("null" if value == "None" else value for value in list(shown)[:5])
        raise InputError(f"Column {name!r} {need}, but has {values} in {chunk.file_of(rows[0])}.")
