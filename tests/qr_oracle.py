"""A GLM fitter that shares no code with the product.

It forms the whole one-hot matrix, orthonormalises it in extended precision, and takes Newton or scoring steps by QR.
Rows whose outcome becomes certain are removed, and the rest is fitted again.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

LINKS = {  # the mean, one minus it, and its slope
    "identity": lambda eta: (eta, 1 - eta, np.ones_like(eta)),
    "log": lambda eta: (np.exp(eta), -np.expm1(eta), np.exp(eta)),
    "logit": lambda eta: (special.expit(eta), special.expit(-eta), special.expit(eta) * special.expit(-eta)),
    "probit": lambda eta: (special.ndtr(eta), special.ndtr(-eta), np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
    "cloglog": lambda eta: (-np.expm1(-np.exp(eta)), np.exp(-np.exp(eta)), np.exp(eta - np.exp(eta))),
}
POWERS = {"gaussian": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2, "inverse_gaussian": 3}
CERTAIN = 1e-13


@dataclass
class Answer:
    """By parameter: a feature's name, or for a multinomial a class and a name. Undetermined ones are NaN."""

    estimates: pd.Series
    errors: pd.Series
    aliased: set
    dispersion: float
    optimum: np.ndarray  # with some finite value for the undetermined
    metric: np.ndarray
    loss: float

    def distance(self, coefficients):
        """From the optimum, in standard errors, with weights that have a mean of 1."""
        return float(np.sqrt(((self.metric @ (coefficients - self.optimum)) ** 2).sum()))


def one_hot(frame, names, weight):
    columns = {"const": np.ones(len(frame), np.longdouble)}
    for name in names:
        column, _, level = name.partition("=")
        if level:
            columns[name] = (frame[column].isna() if level == "(missing)" else frame[column] == level).to_numpy(bool)
        else:
            values = frame[name].to_numpy(float).astype(np.longdouble)
            columns[name] = np.where(
                np.isnan(values), np.nansum(values * weight) / (weight @ ~np.isnan(values)), values
            )
    return np.array(list(columns.values()), np.longdouble).T


def orthonormal(x):
    """Gram-Schmidt, twice over. Returns Q, the map from its coefficients to x's, x's null vectors by column, and R."""
    columns, k = np.ascontiguousarray(x.T), x.shape[1]
    q, back, r, null = np.empty_like(columns), np.zeros((k, k), x.dtype), np.zeros((k, k), x.dtype), {}
    sizes, rank = np.sqrt(np.einsum("kn,kn->k", columns, columns)), 0
    for j, rest in enumerate(columns):
        mix = np.eye(1, k, j, x.dtype)[0]
        for _ in range(2):
            shares = np.dot(q[:rank], rest)
            rest, mix = rest - np.einsum("k,kn->n", shares, q[:rank]), mix - shares @ back[:rank]
            r[:rank, j] += shares
        size = np.sqrt(np.dot(rest, rest))
        if size <= 1e-15 * (np.abs(mix) @ sizes):
            null[j] = mix
        else:
            q[rank], back[rank], r[rank, j], rank = rest / size, mix / size, size, rank + 1
    return q[:rank].astype(float).T, back[:rank].T, null, r[:rank]


def scalar_rows(family, link, y, weight, offset):
    """From the predictors of some rows to their loss, slopes, root of the information, certainty and Pearson's sum."""

    def rows(q, eta, kept, newton):
        obs, w = y[kept], weight[kept]
        ceiling = 200 if family == "inverse_gaussian" else np.inf  # its loss is level there, and the cube overflows
        mu, rest, slope = LINKS[link](np.minimum(eta + offset[kept], ceiling))
        if family == "binomial":
            variance, loss = mu * rest, -special.xlogy(obs, mu) - special.xlogy(1 - obs, rest)
        elif family == "negative_binomial":
            variance, loss = mu + mu**2, (obs + 1) * np.log1p(mu) - special.xlogy(obs, mu)
        else:
            p = POWERS[family]
            variance = mu**p
            falling = special.xlogy(obs, mu) if p == 1 else np.where(obs == 0, 0, obs * mu ** (1 - p) / (1 - p))
            loss = (obs - mu) ** 2 / 2 if p == 0 else (np.log(mu) if p == 2 else mu ** (2 - p) / (2 - p)) - falling
        gap = np.where(obs == 1, -rest, mu - obs) if family == "binomial" else mu - obs
        ratio = np.where(variance > 0, slope / variance, 0)
        bounded = (obs == 0) | ((obs == 1) & (family == "binomial"))
        certain = bounded & (np.abs(gap * ratio) < CERTAIN) & (family != "gaussian")
        pearson = w @ np.where(variance > 0, gap**2 / variance, 0)
        expected = w * slope * ratio
        if newton and POWERS.get(family, 0) > 1:  # scoring alone crawls where a row of great leverage fits badly
            expected *= np.maximum(2 - p + (p - 1) * np.where(obs > 0, obs / mu, 0), 0.05)
        if newton and family == "negative_binomial":
            expected *= (obs + 1) / (1 + mu)
        if newton and link == "cloglog":
            expected = np.where(obs == 0, w * np.exp(eta + offset[kept]), expected)
        return w @ loss, w * gap * ratio, q * np.sqrt(expected)[:, None], certain, pearson

    return rows


def multinomial_rows(weight, owner):
    """Each row of the design is one other class against the row's own. `owner` says whose it is."""

    def rows(q, eta, kept, newton):
        own, odds = owner[kept], np.exp(eta)
        total = 1 + np.bincount(own, odds, len(weight))
        p = odds / total[own]
        mean = np.column_stack([np.bincount(own, p * column, len(weight)) for column in q.T])
        root = np.vstack([(q - mean[own]) * np.sqrt(weight[own] * p)[:, None], mean * np.sqrt(weight / total)[:, None]])
        return weight @ np.log(total), weight[own] * p, root, p < CERTAIN, 0.0

    return rows


def triangle(*blocks):
    """The R of the stacked blocks' QR factorisation, taken a few thousand rows at a time, which is far quicker."""
    pieces = [np.linalg.qr(b[i : i + 2000], mode="r") for b in blocks for i in range(0, len(b), 2000)]
    return np.linalg.qr(np.vstack(pieces), mode="r")


def scoring(x, rows, kept, ridge, eta, linear):
    """Descend until converged, or until all that still moves is certain."""
    q, back, null, to_q = orthonormal(np.vstack([x[kept], ridge]))
    q, prior = q[: kept.sum()], q[kept.sum() :]
    c = np.linalg.lstsq(np.vstack([q, prior]), np.r_[eta[kept], np.zeros(len(prior))])[0]

    def at(c, newton=True):
        loss, *rest = rows(q, q @ c, kept, newton)
        return loss + (prior @ c) @ (prior @ c) / 2, *rest

    for steps in range(200):
        loss, slopes, root, certain, pearson = at(c)
        r = triangle(root, prior)
        step = -linalg.cho_solve((r, False), slopes @ q + prior @ c @ prior)
        small = np.linalg.norm(r @ step) < 1e-5 and (np.abs(q @ step).max() < 1e-5 or certain.any())
        if small or (linear and steps == 2):
            eta = eta.copy()
            eta[kept] = q @ c
            r = triangle(at(c, newton=False)[2], prior)
            return back @ c, back @ np.linalg.inv(r), r @ to_q, null, certain, (loss, pearson), eta
        while not (linear or ((trial := at(c + step))[0] <= loss + 1e-12 * abs(loss) and np.isfinite(trial[2]).all())):
            step /= 2
        c = c + step
    raise AssertionError("the oracle did not converge")


def solve(frame, names, family, link, weight=None, offset=None, alpha=0.0, start=None):
    """Fit `y` on the features with these `names`. Where some are redundant, the later ones are aliased.

    A loss that is not convex may have a lower minimum than that found from a constant. `start` has other coefficients.
    """
    labels, n = ["const", *names], len(frame)
    weight = np.ones(n) if weight is None else frame[weight].to_numpy(float)
    offset = np.zeros(n) if offset is None else frame[offset].to_numpy(float)
    x = one_hot(frame, names, weight)
    redundant = {} if alpha else orthonormal(x)[2]
    aliased, x = {labels[j] for j in redundant}, np.delete(x, list(redundant), axis=1)
    labels = [name for name in labels if name not in aliased]
    if family == "multinomial":
        classes, y = np.unique(frame.y, return_inverse=True)
        owner, other = np.nonzero(np.arange(len(classes)) != y[:, None])
        contrasts = (np.eye(len(classes))[other] - np.eye(len(classes))[y[owner]])[:, 1:]
        x = (contrasts[:, :, None] * x[owner, None, :]).reshape(len(owner), -1)
        labels, rows = [(k, name) for k in classes[1:] for name in labels], multinomial_rows(weight, owner)
        eta = np.zeros(len(x))
    else:
        y = frame.y.to_numpy(float)
        rows = scalar_rows(family, link, y, weight, offset)
        eta = np.full(n, {"log": np.log(abs(y.mean())), "identity": y.mean()}.get(link, -0.5))
    eta = eta if start is None else (x @ start).astype(float)
    ridge = np.sqrt(alpha * weight.sum()) * np.eye(x.shape[1])[1 : None if alpha else 1]
    kept = np.ones(len(x), bool)
    with np.errstate(all="ignore"):
        while True:
            best, root, metric, null, certain, (loss, pearson), eta = scoring(
                x, rows, kept, ridge, eta, family == "gaussian"
            )
            if not certain.any():
                break
            kept[np.flatnonzero(kept)[certain]] = False
    sizes, moved, undetermined = (
        np.sqrt((x[kept] ** 2).sum(axis=0)),
        np.zeros(len(x), bool),
        np.zeros(len(labels), bool),
    )
    for j, vector in null.items():
        undetermined |= (np.abs(vector) * sizes > 1e-11 * sizes[j]) & (sizes[j] > 0) | (np.arange(len(labels)) == j)
        moved |= ~kept & (np.abs(x @ vector) > 1e-12 * (np.abs(x) @ np.abs(vector)) + 1e-15)
    free = family in ("gaussian", "tweedie", "gamma", "inverse_gaussian")
    dispersion = pearson / (n - moved.sum() - len(labels) + len(null)) if free else 1.0
    errors = np.sqrt((root**2).sum(axis=1) * dispersion)
    estimates, errors = (pd.Series(np.where(undetermined, np.nan, a).astype(float), labels) for a in (best, errors))
    return Answer(
        estimates, errors, aliased, dispersion, best, metric / np.sqrt(dispersion if free else weight.mean()), loss
    )
