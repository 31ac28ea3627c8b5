"""Start a descent where an earlier one got to: the last run's optimum, or a killed run's last epoch."""

from dataclasses import replace

import numpy as np

from samplegd.glm.linalg import Factor
from samplegd.glm.objective import Objective, Problem
from samplegd.solvers.driver import Descent, Epoch, descend
from samplegd.solvers.rules import Settings
from samplegd.state.memo import Memo
from samplegd.summary.moments import Moments

TIE_BREAK = 1e-9  # among coefficients that predict alike, prefer the nearest to the stored ones


def keep_optimum(memo: Memo, problem: Problem, moments: Moments, v: np.ndarray) -> None:
    """Least squares needs no start. A separated level's coefficient stands for infinity, and is stored as 0."""
    if not problem.family.least_squares:
        theta = replace(problem.space, start=0 * problem.space.start).theta(v)
        memo.keep("optimum", memo.plan_id, (moments.keys, moments.classes, theta))


def last_optimum(memo: Memo, problem: Problem, moments: Moments) -> np.ndarray | None:
    """The parameters that come nearest to the last model's predictions. New levels start with no effect."""
    last = memo.recall("optimum", memo.plan_id)
    if last is None or last[1] != moments.classes:
        return None
    keys, _, stored = last
    dense, places = moments.dense, {key: moments.dense + i for i, key in enumerate(moments.keys)}
    theta = np.zeros((len(stored), moments.width))
    theta[:, :dense] = stored[:, :dense]
    for key, column in zip(keys, stored[:, dense:].T, strict=True):
        if key in places:
            theta[:, places[key]] = column
    basis = problem.space.basis
    products = basis.T @ (problem.gram + TIE_BREAK * np.diag(np.diagonal(problem.gram)))
    return Factor.of(basis.T @ products.T).solve(products @ theta.T).T[problem.space.free]


def resumable(memo: Memo, key: str, objective: Objective, settings: Settings, start: np.ndarray | None) -> Descent:
    """Descend, keeping each finished epoch. The history includes those of killed runs with the same `key`."""
    earlier: list[Epoch] = memo.recall("epochs", key, [Epoch]) or []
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
