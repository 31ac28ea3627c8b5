"""The views of a comparison: the loss along the descents and around the optimum, without another read of the data.

They are gathered in one task, on the worker that holds the candidate rows. Coefficients here are the users', of shape
(outputs, width), since two surveys need not share working columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from samplegd.design.encoding import Encoding
from samplegd.fit.fitting import Fit
from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.block import Block
from samplegd.glm.problem import Point
from samplegd.options import Options, SamplingOptions
from samplegd.result import Record
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.pca import Components, principal_components
from samplegd.sampling.selection import Sample
from samplegd.scan.layout import Layout
from samplegd.solvers.objective import sums_of
from samplegd.workflows import views
from samplegd.workflows.results import Trained
from samplegd.workflows.studying import MATCH_BEFORE_CORRECTION
from samplegd.workflows.views import GRID, panel

VALUES, FEWEST_ROWS, MOST_ROWS = 300_000, 1500, 8000  # the size of the subset that gives a loss its curvature


@dataclass(frozen=True)
class Optimum:
    """Where the full-data fit ended."""

    coefficients: np.ndarray
    point: Point
    model: Parametrisation
    layout: Layout
    separated: np.ndarray

    def penalty(self, b: np.ndarray) -> float:
        """Return the penalty on the mean loss, at `b`."""
        problem = self.model.problem
        if not problem.penalised:
            return 0.0
        v = self.model.to_user.T @ (b * (np.arange(b.shape[1]) > 0)).ravel()  # the penalised ones are the users' own
        return float(problem.penalty.l1 @ np.abs(v) + problem.penalty.smooth(v)[0]) / problem.rows


class Loss:
    """The mean loss of some rows. Its value and slope at the optimum are exact; its curvature is from a subset."""

    def __init__(self, block: Block, layout: Layout, optimum: Optimum, full: bool) -> None:
        """With `full`, the rows only stand in for the full data."""
        self.layout, self.family, self.optimum, self.full = layout, optimum.model.problem.family, optimum, full
        block = replace(block, weight=block.weights / block.weights.sum())
        wanted = int(np.clip(VALUES // len(block.dense), FEWEST_ROWS, MOST_ROWS))
        few = block.take(np.arange(0, len(block), -(-len(block) // wanted)))
        self.few = replace(few, weight=few.weights / few.weights.sum())
        self.centre = layout.from_user(optimum.coefficients)
        self.own, self.rough = sums_of(block, self.family, self.centre), sums_of(self.few, self.family, self.centre)

    def __call__(self, b: np.ndarray) -> float:
        optimum, few, theta = self.optimum, self.few, self.layout.from_user(b)
        move = theta - self.centre
        bend = self.family.terms(few.y, few.eta(theta), few.weights).loss - self.rough.loss
        bend -= float(np.vdot(self.rough.gradient, move))
        if self.full:
            sums, weight = optimum.point.sums, optimum.model.problem.weight
            change = float(np.vdot(sums.gradient, optimum.layout.from_user(b - optimum.coefficients)))
            line = sums.loss / weight + change / weight
        else:
            line = self.own.loss + float(np.vdot(self.own.gradient, move))
        return line + bend + optimum.penalty(b)


def _landscape(full: Loss, own: Loss, paths: list[list[np.ndarray]], suffix: str) -> Record | None:
    """Return the loss along the two coefficients with the largest effects, for the full data and then the sample.

    The mean prediction is held as they move, or the slices would be narrow valleys.
    """
    layout, optimum = full.layout, full.optimum
    best, intercept = optimum.coefficients, optimum.model.intercept
    means = layout.means * intercept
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

    panels = [
        panel("Before sampling: the full data", partial(height, full), x, y, {"descent on the full data": seen[0]}),
        panel("After sampling: the sample", partial(height, own), x, y, {"descent on the sample": seen[1]}),
    ]
    across, up = (f"coefficient of {layout.names[j]}{suffix}" if j else "intercept, at the mean" for j in axes)
    view = {"x": x.tolist(), "y": y.tolist(), "x_label": across, "y_label": up, "optimum": centre.tolist()}
    return view | {"panels": panels, "colours": [1, 0], "loss_label": "mean loss"} if reach.any() else None


@dataclass(frozen=True)
class _Scene:
    """What the sample's worker needs to know of a comparison. A path has the coefficients at each epoch."""

    encoding: Encoding
    layout: Layout
    components: Components
    optimum: Optimum
    paths: dict[str, list[np.ndarray]]  # of the runs on a sample, by name
    full_path: list[np.ndarray]
    final: np.ndarray

    def look(self, candidates: Candidates, sample: Sample) -> tuple[Record, dict[str, list[float]]]:
        """Return the views, and the full data's excess loss along each descent on a sample."""
        layout, family, descent = self.layout, self.optimum.model.problem.family, self.paths["sample"]
        data = views.weighted_candidates(candidates)
        suffix = f", class {self.encoding.classes[-1]}" if family.outputs > 1 else ""
        with np.errstate(all="ignore"):  # parts of a slice may lie outside the family's range
            full, own = (Loss(rows, layout, self.optimum, rows is data) for rows in (data, sample.block))
            least = full(self.optimum.coefficients)
            seen = {
                "sample": views.in_components(data, sample.block, layout, self.components),
                "fit": views.target_against_fit(data, layout, family, [*descent, self.final]),
                "landscape": _landscape(full, own, [self.full_path, descent], suffix),
            }
            return seen, {name: [full(b) - least for b in path] for name, path in self.paths.items()}


def compare_views(runs: Mapping[str, tuple[Fit, Trained]], raced: list[str], options: Options) -> Record:
    """`raced` names the runs whose loss curves are wanted: the sample fit, its full-data twin, and any others."""
    first, reference = runs["sample"][0], runs["full newton"][0]
    study, point, rows = first.study, reference.point, reference.parametrisation.problem.rows
    fits = {name: runs[name][0] for name in raced}
    paths = {
        name: [fit.parametrisation.coefficients(e.v) for e in fit.start.descent.history] for name, fit in fits.items()
    }
    on_sample = {name: path for name, path in paths.items() if fits[name].start.sample}
    components = principal_components(study.layout, study.layout.numbers, options.part(SamplingOptions))
    optimum = Optimum(
        reference.coefficients, point, reference.parametrisation, reference.study.layout, reference.separated
    )
    scene = _Scene(study.encoding, study.layout, components, optimum, on_sample, paths[raced[1]], first.coefficients)
    # The same seed picks the same rows again, so no timed run has to keep them.
    size = min(options.sample_size or study.sample_size, study.sample_size)
    sample = study.sample(components, size, MATCH_BEFORE_CORRECTION)
    seen, excess = study.runner.fetch(study.with_candidates(scene.look, sample))
    per_distance = point.dispersion / (2 * rows)  # the excess loss at one standard error
    curves = {name: _curve(*runs[name], excess.get(name), point.loss / rows, per_distance) for name in raced}
    return views.overview(study) | seen | {"race": {"curves": curves, "tolerance": per_distance * options.tol**2}}


def _curve(fit: Fit, result: Trained, excess: list[float] | None, least: float, per_distance: float) -> Record:
    """Return a run's excess loss against what it has spent, and where its correction ended."""
    history, survey, cost = fit.start.descent.history, fit.study.cost, result.cost
    curve: Record = {
        "excess": excess or [epoch.loss - least for epoch in history],
        "epochs": list(range(len(history))),
        "passes": [survey.passes + epoch.passes for epoch in history],
        "seconds": [survey.seconds + epoch.seconds for epoch in history],
    }
    if result.record.get("correction"):
        spent = {"epochs": len(history) - 1, "passes": cost.passes, "seconds": cost.seconds}
        curve["end"] = spent | {"excess": per_distance * fit.distance**2}
    return curve
