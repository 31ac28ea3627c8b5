"""Score models on the held-out rows. Any number of them share one pass."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from samplegd.data.source import Partition, Source
from samplegd.design.columns import floats
from samplegd.design.encoding import class_codes, targets
from samplegd.design.predictor import Evaluator
from samplegd.design.rows import HELD_OUT, Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.options import Options
from samplegd.scan.metrics import Score
from samplegd.survey.study import Study

DEFAULT_SHARE = 0.2

Metrics = dict[str, float]


def with_holdout(options: Options, wanted: bool) -> Options:
    """Fill in the default share, for a job that needs a holdout, or for --holdout-by."""
    if options.holdout is None and not options.holdout_filter and (wanted or options.holdout_by):
        return replace(options, holdout=DEFAULT_SHARE)
    return options


def held_share(study: Study) -> float:
    """Return the share of the rows that is held out. Scoring them counts as that much of a pass."""
    moments = study.layout.moments
    return moments.dropped[HELD_OUT] / (moments.rows + moments.dropped.total())


def score(study: Study, models: Sequence[Model]) -> Sequence[Metrics | None]:
    """Return each model's metrics, or None for each if the job holds nothing out."""
    rows = study.encoding.rows
    if not rows.holds_out:
        return [None] * len(models)
    if not study.layout.moments.dropped[HELD_OUT]:
        option = "--holdout-filter" if rows.holdout_filter else "--holdout-by" if rows.split.holdout_by else "--holdout"
        raise InputError(f"{option} holds out no rows of {study.source.location}.")
    return metrics_on(study.source, [rows], study.runner, models)


def metrics_on(source: Source, holdouts: Sequence[Rows], runner: Runner, models: Sequence[Model]) -> list[Metrics]:
    """Return each model's metrics on the rows that all of `holdouts` hold out. The first also names the weights."""
    extra = [name for rows in holdouts for name in rows.inputs]
    numeric = {name for rows in holdouts for name in rows.numeric_inputs}
    numeric |= {model.target for model in models if not model.family.classifies}
    fields = {f.name: f for model in models for f in model.predictor.schema(source, extra, set(extra) - numeric)}
    task = partial(_score, pa.schema(fields.values()), holdouts, [replace(model, covariance=None) for model in models])
    return [score.metrics() for score in runner.fetch(runner.fold(task, source.partitions, _merge, "holdout"))]


def _score(schema: pa.Schema, holdouts: Sequence[Rows], models: list[Model], partition: Partition) -> list[Score]:
    weight = holdouts[0].columns.weight
    scores = [Score.empty(model.family, model.predictor.centre, len(models)) for model in models]
    groups = [(group, Evaluator(models[group[0]].predictor)) for group in _same_encoding(models)]
    for chunk in partition.chunks(schema):
        for rows in holdouts:
            chunk = rows.select(chunk, models[0].predictor.design, Counter(), holdout=True)
        for group, evaluator in groups if len(chunk) else ():
            first = models[group[0]]
            y = targets(chunk, first.target, first.family, class_codes(first.target, first.classes))
            weights = floats(chunk, weight) if weight else np.ones(len(chunk))
            for run, block in evaluator.blocks(chunk):
                for i in group:
                    scores[i].add(y[run], block.eta(models[i].predictor.theta), weights[run])
    return scores


def _same_encoding(models: Sequence[Model]) -> list[list[int]]:
    """Group the models' positions by how they encode rows, so that each group encodes a chunk once."""
    groups = defaultdict(list)
    for i, model in enumerate(models):
        p = model.predictor
        groups[p.design, p.keys, p.means.tobytes(), p.offset, p.exposure, model.classes, model.family].append(i)
    return list(groups.values())


def _merge(parts: list[list[Score]]) -> list[Score]:
    return [reduce(Score.plus, scores) for scores in zip(*parts, strict=True)]
