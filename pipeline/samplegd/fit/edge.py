"""Newton steps that keep every mean within its family's range.

Under the identity link a count's mean must not be negative, and under the log link a probability must not pass 1. The
optimum may lie on that edge. A pass reports the rows that a step has taken beyond it, and they constrain later steps.
"""

from dataclasses import dataclass

import numpy as np

from samplegd.glm.block import Block
from samplegd.glm.curvature import Curvature
from samplegd.glm.problem import Point, Problem

KEPT = 1e-3  # the share of its gap to the edge that a row keeps in one step
NEAREST = 1e-10  # as a share of the average linear predictor: the gap that no step closes


@dataclass(frozen=True)
class Edge:
    """The constraints `rows @ v + offsets > 0`."""

    rows: np.ndarray
    offsets: np.ndarray
    nearest: float

    @classmethod
    def empty(cls, problem: Problem) -> Edge:
        return cls(np.zeros((0, len(problem.start))), np.zeros(0), NEAREST * abs(problem.null_eta[0]))

    def __len__(self) -> int:
        return len(self.offsets)

    def with_rows(self, problem: Problem, block: Block) -> Edge:
        """Return the constraints, with one more for each new row of `block`."""
        offsets = np.zeros(len(block)) if block.offset is None else block.offset
        new = problem.family.edge * np.c_[block.dot(problem.space.matrix.toarray()).T, offsets]
        known = np.c_[self.rows, self.offsets]
        both = np.unique(np.vstack([known, new]), axis=0)
        return Edge(both[:, :-1], both[:, -1], self.nearest)

    def step(self, point: Point, curvature: Curvature) -> tuple[np.ndarray, bool]:
        """Return the Newton step under the constraints, and whether any of them binds.

        In whitened coordinates this is the nearest feasible point to the free step, which Lawson and Hanson's least
        distance programming finds by non-negative least squares.
        """
        free = curvature.step(point)
        gaps = self.rows @ point.v + self.offsets
        needs = np.maximum(KEPT * gaps, np.minimum(gaps, self.nearest)) - gaps - self.rows @ free
        if needs.max(initial=0) <= 0:
            return free, False
        from scipy.optimize import nnls  # slow to import, and seldom needed

        normals = curvature.factor.whiten(self.rows.T)
        lengths = np.linalg.norm(normals, axis=0)
        size = (needs / lengths).max()
        system, last = np.vstack([normals, needs / size]) / lengths, np.eye(len(free) + 1)[-1]
        residual = system @ nnls(system, last, maxiter=30 * len(self) + 100)[0] - last
        return free + curvature.factor.unwhiten(-size * residual[:-1] / residual[-1]), True
