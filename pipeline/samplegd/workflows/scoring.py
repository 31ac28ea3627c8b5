"""The one pass that scores models on labelled rows, for `evaluate`, for a holdout and for the guard."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.coder import Novelties
from samplegd.design.columns import floats, incomplete, offsets
from samplegd.design.encoding import class_codes, targets
from samplegd.design.factors import Factor
from samplegd.design.predictor import Evaluator
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner
from samplegd.formula.syntax import leaves
from samplegd.model import Model
from samplegd.scan import metrics
from samplegd.scan.constant import constant_metrics, constant_statistic
from samplegd.scan.groups import grouped_by
from samplegd.scan.metrics import CONSTANT, Difference
from samplegd.scan.scored import ROWS, Predicted, Scored
from samplegd.scan.statistic import Statistic, Together, gather

Metrics = dict[str, float]
NEW_CLASS = "of a new class"


@dataclass(frozen=True)
class Tally:
    """The value of the statistics, and what was counted on the way."""

    found: dict[str, Any]
    dropped: Counter[str]  # by reason
    new_weight: float  # of the rows whose class training never saw
    novelties: Novelties  # of the first model


@dataclass(frozen=True)
class Scores:
    """What the pass has shown of some models. The first is the one that rows are grouped for."""

    models: Sequence[Model]
    tally: Tally

    @property
    def rows(self) -> int:
        """The rows that have a probability or a mean to be scored."""
        sums = self.tally.found["model 0"]["sums"]
        return int(sums[metrics.AMOUNTS + ROWS]) if np.ndim(sums) else 0

    @property
    def all_alike(self) -> bool:
        low, high = self.tally.found["range"]
        return bool(low == high)

    @cached_property
    def metrics(self) -> list[Metrics]:
        """Each model's metrics. A class that training never saw is a wrong answer, with no probability to score."""
        first, found, new = self.models[0], self.tally.found, self.tally.dropped[NEW_CLASS]
        counts = {"rows": self.rows + new} | ({"new_class_rows": new} if new else {})
        if not self.rows:
            unknown = {"deviance": np.nan, "log_loss": np.nan, "accuracy": 0.0} if new else {}
            return [counts | unknown for _ in self.models]
        with np.errstate(all="ignore"):  # rows of one class have no AUC, and constant ones no R²
            constant = constant_metrics(first.family, first.predictor.centre, found["constant"])
            each = [metrics.metrics_of(m.family, found[f"model {i}"], constant) for i, m in enumerate(self.models)]
            for i, own in enumerate(each):
                gain = Difference.of(found[f"gain {i}"])
                own["explained_std_error"] = float(np.divide(gain.std_error, constant["deviance"]))
        weight = float(found["model 0"]["sums"][metrics.WEIGHT])
        share = weight / (weight + self.tally.new_weight)
        return [counts | {k: v * share if k.endswith("accuracy") else v for k, v in own.items()} for own in each]

    @property
    def difference(self) -> Difference:
        """The first model's deviance less the second's, if they were `paired`."""
        with np.errstate(all="ignore"):
            return Difference.of(self.tally.found["paired"])


def score(
    source: Source, rules: Sequence[Rows], runner: Runner, models: Sequence[Model], what: str,
    groups: Sequence[Factor] = (), paired: bool = False,
) -> Scores:  # fmt: skip
    """Score the models on the rows that all the `rules` keep, or hold out if they hold out any.

    The first rule names the weights. `groups` are the factors to add up by, and two models may be `paired`.
    """
    first = models[0]
    each = {f"model {i}": (i, m.family, m.predictor.centre, len(models)) for i, m in enumerate(models)}
    parts: dict[str, Statistic[Scored, Any]] = {name: metrics.score_statistic(*own) for name, own in each.items()}
    parts["constant"] = constant_statistic(first.family, bool(first.predictor.offset or first.predictor.exposure))
    parts |= {f"gain {i}": metrics.paired(CONSTANT, i) for i in range(len(models))}
    parts["range"] = metrics.outcome_range()
    parts |= {f"by {factor.name}": grouped_by(factor) for factor in groups}
    if paired:
        parts["paired"] = metrics.paired(0, 1)
        if first.family.outputs == 1:
            parts["disagreement"] = metrics.disagreement(first.classes != models[1].classes)
    light = [replace(model, fit={}, covariance=None) for model in models]
    task = partial(_tally, Together(parts), _schema(source, rules, models, groups), rules, light)
    return Scores(models, runner.fetch(runner.fold(task, source.partitions, partial(_merge, Together(parts)), what)))


def sweeps(source: Source, whole: int | None) -> float:
    """Return what scoring `source` costs, as a share of a sweep over `whole` stored rows. A frame is read in full."""
    return source.rows / whole if source.rows and whole else 1.0


def _schema(source: Source, rules: Sequence[Rows], models: Sequence[Model], groups: Sequence[Factor]) -> pa.Schema:
    read = [leaf for factor in groups for leaf in leaves(factor.expression)]
    extra = [*(name for rows in rules for name in rows.inputs), *(leaf[1] for leaf in read)]
    numeric = {name for rows in rules for name in rows.numeric_inputs} | {
        leaf[1] for leaf in read if leaf[0] != "label"
    }
    numeric |= {model.target for model in models if not model.family.classifies}
    numeric |= {name for model in models for name in model.predictor.design.numeric_inputs}
    fields = {f.name: f for model in models for f in model.predictor.schema(source, extra, set(extra) - numeric)}
    return pa.schema(fields.values())


class _Scorer:
    """Turns one task's chunks into `Scored` rows, and counts those that it leaves out."""

    def __init__(self, rules: Sequence[Rows], models: Sequence[Model]) -> None:
        self.rules, self.models = rules, models
        self.dropped, self.new_weight = Counter[str](), 0.0
        self.rates = [model.predictor.with_constants(None, 1.0) for model in models]
        self.groups = [(group, Evaluator(self.rates[group[0]])) for group in _same_encoding(models)]
        self.labels = [class_codes(model.target, model.classes) for model in models]

    def scored(self, chunks: Iterator[Chunk]) -> Iterator[Scored]:
        for chunk in chunks:
            if len(chunk := self._selected(chunk)):
                each = dict(pair for group in self.groups for pair in self._predicted(chunk, *group))
                yield Scored(chunk, [each[i] for i in sorted(each)], each[0].constant(self.models[0].predictor.centre))
            del chunk  # it may be a view of a whole row group, and the next one is about to be decoded

    def _selected(self, chunk: Chunk) -> Chunk:
        first = self.models[0]
        for rows in self.rules:
            chunk = rows.select(chunk, first.predictor.design, self.dropped, holdout=True)
        for predictor in (evaluator.predictor for _, evaluator in self.groups[1:]):
            if predictor.missing != "fill":
                lacking = incomplete(chunk, [*predictor.design.inputs, *predictor.effect_inputs], False)
                chunk = self._without(chunk, lacking, "missing feature")
        if first.family.classifies and (new := self._targets(chunk, 0) < 0).any():
            self.new_weight += float(self._weights(chunk)[new].sum())
            chunk = self._without(chunk, new, NEW_CLASS)
        return chunk

    def _without(self, chunk: Chunk, rows: np.ndarray, reason: str) -> Chunk:
        self.dropped[reason] += int(np.count_nonzero(rows))
        return chunk.where(~rows)

    def _targets(self, chunk: Chunk, i: int) -> np.ndarray:
        return targets(chunk, self.models[i].target, self.models[i].family, self.labels[i])

    def _weights(self, chunk: Chunk) -> np.ndarray:
        name = self.rules[0].columns.weight
        return floats(chunk, name) if name else np.ones(len(chunk))

    def _predicted(self, chunk: Chunk, group: list[int], evaluator: Evaluator) -> Iterator[tuple[int, Predicted]]:
        model = self.models[group[0]]
        y, weights, name = self._targets(chunk, group[0]), self._weights(chunk), model.predictor.exposure
        exposure, offset = floats(chunk, name) if name else None, offsets(chunk, model.predictor.offset, name)
        rates = np.empty((len(group), model.family.outputs, len(chunk)))
        for run, block in evaluator.blocks(chunk):
            for i, rate in zip(group, rates, strict=True):
                rate[:, run] = block.eta(self.rates[i].theta)
        for i, rate in zip(group, rates, strict=True):
            yield i, Predicted(model.family, y, weights, rate, exposure, offset)


def _same_encoding(models: Sequence[Model]) -> list[list[int]]:
    """Group the models' positions by how they encode rows, so that each group encodes a chunk once."""
    groups = defaultdict(list)
    for i, model in enumerate(models):
        p = model.predictor
        fills = p.means.tobytes(), p.missing, tuple(p.input_means.items())
        groups[p.design, p.keys, fills, p.offset, p.exposure, p.effects, model.classes, model.family].append(i)
    return list(groups.values())


def _tally(
    statistic: Together[Scored], schema: pa.Schema, rules: Sequence[Rows], models: Sequence[Model], partition: Partition
) -> Tally:
    scorer = _Scorer(rules, models)
    found = gather(statistic, scorer.scored(partition.chunks(schema)))
    return Tally(found, +scorer.dropped, scorer.new_weight, scorer.groups[0][1].novelties)


def _merge(statistic: Together[Scored], parts: Sequence[Tally]) -> Tally:
    dropped: Mapping[str, int] = sum((part.dropped for part in parts), Counter[str]())
    novelties = sum((part.novelties for part in parts), Counter())
    found = statistic.merge([part.found for part in parts])
    return Tally(found, Counter(dropped), sum(part.new_weight for part in parts), novelties)
