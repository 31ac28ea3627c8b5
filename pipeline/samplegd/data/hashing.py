"""Random numbers that depend on the seed and on a row's identity or value, never on who computes them."""

import numpy as np
import pyarrow as pa

from samplegd.common.jit import compiled
from samplegd.data.source import text_hash
from samplegd.data.values import as_levels, is_text


def uniform(ids: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Return a number in (0, 1) for each id. Different purposes get independent numbers."""
    return _uniform(ids, np.uint64(text_hash(f"{purpose} {seed}")))


def value_ids(array: pa.Array) -> np.ndarray:
    """Return an id for each value, which is the same under any type that a file gives it."""
    if pa.types.is_timestamp(array.type):
        array = array.view(pa.timestamp(array.type.unit))  # the instant, in whichever zone it is shown
    levels = array.dictionary_encode() if is_text(array.type) else as_levels(array)  # bytes need not be UTF-8
    text = levels.dictionary.cast(pa.large_binary())
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int64, len(text) + 1, text.offset * 8) if len(text) else np.zeros(1, np.int64)
    ids = _text_ids(ends.copy(), np.frombuffer(data or b"", np.uint8).copy())
    return ids[levels.indices.fill_null(len(text)).to_numpy()]


@compiled
def _uniform(ids: np.ndarray, salt: np.uint64) -> np.ndarray:
    """Return the output of the SplitMix64 generator at each id."""
    out = np.empty(len(ids))
    for i in range(len(ids)):
        z = ids[i] * np.uint64(0x9E3779B97F4A7C15) + salt
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[i] = (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52
    return out


@compiled
def _text_ids(ends: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return the FNV-1a hash of each string, and then 0 for null."""
    out = np.zeros(len(ends), np.uint64)
    for i in range(len(ends) - 1):
        h = np.uint64(0xCBF29CE484222325)
        for j in range(ends[i], ends[i + 1]):
            h = (h ^ np.uint64(data[j])) * np.uint64(0x100000001B3)
        out[i] = h
    return out
