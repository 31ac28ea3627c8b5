"""Fit a model that has absorbed or shrunk factors, and put the result in users' terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import ClassVar

import numpy as np

from samplegd.design.effects import Effects
from samplegd.design.groupings import Groupings
from samplegd.effects import pruning, system
from samplegd.effects.covariance import covariance_root
from samplegd.effects.newton import Newton, Step
from samplegd.effects.panel import Coding, Panel
from samplegd.effects.position import Position
from samplegd.effects.shards import Shard
from samplegd.errors import InputError
from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm.covariance import Covariance
from samplegd.glm.families import Family
from samplegd.solvers.driver import Status
from samplegd.survey.study import Study

FEW_ROWS = 50  # for each level; a binomial's coefficients are biased by about one part in that many
NO_LOSS = 0.1  # less than one row on the wrong side would cost
MOVED = 1e-2  # the share of the longest move that marks a row, or a feature, as separated


@dataclass(frozen=True)
class FactorSummary:
    """What the record says of a factor. It holds no level."""

    kind: str  # absorbed or shrunk
    levels: int
    sd: float | None
    sd_estimated: bool | None
    few_rows: bool  # a binomial's absorbed levels have too few rows for the coefficients to be unbiased


@dataclass(frozen=True)
class EffectsFit:
    """A fitted model with large factors. Where it shares a name with a `Fit`, that means the same."""

    study: Study
    parametrisation: Parametrisation  # its aliased features include those that the effects determine
    coefficients: np.ndarray
    variances: np.ndarray | None
    covariance: Covariance | None
    separated: np.ndarray
    effects: tuple[Effects, ...]
    factors: Mapping[str, FactorSummary]
    clusters: Mapping[str, int]
    status: Status
    distance: float
    steps: int
    passes: int
    rows: int
    dropped: Mapping[str, int]
    deviance: float
    dispersion: float
    pearson: float
    actual: float  # the weighted total of the target
    parameters: float  # shrunk effects count by their effective number
    log_likelihood: float | None

    estimated: ClassVar[bool] = False
    on_edge: ClassVar[bool] = False
    null_deviance: ClassVar[None] = None

    @property
    def df_residual(self) -> int:
        return round(self.rows - self.parameters)

    @property
    def separated_rows(self) -> int:
        return self.dropped.get(pruning.SEPARATED, 0)


def fit_effects(study: Study, model: Parametrisation, named: Groupings, robust: bool, tol: float) -> EffectsFit:
    """Read the rows onto the workers, drop those that the effects would fit perfectly, and run Newton's method."""
    family, factors, clusters = study.family, named.factors, named.clusters
    if family.outputs > 1:
        raise InputError("Absorbed and shrunk effects do not go with the multinomial family.")
    panel = Panel.read(study, factors, clusters)
    newton, here, step, status = _minimised(panel, model, tol)
    separated, deviance = _separated_features(study, model, step), 2 * here.sums.loss
    covariance, variances, counts = None, None, dict[str, int]()
    if model.classical and status == "converged" and newton.directions.matrix.size:
        root, counts = covariance_root(newton, *newton.finished(here, step), robust)
        covariance = Covariance(root, np.zeros((0, root.shape[1])))
        variances = np.where(newton.directions.estimated & ~separated, covariance.variances, np.nan)
    totals = partial(_totals, panel.coding, family, here.effects)
    weight, constant, actual, *sums = panel.fold(totals, partial(reduce, add), "totals")
    means, coefficients = np.array(sums) / weight, model.coefficients(here.v)
    coefficients[0, list(newton.directions.aliased)] = 0
    coefficients[0, 0] += means.sum()
    order = [[each.name for each in panel.coding.groupings].index(factor.name) for factor in factors]
    absorbed = tuple(each.name for each in factors if not each.shrunk)
    return EffectsFit(
        study=study,
        parametrisation=replace(model, aliased={**model.aliased, **dict.fromkeys(newton.directions.aliased, absorbed)}),
        coefficients=coefficients,
        variances=variances,
        covariance=covariance,
        separated=separated,
        effects=tuple(_effects(panel, k, here.effects[panel.coding.spans[k]] - means[k]) for k in order),
        factors={panel.coding.groupings[k].name: _summary(panel, family, k, here, step) for k in order},
        clusters={each.name: counts[each.name] for each in clusters if counts},
        status=status,
        distance=float(step.distance),
        steps=newton.steps,
        passes=panel.passes,
        rows=panel.rows,
        dropped={reason: count for reason, count in panel.dropped.items() if count},
        deviance=deviance,
        pearson=here.sums.pearson,
        actual=float(actual),
        dispersion=step.dispersion,
        parameters=newton.directions.matrix.shape[1] + step.freedoms.sum(),
        log_likelihood=None if here.ridges.any() else family.log_likelihood(deviance, constant, panel.rows, weight),
    )


def _minimised(panel: Panel, model: Parametrisation, tol: float) -> tuple[Newton, Position, Step, Status]:
    """Beside absorbed effects, separated rows leave the fit, and it begins again (Correia, Guimarães and Zylkin)."""
    pruning.prune(panel, model.problem.family)
    while True:
        newton = Newton(panel, model, tol)
        here, step, status = newton.run()
        if not (status == "converged" and step.separating and panel.coding.absorbed):
            complete = model.problem.family.classifies and here.sums.loss * model.problem.scale < NO_LOSS
            return newton, here, step, "separated" if complete and step.separating else status
        moves = system.Coefficients.of(panel.coding, model.problem.space.theta(step.v), step.effects)
        panel.shards = panel.runner.hold(
            partial(system.without_moved, panel.coding, moves, MOVED * step.moves.toward), panel.shards
        )
        del here
        pruning.prune(panel, model.problem.family, pruning.SEPARATED)


def _separated_features(study: Study, model: Parametrisation, step: Step) -> np.ndarray:
    """Return the features that a last step still carries away, since no finite coefficient is best for them."""
    moves = np.abs(model.coefficients(step.v)) * study.layout.spreads * step.separating
    return moves > MOVED * moves.max()


def _totals(coding: Coding, family: Family, effects: np.ndarray, shard: Shard) -> np.ndarray:
    """Return the rows' weight, likelihood's constant and target, and the sum of each absorbed factor's effects."""
    totals = np.zeros(3 + coding.factors)
    for segment in shard.segments:
        for block, groups in segment.rows():
            totals[:3] += (
                block.weights.sum(),
                family.likelihood_constant(block.y, block.weight),
                block.weights @ block.y,
            )
            for k in coding.absorbed:
                totals[3 + k] += block.weights @ effects[coding.spans[k]].take(coding.codes(segment, groups, k))
    return totals


def _effects(panel: Panel, factor: int, values: np.ndarray) -> Effects:
    name, levels, used = panel.coding.groupings[factor].name, panel.levels[factor], panel.used[factor]
    return Effects(name, levels, values) if used.all() else Effects(name, levels.filter(used), values[used])


def _summary(panel: Panel, family: Family, factor: int, here: Position, step: Step) -> FactorSummary:
    own, levels = panel.coding.groupings[factor], panel.count(factor)
    if own.shrunk:
        sd = own.sd or float(np.sqrt(step.dispersion / here.ridges[factor]))
        return FactorSummary("shrunk", levels, sd, own.sd is None, False)
    return FactorSummary("absorbed", levels, None, None, family.name == "binomial" and panel.rows < FEW_ROWS * levels)
