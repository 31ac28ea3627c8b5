"""Start a descent where an earlier one got to: the last run's optimum, or a killed run's last epoch."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.glm.objective import Objective, Point, Problem
from samplegd.options import STOCHASTIC
from samplegd.scan.moments import Moments
from samplegd.solvers.driver import Descent, Epoch, descend
from samplegd.solvers.rules import Settings
from samplegd.state.memo import Memo

MOST_RISE = 1.25  # the last model is a good start while its mean loss is within this multiple of what it was


@dataclass(frozen=True)
class Optimum:
    v: np.ndarray
    loss: float  # the mean over the rows that it was fitted on


def keep_optimum(memo: Memo, problem: Problem, moments: Moments, point: Point) -> None:
    """Least squares needs no start."""
    if not problem.family.least_squares:
        theta = problem.space.theta(point.v)
        memo.keep("optimum", memo.plan_id, (moments.keys, moments.classes, theta, point.loss / problem.rows))


def last_optimum(memo: Memo, problem: Problem, moments: Moments) -> Optimum | None:
    """The parameters that come nearest to the last model's predictions. New levels start with no effect."""
    last = memo.recall("optimum", memo.plan_id)
    if last is None or last[1] != moments.classes:
        return None
    keys, _, stored, loss = last
    dense, places = moments.dense, {key: moments.dense + i for i, key in enumerate(moments.keys)}
    theta = np.zeros((len(stored), moments.width))
    theta[:, :dense] = stored[:, :dense]
    for key, column in zip(keys, stored[:, dense:].T, strict=True):
        if key in places:
            theta[:, places[key]] = column
    return Optimum(problem.nearest(theta), loss)


def continued(memo: Memo, key: str, objective: Objective, settings: Settings, moments: Moments) -> Descent:
    """Descend from a killed run's last epoch, else from the last model where the start cannot change the answer."""
    problem, earlier = objective.problem, memo.recall("epochs", key, [Epoch]) or []
    to_optimum = not settings.epochs and settings.solver not in STOCHASTIC
    last = last_optimum(memo, problem, moments) if to_optimum and not earlier else None
    if last and objective.at(last.v).loss / problem.rows <= MOST_RISE * last.loss:
        descent = _checkpointed(memo, key, objective, settings, [], last.v)
        if descent.status == "converged":
            return descent
    return _checkpointed(memo, key, objective, settings, earlier, None)


def _checkpointed(
    memo: Memo, key: str, objective: Objective, settings: Settings, earlier: list[Epoch], start: np.ndarray | None
) -> Descent:
    """Each finished epoch is kept, and the history includes the `earlier` ones."""
    if settings.epochs:  # one is always left to run, which ends the descent as usual
        earlier = earlier[: settings.epochs - 1]
        settings = replace(settings, epochs=settings.epochs - len(earlier))
    finished = list(earlier)
    seconds, passes = (earlier[-1].seconds, earlier[-1].passes) if earlier else (0.0, 0.0)

    def keep(epoch: Epoch) -> None:
        finished.append(replace(epoch, seconds=epoch.seconds + seconds, passes=epoch.passes + passes))
        memo.keep("epochs", key, finished)

    descent = descend(objective, settings, earlier[-1].v if earlier else start, each_epoch=keep)
    memo.keep("epochs", key, [])
    return replace(descent, history=(descent.history[0], *finished))
