"""Newton's method on the features' coefficients and all the effects together. It runs on the client.

The first factor is eliminated on the workers. Conjugate gradients then take the rest out of each feature and out of
the gradient, which leaves a dense system of the features alone (Frisch, Waugh and Lovell).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from samplegd.effects import conjugate, spreads, system
from samplegd.effects.aliasing import Directions
from samplegd.effects.panel import Panel
from samplegd.effects.position import Position
from samplegd.effects.system import Coefficients, Completed
from samplegd.errors import InputError
from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.linalg import Factor
from samplegd.solvers.driver import Status

MOST_STEPS, MOST_HALVINGS = 200, 30
SETTLED = 1e-3  # a step that moves no linear predictor further than this leaves the standard errors as they are
SEPARATING, CERTAIN = 0.3, 1e-4  # how far separated rows move in a step, and the share of that that others may move
STEERING, REPORTED, ALIASING, ROUNDING = 1e-4, 1e-8, 1e-11, 1e-15  # the share of energy that a feature's error may have
FIRST_RIDGE = 5  # rows' worth


@dataclass(frozen=True)
class Reduced:
    """Newton's equations in the free directions, with all the effects eliminated."""

    hessian: Factor
    gradient: np.ndarray
    projections: np.ndarray  # (rest, directions): the effects that stand in for each direction
    rest_step: np.ndarray  # if the directions stay
    decrement: float  # twice the fall in the loss, if the effects alone step


@dataclass(frozen=True)
class Step:
    """Newton's step from a position, and what solving for it has shown."""

    v: np.ndarray
    effects: np.ndarray
    distance: float
    moves: Completed
    reduced: Reduced
    freedoms: np.ndarray  # that each factor takes
    dispersion: float

    @property
    def separating(self) -> bool:
        """Whether it takes some rows toward a perfect fit, and leaves all others where they are."""
        return self.moves.toward > SEPARATING and self.moves.otherwise < CERTAIN * self.moves.toward

    @property
    def settled(self) -> bool:
        return max(self.moves.toward, self.moves.otherwise) < SETTLED or self.separating


class Newton:
    """One fit to the rows that a panel now has."""

    def __init__(self, panel: Panel, model: Parametrisation, tol: float) -> None:
        self.panel, self.coding, self.model, self.problem, self.tol = panel, panel.coding, model, model.problem, tol
        self.family, self.directions = model.problem.family, Directions.of(model, bool(panel.coding.absorbed))
        self.steps, self._at = 0, partial(Position.at, panel, model.problem)

    def run(self) -> tuple[Position, Step, Status]:
        """Step until the distance is within the tolerance, and the ridges and the curvatures have settled."""
        here, step = self._start(), None
        while True:
            step = self._step(here, step)
            near, ridges = step.distance <= self.tol and not here.request.from_targets, None
            if here.ridges.any():
                ridges = spreads.next_ridges(here, here.effects + step.effects, step.freedoms, step.dispersion)
            done = near and ridges is None
            if (done and step.settled) or self.steps >= MOST_STEPS:
                return here, step, "converged" if done else "epochs"
            if (there := self._searched(here, step, here.ridges if ridges is None else ridges)) is None:
                return here, step, "converged" if done else "stalled"
            here, self.steps = there, self.steps + 1

    def finished(self, here: Position, step: Step) -> tuple[Position, Step]:
        """Return the same with the expected curvatures, and with a Hessian that is exact enough to report."""
        if not self.family.canonical:
            here = self._at(here.v, here.effects, here.ridges, expected=True)
        return here, replace(step, reduced=self._reduced(here, step.reduced, REPORTED, lambda _: np.inf))

    def _start(self) -> Position:
        problem, family, factors = self.problem, self.family, self.coding.groupings[: self.coding.factors]
        usual = FIRST_RIDGE * problem.row_curvature / problem.scale
        ridges = [each.sd**-2 if each.sd and family.fixed_dispersion else usual * each.shrunk for each in factors]
        from_targets = not family.least_squares and family.name != "binomial"
        here = self._at(
            problem.start, np.zeros(self.coding.spans[-1].stop), np.array(ridges), from_targets=from_targets
        )
        if not np.isfinite(here.sums.loss):
            raise InputError(f"The offsets take some rows' means out of range under the {family.link} link.")
        return here

    def _searched(self, here: Position, step: Step, ridges: np.ndarray) -> Position | None:
        """Return the position after as much of `step` as lowers the objective, expanded under the new `ridges`."""
        before, length = np.inf if here.request.from_targets else here.objective(here.ridges), 1.0
        for _ in range(MOST_HALVINGS if np.isfinite(step.distance) else 0):
            there = self._at(here.v + length * step.v, here.effects + length * step.effects, ridges)
            after = there.objective(here.ridges)
            if np.isfinite(after) and (after <= before + 1e-12 * abs(before) or self.family.least_squares):
                return there
            length /= 2 if np.isfinite(after) else 4
        return None

    def _step(self, here: Position, last: Step | None) -> Step:
        """A `last` step that was short and yet moved rows far may be separating them, which takes accuracy to tell."""
        doubtful = last is not None and last.distance <= self.tol and not last.settled
        target = partial(self._step_target, here, doubtful)
        reduced = self._reduced(here, last.reduced if last else None, REPORTED if doubtful else STEERING, target)
        along = -reduced.hessian.solve(reduced.gradient) if len(reduced.gradient) else reduced.gradient
        v, rest = self.directions.matrix @ along, reduced.rest_step - reduced.projections @ along
        clip = self.family.link not in ("identity", "inverse") and not here.request.from_targets
        given = Coefficients(self.problem.space.theta(v), np.zeros(0), rest)
        task = partial(system.complete, self.coding, self.family, given, clip)
        moves = self.panel.fold(task, Completed.merge, "step", here.expansions)
        effects = np.r_[system.joined(moves.first, self.coding.sizes[0]), rest]
        distance = np.sqrt(max(reduced.decrement - reduced.gradient @ along, 0) / here.unit)
        freedoms = spreads.freedoms(here, reduced.hessian, reduced.projections, self.model.intercept)
        left = max(self.panel.rows - freedoms.sum() - len(along), 1)
        dispersion = 1.0 if self.family.fixed_dispersion else max(here.sums.pearson / left, here.least_dispersion)
        return Step(v, effects, distance, replace(moves, first=[]), reduced, freedoms, dispersion)

    def _step_target(self, here: Position, doubtful: bool, decrement: float) -> float:
        """Return the energy that a step's error may have. It tightens as the loss settles."""
        unit, rows, enough = here.unit, self.panel.rows, (self.tol / 10) ** 2
        if self.family.least_squares and not here.ridges.any():  # one step is all that it takes
            return enough * max(unit - decrement / rows, 1e-6 * unit)
        if doubtful:
            return 1e-12 * decrement
        return max((1e-3 if decrement > 1e-3 * unit * rows else 1e-5) * decrement, 1e-2 * enough * unit)

    def _reduced(
        self, here: Position, last: Reduced | None, accuracy: float, step_target: Callable[[float], float]
    ) -> Reduced:
        """Eliminate the rest, starting from the `last` projections. The first time, find the aliased features."""
        sums, problem, free, working = here.sums, self.problem, self.directions.matrix, self.directions.working
        pull, stiffness = (part / problem.scale for part in problem.penalty.smooth(here.v)[1:])
        sizes = np.einsum("ij,ij->i", working @ sums.sizes, working)
        square = working @ (sums.sizes - sums.explained) @ working.T + free.T * stiffness @ free
        b = np.c_[sums.cross[:, :-1] @ working.T, sums.cross[:, -1] + here.rest_ridges * here.request.at.rest]
        unexplained = 1 / np.diagonal(last.hessian.solve(np.eye(len(sizes)))) if last else np.inf

        def targets(energies: np.ndarray) -> np.ndarray:
            allowed = accuracy * np.minimum(np.diagonal(square) - energies[:-1], unexplained)
            allowed = ALIASING * sizes if self.directions.unchecked else np.maximum(allowed, ROUNDING * sizes)
            return np.r_[allowed, step_target(sums.decrement + energies[-1])]

        start = np.c_[last.projections, np.zeros(len(b))] if last else None
        solved = conjugate.solve(here.product, here.inverse_diagonal, b, start, targets)
        # With the residuals' terms, the errors of the Hessian and the gradient are of second order.
        projections, residuals, rest_step = solved.x[:, :-1], solved.residual[:, :-1], -solved.x[:, -1]
        square = square - b[:, :-1].T @ projections - projections.T @ residuals
        gradient = working @ sums.gradient + free.T @ pull - projections.T @ b[:, -1] + residuals.T @ rest_step
        if self.directions.unchecked:
            self.directions, change = self.directions.without_aliased(square, sizes)
            square, gradient, projections = change.T @ square @ change, change.T @ gradient, projections @ change
        decrement = sums.decrement + solved.energies[-1] + solved.errors[-1]
        return Reduced(Factor.of(square), gradient, projections, rest_step, decrement)
