"""The spread of a shrunk factor's prior, by restricted maximum likelihood on the quadratic expansion (Schall, 1991)."""

import numpy as np

WIDEST_CHANGE = 100.0  # of a ridge, in one update
STIFFEST = 1e8  # a ridge this many times any level's information leaves the effects at 0
HALVINGS = 18


def plain_freedom(information: np.ndarray, ridge: float) -> float:
    """Return the effective degrees of freedom of levels that nothing else competes with."""
    return float((information / (information + ridge)).sum())


def estimated_ridge(
    effects: np.ndarray, information: np.ndarray, ridge: float, freedom: float, dispersion: float
) -> float:
    """Return the ridge, dispersion / sd², at which `sd² = Σ effects² / freedom` will hold.

    Repeating that update is slow where levels have few rows. So each level's effect and freedom are taken to follow the
    ridge as they would if it were alone, and the equation is solved for that, by bisection.
    """
    own, scores = information[information > 0], (effects * (information + ridge))[information > 0] ** 2
    if not len(own) or freedom <= 0:
        return ridge
    share = dispersion * freedom / plain_freedom(own, ridge)
    low, high = ridge / WIDEST_CHANGE, max(min(ridge * WIDEST_CHANGE, STIFFEST * own.max()), ridge)
    for _ in range(HALVINGS):
        middle = np.sqrt(low * high)
        inverse = 1 / (own + middle)
        too_stiff = middle * (scores * inverse) @ inverse > share * (own @ inverse)
        low, high = (low, middle) if too_stiff else (middle, high)
    return float(np.sqrt(low * high))
