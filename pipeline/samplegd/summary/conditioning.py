"""Keep the dense working columns well conditioned, so that their cross-products lose no digits."""

import numpy as np
from scipy.linalg import solve_triangular

from samplegd.data.basis import Basis
from samplegd.data.features import Features
from samplegd.glm.linalg import Factor, skipping_cholesky
from samplegd.summary.moments import Moments

NOISE = 8 * np.finfo(float).eps
RESOLVED = 1e-12  # a smaller share of a column than this is lost in the cross-products' rounding


def unmix(basis: Basis) -> np.ndarray:
    identity = np.eye(len(basis.shift))
    return identity if basis.mix is None else solve_triangular(basis.mix, identity, lower=True, unit_diagonal=True)


def noise(moments: Moments, basis: Basis) -> np.ndarray:
    """The rounding error in each dense column after the first: from the values' storage, and from mixing them."""
    gram, back = moments.gram[1 : moments.dense, 1 : moments.dense], basis.mix is not None and unmix(basis)
    squares = np.diagonal(gram) if back is False else np.abs(np.einsum("ij,ij->i", back @ gram, back))
    sizes = np.hypot(basis.shift, np.sqrt(squares / moments.weight))
    return NOISE * (sizes if basis.mix is None else np.abs(basis.mix) @ sizes)


def denoised(moments: Moments, basis: Basis) -> np.ndarray:
    """The cross-products, with zeros for each dense column that is nothing but rounding error."""
    sizes = np.sqrt(np.diagonal(moments.gram)[1 : moments.dense] / moments.weight)
    dead = 1 + np.flatnonzero(sizes <= noise(moments, basis))
    gram = moments.gram.copy() if len(dead) else moments.gram
    gram[dead] = gram[:, dead] = 0
    return gram


def indicators(moments: Moments, features: Features) -> dict[int, int]:
    """The working column of each missing-value indicator, by the number's place in the basis."""
    place = {name: j for j, name in enumerate(features.numeric)}
    return {place[name]: moments.dense + i for i, (name, _) in enumerate(moments.keys) if name in place}


def drift(moments: Moments, basis: Basis, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each number's mean less its shift, and the weight of the rows that have a value."""
    present = np.full(len(basis.shift), moments.weight)
    for j, column in indicators(moments, features).items():
        every = moments.outcomes[:, column - moments.dense + 1].sum() == moments.rows
        present[j] = 0 if every else present[j] - moments.gram[column, column]
    sums = moments.gram[0, 1 : moments.dense]
    sums = sums if basis.mix is None else unmix(basis) @ sums
    return np.divide(sums, present, out=np.zeros_like(sums), where=present > 0), present


def refined(moments: Moments, basis: Basis, features: Features, limit: float) -> Basis | None:
    """A better basis, if rounding errors under this one are magnified more than `limit` times.

    Each round is one step of Gram-Schmidt through the cross-products, and gains up to six digits.
    """
    d = moments.dense
    gram = denoised(moments, basis)[:d, :d]
    off, present = drift(moments, basis, features)
    raw = moments.gram[1:d, 1:d] if basis.mix is None else (back := unmix(basis)) @ moments.gram[1:d, 1:d] @ back.T
    far = (off**2 * present > (1 - 1 / limit) * np.diagonal(raw)) & (np.abs(off) > NOISE * np.abs(basis.shift))
    if far.any():
        return Basis(basis.shift + off, basis.mix)
    live = np.flatnonzero(np.diagonal(gram))
    if Factor.of(gram[np.ix_(live, live)]).inflation() <= limit:
        return None
    lower = skipping_cholesky(gram, RESOLVED)
    pivots = np.diagonal(lower)
    unit = np.where(pivots > 0, lower / np.where(pivots > 0, pivots, 1), np.eye(d))
    step = solve_triangular(unit, np.eye(d), lower=True, unit_diagonal=True)
    mild = pivots**2 >= np.diagonal(gram) / np.sqrt(limit)
    if not mild.all():  # mixing a column costs time in every pass, so leave those that are nearly independent
        step[mild] = np.eye(d)[mild]
    return Basis(basis.shift + off, step[1:, 1:] @ basis.matrix)
