"""Penalties on the parameters. A new one is a class with the members of `Penalty`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Penalty(Protocol):
    """A sum over the parameters of `l1 |v|` and a smooth convex function of `v`, in the units of the summed loss."""

    @property
    def l1(self) -> np.ndarray: ...

    def smooth(self, v: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the smooth part's value, its gradient, and the diagonal that is its Hessian."""


@dataclass(frozen=True)
class ElasticNet:
    """`l1 |v| + l2 v² / 2`. With zeros for both, it is no penalty."""

    l1: np.ndarray
    l2: np.ndarray

    @classmethod
    def none(cls, parameters: int) -> ElasticNet:
        return cls(np.zeros(parameters), np.zeros(parameters))

    def smooth(self, v: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return float((self.l2 * v) @ v / 2), self.l2 * v, self.l2

    def times(self, strength: float) -> ElasticNet:
        return ElasticNet(strength * self.l1, strength * self.l2)


@dataclass(frozen=True)
class OneEvent:
    """`strength (exp(d) - d)` with `d = v - centre`: one event's worth of belief that a log rate is at `centre`.

    It is a Gamma(1, 1) prior on the relative rate. Rows with no event, which expect E at the centre, end up expecting
    E / (1 + E).
    """

    centre: np.ndarray
    strength: float

    @property
    def l1(self) -> np.ndarray:
        return np.zeros(len(self.centre))

    def smooth(self, v: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        rate = np.exp(v - self.centre)
        return self.strength * float((rate - v + self.centre).sum()), self.strength * (rate - 1), self.strength * rate
