"""What defines a fit apart from the rows: a family, a space of coefficients and a penalty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from samplegd.glm.families import Family
from samplegd.glm.linalg import INDEFINITE, RESOLVED, Factor
from samplegd.glm.penalties import Penalty
from samplegd.glm.sums import Sums, assembled, output_diagonals

TIE_BREAK = 1e-9  # among parameters that predict alike, prefer those whose working coefficients are nearest


@dataclass(frozen=True)
class Space:
    """The models on offer, as a linear map from the solvers' parameters `v` to working coefficients `theta`.

    Reference levels and classes, aliased columns, a missing intercept and a projection are all a choice of `matrix`.
    """

    matrix: sparse.csr_array  # (parameters, outputs * width)
    outputs: int
    start: np.ndarray  # the parameters where solvers begin

    @classmethod
    def of(cls, basis: sparse.sparray, free: np.ndarray, start: np.ndarray) -> Space:
        """Give each output a coefficient for each column of `basis`. The parameters are those that are `free`."""
        each = basis.T if len(free) == 1 else sparse.kron(sparse.eye_array(len(free)), basis.T)
        return cls(sparse.csr_array(each)[np.flatnonzero(free)], len(free), start)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.matrix.T

    def theta(self, v: np.ndarray) -> np.ndarray:
        """Return the working coefficients, as (outputs, width)."""
        return (self._transposed @ v).reshape(self.outputs, -1)

    def square(self, square: np.ndarray) -> np.ndarray:
        """Take a Hessian, or the like, from the working columns to the parameters."""
        return self.matrix @ (self.matrix @ assembled(square, self.outputs)).T


@dataclass(frozen=True)
class Problem:
    """All that defines a fit, apart from the rows. Losses are sums over rows, with weights rescaled to mean 1."""

    family: Family
    space: Space
    rows: int
    weight: float  # the weights' sum, as they were given
    gram: np.ndarray  # of the working columns, with the weights as given
    null_eta: np.ndarray  # (outputs,): the linear predictor of the best constant
    penalty: Penalty
    least_dispersion: float  # a dispersion below this is rounding error

    @property
    def scale(self) -> float:
        """The factor that gives the weights a mean of 1."""
        return self.rows / self.weight

    @property
    def start(self) -> np.ndarray:
        return self.space.start

    @cached_property
    def penalised(self) -> bool:
        return bool(self.penalty.l1.any() or self.penalty.smooth(self.start)[2].any())

    @cached_property
    def null_curvature(self) -> np.ndarray:
        """One row's expected curvature under the best constant; for a multinomial, that of each pair of classes."""
        return self.family.unit_curvature(self.null_eta)

    @property
    def row_curvature(self) -> float:
        """The mean of that over the linear predictors."""
        outputs = self.family.outputs
        return float(self.null_curvature.sum()) * (1 if outputs == 1 else 2 / outputs)

    @property
    def null_square(self) -> np.ndarray:
        """The working Hessian under the best constant. Descending under it is descending in whitened columns."""
        return self.null_curvature[:, None, None] * self.gram

    def factor(self, square: np.ndarray, diagonal: np.ndarray) -> Factor:
        """Factorise the working Hessian `square` in the parameters, with a `diagonal` added.

        The working columns are kept well conditioned, but the parameters need not be: a penalty applies to users' own
        columns. Then the working Hessian is factorised, and the factor is taken to the parameters by QR.
        """
        space = self.space
        hessian = space.square(square)
        hessian *= self.scale
        hessian[np.diag_indices_from(hessian)] += diagonal
        if (factor := Factor.of(hessian)).accurate:
            return factor
        used = np.unique(space.matrix.indices)
        matrix = assembled(square, space.outputs)[np.ix_(used, used)] * self.scale
        first = output_diagonals(self.null_square, space.outputs).ravel()[used] * self.scale
        matrix[np.diag_indices_from(matrix)] += (np.diagonal(matrix) == 0) * RESOLVED * first
        if (working := Factor.of(matrix)).lift > INDEFINITE:
            return factor
        return Factor.of_root(np.vstack([(space.matrix[:, used] @ working.root.T).T, np.diag(np.sqrt(diagonal))]))

    @cached_property
    def first_factor(self) -> Factor:
        """That of the Hessian at the start. For least squares, it serves at every point."""
        return self.factor(self.null_square, self.penalty.smooth(self.start)[2])

    def nearest(self, theta: np.ndarray) -> np.ndarray:
        """Return the parameters whose predictors come nearest to those of the working coefficients `theta`."""
        matrix, gram = self.space.matrix, self.gram + TIE_BREAK * np.diag(np.diagonal(self.gram))
        square = self.space.square(gram[None]) if len(theta) == 1 else self._for_each_output(gram)
        return Factor.of(square).solve(matrix @ (theta @ gram).ravel())

    def _for_each_output(self, gram: np.ndarray) -> np.ndarray:
        each = sparse.kron(sparse.eye_array(self.space.outputs), gram, format="csr")
        return (self.space.matrix @ each @ self.space.matrix.T).toarray()

    def point(self, v: np.ndarray, sums: Sums) -> Point:
        """Scale the rows' `sums` at the parameters `v`, and add the penalty."""
        with np.errstate(all="ignore"):
            penalty, pull, _ = self.penalty.smooth(v)
            loss = sums.loss * self.scale + self.penalty.l1 @ np.abs(v) + penalty
            gradient = self.space.matrix @ sums.gradient.ravel() * self.scale + pull
            # Away from the optimum one outlier can inflate Pearson's estimate, which would make any point look near.
            estimate = min(sums.pearson, 2 * abs(sums.loss)) * self.scale / max(self.rows - len(v), 1)
        sound = np.isfinite(loss) and np.isfinite(gradient).all()
        dispersion = max(1.0 if self.family.fixed_dispersion else estimate, self.least_dispersion)
        return Point(v, float(loss) if sound else np.inf, gradient, dispersion, sums)


@dataclass(frozen=True)
class Point:
    """The objective at the parameters `v`."""

    v: np.ndarray
    loss: float  # with the whole penalty; infinite if some row's mean is out of range
    gradient: np.ndarray  # without the L1 part
    dispersion: float  # the unit of the distance
    sums: Sums

    @property
    def has_hessian(self) -> bool:
        return "hessian" in self.sums.squares
