"""Plan a survey from a peek at some rows: the features, the basis, the sample's size, a PCA and a first fit."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from samplegd.data.schema import as_numbers
from samplegd.data.source import Chunk, LoadedPartition, Source, join
from samplegd.data.values import as_levels
from samplegd.design.basis import Basis
from samplegd.design.binding import response_of
from samplegd.design.encoding import Encoding
from samplegd.design.groupings import Groupings
from samplegd.design.levels import ordered_classes
from samplegd.design.roles import Roles, ruled_out
from samplegd.design.rows import Rows
from samplegd.errors import InputError
from samplegd.glm.linalg import ROUNDING
from samplegd.sampling.candidates import InclusionRule
from samplegd.scan.dataset import InMemory
from samplegd.survey.memory import Budget
from samplegd.survey.plan import Needs, Plan
from samplegd.survey.sweep import Survey
from samplegd.survey.target import family_of, holds_labels, looks_like_labels

INFLATION_WHOLE, INFLATION_PEEK = 1e2, 1e3  # how far rounding errors may be magnified before the basis is refined
REFINEMENTS = 5


@dataclass(frozen=True)
class Request:
    """What is known before the peek."""

    needs: Needs
    source: Source  # without its partitions
    roles: Roles
    budget: Budget
    numeric_target: bool = False  # an earlier attempt has shown that the target holds no labels

    @property
    def rows(self) -> Rows:
        needs, source = self.needs, self.source
        response = response_of(needs.columns, source.columns)
        required = () if needs.columns.missing == "fill" else Groupings.of(needs.columns, source.columns).inputs
        filters = source.filter, source.holdout_filter
        return Rows(needs.columns, needs.split, needs.family.positive, *filters, response, required)

    @property
    def labelled(self) -> bool | None:
        """Whether the target holds labels. None if that depends on its values."""
        needs, target = self.needs, self.needs.columns.target
        known = target is not None and holds_labels(self.source.columns[target], needs.columns, needs.family)
        return False if known is None and self.numeric_target else known

    def schema(self, roles: Roles) -> pa.Schema:
        """Return the columns to read. Text that nothing computes with is read as dictionaries."""
        columns, used = self.needs.columns, [*roles.design.inputs, *self.rows.inputs]
        others = [name for name, each in self.source.columns.items() if not (name in columns.exclude or each.conflict)]
        numeric = {columns.weight, columns.offset, columns.exposure, *roles.design.numeric_inputs}
        numeric |= {columns.target} if self.labelled is False else set()
        return self.source.schema([*used, *others * self.needs.all_columns], set(used) - numeric)

    def ordered(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Return the target's classes in their final order."""
        target = str(self.needs.columns.target)
        return ordered_classes(classes, self.source.columns[target], self.needs.family.positive) if classes else ()


def make_plan(request: Request, chunk: Chunk, total: int, whole: bool) -> Plan:
    """Plan from the rows in `chunk`. `total` is the number of rows to expect, and these may be the `whole` of them."""
    peek, needs = LoadedPartition([chunk], len(chunk)), request.needs
    plan = _first_plan(request, request.roles.without(ruled_out(request.roles, chunk.batch, request.source)), chunk)
    for left in reversed(range(REFINEMENTS)):
        moments = Survey(plan).of(peek).moments
        enough = left and moments.rows > (0 if whole else 2 * moments.width)
        basis = plan.better_basis(moments, np.inf if not enough else INFLATION_WHOLE if whole else INFLATION_PEEK)
        if basis is None:
            break
        plan = replace(plan, encoding=replace(plan.encoding, basis=basis))
    moments = moments.arranged(moments.keys, request.ordered(moments.classes))
    plan = plan.expecting(moments).grown(total / max(len(chunk), 1), total)
    plan.check(moments.keys, moments.classes, moments.rows if whole else None)
    encoding = plan.encoding
    if whole:
        return replace(plan, rule=plan.rule and InclusionRule.of(plan.rule.size, 1))
    plan = plan.guided(moments) if moments.rows and plan.rule else plan
    if needs.anchors and not (encoding.family and encoding.family.least_squares):
        with suppress(InputError):  # these few rows may hold one class only; the survey will judge all of them
            family = encoding.family or family_of(needs.columns, needs.family, moments.classes)
            rows = InMemory(list(encoding.blocks(peek, persist=True)))
            plan = replace(plan, anchor=needs.anchors.first(plan.layout(moments), family, rows))
    return plan


def _first_plan(request: Request, roles: Roles, chunk: Chunk) -> Plan:
    """Return a plan that only shifts each number, and knows no levels yet."""
    needs, labelled, target = request.needs, request.labelled, request.needs.columns.target
    chunk, labels, family, target_shift = request.rows.select(chunk, roles.design, Counter()), [None], None, 0.0
    if target:
        column = chunk.batch.column(target)
        if labelled or (labelled is None and looks_like_labels(as_numbers(column), needs.family.family)):
            labels = as_levels(column[:1]).to_pylist() or labels
        else:
            family = family_of(needs.columns, needs.family, None)
            target_shift = 0.0 if request.source.columns[target].hive else _located(as_numbers(column))[0]
    located = np.array([_located(values) for values in roles.design.numbers(chunk)]).reshape(-1, 2)
    basis, schema = Basis.shifted(located[:, 0], located[:, 1], target_shift), request.schema(roles)
    encoding = Encoding(schema, request.rows, roles.design, basis, (), family, (), labels[0], needs.folds)
    return Plan(needs, roles, encoding, request.budget, labelled is None and family is None)


def _located(values: np.ndarray) -> tuple[float, float]:
    """Return a middle value, and the usual gap between neighbouring values that differ by more than rounding.

    A gross outlier would pull the mean so far that shifting by it rounds the others away.
    """
    values = values if np.isfinite(values).all() else values[np.isfinite(values)]
    some = np.sort(values[:: len(values) // 500 + 1]).astype(float)
    gaps = np.diff(some)
    gaps = np.sort(gaps[gaps > 100 * ROUNDING * np.abs(some[1:])])
    return some[len(some) // 2] if len(some) else 0.0, gaps[(len(gaps) - 1) // 2] if len(gaps) else np.inf


def plan_from_peek(
    request: Request, peek: LoadedPartition, total: int | None, stride: float
) -> tuple[Plan, float, int]:
    """Return the plan, the share of the rows that the peek has seen, and their total.

    Without footers to tell the `total`, each partition that was visited stands for `stride` of them.
    """
    seen = sum(map(len, peek.loaded))
    whole = seen == total or (stride == 1 and seen == peek.rows * bool(seen))
    total = total or max(int(peek.rows * stride * bool(seen)), seen + (not whole), 1)
    chunk = join(peek.loaded) if seen else Chunk.empty(request.schema(request.roles))
    return make_plan(request, chunk, total, whole), 1 if whole else seen / total, total
