"""From the arguments of `fit` and `predict` to what the workflows read, and where they run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from samplegd.data.frames import Frame, as_array, is_dask, labels_of, numbered, open_frame
from samplegd.data.listing import Paths, is_path, paths_in
from samplegd.data.outputs import redact
from samplegd.data.source import Source
from samplegd.engine.runner import LocalRunner, Runner, current_runner
from samplegd.errors import InputError, nearest
from samplegd.options import Options

ARGUMENTS = {"target": "y", "weight": "sample_weight", "offset": "offset", "exposure": "exposure"}


def runner_for(data: Any) -> Runner:
    """Rows that are in this process's memory stay there."""
    return current_runner() if is_path(data) or is_dask(data) else LocalRunner()


@dataclass(frozen=True)
class Training:
    """What to learn from. `columns` lists the features if the caller gave them apart from the target."""

    data: Source | Paths
    options: Options
    runner: Runner
    columns: tuple[str, ...] | None = None
    named: bool = True
    beside: tuple[str, ...] = ()

    def completed(self, job: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """A workflow's record, with how it was asked for, and what new rows must look like."""
        shape = {"columns": self.columns and list(self.columns), "named": self.named, "beside": list(self.beside)}
        paths = {"paths": list(map(redact, paths_in(self.data)))} if is_path(self.data) else {}
        options = self.options.record()
        options["state"] = options["state"] and redact(options["state"])
        return {"job": job, **record, "options": options, "inputs": record.get("inputs", {}) | paths | shape}


def training(X: Any, settings: Mapping[str, Any], given: Mapping[str, Any], all_features: bool = False) -> Training:
    """`given` maps roles, such as the target, to a column's name or to its values."""
    given = {role: value for role, value in given.items() if value is not None}
    for role in given:
        if settings.get(role) is not None:
            raise InputError(f"Give the option `{role}` or the argument {ARGUMENTS[role]}, not both.")
    if is_path(X):
        require_names(given)
        return Training(X, Options(**{**settings, **given}), runner_for(X))
    X, labels = checked(X)
    named = labels is not None and (isinstance(given.get("target"), str) or _all_text(labels))
    columns = tuple(map(str, labels or ())) if named else numbered(width(X, labels))
    roles, beside = placed(given, columns)
    options = Options(**{**settings, **roles})
    curated = all_features or labels is None or options.target in beside
    source = replace(open_frame(Frame(X, beside, None if named else columns), options), curated=curated)
    apart = curated and options.target not in columns
    return Training(source, options, runner_for(X), columns if apart else None, named or not apart, tuple(beside))


def require_names(given: Mapping[str, Any]) -> None:
    for role, value in given.items():
        if not isinstance(value, str):
            raise InputError(f"With a path, {ARGUMENTS[role]} must be the name of a column.")


def placed(given: Mapping[str, Any], columns: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
    """Each role's column, and the values of those columns that are not among the features."""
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
    """A target may come as a table of one column, as in scikit-learn."""
    if is_dask(values):
        if role == "target" and values.ndim == 2 and values.shape[1] == 1:
            return values.iloc[:, 0] if hasattr(values, "iloc") else values[:, 0]
        return values
    if not hasattr(values, "__len__") or (isinstance(values, list | tuple) and np.ndim(values[:1]) > 1):
        values = np.asarray(values)
    if role == "target" and getattr(values, "shape", ())[1:] == (1,):
        return column_or_1d(values, warn=True)
    return values


def checked(X: Any) -> tuple[Any, list[Any] | None]:
    """A frame and its labels, or an array."""
    labels = labels_of(X)
    if labels is None:
        if isinstance(X, Iterator | set) or (isinstance(X, list | tuple) and not X):
            raise InputError("Give paths or rows as a list that is not empty, such as sorted(folder.glob(...)).")
        X = as_array(X)
        if not is_dask(X) and not X.size:
            check_array(X)  # for scikit-learn's own words on an empty array
    return X, labels


def width(X: Any, labels: Sequence[Any] | None) -> int:
    if labels is None and np.isnan(X.shape[1]):
        raise InputError("The Dask array's number of columns is unknown. Call its compute_chunk_sizes().")
    return X.shape[1] if labels is None else len(labels)


def _all_text(labels: Sequence[Any]) -> bool:
    return all(isinstance(label, str) for label in labels)


@dataclass(frozen=True)
class Expected:
    """What new rows must look like. Frames are matched by name if the fit had names, and otherwise by position."""

    owner: str
    columns: tuple[str, ...]
    named: bool
    needed: tuple[str, ...]

    def match(self, X: Any) -> tuple[Any, tuple[str, ...], bool]:
        """The data, the names of its columns, and whether those are its own."""
        X, labels = checked(X)
        own = tuple(map(str, labels or ()))
        absent = [name for name in self.needed if name not in own]
        if labels is not None and not absent:
            return X, own, True
        if labels and self.named and _all_text(labels):
            raise InputError(f"The model needs column {absent[0]!r}, which the data lacks. {nearest(absent[0], own)}")
        if (count := width(X, labels)) != len(self.columns):
            raise InputError(
                f"X has {count} features, but {self.owner} is expecting {len(self.columns)} features as input."
            )
        return X, self.columns, False
