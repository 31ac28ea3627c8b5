"""Models that earlier releases wrote open, and predict what those releases did.

Each folder in `models` is named for its release, which also wrote the predictions in `expected.json`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from samplegd import load_model

MODELS = sorted(path.parent for path in Path(__file__).parent.glob("models/*/*/model.json"))


@pytest.mark.filterwarnings("ignore:Unseen levels")  # a missing value is one, for a model that dropped such rows
@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_an_earlier_model_predicts_as_it_did(folder, tmp_path):
    expected = json.loads((folder.parent / "expected.json").read_text())[folder.name]
    rows, predictions = folder.parent / "rows.parquet", np.array(expected["predictions"], float)
    method = "predict_proba" if "classes" in expected else "predict"
    load_model(folder).save(tmp_path)
    for model in (load_model(folder), load_model(tmp_path)):
        np.testing.assert_allclose(getattr(model, method)(rows), predictions, rtol=1e-12)
        assert [str(label) for label in getattr(model, "classes_", [])] == expected.get("classes", [])
        assert "intercept" in model.summary().lower()
    frame = pq.read_table(rows).to_pandas(integer_object_nulls=True)[model.feature_names_in_]
    known = ~np.isnan(predictions).reshape(len(frame), -1).any(axis=1)
    np.testing.assert_allclose(getattr(model.to_sklearn(), method)(frame[known]), predictions[known], rtol=1e-9)


@pytest.mark.filterwarnings("error:Unseen levels")
def test_an_earlier_model_finds_its_times_in_other_units_and_zones():
    folder = next(folder for folder in MODELS if folder.name == "gaussian")
    model, rows = load_model(folder), pd.read_parquet(folder.parent / "rows.parquet")
    other = rows.assign(
        day=pd.to_datetime(rows.day), ns=rows.ns.dt.as_unit("ms"), paris=rows.paris.dt.tz_convert("UTC")
    )
    np.testing.assert_array_equal(model.predict(other), model.predict(rows))
