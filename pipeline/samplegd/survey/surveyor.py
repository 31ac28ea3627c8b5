"""Peek at the data, plan a survey, and run it, again if need be, until the plan holds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from samplegd.data.parquet import OddFileError
from samplegd.data.source import LoadedPartition, Partition, Source
from samplegd.design.levels import sorted_keys
from samplegd.design.roles import Roles, choose
from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError
from samplegd.scan.layout import Layout
from samplegd.scan.moments import Moments
from samplegd.scan.statistic import sweep
from samplegd.survey.memory import Budget
from samplegd.survey.peek import Request, plan_from_peek
from samplegd.survey.plan import Needs, Plan, WrongGuessError
from samplegd.survey.study import Cost, Study
from samplegd.survey.sweep import Survey, Surveyed

SHORT_PEEK, PILOT_PEEK = 4, 8  # the partitions that a peek visits, without and with a pilot fit
PEEK_ROWS, PEEK_VALUES = 16_000, 250_000  # the most in a short peek
INFLATION, INFLATION_FLOAT32 = 1e5, 1e3  # how far a survey's rounding errors may be magnified before it is made again
MOST_AMENDMENTS = 9


class Surveyor:
    """Makes one `Study`, and counts what that reads. With --state, a subclass overrides the steps of `study`."""

    def __init__(self, open_source: Callable[[bool], Source], needs: Needs, runner: Runner) -> None:
        """`open_source(True)` may presume that many small files are alike, without reading all their footers."""
        self.began, self.open_source, self.needs, self.runner = time.perf_counter(), open_source, needs, runner
        self.source, self.passes = open_source(True), 0.0

    def study(self) -> Study:
        """Survey the data. Whatever the peek or the presumed footers got wrong is found here, and costs a new try."""
        request, plan, amendments = None, None, 0
        while True:
            try:
                request = request or self._request()
                plan, handle = (plan, None) if plan else self.plan(request)
                handle = self.survey(plan) if handle is None else handle
                moments, candidates = self.runner.fetch(self.runner.submit(Surveyed.without_rows, handle))
                self._check(plan, moments)
            except WrongGuessError as wrong:
                assert request is not None
                roles, numeric = (plan or request).roles.without(wrong.left_out), wrong.numeric_target
                request, plan = replace(request, roles=roles, numeric_target=numeric or request.numeric_target), None
            except (OddFileError, InputError) as error:  # an option may name a column that only unread files have
                if isinstance(error, InputError) and not (self.source.presumed and self.passes < 1):
                    raise
                self.source, request, plan = self.open_source(False), None, None
            else:
                better = self.amended(plan, moments, candidates) if amendments < MOST_AMENDMENTS else None
                if better is None:
                    return self.finished(request, plan, handle, moments.seen())
                plan, amendments = better, amendments + 1

    def roles(self) -> Roles:
        return choose(self.source, self.needs.columns, self.needs.split.holdout_by)

    def plan(self, request: Request) -> tuple[Plan, Handle | None]:
        """Return the plan, and the survey too if the peek was the whole data."""
        needs, budget, total, dense = self.needs, request.budget, self.source.rows, len(request.roles.design.dense) + 1
        size = (needs.sampling.sample_size or budget.sample_size(total or 0, dense, dense, 1)) * needs.candidates
        budget.check(dense, dense, 1, min(size, total or size))
        short = int(max(min(PEEK_ROWS, PEEK_VALUES // dense, (total or np.inf) / 50), 1000, 4 * (dense - 1)))
        if total is not None and total <= max(size, short):
            return self._peek(request, len(self.source.partitions), None)[:2]
        may_be_linear = needs.family.family in (None, "gaussian") and needs.family.link in (None, "identity")
        if not needs.pilot or total is None or (may_be_linear and not request.labelled):
            plan, handle, total = self._peek(replace(request, needs=replace(needs, pilot=None)), SHORT_PEEK, short)
            family = plan.encoding.family
            if not needs.pilot or handle is not None or (family and family.least_squares):
                return plan, handle
        return self._peek(request, PILOT_PEEK, max(budget.pilot_size(total, dense), short))[:2]

    def survey(self, plan: Plan) -> Handle:
        """Make one pass, and return a handle to its `Surveyed` value."""
        self.passes += 1
        survey = Survey(plan)
        return sweep(survey, self.runner, self.source.partitions, survey.read, "survey")

    def amended(self, plan: Plan, moments: Moments, candidates: int) -> Plan | None:
        """Return the plan for another survey, if the peek misjudged the columns' conditioning or the number of rows."""
        basis = plan.better_basis(moments, INFLATION_FLOAT32 if plan.float32 else INFLATION)
        if basis is None and candidates >= min(self.enough_candidates(plan), moments.rows):
            return None
        rule = plan.rule and plan.rule.of(plan.rule.size, moments.rows)
        plan = replace(plan.expecting(moments), pilot=None, rule=rule)
        if basis is None:
            return plan
        masses = plan.masses and plan.masses.levels_only(moments.dense)
        return replace(plan, encoding=replace(plan.encoding, basis=basis), masses=masses)

    def enough_candidates(self, plan: Plan) -> int:
        """Return the fewest candidates that make a second survey needless."""
        return plan.rule.size if plan.rule else 0

    def finished(self, request: Request, plan: Plan, handle: Handle, moments: Moments) -> Study:
        """Return the study, with the levels and classes in their final order."""
        design, pilot = plan.encoding.design, None
        keys = sorted_keys(moments.keys, list(design.term_of), self.source.columns)
        moments = moments.arranged(keys, request.ordered(moments.classes))
        if plan.pilot and (sums := moments.at_pilot):
            pilot = plan.encoding.basis.rearranged(plan.pilot.theta, plan.encoding.keys, keys), sums
        encoding, layout = plan.expecting(moments).encoding, Layout(moments, plan.encoding.basis.over(keys), design)
        cost = Cost(self.passes, self.source.files, time.perf_counter() - self.began)
        return Study(self.source, self.runner, plan, encoding, layout, handle, pilot, cost)

    def _request(self) -> Request:
        budget = Budget(self.runner.task_memory, len(self.source.partitions), self.needs.folds)
        return Request(self.needs, replace(self.source, partitions=(), sizes=None), self.roles(), budget)

    def _check(self, plan: Plan, moments: Moments) -> None:
        if not moments.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in moments.dropped.items())
            raise InputError(f"No row of {self.source.location} is left to learn from{reasons and ': '}{reasons}.")
        plan.check(moments.keys, moments.classes, moments.rows)

    def _peek(self, request: Request, spots: int, rows: int | None) -> tuple[Plan, Handle | None, int]:
        """Plan from the first `rows` in all of a spread of partitions. Also returns the total of rows to expect."""
        partitions, runner = self.source.partitions, self.runner
        places = np.unique(np.linspace(0, len(partitions) - 1, spots).round().astype(int))
        head = partial(_head, request.schema(request.roles), rows and -(-rows // len(places)))
        peek = runner.fold(head, [partitions[i] for i in places], _joined, "peek")
        planned = runner.submit(plan_from_peek, request, peek, self.source.rows, len(partitions) / len(places))
        plan, share, total = runner.fetch(planned)
        self.passes += share
        return plan, runner.submit(Survey(plan).of, peek) if share == 1 else None, total


def _head(schema: pa.Schema, rows: int | None, partition: Partition) -> LoadedPartition:
    return LoadedPartition(list(partition.chunks(schema, rows)), partition.rows)


def _joined(parts: Sequence[LoadedPartition]) -> LoadedPartition:
    return LoadedPartition([chunk for part in parts for chunk in part.loaded], sum(part.rows for part in parts))
