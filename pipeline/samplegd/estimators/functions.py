"""The `compare` and `sample` jobs, as functions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from samplegd.estimators.inputs import fit_task
from samplegd.estimators.loading import Fitted, estimator_of
from samplegd.estimators.parameters import COLUMNS, all_but, python_wording, refuse_unknown, with_options
from samplegd.options import SOLVERS, chosen
from samplegd.workflows import compare as comparing
from samplegd.workflows import sample as sampling

COMPARE = all_but("target", "state", "method", "correct", "project")
SAMPLE = (*COLUMNS, "family", "variance", "scale", "sample_size", "seed")
COSTS = ("rows", "sample_rows", "columns", "epochs", "passes", "seconds", "distance", "converged")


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
def compare(data: Any, target: Any, *, solvers: Sequence[str] = (), **options: Any) -> Comparison:
    """Descent on the sample against descent on the full data. `target` is a column's name, or its values.

    `solvers` names more solvers to run on both.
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
