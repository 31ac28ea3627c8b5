"""Rows with a model's predictions: what the statistics that judge a model are gathered from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from samplegd.data.source import Chunk
from samplegd.glm import losses
from samplegd.glm.families import Family
from samplegd.glm.scratch import scratch

ROWS, VOLUME, OUTCOMES = range(3)  # the places in `Predicted.amounts`, where the outcomes and the means follow


@dataclass(frozen=True)
class Predicted:
    """Some rows' targets and weights, and one model's linear predictor."""

    family: Family
    y: np.ndarray
    weight: np.ndarray
    rate: np.ndarray  # (outputs, n): the linear predictor at an exposure of 1
    exposure: np.ndarray | None
    offset: np.ndarray | None  # with the log of the exposure

    @cached_property
    def eta(self) -> np.ndarray:
        return self.rate if self.exposure is None else self.rate + np.log(self.exposure)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.family.mean(self.eta)

    @cached_property
    def deviance(self) -> np.ndarray:
        return deviances(self.family, self.y, self.eta)

    @property
    def per_exposure(self) -> bool:
        """Whether rows are ranked and counted by their exposure. A probability is not proportional to it."""
        return self.exposure is not None and not self.family.classifies and self.family.link == "log"

    @cached_property
    def amounts(self) -> np.ndarray:
        """Rows of ones, of the weight times the exposure, and of the weighted outcome and mean of each output."""
        k = self.family.outputs
        out = np.empty((OUTCOMES + 2 * k, len(self.y)))
        out[ROWS], out[VOLUME] = 1, self.weight * self.exposure if self.per_exposure else self.weight
        np.multiply(self.y == np.arange(k)[:, None] if k > 1 else self.y, self.weight, out[OUTCOMES : OUTCOMES + k])
        np.multiply(self.mean, self.weight, out[OUTCOMES + k :])
        return out

    def constant(self, centre: np.ndarray) -> Predicted:
        """Return the rows as predicted by an intercept of `centre` and their offsets."""
        eta = centre[:, None] + (np.zeros(len(self.y)) if self.offset is None else self.offset)
        return replace(self, rate=eta, exposure=None)


@dataclass(frozen=True)
class Scored:
    """A chunk, with each model's predictions for it and those of a constant."""

    chunk: Chunk
    models: Sequence[Predicted]
    constant: Predicted


def deviances(family: Family, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return each row's unit deviance."""
    if family.outputs > 1:
        gaps = eta - eta.max(axis=0)
        return 2 * (np.log(np.exp(gaps).sum(axis=0)) - np.take_along_axis(gaps, y.astype(np.intp)[None], 0)[0])
    if family.least_squares:
        return (y - eta[0]) ** 2
    out = scratch("slope", (5, len(y)))
    losses.scalar_terms(*family.codes, y, eta[0], np.full(len(y), 2.0), out)
    return out[0].copy()
