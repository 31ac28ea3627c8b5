"""Score models on the held-out rows. Any number of them share one sweep."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from samplegd.data.source import Partition, Source
from samplegd.design.columns import floats
from samplegd.design.encoding import offsets, targets
from samplegd.design.levels import Levels
from samplegd.design.rows import HELD_OUT, Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.glm.block import Block, cut
from samplegd.model import Model
from samplegd.options import Options
from samplegd.scan.metrics import Score
from samplegd.state.codec import digest
from samplegd.survey.study import Study

DEFAULT_SHARE = 0.2

Metrics = dict[str, float]


def with_holdout(options: Options, wanted: bool) -> Options:
    """Fill in the default share, for a job that needs a holdout, or for --holdout-by."""
    if options.holdout is None and not options.holdout_filter and (wanted or options.holdout_by):
        return replace(options, holdout=DEFAULT_SHARE)
    return options


def held_share(study: Study) -> float:
    """The passes that scoring has taken: none, if --state had the scores."""
    moments = study.layout.moments
    if study.memo and not study.memo.scored:
        return 0.0
    return moments.dropped[HELD_OUT] / (moments.rows + moments.dropped.total())


def score(study: Study, models: Sequence[Model]) -> list[Metrics | None]:
    """Each model's metrics, or None for each if the job holds nothing out."""
    rows, memo = study.encoding.rows, study.memo
    if not rows.holds_out:
        return [None] * len(models)
    if not study.layout.moments.dropped[HELD_OUT]:
        option = "--holdout-filter" if rows.holdout_filter else "--holdout-by" if rows.split.holdout_by else "--holdout"
        raise InputError(f"{option} holds out no rows of {study.source.location}.")
    if memo is None:
        return list(metrics_on(study.source, [rows], study.runner, models))
    key, scored = memo.key(study.options), digest([model.predictor for model in models])
    known = memo.recall("holdout", key) or {}
    if scored not in known:
        known, memo.scored = {scored: metrics_on(study.source, [rows], study.runner, models)}, True
        memo.keep("holdout", key, known)
    return known[scored]


def metrics_on(source: Source, holdouts: Sequence[Rows], runner: Runner, models: Sequence[Model]) -> list[Metrics]:
    """Each model's metrics on the rows that all of `holdouts` hold out. The first also names the weights."""
    plain = [name for rows in holdouts for name in rows.inputs]
    fields = {field.name: field for model in models for field in model.schema(source, plain)}
    task = partial(_score, pa.schema(fields.values()), holdouts, list(models))
    return [each.metrics() for each in runner.fetch(runner.fold(task, source.partitions, _merge, "holdout"))]


def _score(schema: pa.Schema, holdouts: Sequence[Rows], models: list[Model], partition: Partition) -> list[Score]:
    weight = holdouts[0].columns.weight
    scores = [Score.empty(model.family, model.predictor.centre, len(models)) for model in models]
    groups: dict[object, list[int]] = {}  # models that encode rows alike share the work
    for i, m in enumerate(models):
        key = (
            m.predictor.design,
            m.predictor.keys,
            m.predictor.means.tobytes(),
            m.classes,
            m.family,
            m.offset,
            m.exposure,
        )
        groups.setdefault(key, []).append(i)
    coders = [(group, models[group[0]], models[group[0]].predictor.levels()) for group in groups.values()]
    for chunk in partition.chunks(schema):
        for rows in holdouts:
            chunk = rows.select(chunk, models[0].predictor.design, Counter(), holdout=True)
        for group, first, levels in coders if len(chunk) else ():
            labels = Levels(((first.target, label) for label in first.classes), grow=False)
            y = targets(chunk, first.target, first.family, labels)
            weights, offset = floats(chunk, weight) if weight else None, offsets(chunk, first.offset, first.exposure)
            for run, block in first.predictor.blocks(chunk, levels, Counter()):
                block = Block(block.dense, block.codes, block.width, y[run], *cut(run, weights, offset))
                for i in group:
                    scores[i].add(block.y, block.eta(models[i].predictor.theta), block.weights)
    return scores


def _merge(parts: list[list[Score]]) -> list[Score]:
    total = parts[0]
    for part in parts[1:]:
        total = [a.plus(b) for a, b in zip(total, part, strict=True)]
    return total
