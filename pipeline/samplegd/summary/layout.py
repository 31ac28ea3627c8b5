"""The encoded features that users see, and how they relate to the working columns.

Feature j is working column j: a number filled with its mean, a missing-value indicator, or a level. Column 0 is the
intercept, and the last dense column, which holds the target, is no feature.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from samplegd.data.basis import Basis
from samplegd.data.features import Features
from samplegd.summary import conditioning
from samplegd.summary.moments import Moments


@dataclass(frozen=True)
class Layout:
    moments: Moments
    basis: Basis
    features: Features
    order: tuple[str, ...]

    @cached_property
    def gram(self) -> np.ndarray:
        return conditioning.denoised(self.moments, self.basis)

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(1, self.moments.dense - 1)

    @cached_property
    def by_column(self) -> dict[str, list[int]]:
        """The features that come from each input column."""
        columns: dict[str, list[int]] = {name: [] for name in self.order}
        for j, name in enumerate(self.features.numeric, 1):
            columns[name].append(j)
        for j, (name, _) in enumerate(self.moments.keys, self.moments.dense):
            columns[name].append(j)
        return columns

    @cached_property
    def names(self) -> dict[int, str]:
        """Each feature's name, in the order to show them."""
        names: dict[int, str] = {}
        taken, dense = set(self.features.numeric), self.moments.dense
        for column, own in self.by_column.items():
            for j in own:
                name = column
                if j >= dense:
                    level = self.moments.keys[j - dense][1]
                    name = f"{column}={'(missing)' if level is None else level}"
                    while name in taken:  # a level or a column may itself be spelled like this
                        name += "'"
                    taken.add(name)
                names[j] = name
        return names

    @cached_property
    def drift(self) -> np.ndarray:
        return conditioning.drift(self.moments, self.basis, self.features)[0]

    @cached_property
    def means(self) -> np.ndarray:
        """Of each feature and the target, with 0 for the intercept."""
        return np.r_[0, self.basis.shift + self.drift, self.gram[0, self.moments.dense :] / self.moments.weight]

    @cached_property
    def centred(self) -> sparse.csc_array:
        """Column j holds the working coefficients that give feature j, less its mean if it is a number."""
        d = self.moments.dense
        dense = np.eye(d)
        dense[1:, 1:] = conditioning.unmix(self.basis).T
        dense[0, 1:] = -self.drift
        fills = np.zeros((len(self.moments.keys), d))
        for j, column in conditioning.indicators(self.moments, self.features).items():
            fills[column - d, j + 1] = self.drift[j]
        return _bordered(dense, fills)

    @cached_property
    def to_user(self) -> sparse.csr_array:
        """From working coefficients to the intercept and the features' coefficients."""
        d = self.moments.dense
        dense = np.eye(d)
        dense[1:, 1:] = self.basis.matrix.T
        dense[0, 1:] = -self.basis.shift @ dense[1:, 1:]
        fills = np.zeros((len(self.moments.keys), d))
        for j, column in conditioning.indicators(self.moments, self.features).items():
            fills[column - d] = -self.drift[j] * dense[j + 1]
        return sparse.csr_array(_bordered(dense, fills))

    def from_user(self, coefficients: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`, for an array of shape (outputs, width)."""
        d, centred = self.moments.dense, coefficients.copy()
        centred[:, 0] += coefficients[:, 1:d] @ self.means[1:d]
        return np.ascontiguousarray((self.centred @ centred.T).T)

    def deviations(self, features: np.ndarray) -> sparse.csc_array:
        """The working coefficients that give each of these features less its mean."""
        shares = np.where(features >= self.moments.dense, self.means[features], 0)
        places = np.zeros(len(features), int), np.arange(len(features))
        return self.centred[:, features] - sparse.csc_array((shares, places), (self.moments.width, len(features)))

    @cached_property
    def spreads(self) -> np.ndarray:
        """The standard deviation of each feature and of the target. It is exactly 0 for a constant."""
        moments, dense = self.moments, self.centred[:, : self.moments.dense]
        variances = np.r_[dense.multiply(self.gram @ dense).sum(axis=0) / moments.weight, self.means[moments.dense :]]
        variances[moments.dense :] *= np.where(
            moments.outcomes[:, 1:].sum(axis=0) == moments.rows, 0, 1 - variances[moments.dense :]
        )
        spreads = np.sqrt(np.maximum(variances, 0))
        return np.where(spreads > conditioning.NOISE * np.abs(self.means), spreads, 0)

    def target(self) -> np.ndarray:
        """The working coefficients that give the dense target column's own values."""
        d = self.moments.dense
        target = self.centred[:, [d - 1]].toarray()[:, 0]
        target[0] = self.basis.shift[-1]
        return target


def _bordered(dense: np.ndarray, below: np.ndarray) -> sparse.csc_array:
    """[[dense, 0], [below, I]]"""
    left = np.vstack([dense, below])
    rows, columns = np.nonzero(left)
    rest = np.arange(len(dense), len(left))
    values = np.r_[left[rows, columns], np.ones(len(rest))]
    return sparse.csc_array((values, (np.r_[rows, rest], np.r_[columns, rest])), (len(left), len(left)))
