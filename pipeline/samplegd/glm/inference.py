"""Standard errors and fit statistics, from the full data's sums at the optimum."""

import numpy as np
from scipy import sparse, special

from samplegd.glm.curvature import Curvature
from samplegd.glm.families import Family
from samplegd.glm.problem import Point, Problem
from samplegd.glm.sums import assembled


def dispersion(family: Family, point: Point, df_residual: int) -> float:
    """Return Pearson's estimate, with the weights as they were given."""
    return 1.0 if family.fixed_dispersion else point.sums.pearson / df_residual if df_residual > 0 else np.nan


def variances(
    problem: Problem, point: Point, pins: np.ndarray, directions: sparse.csr_array, df_residual: int
) -> np.ndarray:
    """Return the variance of each entry of `directions @ v`. They are sandwich variances if the sums hold the meat.

    `pins` holds the parameters that the rows leave undetermined. Functions that do not depend on those are unaffected.
    """
    squares, columns = point.sums.squares, directions.T.toarray()
    if "meat" not in squares:
        unit = Curvature.of(problem, point.sums.information, point.v, pins).variances(columns) * problem.scale
        return unit * dispersion(problem.family, point, df_residual)
    pulls = problem.space.matrix.T @ Curvature.of(problem, squares["hessian"], point.v, pins).solve(columns)
    meat = assembled(squares["meat"], problem.family.outputs)
    return np.maximum(np.einsum("ij,ij->j", pulls, meat @ pulls), 0) * problem.scale**2


def tests(estimates: np.ndarray, errors: np.ndarray, df: int | None) -> dict[str, np.ndarray]:
    """Return Wald tests and 95% intervals, by Student's t with `df` degrees of freedom, or else by the normal."""
    with np.errstate(all="ignore"):
        z = estimates / errors
    tail = special.ndtr(-np.abs(z)) if df is None else special.stdtr(df, -np.abs(z))
    reach = errors * (special.ndtri(0.975) if df is None else special.stdtrit(df, 0.975))
    return {"z": z, "p": 2 * tail, "lower": estimates - reach, "upper": estimates + reach}
