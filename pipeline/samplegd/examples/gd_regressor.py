"""The estimator of Ganie and Dadvandipour (2023), on the shared solver."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from samplegd.errors import RunError
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.penalties import ElasticNet
from samplegd.glm.problem import Problem, Space
from samplegd.options import Options
from samplegd.scan.dataset import InMemory
from samplegd.solvers.driver import Diverged, descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings

START_SLOPE, START_INTERCEPT = 100.0, -120.0


def plain_least_squares(x: np.ndarray, y: np.ndarray) -> Objective:
    """Return half the squared error of (intercept, slopes), on the columns of `x` with no shift and no scaling."""
    rows, free = len(y), x.shape[1] + 1
    dense, family = np.ascontiguousarray(np.vstack([np.ones(rows), x.T])), Family.of("gaussian", Options())
    block = Block(dense, np.zeros((0, rows), np.int32), free, y)
    space = Space(sparse.eye_array(free, format="csr"), 1, np.zeros(free))
    problem = Problem(family, space, rows, rows, dense @ dense.T, np.zeros(1), ElasticNet.none(free), 1e-290)
    return Objective.over(problem, InMemory([block]))


def fixed_steps(rate: float, epochs: int, **settings: Any) -> Settings:
    """Return settings for exactly `epochs` steps of `rate` on the mean squared error, twice the solvers' loss."""
    return Settings(rate=2 * rate, epochs=epochs, whiten=False, tol=-np.inf, **settings)


class GDRegressor(RegressorMixin, BaseEstimator):
    """Batch gradient descent on the summed squared error, from slopes of 100 and an intercept of -120.

    After `fit` it has `coef_`, `intercept_` and `n_iter_`. For the start and each epoch, `path_` holds the intercept
    and the slopes, and `loss_curve_` the mean squared error.
    """

    def __init__(self, learning_rate: float = 0.001, epochs: int = 30) -> None:
        self.learning_rate = learning_rate
        self.epochs = epochs

    def fit(self, X: Any, y: Any) -> GDRegressor:
        given = Options(learning_rate=self.learning_rate, epochs=self.epochs)
        if given.learning_rate is None or given.epochs is None:
            raise ValueError("GDRegressor has no automatic settings: give both learning_rate and epochs.")
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        objective = plain_least_squares(X, y.astype(np.float64))
        start = np.r_[START_INTERCEPT, np.full(X.shape[1], START_SLOPE)]
        try:
            descent = descend(objective, fixed_steps(given.learning_rate * len(y), given.epochs), start)
        except Diverged:  # the solver's own advice is for a step on the mean loss
            limit = 1 / np.linalg.eigvalsh(objective.problem.gram)[-1]
            raise RunError(
                f"learning_rate={self.learning_rate:g} diverges. On these rows it must be below {limit:.3g}: "
                f"try {limit / 2:.1g}."
            ) from None
        self.path_ = np.array([epoch.v for epoch in descent.history])
        self.loss_curve_ = np.array([2 * epoch.loss for epoch in descent.history])
        self.intercept_, self.coef_, self.n_iter_ = float(self.path_[-1, 0]), self.path_[-1, 1:], descent.epochs
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_
