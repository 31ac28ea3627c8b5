"""Turn a model and its record back into a fitted estimator."""

import os
from collections.abc import Mapping
from typing import Any

from samplegd import model as files
from samplegd.data.outputs import read_record
from samplegd.errors import InputError
from samplegd.estimators.glm import SampleGDClassifier, SampleGDRegressor
from samplegd.model import Model
from samplegd.options import SPECS, Options

Fitted = SampleGDRegressor | SampleGDClassifier


def load_model(folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Fitted:
    """The fitted estimator in a folder that `save` or the command line wrote. Only its model.json is needed."""
    model = files.load_model(folder, storage_options)
    try:
        record = read_record(os.fspath(folder).removesuffix("/" + files.FILE), storage_options)
    except InputError:
        record = {}
    return estimator_of(model, record, storage_options)


def estimator_of(model: Model, result: Mapping[str, Any], storage_options: Mapping[str, Any] | None) -> Fitted:
    """`result` is the record of the job that made the model. Whatever it lacks is taken from the model."""
    candidates = [result, *result.get("runs", ())]
    own = next((each for each in candidates if each.get("coefficients") == model.fit["coefficients"]), None)
    record = {**model.fit, **(own or {}), "job": "train"}
    if own is not None:
        record["options"] = result.get("options", {})
        record["inputs"] = own.get("inputs", {}) | result.get("inputs", {})
    as_number = record.get("estimator") == SampleGDRegressor.__name__ or not model.family.classifies
    estimator = SampleGDRegressor() if as_number else SampleGDClassifier()
    options = _options(model, record, storage_options)
    estimator.set_params(**{name: getattr(options, name) for name in estimator.get_params()})
    return estimator._set_fit(model, record)


def _options(model: Model, record: Mapping[str, Any], storage_options: Mapping[str, Any] | None) -> Options:
    """The options that would fit this model again."""
    family, given = model.family, record.get("options") or {}
    values = {name: value for name, value in given.items() if name in SPECS} or {
        "link": family.link,
        "power": family.shape if family.name == "tweedie" else None,
        "theta": family.shape if family.name == "negative_binomial" else None,
        "positive": record["positive"],
        "missing": model.predictor.missing,
        **{name: record[name] for name in ("alpha", "l1_ratio", "robust")},
    }
    values |= {"family": family.name, "offset": model.predictor.offset, "exposure": model.predictor.exposure}
    values["categorical"] = [name for name in values.get("categorical", ()) if name != model.target]
    beside = record.get("inputs", {}).get("beside", ())
    values |= {role: None for role in ("weight", "offset", "exposure") if values.get(role) in beside}
    return Options(**values, storage_options=storage_options)
