"""Sources that are not files: NumPy, pandas, Polars and Arrow in memory, and Dask collections of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.data.filters import parse_filters
from samplegd.data.schema import Column, Extent, columns_of, conform, merge_extents, one_order
from samplegd.data.source import Chunk, RowRange, Source, chunk_rows
from samplegd.data.values import LEVELS, brackets_of, interval_text, kind_of, listed_levels, without_nan
from samplegd.engine.current import compute
from samplegd.errors import InputError
from samplegd.options import SourceOptions

PARTITION_VALUES = 16_000_000
LONG_TEXT = 200  # characters
ALL_ROWS = "the data"  # what messages call a frame, as opposed to one of its partitions


@dataclass(frozen=True)
class Frame:
    """Features, and columns that are given beside them, such as the target and the weights. Rows pair by position."""

    features: Any
    beside: Mapping[str, Any]
    names: tuple[str, ...] | None = None  # for the features' columns; an array's are x0, x1, ... by default


@dataclass(frozen=True)
class FramePartition:
    """The `Partition` that consists of `rows` rows of arrays in memory, from the row `first` on."""

    arrays: Mapping[str, Any]  # NumPy or Arrow arrays of one length
    columns: Mapping[str, Column]
    name: str
    first: int
    rows: int

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        size, end = chunk_rows(schema), self.first + min(self.rows, self.rows if limit is None else limit)
        for start in range(self.first, end, size):
            rows = RowRange(self.name, start, min(size, end - start))
            yield Chunk.of(pa.RecordBatch.from_arrays([self._array(f, rows) for f in schema], schema=schema), rows)

    def source(self) -> Source:
        return Source(self.name, self.columns, [self], [self.rows])

    def _array(self, field: pa.Field, rows: RowRange) -> pa.Array:
        """Return these rows of one column, in the field's type."""
        column = self.columns.get(field.name)
        if column is None or column.conflict:
            raise InputError(column.conflict if column else f"Column {field.name!r} is absent from {self.name}.")
        values = self.arrays[field.name][rows.first : rows.first + rows.rows]
        if field.type == LEVELS and column.kind == "text" and not pa.types.is_dictionary(values.type):
            values = values.dictionary_encode()  # before anything copies the text
        array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else pa.array(values)
        try:
            return array if array.type == field.type else _converted(array, field.type)
        except pa.ArrowException:
            raise InputError(
                f"Column {field.name!r} is {column.type} in {self.name}, unlike in the earlier partitions. "
                "Give it one type with astype."
            ) from None


def _converted(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast values, but never cut them to fit: the partitions of a Dask collection may differ in type."""
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):  # Polars' categories
        array = pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.string()))
    if array.null_count < len(array) and kind_of(array.type) != kind_of(type_):
        array = without_nan(array)  # pandas may give a column of missing values any type
        if array.null_count < len(array):
            raise pa.ArrowTypeError
    return without_nan(array).cast(type_) if pa.types.is_integer(type_) else conform(array, type_)


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def labels_of(data: Any) -> list[Any] | None:
    """Return a frame's column labels, or None for an array."""
    if hasattr(data, "collect_schema") and not hasattr(data, "__arrow_c_stream__"):
        raise InputError("A lazy Polars frame cannot be read. Pass its collect(), or the path of its Parquet.")
    if isinstance(getattr(data, "schema", None), pa.Schema):
        return list(data.schema.names)
    return list(data.columns) if hasattr(data, "columns") else None


def numbered(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def open_frame(data: Any, options: SourceOptions) -> Source:
    """Return the source of a frame, an array, a Dask collection of either, or a `Frame`."""
    if options.snapshot is not None:
        raise InputError("--snapshot needs the path of a Delta or Iceberg table.")
    frame = data if isinstance(data, Frame) else Frame(data, {})
    curated = bool(frame.beside) or labels_of(frame.features) is None
    sizes: list[int] | None
    if is_dask(frame.features):
        partitions, sizes = lazy_partitions(frame), None
        columns = _lazy_columns(partitions)
        measured = not curated and any(pa.types.is_integer(column.type) for column in columns.values())
        extents = _compute_each(_extents, [partitions[0], *partitions[1:][-1:]]) if measured else []
    else:
        table = in_memory(frame, ALL_ROWS)
        columns, step = dict(table.columns) if table.rows else {}, max(PARTITION_VALUES // len(table.columns), 1)
        partitions = [replace(table, first=i, rows=min(step, table.rows - i)) for i in range(0, table.rows, step)]
        sizes, extents = [partition.rows for partition in partitions], [] if curated else [_extents(table)]
    if not columns:
        raise InputError("The data has no rows.")
    for name, column in columns.items():
        if pa.types.is_integer(column.type):
            columns[name] = replace(column, extent=merge_extents([part[name] for part in extents if name in part]))
    return Source(ALL_ROWS, columns, partitions, sizes, *parse_filters(options, columns, {}), curated=curated)


def in_memory(frame: Frame, name: str) -> FramePartition:
    """Return all the rows of a frame that is in memory as one partition, which messages call `name`."""
    given = _named_columns(frame.features, frame.names)
    rows = len(next(iter(given.values())))
    arrays, conflicts = {}, {}
    for key, values in given.items():
        try:
            arrays[key] = _as_vector(values, key)
        except InputError as error:  # it matters only to a job that uses the column
            arrays[key], conflicts[key] = pa.chunked_array([pa.nulls(rows)]), str(error)
    for key, values in frame.beside.items():
        if key in arrays:
            raise InputError(f"{key!r} is given twice: as a column of the features, and beside them.")
        arrays[key] = _as_vector(compute(values)[0] if is_dask(values) else values, key)
        _check_rows(key, len(arrays[key]), rows, name)
    bands = {n: pair for n, a in arrays.items() if hasattr(a, "chunks") and (pair := brackets_of(pa.field(n, a.type)))}
    arrays |= {n: pa.chunked_array([interval_text(arrays[n].combine_chunks(), pair)]) for n, pair in bands.items()}
    types = {n: pa.from_numpy_dtype(a.dtype) if isinstance(a, np.ndarray) else a.type for n, a in arrays.items()}
    columns = columns_of(pa.schema(types), "The data")
    columns |= {key: replace(columns[key], conflict=message) for key, message in conflicts.items()}
    for key, column in columns.items():
        if column.order is not None and column.kind != "other":
            columns[key] = replace(column, order=one_order(map(listed_levels, arrays[key].chunks)))
        elif key in bands:
            columns[key] = replace(column, categorical=True, order=())
    return FramePartition(arrays, columns, name, 0, rows)


def _extents(partition: FramePartition) -> dict[str, Extent]:
    """Return the extent of each integer column. With every value at hand, unique means strictly rising."""
    extents = {}
    for name in (n for n, c in partition.columns.items() if pa.types.is_integer(c.type) and not c.categorical):
        array = values if isinstance(values := partition.arrays[name], pa.ChunkedArray) else pa.array(values)
        low, high = pc.min_max(array).as_py().values()
        if low is not None:
            roomy = not array.null_count and high - low + 1 >= len(array)
            rising = roomy and pc.all(pc.less(array[:-1], array[1:]), min_count=0).as_py()
            extents[name] = Extent(low, high, len(array), rising)
    return extents


def _check_rows(key: str, rows: int, wanted: int, where: str) -> None:
    if rows != wanted:
        place = "" if where == ALL_ROWS else f" in {where}. Cut both into partitions at the same rows"
        raise InputError(f"{key!r} has {rows:,} rows, but the features have {wanted:,}{place}.")


def _named_columns(data: Any, names: tuple[str, ...] | None) -> dict[str, Any]:
    """Return the columns of a frame or an array by name: by `names`, if given."""
    own = labels_of(data)
    if own is None:
        array = as_array(data)
        labels, values = numbered(array.shape[1]), list(array.T)
    else:
        labels = tuple(map(str, own))
        values = [series for _, series in data.items()] if hasattr(data, "iloc") else pa.table(data).columns
    if not labels:
        raise InputError("The data has no columns.")
    if names is not None and len(names) != len(labels):
        raise InputError(f"The data has {len(labels)} columns, but {len(names)} are expected.")
    if names is None and len(set(labels)) < len(labels):
        raise InputError(f"The data has two columns named {max(labels, key=labels.count)!r}.")
    return dict(zip(names or labels, values, strict=True))


def as_array(data: Any) -> Any:
    """Return features that have no column labels as a NumPy or Dask array of two dimensions."""
    if hasattr(data, "nnz"):
        raise InputError("The features cannot be a sparse matrix. Pass categories as columns of text, not one-hot.")
    array = data if is_dask(data) or np.ma.isMaskedArray(data) else np.asarray(data)
    if isinstance(data, list | tuple) and array.dtype.kind == "U":  # NumPy has made text of the numbers too
        array = np.array(data, object)
    if array.ndim != 2:
        raise InputError(
            f"The features must have two dimensions, not {array.ndim}. Reshape your data to one row per example."
        )
    return array


def _as_vector(values: Any, name: str) -> Any:
    """Return one column as a chunked Arrow array. Plain NumPy numbers stay, and are copied a chunk at a time."""
    if len(shape := getattr(values, "shape", (0,))) != 1:
        raise InputError(f"{name!r} must have one dimension, not {len(shape)}.")
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} is {dtype}.")
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not np.ma.isMaskedArray(values):
        return np.asarray(values, dtype.newbyteorder("=") if dtype.itemsize <= 8 else np.float64)
    try:
        array = values if isinstance(values, pa.ChunkedArray | pa.Array) else _to_arrow(values)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"Column {name!r} must hold one type of value: {error}") from None
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a column. Long text becomes a dictionary, since Arrow's rows do not share strings as Python's do."""
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        return pa.chunked_array(values)
    if getattr(values, "dtype", None) == object and len(values):  # noqa: E721
        some = np.asarray(values)[np.linspace(0, len(values) - 1, 97).astype(int)]
        if sum(len(value) for value in some if isinstance(value, str)) > LONG_TEXT * len(some):
            import pandas as pd

            values = pd.Categorical(values)
    return pa.array(values, from_pandas=True)


def lazy_partitions(frame: Frame, optimise: bool = True) -> list[Any]:
    """Return a `Delayed` that gives a `FramePartition` for each run of rows of a Dask collection.

    Dask's optimiser may join partitions, and differently in each collection, so it is kept from those that must pair.
    """
    from dask.delayed import delayed

    features = frame.features if labels_of(frame.features) is not None else as_array(frame.features)
    blocks = _row_blocks(features, optimise and not any(map(is_dask, frame.beside.values())))
    lengths, beside = known_lengths(features), {}
    for key, values in frame.beside.items():
        parts, own = (_row_blocks(values, False), known_lengths(values)) if is_dask(values) else ([], None)
        if len(parts) == len(blocks) and (own is None or lengths is None or own == lengths):
            beside[key] = parts
        else:
            lengths = lengths or tuple(_compute_each(len, blocks))
            beside[key] = _recut(key, parts, own, lengths) if parts else _cut_in_memory(key, values, lengths)
    return [
        delayed(_partition)(block, {key: parts[i] for key, parts in beside.items()}, frame.names, f"partition {i}")
        for i, block in enumerate(blocks)
    ]


def _partition(features: Any, beside: Mapping[str, Any], names: tuple[str, ...] | None, name: str) -> FramePartition:
    return in_memory(Frame(features, beside, names), name)


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    """Return the rows in each of a Dask collection's partitions, if it knows them."""
    lengths: Any = collection.chunks[0] if _is_array(collection) else (np.nan,)
    return None if np.isnan(sum(lengths)) else lengths


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "rechunk")  # a DataFrame has an attribute for each of its columns


def _row_blocks(collection: Any, optimise: bool) -> list[Any]:
    if not _is_array(collection):
        return collection.to_delayed(optimize_graph=optimise)
    whole_rows = collection.rechunk({1: -1}) if collection.ndim == 2 and collection.numblocks[1] > 1 else collection
    return list(whole_rows.to_delayed(optimize_graph=optimise).ravel())


def _compute_each(fn: Callable[[Any], Any], parts: Sequence[Any]) -> Sequence[Any]:
    from dask.delayed import delayed

    return compute(*map(delayed(fn), parts))


def _cut_in_memory(key: str, values: Any, lengths: Sequence[int]) -> list[Any]:
    """Cut a column in memory where the features are cut. Each piece is a copy, or it would carry the whole column."""
    vector = _as_vector(values, key)
    _check_rows(key, len(vector), sum(lengths), ALL_ROWS)
    return [vector.take(np.arange(start, end)) for start, end in pairwise(accumulate(lengths, initial=0))]


def _recut(key: str, parts: Sequence[Any], own: Sequence[int] | None, lengths: Sequence[int]) -> list[Any]:
    """Cut a Dask column, whose `parts` have the lengths `own`, where the features are cut."""
    from dask.delayed import delayed

    edges = np.cumsum([0, *(own or _compute_each(len, parts))])
    starts, ends = edges[:-1], edges[1:]
    _check_rows(key, int(ends[-1]), sum(lengths), ALL_ROWS)
    pieces = []
    for start, end in pairwise(accumulate(lengths, initial=0)):
        touched = np.flatnonzero((starts < end) & (ends > start))
        skipped = int(start - starts[touched[0]]) if len(touched) else 0
        pieces.append(delayed(partial(_piece, key, skipped, end - start))([parts[i] for i in touched.tolist()]))
    return pieces


def _piece(key: str, skipped: int, rows: int, parts: Sequence[Any]) -> pa.ChunkedArray:
    """Join consecutive parts of a column, and return the `rows` rows that follow the first `skipped`."""
    tables = [pa.table({key: _as_vector(part, key)}) for part in parts] or [pa.table({key: pa.nulls(0)})]
    return pa.concat_tables(tables, promote_options="permissive")[key].slice(skipped, rows)


def _lazy_columns(partitions: Sequence[Any]) -> dict[str, Column]:
    """Return each column as the first partition with a value in it has it. Dask's own types are only a guess."""
    columns: dict[str, Column] = {}
    done = 0
    while done < len(partitions) and (not columns or any(map(_untyped, columns.values()))):
        batch = partitions[done : 4 * done + 1]
        for found in _compute_each(lambda partition: partition.columns if partition.rows else {}, batch):
            columns |= {name: column for name, column in found.items() if _untyped(columns.get(name))}
        done += len(batch)
    return columns


def _untyped(column: Column | None) -> bool:
    return column is None or (column.kind == "null" and not column.conflict)
