"""From a survey to the problem that solvers see: which coefficients are free, where they start, and the penalty."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from samplegd.errors import InputError
from samplegd.glm.families import CURVES, Family
from samplegd.glm.linalg import Factor, skipping_cholesky
from samplegd.glm.objective import Problem, Space
from samplegd.options import Options
from samplegd.summary import conditioning
from samplegd.summary.layout import Layout
from samplegd.summary.pca import Components

ALIASED = 1e-11  # the share of a column that the earlier ones leave, below which it adds nothing
# A separated level's coefficient is infinite. These stand for minus and plus infinity under each link.
FAR = {"logit": (-40.0, 40.0), "log": (-40.0, None), "probit": (-15.0, 15.0), "cloglog": (-40.0, 15.0)}


@dataclass(frozen=True)
class Posed:
    """A problem, and what its choices mean for the features."""

    problem: Problem
    directions: np.ndarray | None  # the feature that each direction is, where parameters are users' own coefficients
    references: frozenset[int] = frozenset()
    aliased: frozenset[int] = frozenset()
    separated: frozenset[int] = frozenset()
    sharing: tuple[int, ...] = ()  # the levels that each take over the intercept

    def to_user(self, layout: Layout) -> sparse.csr_array:
        if not self.sharing:
            return layout.to_user
        takers = sparse.eye_array(layout.moments.width, format="csc")[:, list(self.sharing)].sum(axis=1)
        return layout.to_user + sparse.csr_array(takers[:, None]) @ layout.to_user[[0]]


def pose(layout: Layout, family: Family, options: Options, components: Components | None = None) -> Posed:
    if options.project:
        assert components is not None
        basis = np.vstack([np.eye(1, layout.moments.width), components.working(layout, slice(components.kept))]).T
        basis = _independent(layout, sparse.csc_array(basis))[0]
        return Posed(_problem(layout, family, _space(layout, family, basis, True)), None)
    return _penalised(layout, family, options) if options.penalised else unpenalised(layout, family, options.intercept)


def unpenalised(layout: Layout, family: Family, intercept: bool, freeze: bool = True) -> Posed:
    """Every model that the features can express, each in one way only. `freeze` sets separated levels aside."""
    d, width = layout.moments.dense, layout.moments.width
    absent = _absent(layout, family) if freeze else np.zeros((1, width), bool)
    references = [min(layout.by_column[name], key=lambda j: absent[:, j].sum()) for name in layout.features.categorical]
    # As in R, a category's levels take the place of a missing intercept. That is the same model, written otherwise.
    sharing = layout.by_column[layout.features.categorical[0]] if references and not intercept else []
    intercept = intercept or bool(sharing)
    levels = np.setdiff1d(np.arange(d, width), references)
    apart = absent[:, levels].any(axis=0)
    features = np.r_[0, levels[apart], layout.numbers, levels[~apart]].astype(np.intp)
    basis = sparse.eye_array(width, format="csc")[:, features]
    if not intercept:
        basis, features = _through_origin(layout, basis, features)
    basis, kept = _independent(layout, basis)
    if not kept.any():
        raise InputError("Every feature is zero, so there is nothing to fit without an intercept.")
    space = _frozen(_space(layout, family, basis, intercept), family, absent[:, features[kept]])
    return Posed(
        _problem(layout, family, space),
        None,
        frozenset(references) - set(sharing),
        frozenset([*features[~kept], *(j for j in references if layout.spreads[j] == 0 and j not in sharing)]) - {0},
        frozenset(np.flatnonzero(absent.any(axis=0))),
        tuple(sharing),
    )


def null_problem(layout: Layout, family: Family) -> Problem:
    """The model that has an intercept alone, over blocks that have only that column."""
    space = _space(layout, family, sparse.eye_array(1, format="csc"), True)
    return replace(_problem(layout, family, space), gram=layout.gram[:1, :1])


def _penalised(layout: Layout, family: Family, options: Options) -> Posed:
    """The penalty settles what the data cannot, so every level and every copy of a column keeps its coefficient."""
    live = [j for j in layout.names if layout.spreads[j] > 0 or (layout.means[j] and not options.intercept)]
    features = np.array([0] * options.intercept + live, np.intp)
    basis = layout.centred[:, features]
    if not options.intercept:
        means = np.where(features < layout.moments.dense, layout.means[features], 0)
        basis = basis + sparse.eye_array(layout.moments.width, 1) @ sparse.csc_array(means[None])
    space = _space(layout, family, sparse.csc_array(basis), options.intercept)
    space.free[:, features > 0] = True  # as in scikit-learn, no class is the reference
    units = np.where(features > 0, layout.spreads[features] if options.standardize else 1, 0)
    units = np.broadcast_to(units, space.free.shape)[space.free]
    strength = layout.moments.rows * float(options.alpha)
    l1, l2 = strength * options.l1_ratio * units, strength * (1 - options.l1_ratio) * units**2
    return Posed(_problem(layout, family, space, l1, l2), features, aliased=frozenset(layout.names) - set(live))


def _independent(layout: Layout, basis: sparse.csc_array) -> tuple[sparse.csc_array, np.ndarray]:
    kept = np.diagonal(skipping_cholesky(basis.T @ (basis.T @ layout.gram).T, ALIASED)) > 0
    return basis[:, np.flatnonzero(kept)], kept


def _through_origin(
    layout: Layout, basis: sparse.csc_array, features: np.ndarray
) -> tuple[sparse.csc_array, np.ndarray]:
    """Working columns are shifted, so no intercept is a linear constraint. Solve it for the entry that is safest."""
    row = layout.to_user[[0]].toarray()[0]
    row[1 : layout.moments.dense] *= np.abs(row[1 : layout.moments.dense]) > conditioning.noise(
        layout.moments, layout.basis
    )
    row = row[features]
    sizes = np.sqrt(np.diagonal(layout.gram)[features])
    pivot = int(np.argmax(np.abs(row) / np.maximum(sizes, 1e-150)))
    basis = basis - basis[:, [pivot]] @ sparse.csc_array(row[None] / row[pivot])
    rest = np.delete(np.arange(len(features)), pivot)
    features = np.where(features == 0, features[pivot], features)
    return sparse.csc_array(basis)[:, rest], features[rest]


def _absent(layout: Layout, family: Family) -> np.ndarray:
    """For each outcome and working column, whether it is a level in which that outcome's absence separates it."""
    moments = layout.moments
    absent = np.zeros((len(moments.outcomes), moments.width), bool)
    if family.link in FAR and (family.classifies or family.has_zeros):
        absent[:, moments.dense :] = moments.outcomes[:, 1:] == 0
        absent[0] &= FAR[family.link][1] is not None
    return absent


def _frozen(space: Space, family: Family, absent: np.ndarray) -> Space:
    if not absent.any():
        return space
    free, start = space.free.copy(), space.start.copy()
    low, high = FAR[family.link]
    for j in np.flatnonzero(absent.any(axis=0)):
        gone = absent[:, j]
        if family.outputs == 1:
            free[0, j], start[0, j] = False, low if gone[1] else high
        else:  # coefficients are relative to class 0, so where that is absent, the others move up instead
            start[:, j] = np.where(gone, low, 0) - low * gone[0]
            free[:, j] = ~gone
            free[np.argmin(gone), j] = False
    return Space(space.basis, free, start, frozen=True)


def _null_eta(layout: Layout, family: Family) -> np.ndarray:
    moments = layout.moments
    shares = moments.outcome_weights / moments.weight
    if family.outputs > 1:
        return np.log(shares / shares[0])
    mean = shares[1] if family.classifies else layout.means[moments.dense - 1]
    with np.errstate(all="ignore"):
        eta = CURVES[family.link].eta(np.array([mean]))
    if not np.isfinite(eta[0]) or (family.has_zeros and not shares[1]):
        raise InputError(
            f"The target's mean is {mean:g}, which the {family.name} family's {family.link} link cannot fit."
        )
    return eta


def _space(layout: Layout, family: Family, basis: sparse.csc_array, intercept: bool) -> Space:
    """Start from the best constant, or without an intercept from what comes nearest to it."""
    eta = _null_eta(layout, family) - (0 if family.least_squares else layout.moments.offset / layout.moments.weight)
    constant = np.eye(1, basis.shape[1])[0]
    if not intercept:
        products = basis.T @ layout.gram
        constant = Factor.of(basis.T @ products.T).solve(products[:, 0])
    free = np.ones((family.outputs, basis.shape[1]), bool)
    free[0] = family.outputs == 1
    return Space(basis, free, np.outer(eta, constant))


def _problem(
    layout: Layout, family: Family, space: Space, l1: np.ndarray | None = None, l2: np.ndarray | None = None
) -> Problem:
    moments, eta = layout.moments, _null_eta(layout, family)
    curvature = family.terms(np.ones(1), eta[:, None].copy(), np.ones(1)).expected[:, 0].copy()
    # Each residual carries rounding error, which over all rows must stay well inside the tolerance.
    size = np.hypot(layout.means[moments.dense - 1], layout.spreads[moments.dense - 1])
    size += abs(moments.offset / moments.weight)
    unit = size**2 if family.least_squares else curvature.sum() * (1 + np.abs(eta).max()) ** 2
    rounding = max(moments.rows * unit * (1e3 * np.finfo(float).eps) ** 2, 1e-290)
    zeros = np.zeros(np.count_nonzero(space.free))
    l1, l2 = (zeros if part is None else part for part in (l1, l2))
    return Problem(family, space, moments.rows, moments.weight, moments.dense, layout.gram, curvature, l1, l2, rounding)
