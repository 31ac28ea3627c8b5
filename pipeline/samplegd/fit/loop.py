"""The one loop that fits: read the data at a point, ask how far the optimum may be, and go where most is gained.

Each read gives the exact loss, gradient and Hessian. The next point is the minimum of the stand-in where there
is a sample, and otherwise Newton's. Least squares reads nothing, since the survey's cross-products are its whole loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from samplegd.design.basis import Basis
from samplegd.fit.coordinates import MOST_INFLATION, Coordinates, NullSpace, with_columns
from samplegd.fit.edge import Edge
from samplegd.fit.parametrisation import Parametrisation
from samplegd.fit.separation import Separation
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.problem import Point, Problem
from samplegd.scan.dataset import Dataset, View
from samplegd.scan.derivatives import DerivativeRequest
from samplegd.solvers.driver import Status, completely_separated
from samplegd.solvers.objective import Measure, Objective
from samplegd.solvers.rules import is_lower

MOST_PASSES, MOST_FREE_READS = 60, 400
CUTS = 12  # of a step, each to a quarter
REFINEMENTS = 4  # of the coordinates at one point
FAR = 0.3  # on the link scale: a step within the tolerance that may move a row this far has found fading rows
STRIDE, LEAP = 6, 30  # Newton steps; each takes a factor e from a fading row's curvature


@dataclass(frozen=True)
class Position:
    """The full data's sums at one point, and all that they were gathered under."""

    point: Point
    coordinates: Coordinates
    separation: Separation
    edge: Edge
    request: DerivativeRequest

    @classmethod
    def first(cls, model: Parametrisation, basis: Basis, point: Point, request: DerivativeRequest) -> Position:
        """Return the position at `point`, whose sums are over the survey's columns, without the separated levels."""
        problem = model.problem
        request = replace(request, hessian=True, edge=bool(problem.family.edge) and not problem.penalty.l1.any())
        return cls(point, Coordinates.of(model, basis), Separation.of_levels(model), Edge.empty(problem), request)

    @property
    def problem(self) -> Problem:
        return self.coordinates.problem

    @property
    def views(self) -> tuple[View, ...]:
        """What was done to each block."""
        return self.separation, partial(with_columns, self.coordinates.added)

    def requesting(self, **changes: Any) -> Position:
        """Return the same position, as a pattern for reads with another request."""
        return replace(self, request=replace(self.request, **changes))

    @property
    def square(self) -> np.ndarray:
        """A working Hessian that has no negative curvature."""
        return self.point.sums.squares["hessian"] if self.request.convex else self.point.sums.information

    @cached_property
    def _plain(self) -> Curvature:
        return Curvature.at(self.problem, self.point)

    @cached_property
    def doubtful(self) -> bool:
        """Whether the Hessian may be singular or spoilt by rounding. Those of least squares have been checked."""
        if self.problem.family.least_squares:
            return False
        first = self.problem.null_curvature.sum() * np.diagonal(self.problem.gram)
        faded = (np.einsum("kii->ki", self.square) < first / MOST_INFLATION / len(self.square)).any()
        return bool(faded or self._plain.factor.inflation() > MOST_INFLATION or len(self.coordinates.replaced))

    @cached_property
    def null(self) -> NullSpace:
        """The directions that the rows leave undetermined. Under a penalty there are none."""
        if self.doubtful and not self.problem.penalised:
            return self.coordinates.null_space(self.square)
        return NullSpace.empty(len(self.point.v))

    @cached_property
    def pins(self) -> np.ndarray:
        """What is added to the Hessian's diagonal to hold the undetermined parameters where they are."""
        pins, problem, own = np.zeros(len(self.point.v)), self.problem, self.null.own
        if len(own):
            pins[own] = np.diagonal(problem.space.square(self.square + problem.null_square))[own] * problem.scale
        return pins

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature.at(self.problem, self.point, self.pins) if len(self.null) else self._plain

    @cached_property
    def _constrained(self) -> tuple[np.ndarray, bool]:
        return self.edge.step(self.point, self.curvature)

    @property
    def step(self) -> np.ndarray:
        """Newton's step."""
        return self._constrained[0]

    @property
    def on_edge(self) -> bool:
        return self._constrained[1]

    @cached_property
    def distance(self) -> float:
        """The length of Newton's step in standard errors. On the edge it also counts what the edge holds back."""
        squared = -self.point.gradient @ self.step if self.on_edge else self.curvature.norm(self.step) ** 2
        return float(np.sqrt(abs(squared) / self.point.dispersion))

    @cached_property
    def reach(self) -> float:
        """For a family whose rows can fade, a bound on how far Newton's step moves any row; otherwise the distance."""
        if not self.problem.family.separable or self.on_edge:
            return self.distance
        move = self.problem.space.theta(self.step)
        return float(np.sqrt(np.abs(np.vdot(move @ self.problem.gram, move)) * self.problem.scale))

    @cached_property
    def has_vanished(self) -> bool:
        """Whether some direction has lost nearly all its curvature, though no rows that have left account for it."""
        if not (self.doubtful and self.problem.family.separable):
            return False
        rest = self.square - self.problem.null_square / MOST_INFLATION
        return not self.null.exact or bool(Curvature.of(self.problem, rest, self.point.v, self.pins).factor.lift)

    @cached_property
    def float32_suffices(self) -> bool:
        return not self.doubtful and float32_suffices(self.problem, self.point, self.curvature, self.coordinates.dense)


@dataclass
class Reader:
    """Gathers the full data's sums, and counts how often."""

    data: Dataset
    exact: Measure | None = None  # stands in for the data, for least squares
    free: bool = False  # the rows are in memory, or not needed
    reads: int = 0

    @property
    def spent(self) -> bool:
        """Whether the fit has used all the reads that it may."""
        return self.reads >= (MOST_FREE_READS if self.free else MOST_PASSES)

    def at(self, v: np.ndarray, like: Position) -> Position:
        """Read at the parameters `v`, under the same coordinates, separation and request as `like`."""
        self.reads += 1
        problem, exact = like.problem, None if like.request.meat else self.exact
        measure = exact or Objective.over(problem, self.data.viewed(*like.views)).measure
        return replace(like, point=problem.point(v, measure(problem.space.theta(v), like.request)))

    def checked(self, here: Position) -> Position:
        """Return `here`, read again for as long as its Hessian proves to be spoilt by rounding."""
        if here.request.float32 and not here.float32_suffices:
            here = self.at(here.point.v, here.requesting(float32=False))
        for _ in range(REFINEMENTS):
            better = here.coordinates.refined(here.square) if here.doubtful else None
            if better is None:
                break
            here = self.at(here.point.v, replace(here, coordinates=better))
        return here


@dataclass(frozen=True)
class Ending:
    """Where the loop stopped."""

    position: Position
    status: Status
    distance: float
    measured: float | None  # the distance at the last full pass, if there was one
    steps: int = 0
    estimated: bool = False  # `distance` is a confidence limit, at a point that no pass has visited

    @classmethod
    def at(cls, here: Position, status: Status, steps: int = 0) -> Ending:
        return cls(here, status, here.distance, here.distance, steps)


@dataclass(frozen=True)
class Correction:
    """The sample's answer: the end of the fit, or a better guess at the optimum than Newton's, or neither."""

    final: Point | None = None
    left: float = np.inf  # an upper confidence limit for the distance of `final`
    minimum: np.ndarray | None = None


Corrector = Callable[[Position, float, bool, bool], Correction]
"""Runs `correction.correct` on the sample, wherever that is."""


@dataclass(frozen=True)
class Stopping:
    """When the loop may end.

    Standard errors need steady curvatures, so up to `extra_steps` follow, until a step's reach is `settled` or less.
    """

    tol: float  # the distance from the full data's optimum
    settled: float = np.inf
    extra_steps: int = 0
    corrector: Corrector | None = None  # may end the fit between passes
    verify: bool = False  # but not if it must end with a pass


def minimise(reader: Reader, here: Position, stop: Stopping) -> Ending:
    """Go from `here` to the full data's optimum.

    The sample is `trusted` to suggest the next point until a step fails at its first try. Near the optimum, rows that
    are being predicted with certainty (*fading* rows) leave the fit, or else the next step leaps past their pull.
    """
    tol, corrector, verify = stop.tol, stop.corrector, stop.verify
    steps, extra, trusted, examined, last_reach, leapt = 0, 0, True, -1, np.inf, False
    while True:
        here = reader.checked(here)
        if completely_separated(here.problem, here.point):
            return Ending.at(here, "separated", steps)
        near, unexplained = here.distance <= tol, here.has_vanished and examined != len(here.null)
        # Fading rows keep Newton's steps from getting shorter, and each step gains only a factor e on them.
        separable = here.problem.family.separable
        creeping = separable and tol < here.distance < 1 and here.reach > max(0.8 * last_reach, FAR)
        guesses = [here.point.v + STRIDE * here.step] if creeping else []
        if corrector and not (len(here.edge) or creeping):
            answer = corrector(here, tol, trusted and not near, here.request.meat or (verify and near))
            if answer.final and not unexplained and verify and near:
                return Ending.at(here, "converged", steps)
            if answer.final and not (unexplained or verify):
                final = replace(here, point=answer.final)
                return Ending(final, "converged", answer.left, here.distance, steps + 1, estimated=True)
            guesses = [] if answer.minimum is None else [answer.minimum]
        if near and separable and (here.reach > FAR or unexplained) and not reader.spent:
            rest, examined = _without_fading(reader, here), len(here.null)
            if rest is not None and rest.distance > 2 * tol and leapt:
                moving = _without_fading(reader, here, vanished=False)
                rest = moving if moving is not None and moving.distance <= 2 * tol else rest
            if rest is not None and rest.distance <= 2 * tol and not here.problem.penalised:
                here = rest
                continue
            if rest is not None and here.reach > FAR:
                near, guesses, leapt, examined = False, [_leap(here, rest)], True, -1
        if near and (here.reach <= stop.settled or extra >= stop.extra_steps):
            return Ending.at(here, "converged", steps)
        there, first_try = _advance(reader, here, guesses, tol)
        if there is None:
            return Ending.at(here, "converged" if near else "stalled", steps)
        last_reach = np.inf if creeping else here.reach
        here, steps, extra, trusted = there, steps + 1, extra + near, trusted and first_try


def _advance(reader: Reader, here: Position, guesses: list[np.ndarray], tol: float) -> tuple[Position | None, bool]:
    """Return the first point that lowers the loss, and whether it was the first that was tried.

    After the `guesses` comes Newton's step, and then ever shorter ones. A step beyond the edge is constrained anew.
    """
    ceiling = here.point.loss + (here.distance <= tol) * tol**2 * here.point.dispersion
    float32, cuts, tries = not reader.free and here.distance > tol and here.float32_suffices, 0, 0
    while cuts < CUTS and not reader.spent:
        guessed, tries = bool(guesses), tries + 1
        v = guesses.pop() if guessed else here.point.v + here.step / 4**cuts
        there = reader.at(v, here.requesting(float32=float32))
        if is_lower(here.problem, here.point, there.point, ceiling):
            return there, tries == 1
        beyond = there.point.sums.beyond
        edge = here.edge if beyond is None else here.edge.with_rows(here.problem, beyond)
        if len(edge) == len(here.edge):
            cuts += not guessed
        elif here.request.convex:
            here = replace(here, edge=edge)
        else:  # near the edge, a row's loss can bend the wrong way without limit
            convex = replace(here, edge=edge).requesting(convex=True, float32=False)
            here = reader.checked(reader.at(here.point.v, convex))
    return None, False


def _without_fading(reader: Reader, here: Position, vanished: bool = True) -> Position | None:
    """Read at the same point without the rows that Newton's step is making certain. None if there are none.

    Such rows can hold nearly all the curvature of some direction, and make the distance look tiny. Rows that have
    `vanished` already go too, unless one of them may be an outlier that holds a coefficient in balance.
    """
    space, v = here.coordinates.model.problem.space, here.point.v
    separation = here.separation.and_fading(space.theta(v), space.theta(v + here.step))
    separation = separation if vanished else replace(separation, least_curvature=np.finfo(float).tiny)
    rest = reader.at(v, replace(here, separation=separation).requesting(float32=False))
    return reader.checked(rest) if rest.point.sums.separated > here.point.sums.separated else None


def _leap(here: Position, rest: Position) -> np.ndarray:
    """Return a point many Newton steps on, where the fading rows no longer hide what the `rest` want.

    Their pull falls by e with each step. If the rest resist, go halfway to where the two would balance.
    """
    own = here.point.gradient - rest.point.gradient
    step = -here.curvature.solve(own)
    pull, resistance = -own @ step, rest.point.gradient @ step
    length = np.clip(np.log(pull / resistance) / 2, 1, LEAP) if min(pull, resistance) > 0 else LEAP
    return here.point.v + here.step + (length - 1) * step
