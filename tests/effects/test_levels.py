"""Looking levels up, and keeping rows between passes."""

import gc
import os
import pickle

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from samplegd.design.level_index import LevelIndex, distinct, in_order, spelled_levels
from samplegd.effects import spill

KINDS = [
    (pa.int8(), st.integers(-3, 9)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3)),
    (pa.string(), st.text("a:\0é", max_size=3)),
]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(KINDS), min_size=1, max_size=3), st.data())
def test_the_index_is_a_dictionary(kinds, data):
    rows = st.lists(st.tuples(*(values | st.none() for _, values in kinds)), min_size=1, max_size=20)
    known, others = data.draw(rows), data.draw(rows)

    def batch(rows):
        return pa.record_batch({str(k): pa.array([row[k] for row in rows], kind) for k, (kind, _) in enumerate(kinds)})

    levels = in_order(distinct([pa.table({n: spelled_levels(batch(known)[n], n) for n in batch(known).schema.names})]))
    places = {tuple(row.values()): k for k, row in enumerate(levels.to_pylist())}
    assert len(places) == len(levels) and places.keys() == set(known)
    assert LevelIndex(levels).places(batch(others + known)[1:]).tolist() == [
        places.get(row, -1) for row in (others + known)[1:]
    ]


def test_new_rows_may_have_another_type():
    index = LevelIndex(pa.table({"id": [1, 2**62 + 1, None]}))
    for values, places in [
        ([1.0, 1.5, np.nan], [0, -1, 2]),
        (["01", str(2**62 + 1), "9" * 19, "x", None], [0, 1, -1, -1, 2]),
    ]:
        assert index.places(pa.record_batch({"id": values})).tolist() == places
    text = LevelIndex(pa.table({"id": pa.array(["01", "2"], pa.large_string())}))
    assert text.places(pa.record_batch({"id": [1, 2, None]})).tolist() == [-1, 1, -1]


def test_rows_beyond_the_allowance_go_to_a_file_without_a_name(tmp_path, monkeypatch):
    gc.collect()
    monkeypatch.setattr(spill, "_folder", lambda: str(tmp_path))
    arrays = {"a": np.arange(3000.0).reshape(3, -1)[:, ::2], "none": np.zeros((0, 5), np.int32)}
    before = spill._in_memory
    kept = [spill.Kept(arrays, before + 30_000) for _ in range(5)]
    assert spill._in_memory - before == 24_000 and not os.listdir(tmp_path)
    del kept[3]
    for each in (*kept, pickle.loads(pickle.dumps(kept[-1]))):
        np.testing.assert_equal(each.load(), arrays)
    del kept, each
    assert spill._in_memory == before and spill._file() is None
