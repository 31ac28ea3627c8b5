"""The views of the reproductions, which fit a line to public data and so may show its points."""

from functools import partial
from typing import Any

import numpy as np

from samplegd.solvers.objective import Objective
from samplegd.workflows.views import GRID, panel

MOST_POINTS = 3000

Path = list[list[float]]  # (b, m) at each step


def points(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
    """Return evenly spaced rows, few enough to draw."""
    return np.stack([x, y])[:, :: -(-len(x) // MOST_POINTS)].round(4).tolist()


def line_views(
    x: np.ndarray, y: np.ndarray, path: Path, panels: dict[str, tuple[Objective, dict[str, Path]]],
    optimum: list[float], colours: list[int],
) -> dict[str, Any]:  # fmt: skip
    """Return the lines of `path` over the points, and each panel's squared error over (m, b) with its own paths."""
    steps = np.vstack([each for _, paths in panels.values() for each in paths.values()])
    reach = 1.15 * np.abs(steps - optimum).max()
    intercepts, slopes = (optimum + np.linspace(-1, 1, GRID)[:, None] * reach).T
    drawn = [
        panel(title, partial(_error, objective), slopes, intercepts, {name: np.fliplr(paths[name]) for name in paths})
        for title, (objective, paths) in panels.items()
    ]
    ends = [float(x.min()), float(x.max())]
    landscape = {"x": slopes.tolist(), "y": intercepts.tolist(), "x_label": "slope m", "y_label": "intercept b"}
    landscape |= {"optimum": optimum[::-1], "panels": drawn, "colours": colours, "loss_label": "mean squared error"}
    lines = [[b + m * end for end in ends] for b, m in path]
    return {"points": points(x, y), "x": ends, "lines": lines, "landscape": landscape}


def _error(objective: Objective, m: float, b: float) -> float:
    return 2 * objective.at(np.array([b, m])).loss / objective.problem.rows
