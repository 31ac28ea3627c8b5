"""The format of the state's files: a checksum, then a compressed JSON tree and the arrays that it points to.

Reading builds only the dataclasses that the reader expects, so a file can neither name nor run code.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pyarrow as pa

VERSION = 1
HEADER = f"samplegd-state {VERSION}\n".encode()
CHECKSUM = 32
MAPPINGS: dict[str, Any] = {"dict": dict, "counter": Counter}
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "list": list, "frozenset": frozenset}


def digest(*values: Any) -> str:
    """A short name for plain values, arrays and dataclasses of them."""
    return hashlib.sha256(_body(values)).hexdigest()[:24]


def dumps(value: Any) -> bytes:
    packed = pa.compress(_body(value), "zstd", asbytes=True)
    return HEADER + hashlib.sha256(packed).digest() + packed


def loads(data: bytes, classes: Iterable[type]) -> Any:
    """The value, or None if `data` is damaged or of another version."""
    try:
        tree, _, blob = unpacked(data).partition(b"\n")
        return _built(json.loads(tree), memoryview(blob), {kind.__name__: kind for kind in classes})
    except (KeyError, TypeError, ValueError, OSError):
        return None


def unpacked(data: bytes) -> bytes:
    start = len(HEADER) + CHECKSUM
    if data[:start] != HEADER + hashlib.sha256(data[start:]).digest():
        raise ValueError("the header or the checksum is wrong")
    return pa.input_stream(pa.py_buffer(data[start:]), compression="zstd").read()


def _body(value: Any) -> bytes:
    blob = bytearray()
    return json.dumps(_tree(value, blob)).encode() + b"\n" + blob


def _tree(value: Any, blob: bytearray) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return ["array", _placed(value.tobytes(), blob), value.dtype.str, value.shape]
    if isinstance(value, pa.Table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value.combine_chunks())
        return ["table", _placed(sink.getvalue().to_pybytes(), blob)]
    if is_dataclass(value):
        return [type(value).__name__, {field.name: _tree(getattr(value, field.name), blob) for field in fields(value)}]
    if isinstance(value, Mapping):
        return ["counter" if isinstance(value, Counter) else "dict", [_tree(item, blob) for item in value.items()]]
    if type(value) in COLLECTIONS.values():
        return [
            type(value).__name__,
            [_tree(item, blob) for item in (sorted(value) if isinstance(value, frozenset) else value)],
        ]
    raise TypeError(f"the state cannot hold a {type(value).__name__}")


def _placed(data: bytes, blob: bytearray) -> tuple[int, int]:
    blob += data
    return len(blob) - len(data), len(blob)


def _built(tree: Any, blob: memoryview, classes: Mapping[str, type]) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, content, *rest = tree
    if kind == "array":
        return np.frombuffer(blob[slice(*content)], rest[0]).reshape(rest[1]).copy()
    if kind == "table":
        return pa.ipc.open_stream(bytes(blob[slice(*content)])).read_all()
    if isinstance(content, dict):
        return classes[kind](**{name: _built(item, blob, classes) for name, item in content.items()})
    items = [_built(item, blob, classes) for item in content]
    return MAPPINGS[kind](dict(items)) if kind in MAPPINGS else COLLECTIONS[kind](items)
