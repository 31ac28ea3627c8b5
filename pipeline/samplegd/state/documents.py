"""The format of the state's files: a header, a SHA-256 checksum, and one or two Arrow IPC streams compressed by zstd.

The first stream has the schema `ARRAYS`, with a row for each array, and facts as JSON in its metadata. A second one
holds rows of the data. A file names no code, and each module that stores one spells out its own keys.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

HEADER, HEADER_1 = b"samplegd-state 2\n", b"samplegd-state 1\n"
ARRAYS = pa.schema(
    {"name": pa.string(), "type": pa.string(), "shape": pa.list_(pa.int64()), "bytes": pa.large_binary()}
)


@dataclass(frozen=True)
class Document:
    """The contents of one file."""

    facts: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    rows: pa.Table | None = None

    def to_bytes(self) -> bytes:
        arrays = [
            {"name": name, "type": array.dtype.str, "shape": array.shape, "bytes": array.tobytes()}
            for name, array in self.arrays.items()
        ]
        first = pa.Table.from_pylist(arrays, ARRAYS.with_metadata({"facts": json.dumps(self.facts)}))
        sink = pa.BufferOutputStream()
        for table in [first] if self.rows is None else [first, self.rows.combine_chunks()]:
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
        packed = pa.compress(sink.getvalue(), "zstd", asbytes=True)
        return HEADER + hashlib.sha256(packed).digest() + packed

    @classmethod
    def from_bytes(cls, data: bytes) -> Document | None:
        """Return None if `data` is damaged or of an unknown version. Of version 1, only the feature list is read."""
        if (body := unpacked(data, HEADER)) is None:
            return _feature_list_of_version_1(data)
        source = pa.BufferReader(body)
        first = pa.ipc.open_stream(source).read_all()
        arrays = {a["name"]: np.frombuffer(a["bytes"], a["type"]).reshape(a["shape"]).copy() for a in first.to_pylist()}
        rows = pa.ipc.open_stream(source).read_all() if source.tell() < len(body) else None
        return cls(json.loads(first.schema.metadata[b"facts"]), arrays, rows)


def unpacked(data: bytes, header: bytes = HEADER) -> bytes | None:
    """Return what a file holds, decompressed, or None if its header or its checksum is wrong."""
    start = len(header) + hashlib.sha256().digest_size
    if data[:start] != header + hashlib.sha256(data[start:]).digest():
        return None
    return pa.input_stream(pa.py_buffer(data[start:]), compression="zstd").read()


def _feature_list_of_version_1(data: bytes) -> Document | None:
    """Version 1 held a line of JSON in which each container was a pair of its type's name and its contents."""
    kind, content = json.loads((unpacked(data, HEADER_1) or b"[null, null]").partition(b"\n")[0])
    if kind != "Settled":
        return None
    left_out = dict(pair for _, pair in content["left_out"][1])
    return Document({"choice": content["choice"], "features": content["order"][1], "left_out": left_out})


def digest(*values: Any) -> str:
    """Return a short name for plain values and arrays. Folders and feature lists are found by it, so it must stay."""
    return hashlib.sha256(json.dumps(_tagged(values)).encode() + b"\n").hexdigest()[:24]


def _tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return [type(value).__name__, list(map(_tagged, value))] if isinstance(value, tuple | list) else value
