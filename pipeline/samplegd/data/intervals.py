"""pandas' intervals, which Arrow holds as pairs of edges. They are read as the text that pandas prints: `(0, 10]`."""

import json

import pyarrow as pa
import pyarrow.compute as pc

BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}


def brackets_of(field: pa.Field) -> str | None:
    """Return the two brackets of a column of intervals, or None for any other column.

    Until pandas has registered its types with Arrow in this process, the field's metadata is all that tells.
    """
    type_ = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if getattr(type_, "extension_name", None) == "pandas.interval":
        return BRACKETS[type_.closed]
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.interval":
        return BRACKETS[json.loads(notes[b"ARROW:extension:metadata"])["closed"]]
    return None


def as_text(array: pa.Array, brackets: str) -> pa.Array:
    """Return the intervals as text. A dictionary stays one, in its own order."""
    if pa.types.is_dictionary(array.type):
        levels = as_text(array.dictionary, brackets)
        return pa.DictionaryArray.from_arrays(array.indices, levels, ordered=array.type.ordered)
    edges = (side.dictionary_encode() for side in getattr(array, "storage", array).flatten())
    left, right = (pa.array(map(str, e.dictionary.to_pandas()), pa.string()).take(e.indices) for e in edges)
    return pc.binary_join_element_wise(brackets[0], left, ", ", right, brackets[1], "")
