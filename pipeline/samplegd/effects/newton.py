"""Newton's method on the features' coefficients and all the effects together. It runs on the client.

The first factor is eliminated on the workers. Conjugate gradients then take the rest out of each feature and out of
the gradient, which leaves a dense system of the features alone (Frisch, Waugh and Lovell).
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, attrgetter

import numpy as np

from samplegd.effects import conjugate, system
from samplegd.effects.aliasing import Directions
from samplegd.effects.panel import Panel
from samplegd.effects.spreads import estimated_ridge, plain_freedom
from samplegd.effects.system import Coefficients, Completed, Request, Sums
from samplegd.engine.runner import Handle
from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.linalg import Factor
from samplegd.solvers.driver import Status

MOST_STEPS, MOST_HALVINGS, MOST_UPDATES = 150, 30, 60
SETTLED = 1e-3  # a step that moves no linear predictor further than this leaves the standard errors as they are
SEPARATING, CERTAIN = 0.3, 1e-4  # how far separated rows move in a step, and the share of that that others may move
STEERING, REPORTED, ALIASING, ROUNDING = 1e-4, 1e-8, 1e-11, 1e-15  # the energy that a feature's error may keep
ESTIMATED_CHANGE, GIVEN_CHANGE = 2e-3, 1e-5  # a ridge that would change by less is left as it is
FIRST_RIDGE = 5  # rows' worth


@dataclass(frozen=True)
class Position:
    """The loss to second order at some parameters and effects."""

    v: np.ndarray
    effects: np.ndarray
    ridges: np.ndarray  # for each factor; 0 if it is absorbed
    request: Request
    expansions: list[Handle]
    sums: Sums


@dataclass(frozen=True)
class Step:
    """Newton's step from a position, and what solving for it has shown."""

    v: np.ndarray
    effects: np.ndarray
    distance: float
    toward: float
    otherwise: float
    hessian: Factor  # of the free directions, with all the effects eliminated
    projections: np.ndarray  # (rest, directions): the effects that stand in for each direction
    freedoms: np.ndarray  # that each factor takes
    dispersion: float

    @property
    def separating(self) -> bool:
        return self.toward > SEPARATING and self.otherwise < CERTAIN * self.toward


class Newton:
    """One fit to the rows that a panel now has."""

    def __init__(self, panel: Panel, model: Parametrisation, tol: float) -> None:
        self.panel, self.coding, self.model, self.problem, self.tol = panel, panel.coding, model, model.problem, tol
        self.family, self.directions = model.problem.family, Directions.of(model, bool(panel.coding.absorbed))
        self.factors = self.coding.groupings[: self.coding.factors]
        self.projections: np.ndarray | None = None
        self.steps = self.updates = 0

    def run(self) -> tuple[Position, Step, Status]:
        """Step until the distance is within the tolerance, and the ridges and the curvatures have settled."""
        family = self.family
        from_targets = not family.least_squares and family.name != "binomial"
        here = self._at(self.problem.start, np.zeros(self.coding.spans[-1].stop), self._first_ridges(), from_targets)
        status: Status = "epochs"
        while True:
            step = self._step(here, ALIASING if self.directions.unchecked else STEERING)
            ridges, near = self._ridges(here, step), step.distance <= self.tol and not here.request.from_targets
            settled = family.least_squares or max(step.toward, step.otherwise) < SETTLED or step.separating
            if near and ((settled and ridges is here.ridges) or self.steps >= MOST_STEPS):
                status = "converged"
                break
            if self.steps >= MOST_STEPS:
                break
            if (there := self._searched(here, step, ridges)) is None:
                status = "converged" if near else "stalled"
                break
            here, self.steps = there, self.steps + 1
        return here, step, status

    def finished(self, here: Position, step: Step) -> tuple[Position, Step]:
        """Return the same with the expected curvatures, and with a Hessian that is exact enough to report."""
        if not self.family.canonical:
            here = self._at(here.v, here.effects, here.ridges, expected=True)
        elif not self.coding.rest:
            return here, step
        hessian, projections, _, _ = self._reduced(here, REPORTED, step.hessian, with_gradient=False)
        return here, replace(step, hessian=hessian, projections=projections)

    def coefficients(self, v: np.ndarray, effects: np.ndarray) -> Coefficients:
        return Coefficients(self.problem.space.theta(v), *np.split(effects, [self.coding.sizes[0]]))

    def _first_ridges(self) -> np.ndarray:
        usual = FIRST_RIDGE * self.problem.row_curvature / self.problem.scale
        given = self.family.fixed_dispersion
        return np.array([each.sd**-2 if each.sd and given else usual * each.shrunk for each in self.factors])

    def _at(
        self, v: np.ndarray, effects: np.ndarray, ridges: np.ndarray, from_targets: bool = False, expected: bool = False
    ) -> Position:
        panel, at = self.panel, self.coefficients(v, effects)
        request = Request(self.coding, self.family, at, ridges[0], panel.sharding.allowance, expected, from_targets)
        expansions = panel.runner.hold(partial(system.expand, request), panel.shards)
        return Position(
            v, effects, ridges, request, expansions, panel.fold(attrgetter("sums"), Sums.merge, "effects", expansions)
        )

    def _objective(self, at: Position, ridges: np.ndarray) -> float:
        priors = sum(
            ridge * at.effects[own] @ at.effects[own]
            for ridge, own in zip(ridges, self.coding.spans, strict=True)
            if ridge
        )
        return at.sums.loss + priors / 2 + self.problem.penalty.smooth(at.v)[0] / self.problem.scale

    def _searched(self, here: Position, step: Step, ridges: np.ndarray) -> Position | None:
        """Return the position after as much of `step` as lowers the objective, expanded under the new `ridges`."""
        before, length = np.inf if here.request.from_targets else self._objective(here, here.ridges), 1.0
        for _ in range(MOST_HALVINGS if np.isfinite(step.distance) else 0):
            there = self._at(here.v + length * step.v, here.effects + length * step.effects, ridges)
            after = self._objective(there, here.ridges)
            if np.isfinite(after) and (after <= before + 1e-12 * abs(before) or self.family.least_squares):
                return there
            length /= 2 if np.isfinite(after) else 4
        return None

    def _dispersion(self, here: Position, freedom: float) -> float:
        """Return Pearson's estimate, after the effects and the features have taken this much `freedom`."""
        return 1.0 if self.family.fixed_dispersion else here.sums.pearson / max(self.panel.rows - freedom, 1)

    def _unit(self, here: Position) -> float:
        """Return the dispersion that the distance is measured in: as elsewhere, the smaller of its two estimates."""
        problem, sums = self.problem, here.sums
        if self.family.fixed_dispersion:
            return float(np.clip(1 / problem.scale, 0, 1))
        return max(min(sums.pearson, 2 * abs(sums.loss)) / self.panel.rows, problem.least_dispersion / problem.scale)

    def _reduced(
        self, here: Position, accuracy: float, known: Factor | None = None, with_gradient: bool = True
    ) -> tuple[Factor, np.ndarray, np.ndarray, conjugate.Solution]:
        """Eliminate the rest. Return the directions' Hessian, projections and gradient, and the iteration's result."""
        sums, problem, free = here.sums, self.problem, self.directions.matrix
        working, ridge = self.directions.working, np.repeat(here.ridges[1:], self.coding.sizes[1 : self.coding.factors])
        _, pull, stiffness = (part / problem.scale for part in problem.penalty.smooth(here.v))
        sizes = np.einsum("ij,ij->i", working @ sums.sizes, working)
        square = working @ (sums.sizes - sums.explained) @ working.T + free.T * stiffness @ free
        b = np.c_[sums.cross[:, :-1] @ working.T, (sums.cross[:, -1] + ridge * here.request.at.rest) * with_gradient]
        diagonal, left = (
            sums.diagonal[:, 0] + ridge,
            None if known is None else 1 / np.diagonal(known.solve(np.eye(len(square)))),
        )
        inverse = np.divide(1, diagonal, out=np.zeros(len(b)), where=diagonal > 1e-13 * sums.diagonal[:, 1] + 1e-290)

        def targets(energies: np.ndarray) -> np.ndarray:
            kept = sizes if accuracy == ALIASING else np.diagonal(square) - energies[:-1] if left is None else left
            own = self._step_accuracy(here, sums.decrement + energies[-1])
            return np.r_[np.maximum(accuracy * kept, ROUNDING * sizes), own]

        start = None if self.projections is None else np.c_[self.projections, np.zeros(len(b))]
        solved = conjugate.solve(partial(self._product, here, ridge), inverse, b, start, targets)
        self.projections = projections = solved.x[:, :-1]
        square -= b[:, :-1].T @ projections + projections.T @ solved.residual[:, :-1]  # its error is of second order
        gradient = working @ sums.gradient + free.T @ pull - projections.T @ b[:, -1]
        gradient -= solved.residual[:, :-1].T @ solved.x[:, -1]
        square = (square + square.T) / 2
        if self.directions.unchecked:
            self.directions, change = self.directions.without_aliased(square, sizes)
            square, gradient, self.projections = change.T @ square @ change, change.T @ gradient, projections @ change
        return Factor.of(square), self.projections, gradient, solved

    def _step_accuracy(self, here: Position, decrement: float) -> float:
        """Return the energy that a step's error may have. It tightens as the loss settles, and near separation."""
        unit, enough = self._unit(here), (self.tol / 10) ** 2
        if self.family.least_squares and not here.ridges.any():
            return max(
                enough * max(unit - decrement / self.panel.rows, 1e-6 * unit), 0 if self.steps == 0 else enough * unit
            )
        share = 1e-3 if decrement > 1e-3 * unit * self.panel.rows else 1e-5
        if self.family.separable and self.steps > 8 and decrement < unit * self.tol**2:
            return 1e-12 * decrement
        return max(share * decrement, enough * unit * 1e-2)

    def _product(self, here: Position, ridge: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        each = partial(system.schur_product, self.coding.factors, vectors)
        return (
            self.panel.fold(each, partial(reduce, add), "conjugate gradients", here.expansions)
            + ridge[:, None] * vectors
        )

    def _step(self, here: Position, accuracy: float) -> Step:
        if not np.isfinite(here.sums.loss):
            raise self.directions.no_start(self.family)
        hessian, projections, gradient, solved = self._reduced(here, accuracy)
        along = -hessian.solve(gradient) if len(gradient) else gradient
        v, rest = self.directions.matrix @ along, -solved.x[:, -1] - projections @ along
        clip = self.family.link not in ("identity", "inverse") and not here.request.from_targets
        partial_step = Coefficients(self.problem.space.theta(v), np.zeros(0), rest)
        task = partial(system.complete, self.coding, self.family, partial_step, clip)
        done = self.panel.fold(task, Completed.merge, "step", here.expansions)
        decrement = here.sums.decrement + solved.energies[-1] + solved.errors[-1] - gradient @ along
        effects, freedoms = np.r_[system.joined(done.first, self.coding.sizes[0]), rest], self._freedoms(here, hessian)
        distance, dispersion = (
            np.sqrt(max(decrement, 0) / self._unit(here)),
            self._dispersion(here, freedoms.sum() + len(along)),
        )
        return Step(v, effects, distance, done.toward, done.otherwise, hessian, projections, freedoms, dispersion)

    def _information(self, here: Position, factor: int) -> np.ndarray:
        """Return the curvature in each level of a shrunk factor; for the rest, what the first factor leaves of it."""
        first, span = self.coding.sizes[0], self.coding.spans[factor]
        if factor == 0:
            return system.joined(here.sums.information, first)
        left, whole, _ = here.sums.diagonal[span.start - first : span.stop - first].T
        return np.where(left > 1e-12 * whole, left, 0)

    def _freedoms(self, here: Position, hessian: Factor) -> np.ndarray:
        """Return each factor's degrees of freedom: as fixest counts them if it is absorbed, and else effective ones."""
        coding, first, found = self.coding, self.coding.sizes[0], []
        for k, (ridge, span) in enumerate(zip(here.ridges, coding.spans, strict=True)):
            if not ridge:
                found.append(self.panel.count(k) - (k != coding.absorbed[0]))
                continue
            freedom = plain_freedom(self._information(here, k), ridge)
            if k == 0:
                diagonal = here.sums.diagonal[:, 0] + np.repeat(here.ridges[1:], coding.sizes[1 : coding.factors])
                freedom -= ridge * (here.sums.diagonal[:, 2] / np.where(diagonal > 0, diagonal, np.inf)).sum()
                freedom *= 1 - (self.model.intercept and not coding.absorbed) / self.panel.count(0)
            elif self.projections is not None and self.projections.size:
                freedom -= (
                    ridge * (hessian.whiten(self.projections[span.start - first : span.stop - first].T) ** 2).sum()
                )
            found.append(max(freedom, 0))
        return np.array(found, float)

    def _ridges(self, here: Position, step: Step) -> np.ndarray:
        """Return the ridges for the next step: the very same array, if none would change by enough to matter."""
        ridges, changed = here.ridges.copy(), False
        dispersion = max(step.dispersion, self.problem.least_dispersion / self.problem.scale)
        for k, (each, span) in enumerate(zip(self.factors, self.coding.spans, strict=True)):
            if each.sd:
                ridges[k] = dispersion / each.sd**2
            elif each.shrunk and (self.steps or self.family.least_squares):
                effects = here.effects[span] + step.effects[span]
                ridges[k] = estimated_ridge(
                    effects, self._information(here, k), ridges[k], step.freedoms[k], dispersion
                )
            if each.shrunk:
                changed |= abs(np.log(ridges[k] / here.ridges[k])) > (GIVEN_CHANGE if each.sd else ESTIMATED_CHANGE)
        self.updates += changed
        return ridges if changed and self.updates <= MOST_UPDATES else here.ridges
