"""The families and links. A new family is a row of `DISTRIBUTIONS`, and its formula in `losses`."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from samplegd.errors import InputError
from samplegd.glm import losses
from samplegd.glm.scratch import scratch
from samplegd.options import FamilyOptions

Curve = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    """A link function, its inverse, and its number in the compiled losses."""

    eta: Curve
    mean: Curve
    code: int


CURVES = {
    "identity": Link(np.positive, np.positive, losses.IDENTITY),
    "log": Link(np.log, np.exp, losses.LOG),
    "logit": Link(special.logit, special.expit, losses.LOGIT),
    "probit": Link(special.ndtri, special.ndtr, losses.PROBIT),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)), lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700))), losses.CLOGLOG
    ),
    "inverse": Link(np.reciprocal, np.reciprocal, losses.INVERSE),
}


class Distribution(NamedTuple):
    """What a family's name stands for."""

    kind: int  # its formula in the compiled losses
    shape: float  # the variance power, or the negative binomial's theta
    links: tuple[str, ...]  # the first is the default
    canonical: str | None
    fixed_dispersion: bool


POSITIVE_LINKS = ("log", "identity", "inverse")
DISTRIBUTIONS = {
    "gaussian": Distribution(losses.POWER, 0, ("identity", "log", "inverse"), "identity", False),
    "binomial": Distribution(losses.BINOMIAL, 0, ("logit", "probit", "cloglog", "log"), "logit", True),
    "poisson": Distribution(losses.POWER, 1, POSITIVE_LINKS, "log", True),
    "gamma": Distribution(losses.POWER, 2, POSITIVE_LINKS, "inverse", False),
    "inverse_gaussian": Distribution(losses.POWER, 3, POSITIVE_LINKS, None, False),
    "tweedie": Distribution(losses.POWER, 1.5, POSITIVE_LINKS, None, False),
    "negative_binomial": Distribution(losses.NEGATIVE_BINOMIAL, 1, POSITIVE_LINKS, None, True),
    "multinomial": Distribution(losses.MULTINOMIAL, 0, ("logit",), "logit", True),
}


class Terms(NamedTuple):
    """What a block's rows add to the objective, weighted. The arrays are (outputs, n), in scratch memory.

    For a multinomial, both curvatures hold the weight times each class's probability. `by_pair` expands that.
    """

    loss: float
    pearson: float
    slope: np.ndarray
    curvature: np.ndarray
    expected: np.ndarray  # the curvature's mean under the model
    residuals: np.ndarray | None = None  # each row's part of `pearson`

    def kept(self) -> Terms:
        """Return a copy that later calls do not overwrite."""
        curvature = self.curvature.copy()
        expected = curvature if self.expected is self.curvature else self.expected.copy()
        residuals = None if self.residuals is None else self.residuals.copy()
        return Terms(self.loss, self.pearson, self.slope.copy(), curvature, expected, residuals)

    @property
    def size(self) -> np.ndarray:
        """The larger of the two curvatures, in absolute value."""
        return self.expected if self.expected is self.curvature else np.maximum(np.abs(self.curvature), self.expected)


def bent(curvature: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return the first-order change in each row's slope, when its linear predictors change by `moves`."""
    if len(moves) > 1:  # classes that move together change nothing
        moves = moves - np.einsum("kn,kn->n", moves, curvature) / curvature.sum(axis=0)
    return curvature * moves


def by_pair(values: np.ndarray, divisor: np.ndarray | float) -> Iterator[np.ndarray]:
    """Yield `values[a] * values[b] / divisor` for each two classes, one at a time: 100 classes make 4,950 pairs."""
    scaled = values / divisor
    return (values[a] * scaled[b] for a, b in combinations(range(len(values)), 2))


@dataclass(frozen=True)
class Family:
    """A distribution and a link. It sees the target and the linear predictor `eta`, and never the features."""

    name: str
    link: str
    shape: float
    outputs: int = 1  # linear predictors for each row: one for each class of a multinomial
    rates: bool = False  # a binomial target holds shares of successes, not labels

    @classmethod
    def of(cls, name: str, options: FamilyOptions, classes: int = 0) -> Family:
        """Return the family that the options ask for, of a target that has this many `classes`, or none."""
        known = DISTRIBUTIONS[name]
        link = options.link or known.links[0]
        if link not in known.links:
            raise InputError(f"--link {link} does not go with the {name} family. Use {' or '.join(known.links)}.")
        shape = options.power or options.theta or known.shape
        return cls(
            name, link, float(shape), classes if name == "multinomial" else 1, name == "binomial" and not classes
        )

    @property
    def kind(self) -> int:
        return losses.BINOMIAL_RATE if self.rates else DISTRIBUTIONS[self.name].kind

    @property
    def codes(self) -> tuple[int, int, float]:
        """The family as the compiled losses take it."""
        return self.kind, CURVES[self.link].code, self.shape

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
        return self.kind in (losses.BINOMIAL, losses.MULTINOMIAL)

    @property
    def has_zeros(self) -> bool:
        """Whether the target is 0 or more, with real probability at 0."""
        return self.kind == losses.NEGATIVE_BINOMIAL or (self.kind == losses.POWER and 1 <= self.shape < 2)

    def outside(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        """Return which targets the family cannot have, and what it needs."""
        if self.rates:
            return (y < 0) | (y > 1), "a share from 0 to 1 (or be named in --categorical)"
        if self.has_zeros:
            return y < 0, "0 or more"
        return (y <= 0, "above 0") if self.shape >= 2 else (np.zeros(len(y), bool), "")

    def limits(self, y: np.ndarray) -> np.ndarray:
        """Return the infinity at which each linear predictor could rest with its row separated, or else 0."""
        if self.outputs > 1:
            return np.where(np.arange(self.outputs)[:, None] == y, 0, -np.inf)
        low = np.inf if self.link == "inverse" else 0 if self.link == "identity" else -np.inf
        if self.name == "binomial":
            return np.where(y == 0, low, np.where((y == 1) & (self.link != "log"), np.inf, 0))[None]
        vanishing = (y == 0) & self.has_zeros | (self.name == "gaussian" and self.link == "log")
        return np.where(vanishing, low, 0.0)[None]

    @property
    def separable(self) -> bool:
        """Whether any row can be separated."""
        return bool(self.limits(np.zeros(1)).any())

    @property
    def edge(self) -> int:
        """The sign that `eta` must have, if some rows can reach eta = 0 at a finite loss; and otherwise 0."""
        if self.name == "binomial":
            return -(self.link == "log")
        return int(self.link == "identity" if self.has_zeros else self.link == "inverse" and self.shape > 2)

    def may_reach_edge(self, y: np.ndarray) -> np.ndarray:
        """Return the rows whose own loss does not keep them from the `edge`."""
        return y == 1 if self.name == "binomial" else y == 0 if self.has_zeros else np.ones(len(y), bool)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.softmax(eta, axis=0) if self.outputs > 1 else CURVES[self.link].mean(eta)

    def terms(self, y: np.ndarray, eta: np.ndarray, weight: np.ndarray) -> Terms:
        k, n = eta.shape
        if k > 1:
            loss, (slope, shares) = scratch("loss", (n,)), scratch("slope", (2, k, n))
            losses.multinomial_terms(y, eta, weight, loss, slope, shares)
            return Terms(float(loss.sum()), 0.0, slope, shares, shares)
        if self.least_squares:  # it needs no compiled loop, so a first run is spared the wait for one
            slope = (gaps := eta - y) * weight
            squares = float(slope[0] @ gaps[0])
            return Terms(squares / 2, squares, slope, weight[None], weight[None])
        out = scratch("slope", (5, n))
        losses.scalar_terms(*self.codes, y, eta[0], weight, out)
        return Terms(float(out[0].sum()), float(out[4].sum()), out[1:2], out[2:3], out[3:4], out[4:5])

    def pearson_slope(self, eta: np.ndarray, terms: Terms) -> np.ndarray:
        """Return the derivative in `eta` of each row's squared Pearson residual, for a variance of `mean ** shape`."""
        assert terms.residuals is not None
        growth = 1 if self.link == "log" else (1 if self.link == "identity" else -1) / eta  # of the mean's log
        return 2 * terms.slope - self.shape * growth * terms.residuals

    def gram_weights(self, curvature: np.ndarray, weights: np.ndarray) -> Iterable[np.ndarray]:
        """Return the rows' weights in each block of a Hessian: one block, or one for each pair of classes."""
        return by_pair(curvature, weights) if self.outputs > 1 else curvature

    def unit_curvature(self, eta: np.ndarray) -> np.ndarray:
        """Return the expected curvature of one row of weight 1 at `eta`; for a multinomial, by pair of classes."""
        expected = self.terms(np.ones(1), eta[:, None].copy(), np.ones(1)).expected
        return np.concatenate(list(by_pair(expected, 1) if self.outputs > 1 else expected))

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
        if self.rates:
            trials = np.ones(len(y)) if weight is None else weight
            won, lost = trials * y, trials * (1 - y)
            ways = special.gammaln(trials + 1) - special.gammaln(won + 1) - special.gammaln(lost + 1)
            return float((ways + special.xlogy(won, y) + special.xlogy(lost, 1 - y)).sum())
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
