"""Standard errors and fit statistics, from the full data's sums at the optimum."""

import numpy as np
from scipy import sparse, special

from samplegd.glm.covariance import Covariance
from samplegd.glm.curvature import Curvature
from samplegd.glm.families import Family
from samplegd.glm.linalg import skipping_cholesky
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import assembled


def dispersion(family: Family, point: Point, df_residual: int) -> float:
    """Return Pearson's estimate, with the weights as they were given."""
    return 1.0 if family.fixed_dispersion else point.sums.pearson / df_residual if df_residual > 0 else np.nan


def covariance(
    problem: Problem, point: Point, pins: np.ndarray, null: np.ndarray, directions: sparse.csr_array, df_residual: int
) -> Covariance:
    """Return the covariance of `directions @ v`. It is the sandwich if the sums hold the meat.

    The rows leave `v` undetermined along the rows of `null`, and `pins` holds it there. Functions that do not change
    along those are unaffected.
    """
    squares, columns = point.sums.squares, directions.T
    if "meat" in squares:
        pulls = problem.space.matrix.T @ Curvature.of(problem, squares["hessian"], point.v, pins).solve(
            columns.toarray()
        )
        meat = assembled(squares["meat"], problem.family.outputs)
        root = skipping_cholesky(meat, 1e-15).T @ pulls * problem.scale
    else:
        root = Curvature.of(problem, point.sums.information, point.v, pins).factor.whiten_sparse(columns)
        root *= np.sqrt(problem.scale * dispersion(problem.family, point, df_residual))
    moves = (null @ problem.space.matrix).reshape(len(null), problem.family.outputs, len(problem.gram))
    lengths = np.sqrt(np.abs(moves @ problem.gram * moves).sum(axis=(1, 2)) * problem.scale)
    return Covariance(root, null @ columns / np.where(lengths > 0, lengths, 1)[:, None])


def reach(df: int | None) -> float:
    """Return the standard errors on each side of a 95% interval, by Student's t with `df`, or else by the normal."""
    return float(special.ndtri(0.975) if df is None else special.stdtrit(df, 0.975))


def wald_p(statistic: float, terms: int, df: int | None) -> float:
    """Return the chance of a Wald statistic of this many `terms`: by F with `df`, or else by chi-squared."""
    return float(special.chdtrc(terms, statistic) if df is None else special.fdtrc(terms, df, statistic / terms))


def tests(estimates: np.ndarray, errors: np.ndarray, df: int | None) -> dict[str, np.ndarray]:
    """Return Wald tests and 95% intervals, by Student's t with `df` degrees of freedom, or else by the normal."""
    with np.errstate(all="ignore"):
        z = estimates / errors
    tail = special.ndtr(-np.abs(z)) if df is None else special.stdtr(df, -np.abs(z))
    return {"z": z, "p": 2 * tail, "lower": estimates - reach(df) * errors, "upper": estimates + reach(df) * errors}
