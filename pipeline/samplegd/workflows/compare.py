"""Descent on the sample against descent on the full data, on one training set and one holdout."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.opening import open_source
from samplegd.data.source import Chunk, Partition, Source
from samplegd.engine.runner import Runner
from samplegd.errors import InputError, RunError
from samplegd.fit.fitting import Fit
from samplegd.fit.start import WarmStart
from samplegd.model import Model
from samplegd.options import Options
from samplegd.result import Inline, Record, Result, Unrecorded
from samplegd.survey.study import Study
from samplegd.workflows import holdout
from samplegd.workflows.results import Trained, raise_unless_done, shared_facts
from samplegd.workflows.search import with_values
from samplegd.workflows.studying import MATCH_BEFORE_CORRECTION, refuse_groupings, study_to_fit
from samplegd.workflows.train import run
from samplegd.workflows.views.comparison import compare_views

WARM_UP_ROWS = 2000
SMALL_SHARE = 4  # data that would be fitted whole gives a quarter of its rows to the sample


@dataclass(frozen=True)
class ComparedRun:
    """One run. Its `distance` is from the optimum that Newton's method found, and replaces the one that it reported."""

    name: str
    result: Inline[Trained]
    distance: float
    own_distance: float


@dataclass(frozen=True)
class Compared(Result):
    """The result of `compare`. The model is the default fit's."""

    model: Unrecorded[Model]
    shared: Inline[Record]
    speedup: float
    runs: list[ComparedRun]
    views: Record


def compare(data: Any, options: Options, runner: Runner, solvers: Sequence[str] = ()) -> Compared:
    """Each run is charged for its survey and for every pass that it needs. `solvers` are raced on both arms too.

    The full-data runs start from the sample arm's pilot fit, and are not charged for it. The uniform run differs from
    the default fit only in which rows it keeps.
    """
    refuse_groupings("compare", options)
    options = holdout.with_holdout(replace(options, method="sample", correct=True, project=False), wanted=True)
    racers = {solver: with_values(options, {"solver": solver}) for solver in solvers}
    source = open_source(data, options, runner)
    _warm_up(source, options, runner)
    sampled = study_to_fit(source, options, runner)
    if sampled.sample_size >= sampled.layout.moments.rows:
        options = replace(options, sample_size=max(sampled.layout.moments.rows // SMALL_SHARE, 1))
    runs = {"sample": run(sampled, options)}
    first = raise_unless_done(*runs["sample"], options)
    options = replace(options, alpha=first.estimates["alpha"], folds=Options.folds)
    full = replace(options, method="full", sample_size=None)
    alone, whole = _alone(options), study_to_fit(source, full, runner)
    warm = _same_start(sampled, whole)
    runs[f"full {options.solver}"] = run(whole, full, warm=warm)
    runs["sample alone"] = run(sampled, alone)
    if options.intercept and not options.penalised:
        runs["sample projected"] = run(sampled, replace(options, project=True, robust=False))
    runs["uniform sample"] = _uniform_run(source, options, runner, first.record["sample_rows"])
    newton = replace(full, solver="newton", batch_size=None, learning_rate=None, epochs=None)
    runs["full newton"] = run(whole, newton, warm=warm)
    if whole.family.least_squares:
        runs["one-pass solve"] = run(whole, newton, warm=WarmStart(solve=True))
    for solver, racer in racers.items():
        racer = replace(racer, alpha=options.alpha, folds=options.folds, sample_size=options.sample_size)
        if solver != options.solver:
            runs[f"sample alone {solver}"] = run(sampled, _alone(racer))
        if f"full {solver}" not in runs:
            runs[f"full {solver}"] = run(whole, replace(racer, method="full"), warm=warm)
    metrics = holdout.score(sampled, [result.model for _, result in runs.values()])
    compared = [
        ComparedRun(name, replace(result, holdout=scores), _gap(runs["full newton"][0], fit), fit.distance)
        for (name, (fit, result)), scores in zip(runs.items(), metrics, strict=True)
    ]
    raced = dict.fromkeys([*list(runs)[:2], "full newton", *(name for name in runs if name.split()[-1] in racers)])
    speedup, views = compared[1].result.cost.seconds / first.cost.seconds, compare_views(runs, list(raced), options)
    return Compared(first.model, shared_facts(first, "pca", "inputs"), speedup, compared, views)


def _same_start(sampled: Study, whole: Study) -> WarmStart:
    """Return the pilot fit of one study, in the working coefficients of another."""
    if sampled.pilot is None:
        return WarmStart()
    return WarmStart(whole.layout.from_user((sampled.layout.to_user @ sampled.pilot.T).T))


def _uniform_run(source: Source, options: Options, runner: Runner, size: int) -> tuple[Fit, Trained]:
    """Fit as by default, in the same stages, but keep rows without regard to their values."""
    study, began = study_to_fit(source, options, runner, uniform=True), time.perf_counter()
    sample = study.uniform_sample(size, MATCH_BEFORE_CORRECTION)
    fit, result = run(study, options, sample)
    return fit, replace(result, cost=replace(result.cost, seconds=study.cost.seconds + time.perf_counter() - began))


def _alone(options: Options) -> Options:
    """Return the options for a fit on the sample alone, with no correction."""
    return replace(options, correct=False, robust=False, verify=False)


def _gap(reference: Fit, fit: Fit) -> float:
    """Return the distance of `fit` from the reference's optimum, by the full data's Hessian there."""
    point, curvature, model = reference.point, reference.curvature, reference.parametrisation
    gap = reference.study.layout.from_user(fit.coefficients - model.coefficients(point.v + curvature.step(point)))
    return float(curvature.norm(model.problem.nearest(gap)) / np.sqrt(point.dispersion))


@dataclass(frozen=True)
class _Head:
    """The first rows of a partition."""

    partition: Partition

    @property
    def rows(self) -> int:
        return min(self.partition.rows, WARM_UP_ROWS)

    def chunks(self, schema: pa.Schema, limit: int | None = None) -> Iterator[Chunk]:
        return self.partition.chunks(schema, min(limit or WARM_UP_ROWS, WARM_UP_ROWS))


def _warm_up(source: Source, options: Options, runner: Runner) -> None:
    """Fit a few rows first, so that whichever arm goes first is not charged for imports and compilation."""
    if source.sizes is None:
        return
    heads = [_Head(partition) for partition in source.partitions[: 2 * runner.workers]]
    few = replace(source, partitions=heads, sizes=[head.rows for head in heads])
    quick = replace(options, sample_size=max(sum(head.rows for head in heads) // SMALL_SHARE, 1), epochs=2)
    with suppress(InputError, RunError):  # so few rows may not make a model; real faults show in the real runs
        study = study_to_fit(few, quick, runner)
        run(study, _alone(quick))
        run(study, replace(quick, method="full"))
