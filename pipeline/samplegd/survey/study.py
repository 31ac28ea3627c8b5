"""Open the data, peek at it and survey it: what every job does first."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samplegd.data.listing import Listing, is_path, list_files, paths_in
from samplegd.data.opening import open_source
from samplegd.data.outputs import refuse_inside
from samplegd.data.parquet import OddFileError
from samplegd.data.source import Source
from samplegd.design.encoding import Encoding
from samplegd.design.levels import sorted_keys
from samplegd.engine.runner import Handle, Runner
from samplegd.errors import InputError
from samplegd.glm.families import Family
from samplegd.glm.linalg import spread
from samplegd.glm.sums import Sums
from samplegd.options import Options
from samplegd.sampling import selection
from samplegd.sampling.pca import Components, principal_components
from samplegd.scan.dataset import Partitioned
from samplegd.scan.layout import Layout
from samplegd.scan.moments import Moments
from samplegd.state.incremental import IncrementalReader
from samplegd.state.memo import Memo
from samplegd.survey import planning
from samplegd.survey.memory import Budget, can_cache
from samplegd.survey.planning import Request
from samplegd.survey.surveyor import Reader
from samplegd.survey.sweep import Plan


@dataclass(frozen=True)
class Study:
    """What one read of the data has shown."""

    source: Source
    runner: Runner
    options: Options
    plan: Plan
    encoding: Encoding  # with every level and class, in their final order
    layout: Layout
    survey: Handle  # it holds the candidate rows, on a worker
    anchor: tuple[np.ndarray, Sums] | None  # the pilot's coefficients, and the full data's sums there
    passes: float
    files_read: int  # by the survey
    seconds: float
    memo: Memo | None = None  # with --state

    @property
    def family(self) -> Family:
        return planning.family_of(self.encoding, self.encoding.classes, self.options)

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
        return principal_components(self.layout, features, options, None if whole else self.runner.scheduler("svd"))

    def sample(self, components: Components, size: int, tol: float) -> Handle:
        return self.runner.submit(selection.pick, self.survey, self.encoding, self.layout, components, size, tol)

    def record(self) -> dict[str, Any]:
        moments, source = self.layout.moments, self.source
        return {
            "rows": moments.rows,
            "features": list(self.encoding.design.inputs),
            "left_out": dict(self.plan.roles.left_out),
            "dropped": dict(moments.dropped),
            "inputs": {"data": source.location, "files": source.files, "partitions": len(source.partitions)},
            "passes": self.passes,
            "files_read": source.files if self.memo and self.memo.swept else self.files_read,
            "seconds": self.seconds,
        }


def study(data: Any, options: Options, runner: Runner, sample: bool, pilot: bool, carry: bool = False) -> Study:
    """`sample` keeps candidate rows, with every column if they `carry`. `pilot` prepares for a correction."""
    began = time.perf_counter()
    job = "sample" if carry else "pca" if not options.target else "train" if sample else "train-full"
    reader = _reader(data, options, runner, job, presume=True)
    try:
        plan, handle, moments = reader.settle(request := _request(reader, options, sample, pilot, carry))
    except (OddFileError, InputError) as error:  # an option may name a column that only the unread files have
        if not (isinstance(error, OddFileError) or (reader.source.presumed and reader.passes < 1)):
            raise
        spent, reader = reader.passes, _reader(data, options, runner, job, presume=False)
        reader.passes += spent
        plan, handle, moments = reader.settle(request := _request(reader, options, sample, pilot, carry))
    encoding, layout, anchor = _final(request, plan, moments.seen())
    cost = reader.passes, reader.files_read, time.perf_counter() - began
    return Study(reader.source, runner, options, plan, encoding, layout, handle, anchor, *cost, reader.memo())


def _request(reader: Reader, options: Options, sample: bool, pilot: bool, carry: bool) -> Request:
    source = reader.source
    budget = Budget(reader.runner.task_memory, len(source.partitions), options.folds if options.alpha == "cv" else 1)
    carried = tuple(n for n, column in source.columns.items() if n not in options.exclude and not column.conflict)
    header = replace(source, partitions=(), sizes=None)
    return Request(header, options, reader.roles(options), budget, sample, pilot, carried if carry else ())


def _reader(data: Any, options: Options, runner: Runner, job: str, presume: bool) -> Reader:
    if options.state is None:
        return Reader(open_source(data, options, runner, presume), runner)
    if is_path(data):
        refuse_inside(options.state, paths_in(data), "--state", options.storage_options)
        data = list_files(data, options.storage_options)
    if not isinstance(data, Listing):
        raise InputError("--state needs the path of Parquet files, and serves train, pca and sample.")
    return IncrementalReader(data, open_source(data, options, runner), runner, options, job)


def _final(request: Request, plan: Plan, moments: Moments) -> tuple[Encoding, Layout, tuple[np.ndarray, Sums] | None]:
    encoding, pilot = plan.encoding, plan.pilot
    keys = sorted_keys(moments.keys, list(encoding.design.term_of), request.source.columns)
    classes = request.ordered(moments.classes)
    places, moments = moments.places(keys), moments.arranged(keys, classes)
    anchor = None
    if pilot and moments.anchor and np.isfinite(moments.anchor.squares["hessian"]).all():
        anchor = spread(pilot.theta, places[: pilot.theta.shape[1]], moments.width, 1), moments.anchor
    layout = Layout(replace(moments, anchor=None), encoding.basis.over(keys), encoding.design)
    return replace(encoding, keys=keys, classes=classes), layout, anchor
