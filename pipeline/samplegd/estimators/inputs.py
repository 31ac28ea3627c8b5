"""From the arguments of `fit` and `predict` to what the workflows read, and where they run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from samplegd.common.redaction import redact
from samplegd.data.frames import Frame, as_array, is_dask, labels_of, numbered, open_frame
from samplegd.data.listing import Paths, is_path, paths_in
from samplegd.data.relative import settled
from samplegd.data.source import Source
from samplegd.engine.current import current_runner
from samplegd.engine.runner import LocalRunner, Runner
from samplegd.errors import InputError, nearest
from samplegd.options import Options

ARGUMENTS = {"target": "y", "weight": "sample_weight", "offset": "offset", "exposure": "exposure"}


def runner_for(data: Any) -> Runner:
    """Return the current runner, or a local one for rows that are already in this process's memory."""
    return current_runner() if is_path(data) or is_dask(data) else LocalRunner()


@dataclass(frozen=True)
class FitTask:
    """A workflow's arguments, and how the caller gave the columns."""

    data: Source | Paths
    options: Options
    runner: Runner
    columns: tuple[str, ...] | None = None  # the features, if they were given apart from the target
    named: bool = True  # False if the features are known only by position
    beside: tuple[str, ...] = ()  # the columns that were given as values, beside the features

    def full_record(self, job: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """Return a workflow's record with the options added, and what new rows must look like."""
        shape = {"columns": self.columns and list(self.columns), "named": self.named, "beside": list(self.beside)}
        paths = {"paths": list(map(redact, paths_in(self.data)))} if is_path(self.data) else {}
        options = self.options.record()
        options["state"] = options["state"] and redact(options["state"])
        return {"job": job, **record, "options": options, "inputs": record.get("inputs", {}) | paths | shape}


def fit_task(X: Any, settings: Mapping[str, Any], given: Mapping[str, Any], all_features: bool = False) -> FitTask:
    """Turn the arguments of `fit` into a task.

    `given` maps roles, such as the target, to a column's name or to its values. With `all_features`, or where the
    target is given apart, no column of a frame is left out for looking like an id or a date.
    """
    given = {role: value for role, value in given.items() if value is not None}
    for role in given:
        if settings.get(role) is not None:
            raise InputError(f"Give the option `{role}` or the argument {ARGUMENTS[role]}, not both.")
    if is_path(X):
        _require_names(given)
        return FitTask(X, settled(X, Options(**{**settings, **given}), runner_for(X)), runner_for(X))
    X, labels = _with_labels(X)
    named = labels is not None and (isinstance(given.get("target"), str) or _all_text(labels))
    columns = tuple(map(str, labels or ())) if named else numbered(_width(X, labels))
    roles, beside = _name_columns(given, columns)
    frame = Frame(X, beside, None if named else columns)
    options = settled(frame, Options(**{**settings, **roles}), runner_for(X))
    curated = all_features or labels is None or options.target in beside
    source = replace(open_frame(frame, options), curated=curated)
    apart = curated and options.target not in columns
    return FitTask(source, options, runner_for(X), columns if apart else None, named or not apart, tuple(beside))


def _require_names(given: Mapping[str, Any]) -> None:
    """Refuse values where only the names of columns can serve."""
    for role, value in given.items():
        if not isinstance(value, str):
            raise InputError(f"With a path, {ARGUMENTS[role]} must be the name of a column.")


def _name_columns(given: Mapping[str, Any], columns: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return each role's column name, and by name the values that were given apart. New names avoid `columns`."""
    roles, beside = {}, {}
    for role, value in given.items():
        name = value
        if not isinstance(value, str):
            name = getattr(value, "name", None) if role == "target" and not hasattr(value, "rechunk") else None
            name = name if name and isinstance(name, str) else ARGUMENTS[role]
            while name in columns or name in beside:
                name += "_"
            beside[name] = _flat(value, role)
        roles[role] = name
    return roles, beside


def _flat(values: Any, role: str) -> Any:
    """Return a role's values in one dimension. A target may come as a table of one column, as in scikit-learn."""
    if is_dask(values):
        if role == "target" and values.ndim == 2 and values.shape[1] == 1:
            return values.iloc[:, 0] if hasattr(values, "iloc") else values[:, 0]
        return values
    if not hasattr(values, "__len__") or (isinstance(values, list | tuple) and np.ndim(values[:1]) > 1):
        values = np.asarray(values)
    if role == "target" and getattr(values, "shape", ())[1:] == (1,):
        return column_or_1d(values, warn=True)
    return values


def _with_labels(X: Any) -> tuple[Any, list[Any] | None]:
    """Return a frame and its column labels, or else an array and None."""
    labels = labels_of(X)
    if labels is None:
        if isinstance(X, Iterator | set) or (isinstance(X, list | tuple) and not X):
            raise InputError("Give paths or rows as a list that is not empty, such as sorted(folder.glob(...)).")
        X = as_array(X)
        if not is_dask(X) and not X.size:
            check_array(X)  # for scikit-learn's own words on an empty array
    return X, labels


def _width(X: Any, labels: Sequence[Any] | None) -> int:
    """Return the number of columns."""
    if labels is None and np.isnan(X.shape[1]):
        raise InputError("The Dask array's number of columns is unknown. Call its compute_chunk_sizes().")
    return X.shape[1] if labels is None else len(labels)


def _all_text(labels: Sequence[Any]) -> bool:
    return all(isinstance(label, str) for label in labels)


@dataclass(frozen=True)
class InputColumns:
    """What new rows must look like. Frames are matched by name if the fit had names, and otherwise by position."""

    owner: str  # the estimator's class, for messages
    columns: tuple[str, ...]  # as `fit` saw them
    named: bool
    needed: tuple[str, ...]  # the columns that prediction reads

    def match(self, X: Any, given: Mapping[str, Any]) -> tuple[Paths | Frame, dict[str, str]]:
        """Return `X` as a path or as a `Frame` with the fit's names, and the column of each role in `given`."""
        if is_path(X):
            _require_names(given)
            return X, dict(given)
        X, labels = _with_labels(X)
        own = tuple(map(str, labels or ()))
        absent = [name for name in self.needed if name not in own]
        by_name = labels is not None and not absent
        if absent and labels and self.named and _all_text(labels):
            raise InputError(f"The model needs column {absent[0]!r}, which the data lacks. {nearest(absent[0], own)}")
        if not by_name and (count := _width(X, labels)) != len(self.columns):
            raise InputError(
                f"X has {count} features, but {self.owner} is expecting {len(self.columns)} features as input."
            )
        roles, beside = _name_columns(given, own if by_name else self.columns)
        return Frame(X, beside, None if by_name else self.columns), roles
