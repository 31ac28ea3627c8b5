"""Each family's and link's formulas for one row, compiled. A loss sees the target and the linear predictor, never X.

The loss is half the unit deviance. A mean outside the family's range has infinite loss.
"""

import math

import numpy as np
from numba import njit

POWER, BINOMIAL, NEGATIVE_BINOMIAL, MULTINOMIAL = range(4)  # the order of `families.KINDS`
IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE = range(6)  # the order of `options.LINKS`
TINY = 1e-300

compiled = njit(cache=True, nogil=True, error_model="numpy")
inlined = njit(cache=True, nogil=True, error_model="numpy", inline="always")


@inlined
def _mean(link: int, eta: float) -> tuple[float, float, float, float]:
    """The mean, one minus it, and its first two derivatives."""
    if link == IDENTITY:
        return eta, 1 - eta, 1.0, 0.0
    if link == LOG:
        mu = math.exp(eta)
        return mu, 1 - mu, mu, mu
    if link == PROBIT:
        eta = min(max(eta, -36.0), 36.0)
        density = math.exp(-eta * eta / 2) / math.sqrt(2 * math.pi)
        return math.erfc(-eta / math.sqrt(2)) / 2, math.erfc(eta / math.sqrt(2)) / 2, density, -eta * density
    if link == CLOGLOG:
        rate = math.exp(min(max(eta, -600.0), 6.4))
        rest = math.exp(-rate)
        return -math.expm1(-rate), rest, rate * rest, rate * rest * (1 - rate)
    return 1 / eta, 1 - 1 / eta, -1 / eta**2, 2 / eta**3


@inlined
def _distribution(kind: int, shape: float, y: float, mu: float, rest: float) -> tuple[float, float, float]:
    """The loss, the variance function, and its derivative."""
    if kind == POWER and shape == 0:
        return (y - mu) ** 2 / 2, 1.0, 0.0
    if not mu > 0 or (kind == BINOMIAL and not rest > 0):
        return np.inf, 1.0, 0.0
    if kind == BINOMIAL:
        return -math.log(mu if y else rest), mu * rest, rest - mu
    if kind == NEGATIVE_BINOMIAL:
        loss = (y * math.log(y / mu) if y else 0.0) - (y + shape) * math.log1p((y - mu) / (mu + shape))
        return loss, mu + mu * mu / shape, 1 + 2 * mu / shape
    if shape == 1:
        return (y * math.log(y / mu) if y else 0.0) - (y - mu), mu, 1.0
    if shape == 2:
        return (y - mu) / mu - math.log(y / mu), mu * mu, 2 * mu
    a, b = 1 - shape, 2 - shape
    mu_a = 1 / math.sqrt(mu) if shape == 1.5 else mu**a
    y_b = math.sqrt(y) if shape == 1.5 else y**b
    return y_b / (a * b) - y * mu_a / a + mu * mu_a / b, mu / mu_a, shape / mu_a


@inlined
def row_terms(kind: int, link: int, shape: float, y: float, eta: float) -> tuple[float, float, float, float, float]:
    """The loss, its slope and curvature in eta, the expected curvature, and the squared Pearson residual."""
    if link == LOGIT:
        margin = eta if y else -eta
        odds = math.exp(-abs(margin))
        likelier = 1 / (1 + odds)
        wrong = odds * likelier if margin > 0 else likelier
        curvature = odds * likelier * likelier
        softplus = math.log(1 + odds) if odds > 1e-6 else odds * (1 - odds / 2)  # log1p takes twice as long
        return softplus + max(-margin, 0.0), -wrong if y else wrong, curvature, curvature, 0.0
    mu, rest, first, second = _mean(link, eta)
    loss, variance, variance_slope = _distribution(kind, shape, y, mu, rest)
    gap = -rest if kind == BINOMIAL and y else mu - y
    inverse = 1 / max(variance, TINY)
    ratio = first * inverse
    expected = first * ratio
    curvature = expected + gap * (second * inverse - ratio * ratio * variance_slope)
    return loss, gap * ratio, curvature, expected, gap * gap * inverse


@compiled
def scalar_terms(
    kind: int, link: int, shape: float, y: np.ndarray, eta: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> tuple[float, float]:
    """The weighted loss and Pearson statistic. `out` gets each row's weighted slope and two curvatures."""
    total = pearson = 0.0
    for i in range(len(y)):
        loss, slope, curvature, expected, squared = row_terms(kind, link, shape, y[i], eta[i])
        w = weight[i]
        total += w * loss
        pearson += w * squared
        out[0, i], out[1, i], out[2, i] = w * slope, w * curvature, w * expected
    return total, pearson


@compiled
def softmax_row(label: int, eta: np.ndarray) -> float:
    """The multinomial loss of one row. `eta` becomes the class probabilities."""
    top, own, total = eta[0], eta[label], 0.0
    for k in range(1, len(eta)):
        top = max(top, eta[k])
    for k in range(len(eta)):
        eta[k] = math.exp(eta[k] - top)
        total += eta[k]
    for k in range(len(eta)):
        eta[k] /= total
    return math.log(total) + top - own


@compiled
def multinomial_terms(
    y: np.ndarray, eta: np.ndarray, weight: np.ndarray, slope: np.ndarray, pairs: np.ndarray
) -> float:
    """The weighted loss. `pairs` gets the weighted product of the probabilities of each two classes."""
    total = 0.0
    p = np.empty(len(eta))
    for i in range(len(y)):
        for k in range(len(p)):
            p[k] = eta[k, i]
        w, label, pair = weight[i], int(y[i]), 0
        total += w * softmax_row(label, p)
        for a in range(len(p)):
            slope[a, i] = w * (p[a] - (a == label))
            for b in range(a + 1, len(p)):
                pairs[pair, i] = w * p[a] * p[b]
                pair += 1
    return total
