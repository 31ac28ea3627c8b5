"""The directions in which the features' parameters are free, once the effects have taken what they determine."""

from dataclasses import dataclass, replace

import numpy as np

from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.linalg import skipping_cholesky

ALIASED = 1e-9  # the share of a feature that the effects and the earlier features leave, below which it adds nothing


@dataclass(frozen=True)
class Directions:
    """Absorbed effects take the intercept's place, and that of any feature that they determine."""

    model: Parametrisation
    absorbs: bool
    matrix: np.ndarray  # (parameters, directions)
    unchecked: bool  # some of them may yet prove aliased
    aliased: tuple[int, ...] = ()  # features

    @classmethod
    def of(cls, model: Parametrisation, absorbs: bool) -> Directions:
        return cls(model, absorbs, np.eye(len(model.problem.start))[:, int(absorbs) :], absorbs and model.classical)

    @property
    def working(self) -> np.ndarray:
        """The directions as rows of working coefficients."""
        return (self.model.problem.space.matrix.T @ self.matrix).T

    @property
    def estimated(self) -> np.ndarray:
        """Which of the users' coefficients they estimate. Beside absorbed effects, the intercept is only their mean."""
        estimated = (self.model.to_user @ self.matrix).any(axis=1)
        estimated[[*self.aliased, *[0] * self.absorbs]] = False
        return estimated

    def without_aliased(self, hessian: np.ndarray, sizes: np.ndarray) -> tuple[Directions, np.ndarray]:
        """Return the directions that add something, and the matrix that makes them from these.

        `sizes` is the diagonal that the `hessian` had before the effects were eliminated. A working column may draw on
        earlier features, so each direction is mixed with the dropped ones until it leaves their coefficients at 0.
        """
        lacking = np.diagonal(hessian) <= ALIASED * sizes
        hessian = np.where(lacking | lacking[:, None], 0, hessian)
        dropped = np.diagonal(skipping_cholesky(hessian, ALIASED, ALIASED * sizes)) == 0 if len(sizes) else lacking
        features = self.model.directions.argmax(axis=0)[1:][dropped]
        users, change = self.model.to_user[features] @ self.matrix, np.eye(len(sizes))[:, ~dropped]
        change[dropped] = -np.linalg.solve(users[:, dropped], users[:, ~dropped])
        return replace(self, matrix=self.matrix @ change, unchecked=False, aliased=tuple(features.tolist())), change
