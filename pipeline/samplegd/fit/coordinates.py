"""Keep the Hessian accurate, and find the directions that the rows leave undetermined.

The survey conditions the columns for all the rows. A Hessian weighs the rows by their curvature, and columns can nearly
cancel on the rows that have any: beside a code for "never" whose rows are all certain, say. What such a column adds to
the others is then computed row by row, as one more dense column. The parameters keep their meaning.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from samplegd.design.basis import Basis
from samplegd.fit.parametrisation import ALIASED, Parametrisation
from samplegd.glm.block import Block
from samplegd.glm.linalg import ROUNDING, gram_schmidt, inverse_rows, replacing, residual_rows, skipping_cholesky
from samplegd.glm.problem import Problem, Space
from samplegd.glm.sums import output_diagonals

MOST_INFLATION = 1e8  # of a Hessian's rounding errors, which leaves it about seven digits


@dataclass(frozen=True)
class NullSpace:
    """The directions in which the parameters can move without changing any row that has curvature."""

    own: np.ndarray  # for each direction, the parameter that it moves by 1, and that no other direction moves
    directions: np.ndarray  # (directions, parameters)
    involved: np.ndarray  # the entries of `directions` that are more than rounding error
    exact: bool = True  # False if some direction has curvature after all, too little to survive rounding

    def __len__(self) -> int:
        return len(self.own)

    @classmethod
    def empty(cls, parameters: int) -> NullSpace:
        return cls(np.zeros(0, np.intp), np.zeros((0, parameters)), np.zeros((0, parameters), bool))


@dataclass(frozen=True)
class Coordinates:
    """The working columns, and one more for each of the model's directions that is `replaced`."""

    model: Parametrisation
    basis: Basis
    replaced: np.ndarray
    rows: np.ndarray  # (replaced, directions): each new column as a combination of the model's directions

    @classmethod
    def of(cls, model: Parametrisation, basis: Basis) -> Coordinates:
        return cls(model, basis, np.zeros(0, np.intp), np.zeros((0, model.directions.shape[1])))

    @property
    def dense(self) -> int:
        return self.basis.dense + len(self.replaced)

    @cached_property
    def added(self) -> np.ndarray:
        """The working coefficients of the new columns."""
        return np.ascontiguousarray((self.model.directions @ self.rows.T).T)

    @property
    def original(self) -> np.ndarray:
        """Where the survey's working columns are among these."""
        return np.r_[: self.basis.dense, self.dense : self.added.shape[1] + len(self.added)]

    @cached_property
    def directions(self) -> sparse.csc_array:
        """The model's directions over these columns, with each replaced one being its new column."""
        width, count = self.model.directions.shape
        columns = sparse.eye_array(width + len(self.added), format="csc")
        old, new = columns[:, self.original] @ self.model.directions, columns[:, self.basis.dense : self.dense]
        places = np.arange(count)
        places[self.replaced] = count + np.arange(len(self.replaced))
        return sparse.csc_array(sparse.hstack([old, new]))[:, places]

    @cached_property
    def problem(self) -> Problem:
        """The model's problem, over blocks that have the new columns."""
        model, problem, d = self.model, self.model.problem, self.basis.dense
        if not len(self.replaced):
            return problem
        back = replacing(self.replaced, inverse_rows(self.replaced, self.rows))
        space = Space.of(self.directions @ back.T @ model.mixing, model.free, problem.start)
        identity = sparse.eye_array(len(problem.gram), format="csr")
        widen = sparse.vstack([identity[:d], sparse.csr_array(self.added), identity[d:]], format="csr")
        return replace(problem, space=space, gram=widen @ (widen @ problem.gram).T)

    def refined(self, square: np.ndarray) -> Coordinates | None:
        """Return better coordinates, if rounding has spoilt the working Hessian `square` in these."""
        whole, directions = square.sum(axis=0), self.directions
        gram, floor = directions.T @ (directions.T @ whole).T, whole[0, 0] * self._noise(whole) ** 2
        rows, magnification = gram_schmidt(gram, floor, np.arange(len(gram)))
        # Sums of levels are exact enough that one which vanishes is truly nothing.
        has_numbers = abs(directions[1 : self.dense]).sum(axis=0) > 0
        magnification[np.isinf(magnification) & ~has_numbers] = 0
        if magnification.max() <= MOST_INFLATION:
            return None
        columns = np.flatnonzero(magnification > np.sqrt(MOST_INFLATION))
        replaced = np.union1d(self.replaced, columns)
        combined = replacing(columns, rows[columns]) @ replacing(self.replaced, self.rows)
        return replace(self, replaced=replaced, rows=combined[replaced].toarray())

    def null_space(self, square: np.ndarray) -> NullSpace:
        """Return the null space of the working Hessian `square`, for a model without a penalty."""
        model, start = self.model, self.problem.start
        totals = output_diagonals(square, len(model.free))[:, :1]
        floor = (totals * self._noise(square.sum(axis=0)) ** 2)[model.free]
        hessian = Space.of(self.directions, model.free, start).square(square)
        lower = skipping_cholesky(hessian, ALIASED, floor)
        own = np.flatnonzero(np.diagonal(lower) == 0)
        directions = residual_rows(lower, own)
        dead = np.diagonal(hessian)[own] <= floor[own]
        directions[dead] = np.eye(len(start))[own[dead]]
        free = np.flatnonzero(model.free)
        to_model = Space.of(replacing(self.replaced, self.rows).T, model.free, start).matrix[:, free]
        conditioned, directions = directions, directions @ to_model
        sizes = np.sqrt(np.abs(np.diagonal(model.problem.space.square(square[:, self.original][:, :, self.original]))))
        involved = np.abs(directions) * sizes > 1e-7 * sizes[own, None]
        involved[np.arange(len(own)), own] = True
        numbers = np.tile(abs(model.directions[1 : self.basis.dense]).sum(axis=0) > 0, len(model.free))[free]
        doubtful = conditioned[(involved & numbers).any(axis=1)]  # levels move their rows by 1, and cannot be swamped
        exact = len(model.free) == 1 or self._null_for_each_pair(square, doubtful, np.diagonal(hessian))
        return NullSpace(own, directions, involved, exact)

    def _null_for_each_pair(self, square: np.ndarray, directions: np.ndarray, sizes: np.ndarray) -> bool:
        """Whether these directions are null in each pair of classes' own Hessian. One pair can swamp all the others."""
        moves = np.zeros((len(directions), *self.model.free.shape))
        large = directions**2 * sizes > 1e-12 * (directions**2 * sizes).max(axis=1, keepdims=True, initial=0)
        moves[:, self.model.free] = np.where(large, directions, 0)
        for (a, b), pair in zip(combinations(range(moves.shape[1]), 2), square, strict=True):
            gaps, gram = moves[:, a] - moves[:, b], self.directions.T @ (self.directions.T @ pair).T
            gaps *= np.abs(gaps) > 1e-6 * np.abs(moves[:, a])
            floor = pair[0, 0] * (np.abs(gaps) @ self._noise(pair)) ** 2
            if ((gaps @ gram * gaps).sum(axis=1) > 1e-6 * gaps**2 @ np.diagonal(gram) + floor).any():
                return False
        return True

    def _noise(self, gram: np.ndarray) -> np.ndarray:
        """Return the rounding error in each direction's values, over the rows that make up `gram`."""
        own = gram[np.ix_(self.original, self.original)]
        noise, sizes = self.basis.noise(own), np.sqrt(np.abs(np.diagonal(own)) / (own[0, 0] or 1))
        added = np.abs(self.added) @ (noise + ROUNDING * sizes)
        return abs(self.directions).T @ np.insert(noise, self.basis.dense, added)


def with_columns(added: np.ndarray, block: Block) -> Block:
    """Return `block` with the new columns of some `Coordinates`."""
    return block.with_columns(block.dot(added)) if len(added) else block
