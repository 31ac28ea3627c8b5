"""The functions of the Python API: `compare`, `sample` and `load_model`. See also `shipping`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from samplegd import model as files
from samplegd.data.outputs import read_record
from samplegd.errors import InputError
from samplegd.estimators.glm import SampleGDClassifier, SampleGDRegressor
from samplegd.estimators.inputs import fit_task
from samplegd.estimators.parameters import COLUMNS, all_but, python_wording, refuse_unknown, with_options
from samplegd.model import Model
from samplegd.options import SOLVERS, SPECS, Options, chosen
from samplegd.workflows import compare as comparing
from samplegd.workflows import sample as sampling

COMPARE = all_but("target", "state", "refit", "method", "correct", "project")
SAMPLE = (*COLUMNS, "family", "variance", "scale", "sample_size", "seed")
COSTS = ("rows", "sample_rows", "columns", "epochs", "passes", "seconds", "distance", "converged")

Fitted = SampleGDRegressor | SampleGDClassifier


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns."""

    model: Fitted  # the default fit
    record: dict[str, Any] = field(repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each run: its cost, its distance from the optimum, and its metrics on the holdout."""
        runs = self.record["runs"]
        costs = pd.DataFrame(runs, columns=["name", *COSTS])
        metrics = pd.DataFrame([run["holdout"] or {} for run in runs]).drop(columns="rows", errors="ignore")
        return costs.join(metrics).set_index("name")


@with_options(COMPARE)
def compare(data: Any, target: Any = None, *, solvers: Sequence[str] = (), **options: Any) -> Comparison:
    """Descent on the sample against descent on the full data. `target` is a column's name, or its values.

    It is left out if the formula has it. `solvers` names more solvers to run on both.
    """
    refuse_unknown("compare", options, COMPARE)
    solvers = [solvers] if isinstance(solvers, str) else solvers
    with python_wording():
        solvers = [chosen("solvers", solver, SOLVERS) for solver in solvers]
        task = fit_task(data, options, {"target": target})
        fit = comparing.compare(task.data, task.options, task.runner, solvers)
    record = task.full_record("compare", fit.record)
    return Comparison(estimator_of(fit.model, record, task.options.storage_options), record)


@with_options(SAMPLE)
def sample(data: Any, target: Any = None, **options: Any) -> pd.DataFrame:
    """Rows of the data, with a column `sample_weight` under which they keep its means and variances.

    With a `target`, rare outcomes are kept too. The job's record is the frame's `attrs["record"]`.
    """
    refuse_unknown("sample", options, SAMPLE)
    with python_wording():
        task = fit_task(data, options, {"target": target})
        result = sampling.sample(task.data, task.options, task.runner)
        rows = task.runner.fetch(result.table)
    frame = rows.cast(sampling.as_text(rows.schema)).to_pandas()
    frame.attrs["record"] = task.full_record("sample", result.record)
    return frame


def load_model(folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Fitted:
    """The fitted estimator in a folder that `save` or the command line wrote. Only its model.json is needed."""
    model = files.load_model(folder, storage_options)
    try:
        record = read_record(os.fspath(folder).removesuffix("/" + files.FILE), storage_options)
    except InputError:
        record = {}
    return estimator_of(model, record, storage_options)


def estimator_of(model: Model, result: Mapping[str, Any], storage_options: Mapping[str, Any] | None) -> Fitted:
    """Return a fitted estimator from a model and its job's record. Whatever that lacks is taken from the model."""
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
        "formula": record.get("formula"),
        **model.grouping_options,
        **{name: record[name] for name in ("alpha", "l1_ratio", "robust")},
    }
    values |= {"family": family.name, "offset": model.predictor.offset, "exposure": model.predictor.exposure}
    values["categorical"] = [name for name in values.get("categorical", ()) if name != model.target]
    beside = record.get("inputs", {}).get("beside", ())
    values |= {role: None for role in ("weight", "offset", "exposure") if values.get(role) in beside}
    return Options(**values, storage_options=storage_options)
