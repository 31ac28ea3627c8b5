"""A first fit on the peek's rows. The survey gathers the gradient and Hessian there, which saves the loop a pass."""

from dataclasses import replace

import numpy as np

from samplegd.errors import InputError, RunError
from samplegd.fit.parametrisation import parametrise, unpenalised
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.families import Family
from samplegd.glm.penalties import ElasticNet
from samplegd.options import ModelOptions
from samplegd.scan.dataset import Dataset
from samplegd.scan.derivatives import DerivativeRequest, Derivatives
from samplegd.scan.layout import Layout
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings

RIDGE = 0.25  # a prior of standard deviation 2 on each level, of which the peek may hold very few rows


def fit_pilot(options: ModelOptions, layout: Layout, family: Family, rows: Dataset) -> Derivatives | None:
    """Return the derivatives that the survey should gather, or None if these few rows give no usable fit."""
    moments, counts = layout.moments, layout.moments["outcome_rows"]
    events = counts.sum() - counts.max() if family.classifies else counts[len(counts) > 1 :].sum()
    if moments.rows < 10 * moments.width or events <= moments.dense:
        return None
    try:
        if options.penalised and options.alpha != "cv":
            problem = parametrise(layout, family, options).problem
        else:
            problem = unpenalised(layout, family, options.intercept).problem
            levels = abs(problem.space.matrix) @ np.tile(np.arange(moments.width) >= moments.dense, family.outputs)
            problem = replace(problem, penalty=ElasticNet(0 * levels, RIDGE * (levels > 0)))
        descent = descend(Objective.over(problem, rows), Settings("lbfgs", epochs=60, tol=0.5))
    except (InputError, RunError):  # the survey will judge all the rows
        return None
    if descent.status != "converged":
        return None
    float32 = float32_suffices(problem, descent.point, Curvature.at(problem, descent.point), moments.dense)
    return Derivatives(family, problem.space.theta(descent.point.v), DerivativeRequest(hessian=True, float32=float32))
