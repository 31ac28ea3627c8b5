"""A fit's coefficients, their covariance and its intervals, as frames and arrays."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from samplegd.data.frames import is_dask
from samplegd.design.effects import Effects
from samplegd.model import Model
from samplegd.report.findings import by_class

INTERVAL = ["prediction", "lower", "upper"]
TESTS = {"statistic": "z", "p": "p", "lower": "lower", "upper": "upper"}


def coefficient_table(model: Model, classes: np.ndarray | None, order: np.ndarray | None) -> pd.DataFrame:
    """Return a row for the intercept and each coefficient. A multinomial has those for each of its `classes`.

    `order` gives the places of those classes among the model's.
    """
    if model.family.outputs == 1 or classes is None or order is None:
        return _of_class(model, None)
    return pd.concat([_of_class(model, model.classes[k]) for k in order], keys=list(classes), names=["class"])


def _of_class(model: Model, label: str | None) -> pd.DataFrame:
    fit = dict(model.fit)
    errors = {"intercept": fit["intercept_std_error"], "coefficients": fit["std_errors"]}
    sources = {"estimate": fit, "std_error": errors} | {name: fit["tests"].get(key, {}) for name, key in TESTS.items()}
    names = ["(intercept)", *by_class(fit, fit["coefficients"])[label]]
    table = pd.DataFrame(np.nan, pd.Index(names, name="name"), list(sources))
    for name, source in sources.items():
        if source.get("coefficients") is not None:
            intercept, others = (by_class(fit, source[key])[label] for key in ("intercept", "coefficients"))
            table[name] = np.array([intercept, *others.values()], float)
    return table


def covariance_matrix(model: Model, order: np.ndarray | None) -> np.ndarray:
    """Return the covariance of the rows of the `coefficient_table`."""
    root, labels = model.require_covariance().root, np.array(model.classes)
    if model.family.outputs > 1:
        root = root.reshape(len(root), len(labels), -1)[:, order].reshape(len(root), -1)
    root = np.where(coefficient_table(model, labels, order)["std_error"].isna(), np.nan, root)
    return root.T @ root


def effects_frame(effects: Effects) -> pd.DataFrame:
    """Return the columns `level` and `effect`. Integer levels stay exact, even beside the missing level."""
    table = effects.table()
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if table["level"].null_count else None)


def interval_frame(values: Any, X: Any) -> Any:
    """Return an array of the `INTERVAL` columns as a frame, with the index of `X` if that is pandas'."""
    if is_dask(values):
        import dask.dataframe as dd

        return dd.from_dask_array(values, INTERVAL)
    return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, INTERVAL)
