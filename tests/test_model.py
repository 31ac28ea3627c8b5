"""The model file. Those that earlier releases wrote open, and predict what those releases did.

Each folder in `models` is named for its release, which also wrote the predictions in `expected.json`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from fits import fit, mixed
from samplegd import InputError, load_model
from samplegd.model import Model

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


def test_version_1_of_the_model_file_opens():
    stored = {
        "format": "samplegd-model", "version": 1, "family": "poisson", "link": "log", "shape": 1.0, "target": "y",
        "classes": [], "label_type": "integer", "offset": None, "exposure": "years", "missing": "fill", "fit": {},
        "intercept": [0.5], "categories": ["g"],
        "numbers": [{"column": "x", "date": False, "mean": 3.0, "coefficient": [0.25]}],
        "levels": [{"column": "x", "level": None, "mean": 0.1, "coefficient": [-1.0]},
                   {"column": "g", "level": "a", "mean": 0.75, "coefficient": [0.0]},
                   {"column": "g", "level": "b", "mean": 0.25, "coefficient": [2.0]}],
    }  # fmt: skip
    rows = pd.DataFrame({"x": [2, None], "g": ["b", "new"], "years": [1, 3]})
    with pytest.warns(match="'g'"):
        assert Model.from_json(json.dumps(stored), "m").predict(rows) == pytest.approx([np.exp(3), 3 * np.exp(0.75)])
    for damaged, words in [({**stored, "version": 4}, "upgrade"), ({**stored, "intercept": [None]}, "not a number")]:
        with pytest.raises(InputError, match=words):
            Model.from_json(json.dumps(damaged), "m")


def test_a_model_of_plain_columns_is_one_that_a_reader_of_version_1_can_use():
    frame = mixed(2000).assign(day=lambda f: pd.Timestamp("2024-01-01") + pd.to_timedelta(f["count"], "D"))
    model = fit(frame, features=["plan", "day", "x1"]).model
    stored = json.loads(model.to_json())
    assert set(stored) == {*json.loads((MODELS[0] / "model.json").read_text()), "typed_categories", "covariance"}
    assert stored["version"] == 1
    assert [(entry["column"], entry["date"]) for entry in stored["numbers"]] == [("day", True), ("x1", False)]
    np.testing.assert_allclose(Model.from_json(model.to_json(), "m").predict(frame), model.predict(frame), rtol=1e-12)
