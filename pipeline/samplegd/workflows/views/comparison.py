"""Gather the views of a comparison, in one task on the worker that holds the candidate rows."""

from dataclasses import dataclass

import numpy as np

from samplegd.design.encoding import Encoding
from samplegd.glm.families import Family
from samplegd.options import Options
from samplegd.sampling.pca import Components, principal_components
from samplegd.sampling.selection import Sample
from samplegd.scan.layout import Layout
from samplegd.survey.sweep import Survey
from samplegd.workflows import views
from samplegd.workflows.train import MATCH_BEFORE_CORRECTION, Run
from samplegd.workflows.views import Record
from samplegd.workflows.views.losses import Loss, Optimum, landscape


@dataclass(frozen=True)
class _Scene:
    encoding: Encoding
    layout: Layout
    family: Family
    components: Components
    optimum: Optimum
    paths: dict[str, list[np.ndarray]]  # of the runs on a sample, by name
    full_path: list[np.ndarray]
    final: np.ndarray
    intercept: bool


def compare_views(runs: dict[str, Run], raced: list[str], options: Options) -> Record:
    """`raced` names the runs whose loss curves are wanted: the sample fit, its full-data twin, and any others."""
    first, reference = runs["sample"], runs["full newton"]
    study, point = first.study, reference.outcome.solution.point

    def users(run: Run, v: np.ndarray) -> np.ndarray:
        return run.posed.coefficients(v)

    def path(name: str) -> list[np.ndarray]:
        return [users(runs[name], epoch.v) for epoch in runs[name].outcome.descent.history]

    separated = np.asarray(reference.outcome.solution.separated.any(axis=0))
    components = principal_components(study.layout, study.layout.numbers, options, None)
    optimum = Optimum(users(reference, point.v), point, reference.posed, reference.study.layout, separated)
    paths = {name: path(name) for name in raced if runs[name].outcome.sample}
    final = users(first, first.outcome.solution.point.v)
    scene = _Scene(
        study.encoding, study.layout, study.family, components, optimum, paths, path(raced[1]), final, options.intercept
    )
    # The same seed picks the same rows again, so no timed run has to keep them.
    sample = study.sample(
        components, min(options.sample_size or study.sample_size, study.sample_size), MATCH_BEFORE_CORRECTION
    )
    seen, excess = study.runner.fetch(study.runner.submit(_look, scene, study.survey, sample))
    rows = reference.posed.problem.rows
    per_distance = point.dispersion / (2 * rows)  # the excess loss at one standard error
    curves = {name: _curve(runs[name], excess.get(name), point.loss / rows, per_distance) for name in raced}
    return views.overview(study) | seen | {"race": {"curves": curves, "tolerance": per_distance * options.tol**2}}


def _look(scene: _Scene, found: Survey, sample: Sample) -> tuple[Record, dict[str, list[float]]]:
    layout, family, encoding, descent = scene.layout, scene.family, scene.encoding, scene.paths["sample"]
    data = views.stand_in(found, encoding)
    suffix = f", class {encoding.classes[-1]}" if family.outputs > 1 else ""
    with np.errstate(all="ignore"):  # parts of a slice may lie outside the family's range
        full, own = (Loss(rows, layout, family, scene.optimum, rows is data) for rows in (data, sample.block))
        least = full(scene.optimum.coefficients)
        seen = {
            "sample": views.in_components(data, sample.block, layout, scene.components),
            "fit": views.fit(data, layout, family, [*descent, scene.final]),
            "landscape": landscape([full, own], [scene.full_path, descent], scene.intercept, suffix),
        }
        return seen, {name: [full(b) - least for b in path] for name, path in scene.paths.items()}


def _curve(run: Run, excess: list[float] | None, least: float, per_distance: float) -> Record:
    history, record = run.outcome.descent.history, run.fit.record
    curve: Record = {
        "excess": excess or [epoch.loss - least for epoch in history],
        "epochs": list(range(len(history))),
        "passes": [run.study.passes + epoch.passes for epoch in history],
        "seconds": [run.study.seconds + epoch.seconds for epoch in history],
    }
    if record.get("correction"):
        curve["end"] = {key: record[key] for key in ("epochs", "passes", "seconds")}
        curve["end"]["excess"] = per_distance * record["distance"] ** 2
    return curve
