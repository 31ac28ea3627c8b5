"""How far the minimum of a stand-in may be from the full data's optimum, and whether its standard errors hold.

Let `r` be what a sampled row's quadratic misses of its slope, and `p` its chance. The error in the stand-in's gradient
has the covariance `V = Σ (1 - p) (r / p)² x xᵀ` (Horvitz and Thompson), so the squared distance has the mean
`trace(H⁻¹ V) / dispersion`. Its upper limit is from an F distribution, with Satterthwaite's degrees of freedom for the
directions that the error lies in and for the rows that show it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import lapack

from samplegd.common.jit import compiled
from samplegd.fit.standin import StandIn
from samplegd.glm.curvature import Curvature, magnification
from samplegd.glm.families import Terms, bent
from samplegd.glm.linalg import INDEFINITE, mirrored, random_axes
from samplegd.glm.problem import Point, Problem

CONFIDENCE = 0.99
PROBES = 32  # random directions that stand for all, in a model that has more
PROBED_VALUES = 200_000  # at a time, so that they stay in the cache
REPLICATES, WORST = 6, 2.5  # of the error, and the multiple of their typical size that the Hessian must bear
COVERAGE = 0.1  # the least share of the Hessian that the sample must hold in every direction, to speak for the rest
# The relative error that is allowed in the Hessian, in any direction. A standard error has half of it.
FOR_ERRORS, FOR_DISTANCE = 6e-4, 0.03
ROUNDING = {True: 2e-6, False: 1e-14}  # of cross-products, in single precision or not


@dataclass(frozen=True)
class Uncertainty:
    """What the sampled rows say of a `point` of the stand-in, which has its Hessian."""

    standin: StandIn
    problem: Problem
    point: Point
    pins: np.ndarray | float = 0.0  # as in `Curvature.of`

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature.at(self.problem, self.point, self.pins)

    @cached_property
    def distance(self) -> float:
        """An upper confidence limit for the distance: the sample's noise, rounding, and what the descent has left."""
        errors, covariance = self.errors, self._probed[1]
        mean, noise = errors.sum(), 0.0
        if mean:
            directions, rows = 1 / np.sum((covariance / np.trace(covariance)) ** 2), 1 / np.sum((errors / mean) ** 2)
            noise = np.sqrt(mean * special.fdtri(directions, 2 * rows, CONFIDENCE))
        travelled = np.vdot(bent(self.standin.anchored.size, self._moves), self._moves) * self.problem.scale
        rounding = self._rounding * np.sqrt(abs(travelled) / self.point.dispersion)
        distance = np.hypot(noise, rounding) + self.curvature.distance(self.point)
        return float(distance) if np.isfinite(distance) else np.inf

    @property
    def errors(self) -> np.ndarray:
        """Each sampled row's part of the mean squared distance."""
        return self._probed[0]

    def helps(self, rows: np.ndarray | np.bool_ | bool) -> bool:
        """Whether the quadratics at least halve the error that these sampled `rows` would have alone."""
        weights = self._probed[2] * (1 - self.standin.chances) * rows
        alone, corrected = (weights @ (slope**2).sum(axis=0) for slope in (self._terms.slope, self._missed))
        return bool(corrected < alone / 4)

    def steady(self, allowed: float, as_read: bool = False) -> bool:
        """Whether the Hessian is within the share `allowed` of that at the optimum, in every direction.

        A row's curvature is in doubt by its change since the anchor, of which only the sampling noise counts, and by
        what the error of the point could change. With `as_read`, the question is about the Hessian at the anchors.
        """
        standin, problem, terms = self.standin, self.problem, self._terms
        size = np.maximum(now := terms.size, standin.anchored.size)
        with np.errstate(all="ignore"):
            leverage = self._probed[2] * size.sum(axis=0)
            share = 1 if as_read else np.minimum(leverage, 1) * (1 - standin.chances)
            doubt = _change(standin.anchored, terms, size) ** 2 * share
            # The point's error acts on the curvature that a row has now, which may be far below that at its anchor.
            for error in self._replicates():
                moved = standin.terms(self._moves + error)
                doubt += _change(terms, moved, size) * _change(terms, moved, now).clip(max=1) / REPLICATES
        # The mean over all directions also shows one whose curvature is too small for a factorisation to resolve.
        if not (leverage @ doubt <= 2 * len(self.point.v) * allowed**2 and self._rounding <= allowed / 3):
            return False
        if not self._definite(standin.sampled.information - COVERAGE * standin.full.information):
            return False
        square = np.zeros_like(self.point.sums.information)
        for gram, weights in zip(square, problem.family.gram_weights(size, standin.rows.weights), strict=True):
            standin.rows.add_gram(gram, weights * doubt / allowed**2, standin.float32)
        return self._definite(np.subtract(self.point.sums.information, mirrored(square), out=square))

    def _definite(self, square: np.ndarray) -> bool:
        """Whether a working Hessian has no negative curvature in the model's space, beyond rounding."""
        matrix, scale = self.problem.space.square(square), self.curvature.factor.scale
        matrix *= self.problem.scale / scale
        matrix /= scale[:, None]
        matrix[np.diag_indices_from(matrix)] += (self.problem.penalty.smooth(self.point.v)[2] + self.pins) / scale**2
        matrix[np.diag_indices_from(matrix)] += INDEFINITE
        return not lapack.dpotrf(matrix, overwrite_a=True)[1] and bool(np.isfinite(np.diagonal(matrix)).all())

    @cached_property
    def _moves(self) -> np.ndarray:
        return self.standin.moves(self.problem.space.theta(self.point.v))

    @cached_property
    def _terms(self) -> Terms:
        return self.standin.terms(self._moves)

    @cached_property
    def _missed(self) -> np.ndarray:
        anchored = self.standin.anchored
        return self._terms.slope - anchored.slope - bent(anchored.curvature, self._moves)

    @cached_property
    def _noise(self) -> np.ndarray:
        """The standard deviation of each row's part of the gradient's error, apart from its features."""
        return self._missed * np.sqrt(1 - self.standin.chances) * self.problem.scale

    @cached_property
    def _probed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's `errors`; `V` in some whitened directions; and each row's leverage for a unit of curvature."""
        problem, rows, k = self.problem, self.standin.rows, len(self.point.v)
        count, outputs = min(k, PROBES), problem.family.outputs
        mix = random_axes(k, count, seed=k) * np.sqrt(k / count)
        thetas = np.stack([problem.space.theta(probe) for probe in self.curvature.factor.unwhiten(mix).T])
        pulls, leverage, size = np.empty((count, len(rows))), np.zeros(len(rows)), self._terms.size
        thetas, step = thetas.reshape(count * outputs, -1), max(PROBED_VALUES // (count * outputs), 64)
        for start in range(0, len(rows), step):
            along = rows.take(np.arange(start, min(start + step, len(rows)))).dot(thetas)
            _add_probes(along.reshape(count, outputs, -1), self._noise, size, start, pulls, leverage)
        return np.einsum("bn,bn->n", pulls, pulls) / self.point.dispersion, pulls @ pulls.T, leverage * problem.scale

    def _replicates(self) -> Iterator[np.ndarray]:
        """Yield what large errors of the point would do to the sampled rows' linear predictors (a wild bootstrap)."""
        space, rows, left = self.problem.space, self.standin.rows, self.curvature.step(self.point)
        for signs in np.random.default_rng(len(rows)).integers(0, 2, (REPLICATES, len(rows)), np.int8) * 2 - 1:
            error = self.curvature.solve(space.matrix @ rows.sums(signs * self._noise).ravel())
            yield rows.dot(space.theta(left + WORST * error))

    @cached_property
    def _rounding(self) -> float:
        """The Hessian's relative error from rounding. Curvature that has gone since the anchors leaves its rounding."""
        read = replace(self.point, sums=self.standin.full)
        magnified = magnification(self.problem, read, self.curvature, len(self.standin.rows.dense))
        return ROUNDING[self.standin.float32] * max(magnified, 1)


@compiled
def _add_probes(
    along: np.ndarray, noise: np.ndarray, size: np.ndarray, start: int, pulls: np.ndarray, leverage: np.ndarray
) -> None:
    """`along` is what each probe does to the linear predictors of the rows from `start` on, as (probes, outputs, n).

    Their `pulls` are its products with the `noise`, and their `leverage` its squares, weighted by each class's `size`.
    """
    _, outputs, n = along.shape
    shares, mean, squares = np.ones((outputs, n)), np.zeros(n), leverage[start:]
    for i in range(n if outputs > 1 else 0):
        total = size[:, start + i].sum()
        for k in range(outputs):
            shares[k, i] = size[k, start + i] / total
    for b in range(len(along)):
        pull = pulls[b, start:]
        for i in range(n):
            pull[i] = mean[i] = 0
        for k in range(outputs if outputs > 1 else 0):  # classes that move together change nothing
            for i in range(n):
                mean[i] += shares[k, i] * along[b, k, i]
        for k in range(outputs):
            own = noise[k, start:]
            for i in range(n):
                pull[i] += own[i] * along[b, k, i]
                squares[i] += shares[k, i] * (along[b, k, i] - mean[i]) ** 2


def _change(before: Terms, after: Terms, size: np.ndarray) -> np.ndarray:
    """Return the largest share of `size` by which each row's curvatures change."""
    out = np.zeros(size.shape[1])
    _raise_to_change(before.curvature, after.curvature, size, out)
    if after.expected is not after.curvature:
        _raise_to_change(before.expected, after.expected, size, out)
    return out


@compiled
def _raise_to_change(before: np.ndarray, after: np.ndarray, size: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(size)):
        for i in range(len(out)):
            out[i] = np.maximum(out[i], abs(after[k, i] - before[k, i]) / np.maximum(size[k, i], 1e-200))
