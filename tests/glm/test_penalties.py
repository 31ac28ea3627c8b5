"""A penalty is one definition, which every solver then minimises."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import optimize

from fits import table
from samplegd.examples.gd_regressor import plain_least_squares
from samplegd.glm.penalties import ElasticNet, OneEvent
from samplegd.solvers.driver import descend
from samplegd.solvers.rules import Settings


@dataclass(frozen=True)
class PseudoHuber:
    """The example of docs/architecture.md."""

    l1: np.ndarray
    strength: float

    def smooth(self, v):
        root = np.hypot(1, v)
        return self.strength * root.sum(), self.strength * v / root, self.strength / root**3


PENALTIES = [ElasticNet(np.zeros(3), np.array([0, 50, 900])), OneEvent(np.ones(3), 40), PseudoHuber(np.zeros(3), 80)]


@pytest.mark.parametrize("solver", ["batch", "cg", "lbfgs", "newton"])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_solvers_reach_scipys_minimum(penalty, solver):
    frame = table(200, columns=2)
    x, y = ((frame - frame.mean()) / frame.std())[["x0", "x1"]].to_numpy(), frame.y.to_numpy()
    objective = plain_least_squares(x, y)
    objective = replace(objective, problem=replace(objective.problem, penalty=penalty))
    best = optimize.minimize(lambda v: ((v[0] + x @ v[1:] - y) ** 2).sum() / 2 + penalty.smooth(v)[0], np.zeros(3)).x
    assert descend(objective, Settings(solver, tol=1e-5)).point.v == pytest.approx(best, abs=1e-5)
