"""Peek at the data, plan a survey, and run it until the plan holds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from samplegd.data.source import Chunk, LoadedPartition, Partition, Source
from samplegd.design.roles import Roles, choose
from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError
from samplegd.options import ColumnOptions, Options
from samplegd.sampling.candidates import Net
from samplegd.scan.moments import Moments
from samplegd.state.memo import Memo
from samplegd.survey import planning
from samplegd.survey import sweep as survey
from samplegd.survey.planning import INFLATION_FLOAT32, INFLATION_FULL, Request
from samplegd.survey.sweep import NOT_BINARY, Plan, Survey

GLANCE, PILOT = 4, 8  # the partitions that a peek visits, without and with a pilot fit
GLANCE_ROWS, GLANCE_VALUES = 16_000, 250_000


class Reader:
    """Plans and surveys until the plan holds, and counts what that reads."""

    def __init__(self, source: Source, runner: Runner) -> None:
        self.source, self.runner = source, runner
        self.passes = 0.0
        self.files_read = source.files

    def roles(self, options: Options) -> Roles:
        return choose(self.source, options.part(ColumnOptions), options.holdout_by)

    def memo(self) -> Memo | None:
        return None

    def settle(self, request: Request) -> tuple[Plan, Handle, Moments]:
        plan, handle = self.plan(request)
        for left in reversed(range(2 * planning.REFINEMENTS + len(request.roles.design.terms))):
            handle = self.survey(plan) if handle is None else handle
            found, candidates = self.runner.fetch(self.runner.submit(Survey.summary, handle))
            surprises = dict(found.surprises or planning.nearly_unique(plan.roles, _moments(found)))
            if surprises:
                numeric = surprises.pop(str(request.options.target), None) == NOT_BINARY or request.numeric_target
                request = replace(request, roles=plan.roles.without(surprises), numeric_target=numeric)
                plan, handle = self.plan(request)
                continue
            moments = self._checked(plan, _moments(found))
            better = self.mended(plan, moments, candidates) if left > len(request.roles.design.terms) else None
            if better is None:
                break
            plan, handle = better, None
        return plan, handle, moments

    def survey(self, plan: Plan) -> Handle:
        self.passes += 1
        return self.runner.fold(
            partial(survey.survey, plan), self.source.partitions, partial(survey.merge, plan), "survey"
        )

    def plan(self, request: Request) -> tuple[Plan, Handle | None]:
        """The plan, and the survey too if the peek was the whole data."""
        numbers, total = len(request.roles.design.dense), self.source.rows
        size = request.options.sample_size or request.budget.sample_size(total or 0, numbers + 1, numbers + 1, 1)
        request.budget.check(numbers + 1, numbers + 1, 1, min(size, total or size) if request.sample else 0)
        glance = max(min(GLANCE_ROWS, GLANCE_VALUES // (numbers + 1), (total or np.inf) / 50), 1000, 4 * numbers)
        if total is not None and total <= max(size if request.sample else 0, glance):
            return self._peek(request, len(self.source.partitions), None)[:2]
        options = request.options
        least_squares = options.family in (None, "gaussian") and options.link in (None, "identity")
        if not request.pilot or total is None or (least_squares and not request.labelled):
            plan, handle, total = self._peek(replace(request, pilot=False), GLANCE, int(glance))
            family = plan.encoding.family
            if not request.pilot or handle is not None or (family and family.least_squares):
                return plan, handle
        return self._peek(request, PILOT, max(request.budget.pilot_size(total, numbers + 1), int(glance)))[:2]

    def mended(self, plan: Plan, moments: Moments, candidates: int) -> Plan | None:
        """The plan for another survey, if the peek misjudged the columns' conditioning or the number of rows."""
        encoding = plan.encoding
        basis = planning.better_basis(plan, moments, INFLATION_FLOAT32 if plan.float32 else INFLATION_FULL)
        if basis is None and (plan.net is None or candidates >= min(self.enough(plan, plan.net), moments.rows)):
            return None
        squares = moments.squares
        squares[: moments.dense + 1] *= basis is None
        return replace(
            plan,
            encoding=replace(encoding, basis=basis or encoding.basis, keys=moments.keys, classes=moments.classes),
            net=plan.net and Net.of(plan.net.size, moments.rows),
            squares=squares,
            outcomes=moments.outcome_weights,
            pilot=None,
        )

    def enough(self, plan: Plan, net: Net) -> int:
        """The fewest candidates that will do."""
        return net.size

    def _peek(self, request: Request, spots: int, rows: int | None) -> tuple[Plan, Handle | None, int]:
        partitions, runner = self.source.partitions, self.runner
        places = np.unique(np.linspace(0, len(partitions) - 1, spots).round().astype(int))
        head = partial(_head, request.schema(request.roles), rows and -(-rows // len(places)))
        peek = runner.fold(head, [partitions[i] for i in places], _joined, "peek")
        planned = runner.submit(_plan, request, peek, self.source.rows, len(partitions) / len(places))
        plan, share, total = runner.fetch(planned)
        self.passes += share
        return plan, runner.submit(survey.survey, plan, peek) if share == 1 else None, total

    def _checked(self, plan: Plan, moments: Moments) -> Moments:
        if not moments.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in moments.dropped.items())
            raise InputError(f"No row of {self.source.location} is left to learn from{reasons and ': '}{reasons}.")
        planning.check_finite(moments, plan)
        return moments


def _moments(found: Survey) -> Moments:
    assert found.moments is not None
    return found.moments


def _head(schema: pa.Schema, rows: int | None, partition: Partition) -> LoadedPartition:
    return LoadedPartition(list(partition.chunks(schema, rows)), partition.rows)


def _joined(parts: Sequence[LoadedPartition]) -> LoadedPartition:
    return LoadedPartition([chunk for part in parts for chunk in part.loaded], sum(part.rows for part in parts))


def _plan(request: Request, peek: LoadedPartition, total: int | None, stride: float) -> tuple[Plan, float, int]:
    """The plan, the share of the rows that the peek has seen, and their total.

    Without footers to tell the `total`, the partitions that were visited stand for the others.
    """
    seen = sum(map(len, peek.loaded))
    if not seen:
        peek = LoadedPartition([Chunk.empty(request.schema(request.roles))], 0)
    whole = seen == total or (stride == 1 and seen == peek.rows)
    total = total or max(int(peek.rows * stride), seen + (not whole), 1)
    return planning.make_plan(request, peek, total, whole), 1 if whole else seen / total, total
