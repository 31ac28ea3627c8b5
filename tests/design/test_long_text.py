"""Memory follows the distinct levels, and not the rows times the length of their text."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS, LENGTH = 50_000, 20_000  # a gigabyte, were each row to hold its own copy
LEVELS = ["x" * LENGTH + letter for letter in "abcde"]

SCRIPT = """
import sys, threading, time
import pandas as pd, psutil, pyarrow.parquet as pq
from samplegd import SampleGDRegressor
from samplegd.data.outputs import publish
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options
from samplegd.workflows.describe import describe
from samplegd.workflows.predict import predict
from samplegd.workflows.train import train

coded = pq.read_table(sys.argv[1] + "/dictionary.parquet", read_dictionary=["g"]).to_pandas()
shared = coded.assign(g=pd.Series(coded.g.cat.categories.to_numpy(object)[coded.g.cat.codes], dtype=object))
model = SampleGDRegressor().fit(coded[:50], "y")
on_y = train(coded[:50].assign(x=range(50)), Options(target="x", features=["y"]), LocalRunner()).model
served = model.to_sklearn()
describe(coded[:50], Options(), LocalRunner())
process = psutil.Process()
before = peak = process.memory_info().rss

def watch():
    global peak
    while True:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)

threading.Thread(target=watch, daemon=True).start()
for data in [sys.argv[1] + "/dictionary.parquet", sys.argv[1] + "/delta.parquet", coded, shared]:
    assert abs(model.predict(data) - coded.y).max() < 1e-6
    assert describe(data, Options(filter=["g != 'a'"]), LocalRunner()).columns["g"]["levels"] == 5
    assert SampleGDRegressor(filter=["g != 'a'"]).fit(data, "y").record_["rows"] == len(coded)
assert abs(served.predict(coded[["g"]]) - coded.y).max() < 1e-6
path = sys.argv[1] + "/dictionary.parquet"
for kept_by in (on_y, train(path, Options(target="y"), LocalRunner()).model):  # as a mere column, and as a feature
    with publish(sys.argv[1] + "/out", [], rows=True) as stage:
        assert stage.commit(predict(kept_by, path, LocalRunner(), stage.parts, ["g"]).record)["rows"] == len(coded)
assert train(path, Options(target="g", alpha=0.01, holdout=0.5), LocalRunner()).record["holdout"]["accuracy"] > 0.5
print(peak - before)
"""


@pytest.fixture
def folder(tmp_path):
    codes = np.arange(ROWS, dtype=np.int32) % 5
    table = pa.table({"g": pa.DictionaryArray.from_arrays(codes, LEVELS), "y": codes * 1.5})
    pq.write_table(table, tmp_path / "dictionary.parquet", store_schema=False)
    delta = {"use_dictionary": False, "column_encoding": {"g": "DELTA_BYTE_ARRAY"}}
    plain = table.slice(0, 1000).cast(pa.schema({"g": pa.string(), "y": pa.float64()}))
    pq.write_table(pa.concat_tables([plain] * (ROWS // 1000)), tmp_path / "delta.parquet", **delta)
    return tmp_path


def test_five_long_levels_take_little_memory(folder):
    done = subprocess.run([sys.executable, "-c", SCRIPT, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert int(done.stdout) < ROWS * LENGTH / 3
