"""The families and links. A new family is a row of `DISTRIBUTIONS`, and its formula in `losses`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from samplegd.errors import InputError
from samplegd.glm import losses
from samplegd.glm.scratch import scratch
from samplegd.options import LINKS, Options

KINDS = ("power", "binomial", "negative_binomial", "multinomial")
Curve = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    eta: Curve
    mean: Curve


CURVES = {
    "identity": Link(np.positive, np.positive),
    "log": Link(np.log, np.exp),
    "logit": Link(special.logit, special.expit),
    "probit": Link(special.ndtri, special.ndtr),
    "cloglog": Link(lambda mu: np.log(-np.log1p(-mu)), lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700)))),
    "inverse": Link(np.reciprocal, np.reciprocal),
}


class Distribution(NamedTuple):
    kind: str
    shape: float  # the variance power, or the negative binomial's theta
    links: tuple[str, ...]  # the first is the default
    canonical: str | None
    fixed_dispersion: bool


POSITIVE_LINKS = ("log", "identity", "inverse")
DISTRIBUTIONS = {
    "gaussian": Distribution("power", 0, ("identity", "log", "inverse"), "identity", False),
    "binomial": Distribution("binomial", 0, ("logit", "probit", "cloglog", "log"), "logit", True),
    "poisson": Distribution("power", 1, POSITIVE_LINKS, "log", True),
    "gamma": Distribution("power", 2, POSITIVE_LINKS, "inverse", False),
    "inverse_gaussian": Distribution("power", 3, POSITIVE_LINKS, None, False),
    "tweedie": Distribution("power", 1.5, POSITIVE_LINKS, None, False),
    "negative_binomial": Distribution("negative_binomial", 1, POSITIVE_LINKS, None, True),
    "multinomial": Distribution("multinomial", 0, ("logit",), "logit", True),
}


class Terms(NamedTuple):
    """What a block's rows add to the objective, weighted. The arrays are scratch memory."""

    loss: float
    pearson: float
    slope: np.ndarray  # (outputs, n)
    curvature: np.ndarray  # (1, n), or for the multinomial one row for each pair of classes
    expected: np.ndarray  # the curvature's mean under the model


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    shape: float
    outputs: int = 1  # linear predictors for each row: one for each class of a multinomial

    @classmethod
    def of(cls, name: str, options: Options, classes: int = 0) -> "Family":
        known = DISTRIBUTIONS[name]
        link = options.link or known.links[0]
        if link not in known.links:
            raise InputError(f"--link {link} does not go with the {name} family. Use {' or '.join(known.links)}.")
        if name == "multinomial" and (options.offset or options.exposure):
            raise InputError("--offset and --exposure do not go with the multinomial family: it has no single link.")
        shape = options.power or options.theta or known.shape
        return cls(name, link, float(shape), classes if name == "multinomial" else 1)

    @property
    def kind(self) -> str:
        return DISTRIBUTIONS[self.name].kind

    @property
    def codes(self) -> tuple[int, int, float]:
        """The family as the compiled losses take it."""
        return KINDS.index(self.kind), LINKS.index(self.link), self.shape

    @property
    def canonical(self) -> bool:
        return self.link == DISTRIBUTIONS[self.name].canonical

    @property
    def fixed_dispersion(self) -> bool:
        return DISTRIBUTIONS[self.name].fixed_dispersion

    @property
    def least_squares(self) -> bool:
        return self.name == "gaussian" and self.link == "identity"

    @property
    def classifies(self) -> bool:
        return self.kind in ("binomial", "multinomial")

    @property
    def has_zeros(self) -> bool:
        """Whether the target is 0 or more, with real probability at 0."""
        return self.kind == "negative_binomial" or (self.kind == "power" and 1 <= self.shape < 2)

    def outside(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        """The targets that the family cannot have, and what it needs."""
        if self.has_zeros:
            return y < 0, "0 or more"
        return (y <= 0, "above 0") if self.shape >= 2 else (np.zeros(len(y), bool), "")

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.softmax(eta, axis=0) if self.outputs > 1 else CURVES[self.link].mean(eta)

    def terms(self, y: np.ndarray, eta: np.ndarray, weight: np.ndarray) -> Terms:
        k, n = eta.shape
        if k > 1:
            slope, pairs = scratch("slope", (k, n)), scratch("pairs", (k * (k - 1) // 2, n))
            return Terms(losses.multinomial_terms(y, eta, weight, slope, pairs), 0.0, slope, pairs, pairs)
        if self.least_squares:  # it needs no compiled loop, so a first run is spared the wait for one
            slope = (gaps := eta - y) * weight
            squares = float(slope[0] @ gaps[0])
            return Terms(squares / 2, squares, slope, weight[None], weight[None])
        out = scratch("slope", (5, n))
        losses.scalar_terms(*self.codes, y, eta[0], weight, out)
        return Terms(float(out[0].sum()), float(out[4].sum()), out[1:2], out[2:3], out[3:4])

    def mistakes(self, y: np.ndarray, eta: np.ndarray) -> int:
        """The rows that `eta` does not put strictly in their class. With none, the classes are separable."""
        if self.outputs == 1:
            return len(y) - int(np.count_nonzero(eta[0] * (y - 0.5) > 0))
        own = np.take_along_axis(eta, y.astype(np.intp)[None], axis=0)
        return int(np.count_nonzero((eta >= own).sum(axis=0) > 1))

    def likelihood_constant(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        """The part of the log-likelihood that `log_likelihood` cannot get from the deviance. It adds over rows."""
        if self.name == "gaussian":
            return 0.0 if weight is None else float(np.log(weight).sum()) / 2
        if self.name in ("gamma", "inverse_gaussian"):
            each = -np.log(y) * (1 if self.name == "gamma" else 1.5)
        elif self.name in ("poisson", "negative_binomial"):
            whole = y.astype(np.intp)
            small = y.max(initial=0) < 1024 and (whole == y).all()  # then a table is quicker than log-gamma
            each = self._saturated(np.arange(whole.max(initial=0) + 1.0))[whole] if small else self._saturated(y)
        else:
            return 0.0
        return float(each.sum() if weight is None else each @ weight)

    def _saturated(self, y: np.ndarray) -> np.ndarray:
        each = special.xlogy(y, y) - special.gammaln(y + 1)
        if self.name == "poisson":
            return each - y
        t = self.shape
        return each + special.gammaln(y + t) - math.lgamma(t) + t * math.log(t) - (y + t) * np.log(y + t)

    def log_likelihood(self, deviance: float, constant: float, rows: int, weight: float) -> float | None:
        """As R's `glm` defines it, with the dispersion at deviance / rows. The Tweedie has no closed form."""
        if self.fixed_dispersion:
            return constant - deviance / 2
        if self.name == "tweedie" or deviance <= 0:
            return None
        if self.name == "gamma":
            a = weight / deviance
            return constant + weight * (a * math.log(a) - a - math.lgamma(a) - 0.5)
        count = rows if self.name == "gaussian" else weight
        return constant - count * (math.log(2 * math.pi * deviance / count) + 1) / 2
