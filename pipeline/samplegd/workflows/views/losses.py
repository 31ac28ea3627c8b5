"""The loss along the descents and around the optimum, without another read of the data.

Coefficients here are the users', of shape (outputs, width), since two surveys need not share working columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.problem import Point
from samplegd.result import Record
from samplegd.scan.layout import Layout
from samplegd.solvers.objective import sums_of

GRID, VALUES, FEWEST_ROWS, MOST_ROWS = 25, 300_000, 1500, 8000


@dataclass(frozen=True)
class Optimum:
    """Where the full-data fit ended."""

    coefficients: np.ndarray
    point: Point
    model: Parametrisation
    layout: Layout
    separated: np.ndarray

    def slope(self, b: np.ndarray) -> float:
        """Return the first-order change in the full data's mean loss, on going to `b`."""
        move = self.layout.from_user(b - self.coefficients)
        return float(np.vdot(self.point.sums.gradient, move)) / self.model.problem.weight

    def penalty(self, b: np.ndarray) -> float:
        problem = self.model.problem
        if not problem.penalised:
            return 0.0
        v = self.model.to_user.T @ (b * (np.arange(b.shape[1]) > 0)).ravel()  # the penalised ones are the users' own
        return float(problem.penalty.l1 @ np.abs(v) + problem.penalty.smooth(v)[0]) / problem.rows


class Loss:
    """The mean loss of some rows. Its value and slope at the optimum are exact; only its bend is from a subset."""

    def __init__(self, block: Block, layout: Layout, family: Family, optimum: Optimum, full: bool) -> None:
        """With `full`, the rows only stand in for the full data."""
        self.layout, self.family, self.optimum, self.full = layout, family, optimum, full
        block = replace(block, weight=block.weights / block.weights.sum())
        wanted = int(np.clip(VALUES // len(block.dense), FEWEST_ROWS, MOST_ROWS))
        few = block.take(np.arange(0, len(block), -(-len(block) // wanted)))
        self.few = replace(few, weight=few.weights / few.weights.sum())
        self.centre = layout.from_user(optimum.coefficients)
        self.own, self.rough = sums_of(block, family, self.centre), sums_of(self.few, family, self.centre)

    def __call__(self, b: np.ndarray) -> float:
        optimum, few, theta = self.optimum, self.few, self.layout.from_user(b)
        move = theta - self.centre
        bend = self.family.terms(few.y, few.eta(theta), few.weights).loss - self.rough.loss
        bend -= float(np.vdot(self.rough.gradient, move))
        if self.full:
            line = optimum.point.sums.loss / optimum.model.problem.weight + optimum.slope(b)
        else:
            line = self.own.loss + float(np.vdot(self.own.gradient, move))
        return line + bend + optimum.penalty(b)


def landscape(losses: list[Loss], paths: list[list[np.ndarray]], intercept: bool, suffix: str) -> Record | None:
    """Return the loss along the two coefficients with the largest effects, for the full data and then the sample.

    The mean prediction is held as they move, or the slices would be narrow valleys.
    """
    layout, optimum = losses[0].layout, losses[0].optimum
    best, means = optimum.coefficients, layout.means * intercept
    effects = {j: abs(best[-1, j]) * layout.spreads[j] for j in layout.names if not optimum.separated[:, j].any()}
    axes = [*sorted((j for j in effects if effects[j]), key=lambda j: -effects[j]), *[0] * intercept][:2]
    if len(axes) < 2:
        return None
    reading = np.stack([np.eye(1, len(means), j)[0] + means * (j == 0) for j in axes])
    moves = np.zeros((2, *best.shape))
    for move, j in zip(moves, axes, strict=True):
        move[-1, 0], move[-1, j] = -means[j], 1
    centre, seen = reading @ best[-1], [np.array([reading @ b[-1] for b in path]) for path in paths]
    units = np.array([layout.spreads[j] if j else 1 for j in axes])
    reach = 1.2 * np.abs(np.vstack(seen) - centre).max(axis=0) * units
    x, y = (centre + np.linspace(-1, 1, GRID)[:, None] * np.maximum(reach, reach.max() / 2) / units).T

    def height(loss: Loss, *place: float) -> float:
        return loss(best + np.tensordot(np.array(place) - centre, moves, 1))

    titles = {"Before sampling: the full data": "full data", "After sampling: the sample": "sample"}
    panels = [
        {
            "title": title,
            "loss": [[height(loss, a, b) for a in x] for b in y],
            "paths": {f"descent on the {name}": [[a, b, height(loss, a, b)] for a, b in path.tolist()]},
        }
        for (title, name), loss, path in zip(titles.items(), losses, seen, strict=True)
    ]
    across, up = (f"coefficient of {layout.names[j]}{suffix}" if j else "intercept, at the mean" for j in axes)
    view = {"x": x.tolist(), "y": y.tolist(), "x_label": across, "y_label": up, "optimum": centre.tolist()}
    return view | {"panels": panels, "colours": [1, 0], "loss_label": "mean loss"} if reach.any() else None
