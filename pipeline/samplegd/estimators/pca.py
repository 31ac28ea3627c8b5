"""Principal components as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from samplegd.errors import InputError
from samplegd.estimators.applying import apply
from samplegd.estimators.base import Estimator
from samplegd.estimators.inputs import fit_task
from samplegd.estimators.parameters import COLUMNS, python_wording, with_options
from samplegd.workflows.pca import pca


@with_options([*COLUMNS, "variance", "scale"])
class SamplePCA(TransformerMixin, Estimator):
    """The exact principal components of all the rows, from one pass."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`X` is a path, a frame or an array. `y` is there for pipelines, and is not read."""
        with python_wording():
            task = fit_task(X, self.get_params(), {"weight": sample_weight}, all_features=True)
            found = pca(task.data, task.options, task.runner)
        record, kept = task.full_record("pca", found.record), found.record["n_components"]
        self._set_record(record)
        self._predictor = found.predictor
        self.n_components_ = kept
        self.component_columns_ = np.array(record["columns"], object)
        self.components_ = np.array(record["components"]).reshape(kept, len(record["columns"]))
        self.explained_variance_ = np.array(record["explained_variance"][:kept])
        self.explained_variance_ratio_ = np.array(record["explained_variance_ratio"][:kept])
        self.mean_, self.scale_ = np.array(record["means"]), np.array(record["scales"])
        return self

    def transform(self, X: Any) -> Any:
        """Each row's scores: a lazy Dask array for a Dask collection, and otherwise a NumPy array."""
        check_is_fitted(self)
        with python_wording():
            data, _ = self._inputs.match(X, {})
            return apply(self._predictor, data, np.transpose, self.storage_options)

    def inverse_transform(self, X: Any) -> Any:
        """The `component_columns_` that these scores stand for."""
        check_is_fitted(self)
        scores = X if hasattr(X, "rechunk") else np.asarray(X, float)
        if scores.ndim != 2 or scores.shape[1] != self.n_components_:
            raise InputError(f"The scores must have {self.n_components_} columns, but their shape is {scores.shape}.")
        return scores @ (self.components_ * self.scale_) + self.mean_

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        if input_features is not None and self._inputs.named and tuple(input_features) != self._inputs.columns:
            raise InputError("input_features is not equal to feature_names_in_.")
        return np.array([f"pc{k + 1}" for k in range(self.n_components_)], object)
