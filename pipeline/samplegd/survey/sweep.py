"""The survey: one task streams a partition, and returns its moments and its candidate rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from samplegd.common.jit import compiled
from samplegd.data.hashing import uniform
from samplegd.data.source import Chunk, Partition
from samplegd.design.encoding import Encoder, Encoding
from samplegd.design.levels import Key
from samplegd.design.roles import Roles, too_many_levels
from samplegd.errors import InputError, listed
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.linalg import mirrored, padded
from samplegd.glm.sums import DerivativeRequest, Tally
from samplegd.options import Options
from samplegd.sampling import candidates, scores
from samplegd.sampling.candidates import Candidates, Net
from samplegd.scan import moments
from samplegd.scan.moments import Moments
from samplegd.survey.memory import Budget

MOST_CLASSES = 100
NOT_BINARY = "not only 0 and 1"


@dataclass(frozen=True)
class Pilot:
    """A first fit. The survey gathers the gradient and Hessian there, which saves the correction a pass."""

    family: Family
    theta: np.ndarray
    float32: bool


@dataclass(frozen=True)
class Plan:
    """What a peek at the data has settled. It may be wrong in ways that cost time, but never the answer."""

    roles: Roles
    encoding: Encoding
    budget: Budget
    options: Options
    numbers_as_labels: bool = False  # a numeric target is read as labels, for as long as its values allow
    net: Net | None = None  # None if no sample is wanted
    squares: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the totals to expect, for scoring rows
    outcomes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    pilot: Pilot | None = None

    @property
    def float32(self) -> bool:
        """Whether the cross-products may be in single precision: if they only steer a fit that later passes verify,
        and no column is near enough to the others for rounding to decide whether it is aliased."""
        options = self.options
        return bool(self.pilot and self.pilot.float32) and not (self.encoding.keys or options.project or options.state)

    def surprises(self, keys: Sequence[Key], classes: Sequence[str]) -> dict[str, str]:
        """The columns that are not what the plan took them for. What no new plan could mend is an error."""
        options, dense = self.options, self.encoding.dense
        counts = Counter(name for name, level in keys if level is not None)
        found = {n: why for n in counts if n in self.roles.optional and (why := too_many_levels(counts[n], None))}
        if self.numbers_as_labels and _are_numbers_after_all(classes, options.family):
            return found | {str(options.target): NOT_BINARY}
        binary = options.family == "binomial" or (options.family is None and options.positive is not None)
        if len(classes) > (2 if binary else MOST_CLASSES):
            takes = "a binomial target has two" if binary else f"the limit is {MOST_CLASSES}"
            raise InputError(f"Column {options.target!r} has the labels {listed(sorted(classes))}, but {takes}.")
        if not found:
            widest = "".join(f"Column {name!r} has at least {count:,} levels." for name, count in counts.most_common(1))
            outputs = len(classes) if len(classes) > 2 else 1
            self.budget.check(dense, dense + len(keys), outputs, self.net.size if self.net else 0, widest)
        return found


def _are_numbers_after_all(labels: Sequence[str], family: str | None) -> bool:
    return not looks_like_labels(np.array([float(label) for label in labels]), family)


def looks_like_labels(values: np.ndarray, family: str | None) -> bool:
    """Whether a numeric target with these values holds labels. Those of a binomial do, unless they are rates."""
    binary = bool(((values == 0) | (values == 1)).all())
    return binary or (family == "binomial" and not ((values >= 0) & (values <= 1)).all())


@dataclass(frozen=True)
class Survey:
    moments: Moments | None  # None if there were surprises
    candidates: Candidates | None = None
    surprises: Mapping[str, str] = field(default_factory=dict)

    def __sizeof__(self) -> int:
        return (self.moments.grams.nbytes if self.moments else 0) + self.candidates.__sizeof__()

    @property
    def caught(self) -> Candidates:
        """The candidates, of a survey that was asked for some."""
        assert self.candidates is not None
        return self.candidates

    def summary(self) -> tuple["Survey", int]:
        """What the client needs: no rows, only their number."""
        return Survey(self.moments, None, self.surprises), len(self.candidates or ())


def survey(plan: Plan, partition: Partition) -> Survey:
    running = _Running(plan)
    for surprises in map(running.add, partition.chunks(plan.encoding.schema)):  # no chunk outlives its turn
        if surprises:
            return Survey(None, None, surprises)
    return running.total()


def merge(plan: Plan, parts: Sequence[Survey]) -> Survey:
    surprises = {name: why for part in parts for name, why in part.surprises.items()}
    whole = [part.moments for part in parts if part.moments]
    surprises = surprises or plan.surprises(
        list({key for part in whole for key in part.keys}), list({label for part in whole for label in part.classes})
    )
    if surprises:
        return Survey(None, None, surprises)
    kept = [part.candidates for part in parts if part.candidates is not None]
    return Survey(moments.merge(whole), candidates.merge(kept) if kept else None)


def outcomes_of(encoding: Encoding, y: np.ndarray) -> np.ndarray:
    """Return each row's class. A count is 0, or 1 if it is above; a rate is 0, 1, or 2 between; the rest are 0."""
    family = encoding.family
    if family is None:
        return y.astype(np.int32)
    if family.rates:
        return np.where(y == y.round(), y, 2).astype(np.int32)
    return (y > 0).astype(np.int32) if family.has_zeros else np.zeros(len(y), np.int32)


class _Running:
    """One task's sums. They grow as new levels and classes turn up."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.encoding, self.options = plan, plan.encoding, plan.options
        self.encoder = Encoder(plan.encoding, grow=True)
        self.dropped: Counter[str] = Counter()
        self.grams, self.outcomes = np.zeros((plan.budget.folds, 0, 0)), np.zeros((0, 0))
        self.outcome_weights, self.least = np.zeros(0), np.zeros((0, 0))
        self.residuals, self.residual_squares = np.zeros((plan.budget.folds, 0)), np.zeros(plan.budget.folds)
        self.offset = self.constant = 0.0
        self.ranges = np.full((2, self.encoding.dense - 1), np.nan) if self.options.scale == "minmax" else None
        pilot = plan.pilot
        self.tally = pilot and Tally(pilot.family, pilot.theta, DerivativeRequest(hessian=True, float32=pilot.float32))
        self.net = plan.net
        self.kept: list[tuple[pa.RecordBatch, np.ndarray, np.ndarray, np.ndarray]] = []
        self.waiting = 0
        self.earlier: list[Candidates] = []
        self._grow()

    def add(self, chunk: Chunk) -> dict[str, str]:
        encoding = self.encoding
        chunk = encoding.rows.select(chunk, encoding.design, self.dropped)
        if not len(chunk):
            return {}
        u = uniform(chunk.ids, self.options.seed, "sample") if self.net else np.ones(len(chunk))
        start, score, caught = 0, np.empty(len(chunk)), np.empty(len(chunk), bool)
        with np.errstate(all="ignore"):  # overflow is reported once, from the merged sums
            for block in self.encoder.encode(chunk):
                if block.width > self.grams.shape[-1] or len(self.encoder.labels.index) > self.classes:
                    if surprises := self.plan.surprises(list(self.encoder.levels.index), self.encoder.classes):
                        return surprises
                    self._grow()
                rows, start = slice(start, start + len(block)), start + len(block)
                self._add_block(block, u[rows], score[rows], caught[rows])
            self._add_ranges(chunk)
        if self.net:
            self._add_candidates(self.net, chunk, np.flatnonzero(caught), u, score)
        return {}

    def _grow(self) -> None:
        levels, family, self.classes = len(self.encoder.levels.index), self.encoding.family, len(self.encoder.classes)
        width, count = (
            self.encoding.dense + levels,
            max(self.classes, 1 + (family.has_zeros + 2 * family.rates if family else 0)),
        )
        self.grams = padded(self.grams, (len(self.grams), width, width))
        self.residuals = padded(self.residuals, (len(self.grams), width))
        self.outcomes = padded(self.outcomes, (count, 1 + levels))
        self.outcome_weights = padded(self.outcome_weights, (count,))
        self.least = padded(self.least, (count, levels), 1)
        self.expected = padded(self.plan.squares, (width + 1,)), padded(self.plan.outcomes, (count,))
        if self.classes > len(self.encoding.classes):
            self.tally = None

    def _add_block(self, block: Block, u: np.ndarray, score: np.ndarray, caught: np.ndarray) -> None:
        """Fills in the rows' `score`, and whether they are `caught` as candidates."""
        residual = self.encoder.residual(block)
        for k, gram in enumerate(self.grams):
            own = slice(None) if block.fold is None else np.flatnonzero(block.fold == k)
            part = block if isinstance(own, slice) else block.take(own)
            products = part.add_gram(gram, part.weight, self.plan.float32 and not len(block.codes), residual[own])
            self.residuals[k] += products[:-1]
            self.residual_squares[k] += products[-1]
        if block.offset is not None:
            self.offset += float(block.weights @ block.offset)
        if self.encoding.family:
            self.constant += self.encoding.family.likelihood_constant(block.y, block.weight)
        if self.tally:
            self.tally.add(block)
        outcome = outcomes_of(self.encoding, block.y)
        _count(block.codes, outcome, block.weights, u, self.outcomes, self.outcome_weights, self.least, caught)
        if self.net:
            # A total is what the peek suggests, or what this partition alone has shown, whichever is more.
            own = np.insert(self.grams.diagonal(0, 1, 2).sum(axis=0), len(block.dense), self.residual_squares.sum())
            totals = np.maximum(self.expected[0], own), np.maximum(self.expected[1], self.outcome_weights)
            score[:] = scores.scores(block, residual, outcome, self.encoding, *totals)
            caught |= u < self.net.chance(score)

    def _add_ranges(self, chunk: Chunk) -> None:
        if self.ranges is not None:
            values = self.encoding.design.numbers(chunk)
            ends = [[float(np.fmin.reduce(v)) for v in values], [-float(np.fmax.reduce(v)) for v in values]]
            self.ranges = np.fmin(self.ranges, ends)

    def _add_candidates(self, net: Net, chunk: Chunk, rows: np.ndarray, u: np.ndarray, score: np.ndarray) -> None:
        names = self.encoding.schema.names
        batch = chunk.batch if chunk.batch.schema.names == names else chunk.batch.select(names)
        self.kept.append((batch.take(rows), chunk.ids[rows], u[rows], score[rows]))
        self.waiting += len(rows)
        if self.waiting > 2 * net.size:
            self.earlier = [self._candidates(net)]
            self.net, self.kept, self.waiting = self.earlier[0].net, [], 0

    def _candidates(self, net: Net) -> Candidates:
        outcomes = self.encoder.classes or ("0", "above 0", "between")
        least = {
            (*key, outcome): u
            for outcome, row in zip(outcomes, self.least.tolist(), strict=False)
            for key, u in zip(self.encoder.levels.index, row, strict=True)
            if u < 1
        }
        if not self.kept:
            empty = np.zeros(0, np.uint64), np.zeros(0), np.zeros(0)
            return candidates.merge([*self.earlier, Candidates(net, self.encoding.schema.empty_table(), *empty, least)])
        batches, *arrays = zip(*self.kept, strict=True)
        table = pa.Table.from_batches(batches)
        ids, u, score = map(np.concatenate, arrays)
        return candidates.merge([*self.earlier, Candidates(net, table, ids, u, score, least)])

    def total(self) -> Survey:
        summary = Moments(
            tuple(self.encoder.levels.index),
            self.encoder.classes,
            mirrored(self.grams),
            np.c_[self.residuals, self.residual_squares],
            self.outcomes,
            self.outcome_weights,
            self.dropped,
            self.offset,
            self.constant,
            self.ranges,
            self.tally.total() if self.tally else None,
        )
        return Survey(summary, self._candidates(self.net) if self.net else None)


@compiled
def _count(
    codes: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    u: np.ndarray,
    outcomes: np.ndarray,
    outcome_weights: np.ndarray,
    least: np.ndarray,
    lowered: np.ndarray,
) -> None:
    """Count rows by outcome and level, and lower the least u of each such pair. `lowered` marks the rows that did."""
    for k in range(len(outcomes)):
        count, total = 0, 0.0
        for i in range(len(u)):
            count += outcome[i] == k
            total += weight[i] * (outcome[i] == k)
        outcomes[k, 0] += count
        outcome_weights[k] += total
    for i in range(len(u)):
        lowered[i] = False
    for i in range(len(u) if len(codes) else 0):
        for c in range(len(codes)):
            level = codes[c, i]
            if level >= 0:
                outcomes[outcome[i], level + 1] += 1
                if u[i] < least[outcome[i], level]:
                    least[outcome[i], level] = u[i]
                    lowered[i] = True
