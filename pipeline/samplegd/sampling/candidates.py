"""The rows that a survey keeps for the sample to be picked from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from samplegd.common.jit import compiled
from samplegd.data.hashing import uniform
from samplegd.data.source import text_hash
from samplegd.design.encoding import Encoder, Encoding
from samplegd.glm.linalg import padded
from samplegd.sampling.scores import Masses, scores
from samplegd.scan.totals import Encoded

UNIFORM, SCORED = 1.25, 1.6  # the candidates that each half of the rule aims at, in sample sizes
SLACK = 1.5  # how far above its aim each half may go before it is tightened


@dataclass(frozen=True)
class InclusionRule:
    """Poisson sampling: a row is a candidate if its random number u is below `max(floor, rate * score)`."""

    size: int  # of the sample
    floor: float
    rate: float

    @classmethod
    def of(cls, size: int, rows: float) -> "InclusionRule":
        """Return the rule for a sample of `size` from about this many `rows`."""
        return cls(size, UNIFORM * (size + 4 * size**0.5 + 10) / max(rows, 1), SCORED * size)

    def chance(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(self.floor, self.rate * score)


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
    cells: np.ndarray  # a hash of each
    least: np.ndarray  # each cell's least u

    def __len__(self) -> int:
        return len(self.u)

    def __sizeof__(self) -> int:
        return self.table.get_total_buffer_size() + 3 * self.u.nbytes

    @property
    def first_in_cell(self) -> np.ndarray:
        """Which rows have the least u of some cell."""
        return np.isin(self.u, self.least)

    def thinned(self, rule: InclusionRule | None = None) -> "Candidates":
        """Tighten the rule, to `rule` and until each half holds a bounded number of rows. Merge order cannot matter."""
        size, other = self.rule.size, rule or self.rule
        with np.errstate(divide="ignore"):
            floor = min(self.rule.floor, other.floor, _threshold(self.u, SLACK * InclusionRule.of(size, 1).floor))
            rate = min(self.rule.rate, other.rate, _threshold(self.u / self.score, SLACK * SCORED * size))
        rule = InclusionRule(size, floor, rate)
        keep = (self.u < rule.chance(self.score)) | self.first_in_cell
        table = self.table if keep.all() else self.table.filter(keep)
        table = pa.table(list(map(_compact, table.columns)), schema=table.schema)
        return replace(self, rule=rule, table=table, ids=self.ids[keep], u=self.u[keep], score=self.score[keep])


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
    chunk: tuple[np.ndarray, ...] = ()  # the present chunk's u and scores, and which of its rows pass


@dataclass(frozen=True)
class CandidateRows:
    """The statistic that gathers `Candidates`. It reads the running totals `cross_products` and `counts`."""

    rule: InclusionRule
    expected: Masses  # over all the rows, as far as a peek can tell
    encoding: Encoding

    def empty(self) -> _Gathering:
        ids, none = np.zeros(0, np.uint64), np.zeros(0)
        return _Gathering([Candidates(self.rule, self.encoding.schema.empty_table(), ids, none, none, ids, none)])

    def update(self, state: _Gathering, rows: Encoded) -> _Gathering:
        chunk, rule, n = rows.chunk, state.parts[0].rule, len(rows.chunk)
        if not rows.rows.start:
            state.chunk = uniform(chunk.ids, self.encoding.rows.split.seed, "sample"), np.empty(n), np.empty(n, bool)
        (u, score, passes), own = state.chunk, rows.rows
        # A mass is what the peek suggests, or what this partition alone has shown, whichever is more.
        masses = Masses.of({**rows.so_far["cross_products"], **rows.so_far["counts"]}).at_least(self.expected)
        score[own] = scores(rows.block, rows.residual, rows.outcome, self.encoding, masses)
        np.less(u[own], rule.chance(score[own]), out=passes[own])
        state.least = padded(state.least, (len(masses.outcomes), rows.lengths["levels"]), 1)
        state.encoder = rows.encoder
        _lower_least(rows.block.codes, rows.outcome, u[own], state.least, passes[own])
        if own.stop == n:
            kept, names = np.flatnonzero(passes), self.encoding.schema.names
            batch = chunk.batch if chunk.batch.schema.names == names else chunk.batch.select(names)
            table = pa.table(batch.take(kept))
            state.parts.append(replace(state.parts[0], table=table, ids=chunk.ids[kept], u=u[kept], score=score[kept]))
            if sum(map(len, state.parts[1:])) > 2 * rule.size:
                state.parts = [self.finish(state)]
        return state

    def finish(self, state: _Gathering) -> Candidates:
        if state.encoder is None:
            return state.parts[0]
        outcomes, levels = np.nonzero(state.least < 1)
        labels = np.array([text_hash(label) for label in state.encoder.classes or "012"], np.uint64)
        keys = np.array([text_hash(repr(key)) for key in state.encoder.levels.index], np.uint64)
        first = replace(state.parts[0], cells=keys[levels] ^ labels[outcomes], least=state.least[outcomes, levels])
        return self.merge([first, *state.parts[1:]])

    def merge(self, values: Sequence[Candidates]) -> Candidates:
        rules = [value.rule for value in values]
        rule = InclusionRule(rules[0].size, min(each.floor for each in rules), min(each.rate for each in rules))
        table = pa.concat_tables([value.table for value in values], promote_options="permissive").combine_chunks()
        ids, u, score, cells, least = (
            np.concatenate([getattr(value, name) for value in values])
            for name in ("ids", "u", "score", "cells", "least")
        )
        order = np.argsort(least)
        cells, first = np.unique(cells[order], return_index=True)
        return Candidates(rule, table, ids, u, score, cells, least[order[first]]).thinned()


@compiled
def _lower_least(codes: np.ndarray, outcome: np.ndarray, u: np.ndarray, least: np.ndarray, passes: np.ndarray) -> None:
    """Lower the least u of each outcome and level. A row that does so passes."""
    for i in range(len(u) if len(codes) else 0):
        for c in range(len(codes)):
            level = codes[c, i]
            if level >= 0 and u[i] < least[outcome[i], level]:
                least[outcome[i], level], passes[i] = u[i], True
