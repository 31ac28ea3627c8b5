"""Gather the views of a comparison, in one task on the worker that holds the candidate rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samplegd.design.encoding import Encoding
from samplegd.fit.fitting import Fit
from samplegd.options import Options, SamplingOptions
from samplegd.result import Record
from samplegd.sampling.candidates import Candidates
from samplegd.sampling.pca import Components, principal_components
from samplegd.sampling.selection import Sample
from samplegd.scan.layout import Layout
from samplegd.workflows import views
from samplegd.workflows.results import Trained
from samplegd.workflows.studying import MATCH_BEFORE_CORRECTION
from samplegd.workflows.views.losses import Loss, Optimum, landscape


@dataclass(frozen=True)
class _Scene:
    """What the sample's worker needs to know of a comparison. Paths are users' coefficients, by epoch."""

    encoding: Encoding
    layout: Layout
    components: Components
    optimum: Optimum
    paths: dict[str, list[np.ndarray]]  # of the runs on a sample, by name
    full_path: list[np.ndarray]
    final: np.ndarray


def compare_views(runs: Mapping[str, tuple[Fit, Trained]], raced: list[str], options: Options) -> Record:
    """`raced` names the runs whose loss curves are wanted: the sample fit, its full-data twin, and any others."""
    first, reference = runs["sample"][0], runs["full newton"][0]
    study, point, rows = first.study, reference.point, reference.model.problem.rows
    fits = {name: runs[name][0] for name in raced}
    paths = {name: [fit.model.coefficients(e.v) for e in fit.start.descent.history] for name, fit in fits.items()}
    on_sample = {name: path for name, path in paths.items() if fits[name].start.sample}
    components = principal_components(study.layout, study.layout.numbers, options.part(SamplingOptions), None)
    optimum = Optimum(reference.coefficients, point, reference.model, reference.study.layout, reference.separated)
    scene = _Scene(study.encoding, study.layout, components, optimum, on_sample, paths[raced[1]], first.coefficients)
    # The same seed picks the same rows again, so no timed run has to keep them.
    size = min(options.sample_size or study.sample_size, study.sample_size)
    sample = study.sample(components, size, MATCH_BEFORE_CORRECTION)
    seen, excess = study.runner.fetch(study.with_candidates(_look, scene, sample))
    per_distance = point.dispersion / (2 * rows)  # the excess loss at one standard error
    curves = {name: _curve(*runs[name], excess.get(name), point.loss / rows, per_distance) for name in raced}
    return views.overview(study) | seen | {"race": {"curves": curves, "tolerance": per_distance * options.tol**2}}


def _look(candidates: Candidates, scene: _Scene, sample: Sample) -> tuple[Record, dict[str, list[float]]]:
    """Return the views, and the full data's excess loss along each descent on a sample."""
    layout, family, encoding, descent = (
        scene.layout,
        scene.optimum.model.problem.family,
        scene.encoding,
        scene.paths["sample"],
    )
    data = views.stand_in(candidates, encoding)
    suffix = f", class {encoding.classes[-1]}" if family.outputs > 1 else ""
    with np.errstate(all="ignore"):  # parts of a slice may lie outside the family's range
        full, own = (Loss(rows, layout, family, scene.optimum, rows is data) for rows in (data, sample.block))
        least = full(scene.optimum.coefficients)
        seen = {
            "sample": views.in_components(data, sample.block, layout, scene.components),
            "fit": views.fit(data, layout, family, [*descent, scene.final]),
            "landscape": landscape([full, own], [scene.full_path, descent], scene.optimum.model.intercept, suffix),
        }
        return seen, {name: [full(b) - least for b in path] for name, path in scene.paths.items()}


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
