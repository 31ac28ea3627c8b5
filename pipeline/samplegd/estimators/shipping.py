"""The functions of the Python API that judge a model and ship it: `train`, `evaluate` and `export`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from samplegd import __version__
from samplegd.data.listing import is_path, paths_in
from samplegd.data.outputs import publish
from samplegd.data.relative import settled
from samplegd.errors import InputError
from samplegd.estimators.functions import Fitted, estimator_of, load_model
from samplegd.estimators.inputs import fit_task, runner_for
from samplegd.estimators.parameters import all_but, python_wording, refuse_unknown, with_options
from samplegd.model import FILE, Model
from samplegd.options import Options
from samplegd.report import REPORT, render
from samplegd.report.text import Summary, summary_of
from samplegd.workflows import evaluate as evaluating
from samplegd.workflows import export as exporting
from samplegd.workflows.folders import write_result
from samplegd.workflows.publishing import approve
from samplegd.workflows.settings import Publishing, holds_out

TRAIN = all_but("target")
EVALUATE = ("weight", "filter", "snapshot", "storage_options")

Folder = str | os.PathLike[str]


@with_options(TRAIN)
def train(
    data: Any, target: Any = None, *, out: Folder, max_loss_increase: float | None = None,
    keep_versions: int | None = None, report: bool = True, **options: Any,
) -> Fitted:  # fmt: skip
    """Fit a model and publish it in the folder `out`, as `samplegd train` does. Return the fitted estimator.

    With `max_loss_increase`, raise `NotPublished` and leave the folder as it is unless the guard passes.
    `keep_versions` keeps that many of the last models, and `report` writes one if rows are held out.
    """
    refuse_unknown("train", options, TRAIN)
    with python_wording():
        publishing = Publishing(max_loss_increase, report, keep_versions)
        task = fit_task(data, options, {"target": target})
        storage, report = task.options.storage_options, publishing.report and holds_out(task.options)
        with publish(out, paths_in(data) if is_path(data) else (), storage, names=[FILE, *[REPORT] * report]) as stage:
            result = approve(task.data, task.options, task.runner, publishing.max_loss_increase, out, stage)
            record = task.full_record("train", result.record) | {"versions": {"samplegd": __version__}}
            record["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
            record = write_result(
                stage, os.fspath(out), record, result, render if report else None, publishing.keep_versions
            )
    return estimator_of(result.model, record, storage)


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. Its `record` is that of `samplegd evaluate`."""

    record: dict[str, Any] = field(repr=False)

    def by(self, column: str) -> pd.DataFrame:
        """Actual against expected for each level or band of one of the columns that were asked for."""
        if column not in self.record["by"]:
            raise InputError(f"Column {column!r} was not among those in `by`.")
        return pd.json_normalize(self.record["by"][column], sep="_").set_index("level")

    def summary(self) -> Summary:
        """The text that `samplegd evaluate` prints."""
        return summary_of(self.record, "evaluate")

    def report(self) -> str:
        """The report, as one page of HTML."""
        return render(self.record)[REPORT].decode()

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@with_options(EVALUATE)
def evaluate(
    model: Fitted | Folder, data: Any, y: Any = None, *, by: str | Sequence[str] = (),
    against: Fitted | Folder | None = None, sample_weight: Any = None, offset: Any = None, exposure: Any = None,
    **options: Any,
) -> Evaluation:  # fmt: skip
    """Score a fitted estimator, or a model's folder, on labelled rows in one pass.

    `by` names columns to give actual against expected by, and `against` is another model to compare with. The target,
    weight, offset and exposure are the columns that the model was fitted with, unless they are given as in `score`.
    """
    refuse_unknown("evaluate", options, EVALUATE)
    if sample_weight is not None and options.get("weight") is not None:
        raise InputError("Give the option `weight` or the argument sample_weight, not both.")
    given = {"target": y, "weight": sample_weight, "offset": offset, "exposure": exposure}
    with python_wording():
        checked, runner = Options(**options), runner_for(data)
        rows, first = _applied(_fitted(model, checked.storage_options), data, given)
        second = None if against is None else _applied(_fitted(against, checked.storage_options), data, given)[1]
        columns = [by] if isinstance(by, str) else by
        result = evaluating.evaluate(first, rows, settled(rows, checked, runner), runner, columns, second)
    return Evaluation({"job": "evaluate", **result.record})


def export(
    model: Fitted | Folder, format: str = "sql", *, dialect: str | None = None, table: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> str:  # fmt: skip
    """Return a fitted estimator, or a model's folder, as `sql` or as a rating table in `csv`.

    The SQL is for the `dialect` duckdb and the `table` data, unless they are given.
    """
    with python_wording():
        return exporting.export(_fitted(model, storage_options)._model, format, dialect, table)


def _fitted(model: Fitted | Folder, storage_options: Mapping[str, Any] | None) -> Fitted:
    if isinstance(model, str | os.PathLike):
        return load_model(model, storage_options)
    if not isinstance(model, Fitted):
        raise InputError(f"A model is a fitted estimator of samplegd or a folder, and not a {type(model).__name__}.")
    check_is_fitted(model)
    return model


def _applied(estimator: Fitted, data: Any, given: Mapping[str, Any]) -> tuple[Any, Model]:
    """Return the rows, and the estimator's model with the names that its columns have in them."""
    rows, predictor, roles = estimator._new_rows(data, given)
    model, record = estimator._model, estimator.record_
    weight = model.fit.get("weight") or record.get("options", {}).get("weight")
    weight = roles.get("weight") or (None if weight in record["inputs"].get("beside", ()) else weight)
    model = replace(model, predictor=predictor, fit={**model.fit, "weight": weight})
    return rows, replace(model, target=roles["target"], response=None) if "target" in roles else model
