"""Score models on the held-out rows. Any number of them share one sweep."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from samplegd.data.encoding import targets
from samplegd.data.features import Levels, floats, offsets
from samplegd.data.rows import HELD_OUT, Rows
from samplegd.data.source import Partition
from samplegd.errors import InputError
from samplegd.glm.metrics import Score
from samplegd.model import Model
from samplegd.options import Options
from samplegd.workflows.study import Study

DEFAULT_SHARE = 0.2


def with_holdout(options: Options, wanted: bool) -> Options:
    """Fill in the default share, for a job that needs a holdout, or for --holdout-by."""
    if options.holdout is None and not options.holdout_filter and (wanted or options.holdout_by):
        return replace(options, holdout=DEFAULT_SHARE)
    return options


def held_share(study: Study) -> float:
    moments = study.layout.moments
    return moments.dropped[HELD_OUT] / (moments.rows + moments.dropped.total())


def score(study: Study, models: Sequence[Model]) -> list[dict[str, float] | None]:
    """Each model's metrics, or None for each if the job holds nothing out."""
    rows, runner = study.encoding.rows, study.runner
    if not rows.holds_out:
        return [None] * len(models)
    if not held_share(study):
        option = (
            "--holdout-filter" if rows.holdout_filter else "--holdout-by" if rows.options.holdout_by else "--holdout"
        )
        raise InputError(f"{option} holds out no rows of {study.source.location}.")
    fields = {field.name: field for model in models for field in model.schema(study.source, rows.columns)}
    task = partial(_score, pa.schema(fields.values()), rows, list(models))
    scores = runner.fetch(runner.fold(task, study.source.partitions, _merge, "holdout"))
    return [each.metrics() for each in scores]


def _score(schema: pa.Schema, rows: Rows, models: list[Model], partition: Partition) -> list[Score]:
    scores = [Score.empty(model.family, model.linear.centre) for model in models]
    groups: dict[object, list[int]] = {}  # models that encode rows alike share the work
    for i, m in enumerate(models):
        key = m.linear.features, m.linear.keys, m.linear.means.tobytes(), m.classes, m.family, m.offset, m.exposure
        groups.setdefault(key, []).append(i)
    coders = [(group, models[group[0]], models[group[0]].linear.levels()) for group in groups.values()]
    for chunk in partition.chunks(schema):
        chunk = rows.select(chunk, models[0].linear.features, Counter(), holdout=True)
        for group, first, levels in coders if len(chunk) else ():
            labels = Levels(((first.target, label) for label in first.classes), grow=False)
            y = targets(chunk, first.target, first.family, labels)
            block = replace(
                first.linear.block(chunk, levels, Counter()),
                y=y,
                weight=floats(chunk, rows.options.weight) if rows.options.weight else None,
                offset=offsets(chunk, first.offset, first.exposure),
            )
            if first.classes and y.min() < 0:  # a class that training never saw has no probability to score
                block = block.take(np.flatnonzero(y >= 0))
            for i in group:
                scores[i].add(block.y, block.eta(models[i].linear.theta), block.weights)
    return scores


def _merge(parts: list[list[Score]]) -> list[Score]:
    total = parts[0]
    for part in parts[1:]:
        total = [a.plus(b) for a, b in zip(total, part, strict=True)]
    return total
