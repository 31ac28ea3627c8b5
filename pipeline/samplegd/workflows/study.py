"""Open the data, peek at it and survey it: what every job does first."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data import roles
from samplegd.data.encoding import Encoding
from samplegd.data.opening import open_source
from samplegd.data.source import Chunk, Held, Partition, Source
from samplegd.engine.dataset import Partitioned
from samplegd.engine.memory import Budget, can_cache
from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError
from samplegd.glm.families import Family
from samplegd.glm.linalg import spread
from samplegd.glm.sums import Sums
from samplegd.options import Options
from samplegd.sampling import selection
from samplegd.sampling.candidates import Net
from samplegd.summary import planning, survey
from samplegd.summary.conditioning import refined
from samplegd.summary.layout import Layout, sorted_keys
from samplegd.summary.moments import Moments
from samplegd.summary.pca import Components, principal_components
from samplegd.summary.planning import Request
from samplegd.summary.survey import NOT_BINARY, Plan, Survey

GLANCE, PILOT = 4, 8  # the partitions that a peek visits, without and with a pilot fit
PEEK_VALUES = 25_000_000


@dataclass(frozen=True)
class Study:
    """What one read of the data has shown."""

    source: Source
    runner: Runner
    plan: Plan
    encoding: Encoding  # with every level and class, in their final order
    layout: Layout
    survey: Handle  # it holds the candidate rows, on a worker
    anchor: tuple[np.ndarray, Sums] | None  # the pilot's coefficients, and the full data's sums there
    passes: float
    files_read: int
    seconds: float

    @property
    def options(self) -> Options:
        return self.encoding.rows.options

    @property
    def family(self) -> Family:
        return planning.family_of(self.encoding, self.encoding.classes)

    @property
    def sample_size(self) -> int:
        moments = self.layout.moments
        if self.plan.net:
            return min(self.plan.net.size, moments.rows)
        return self.plan.budget.sample_size(moments.rows, moments.dense, moments.width, 1)

    def dataset(self, cache: bool = False) -> Partitioned:
        moments = self.layout.moments
        coded = len({name for name, _ in moments.keys})
        cache = cache and can_cache(moments.rows, moments.dense, coded, self.runner.total_memory)
        return Partitioned(self.runner, self.source.partitions, self.encoding.blocks, cache)

    def components(self, options: Options, levels: bool, size: int | None = None) -> Components:
        """The PCA of the numbers, and with `levels` of all encoded features. Small data needs no cluster."""
        features = np.array(list(self.layout.names), np.intp) if levels else self.layout.numbers
        whole = self.layout.moments.rows <= (size or self.sample_size)
        return principal_components(self.layout, features, options, None if whole else self.runner.scheduler())

    def sample(self, components: Components, size: int, tol: float) -> Handle:
        return self.runner.submit(_pick, self.survey, self.encoding, self.layout, components, size, tol)

    def record(self) -> dict[str, Any]:
        moments, source = self.layout.moments, self.source
        return {
            "rows": moments.rows,
            "features": list(self.plan.roles.order),
            "left_out": dict(self.plan.roles.left_out),
            "dropped": dict(moments.dropped),
            "inputs": {"data": source.location, "files": source.files, "partitions": len(source.partitions)},
            "passes": self.passes,
            "files_read": self.files_read,
            "seconds": self.seconds,
        }


def _pick(found: Survey, *arguments: Any) -> selection.Sample:
    assert found.candidates is not None
    return selection.pick(found.candidates, *arguments)


def study(data: Any, options: Options, runner: Runner, sample: bool, pilot: bool, carry: bool = False) -> Study:
    """`sample` keeps candidate rows, with every column if they `carry`. `pilot` prepares for a correction."""
    began = time.perf_counter()
    source = open_source(data, options, runner)
    budget = Budget(runner.task_memory, len(source.partitions), options.folds if options.alpha == "cv" else 1)
    carried = tuple(n for n, column in source.columns.items() if n not in options.exclude and not column.conflict)
    header = replace(source, partitions=(), sizes=None)
    request = Request(header, options, roles.choose(source, options), budget, sample, pilot, carried if carry else ())
    reader = Reader(source, runner)
    plan, handle, moments = reader.settle(request)
    encoding, layout, anchor = _final(plan, moments.seen())
    seconds = time.perf_counter() - began
    return Study(source, runner, plan, encoding, layout, handle, anchor, reader.passes, reader.files_read, seconds)


def _final(plan: Plan, moments: Moments) -> tuple[Encoding, Layout, tuple[np.ndarray, Sums] | None]:
    encoding, pilot = plan.encoding, plan.pilot
    keys = sorted_keys(moments.keys, plan.roles.order)
    classes = planning.ordered_classes(moments.classes, encoding.rows.options)
    places, moments = moments.places(keys), moments.arranged(keys, classes)
    anchor = None
    if pilot and moments.anchor and np.isfinite(moments.anchor.squares["hessian"]).all():
        anchor = spread(pilot.theta, places[: pilot.theta.shape[1]], moments.width, 1), moments.anchor
    layout = Layout(replace(moments, anchor=None), encoding.basis, encoding.features, plan.roles.order)
    return replace(encoding, keys=keys, classes=classes), layout, anchor


class Reader:
    """Plans and surveys until the plan holds, and counts what that reads."""

    def __init__(self, source: Source, runner: Runner) -> None:
        self.source, self.runner = source, runner
        self.passes = 0.0
        self.files_read = source.files

    def settle(self, request: Request) -> tuple[Plan, Handle, Moments]:
        plan, handle = self.plan(request)
        for left in reversed(range(2 * planning.REFINEMENTS + len(request.roles.order))):
            handle = self.survey(plan) if handle is None else handle
            found, candidates = self.runner.fetch(self.runner.submit(Survey.summary, handle))
            surprises = dict(found.surprises or planning.nearly_unique(plan.roles, _moments(found)))
            if surprises:
                numeric = surprises.pop(str(request.options.target), None) == NOT_BINARY or request.numeric_target
                request = replace(request, roles=plan.roles.without(surprises), numeric_target=numeric)
                plan, handle = self.plan(request)
                continue
            moments = self._checked(plan, _moments(found))
            better = _mended(plan, moments, candidates) if left > len(request.roles.order) else None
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
        numbers, total = len(request.roles.features.numeric), self.source.rows
        size = request.options.sample_size or request.budget.sample_size(total or 0, numbers + 2, numbers + 2, 1)
        request.budget.check(numbers + 2, numbers + 2, 1, min(size, total or size) if request.sample else 0)
        glance = max(min((total or np.inf) // 50, 16_000), 1000, 4 * numbers)
        if total is not None and total <= max(size if request.sample else 0, glance):
            return self._peek(request, len(self.source.partitions), None)[:2]
        options = request.options
        least_squares = options.family in (None, "gaussian") and options.link in (None, "identity")
        if not request.pilot or total is None or (least_squares and not request.labelled):
            plan, handle, total = self._peek(replace(request, pilot=False), GLANCE, int(glance))
            family = plan.encoding.family
            if not request.pilot or handle is not None or (family and family.least_squares):
                return plan, handle
        rows = min(0.075 * total, max(50_000, 100 * numbers, total / 200), 250_000, PEEK_VALUES / (numbers + 2))
        return self._peek(request, PILOT, int(max(rows, glance)))[:2]

    def _peek(self, request: Request, spots: int, rows: int | None) -> tuple[Plan, Handle | None, int]:
        partitions, runner = self.source.partitions, self.runner
        places = np.unique(np.linspace(0, len(partitions) - 1, spots).round().astype(int))
        head = partial(_head, request.schema(request.roles, coded=False), rows and -(-rows // len(places)))
        peek = runner.fold(head, [partitions[i] for i in places], _joined, "peek")
        planned = runner.submit(_plan, request, peek, self.source.rows, len(partitions) / len(places))
        plan, share, total = runner.fetch(runner.submit(_outline, planned))
        self.passes += share
        return plan, runner.submit(_survey_of, planned) if share == 1 else None, total

    def _checked(self, plan: Plan, moments: Moments) -> Moments:
        if not moments.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in moments.dropped.items())
            raise InputError(f"No row of {self.source.location} is left to learn from{reasons and ': '}{reasons}.")
        planning.check_finite(moments, plan)
        return moments


def _moments(found: Survey) -> Moments:
    assert found.moments is not None
    return found.moments


def _mended(plan: Plan, moments: Moments, candidates: int) -> Plan | None:
    """The plan for another survey, if the peek misjudged the columns' conditioning or the number of rows."""
    encoding = plan.encoding
    basis = refined(moments, encoding.basis, encoding.features, planning.INFLATION_FULL)
    if basis is None and (plan.net is None or candidates >= min(plan.net.size, moments.rows)):
        return None
    squares = np.diagonal(moments.gram).copy()
    squares[: moments.dense] *= basis is None
    return replace(
        plan,
        encoding=replace(encoding, basis=basis or encoding.basis, keys=moments.keys, classes=moments.classes),
        net=plan.net and Net.of(plan.net.size, moments.rows),
        squares=squares,
        outcomes=moments.outcome_weights,
        pilot=None,
    )


def _head(schema: pa.Schema, rows: int | None, partition: Partition) -> Held:
    return Held(list(partition.chunks(schema, rows)), partition.rows)


def _joined(parts: Sequence[Held]) -> Held:
    return Held([chunk for part in parts for chunk in part.held], sum(part.rows for part in parts))


Planned = tuple[Plan, Survey | None, float, int]


def _plan(request: Request, peek: Held, total: int | None, stride: float) -> Planned:
    """Without footers to tell the `total`, the partitions that were visited stand for the others."""
    seen = sum(map(len, peek.held))
    if not seen:
        peek = Held([Chunk.empty(request.schema(request.roles, False))], 0)
    whole = seen == total or (stride == 1 and seen == peek.rows)
    total = total or max(int(peek.rows * stride), seen + (not whole), 1)
    return *planning.make_plan(request, peek, total, whole), 1 if whole else seen / total, total


def _outline(planned: Planned) -> tuple[Plan, float, int]:
    return planned[0], planned[2], planned[3]


def _survey_of(planned: Planned) -> Survey | None:
    return planned[1]
