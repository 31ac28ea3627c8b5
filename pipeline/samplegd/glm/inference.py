"""Standard errors and fit statistics, from the full data's sums at the optimum."""

from typing import Any

import numpy as np
from scipy import sparse, special

from samplegd.glm.linalg import Factor
from samplegd.glm.objective import Point, Problem


def dispersion(problem: Problem, point: Point) -> float:
    """Pearson's estimate, with the weights as they were given."""
    left = problem.rows - len(point.v)
    return 1.0 if problem.family.fixed_dispersion else point.sums.pearson / left if left > 0 else np.nan


def std_errors(problem: Problem, point: Point, to_user: sparse.csr_array) -> np.ndarray:
    """The errors of `to_user @ theta` for each output. They are sandwich errors if the sums hold the meat."""
    space, squares = problem.space, point.sums.squares
    outputs = len(space.free)
    directions = (space.matrix @ sparse.kron(sparse.eye_array(outputs), to_user.T, format="csr")).toarray()
    if "meat" in squares:
        pulls = Factor.of(space.square(squares["hessian"])).solve(directions)
        variances = np.einsum("ij,ij->j", pulls, space.square(squares["meat"]) @ pulls)
    else:
        whitened = Factor.of(space.square(squares.get("information", squares["hessian"]))).whiten(directions)
        variances = np.einsum("ij,ij->j", whitened, whitened) * dispersion(problem, point)
    return np.where(directions.any(axis=0), np.sqrt(np.maximum(variances, 0)), np.nan).reshape(outputs, -1)


def tests(problem: Problem, estimates: np.ndarray, errors: np.ndarray, robust: bool) -> dict[str, np.ndarray]:
    """Wald tests and 95% intervals. As in R, they use Student's t where the dispersion is estimated."""
    left = problem.rows - len(problem.l1)
    normal = robust or problem.family.fixed_dispersion
    with np.errstate(all="ignore"):
        z = estimates / errors
    tail = special.ndtr(-np.abs(z)) if normal else special.stdtr(left, -np.abs(z))
    reach = errors * (special.ndtri(0.975) if normal else special.stdtrit(left, 0.975))
    return {"z": z, "p": 2 * tail, "lower": estimates - reach, "upper": estimates + reach}


def statistics(problem: Problem, point: Point, constant: float, with_aic: bool) -> dict[str, Any]:
    family, deviance = problem.family, 2 * point.sums.loss
    likelihood = family.log_likelihood(deviance, constant, problem.rows, problem.weight)
    count = len(point.v) + (not family.fixed_dispersion)
    return {
        "deviance": deviance,
        "dispersion": dispersion(problem, point),
        "df_residual": problem.rows - len(point.v),
        "log_likelihood": likelihood,
        "aic": 2 * count - 2 * likelihood if with_aic and likelihood is not None else None,
    }
