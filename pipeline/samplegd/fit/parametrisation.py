"""From a survey to the problem that solvers see: which coefficients are free, where they start, and the penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from samplegd.errors import InputError
from samplegd.fit.contrasts import LARGEST, Contrasts, chosen_levels, overcoded, spanned_cells
from samplegd.glm.families import CURVES, Family
from samplegd.glm.linalg import Factor, residual_rows, skipping_cholesky
from samplegd.glm.penalties import ElasticNet
from samplegd.glm.problem import Problem, Space
from samplegd.options import ModelOptions
from samplegd.sampling.pca import Components
from samplegd.scan.layout import Layout

ALIASED = 1e-11  # the share of a working column that the earlier ones leave, below which it adds nothing


@dataclass(frozen=True)
class Parametrisation:
    """A problem, and what its parameters mean.

    Each output's working coefficients are `directions @ mixing @ c`, where the parameters are the `free` entries of the
    outputs' `c`. The directions are well conditioned. `mixing` is the identity, except under a penalty, where the
    parameters must be the users' own coefficients.
    """

    problem: Problem
    directions: sparse.csc_array  # (width, directions)
    mixing: sparse.csc_array
    free: np.ndarray  # (outputs, entries of c)
    to_user: sparse.csr_array  # (outputs * width, parameters): gives the intercepts and the features' coefficients
    intercept: bool = True
    classical: bool = False  # neither penalised nor projected, so that it has standard errors
    references: frozenset[int] = frozenset()  # the features that the coding leaves out
    reference_names: tuple[str, ...] = ()  # the levels that the others are measured from
    aliased: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # each with the columns that determine it
    absent: np.ndarray | None = None  # (outputs, levels): the limits of the levels that lack an outcome, else 0

    def coefficients(self, v: np.ndarray) -> np.ndarray:
        """Return the intercept and then each feature's coefficient, in users' units, as (outputs, width)."""
        return (self.to_user @ v).reshape(len(self.free), -1) + 0.0  # no negative zeros


def parametrise(
    layout: Layout, family: Family, options: ModelOptions, components: Components | None = None
) -> Parametrisation:
    """Return the model that the options ask for. `components` are needed for --project."""
    if options.project:
        assert components is not None
        if chosen_levels(layout, ()):
            raise InputError("--project gives every level a coefficient, so --formula cannot name a reference level.")
        basis = np.vstack([np.eye(1, layout.moments.width), components.working(layout, slice(components.kept))]).T
        kept = np.diagonal(_factor(layout, sparse.csc_array(basis))) > 0
        users = sparse.csc_array(layout.to_user @ basis[:, kept])
        return _over(layout, family, sparse.csc_array(basis[:, kept]), users, intercept=True, reference=True)
    if options.penalised:
        return _penalised(layout, family, options)
    return unpenalised(layout, family, options.intercept, options.reference)


def unpenalised(
    layout: Layout, family: Family, intercept: bool, reference: Sequence[str] | None = None
) -> Parametrisation:
    """Return every model that the features can express, each in one way only. `reference` is as in `Contrasts.of`.

    Levels come before numbers, so it is a number that is aliased where the categories determine it. Separated levels
    come first of all, so that they keep coefficients of their own.
    """
    d, width, absent = layout.moments.dense, layout.moments.width, _absent(layout, family)
    lacking = np.r_[np.zeros(d), np.count_nonzero(absent, axis=0)]
    coding = Contrasts.of(layout, reference, lacking)
    # As in R, a category's levels take the place of a missing intercept. That is the same model, written otherwise.
    sharing = coding.groups[0] if coding.groups and not intercept else []
    levels = np.setdiff1d(np.arange(d, width), [*coding.references, *coding.cells, *layout.valued])
    valued, late = np.setdiff1d(layout.valued, coding.slopes), np.isin(np.arange(width), coding.yielding)
    levels, valued = (own[np.lexsort((late[own], lacking[own] == 0))] for own in (levels, valued))
    features = np.r_[0, levels, coding.cells, layout.numbers, valued].astype(np.intp)
    basis = sparse.eye_array(width, format="csc")[:, features]
    if not (intercept or sharing):
        basis, features = _through_origin(layout, basis, features)
    lower = _factor(layout, basis, np.isin(features, coding.cells))
    kept = np.diagonal(lower) > 0
    if not kept.any():
        raise InputError("Every feature is zero, so there is nothing to fit without an intercept.")
    null = layout.to_user @ (basis @ residual_rows(lower, np.flatnonzero(~kept)).T)
    basis, dropped = basis[:, np.flatnonzero(kept)], [0 if j in sharing else j for j in coding.references]
    unused = np.r_[dropped, features[~kept]].astype(np.intp)
    users = _without(layout.to_user @ basis, unused, np.c_[_level_sums(width, coding.groups), null])
    quiet = np.isin(features[~kept], [*coding.cells, *overcoded(layout)])
    aliased = _dependencies(layout, features[~kept][~quiet], null[:, ~quiet])
    references = [j for j in coding.references if j not in sharing]
    aliased |= {j: () for j in references if layout.spreads[j] == 0}
    users = sparse.diags_array(np.r_[intercept, np.ones(width - 1)]) @ users
    return replace(
        _over(layout, family, basis, users, intercept or bool(sharing), reference=True),
        intercept=intercept,
        classical=True,
        references=frozenset([*references, *coding.slopes, *features[~kept][quiet].tolist()]),
        reference_names=_reference_names(layout, references, coding.levels),
        aliased={j: columns for j, columns in aliased.items() if j},
        absent=absent if absent.any() else None,
    )


def _reference_names(layout: Layout, references: list[int], levels: Mapping[str, str | None]) -> tuple[str, ...]:
    """Return the names of these features, and of the `levels` that are references within interactions."""
    design = layout.design
    within = [name for name in levels if any(name in names for names in design.contrasts.values())]
    names = [*(layout.names[j] for j in sorted(references)), *(design.label((name, levels[name])) for name in within)]
    return tuple(dict.fromkeys(names))


def _level_sums(width: int, groups: list[list[int]]) -> np.ndarray:
    """Return, for each group of levels, the users' coefficients that say that they add up to the intercept."""
    null = np.zeros((width, len(groups)))
    for column, own in zip(null.T, groups, strict=True):
        column[0], column[own] = -1, 1
    return null


def _without(users: sparse.sparray, dropped: np.ndarray, null: np.ndarray) -> sparse.csr_array:
    """Return the same models as the columns of `users`, written with no coefficient on the `dropped` features.

    A working column may draw on any level. The columns of `null`, one for each dropped feature, predict nothing.
    """
    users = sparse.csr_array(users)
    columns = np.unique(users[dropped].indices)
    shares = sparse.csr_array(np.linalg.solve(null[dropped], users[dropped][:, columns].toarray()))
    spread = sparse.eye_array(users.shape[1], format="csr")[columns]
    kept = sparse.diags_array(1.0 - np.isin(np.arange(users.shape[0]), dropped))
    return sparse.csr_array(kept @ (users - sparse.csr_array(null) @ shares @ spread))


def null_problem(layout: Layout, family: Family) -> Problem:
    """Return the model that has an intercept alone, over blocks that have only that column."""
    ones = sparse.eye_array(1, format="csc")
    return replace(_over(layout, family, ones, ones, intercept=True, reference=True).problem, gram=layout.gram[:1, :1])


def _penalised(layout: Layout, family: Family, options: ModelOptions) -> Parametrisation:
    """The penalty settles what the data cannot, so every level and every copy of a column keeps its coefficient.

    A reference level that the user has chosen does not, so the others are shrunk toward it.
    """
    width, intercept = layout.moments.width, options.intercept
    coding = Contrasts.of(layout, options.reference, np.zeros(width)) if LARGEST in options.reference else None
    levels = coding.levels if coding else chosen_levels(layout, options.reference)
    plain = [j for j, key in enumerate(layout.moments.keys, layout.moments.dense) if key in levels.items()]
    plain = [j for j in plain if intercept or j not in layout.categories[0]]
    references = frozenset([*plain, *spanned_cells(layout, levels)])
    varying = [j for j in layout.names if layout.spreads[j] > 0 or (layout.means[j] and not intercept)]
    live = [j for j in varying if j not in references]
    features = np.array([0] * intercept + live, np.intp)
    means = np.where(features < layout.moments.dense, layout.means[features], 0)
    shifts = sparse.eye_array(width, 1) @ sparse.csc_array(means[None])
    basis, users = layout.centred[:, features], sparse.eye_array(width, format="csc")[:, features]
    basis, users = (basis, users - shifts) if intercept else (basis + shifts, users)
    model = _over(layout, family, sparse.csc_array(basis), users, intercept, reference=False)  # as in scikit-learn
    units = np.where(features > 0, layout.spreads[features] if options.standardize else 1, 0)
    units = np.broadcast_to(units, model.free.shape)[model.free]
    penalty = ElasticNet(options.l1_ratio * units, (1 - options.l1_ratio) * units**2)
    levels_first = np.r_[layout.moments.dense : width, : layout.moments.dense]
    return replace(
        model,
        problem=replace(model.problem, penalty=penalty.times(layout.moments.rows * float(options.alpha))),
        directions=sparse.eye_array(width, format="csc")[:, levels_first],
        mixing=model.directions[levels_first],
        intercept=intercept,
        references=references,
        reference_names=_reference_names(layout, plain, levels),
        aliased=dict.fromkeys(set(layout.names) - set(varying), ()),
    )


def _factor(layout: Layout, basis: sparse.csc_array, spanned: np.ndarray | bool = False) -> np.ndarray:
    """Return the Cholesky factor of the directions' cross-products, with zero columns for those that add nothing.

    That is known beforehand of those that are `spanned`.
    """
    floor = layout.moments.weight * (abs(basis).T @ layout.noise[:-1]) ** 2
    return skipping_cholesky(basis.T @ (basis.T @ layout.gram).T, ALIASED, np.where(spanned, np.inf, floor))


def _dependencies(layout: Layout, aliased: np.ndarray, null: np.ndarray) -> dict[int, tuple[str, ...]]:
    """Return the input columns that determine each aliased feature. `null` has combinations of features that are 0."""
    shares = np.abs(null) * layout.spreads[:, None]
    for own in layout.categories:  # adding a constant to all of a category's levels says nothing of it
        shares[own] = np.abs(null[own] - layout.means[own] @ null[own]) * layout.spreads[own, None]
    found = {}
    for j, share in zip(aliased.tolist(), shares.T, strict=True):
        involved = (share > 1e-7 * share[j]) & (layout.spreads[j] > 0)
        involved[j] = False
        found[j] = tuple(name for name, own in layout.by_term.items() if involved[own].any())
        if found[j] and 0 < j < layout.moments.dense and layout.noise[j] > 0.1 * layout.basis.resolution[j - 1]:
            raise InputError(
                f"Column {layout.names[j]!r} has values so large that its usual ones are lost in their rounding, given "
                f"{' and '.join(map(repr, found[j]))}. If the large ones are a code for missing, make them null."
            )
    return found


def _through_origin(
    layout: Layout, basis: sparse.csc_array, features: np.ndarray
) -> tuple[sparse.csc_array, np.ndarray]:
    """Working columns are shifted, so no intercept is a linear constraint. Solve it for the entry that is safest."""
    row = layout.to_user[[0]].toarray()[0]
    row = np.where(np.abs(row) > layout.noise[:-1], row, 0)[features]
    sizes = np.sqrt(np.diagonal(layout.gram)[features])
    pivot = int(np.argmax(np.abs(row) / np.maximum(sizes, 1e-150)))
    basis = basis - basis[:, [pivot]] @ sparse.csc_array(row[None] / row[pivot])
    rest = np.delete(np.arange(len(features)), pivot)
    features = np.where(features == 0, features[pivot], features)
    return sparse.csc_array(basis)[:, rest], features[rest]


def _absent(layout: Layout, family: Family) -> np.ndarray:
    """Return the limit of each linear predictor in each level whose outcomes separate it, and elsewhere 0."""
    counts = layout.moments["level_rows"]
    limits = np.where(counts == 0, -np.inf, 0) if family.outputs > 1 else np.zeros((1, counts.shape[1]))
    if family.outputs == 1 and (family.has_zeros or family.name == "binomial"):
        for outcome in (0, 1):
            limits[0, counts[outcome] == counts.sum(axis=0)] = family.limits(np.array([outcome]))[0, 0]
    limits[:, layout.valued - layout.moments.dense] = 0  # a number's sign may vary, so its rows need not be separated
    return limits


def _null_eta(layout: Layout, family: Family) -> np.ndarray:
    """Return the linear predictor of the best constant, for each output."""
    shares = layout.moments["outcome_weights"] / layout.moments.weight
    if family.outputs > 1:
        return np.log(shares / shares[0])
    mean = shares[1] if family.classifies else layout.target_mean
    with np.errstate(all="ignore"):
        eta = CURVES[family.link].eta(np.array([mean]))
    if not np.isfinite(eta[0]) or (family.has_zeros and not shares[1]):
        raise InputError(
            f"The target's mean is {mean:g}, which the {family.name} family's {family.link} link cannot fit."
        )
    return eta


def _over(
    layout: Layout, family: Family, basis: sparse.csc_array, users: sparse.sparray, intercept: bool, reference: bool
) -> Parametrisation:
    """Return the unpenalised model with one parameter for each column of `basis`, and each class.

    `users` holds the same columns as users' coefficients. A multinomial's class 0 has no parameters if it is the
    `reference`, and else lacks only the intercept. The start is the best constant, or what comes nearest to it.
    """
    moments, eta = layout.moments, _null_eta(layout, family)
    free = np.ones((family.outputs, basis.shape[1]), bool)
    free[0, : None if reference else int(intercept)] = family.outputs == 1
    offset, constant = moments.mean_offset, np.eye(1, basis.shape[1])[0]
    if not intercept:
        products = basis.T @ layout.gram
        constant = Factor.of(basis.T @ products.T).solve(products[:, 0])
    start = np.outer(eta - (0 if family.least_squares else offset), constant)[free]
    # Each residual carries rounding error, which over all rows must stay well inside the tolerance.
    size = np.hypot(layout.target_mean, layout.target_spread) + abs(offset)
    unit = size**2 if family.least_squares else family.unit_curvature(eta).sum() * (1 + np.abs(eta).max()) ** 2
    least = max(moments.rows * unit * (1e3 * np.finfo(float).eps) ** 2, 1e-290)
    space, penalty = Space.of(basis, free, start), ElasticNet.none(len(start))
    problem = Problem(family, space, moments.rows, moments.weight, layout.gram, eta, penalty, least)
    to_user = sparse.csr_array(Space.of(users, free, start).matrix.T)
    return Parametrisation(problem, basis, sparse.eye_array(basis.shape[1], format="csc"), free, to_user)
