"""The rows that a survey keeps. The sample is picked from them, and all of them correct its fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.common.jit import compiled
from samplegd.data.hashing import uniform
from samplegd.data.source import Chunk, text_hash
from samplegd.design.encoding import Encoder, Encoding
from samplegd.glm.block import Block
from samplegd.glm.linalg import padded
from samplegd.sampling.scores import Masses, leverages, remainder_scores, scores
from samplegd.scan.expansion import Anchor
from samplegd.scan.totals import Encoded

UNIFORM, SCORED = 1.25, 1.6  # the candidates that each half of the rule aims at, in sample sizes
SLACK = 1.5  # how far above its aim each half may go before it is tightened
CERTAIN = 100  # a leverage or a score counts for at most this many times what it takes to be kept for certain
ROW_ARRAYS = ("ids", "u", "score", "eta", "part")


@dataclass(frozen=True)
class InclusionRule:
    """Poisson sampling: a row is a candidate if its random number u is below `max(floor, rate * score)`."""

    size: int  # of the sample
    floor: float
    rate: float
    extra: int = 0  # the rows that remainder scores are meant to add

    @classmethod
    def of(cls, size: int, rows: float, extra: int = 0) -> InclusionRule:
        """Return the rule for a sample of `size` from about this many `rows`."""
        return cls(size, UNIFORM * (size + 4 * size**0.5 + 10) / max(rows, 1), SCORED * size, extra)

    def chance(self, score: np.ndarray) -> np.ndarray:
        return _chances(self.floor, self.rate, score)


@dataclass(frozen=True)
class Candidates:
    """The rows that pass a rule, and the row of least u in each *cell*: a level together with an outcome.

    A sample without a row of some cell would separate that level.
    """

    rule: InclusionRule
    table: pa.Table  # the rows as they were read
    ids: np.ndarray
    u: np.ndarray
    score: np.ndarray
    eta: np.ndarray  # (rows, outputs): the linear predictors at which each row's loss was expanded
    part: np.ndarray  # which part of the data each row is from, as `Stages` numbers them
    cells: np.ndarray  # a hash of each
    least: np.ndarray  # each cell's least u
    block: Block | None = None  # the rows, encoded once they are all in

    def __len__(self) -> int:
        return len(self.u)

    def __sizeof__(self) -> int:
        return self.table.get_total_buffer_size() + 5 * self.u.nbytes + self.block.__sizeof__()

    @property
    def first_in_cell(self) -> np.ndarray:
        """Which rows have the least u of some cell."""
        return np.isin(self.u, self.least)

    @property
    def chances(self) -> np.ndarray:
        """The chance that each row had of being kept. For one that only its cell has kept, that is about its u."""
        return np.clip(self.rule.chance(self.score), self.u, 1)

    def labelled(self, part: int) -> Candidates:
        return replace(self, part=np.full(len(self), part, np.uint64))

    def encoded(self, encoding: Encoding) -> Candidates:
        """Return the same candidates, with their `block`."""
        chunk = Chunk(pa.concat_batches(self.table.to_batches()), self.ids)
        return replace(self, block=next(Encoder(encoding, grow=False).encode(chunk, persist=True, split=False)))

    @property
    def rows(self) -> Block:
        assert self.block is not None
        return self.block

    def thinned(self, rule: InclusionRule | None = None) -> Candidates:
        """Tighten the rule, to `rule` and until each half holds a bounded number of rows. Merge order cannot matter."""
        size, other = self.rule.size, rule or self.rule
        with np.errstate(divide="ignore"):
            floor = min(self.rule.floor, other.floor, _threshold(self.u, SLACK * InclusionRule.of(size, 1).floor))
            most = SLACK * (SCORED * size + other.extra)
            rate = min(self.rule.rate, other.rate, _threshold(self.u / self.score, most))
        rule = InclusionRule(size, floor, rate, other.extra)
        keep = (self.u < rule.chance(self.score)) | self.first_in_cell
        table = self.table if keep.all() else self.table.filter(keep)
        table = pa.table(list(map(_compact, table.columns)), schema=table.schema)
        return replace(self, rule=rule, table=table, **{name: getattr(self, name)[keep] for name in ROW_ARRAYS})


def _threshold(values: np.ndarray, count: float) -> float:
    """Return the least threshold that `count` of the values are below."""
    return float(np.partition(values, int(count))[int(count)]) if len(values) > int(count) else np.inf


def _compact(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Levels stay codes, since they can be long. Their dictionary keeps only what these rows use."""
    if not pa.types.is_dictionary(column.type):
        return column
    levels = column.combine_chunks()
    used = levels.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, levels.dictionary.take(used.dictionary), safe=False)


@dataclass
class _Gathering:
    """One task's candidates so far."""

    parts: list[Candidates]  # the first has the rule as it stands, and the others wait to be thinned
    least: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (outcomes, levels)
    encoder: Encoder | None = None
    chunk: tuple[np.ndarray, ...] = ()  # the present chunk's u, scores and predictors, and which of its rows pass
    leverage: float = 0.0  # the rows' weighted total


@dataclass(frozen=True)
class Guide:
    """What the rows so far say of how to score the next ones."""

    masses: Masses  # over all the rows, as far as can be told
    directions: np.ndarray | None = None  # whose squares add up to a row's leverage, once there is a PCA
    remainder_rows: float = 0.0  # that remainder scores would keep, if all the data were read under this guide
    part: int = 0  # labels the rows that are kept


@dataclass(frozen=True)
class CandidateRows:
    """The statistic that gathers `Candidates`. It reads the running `cross_products`, `counts` and `expansion`."""

    rule: InclusionRule
    guide: Guide
    encoding: Encoding
    anchor: Anchor | None
    uniform: bool = False  # score rows by their weights alone

    def empty(self) -> _Gathering:
        ids, none, table = np.zeros(0, np.uint64), np.zeros(0), self.encoding.schema.empty_table()
        eta = np.zeros((0, len(self.anchor.derivatives.theta) if self.anchor else 0))
        return _Gathering([Candidates(self.rule, table, ids, none, none, eta, ids, ids, none)])

    def update(self, state: _Gathering, rows: Encoded) -> _Gathering:
        chunk, first, n = rows.chunk, state.parts[0], len(rows.chunk)
        if not rows.rows.start:
            u = uniform(chunk.ids, self.encoding.rows.split.seed, "sample")
            state.chunk = u, np.empty(n), np.empty((first.eta.shape[1], n)), np.empty(n, bool)
        (u, score, eta, passes), own = state.chunk, rows.rows
        score[own] = self._scores(state, rows)
        eta[:, own] = rows.so_far["expansion"].eta if self.anchor else 0
        np.less(u[own], first.rule.chance(score[own]), out=passes[own])
        state.least = padded(state.least, (rows.lengths["outcomes"], rows.lengths["levels"]), 1)
        state.encoder = rows.encoder
        _lower_least(rows.block.members, rows.outcome, u[own], state.least, passes[own])
        if own.stop == n:
            kept, names = np.flatnonzero(passes), self.encoding.schema.names
            batch = chunk.batch if chunk.batch.schema.names == names else chunk.batch.select(names)
            table, ids = pa.Table.from_batches([pc.take(batch, kept, boundscheck=False)]), chunk.ids[kept]
            new = replace(first, table=table, ids=ids, u=u[kept], score=score[kept], eta=eta.T[kept])
            state.parts.append(new.labelled(self.guide.part))
            if sum(map(len, state.parts[1:])) > 2 * (self.rule.size + self.rule.extra):
                state.parts = [self.finish(state)]
        return state

    def _scores(self, state: _Gathering, rows: Encoded) -> np.ndarray:
        """Each total that a score is a share of is the guide's, or what this task alone has seen if that is more.

        So rows that are unlike all the earlier ones are kept, but a partition full of them cannot crowd out the rest.
        """
        block, guide, rule = rows.block, self.guide, self.rule
        masses = Masses.of({**rows.so_far["cross_products"], **rows.so_far["counts"]}).at_least(guide.masses)
        weight, boost = masses.columns[0], guide.remainder_rows / rule.rate
        if self.uniform:
            return block.weights * (max(boost, 1) / weight)
        directions, most = guide.directions, CERTAIN / rule.floor
        leverage = np.ones(len(block)) if directions is None else leverages(block, directions, most)
        state.leverage += block.weights @ leverage
        leverage *= min(2 * weight / state.leverage, 1) if state.leverage else 1
        plain = scores(block, rows.residual, rows.outcome, self.encoding, masses, leverage)
        if not (boost and self.anchor and (expanding := rows.so_far["expansion"]).folds):
            return plain
        remainder = remainder_scores(block, masses, leverage, expanding.curvature / self.anchor.curvature)
        _raise_to(plain, boost, remainder, CERTAIN / rule.rate)
        return plain

    def finish(self, state: _Gathering) -> Candidates:
        if state.encoder is None:
            return state.parts[0]
        outcomes, levels = np.nonzero(state.least < 1)
        labels = np.array([text_hash(label) for label in state.encoder.classes or "012"], np.uint64)
        keys = np.array([text_hash(repr(key)) for key in state.encoder.levels.index], np.uint64)
        first = replace(state.parts[0], cells=keys[levels] ^ labels[outcomes], least=state.least[outcomes, levels])
        return self.merge([first, *state.parts[1:]])

    @staticmethod
    def merge(values: Sequence[Candidates]) -> Candidates:
        rules, outputs = [value.rule for value in values], min(value.eta.shape[1] for value in values)
        rule = replace(rules[0], floor=min(each.floor for each in rules), rate=min(each.rate for each in rules))
        table = pa.concat_tables([value.table for value in values], promote_options="permissive").combine_chunks()
        values = [replace(value, eta=value.eta[:, :outputs]) for value in values]  # unlike ones have no expansion
        *arrays, cells, least = (
            np.concatenate([getattr(value, name) for value in values]) for name in (*ROW_ARRAYS, "cells", "least")
        )
        order = np.argsort(least)
        cells, first = np.unique(cells[order], return_index=True)
        by_name: dict[str, Any] = dict(zip(ROW_ARRAYS, arrays, strict=True))
        return Candidates(rule, table, cells=cells, least=least[order[first]], **by_name).thinned()


@compiled
def _chances(floor: float, rate: float, score: np.ndarray) -> np.ndarray:
    return np.maximum(floor, rate * score)


@compiled
def _raise_to(score: np.ndarray, boost: float, other: np.ndarray, most: float) -> None:
    """Raise each score to `boost * other`, but not beyond `most`: a poor anchor's curvature can overflow."""
    for i in range(len(score)):
        raised = boost * other[i] if boost * other[i] < most else most
        score[i] = score[i] if score[i] > raised else raised


@compiled
def _lower_least(codes: np.ndarray, outcome: np.ndarray, u: np.ndarray, least: np.ndarray, passes: np.ndarray) -> None:
    """Lower the least u of each outcome and level. A row that does so passes."""
    for c in range(len(codes)):
        for i in range(len(u)):
            cell = np.uint32(outcome[i]), np.uint32(codes[c, i])
            if codes[c, i] >= 0 and u[i] < least[cell]:
                least[cell], passes[i] = u[i], True
