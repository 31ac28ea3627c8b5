"""The coefficients' covariance, and the standard errors of predictions that follow from it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from samplegd.glm.block import Block
from samplegd.glm.linalg import Factor

DETERMINED = 1e-5  # a row that the undetermined directions move by less than this is not moved at all


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance `rootᵀ root` of some coefficients. Variances from a root lose half as many digits.

    Separation leaves the coefficients free along the rows of `undetermined`. The covariance holds for the functions of
    them that those directions do not change. Each moves the separated rows' predictors by about 1 in all.
    """

    root: np.ndarray  # (any, coefficients)
    undetermined: np.ndarray  # (directions, coefficients)

    @property
    def variances(self) -> np.ndarray:
        return np.einsum("ij,ij->j", self.root, self.root)

    def of(self, columns: np.ndarray) -> Covariance:
        """Return the covariance of these coefficients, with a square, upper triangular root."""
        return Covariance(triangle(self.root[:, columns]), self.undetermined[:, columns])

    def wald(self, estimates: np.ndarray, columns: np.ndarray) -> tuple[float, int]:
        """Return `bᵀ V⁻¹ b` for the `estimates` in these columns, and its degrees of freedom: the rank of V."""
        root = self.root[:, columns]
        sizes = np.linalg.norm(root, axis=0)
        if not (len(columns) and sizes.all() and np.isfinite(sizes).all()):
            return np.nan, len(columns)
        root, scaled = root / sizes, estimates[columns] / sizes
        if len(columns) == 1:
            return float(scaled[0]) ** 2, 1
        if (factor := Factor.of(root.T @ root)).accurate:
            whitened, rank = factor.whiten(scaled), len(columns)
        else:  # several times slower, but it does not square the condition number
            whitened, _, rank, _ = linalg.lstsq(root.T, scaled, 1e-13, lapack_driver="gelsy")
        return float(whitened @ whitened), int(rank)


def triangle(root: np.ndarray) -> np.ndarray:
    """Return a square, upper triangular matrix that has the same cross-products."""
    upper = linalg.qr(root, mode="r", check_finite=False)[0][: root.shape[1]]
    return np.pad(upper, ((0, root.shape[1] - len(upper)), (0, 0)))


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """Calling it gives the standard error of each row's linear predictor, or NaN where that is undetermined.

    With the triangular root `[[A, B], [0, C]]` over the dense and the sparse columns, a row's variance is
    `|A dense + B sparse|² + sparseᵀ CᵀC sparse`. So the work grows with a row's entries, and not with the levels.
    """

    upper: np.ndarray  # [A, B]
    rest: np.ndarray  # CᵀC
    probe: np.ndarray | None  # a mix of the undetermined directions

    @classmethod
    def of(cls, covariance: Covariance, dense: int) -> StandardErrors:
        """`covariance` is over a block's columns, of which the first are `dense`."""
        root, free = linalg.qr(covariance.root, mode="r")[0], covariance.undetermined
        mix = np.random.default_rng(0).uniform(1, 2, len(free)) @ free
        return cls(root[:dense].copy(), root[dense:, dense:].T @ root[dense:, dense:], mix[None] if len(free) else None)

    def __call__(self, block: Block) -> np.ndarray:
        whitened = block.dot(self.upper)
        errors = np.sqrt(np.einsum("ij,ij->j", whitened, whitened) + np.maximum(block.level_quadratic(self.rest), 0))
        return errors if self.probe is None else np.where(np.abs(block.dot(self.probe)[0]) > DETERMINED, np.nan, errors)
