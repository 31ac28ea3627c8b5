"""Peek at the data, plan a survey, and run it, again if need be, until the plan holds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.parquet import FilePartition, OddFileError
from samplegd.data.source import LoadedPartition, Partition, Source
from samplegd.design.binding import with_response
from samplegd.design.encoding import BeyondBoundsError
from samplegd.design.roles import Roles, choose
from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError
from samplegd.glm.linalg import padded
from samplegd.sampling import pca
from samplegd.sampling.candidates import Guide
from samplegd.sampling.scores import Masses
from samplegd.scan.expansion import Expansion
from samplegd.scan.moments import Moments, merge_moments
from samplegd.scan.statistic import sweep
from samplegd.survey.knots import with_knots
from samplegd.survey.memory import Budget
from samplegd.survey.peek import Request, plan_from_peek
from samplegd.survey.plan import Needs, Plan, WrongGuessError
from samplegd.survey.schedule import Slot, Units, backwards, fraction_of, schedule
from samplegd.survey.study import Cost, Stage, Study, joined
from samplegd.survey.sweep import Survey, Surveyed

# Without and with a pilot fit: the most partitions that a peek visits, and the share of a pass that it may fetch.
SHORT_PEEK, PILOT_PEEK = (4, 0.03), (8, 0.09)
PAGE_ROWS = 150_000  # as many values as a column's dictionary page and its first data page can hold
SMALL_ROWS = 1_000_000  # with fewer, what a peek fetches does not matter
PEEK_ROWS, PEEK_VALUES = 16_000, 250_000  # the most in a short peek
CONDITIONING_SHARE = 0.25  # of the rows: the most that a peek takes to judge wide columns, and spare a second pass
INFLATION, INFLATION_FLOAT32 = 1e5, 1e3  # how far a survey's rounding errors may be magnified before it is made again
MOST_AMENDMENTS = 9
WIDEST_IN_STAGES = 1024  # coefficients. Each stage keeps a Hessian and solves with it
KEPT_SHARE = 0.03  # of the rows: keeping more for the remainder would cost about as much as another pass


class Surveyor:
    """Makes one `Study`, and counts what that reads. With --state, a subclass overrides the steps of `study`."""

    def __init__(self, open_source: Callable[[bool], Source], needs: Needs, runner: Runner) -> None:
        """`open_source(True)` may presume that many small files are alike, without reading all their footers."""
        self.began, self.needs, self.runner = time.perf_counter(), needs, runner
        self.open_source = lambda presume: with_response(open_source(presume), needs.columns)
        self.passes, self.files_read, self.stage_count = 0.0, set[str](), 0
        self._open(presume=True)

    def study(self) -> Study:
        """Survey the data. Whatever the peek or the presumed footers got wrong is found here, and costs a new try."""
        request, plan, amendments = None, None, 0
        while True:
            try:
                request = request or self._request()
                plan, peeked = (plan, None) if plan else self.plan(request)
                stages, latest = self.survey(plan) if peeked is None else ([self._stage(peeked, (), 0, 0)], plan)
                moments = merge_moments([stage.moments for stage in stages])
                self._check(plan, moments)
            except WrongGuessError as wrong:
                assert request is not None
                roles, numeric = (plan or request).roles.without(wrong.left_out), wrong.numeric_target
                request, plan = replace(request, roles=roles, numeric_target=numeric or request.numeric_target), None
            except BeyondBoundsError:
                if not self.forget_knots():
                    raise
                request, plan = None, None
            except (OddFileError, InputError) as error:  # an option may name a column that only unread files have
                if isinstance(error, InputError) and not (self.source.presumed and self.passes < 1):
                    raise
                self._open(presume=False)
                request, plan = None, None
            else:
                candidates = sum(stage.candidates for stage in stages)
                better = self.amended(plan, moments, candidates) if amendments < MOST_AMENDMENTS else None
                if better is None:
                    return self._with_pilot(self.finished(request, latest, stages, moments.seen()), plan)
                plan, amendments = better, amendments + 1

    def roles(self) -> Roles:
        return choose(self.source, self.needs.columns, self.needs.split.holdout_by)

    def forget_knots(self) -> bool:
        """Drop the knots that `roles` took from an earlier run. Returns whether there were any."""
        return False

    def plan(self, request: Request) -> tuple[Plan, Handle | None]:
        """Return the plan, and the survey too if the peek was the whole data."""
        needs, budget, total, dense = self.needs, request.budget, self.source.rows, len(request.roles.design.dense) + 1
        size = (needs.sampling.sample_size or budget.sample_size(total or 0, dense, dense, 1)) * needs.candidates
        budget.check(dense, dense, 1, min(size, total or size))
        short = int(max(min(PEEK_ROWS, PEEK_VALUES // dense, (total or np.inf) / 50), 1000))
        if 4 * dense < CONDITIONING_SHARE * (total or np.inf):
            short = max(short, 4 * (dense - 1))
        if total is not None and total <= max(size, short):
            return self._peek(request, len(self.source.partitions), None)[:2]
        may_be_linear = needs.family.family in (None, "gaussian") and needs.family.link in (None, "identity")
        if not needs.anchors or total is None or (may_be_linear and not self._likely_labelled(request)):
            plan, handle, total = self._peek(
                replace(request, needs=replace(needs, anchors=None)), self._spots(*SHORT_PEEK), short
            )
            family = plan.encoding.family
            if not needs.anchors or handle is not None or (family and family.least_squares):
                return plan, handle
        return self._peek(request, self._spots(*PILOT_PEEK), max(budget.pilot_size(total, dense), short))[:2]

    def _likely_labelled(self, request: Request) -> bool:
        """Whether the target holds labels, or the footers that were read show only 0 and 1 in it."""
        extent = self.source.columns[str(self.needs.columns.target)].extent
        return bool(request.labelled or (request.labelled is None and extent and (extent.low, extent.high) == (0, 1)))

    def _spots(self, most: int, share: float) -> int:
        """Return how many places a peek may visit for about this `share` of a pass. Each costs whole pages."""
        rows, first = self.source.rows or 0, self.source.partitions[0]
        if rows < SMALL_ROWS or not isinstance(first, FilePartition):
            return most
        return int(np.clip(share * rows / min(first.pieces[0].groups[0].rows, PAGE_ROWS), 2, most))

    def survey(self, plan: Plan) -> tuple[list[Stage], Plan]:
        """Make one pass. Returns its stages, and the plan that the last of them was read under."""
        units = Units.of(self.source)
        plan, slots = self.scheduled(plan, units.sizes, units.sizes.sum())
        return self.read_stages(plan, [(units.partitions(slot.units, plan.shape[1]), slot) for slot in slots])

    def scheduled(self, plan: Plan, sizes: np.ndarray, total: float) -> tuple[Plan, list[Slot]]:
        """Cut units of these `sizes` into stages, and make room in the plan for the rows that those should keep."""
        dense, width, outputs = plan.shape
        if not (plan.anchor and plan.rule and len(sizes)) or width * outputs > WIDEST_IN_STAGES:
            return plan, [Slot(np.arange(len(sizes)), plan.rows)]
        size, needs = plan.rule.size, self.needs
        worthwhile = size if needs.sampling.sample_size else max(KEPT_SHARE * plan.rows, size)
        room = max(min(plan.budget.most_rows(dense, width, outputs) - size, worthwhile), 0)
        slots = schedule(sizes * plan.rows / total, plan.rows, plan.anchor, needs.tol, size, room, needs.split.seed)
        extra = max(int(sum(slot.kept for slot in slots)), plan.rule.extra)
        return replace(plan, rule=replace(plan.rule, extra=extra)), slots

    def read_stages(self, plan: Plan, work: Sequence[tuple[Sequence[Any], Slot]]) -> tuple[list[Stage], Plan]:
        """Survey each stage's items, with the anchor and the PCA of all the rows before them."""
        stages, self.stage_count = list[Stage](), len(work)
        for number, (items, slot) in enumerate(work):
            if stages and (moments := merge_moments([stage.moments for stage in stages])).rows > 2 * moments.width:
                plan.better_basis(moments, np.inf)  # refuses values that are too large to square
                with_rows = partial(self._with_rows, plan.over(moments.keys, moments.classes), stages)
                plan = plan.guided(moments, with_rows)
            guide = plan.guide and replace(plan.guide, remainder_rows=slot.kept * plan.rows / max(slot.rows, 1))
            stages.append(self.read(replace(plan, guide=guide), items, number, frozenset()))
            self.passes += stages[-1].passes
            self.files_read |= stages[-1].files
        return stages, plan

    def _with_rows(self, plan: Plan, stages: list[Stage], fn: Callable[..., Any], *arguments: Any) -> Any:
        candidates = self.runner.submit(joined, plan.encoding, *(stage.surveyed for stage in stages))
        return self.runner.fetch(self.runner.submit(fn, candidates, *arguments))

    def read(self, plan: Plan, partitions: Sequence[Any], number: int, stale: frozenset[int]) -> Stage:
        """The `StageReader` for which a stage is one part."""
        source, survey = self.source, Survey(replace(plan, guide=plan.guide and replace(plan.guide, part=number)))
        handle = sweep(survey, self.runner, partitions, survey.read, "verify" if stale else "survey")
        self.meanwhile(plan, number)
        share = (
            sum(p.rows for p in partitions) / source.rows if source.rows else len(partitions) / len(source.partitions)
        )
        return self._stage(handle, partitions, number, share)

    def meanwhile(self, plan: Plan, number: int) -> None:
        """Use the wait for the stage with this `number`. The last is the longest, so dask-ml is made ready then."""
        if number == self.stage_count - 1 and (plan.rule or self.needs.pca):
            pca.prepare(self.stage_count, plan.encoding.dense - 1)

    def _stage(self, surveyed: Handle, partitions: Sequence[Any], number: int, share: float) -> Stage:
        moments, candidates = self.runner.fetch(self.runner.submit(Surveyed.without_rows, surveyed))
        read = partitions or self.source.partitions
        files = frozenset(piece.file.name for p in read if isinstance(p, FilePartition) for piece in p.pieces)
        return Stage(read, {number: share or 1}, surveyed, moments, candidates, share, files)

    def amended(self, plan: Plan, moments: Moments, candidates: int) -> Plan | None:
        """Return the plan for another survey, if the peek misjudged the columns' conditioning or the number of rows."""
        basis = plan.better_basis(moments, INFLATION_FLOAT32 if plan.float32 else INFLATION)
        if basis is None and candidates >= min(self.enough_candidates(plan), moments.rows):
            return None
        rule = plan.rule and plan.rule.of(plan.rule.size, moments.rows)
        plan = replace(plan.expecting(moments), rule=rule)
        if basis is None:
            return plan
        masses = Masses.of(moments.totals).levels_only(moments.dense)
        old, new = plan.encoding.basis.over(moments.keys), basis.over(moments.keys)

        def moved(theta: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(padded(theta, (len(theta), moments.width)) @ old.matrix @ new.inverse)

        directions, anchor = plan.directions, plan.anchor
        guide = Guide(masses, None if directions is None else moved(directions))
        anchor = anchor and anchor.at(moved(anchor.derivatives.theta)).in_double_precision()
        return replace(plan, encoding=replace(plan.encoding, basis=basis), guide=guide, anchor=anchor)

    def enough_candidates(self, plan: Plan) -> int:
        """Return the fewest candidates that make a second survey needless."""
        return plan.rule.size if plan.rule else 0

    def finished(self, request: Request, plan: Plan, stages: list[Stage], moments: Moments) -> Study:
        """Return the study, with the levels and classes in their final order."""
        keys = plan.encoding.design.sorted_keys(moments.keys, self.source.columns)
        moments = moments.arranged(keys, request.ordered(moments.classes))
        plan, files = plan.expecting(moments), len(self.files_read.union(*(stage.files for stage in stages)))
        cost = Cost(self.passes * self.fraction, files, time.perf_counter() - self.began, self.fraction)
        layout, expansion = plan.layout(moments.without_expansion()), Expansion.of(moments.totals)
        return Study(self.source, self.runner, plan, layout, tuple(stages), self.read, expansion, None, cost)

    @staticmethod
    def _with_pilot(study: Study, first: Plan) -> Study:
        anchor = first.over(study.encoding.keys, study.encoding.classes).anchor
        return replace(study, pilot=anchor.derivatives.theta if anchor else None)

    def _open(self, presume: bool) -> None:
        self.source, self.fraction, split = self.open_source(presume), 1.0, self.needs.split
        if split.fraction is not None:
            self.source, self.fraction = fraction_of(self.source, split.fraction, split.seed)

    def _request(self) -> Request:
        budget = Budget(self.runner.task_memory, len(self.source.partitions), self.needs.folds)
        request = Request(self.needs, replace(self.source, partitions=(), sizes=None), self.roles(), budget)
        roles, passes = with_knots(request.roles, self.source, request.rows, request.schema(request.roles), self.runner)
        self.passes += passes
        return replace(request, roles=roles)

    def _check(self, plan: Plan, moments: Moments) -> None:
        if not moments.rows:
            reasons = self.source.skipped.reasons(moments.dropped)
            raise InputError(f"No row of {self.source.location} is left to learn from{reasons and ': '}{reasons}.")
        plan.check(moments.keys, moments.classes, moments.rows)

    def _peek(self, request: Request, spots: int, rows: int | None) -> tuple[Plan, Handle | None, int]:
        """Plan from the first `rows` in all of a spread of partitions. Also returns the total of rows to expect."""
        partitions, runner = self.source.partitions, self.runner
        places = np.unique(np.linspace(0, len(partitions) - 1, spots).round().astype(int))
        head = partial(_head, request.schema(request.roles), rows and -(-rows // len(places)))
        visited = [partitions[i] for i in places]
        if rows and len(visited) > 1:  # data that is sorted by a rare outcome has it only at the very end
            visited[-1] = backwards(visited[-1])
        peek = runner.fold(head, visited, _joined, "peek")
        planned = runner.submit(plan_from_peek, request, peek, self.source.rows, len(partitions) / len(places))
        plan, share, total = runner.fetch(planned)
        self.passes += share
        return plan, runner.submit(Survey(plan).of, peek) if share == 1 else None, total


def _head(schema: pa.Schema, rows: int | None, partition: Partition) -> LoadedPartition:
    return LoadedPartition(list(partition.chunks(schema, rows)), partition.rows)


def _joined(parts: Sequence[LoadedPartition]) -> LoadedPartition:
    return LoadedPartition([chunk for part in parts for chunk in part.loaded], sum(part.rows for part in parts))
