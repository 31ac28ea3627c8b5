"""Plan a survey from a peek at some rows: the features, the basis, the sample's size, and a pilot fit."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from samplegd.data.schema import Column, as_levels, as_numbers
from samplegd.data.source import LoadedPartition, Source, join
from samplegd.design.basis import Basis
from samplegd.design.encoding import Encoding
from samplegd.design.levels import is_positive, ordered_classes
from samplegd.design.roles import Roles, ruled_out, too_many_levels
from samplegd.design.rows import Rows
from samplegd.errors import InputError, RunError, listed
from samplegd.fit.parametrisation import parametrise, unpenalised
from samplegd.glm.block import InMemory
from samplegd.glm.curvature import Curvature, float32_suffices
from samplegd.glm.families import Family
from samplegd.glm.linalg import ROUNDING
from samplegd.glm.objective import Objective
from samplegd.glm.penalties import ElasticNet
from samplegd.options import ColumnOptions, Options, SplitOptions
from samplegd.sampling.candidates import Net
from samplegd.scan.conditioning import refined
from samplegd.scan.layout import Layout
from samplegd.scan.moments import Moments
from samplegd.solvers.driver import descend
from samplegd.solvers.rules import Settings
from samplegd.survey.memory import Budget
from samplegd.survey.sweep import Pilot, Plan, looks_like_labels, survey

# How far rounding errors may be magnified before the basis is refined. On the full data that costs a pass.
INFLATION_WHOLE, INFLATION_PEEK, INFLATION_FULL = 1e2, 1e3, 1e5
INFLATION_FLOAT32 = 1e3
REFINEMENTS = 5
PILOT_RIDGE = 0.25  # a prior of standard deviation 2 on each level, of which the peek may hold very few rows


@dataclass(frozen=True)
class Request:
    """What is known before any row is read."""

    source: Source  # without its partitions
    options: Options
    roles: Roles
    budget: Budget
    sample: bool  # keep candidate rows
    pilot: bool
    carry: tuple[str, ...] = ()  # more columns to keep with the candidates
    numeric_target: bool = False  # a survey has shown more than 0 and 1

    @property
    def rows(self) -> Rows:
        return rows_of(self.source, self.options)

    def schema(self, roles: Roles) -> pa.Schema:
        others = [*self.rows.inputs, *self.carry]
        options = self.options
        numeric = {options.weight, options.offset, options.exposure, *roles.design.numeric_inputs}
        numeric |= {options.target} if self.labels_are_numbers else set()
        return self.source.schema([*roles.design.inputs, *others], {*roles.design.inputs, *self.rows.inputs} - numeric)

    def ordered(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """The target's classes in their final order."""
        target, positive = str(self.options.target), self.options.positive
        return ordered_classes(classes, self.source.columns[target], positive) if classes else ()

    @property
    def labels_are_numbers(self) -> bool:
        """A hive key is text, but serves as a numeric target if the family asks for one."""
        target = self.options.target
        return target is not None and self.source.columns[target].hive and self.labelled is False

    @property
    def labelled(self) -> bool | None:
        """Whether the target holds labels. None if that depends on its values."""
        options = self.options
        if options.target is None:
            return False
        column = self.source.columns[options.target]
        if options.family not in (None, "binomial", "multinomial"):
            _check_numeric(column, options)
            return False
        named = options.positive is not None or options.target in options.categorical or options.family == "multinomial"
        if (
            named
            or column.categorical
            or column.kind not in (("number",) if options.family else ("number", "time", "null"))
        ):
            return True
        return False if self.numeric_target else None


def rows_of(source: Source, options: Options) -> Rows:
    """Return the rule that selects the training and holdout rows of `source`."""
    columns, split = options.part(ColumnOptions), options.part(SplitOptions)
    return Rows(columns, split, options.positive, source.filter, source.holdout_filter)


def _check_numeric(column: Column, options: Options) -> None:
    if column.kind in ("text", "binary") and not column.hive:
        raise InputError(f"Column {column.name!r} is text, but the {options.family} family needs numbers.")
    if options.positive is not None or column.name in options.categorical:
        raise InputError(f"The {options.family} family has no classes, so --positive and --categorical cannot apply.")


def make_plan(request: Request, peek: LoadedPartition, total: float, whole: bool) -> Plan:
    """`total` is the number of rows to expect, and the peek may be the `whole` of them."""
    peek = LoadedPartition([join(peek.loaded)], peek.rows)
    raw = peek.loaded[0].batch
    roles = request.roles.without(ruled_out(request.roles, raw, request.source))
    plan = _first_plan(request, roles, peek)
    plan, moments = _conditioned(plan, peek, INFLATION_WHOLE if whole else INFLATION_PEEK, whole)
    if whole and (rare := nearly_unique(roles, moments)):
        return make_plan(replace(request, roles=roles.without(rare)), peek, total, whole)
    options, growth = request.options, total / max(len(raw), 1)
    moments = moments.arranged(moments.keys, request.ordered(moments.classes))
    encoding = replace(plan.encoding, keys=moments.keys, classes=moments.classes)
    rows, outputs = max(moments.rows, 1) * growth, len(moments.classes) if len(moments.classes) > 2 else 1
    size = options.sample_size or request.budget.sample_size(rows, moments.dense, moments.width, outputs)
    net = Net.of(min(size, int(total)), 1 if whole else rows) if request.sample else None
    squares, outcomes = moments.squares * growth, moments.outcome_weights * growth
    plan = replace(plan, encoding=encoding, net=net, squares=squares, outcomes=outcomes)
    plan.surprises(moments.keys, moments.classes)
    return replace(plan, pilot=_pilot(plan, peek, moments)) if request.pilot and not whole else plan


def _first_plan(request: Request, roles: Roles, peek: LoadedPartition) -> Plan:
    options, rows, labelled = request.options, request.rows, request.labelled
    selected = join([rows.select(chunk, roles.design, Counter()) for chunk in peek.loaded])
    batch = selected.batch
    labels: list[str] = []
    if options.target and labelled is not False:
        column = batch.column(options.target)
        numbers = as_numbers(column) if labelled is None else np.zeros(0)
        if looks_like_labels(numbers, options.family):
            labelled, labels = True, as_levels(column[:1]).to_pylist()
    family = Family.of(options.family or "gaussian", options) if options.target and not labelled else None
    located = np.array([_located(values) for values in roles.design.numbers(selected)]).reshape(-1, 2)
    numeric_target = family and options.target and not request.labels_are_numbers
    target_shift = _located(as_numbers(batch.column(options.target)))[0] if numeric_target else 0.0
    basis, base = Basis.shifted(located[:, 0], located[:, 1], target_shift), labels[0] if labels else None
    encoding = Encoding(request.schema(roles), rows, roles.design, basis, (), family, (), base, request.budget.folds)
    return Plan(roles, encoding, request.budget, options, bool(labelled) and request.labelled is None)


def _located(values: np.ndarray) -> tuple[float, float]:
    """Return a middle value, and the usual gap between neighbouring values that differ by more than rounding.

    A gross outlier would pull the mean so far that shifting by it rounds the others away.
    """
    values = values if np.isfinite(values).all() else values[np.isfinite(values)]
    some = np.sort(values[:: len(values) // 500 + 1]).astype(float)
    gaps = np.diff(some)
    gaps = np.sort(gaps[gaps > 100 * ROUNDING * np.abs(some[1:])])
    return some[len(some) // 2] if len(some) else 0.0, gaps[(len(gaps) - 1) // 2] if len(gaps) else np.inf


def better_basis(plan: Plan, moments: Moments, limit: float) -> Basis | None:
    """Return a basis to survey under instead, if rounding errors in these moments are magnified above `limit`."""
    family = plan.encoding.family
    return refined(moments, plan.encoding.basis, limit, with_target=bool(family and family.least_squares))


def _conditioned(plan: Plan, peek: LoadedPartition, limit: float, whole: bool) -> tuple[Plan, Moments]:
    for left in reversed(range(REFINEMENTS)):
        moments = survey(plan, peek).moments
        assert moments is not None  # what could surprise it has been ruled out on these same rows
        check_finite(moments, plan)
        enough = moments.rows > (0 if whole else 2 * moments.width)
        basis = left and enough and better_basis(plan, moments, limit)
        if not basis:
            break
        plan = replace(plan, encoding=replace(plan.encoding, basis=basis))
    assert moments is not None
    return plan, moments


def check_finite(moments: Moments, plan: Plan) -> None:
    sizes = moments.squares[: moments.dense + 1]
    if not np.isfinite(sizes).all():
        options = plan.options
        name = [options.weight, *plan.encoding.design.dense, options.target][int(np.argmin(np.isfinite(sizes)))]
        raise InputError(f"Column {name!r} has values too large to square, above about 1e150. Rescale it.")


def nearly_unique(roles: Roles, moments: Moments) -> Mapping[str, str]:
    counts = Counter(name for name, level in moments.keys if level is not None and name in roles.optional)
    return {name: why for name, count in counts.items() if (why := too_many_levels(count, moments.rows))}


def family_of(encoding: Encoding, classes: tuple[str, ...], options: Options) -> Family:
    if encoding.family:
        return encoding.family
    if len(classes) < 2:
        raise InputError(
            f"Column {options.target!r} has only one class, the value {listed(classes)}, so there is nothing to learn."
        )
    if options.positive is not None and options.family == "multinomial":
        raise InputError("--positive does not go with the multinomial family, which predicts every class.")
    if options.positive is not None and not is_positive(classes[-1], options.positive):
        raise InputError(f"--positive {options.positive!r} is not a label of {options.target!r}: {listed(classes)}.")
    return Family.of(options.family or ("binomial" if len(classes) == 2 else "multinomial"), options, len(classes))


def _events(family: Family, moments: Moments) -> float:
    """The rows that carry a fit's information: those outside the commonest class, or the counts above zero."""
    counts = moments.outcomes[:, 0]
    return float(counts.sum() - counts.max() if family.classifies else counts[len(counts) > 1 :].sum())


def _pilot(plan: Plan, peek: LoadedPartition, moments: Moments) -> Pilot | None:
    encoding, options = plan.encoding, plan.options
    if moments.rows < 10 * moments.width or (encoding.family and encoding.family.least_squares):
        return None
    layout = Layout(moments, encoding.basis.over(moments.keys), encoding.design)
    try:
        family = family_of(encoding, moments.classes, options)
        if _events(family, moments) < moments.dense:
            return None
        if options.penalised and options.alpha != "cv":
            problem = parametrise(layout, family, options).problem
        else:
            problem = unpenalised(layout, family, options.intercept).problem
            levels = abs(problem.space.matrix) @ np.tile(np.arange(moments.width) >= moments.dense, family.outputs)
            problem = replace(problem, penalty=ElasticNet(0 * levels, PILOT_RIDGE * (levels > 0)))
        rows = InMemory(list(encoding.blocks(peek, persist=True)))
        descent = descend(Objective.over(problem, rows), Settings("lbfgs", epochs=60, tol=0.5))
    except (InputError, RunError):  # these few rows may hold one class only; the survey will judge all of them
        return None
    if descent.status != "converged":
        return None
    float32 = float32_suffices(problem, descent.point, Curvature.at(problem, descent.point), moments.dense)
    return Pilot(family, problem.space.theta(descent.point.v), float32)
