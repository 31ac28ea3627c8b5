"""The update rules that step on a few rows at a time: sgd, minibatch, momentum, nesterov and adam.

Rows that are all in one place are simply shuffled. Over several partitions, each one descends from the same point, and
the results are averaged. There the steps are *reduced*, as in SVRG: a row's gradient is replaced by its change since
that point plus the full data's gradient at it, so a partition of one class still heads for the full data's optimum.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy import linalg

from samplegd.glm.block import Block
from samplegd.glm.curvature import Curvature
from samplegd.glm.families import Family
from samplegd.glm.linalg import Factor
from samplegd.glm.problem import Point, Problem
from samplegd.glm.scratch import scratch
from samplegd.scan.dataset import InMemory
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings, advance
from samplegd.solvers.steps import ADAM, MOVE, RULES, Pace, Rows, run_steps, step

BATCH_SIZE, LEAST_BATCHES = 32, 50
PIECE_VALUES = 1 << 21  # rows are whitened this many values at a time
# The first epoch's reach, which is the sum of its rates: how far it could go, in whitened full-gradient steps.
REACH_PLAIN, REACH_REDUCED = 20.0, 1.5
# Under a fixed rate a partition is pulled back to the epoch's start. Above 1/2, that keeps it from overshooting along
# a direction in which its own rows do not vary.
TETHER = 0.6
LEAST_CURVATURE = 1e-4  # as a share of the first: a separated level has none, and would get steps of any length


@dataclass(frozen=True)
class Whitening:
    """For each output, coordinates in which a Hessian is the identity and the ridge penalty is diagonal."""

    back: list[np.ndarray]  # from each output's coordinates to its parameters
    working: np.ndarray  # (outputs, coordinates, width): their working coefficients, padded with zeros
    ridge: np.ndarray  # (outputs, coordinates): the penalty's curvature, for one row

    @classmethod
    def of(cls, problem: Problem, hessian: np.ndarray) -> Whitening:
        matrix, outputs = problem.space.matrix, problem.family.outputs
        width = matrix.shape[1] // outputs
        sizes = np.bincount(matrix.indices[matrix.indptr[:-1]] // width, minlength=outputs)
        back, ridge, penalty = [], np.zeros((outputs, sizes.max())), problem.penalty.smooth(problem.start)[2]
        working = np.zeros((*ridge.shape, width))
        for k, end in enumerate(np.cumsum(sizes)):
            own = slice(end - sizes[k], end)
            factor, l2 = Factor.of(hessian[own, own] / problem.rows), penalty[own] / problem.rows
            rotation = factor.whiten(np.eye(sizes[k])).T
            if l2.any():
                ridge[k, : sizes[k]], axes = linalg.eigh(rotation.T * l2 @ rotation)
                rotation = rotation @ axes
            back.append(rotation)
            working[k, : sizes[k]] = rotation.T @ matrix[own, k * width : (k + 1) * width]
        return cls(back, working, ridge)

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Take a gradient from the parameters to these coordinates."""
        whitened = np.zeros(self.ridge.shape)
        pieces = np.split(gradient, np.cumsum([len(rotation) for rotation in self.back[:-1]], dtype=int))
        for own, rotation, piece in zip(whitened, self.back, pieces, strict=True):
            own[: len(piece)] = piece @ rotation
        return whitened

    def parameters(self, move: np.ndarray) -> np.ndarray:
        """Take a move from these coordinates to the parameters."""
        return np.concatenate([rotation @ own[: len(rotation)] for rotation, own in zip(self.back, move, strict=True)])

    def rows(self, block: Block, float32: bool) -> np.ndarray:
        """Return the block in these coordinates, as (outputs, n, coordinates). `float32` takes half the time."""
        out = scratch("whitened", (len(self.back), len(block), self.ridge.shape[1]), np.float32 if float32 else float)
        if len(block.codes):
            for own, working in zip(out, self.working, strict=True):
                own[:] = block.dot(working).T
            return out
        dense, working = block.dense, self.working[:, :, : len(block.dense)]
        if float32:  # with the columns' units taken out, so that both factors are within its range
            units = np.abs(working).max(axis=(0, 1))
            dense = np.multiply(dense, units[:, None], out=scratch("unitless", dense.shape, np.float32))
            working = (working / np.where(units > 0, units, 1)).astype(np.float32)
        return np.matmul(dense.T, working.transpose(0, 2, 1), out=out)


@dataclass
class _Progress:
    """How far one task has come in an epoch."""

    state: np.ndarray  # as `steps` lays it out
    random: np.random.Generator
    seen: int = 0
    weight: float = 0.0


@dataclass(frozen=True)
class _Sweep:
    """How a rule visits one dataset."""

    settings: Settings
    partitioned: bool  # False if all the rows are in one place
    reduced: bool  # take from each row's gradient the one that it had at the epoch's start
    scale: float  # gives the weights a mean of 1
    rule: int
    batch: int
    rows: float  # that one task steps on in an epoch
    number: int = 0  # of the epoch, which seeds its shuffle

    @classmethod
    def of(cls, objective: Objective, settings: Settings) -> _Sweep:
        problem, data = objective.problem, objective.data
        assert data is not None
        block = data.blocks[0] if isinstance(data, InMemory) and len(data.blocks) == 1 else None
        rows = problem.rows / data.parts if block is None else len(block)
        scale = problem.scale if block is None else len(block) / block.weights.sum()
        batch = 1 if settings.solver == "sgd" else settings.batch_size or np.clip(rows // LEAST_BATCHES, 2, BATCH_SIZE)
        batch = int(batch if settings.draws else min(batch, np.ceil(rows)))
        rows = settings.draws * batch if settings.draws else rows
        return cls(settings, block is None, block is None, scale, RULES[settings.solver], batch, rows)

    @property
    def steps(self) -> int:
        return int(np.ceil(self.rows / self.batch))


@dataclass(frozen=True)
class _Epoch:
    """One epoch as a statistic. Its value is each task's move from `theta` times its rows' weight, and that weight."""

    family: Family
    whitening: Whitening
    sweep: _Sweep
    pace: Pace
    theta: np.ndarray
    drift: np.ndarray  # every step's gradient has the term `drift + whitening.ridge * move`
    averages: np.ndarray | None  # the state to go on from, if all the rows are in one place

    def empty(self) -> _Progress:
        state = _fresh_state(self.whitening) if self.averages is None else self.averages
        state[MOVE] = 0
        return _Progress(state, np.random.default_rng((self.sweep.settings.seed, self.sweep.number)))

    def update(self, progress: _Progress, block: Block) -> _Progress:
        ridge = self.whitening.ridge
        for piece in self._pieces(block, progress.random):
            rows, order = self._rows(piece), progress.random.permutation(len(piece))
            run_steps(*self.family.codes, self.pace, rows, order, progress.seen, self.drift, ridge, progress.state)
            progress.seen += len(piece)
        progress.weight += block.weights.sum()
        return progress

    def finish(self, progress: _Progress) -> tuple[np.ndarray, float]:
        if progress.seen % self.pace.batch:
            step(self.pace, progress.seen, self.drift, self.whitening.ridge, progress.state)
        return progress.state[MOVE] * progress.weight, progress.weight

    def merge(self, values: Sequence[tuple[np.ndarray, float]]) -> tuple[np.ndarray, float]:
        with np.errstate(all="ignore"):
            return np.sum([move for move, _ in values], axis=0), sum(weight for _, weight in values)

    def _pieces(self, block: Block, random: np.random.Generator) -> Iterable[Block]:
        """Return random subsets, small enough to be whitened at once."""
        n, most, draws = len(block), max(PIECE_VALUES // self.drift.size, 64), self.sweep.settings.draws
        if draws is None and n <= most:
            return [block]
        rows = random.permutation(n) if draws is None else random.integers(n, size=draws * self.pace.batch)
        return (block.take(np.sort(piece)) for piece in np.array_split(rows, -(-len(rows) // most)))

    def _rows(self, block: Block) -> Rows:
        eta, weights = block.eta(self.theta), block.weights * self.sweep.scale
        baseline = self.family.terms(block.y, eta, weights).slope if self.sweep.reduced else np.zeros(eta.shape)
        # A reduced step uses a row only for the change in its gradient, so rounding there cannot move the optimum.
        return Rows(self.whitening.rows(block, float32=self.sweep.reduced), block.y, weights, eta, baseline)


def _fresh_state(whitening: Whitening) -> np.ndarray:
    return np.zeros((4, *whitening.ridge.shape))


def _move(
    objective: Objective, point: Point, whitening: Whitening, sweep: _Sweep, pace: Pace, state: np.ndarray | None = None
) -> np.ndarray:
    """Run one epoch from `point`, going on from the running averages in `state`. Returns the parameters' change."""
    problem, data = objective.problem, objective.data
    assert data is not None
    known = point.gradient if sweep.reduced else problem.penalty.smooth(point.v)[1]
    theta, drift = problem.space.theta(point.v), whitening.gradient(known / problem.rows)
    moves, weight = data.sweep(_Epoch(problem.family, whitening, sweep, pace, theta, drift, state), "steps")
    with np.errstate(all="ignore"):
        return whitening.parameters(moves / weight)


def stochastic(objective: Objective, point: Point, curvature: Curvature, settings: Settings) -> Iterator[Point]:
    """Yield the point after each epoch of the stochastic rule that `settings` name."""
    rule = _fixed if settings.rate else _automatic
    return rule(objective, point, curvature.factor.matrix, _Sweep.of(objective, settings))


def _fixed(objective: Objective, point: Point, first: np.ndarray, sweep: _Sweep) -> Iterator[Point]:
    """The textbook's rules: one rate, and every step is kept."""
    problem, rate = objective.problem, sweep.settings.rate
    assert rate
    whitening = Whitening.of(problem, first)
    if sweep.partitioned and sweep.settings.whiten:
        whitening = replace(whitening, ridge=whitening.ridge + TETHER * problem.row_curvature)
    state = None if sweep.partitioned else _fresh_state(whitening)
    for number in count():
        pace = Pace(sweep.rule, sweep.batch, rate, earlier=0 if sweep.partitioned else number * sweep.steps)
        move = _move(objective, point, whitening, replace(sweep, number=number), pace, state)
        with np.errstate(all="ignore"):
            point = objective.at(point.v + move)
        yield point


def _automatic(objective: Objective, point: Point, first: np.ndarray, sweep: _Sweep) -> Iterator[Point]:
    """The rate grows while epochs fall short, and shrinks when they overshoot or only wander.

    An epoch that raises the loss is cut back. Where the curvature varies, the whitening follows it. Plain steps
    give way to reduced ones when their noise has forced the rate so low that an epoch would go nowhere.
    """
    problem, whitening = objective.problem, Whitening.of(objective.problem, first)
    varying = sweep.settings.whiten and not problem.family.least_squares
    objective = replace(objective, request=replace(objective.request, information=True))
    stable = sweep.batch / (2 * (len(point.v) + sweep.batch))
    rate = (REACH_REDUCED if sweep.reduced else 2 * REACH_PLAIN) / sweep.steps
    for number in count():
        rate = min(rate, stable)
        unit = _gradient_size(problem, point, whitening, sweep) if sweep.rule == ADAM else 1.0
        fade = np.inf if sweep.reduced else float(sweep.rows)
        pace = Pace(sweep.rule, sweep.batch, rate * unit, fade, damped=sweep.rule != ADAM)
        move = _move(objective, point, whitening, replace(sweep, number=number), pace)
        slope, curved = point.gradient @ move, varying and number % 2 == 0
        new = advance(objective, point, move, fixed=False, hessian=curved) if -np.inf < slope < 0 else None
        rate *= _stretch(point, new, slope) if new else 0.25
        if rate * sweep.steps < 2 * REACH_REDUCED:
            sweep = replace(sweep, reduced=True)
        if new and curved:
            expected = Curvature.of(problem, new.sums.information, new.v).factor.matrix
            whitening = Whitening.of(problem, expected + LEAST_CURVATURE * first)
        yield (point := new or point)


def _stretch(before: Point, after: Point, slope: float) -> float:
    """Return the best multiple of an epoch's move, by the secant rule. `slope` is along the uncut move."""
    taken = after.v - before.v
    bend = (after.gradient - before.gradient) @ taken
    return float(np.clip((before.gradient @ taken) ** 2 / (-slope * bend), 0.25, 2)) if bend > 0 else 2.0


def _gradient_size(problem: Problem, point: Point, whitening: Whitening, sweep: _Sweep) -> float:
    """Adam divides each step by the size of a batch's gradient, so its rate must put that size back."""
    noise = 0.0 if sweep.reduced else point.dispersion / sweep.batch
    return float(np.sqrt(np.square(whitening.gradient(point.gradient / problem.rows)).sum() / len(point.v) + noise))
