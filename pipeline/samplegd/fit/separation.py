"""Separation: rows that the model can predict with certainty, by taking some coefficients to infinity.

Such rows leave the fit, so that the rest is exact. A level that lacks an outcome is known from the survey's counts.
Other separated rows show in Newton's step, which keeps moving them after all else has settled. So does a gross outlier
that is predicted well, and it is treated alike. At the end, the coefficients that the remaining rows leave undetermined
get finite values.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from samplegd.errors import RunError, listed
from samplegd.fit.coordinates import NullSpace
from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.block import Block
from samplegd.glm.families import Family
from samplegd.glm.linalg import Factor, mirrored
from samplegd.glm.penalties import ElasticNet, OneEvent, Penalty
from samplegd.glm.problem import Problem, Space
from samplegd.scan.dataset import Dataset
from samplegd.scan.layout import Layout
from samplegd.scan.statistic import Reduction
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings

FADING = 0.7  # a row is on its way to certainty if a step within the tolerance leaves less of its curvature than this
VANISHED = 1e-9  # it has got there when this share of an average row's curvature is left
MOST_REWEIGHTINGS = 50
REACH = 5.0  # on the link scale: how far from an average row a separated level's prior may be centred


@dataclass(frozen=True)
class Separation:
    """The rows that have left the fit. Calling it sets their linear predictors in a block to their infinite limits."""

    family: Family
    levels: np.ndarray | None  # as `Parametrisation.absent`
    least_curvature: float
    steps: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # working coefficients before and after a Newton step

    @classmethod
    def of_levels(cls, model: Parametrisation) -> Separation:
        return cls(model.problem.family, model.absent, VANISHED * model.problem.row_curvature)

    def and_fading(self, before: np.ndarray, after: np.ndarray) -> Separation:
        """Add the rows that fade along this step, and those that have vanished already."""
        return replace(self, steps=(*self.steps, (before, after)))

    def __call__(self, block: Block) -> Block:
        if self.levels is None and not self.steps:
            return block
        gone = np.zeros((self.family.outputs, len(block)), bool)
        if self.levels is not None:
            gone |= replace(block, dense=block.dense[:0]).dot(np.abs(np.sign(self.levels))) > 0
        for ends in self.steps:
            with np.errstate(all="ignore"):
                before, after = (self.family.terms(block.y, block.eta(t), block.dense[0]).expected.copy() for t in ends)
            gone |= (after < FADING * before) | (before < self.least_curvature)
        return replace(block, limit=np.where(gone, self.family.limits(block.y), 0))

    def rows(self, block: Block) -> Block:
        """Return a copy of the rows of `block` that have left, as they were."""
        limit = self(block).limit
        return block.take(np.flatnonzero([] if limit is None else limit.any(axis=0)))


def separated_features(layout: Layout, model: Parametrisation, null: NullSpace) -> np.ndarray:
    """Return which of the users' coefficients have no finite best value, as (outputs, width)."""
    directions = sparse.csc_array((null.directions * null.involved).T)
    moves, terms = (abs(a).toarray() for a in (model.to_user @ directions, abs(model.to_user) @ abs(directions)))
    effects = moves * np.tile(np.r_[0, layout.spreads[1:]], len(model.free))[:, None]
    moved = (moves > 1e-7 * terms) & ((effects > 1e-9 * effects.max(axis=0, initial=0)) | (effects == 0))
    return moved.any(axis=1).reshape(len(model.free), -1)


def main_features(layout: Layout, model: Parametrisation, v: np.ndarray) -> np.ndarray:
    """Return the coefficients that do most to the predictions at `v`. Under complete separation they are to blame."""
    effects = np.abs(model.coefficients(v)) * np.r_[0, layout.spreads[1:]]
    return effects > 0.1 * effects.max()


def finite_effects(
    layout: Layout, model: Parametrisation, data: Dataset, v: np.ndarray, null: NullSpace, dispersion: float
) -> tuple[np.ndarray, int]:
    """Move `v` within the `null` space to where the separated rows are no certainties. Returns it, and their number.

    Each direction gets the prior `OneEvent`, centred where it adds least to the spread of its columns' effects. For a
    level, that is at the average effect of its column's other levels. No other row's prediction changes.
    """
    problem = model.problem
    moves = (null.directions @ problem.space.matrix).reshape(len(null), problem.family.outputs, -1)
    rows = data.subset(partial(_moved_rows, _probe(problem, moves)))
    numeric = np.flatnonzero(moves[:, :, np.r_[layout.numbers, layout.valued]].any(axis=(1, 2)))
    totals = rows.sweep(Reduction(partial(_totals, problem.family, moves[numeric])), "separation")
    count, inseparable, sizes = int(totals[0]), totals[1], totals[2:].reshape(-1, 2).T
    if inseparable or not null.exact:
        names = [layout.names[j] for j in layout.names if separated_features(layout, model, null)[:, j].any()]
        raise RunError(
            f"What the rows say of {listed(names)} is lost in rounding, beside rows with far larger values or weights. "
            "If large values are a code for missing, make them null."
        )
    # The linear predictor's natural unit.
    unit = abs(problem.null_eta[0]) / (4 * REACH) if problem.family.link == "inverse" else 1.0
    units = np.full(len(moves), unit)  # moves along each direction that change its rows by about that much
    units[numeric] *= np.divide(sizes[0], sizes[1], out=np.ones(len(numeric)), where=sizes[1] > 0)

    def along(directions: np.ndarray, penalty: Penalty) -> Problem:
        space = Space(sparse.csr_array(directions @ problem.space.matrix), problem.family.outputs, np.zeros(len(null)))
        return replace(problem, space=space, penalty=penalty)

    # The search starts where the separated rows look like average ones, and takes no notice of how wild an outlier is.
    directions, none = null.directions * units[:, None], ElasticNet.none(len(null))
    typical, reach = problem.space.theta(problem.start), REACH * unit
    v = v + _towards(along(directions, none), rows, problem.space.theta(v) - typical, unit) @ directions
    rows = rows.viewed(partial(_around, typical, problem.space.theta(v), 3 * reach))
    signs = np.where(Objective.over(along(directions, none), rows).at(np.zeros(len(null))).gradient < 0, -1, 1)
    directions *= signs[:, None]
    centre = np.clip(_most_even(layout, model, v, directions * null.involved), -REACH, REACH)
    prior = OneEvent(centre, problem.scale if problem.family.fixed_dispersion else dispersion)
    found = descend(Objective.over(along(directions, prior), rows), Settings("newton", tol=1e-6))
    return v + found.point.v @ directions, count


def _towards(problem: Problem, rows: Dataset, gap: np.ndarray, unit: float) -> np.ndarray:
    """Return the parameters that best cancel the working coefficients `gap` on these rows, in absolute error.

    This is iteratively reweighted least squares, and it stops at errors of one `unit`.
    """
    v = problem.start
    for _ in range(MOST_REWEIGHTINGS):
        theta = gap + problem.space.theta(v)
        gram = mirrored(rows.sweep(Reduction(partial(_reweighted_gram, theta, unit)), "separation"))
        step = replace(problem, gram=gram).nearest(-theta)
        v = v + step
        if np.abs(step).max() < 0.1:
            break
    return v


def _reweighted_gram(theta: np.ndarray, unit: float, block: Block) -> np.ndarray:
    gram = np.zeros((block.width, block.width))
    block.add_gram(gram, 1 / np.maximum(np.abs(block.dot(theta)).max(axis=0), unit))
    return gram


def _most_even(layout: Layout, model: Parametrisation, v: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the move along `directions` that minimises the summed variances of each input column's effect."""
    moves = (model.to_user @ np.c_[directions.T, v]).reshape(len(model.free), layout.moments.width, -1)
    spreads = layout.spreads.copy()
    for own in layout.categories:
        moves[:, own] -= np.einsum("j,kjq->kq", layout.means[own], moves[:, own])[:, None]
        spreads[own] = np.sqrt(layout.means[own])
    moves = (moves * spreads[:, None]).reshape(-1, len(directions) + 1)
    return -Factor.of(moves[:, :-1].T @ moves[:, :-1]).solve(moves[:, :-1].T @ moves[:, -1])


def _probe(problem: Problem, moves: np.ndarray) -> np.ndarray:
    """Return one mix of the `moves` that changes every row that any of them does, by about 1 / sqrt(rows) or more."""
    lengths = np.sqrt(np.abs(moves @ problem.gram * moves).sum(axis=(1, 2)) * problem.scale)
    return np.tensordot(np.random.default_rng(0).uniform(1, 2, len(moves)) / lengths, moves, 1)


def _moved_rows(probe: np.ndarray, block: Block) -> Block:
    return block.take(np.flatnonzero(np.abs(block.dot(probe)).max(axis=0) > 1e-8))


def _totals(family: Family, moves: np.ndarray, block: Block) -> np.ndarray:
    """Return the number of rows, of those that cannot be separated, and each move's summed size and squared size."""
    sizes = (np.abs(block.dot(move)).max(axis=0) for move in moves)
    inseparable = np.count_nonzero(~family.limits(block.y).any(axis=0))
    return np.array([len(block), inseparable, *(total for size in sizes for total in (size.sum(), size @ size))])


def _around(typical: np.ndarray, theta: np.ndarray, reach: float, block: Block) -> Block:
    """Return `block` with its predictors at `theta` as offsets, though within `reach` of those at `typical`."""
    return replace(block, offset=block.eta(typical) + np.clip(block.dot(theta - typical), -reach, reach))
