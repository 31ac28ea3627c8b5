"""Descent on the sample against descent on the full data, on one training set and one holdout."""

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
from samplegd.options import STOCHASTIC, Options
from samplegd.sampling.selection import pick_uniform
from samplegd.survey.study import Study
from samplegd.workflows import holdout
from samplegd.workflows.results import Fit, raise_unless_done
from samplegd.workflows.train import Run, run, study_for
from samplegd.workflows.views.comparison import compare_views

WARM_UP_ROWS = 2000
SMALL_SHARE = 4  # data that would be fitted whole gives a quarter of its rows to the sample


def compare(data: Any, options: Options, runner: Runner, solvers: Sequence[str] = ()) -> Fit:
    """The model is the default fit's. Each run is charged for its survey and for every pass that it needs."""
    options = holdout.with_holdout(replace(options, method="sample", correct=True, project=False), wanted=True)
    racers = {solver: _with_solver(options, solver) for solver in solvers}
    source = open_source(data, options, runner)
    _warm_up(source, options, runner)
    sampled = study_for(source, options, runner)
    if sampled.sample_size >= sampled.layout.moments.rows:
        options = replace(options, sample_size=max(sampled.layout.moments.rows // SMALL_SHARE, 1))
    runs = {"sample": run(sampled, options)}
    raise_unless_done(runs["sample"].fit, options)
    options = replace(options, alpha=runs["sample"].fit.record["alpha"], folds=Options.folds)
    whole = study_for(source, replace(options, method="full", sample_size=None), runner)
    runs[f"full {options.solver}"] = run(whole, replace(options, method="full"))
    runs |= _variants(sampled, options, runs["sample"].fit.record["sample_rows"])
    exact = replace(_with_solver(options, "newton"), method="full", learning_rate=None, epochs=None)
    reference = runs["full newton"] = run(whole, exact)
    for solver, racer in racers.items():
        racer = replace(racer, alpha=options.alpha, folds=options.folds, sample_size=options.sample_size)
        if solver != options.solver:
            runs[f"sample alone {solver}"] = run(sampled, replace(racer, correct=False, robust=False))
        if f"full {solver}" not in runs:
            runs[f"full {solver}"] = run(whole, replace(racer, method="full"))
    metrics = holdout.score(sampled, [each.fit.model for each in runs.values()])
    gaps = _gaps(reference, list(runs.values()))
    records = [
        {
            "name": name,
            **each.fit.record,
            "holdout": scores,
            "distance": gap,
            "own_distance": each.fit.record["distance"],
        }
        for (name, each), scores, gap in zip(runs.items(), metrics, gaps, strict=True)
    ]
    shared = ("rows", "target", "family", "link", "classes", "positive", "features", "left_out", "dropped", "pca")
    record = {key: records[0][key] for key in shared} | {"speedup": records[1]["seconds"] / records[0]["seconds"]}
    raced = dict.fromkeys([*list(runs)[:2], "full newton", *(name for name in runs if name.split()[-1] in racers)])
    return Fit(runs["sample"].fit.model, record | {"runs": records, "views": compare_views(runs, list(raced), options)})


def _with_solver(options: Options, solver: str) -> Options:
    batched = solver in STOCHASTIC and solver != "sgd"
    return replace(options, solver=solver, batch_size=options.batch_size if batched else None)


def _variants(sampled: Study, options: Options, size: int) -> dict[str, Run]:
    alone = replace(options, correct=False, robust=False)
    runs = {"sample alone": run(sampled, alone)}
    if options.intercept and not options.penalised:
        runs["sample projected"] = run(sampled, replace(options, project=True, robust=False))
    runs["uniform sample"] = uniform_run(sampled, alone, size)
    return runs


def uniform_run(study: Study, options: Options, size: int) -> Run:
    return run(study, options, study.runner.submit(pick_uniform, study.survey, study.encoding, study.layout, size))


def _gaps(reference: Run, runs: Sequence[Run]) -> list[float]:
    """Each run's distance from Newton's optimum, by the full data's Hessian there."""
    problem, solution, layout = reference.posed.problem, reference.outcome.solution, reference.study.layout
    point, curvature = solution.point, solution.curvature
    best = reference.posed.coefficients(point.v + curvature.step(point))
    gaps = [layout.from_user(each.posed.coefficients(each.outcome.solution.point.v) - best) for each in runs]
    return [float(curvature.norm(problem.nearest(gap)) / np.sqrt(point.dispersion)) for gap in gaps]


@dataclass(frozen=True)
class _Head:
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
        studied = study_for(few, quick, runner)
        run(studied, replace(quick, correct=False, robust=False))
        run(studied, replace(quick, method="full"))
