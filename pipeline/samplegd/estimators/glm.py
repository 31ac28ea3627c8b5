"""Generalized linear models as scikit-learn estimators."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from samplegd.data.frames import FramePartition
from samplegd.data.schema import as_numbers
from samplegd.data.source import Chunk, Source
from samplegd.data.values import from_levels
from samplegd.design.encoding import class_codes
from samplegd.design.expressions import with_column
from samplegd.design.predictor import LinearPredictor
from samplegd.errors import InputError
from samplegd.estimators.applying import Finish, apply, collect
from samplegd.estimators.base import Estimator
from samplegd.estimators.inputs import ARGUMENTS, FitTask, fit_task
from samplegd.estimators.notebook import SummaryInNotebook
from samplegd.estimators.parameters import all_but, python_wording, reworded, with_options
from samplegd.estimators.tables import coefficient_table, covariance_matrix, effects_frame, interval_frame
from samplegd.formula.syntax import columns_in
from samplegd.glm.families import CURVES, Family
from samplegd.model import Model, by_row
from samplegd.options import spelled
from samplegd.report.text import Summary, summary_of
from samplegd.workflows.results import FitFailed
from samplegd.workflows.train import train

CLASSIFYING = (None, "binomial", "multinomial")


class _GLM(SummaryInNotebook, Estimator):
    """What the regressor and the classifier share."""

    family: str | None
    formula: str | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, exposure: Any = None) -> Self:
        """`X` is a path, a frame or an array. Each of the others is a column's name, or one value for each row.

        `y` is left out if the formula has the target.
        """
        if y is None and not self._formula_has_target:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        with python_wording():
            given = {"target": y, "weight": sample_weight, "offset": offset, "exposure": exposure}
            task = self._with_family(fit_task(X, self.get_params(), given))
            try:
                fit = train(task.data, task.options, task.runner)
            except FitFailed as failure:
                if failure.fit is None:
                    raise
                warnings.warn(reworded(str(failure)), ConvergenceWarning, stacklevel=2)
                fit = failure.fit
        target = task.data.columns.get(fit.model.target) if isinstance(task.data, Source) else None
        record = task.full_record("train", {"holdout": None, **fit.record, "estimator": type(self).__name__})
        return self._set_fit(fit.model, record, target.type if target else None)

    def summary(self) -> Summary:
        """What the model is, how well it does, and a coefficient table like R's."""
        check_is_fitted(self)
        return summary_of(self.record_)

    def table(self) -> pd.DataFrame:
        """The intercept and the coefficients, with their standard errors, Wald tests and 95% intervals."""
        check_is_fitted(self)
        return coefficient_table(self._model, getattr(self, "classes_", None), getattr(self, "_order", None))

    def effects(self, column: str) -> pd.DataFrame:
        """Each `level` of an absorbed or shrunk factor, and the `effect` that it adds to the linear predictor."""
        check_is_fitted(self)
        return effects_frame(self._model.effects(column))

    @property
    def cov_(self) -> np.ndarray:
        """The covariance of the rows of `table`, the intercept first. It is NaN where there is no standard error."""
        check_is_fitted(self)
        try:
            return covariance_matrix(self._model, getattr(self, "_order", None))
        except InputError as error:
            raise AttributeError(str(error)) from None

    def predict_interval(self, X: Any, offset: Any = None, exposure: Any = None) -> Any:
        """A frame of each row's `prediction`, and the `lower` and `upper` end of the mean's 95% interval.

        A classifier's is for the probability of its positive class. The frame is Dask's if `X` is a Dask collection.
        """
        with python_wording():
            data, predictor, _ = self._new_rows(X, {"offset": offset, "exposure": exposure})
            predictor, ends = self._model.intervals(predictor)
            return interval_frame(apply(predictor, data, partial(_by_row, ends), self.storage_options), X)

    def to_sklearn(self) -> Any:
        """A fitted object of scikit-learn's own that predicts the same, and needs neither samplegd nor Dask."""
        from samplegd.estimators.export import to_sklearn

        check_is_fitted(self)
        if self._model.predictor.effects:
            raise InputError("to_sklearn cannot export absorbed or shrunk effects. Read them with `effects`.")
        return to_sklearn(self._model, self._inputs, getattr(self, "classes_", None), getattr(self, "_order", None))

    @property
    def _formula_has_target(self) -> bool:
        return self.formula is not None and not str(self.formula).lstrip().startswith("~")

    def _with_family(self, task: FitTask) -> FitTask:
        """Return the task with options that read the target as numbers or as classes, whichever this predicts."""
        raise NotImplementedError

    def _set_fit(self, model: Model, record: dict[str, Any], target: pa.DataType | None = None) -> Self:
        """Set the fitted attributes. `target` is the target's type, where more is known of it than the model holds."""
        self._model = model
        self._set_record(record, [name for name in (model.predictor.offset, model.predictor.exposure) if name])
        by_output = [model.fit["coefficients"]]
        if model.family.outputs > 1:
            by_output = [by_output[0][label] for label in model.classes]
        self.coef_names_ = np.array(list(by_output[0]), object)
        self.coef_ = np.array([list(each.values()) for each in by_output], float)
        self.intercept_: Any = model.predictor.intercept.copy()
        self.n_iter_ = record.get("epochs")
        return self

    def _files(self) -> dict[str, str | bytes]:
        return self._model.files()

    def _new_rows(self, X: Any, given: Mapping[str, Any]) -> tuple[Any, LinearPredictor, dict[str, str]]:
        """Return `X` as a path or a `Frame`, the predictor to apply, and the column of each other role in `given`."""
        check_is_fitted(self)
        given = {role: value for role, value in given.items() if value is not None}
        predictor, inputs = self._model.predictor, self._inputs
        for role in ("offset", "exposure"):
            name = getattr(predictor, role)
            if role in given and name is None:
                raise InputError(f"The model was fitted without an {role}, so it cannot take one.")
            if role in given:
                inputs = replace(inputs, needed=tuple(n for n in inputs.needed if n != name))
            elif name and name not in inputs.needed:
                raise InputError(f"The model was fitted with an {role}, so it needs the argument {role}.")
        constants = {role: _constant(role, given) for role in ("offset", "exposure")}
        data, roles = inputs.match(X, {role: value for role, value in given.items() if constants.get(role) is None})
        offset, exposure = roles.pop("offset", predictor.offset), roles.pop("exposure", predictor.exposure)
        return data, replace(predictor, offset=offset, exposure=exposure).with_constants(**constants), roles

    def _apply(self, finish: Finish, X: Any, offset: Any, exposure: Any) -> Any:
        with python_wording():
            data, predictor, _ = self._new_rows(X, {"offset": offset, "exposure": exposure})
            return apply(predictor, data, finish, self.storage_options)

    def _scored_rows(self, finish: Finish, X: Any, given: Mapping[str, Any]) -> tuple[pa.Array, np.ndarray, Any]:
        """Return the targets, results and weights of the rows that have both a target and a prediction."""
        model, own = self._model, given["target"] is None
        if own and not self._formula_has_target:
            raise InputError("score needs y, unless the formula has the target.")
        with python_wording():
            data, predictor, roles = self._new_rows(X, given)
            extras = {name: ARGUMENTS[role] for role, name in roles.items()}
            extras |= dict.fromkeys(columns_in(model.response or ("column", model.target)) * own, "--formula")
            results, table = collect(predictor, data, finish, self.storage_options, extras)
            if own and model.response:
                table = _with_response(table, model, roles.get("weight"))
        roles.setdefault("target", model.target)
        kept = pc.is_null(table[roles["target"]], nan_is_null=True).to_numpy() == 0
        kept &= ~np.isnan(results).reshape(len(results), -1).any(axis=1)
        if not kept.any():
            raise InputError("No row has both a target and a prediction, so there is nothing to score.")
        table = table.filter(kept)
        weights = as_numbers(table[roles["weight"]].combine_chunks()) if "weight" in roles else None
        return table[roles["target"]].combine_chunks(), results[kept], weights

    def _family(self) -> Family:
        check_is_fitted(self)
        return self._model.family


@with_options(all_but("target", "positive"), family="gaussian")
class SampleGDRegressor(RegressorMixin, _GLM):
    """A generalized linear model of a number, fitted on a sample and corrected against all the rows."""

    def predict(self, X: Any, offset: Any = None, exposure: Any = None) -> Any:
        """Each row's mean: a lazy Dask array for a Dask collection, and otherwise a NumPy array."""
        return self._apply(partial(_means, self._family()), X, offset, exposure)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, exposure: Any = None
    ) -> float:
        """R²."""
        given = {"target": y, "weight": sample_weight, "offset": offset, "exposure": exposure}
        truth, means, weights = self._scored_rows(partial(_means, self._family()), X, given)
        return float(r2_score(as_numbers(truth), means, sample_weight=weights))

    def _with_family(self, task: FitTask) -> FitTask:
        if task.options.family == "multinomial":
            raise InputError("The multinomial family predicts classes. Use SampleGDClassifier.")
        return replace(task, options=replace(task.options, family=task.options.family or "gaussian"))

    def _set_fit(self, model: Model, record: dict[str, Any], target: pa.DataType | None = None) -> Self:
        super()._set_fit(model, record)
        self.coef_, self.intercept_ = self.coef_[0], float(self.intercept_[0])
        return self


@with_options(all_but("target", "power", "theta"))
class SampleGDClassifier(ClassifierMixin, _GLM):
    """A binomial or multinomial model, fitted on a sample and corrected against all the rows."""

    def predict(self, X: Any, offset: Any = None, exposure: Any = None) -> Any:
        """Each row's likeliest class: a lazy Dask array for a Dask collection, and otherwise a NumPy array."""
        return self._apply(partial(_labels, self._decision(), self.classes_), X, offset, exposure)

    def predict_proba(self, X: Any, offset: Any = None, exposure: Any = None) -> Any:
        """One column for each of `classes_`."""
        return self._apply(partial(_probabilities, self._family(), self._order), X, offset, exposure)

    def decision_function(self, X: Any, offset: Any = None, exposure: Any = None) -> Any:
        """Each class's linear predictor. With two classes there is one, which is above 0 for `classes_[1]`."""
        return self._apply(self._decision(), X, offset, exposure)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, exposure: Any = None
    ) -> float:
        """Accuracy."""
        given = {"target": y, "weight": sample_weight, "offset": offset, "exposure": exposure}
        truth, scores, weights = self._scored_rows(self._decision(), X, given)
        model = self._model
        classes = class_codes(model.target, [model.classes[k] for k in self._order])
        return float(accuracy_score(classes.codes(model.target, truth), _best(scores), sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = spelled(self.family) != "binomial"
        return tags

    def _decision(self) -> Finish:
        """Return the function from linear predictors to the values of `decision_function`."""
        return partial(_scores, self._family(), self._order)

    def _with_family(self, task: FitTask) -> FitTask:
        options = task.options
        if options.family not in CLASSIFYING:
            raise InputError(f"The {options.family} family predicts numbers. Use SampleGDRegressor.")
        if isinstance(task.data, Source) and isinstance(first := task.data.partitions[0], FramePartition):
            _refuse_fractions(first.arrays.get(str(options.target)), str(options.target))
        return replace(task, options=replace(options, categorical=(*options.categorical, str(options.target))))

    def _set_fit(self, model: Model, record: dict[str, Any], target: pa.DataType | None = None) -> Self:
        super()._set_fit(model, record)
        labels = model.labels if target is None else from_levels(model.classes, target)
        values = labels.to_numpy(zero_copy_only=False)
        self._order = np.argsort(values)  # scikit-learn's metrics take the classes to be sorted
        self.classes_ = values[self._order]
        if model.family.outputs > 1:
            self.coef_, self.intercept_ = self.coef_[self._order], self.intercept_[self._order]
        return self


def _refuse_fractions(values: Any, name: str) -> None:
    """Refuse a continuous target, in the words that scikit-learn's checks look for."""
    numbers = np.asarray(values) if values is not None and getattr(values, "dtype", None) is not None else np.zeros(0)
    if isinstance(values, pa.ChunkedArray) and pa.types.is_floating(values.type):
        numbers = values.to_numpy()
    if numbers.dtype.kind == "f" and (np.isinf(numbers) | (np.floor(numbers) < numbers)).any():
        raise InputError(f"Unknown label type: {name!r} is continuous. Use SampleGDRegressor, or pass labels as text.")


def _constant(role: str, given: Mapping[str, Any]) -> float | None:
    """Return the offset or the exposure, if one number is given for all the rows."""
    if not isinstance(value := given.get(role), Real):
        return None
    if not (np.isfinite(number := float(value)) and (role == "offset" or number > 0)):
        raise InputError(f"One {role} for all rows must be finite{' and above 0' * (role != 'offset')}, not {value}.")
    return number


def _with_response(table: pa.Table, model: Model, weight: str | None) -> pa.Table:
    """Return the table with the target that the model's formula computes. A row of `weight` 0 gets none."""
    inputs = table.take(pa.array(np.arange(len(table)), mask=table[weight].to_numpy() == 0)) if weight else table
    batch = pa.record_batch([column.combine_chunks() for column in inputs.columns], table.column_names)
    chunk = with_column(Chunk(batch, np.arange(len(batch), dtype=np.uint64)), model.target, model.response or ())
    return table.append_column(model.target, chunk.batch.column(model.target))


def _by_row(ends: Finish, values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(ends(values).T)


def _means(family: Family, eta: np.ndarray) -> np.ndarray:
    return family.mean(eta)[0]


def _probabilities(family: Family, order: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return (n, classes), with the model's classes taken in this `order`."""
    if not eta.size:
        return np.empty((0, len(order)))
    means = family.mean(eta)
    if family.outputs == 1:
        means = np.vstack([special.expit(-eta) if family.link == "logit" else 1 - means, means])
    return np.ascontiguousarray(means[order].T)


def _scores(family: Family, order: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return the decision function: the linear predictors, or for two classes one that is 0 where they tie."""
    if family.outputs > 1:
        return by_row(eta[order])
    return (eta[0] - CURVES[family.link].eta(np.array(0.5))) * (1 if order[1] else -1)


def _best(scores: np.ndarray) -> np.ndarray:
    """Return the position of each row's likeliest class."""
    return scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)


def _labels(scores_of: Finish, classes: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if np.isnan(eta).any():
        raise InputError("A row with a missing value has no class in this model. predict_proba gives it NaN.")
    return classes[_best(scores_of(eta))]
