"""The encoded features that users see, and how they relate to the working columns.

Feature j is working column j: a number filled with its mean, a missing-value indicator, a level, or a number
within a level. Column 0 is the intercept.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from samplegd.design.basis import Basis
from samplegd.design.design import Design
from samplegd.glm.linalg import ROUNDING
from samplegd.scan import conditioning
from samplegd.scan.input_sums import averaged_inputs
from samplegd.scan.moments import Moments


@dataclass(frozen=True)
class Layout:
    """A survey's moments in users' terms, with the linear maps between those and the working columns."""

    moments: Moments
    basis: Basis  # over the levels of `moments`
    design: Design

    @cached_property
    def noise(self) -> np.ndarray:
        """The rounding error in each working column's values, and last in the target's residual."""
        return conditioning.noise(self.moments, self.basis)

    @cached_property
    def live(self) -> np.ndarray:
        """Which working columns, and last the target's residual, are more than rounding error."""
        moments = self.moments
        return np.r_[np.diagonal(moments.gram), moments.residual[-1]] > moments.weight * self.noise**2

    @cached_property
    def gram(self) -> np.ndarray:
        """The working columns' weighted cross-products, with zeros for those that are not `live`."""
        live = self.live[:-1]
        return self.moments.gram if live.all() else self.moments.gram * np.outer(live, live)

    @cached_property
    def residual(self) -> np.ndarray:
        """The weighted products of the target's residual with each working column, and last with itself."""
        return self.moments.residual * self.live * self.live[-1]

    @property
    def numbers(self) -> np.ndarray:
        """The features that are numbers, and not indicators."""
        return np.arange(1, self.moments.dense)

    @cached_property
    def valued(self) -> np.ndarray:
        """The features that are a number within a cell."""
        keys = enumerate(self.moments.keys, self.moments.dense)
        return np.array([j for j, (name, _) in keys if name in self.design.valued], np.intp)

    @property
    def input_means(self) -> dict[str, float]:
        """The mean of each column that products compute with, unless some of its values are missing."""
        names = averaged_inputs(self.design)
        means = (self.moments["input_sums"] / self.moments.weight).tolist() if names else []
        return {name: mean for name, mean in zip(names, means, strict=True) if np.isfinite(mean)}

    @cached_property
    def by_column(self) -> dict[str, list[int]]:
        """The features of each of the design's columns: a number and its missing-value indicator, or the levels."""
        columns: dict[str, list[int]] = {name: [] for name in self.design.term_of}
        for j, name in enumerate([*self.design.dense, *(name for name, _ in self.moments.keys)], 1):
            columns[name].append(j)
        return columns

    @cached_property
    def by_term(self) -> dict[str, list[int]]:
        """The features that come from each term."""
        terms: dict[str, list[int]] = {name: [] for name in self.design.names}
        for column, term in self.design.term_of.items():
            terms[term] += self.by_column[column]
        return terms

    @property
    def categories(self) -> list[list[int]]:
        """The features that are the levels of each coded column. Each such group adds up to the intercept."""
        return [self.by_column[name] for name in self.design.coded]

    @cached_property
    def names(self) -> dict[int, str]:
        """Each feature's name, in the order to show them."""
        names: dict[int, str] = {}
        taken, dense = set(self.design.dense), self.moments.dense
        for column, own in self.by_column.items():
            for j in own:
                name = column
                if j >= dense:
                    name = self.design.label(self.moments.keys[j - dense])
                    while name in taken:  # a level or a column may itself be spelled like this
                        name += "'"
                    taken.add(name)
                names[j] = name
        return names

    @cached_property
    def _indicators(self) -> dict[int, int]:
        """The missing-value indicator of each number that has one."""
        return {own[0]: own[1] for own in self.by_column.values() if own[1:] and own[0] < self.moments.dense}

    @cached_property
    def _drift(self) -> np.ndarray:
        """Each number's mean over the rows that have a value, less its shift."""
        moments, d = self.moments, self.moments.dense
        present = np.full(d, moments.weight)
        for j, column in self._indicators.items():
            every = moments["level_rows"][:, column - d].sum() == moments.rows
            present[j] = 0 if every else present[j] - moments.gram[column, column]
        sums = (self.basis.inverse @ moments.gram[0])[:d]
        return np.divide(sums, present, out=np.zeros(d), where=present > 0)[1:]

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of each feature, with 0 for the intercept."""
        sums, (cells, valued, shifts) = self.gram[0].copy(), self._cell_shifts
        sums[valued] += shifts * sums[cells]
        return np.r_[0, self.basis.shift + self._drift, sums[self.moments.dense :] / self.moments.weight]

    @cached_property
    def _cell_shifts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Three arrays that say what was taken off some valued features: the cell's indicator, times a shift."""
        design, dense, keys = self.design, self.moments.dense, self.moments.keys
        valued = [j for j in self.valued if keys[j - dense][0] in design.twins]
        places = {key: j for j, key in enumerate(keys, dense)} if valued else {}
        cells = [places[design.margin(keys[j - dense])] for j in valued]
        shifts = self.basis.shift[[design.twins[keys[j - dense][0]] for j in valued]]
        return np.array(cells, np.intp), np.array(valued, np.intp), shifts

    def _bordered(self, on_ones: np.ndarray, on_indicators: np.ndarray, sign: int) -> sparse.csc_array:
        """Return the identity, with an entry in each number's column for the ones and one for its indicator.

        A valued feature's column has its shift, with this `sign`, for its cell.
        """
        width, gappy = self.moments.width, np.array(list(self._indicators), np.intp)
        cells, valued, shifts = self._cell_shifts
        rows = np.r_[0 * self.numbers, list(self._indicators.values()), cells].astype(np.intp)
        values, columns = np.r_[on_ones, on_indicators[gappy - 1], sign * shifts], np.r_[self.numbers, gappy, valued]
        return sparse.eye_array(width, format="csc") + sparse.csc_array((values, (rows, columns)), (width, width))

    @cached_property
    def centred(self) -> sparse.csc_array:
        """Column j holds the working coefficients that give feature j, less its mean if it is a number."""
        return sparse.csc_array(self.basis.inverse.T @ self._bordered(-self._drift, self._drift, 1))

    @cached_property
    def to_user(self) -> sparse.csr_array:
        """From working coefficients to the intercept and the features' coefficients."""
        return sparse.csr_array(self._bordered(-self.basis.shift, -self._drift, -1) @ self.basis.matrix.T)

    def from_user(self, coefficients: np.ndarray) -> np.ndarray:
        """Invert `to_user`, for an array of shape (outputs, width)."""
        d, centred = self.moments.dense, coefficients.copy()
        centred[:, 0] += coefficients[:, 1:d] @ self.means[1:d]
        return np.ascontiguousarray((self.centred @ centred.T).T)

    def deviations(self, features: np.ndarray) -> sparse.csc_array:
        """Return the working coefficients that give each of these features less its mean."""
        shares = np.where(features >= self.moments.dense, self.means[features], 0)
        places = np.zeros(len(features), int), np.arange(len(features))
        return self.centred[:, features] - sparse.csc_array((shares, places), (self.moments.width, len(features)))

    @cached_property
    def spreads(self) -> np.ndarray:
        """The standard deviation of each feature. It is exactly 0 for a constant."""
        moments, dense = self.moments, self.centred[:, : self.moments.dense]
        variances = np.r_[dense.multiply(self.gram @ dense).sum(axis=0) / moments.weight, self.means[moments.dense :]]
        variances[moments.dense :] *= np.where(moments.level_rows == moments.rows, 0, 1 - variances[moments.dense :])
        if len(self.valued):
            valued = self.deviations(self.valued)
            variances[self.valued] = valued.multiply(self.gram @ valued).sum(axis=0) / moments.weight
        spreads = np.sqrt(np.maximum(variances, 0))
        return np.where(spreads > ROUNDING * np.abs(self.means), spreads, 0)

    @cached_property
    def target_mean(self) -> float:
        """For least squares, the target is less its offset. For classes, it says which rows are not the base class."""
        return float(self.residual[0] + self.basis.anchor @ self.gram[0]) / self.moments.weight

    @cached_property
    def target_products(self) -> np.ndarray:
        """The weighted products of the centred target with each working column, and last with itself."""
        explained = self.basis.anchor - self.target_mean * np.eye(1, self.moments.width)[0]
        products = self.residual[:-1] + self.gram @ explained
        return np.r_[products, self.residual[-1] + explained @ (products + self.residual[:-1])]

    @property
    def target_spread(self) -> float:
        spread = float(np.sqrt(max(self.target_products[-1], 0) / self.moments.weight))
        return spread if spread > ROUNDING * abs(self.target_mean) else 0.0
