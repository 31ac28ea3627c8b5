"""The update rules that step on a few rows at a time: sgd, minibatch, momentum, nesterov and adam.

Rows that are all in one place are simply shuffled. Over several partitions, each one descends from the same point, and
the results are averaged. There a row's gradient is replaced by its change since that point plus the full data's
gradient at it (as in SVRG), so a partition that holds one class only still heads for the full data's optimum.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
from scipy import linalg, sparse

from samplegd.glm.block import Block, InMemory
from samplegd.glm.families import Family
from samplegd.glm.objective import Objective, Point, Problem
from samplegd.glm.scratch import scratch
from samplegd.options import STOCHASTIC
from samplegd.solvers.metric import Metric
from samplegd.solvers.rules import Settings, advance
from samplegd.solvers.steps import Pace, run_steps

BATCH_SIZE = 32
REACH = 1.5  # how far a partition may go in one epoch, in whitened full-gradient steps


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which a single row is cheap to step on: numbers are rotated and scaled, and levels only scaled.

    The rotation is a PCA, chosen so that a ridge penalty stays a separate term for each coordinate.
    """

    back: sparse.csr_array  # (directions, coordinates): from these coordinates to the space's directions
    dense: np.ndarray  # (dense coordinates, width): the working coefficients of each
    slots: np.ndarray  # each level's coordinate, or -1
    scales: np.ndarray  # the value that a level's row has in each coordinate
    ridge: np.ndarray  # the penalty's curvature in each coordinate, for one row
    free: np.ndarray

    @classmethod
    def of(cls, problem: Problem, d: int, whiten: bool) -> "Whitening":
        space, basis = problem.space, problem.space.basis
        ridge = np.zeros(space.free.shape)
        ridge[space.free] = problem.l2 / problem.rows
        ridge, gram = ridge.max(axis=0), basis.T @ (basis.T @ problem.gram).T / problem.weight
        first = basis.indices[basis.indptr[:-1]]
        alone = (np.diff(basis.indptr) == 1) & (first >= d) & (basis.data[basis.indptr[:-1]] == 1)
        mixed, levels = np.flatnonzero(~alone), np.flatnonzero(alone)
        total = gram + np.diag(ridge / problem.row_curvature) if whiten else np.eye(len(gram))
        rotation = _rotation(total[np.ix_(mixed, mixed)], ridge[mixed])
        scales = np.r_[np.ones(len(mixed)), 1 / np.sqrt(np.diagonal(total)[levels])]
        order = np.r_[mixed, levels]
        back = sparse.csr_array(sparse.block_diag([rotation, sparse.diags_array(scales[len(mixed) :])]))[
            np.argsort(order)
        ]
        slots = np.full(basis.shape[0] - d, -1, np.int32)
        slots[first[levels] - d] = np.arange(len(mixed), len(order))
        free = space.free[:, order]
        free[:, : len(mixed)] = free[:, : len(mixed)].any(axis=1, keepdims=True)
        dense = np.ascontiguousarray((basis[:, mixed] @ rotation).T)
        return cls(back, dense, slots, scales, back.power(2).T @ ridge, free)

    def rows(self, block: Block, out: np.ndarray) -> np.ndarray:
        """The block's dense coordinates, with each row's side by side."""
        d = len(block.dense)
        if self.dense[:, d:].any():
            out[:] = block.dot(self.dense).T
            return out
        return np.matmul(block.dense.T, self.dense[:, :d].T, out=out)


def _rotation(total: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.diagonal(total))
    lifted = total / scale / scale[:, None] + 1e-12 * np.eye(len(scale))
    if not ridge.any():
        return linalg.inv(linalg.cholesky(lifted)) / scale[:, None]
    return linalg.eigh(np.diag(ridge / scale**2), lifted)[1] / scale[:, None]


@dataclass(frozen=True)
class _Epoch:
    """What a task needs to run its part of one epoch. Steps are measured from `theta`."""

    family: Family
    whitening: Whitening
    theta: np.ndarray
    drift: np.ndarray  # added to every step's gradient
    reduced: bool  # take from each row's gradient the one that it had at `theta`
    scale: float
    pace: Pace
    seed: tuple[int, ...]
    steps: int | None = None  # draw this many batches with replacement, in place of a shuffle

    def start(self) -> np.ndarray:
        """The move so far, and the rule's two running averages."""
        return np.zeros((3, *self.drift.shape))

    def run(self, block: Block, rows: np.ndarray, state: np.ndarray, seen: int) -> int:
        random = np.random.default_rng([*self.seed, seen, int(abs(block.dense[-1, 0]) * 1e6) % 2**32])
        n, w = len(block), self.whitening
        order = random.permutation(n) if self.steps is None else random.integers(n, size=self.steps * self.pace.batch)
        eta, weights = block.eta(self.theta), block.weights * self.scale
        before = self.family.terms(block.y, eta, weights).slope if self.reduced else eta[:0]
        run_steps(
            *self.family.codes, self.pace, seen, order, rows, block.codes, w.slots, w.scales, block.y, weights, eta,
            before, self.drift, w.ridge, w.free, state,
        )  # fmt: skip
        return seen + len(order)


def _part(epoch: _Epoch, blocks: Iterable[Block]) -> tuple[np.ndarray, float]:
    """One partition's move, times its weight."""
    state, seen, weight = epoch.start(), 0, 0.0
    with np.errstate(all="ignore"):
        for block in blocks:
            rows = epoch.whitening.rows(block, scratch("rows", (len(block), len(epoch.whitening.dense))))
            seen, weight = epoch.run(block, rows, state, seen), weight + block.weights.sum()
        return state[0] * weight, weight


def _sum(parts: list[tuple[np.ndarray, float]]) -> tuple[np.ndarray, float]:
    return np.sum([move for move, _ in parts], axis=0), sum(weight for _, weight in parts)


def stochastic(objective: Objective, point: Point, metric: Metric, settings: Settings) -> Iterator[Point]:
    problem, data = objective.problem, objective.data
    assert data is not None
    space, fixed = problem.space, bool(settings.rate)
    whitening = Whitening.of(problem, problem.dense, settings.whiten)
    block = data.blocks[0] if isinstance(data, InMemory) and len(data.blocks) == 1 else None
    rows = None if block is None else whitening.rows(block, np.empty((len(block), len(whitening.dense))))
    state, seen = np.zeros((3, *whitening.free.shape)), 0
    for number in count():
        pull = np.zeros(space.free.shape)
        pull[space.free] = (point.gradient if block is None else problem.l2 * point.v) / problem.rows
        drift = np.ascontiguousarray(pull @ whitening.back)
        weight = problem.scale if block is None else len(block) / block.weights.sum()
        pace = _pace(problem, point, settings, drift, problem.rows / data.parts if block is None else None)
        theta, seed = space.theta(point.v), (settings.seed, number)
        epoch = _Epoch(problem.family, whitening, theta, drift, block is None, weight, pace, seed, settings.draws)
        if block is None or rows is None:
            moves, total = data.fold(partial(_part, epoch), _sum, "steps")
            move = moves / total
        else:
            state[0] = 0
            seen, move = epoch.run(block, rows, state, seen), state[0]
        with np.errstate(all="ignore"):
            move = move @ whitening.back.T
            # A class's fixed intercept is rotated into its free directions. Shifting all classes alike undoes that.
            step = (move - move[:1] * ~space.free[:1])[space.free] if len(move) > 1 else move[space.free]
        new = advance(objective, point, step, fixed, ceiling=None if block is None else 1.02 * point.loss)
        if new is None:
            return
        yield (point := new)


def _pace(problem: Problem, point: Point, settings: Settings, drift: np.ndarray, part_rows: float | None) -> Pace:
    """A given rate is constant. The automatic one falls as 1 / rows seen, or is constant within a partition's reach."""
    batch = 1 if settings.solver == "sgd" else settings.batch_size or BATCH_SIZE
    rule, curvature = STOCHASTIC.index(settings.solver), problem.row_curvature
    pace = Pace(rule, batch, 0.0, np.inf, False)
    if settings.rate:
        return pace._replace(rate=settings.rate / (curvature if settings.whiten else 1))
    wait = 2.0 * (drift.shape[1] + batch * (5 if rule >= STOCHASTIC.index("momentum") else 1))
    rate = batch / (curvature * wait)
    # Adam divides each step by the gradient's size, so its rate must put that size back.
    noise = 2 * point.loss / problem.rows * curvature / batch if part_rows is None else 0
    unit = np.sqrt(np.mean(drift**2) + noise) if settings.solver == "adam" else 1.0
    if part_rows is None:
        return pace._replace(rate=rate * unit, half=4 * wait, damped=True)
    return pace._replace(rate=min(rate, REACH * batch / (curvature * part_rows)) * unit, damped=True)
