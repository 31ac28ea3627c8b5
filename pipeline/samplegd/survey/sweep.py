"""The survey as a statistic: it encodes chunks of rows, and gathers the statistics that a plan asks for from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from samplegd.data.source import Chunk, Partition
from samplegd.design.encoding import Encoder
from samplegd.sampling.candidates import CandidateRows, Candidates
from samplegd.scan.expansion import Expansions
from samplegd.scan.input_sums import InputSums
from samplegd.scan.level_sizes import LevelSizes
from samplegd.scan.moments import Moments, merge_moments
from samplegd.scan.statistic import Statistic, Together, gather
from samplegd.scan.totals import Constants, Counts, CrossProducts, Encoded, Ranges
from samplegd.survey.plan import Plan


def statistics_for(plan: Plan) -> dict[str, Statistic[Encoded, Any]]:
    """Return what a survey gathers. The value of each, but for the candidates, joins the totals in `Moments`."""
    encoding = plan.encoding
    wanted: dict[str, Statistic[Encoded, Any] | None] = {
        "cross_products": CrossProducts(encoding.folds, plan.float32),
        "counts": Counts(),
        "level_sizes": LevelSizes.of(encoding),
        "constants": Constants(encoding.family),
        "input_sums": InputSums(encoding.design) if encoding.design.products else None,
        "ranges": Ranges(encoding.design) if plan.needs.sampling.scale == "minmax" else None,
        "expansion": Expansions(plan.anchor.derivatives, encoding.folds) if plan.anchor else None,
        "candidates": CandidateRows(plan.rule, plan.guide, encoding, plan.anchor, plan.needs.uniform)
        if plan.rule and plan.guide
        else None,
    }
    return {name: statistic for name, statistic in wanted.items() if statistic is not None}


@dataclass(frozen=True)
class Surveyed:
    """The value of a survey."""

    moments: Moments
    candidates: Candidates | None

    def __sizeof__(self) -> int:
        return self.moments["grams"].nbytes + self.candidates.__sizeof__()

    def without_rows(self) -> tuple[Moments, int]:
        """Return what the client needs: the moments, and the number of candidates."""
        return self.moments, len(self.candidates or ())


@dataclass
class _Running:
    """One task's survey so far."""

    encoder: Encoder
    states: dict[str, Any]
    dropped: Counter[str] = field(default_factory=Counter)
    lengths: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    """The `Statistic` of chunks. It checks the plan whenever new levels or classes turn up."""

    plan: Plan

    @cached_property
    def _statistics(self) -> Together[Encoded]:
        return Together(statistics_for(self.plan))

    def read(self, partition: Partition) -> Iterator[Chunk]:
        return partition.chunks(self.plan.encoding.schema)

    def of(self, partition: Partition) -> Surveyed:
        return gather(self, self.read(partition))

    def empty(self) -> _Running:
        return _Running(Encoder(self.plan.encoding, grow=True), self._statistics.empty())

    def update(self, running: _Running, chunk: Chunk) -> _Running:
        encoding, encoder, start = self.plan.encoding, running.encoder, 0
        chunk = encoding.rows.select(chunk, encoding.design, running.dropped)
        for block in encoder.encode(chunk) if len(chunk) else ():
            lengths = {"columns": block.width, "levels": block.width - encoding.dense, "outcomes": encoder.outcomes}
            if grown := lengths != running.lengths:
                self.plan.check(list(encoder.levels.index), encoder.classes)
            rows, start, running.lengths = slice(start, start + len(block)), start + len(block), lengths
            outcome, residual = encoding.outcomes(block.y), encoder.residual(block)
            encoded = Encoded(block, residual, outcome, lengths, grown, encoder, chunk, rows, running.states)
            running.states = self._statistics.update(running.states, encoded)
        return running

    def finish(self, running: _Running) -> Surveyed:
        values, encoder, dense = self._statistics.finish(running.states), running.encoder, self.plan.encoding.dense
        candidates, keys = values.pop("candidates", None), tuple(encoder.levels.index)
        lengths = {"columns": dense + len(keys), "levels": len(keys), "outcomes": encoder.outcomes}
        totals = {name: total.grown(lengths) for value in values.values() for name, total in value.items()}
        return Surveyed(Moments(dense, keys, encoder.classes, running.dropped, totals), candidates)

    def merge(self, values: Sequence[Surveyed]) -> Surveyed:
        parts, rows = [value.moments for value in values], self._statistics.statistics.get("candidates")
        keys = {key for part in parts for key in part.keys}
        classes = {label for part in parts for label in part.classes}
        self.plan.check(list(keys), list(classes))  # before memory is spent on them
        return Surveyed(merge_moments(parts), rows.merge([value.candidates for value in values]) if rows else None)
