"""However a row group is decoded and cut into blocks, the rows are the file's."""

from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fits import assert_full_data_answer, assert_same_model, fit, oracle, table, write
from samplegd.data.opening import open_source
from samplegd.data.parquet import decoder as reader
from samplegd.data.parquet import planning
from samplegd.design import coder
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.options import Options
from samplegd.survey.sweep import Survey
from samplegd.workflows.studying import study_to_fit

WAYS = {"at once": {}, "by column": {"CALL_VALUES": 1}, "streamed": {"WHOLE_GROUP": 0}}


def mixed(rows, family="gaussian"):
    frame = table(rows, family, columns=3)
    frame.loc[frame.index % 7 == 0, "x1"] = np.nan
    frame.loc[frame.index[-20:], "x2"] = np.nan  # its indicator first turns up in the last block
    return frame.assign(**{"a.b": np.float32(frame.index % 11), "g": (frame.index % 5).astype(str)})


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("limit", [None, 1, 1000, 1501, 9999])
def test_every_way_of_decoding_gives_the_same_rows(tmp_path, monkeypatch, way, limit):
    for name, value in WAYS[way].items():
        monkeypatch.setattr(reader, name, value)
    monkeypatch.setattr("samplegd.data.parquet.decoder.chunk_rows", lambda schema: 600)
    frame = mixed(5000)
    source = open_source(write(frame, tmp_path, files=2, row_group_size=1000), Options(), LocalRunner())
    (partition,), names = source.partitions, ["g", "x1", "a.b", "x0"]
    chunks = list(partition.chunks(source.schema(names, ["g"]), limit))
    found = pa.Table.from_batches([chunk.batch for chunk in chunks]).to_pandas()
    pd.testing.assert_frame_equal(found.astype({"g": frame.g.dtype}), frame[names][:limit])
    assert np.concatenate([chunk.origins()[1] for chunk in chunks]).tolist() == [i % 2500 for i in found.index]


def test_blocks_of_any_size_give_the_same_fit(monkeypatch):
    frame = mixed(30_000, "poisson").assign(w=lambda f: 1.0 + f.index % 3, t=lambda f: 1.0 + f.index % 2)
    usual = fit(frame, family="poisson", weight="w", exposure="t")
    monkeypatch.setattr(coder, "BLOCK_VALUES", 0)
    monkeypatch.setattr(coder, "LEAST_BLOCK", 700)
    fitted = fit(frame, family="poisson", weight="w", exposure="t")
    reference = oracle(frame, fitted.record, var_weights=frame.w, exposure=frame.t)
    assert_same_model(fitted.record, usual.record)
    np.testing.assert_allclose(fitted.model.predict(frame), reference.fittedvalues, rtol=1e-3)
    frame.loc[29_000, "x0"] = -np.inf
    with pytest.raises(InputError, match=r"'x0' must be finite, but has -inf"):
        fitted.model.predict(frame)


@pytest.mark.parametrize("sweep", ["survey", "blocks"])
def test_a_task_holds_one_row_group_at_a_time(tmp_path, monkeypatch, sweep):
    monkeypatch.setattr(planning, "PARTITION_BYTES", (1 << 30, 1 << 30))
    rows, columns = 60_000, 20
    folder = write(table(3 * rows, columns=columns - 1), tmp_path, files=1, row_group_size=rows)
    studied = study_to_fit(folder, Options(target="y", method="full"), LocalRunner())
    (partition,), held, decode = studied.source.partitions, [], reader.Decoder.batches

    def watched(*arguments):
        held.append(pa.total_allocated_bytes())
        return decode(*arguments)

    monkeypatch.setattr(reader.Decoder, "batches", watched)
    Survey(studied.plan).of(partition) if sweep == "survey" else deque(studied.encoding.blocks(partition), 0)
    assert len(held) == 3
    assert max(held) - held[0] < 8 * rows * columns / 10


@pytest.fixture
def lake(tmp_path, monkeypatch):
    """Enough small files for only the footers of the first, the middle and the last to be read beforehand."""
    for name, value in {"MANY_FILES": 10, "MANY_ROWS": 1000, "SAMPLED_FOOTERS": 3}.items():
        monkeypatch.setattr(planning, name, value)
    return write(mixed(60_000, "binomial"), tmp_path, files=30, row_group_size=700)


def test_many_small_files_are_opened_once_in_a_pass(lake, monkeypatch):
    read, footer = [], planning.read_footer
    monkeypatch.setattr(planning, "read_footer", lambda *arguments: read.append(1) or footer(*arguments))
    pd.DataFrame({"other": ["type"]})[:0].to_parquet(lake / "part-0007.parquet")
    pd.read_parquet(lake / "part-0008.parquet")[:3].to_parquet(lake / "part-0008.parquet", index=False)
    frame = pd.concat([pd.read_parquet(file) for file in sorted(lake.iterdir()) if "0007" not in file.name])
    record = fit(lake).record
    assert (len(read), record["rows"]) == (3, len(frame))
    assert_full_data_answer(record, oracle(frame.reset_index(drop=True), record))


@pytest.mark.parametrize("options", [{}, {"features": ["x0", "new"]}])
@pytest.mark.parametrize("odd", ["part-0001.parquet", "part-0022.parquet"])
def test_one_odd_file_among_many_counts_as_if_every_footer_had_been_read(lake, monkeypatch, odd, options):
    rows = pd.read_parquet(lake / odd)
    rows.assign(new=np.cos(rows.index), x0=rows.x0.astype("float32")).to_parquet(lake / odd, index=False)
    record = fit(lake, **options).record
    monkeypatch.setattr(planning, "MANY_FILES", 100)
    assert "new" in record["coefficients"]
    assert_same_model(record, fit(lake, **options).record, within=1e-6)


def test_one_broken_file_among_many_is_named(lake):
    (lake / "part-0022.parquet").write_text("half an upload")
    with pytest.raises(InputError, match=r"Cannot read .*part-0022.parquet as Parquet"):
        fit(lake)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("limit", [None, 7])
def test_a_file_that_has_none_of_the_columns_still_gives_its_rows(tmp_path, monkeypatch, way, limit):
    for name, value in WAYS[way].items():
        monkeypatch.setattr(reader, name, value)
    pd.DataFrame({"a": range(10)}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"b": range(5)}).to_parquet(tmp_path / "2.parquet")
    source = open_source(tmp_path, Options(), LocalRunner())
    found = [v for chunk in source.partitions[0].chunks(source.schema("b"), limit) for v in chunk.batch[0].to_pylist()]
    assert found == [*[None] * 10, *range(5)][:limit]


ENCODINGS = {
    "g": ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"],
    "n": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "x0": ["BYTE_STREAM_SPLIT"],
    "flag": ["RLE"],
}


@pytest.mark.parametrize("pages", ["1.0", "2.0"])
@pytest.mark.parametrize(("name", "encoding"), [(name, each) for name, own in ENCODINGS.items() for each in own])
def test_every_encoding_gives_the_same_model(tmp_path, name, encoding, pages):
    frame = mixed(9000).assign(n=lambda f: f.index % 13, flag=lambda f: f.index % 3 == 0)
    frame.loc[::17, "g"] = None
    write(frame[:6000], tmp_path, 1, use_dictionary=False, column_encoding={name: encoding}, data_page_version=pages)
    pq.write_table(pa.Table.from_pandas(frame[6000:], preserve_index=False), tmp_path / "usual.parquet")
    assert_same_model(fit(frame).record, fit(tmp_path).record, within=1e-6)
