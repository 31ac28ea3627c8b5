"""Each family's and link's formulas for one row, compiled. A loss sees the target and the linear predictor, never X.

The loss is half the unit deviance. A mean outside the family's range has infinite loss.
"""

import math

import numpy as np

from samplegd.common.jit import compiled_strictly, inlined
from samplegd.glm.elementary import exp, log

POWER, BINOMIAL, BINOMIAL_RATE, NEGATIVE_BINOMIAL, MULTINOMIAL = range(5)
IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE = range(6)
TINY = 1e-300

Row = tuple[float, float, float, float, float]
"""The loss, its slope and curvature in eta, the expected curvature, and the squared Pearson residual."""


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
    mu_a = mu**a
    return y**b / (a * b) - y * mu_a / a + mu * mu_a / b, mu / mu_a, shape / mu_a


@inlined
def _logit(y: float, eta: float) -> Row:
    margin = eta if y else -eta
    odds = exp(-abs(margin))
    likelier = 1 / (1 + odds)
    wrong = odds * likelier if margin > 0 else likelier
    curvature = odds * likelier * likelier
    softplus = log(1 + odds) + (odds - ((1 + odds) - 1)) * likelier  # the last term is what 1 + odds rounds away
    return softplus + max(-margin, 0.0), -wrong if y else wrong, curvature, curvature, 0.0


@compiled_strictly
def _far_tail(link: int, y: float, eta: float) -> Row:
    """A probit or cloglog row that is so far on the wrong side that its probability underflows."""
    if link == CLOGLOG:
        rate = math.exp(eta)
        return (-eta, -1.0, 0.0, 0.0, 0.0) if y else (rate, rate, rate, 0.0, 0.0)
    t = abs(eta)
    hazard = t + 1 / (t + 2 / (t + 3 / (t + 4 / t)))
    return (
        t * t / 2 + math.log(hazard * math.sqrt(2 * math.pi)),
        -hazard if y else hazard,
        hazard * (hazard - t),
        0.0,
        0.0,
    )


@inlined
def _log_power(power: float, y: float, eta: float) -> Row:
    a, b = 1 - power, 2 - power
    rising = exp(b * eta)
    falling = y if power == 1 else y / rising if power == 1.5 else y * exp(a * eta)
    falling = falling if y else 0.0
    if power == 1:
        saturated = y * (log(y) - eta)
        loss = (saturated if y else 0.0) + (rising - y)
    elif power == 2:
        loss = falling - 1 + (eta - log(y))
    else:
        loss = (
            (math.sqrt(y) if power == 1.5 else exp(b * log(y))) * (1 / (a * b)) - falling * (1 / a) + rising * (1 / b)
        )
    slope = rising - falling
    return loss, slope, b * rising - a * falling, rising, slope * slope / max(rising, TINY)


@compiled_strictly
def _log_negative_binomial(theta: float, y: float, eta: float) -> Row:
    shifted = eta - math.log(theta)
    odds = math.exp(-abs(shifted))
    share, softplus = (1.0 if shifted > 0 else odds) / (1 + odds), math.log1p(odds) + max(shifted, 0.0)
    loss = (y + theta) * (softplus - math.log1p(y / theta)) + (y * (math.log(y) - eta) if y else 0.0)
    slope, expected = (y + theta) * share - y, theta * share
    return loss, slope, (y + theta) * odds / (1 + odds) ** 2, expected, slope * slope / max(expected, TINY)


@inlined
def row_terms(kind: int, link: int, shape: float, y: float, eta: float) -> Row:
    """Return one row's terms, for any family but the multinomial."""
    if kind == BINOMIAL_RATE:
        return _rate(link, y, eta)
    return _single_outcome(kind, link, shape, y, eta)


@compiled_strictly
def _rate(link: int, y: float, eta: float) -> Row:
    """A binomial rate counts as the share `y` of a success and `1 - y` of a failure."""
    if y == 0 or y == 1:
        return _single_outcome(BINOMIAL, link, 0.0, y, eta)
    won, lost = _single_outcome(BINOMIAL, link, 0.0, 1.0, eta), _single_outcome(BINOMIAL, link, 0.0, 0.0, eta)
    loss = y * (won[0] + math.log(y)) + (1 - y) * (lost[0] + math.log1p(-y))
    return loss, y * won[1] + (1 - y) * lost[1], y * won[2] + (1 - y) * lost[2], max(won[3], lost[3]), 0.0


@inlined
def _single_outcome(kind: int, link: int, shape: float, y: float, eta: float) -> Row:
    """Any link composes with any distribution through the mean. An outlier's mean can overflow while its loss is
    moderate, so the links where that happens are also written in terms of eta."""
    if link == LOGIT:
        return _logit(y, eta)
    if link == LOG and kind == POWER and shape > 0:
        return _log_power(shape, y, eta)
    if link == LOG and kind == NEGATIVE_BINOMIAL:
        return _log_negative_binomial(shape, y, eta)
    if math.isinf(eta) and (kind != POWER or shape > 0) and link != IDENTITY:
        rising = eta > 0 and link != INVERSE
        exact = (y == 1 and kind == BINOMIAL and link != LOG) if rising else y == 0
        return 0.0 if exact else np.inf, 0.0, 0.0, 0.0, 0.0  # a separated row, at its limit
    if link in (PROBIT, CLOGLOG) and (eta < -35 if y else eta > (35 if link == PROBIT else 6)):
        return _far_tail(link, y, eta)
    mu, rest, first, second = _mean(link, eta)
    loss, variance, variance_slope = _distribution(kind, shape, y, mu, rest)
    gap = -rest if kind == BINOMIAL and y else mu - y
    inverse = 1 / max(variance, TINY)
    ratio = first * inverse
    expected = first * ratio
    curvature = expected + gap * (second * inverse - ratio * ratio * variance_slope)
    return loss, gap * ratio, curvature, expected, gap * gap * inverse


def scalar_terms(
    kind: int, link: int, shape: float, y: np.ndarray, eta: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """`out` gets each row's weighted `Row`. The usual links have loops of their own, which can use vectors."""
    if link == LOGIT and kind == BINOMIAL:
        _logit_rows(y, eta, weight, out)
    elif link == LOG and kind == POWER and shape > 0:
        _log_power_rows(shape, y, eta, weight, out)
    else:
        _any_rows(kind, link, shape, y, eta, weight, out)


@inlined
def _store(row: Row, weight: float, out: np.ndarray, i: int) -> None:
    for k in range(5):
        out[k, i] = weight * row[k]


@compiled_strictly
def _logit_rows(y: np.ndarray, eta: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(y)):
        _store(_logit(y[i], eta[i]), weight[i], out, i)


@compiled_strictly
def _log_power_rows(power: float, y: np.ndarray, eta: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    if power == 1:
        for i in range(len(y)):
            _store(_log_power(1.0, y[i], eta[i]), weight[i], out, i)
    elif power == 1.5:
        for i in range(len(y)):
            _store(_log_power(1.5, y[i], eta[i]), weight[i], out, i)
    else:
        for i in range(len(y)):
            _store(_log_power(power, y[i], eta[i]), weight[i], out, i)


@compiled_strictly
def _any_rows(
    kind: int, link: int, shape: float, y: np.ndarray, eta: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(y)):
        _store(row_terms(kind, link, shape, y[i], eta[i]), weight[i], out, i)


@compiled_strictly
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


@compiled_strictly
def multinomial_terms(
    y: np.ndarray, eta: np.ndarray, weight: np.ndarray, loss: np.ndarray, slope: np.ndarray, shares: np.ndarray
) -> None:
    """Fill in each row's weighted `loss` and `slope`, and its `shares`: each class's probability times the weight.

    This is `softmax_row` with its loops turned inside out, so that they run over rows and can use vectors.
    """
    n = len(y)
    top, total = np.full(n, -np.inf), np.zeros(n)
    for k in range(len(eta)):
        for i in range(n):
            top[i] = top[i] if top[i] > eta[k, i] else eta[k, i]
    for k in range(len(eta)):
        for i in range(n):
            shares[k, i] = exp(eta[k, i] - top[i])
            total[i] += shares[k, i]
    for i in range(n):
        top[i] -= eta[np.uint64(y[i]), i]
    for i in range(n):
        loss[i] = weight[i] * (log(total[i]) + top[i])
    for k in range(len(eta)):
        for i in range(n):
            chance = shares[k, i] / total[i]
            slope[k, i], shares[k, i] = weight[i] * (chance - (y[i] == k)), weight[i] * chance
