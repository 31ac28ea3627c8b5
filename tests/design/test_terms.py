"""A new kind of term is one definition: the two below work in training, prediction, the model file and --state."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from fits import assert_full_data_answer, fit, oracle, outcome, write
from samplegd import SampleGDRegressor, load_model
from samplegd.design import terms
from samplegd.design.columns import floats
from samplegd.design.design import Design
from samplegd.design.terms import Category, Date, Number, Term, register
from samplegd.errors import InputError


@dataclass(frozen=True)
class Polar(Term):
    """Two inputs, and two dense columns."""

    name: str
    axes: tuple[str, str]

    @classmethod
    def parse(cls, text):
        match = re.fullmatch(r"polar\((\w+), (\w+)\)", text)
        return match and cls(text, match.groups())

    def inputs(self):
        return dict.fromkeys(self.axes, "number")

    def dense_names(self):
        return f"{self.name}[radius]", f"{self.name}[angle]"

    def dense(self, chunk):
        x, y = (floats(chunk, name) for name in self.axes)
        return np.hypot(x, y), np.arctan2(y, x)


@dataclass(frozen=True)
class Weekday(Term):
    """A coded column that is no input column."""

    name: str
    column: str

    @classmethod
    def parse(cls, text):
        match = re.fullmatch(r"weekday\((\w+)\)", text)
        return match and cls(text, match[1])

    def inputs(self):
        return {self.column: "date"}

    def coded_names(self):
        return (self.name,)

    def coded(self, chunk):
        return (pc.day_of_week(chunk.batch.column(self.column)),)


FEATURES = ["region", "polar(a, b)", "weekday(day)", "a"]


@pytest.fixture(autouse=True)
def registered():
    known = dict(terms.KINDS)
    register(Polar), register(Weekday)
    yield
    terms.KINDS.clear()
    terms.KINDS.update(known)


@pytest.fixture
def frame():
    random, rows = np.random.default_rng(0), 12_000
    frame = pd.DataFrame(random.standard_normal((rows, 2)), columns=["a", "b"])
    frame["region"] = random.choice(["north", "south", "west"], rows)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 100, rows), "D")
    eta = 0.3 * np.hypot(frame.a, frame.b) - 0.1 * np.arctan2(frame.b, frame.a) + 0.2 * (frame.day.dt.day_of_week > 4)
    return frame.assign(y=outcome(eta.to_numpy(), "poisson", random), b=frame.b.mask(random.random(rows) < 0.02))


def expanded(frame):
    """The frame with the terms' columns written out."""
    columns = {
        "polar(a, b)[radius]": np.hypot(frame.a, frame.b),
        "polar(a, b)[angle]": np.arctan2(frame.b, frame.a),
        "weekday(day)": frame.day.dt.day_of_week,
    }
    return frame.assign(**columns)


@pytest.mark.parametrize("options", [{}, {"sample_size": 2000, "scale": "minmax"}, {"method": "full"}])
def test_a_new_term_is_fitted_as_statsmodels_fits_its_columns(frame, options, tmp_path):
    record = fit(write(frame, tmp_path), family="poisson", features=FEATURES, **options).record
    assert record["features"] == ["region", "a", "b", "day"]
    assert list(record["coefficients"])[2:7] == [
        "polar(a, b)[radius]",
        "polar(a, b)[radius]=(missing)",
        "polar(a, b)[angle]",
        "polar(a, b)[angle]=(missing)",
        "weekday(day)=1",
    ]
    assert record["aliased"] == ["polar(a, b)[angle]=(missing)"]
    assert_full_data_answer(record, oracle(expanded(frame), record))


def test_a_saved_model_computes_a_new_term_from_raw_columns(frame, tmp_path):
    fitted = SampleGDRegressor(family="poisson", features=FEATURES).fit(frame, "y")
    fitted.save(tmp_path / "model")
    reference = oracle(expanded(frame), fitted.record_)
    loaded, raw = load_model(tmp_path / "model"), frame.drop(columns="y")
    for rows in (raw, write(raw, tmp_path / "rows")):
        np.testing.assert_allclose(loaded.predict(rows), reference.fittedvalues, rtol=1e-3)
    with pytest.raises(InputError, match="needs column 'b'"):
        loaded.predict(raw.drop(columns="b"))
    with pytest.raises(InputError, match=r"'day' is .*fitted on time values"):
        loaded.predict(raw.assign(day=1.0))
    with pytest.raises(InputError, match=r"cannot compute the term 'polar\(a, b\)'"):
        loaded.to_sklearn()
    del terms.KINDS["Polar"]
    with pytest.raises(InputError, match="unknown kind 'Polar'"):
        load_model(tmp_path / "model")


def test_state_keeps_a_new_term_and_reads_only_new_files(frame, tmp_path):
    data, options = write(frame[:9000], tmp_path / "data"), {"features": FEATURES, "state": str(tmp_path / "state")}
    fit(data, **options)
    frame[9000:].to_parquet(data / "part-0004.parquet", index=False)
    record = fit(data, **options).record
    assert record["files_read"] == 1
    assert_full_data_answer(record, oracle(expanded(frame), record))


def test_a_term_names_the_input_that_is_absent(frame):
    with pytest.raises(InputError, match="--features: there is no column 'c'"):
        fit(frame, features=["polar(a, c)"])


def test_a_design_survives_json():
    design = Design((Category("c"), Polar("p", ("a", "b")), Date("day"), Number("a")))
    assert Design.from_json(json.loads(json.dumps(design.to_json()))) == design
    assert design.inputs == ("c", "a", "b", "day")
    assert design.term_of == {"c": "c", "p[radius]": "p", "p[angle]": "p", "day": "day", "a": "a"}


def test_the_term_on_the_architecture_page():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    exec(re.search(r"```python\n(@register.*?)```", page, re.DOTALL)[1], dict(globals()))
    income = np.random.default_rng(0).lognormal(size=500)
    frame = pd.DataFrame({"income": income, "y": np.log(income) + np.cos(np.arange(500))})
    model = fit(frame, features=["log(income)"]).model
    assert model.predict(frame) == pytest.approx(np.polyval(np.polyfit(np.log(income), frame.y, 1), np.log(income)))
