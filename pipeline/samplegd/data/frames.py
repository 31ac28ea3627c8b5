"""Sources that are not files: NumPy, pandas, Polars and Arrow in memory, and Dask collections of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.parquet import parse_filters
from samplegd.data.schema import Column, columns_of, conform
from samplegd.data.source import Chunk, Source, Span, chunk_rows, coalesce
from samplegd.errors import InputError
from samplegd.options import Options

PARTITION_VALUES = 16_000_000


@dataclass(frozen=True)
class Frame:
    """Features, and columns that are given beside them, such as the target and the weights."""

    features: Any
    beside: Mapping[str, Any]
    names: tuple[str, ...] | None = None  # for an array's columns; x0, x1, ... by default


@dataclass(frozen=True)
class FramePartition:
    columns: Mapping[str, Any]  # NumPy or Arrow arrays of one length
    name: str
    first: int
    rows: int

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        size = chunk_rows(schema)
        end = self.first + min(self.rows, self.rows if limit is None else limit)
        spans = (Span(self.name, start, min(size, end - start)) for start in range(self.first, end, size))
        return coalesce((self._chunk(schema, span) for span in spans), size)

    def _chunk(self, schema: pa.Schema, span: Span) -> Chunk:
        arrays = []
        for field in schema:
            values = self.columns[field.name][span.first : span.first + span.rows]
            array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else pa.array(values)
            try:
                arrays.append(conform(array, field.type))
            except pa.ArrowException:
                raise InputError(f"Column {field.name!r} is {array.type} in {self.name}, not {field.type}.") from None
        return Chunk.of(pa.RecordBatch.from_arrays(arrays, schema=schema), span)


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def open_frame(data: Any, options: Options) -> Source:
    frame = data if isinstance(data, Frame) else Frame(data, {})
    sizes: list[int] | None
    if is_dask(frame.features):
        partitions, sizes = _lazy_partitions(frame), None
        first = partitions[0].compute()  # Dask's own idea of an object column's type is only a guess
    else:
        first = in_memory(frame, "the data")
        if not first.rows:
            raise InputError("The data has no rows.")
        step = max(PARTITION_VALUES // len(first.columns), 1)
        partitions = [
            FramePartition(first.columns, first.name, start, min(step, first.rows - start))
            for start in range(0, first.rows, step)
        ]
        sizes = [partition.rows for partition in partitions]
    columns = _columns(first.columns)
    curated = bool(frame.beside) or not hasattr(frame.features, "columns")
    return Source("the data", columns, partitions, sizes, *parse_filters(options, columns, {}), curated=curated)


def in_memory(frame: Frame, name: str) -> FramePartition:
    columns = _table(frame.features, frame.names)
    if not columns:
        raise InputError("The data has no columns.")
    rows = len(next(iter(columns.values())))
    for key, values in frame.beside.items():
        if key in columns:
            raise InputError(f"{key!r} is given twice: as a column of the features, and beside them.")
        columns[key] = _vector(values, key)
        if len(columns[key]) != rows:
            raise InputError(f"{key!r} has {len(columns[key]):,} rows, but the features have {rows:,}.")
    return FramePartition(columns, name, 0, rows)


def _table(data: Any, names: tuple[str, ...] | None) -> dict[str, Any]:
    if hasattr(data, "iloc"):
        labels, values = list(map(str, data.columns)), [series for _, series in data.items()]
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        labels, values = table.column_names, table.columns
    else:
        array = np.asarray(data)
        if array.ndim != 2:
            raise InputError(f"The features must have two dimensions, not {array.ndim}.")
        labels, values = [f"x{j}" for j in range(array.shape[1])], list(array.T)
    if names is not None and len(names) != len(labels):
        raise InputError(f"The data has {len(labels)} columns, but {len(names)} are expected.")
    if len(set(labels)) < len(labels):
        raise InputError(f"The data has two columns named {max(labels, key=labels.count)!r}.")
    return {label: _vector(column, label) for label, column in zip(names or labels, values, strict=True)}


def _vector(values: Any, name: str) -> Any:
    """Plain NumPy numbers stay as they are, and are copied a chunk at a time."""
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biuf":
        array = np.asarray(values)
        if array.ndim != 1:
            raise InputError(f"{name!r} must have one dimension, not {array.ndim}.")
        return array
    try:
        native = hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc")
        converted = pa.chunked_array(values) if native else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"Column {name!r} must hold one type of value: {error}") from None
    return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])


def _columns(arrays: Mapping[str, Any]) -> dict[str, Column]:
    types = {n: pa.from_numpy_dtype(a.dtype) if isinstance(a, np.ndarray) else a.type for n, a in arrays.items()}
    return columns_of(pa.schema(types), "The data")


def row_blocks(collection: Any) -> list[Any]:
    """A Dask array's or DataFrame's runs of whole rows, as `Delayed` objects."""
    if hasattr(collection, "chunks") and collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    return list(np.ravel(collection.to_delayed())) if hasattr(collection, "chunks") else collection.to_delayed()


def _lazy_partitions(frame: Frame) -> list[Any]:
    from dask.delayed import delayed

    blocks = row_blocks(frame.features)
    beside = {key: row_blocks(_aligned(values, frame.features)) for key, values in frame.beside.items()}
    for key, parts in beside.items():
        if len(parts) != len(blocks):
            raise InputError(f"{key!r} has {len(parts)} partitions, but the features have {len(blocks)}.")
    return [
        delayed(_partition)(block, {key: parts[i] for key, parts in beside.items()}, frame.names, f"partition {i}")
        for i, block in enumerate(blocks)
    ]


def _aligned(values: Any, features: Any) -> Any:
    """`values` as a Dask collection that is cut where the features are."""
    import dask.array as da

    known = hasattr(features, "chunks") and not np.isnan(features.shape[0])
    if is_dask(values) and not (known and hasattr(values, "chunks") and not np.isnan(values.shape[0])):
        return values
    if known:
        lengths = features.chunks[0]
    else:
        from dask.base import compute
        from dask.delayed import delayed

        lengths = compute(*map(delayed(len), row_blocks(features)))
    if len(values) != sum(lengths):
        raise InputError(f"The features have {sum(lengths):,} rows, but a column beside them has {len(values):,}.")
    return (values if is_dask(values) else da.from_array(np.asarray(values), chunks=-1)).rechunk({0: lengths})


def _partition(features: Any, beside: Mapping[str, Any], names: tuple[str, ...] | None, name: str) -> FramePartition:
    return in_memory(Frame(features, beside, names), name)
