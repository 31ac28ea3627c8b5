"""Finish a fit from the one pass that has been made, and read again only the parts that the estimate asks for."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from samplegd.fit import correction
from samplegd.fit.anchors import anchor_at, with_finite_optimum
from samplegd.fit.correction import Estimate
from samplegd.fit.loop import Ending, Position
from samplegd.fit.parametrisation import Parametrisation
from samplegd.fit.separation import Separation
from samplegd.fit.start import Start
from samplegd.glm.problem import Point, Problem
from samplegd.survey.study import Study

MOST_ROUNDS = 3
MOST_SHARE = 0.7  # of the rows. Beyond this a full pass costs little more, and measures the distance
AIM = 0.7  # of the tolerance, since the next estimate will have noise of its own
NEAR_ENOUGH = 1.0  # the tolerance for an optimum that only serves to judge other fits


def estimated(
    study: Study,
    problem: Problem,
    v: np.ndarray,
    tol: float,
    errors: bool = False,
    separation: Separation | None = None,
) -> Estimate | None:
    """Return `correction.estimate` from the parameters `v`, if the study has an expansion."""
    if study.expansion is None or study.plan.anchor is None:
        return None
    found = study.with_candidates(correction.estimate, problem, study.expansion, v, tol, errors, separation)
    return study.runner.fetch(found)


def reread(
    study: Study, problem: Problem, parts: frozenset[int], point: Point, null: np.ndarray | None, float32: bool = False
) -> Study:
    """Return the study with these parts expanded around `point`. The guess `null` is for a study that has none yet."""
    null = study.plan.anchor.null if study.plan.anchor else null
    return study.reread(parts, anchor_at(problem, point, null, float32))


def conclude(
    study: Study, model: Parametrisation, start: Start, tol: float, correct: bool
) -> tuple[Study, Start, Ending | None]:
    """Return the study after any further reads, the best start for a full pass, and the ending if none is needed.

    If the fit is not to be corrected, the stand-in only says how far off it is.
    """
    if correct:
        study, found = refine(study, model, start, tol)
    else:
        found = estimated(study, with_finite_optimum(model), start.v, NEAR_ENOUGH)
    if found is None or study.plan.anchor is None:
        return study, start, None
    here = Position.first(model, study.layout.basis, found.point, replace(start.request, null=study.plan.anchor.null))
    final = found.final and model.absent is None and not here.doubtful
    if correct:
        request = replace(start.request, float32=found.float32 and model.absent is None)
        ending = Ending(here, "converged", found.distance, None, estimated=True)
        return study, replace(start, v=found.point.v, request=request, corrected=True), ending if final else None
    point = replace(found.start, sums=replace(found.start.sums, squares=found.point.sums.squares))
    ending = Ending(
        replace(here, point=point), start.descent.status, found.moved + found.distance, None, estimated=True
    )
    return study, start, ending if final else None


def refine(study: Study, model: Parametrisation, start: Start, tol: float) -> tuple[Study, Estimate | None]:
    """Return the study after any further reads, and the last estimate. One that is not final calls for a full pass.

    Separated levels always do, since their rows are in the expansion and must leave the fit.
    """
    problem, spent = with_finite_optimum(model), 0.0
    found = estimated(study, problem, start.v, tol, model.classical, Separation.of_levels(model))
    for _ in range(MOST_ROUNDS if model.absent is None else 0):
        if found and found.final:
            break
        shares = study.shares
        parts = worth_reading(found, shares, tol) if found else frozenset(shares)
        cost = sum(shares[part] for part in parts)
        if spent + cost > MOST_SHARE or not parts:
            if not study.stores_passes or spent > MOST_SHARE:
                break
            parts, cost = frozenset(shares), 1.0
        point, spent = found.point if found else replace(start.descent.point, v=start.v), spent + cost
        study = reread(study, problem, parts, point, start.request.null, bool(found and found.float32))
        found = estimated(study, problem, point.v, tol, model.classical)
    return study, found


def worth_reading(found: Estimate, shares: Mapping[int, float], tol: float) -> frozenset[int]:
    """Return the parts that add most to the error for their size, as many as it takes. A part read again adds none."""
    allowed = (AIM * tol / found.distance) ** 2 if found.distance > tol else 0.1  # else the Hessian is what is in doubt
    parts, left = set(), sum(found.errors.values())
    for part in sorted(found.errors, key=lambda part: -found.errors[part] / shares[part]):
        if not left > allowed:
            break
        parts.add(part)
        left -= found.errors[part]
    return frozenset(parts)
