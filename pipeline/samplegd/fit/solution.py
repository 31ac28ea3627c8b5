"""What a fit has found: its parameters, their variances, and how far it can be trusted."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.fit import separation
from samplegd.fit.loop import Ending
from samplegd.glm import inference
from samplegd.glm.block import Dataset
from samplegd.glm.curvature import Curvature
from samplegd.glm.objective import Point
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import Status


@dataclass(frozen=True)
class Solution:
    """The end of a fit. Arrays over the users' coefficients are (outputs, width)."""

    point: Point  # with the full data's loss and gradient, less the separated rows
    curvature: Curvature
    status: Status
    distance: float  # from the full-data optimum
    measured: float  # the distance at the last pass; a last Newton step may have followed
    steps: int
    df_residual: int
    parameters: int  # that the rows determine
    variances: np.ndarray | None
    separated: np.ndarray
    separated_rows: int
    on_edge: bool


def conclude(ending: Ending, layout: Layout, data: Dataset, with_variances: bool) -> Solution:
    """Give separated coefficients finite values, which takes a read of `data`, and the others their variances."""
    here, model = ending.position, ending.position.coordinates.model
    problem, point, null = here.problem, here.point, here.null
    separated, v, rows = np.zeros((len(model.free), layout.moments.width), bool), point.v, 0
    on_edge = bool(len(here.edge)) and here.on_edge
    if len(null) and not on_edge and ending.status != "stalled":
        separated = separation.separated_features(layout, model, null)
        v, rows = separation.finite_effects(layout, model, data, v, null, point.dispersion)
    if ending.status == "separated":
        effects = np.abs(model.coefficients(v)) * np.r_[0, layout.spreads[1:]]
        separated |= effects > 0.1 * effects.max()
    parameters = len(v) - len(null) * (not on_edge)
    df = problem.rows - rows * (problem.family.outputs == 1) - parameters
    variances = None
    if with_variances and ending.status == "converged" and not on_edge:
        variances = inference.variances(problem, point, here.pins, model.to_user, df).reshape(separated.shape)
        variances[separated | (variances == 0) & (abs(model.to_user).sum(axis=1) == 0).reshape(separated.shape)] = (
            np.nan
        )
    sums = replace(point.sums, gradient=point.sums.gradient[:, here.coordinates.original], squares={}, null=None)
    return Solution(
        replace(point, v=v, sums=sums), here.curvature, ending.status, ending.distance, ending.measured, ending.steps,
        df, parameters, variances, separated, rows, on_edge,
    )  # fmt: skip
