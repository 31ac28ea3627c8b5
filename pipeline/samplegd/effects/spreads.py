"""The spreads of shrunk factors, by restricted maximum likelihood on the quadratic expansion (Schall, 1991)."""

import numpy as np

from samplegd.effects.position import Position
from samplegd.effects.system import joined
from samplegd.errors import InputError
from samplegd.glm.linalg import Factor

WIDEST_CHANGE = 100.0  # of a ridge, in one update
STIFFEST = 1e8  # a ridge this many times any level's information leaves the effects at 0
HALVINGS = 18
ESTIMATED_CHANGE, GIVEN_CHANGE = 2e-3, 1e-5  # a ridge that would change by less is left as it is


def freedoms(here: Position, hessian: Factor, projections: np.ndarray, intercept: bool) -> np.ndarray:
    """Return each factor's degrees of freedom: as fixest counts them if it is absorbed, and else effective ones.

    A shrunk level has `1 - ridge × variance`. Its variance counts what the first factor and the features add to it, but
    not what other factors of the rest do. `projections` has the effects that stand in for the `hessian`'s directions.
    """
    panel, coding, found = here.panel, here.panel.coding, []
    for k, ridge in enumerate(here.ridges):
        if not ridge:
            found.append(panel.count(k) - float(k != coding.absorbed[0]))
            continue
        freedom = _plain_freedom(_information(here, k), ridge)
        if k == 0:
            freedom -= ridge * here.sums.diagonal[:, 2] @ here.inverse_diagonal
            freedom *= 1 - (intercept and not coding.absorbed) / panel.count(0)
        else:
            freedom -= ridge * (hessian.whiten(projections[coding.in_rest(k)].T) ** 2).sum()
        found.append(max(freedom, 0))
    return np.array(found)


def next_ridges(here: Position, effects: np.ndarray, freedom: np.ndarray, dispersion: float) -> np.ndarray | None:
    """Return the ridges that suit these `effects`, or None if none would change by enough to matter."""
    coding, ridges, changed = here.panel.coding, here.ridges.copy(), False
    for k in np.flatnonzero(ridges).tolist():
        if sd := coding.groupings[k].sd:
            ridges[k] = dispersion / sd**2
        else:
            _check_estimable(here, k)
            ridges[k] = _estimated(effects[coding.spans[k]], _information(here, k), ridges[k], freedom[k] * dispersion)
        changed |= abs(np.log(ridges[k] / here.ridges[k])) > (GIVEN_CHANGE if sd else ESTIMATED_CHANGE)
    return ridges if changed else None


def _check_estimable(here: Position, factor: int) -> None:
    panel, name = here.panel, here.panel.coding.groupings[factor].name
    if panel.count(factor) == panel.rows and not here.problem.family.fixed_dispersion:
        why = "each of its levels has one row, so its effects cannot be told from noise"
    elif factor and not _information(here, factor).any():
        why = f"the effects of {panel.coding.groupings[0].name!r} already span its levels"
    else:
        return
    raise InputError(f"The spread of {name!r} cannot be estimated: {why}. Leave it out.")


def _information(here: Position, factor: int) -> np.ndarray:
    coding = here.panel.coding
    return here.information[coding.in_rest(factor)] if factor else joined(here.sums.information, coding.sizes[0])


def _plain_freedom(information: np.ndarray, ridge: float) -> float:
    """Return the effective degrees of freedom of levels that nothing else competes with."""
    return float((information / (information + ridge)).sum())


def _estimated(effects: np.ndarray, information: np.ndarray, ridge: float, expected: float) -> float:
    """Return the ridge at which `ridge × Σ effects²` will be as `expected`: the dispersion times their freedom.

    Repeating that update is slow where levels have few rows. So each level's effect and freedom are taken to follow the
    ridge as they would if it were alone, and the equation is solved for that, by bisection.
    """
    own, scores = information[information > 0], (effects * (information + ridge))[information > 0] ** 2
    if not len(own) or expected <= 0:
        return ridge
    share = expected / _plain_freedom(own, ridge)
    low, high = ridge / WIDEST_CHANGE, max(min(ridge * WIDEST_CHANGE, STIFFEST * own.max()), ridge)
    for _ in range(HALVINGS):
        middle = np.sqrt(low * high)
        inverse = 1 / (own + middle)
        too_stiff = middle * (scores * inverse) @ inverse > share * (own @ inverse)
        low, high = (low, middle) if too_stiff else (middle, high)
    return float(np.sqrt(low * high))
