"""Survey with `--state`: read only the rows that no stored entry covers."""

import logging
from dataclasses import replace
from operator import attrgetter

import numpy as np

from samplegd.data.listing import Listing
from samplegd.data.source import Source
from samplegd.design.roles import Roles
from samplegd.engine.runner import Handle, Runner
from samplegd.options import Options
from samplegd.sampling.candidates import Net
from samplegd.scan.moments import Moments
from samplegd.state import index
from samplegd.state.codec import digest
from samplegd.state.entries import Gatherer
from samplegd.state.grouping import SUMMARY_SHARE, Cover, Entry, Selection
from samplegd.state.index import Index, Settled
from samplegd.state.memo import Memo
from samplegd.state.shelf import Shelf
from samplegd.survey.planning import Request
from samplegd.survey.surveyor import Reader
from samplegd.survey.sweep import Plan

IDLE_BYTES = 32 << 20  # entries that a filter leaves out may take this, or as much as the summaries if that is more
ROWS_PER_COLUMN = 10  # the least sample for a fit whose answer does not rest on it

log = logging.getLogger("samplegd")


class IncrementalReader(Reader):
    def __init__(self, listing: Listing, source: Source, runner: Runner, options: Options, job: str) -> None:
        """Each `job` and target has a subfolder of its own, so that they can share a state."""
        super().__init__(source, runner)
        name = f"{job}-{digest(options.target)[:8]}" if options.target else job
        shelf = Shelf.open(str(options.state), name, options.storage_options)
        self.shelf, self.options, self.choice = shelf, options, index.choice_of(listing, options)
        self.selection, self.rows = Selection(listing, source), source.rows or 0
        stored: Index | None = shelf.read("index", index.classes())
        self.stored = stored if stored and stored.choice == self.choice else None  # until a survey finds it wanting
        settled: Settled | None = shelf.read("features", [Settled])
        self.settled = settled if settled and settled.choice == self.choice else None
        self.usable, self.idle = self.selection.sort(self.stored.covers if self.stored else ())
        self.entries: list[Entry] = []
        self.read: set[str] = set()

    def roles(self, options: Options) -> Roles:
        return index.same_features(self.settled, self.source, options) if self.settled else super().roles(options)

    def settle(self, request: Request) -> tuple[Plan, Handle, Moments]:
        plan, handle, moments = super().settle(request)
        if self.stored and self.stored.moments and self.unchanged:
            moments = self.stored.moments  # the same to the last digit, in whatever order this run merged
        if self.settled is None:
            self.shelf.write("features", Settled(self.choice, plan.roles.design.names, dict(plan.roles.left_out)))
        self._write_index(plan, [entry.cover for entry in self.entries], replace(moments, anchor=None))
        self.shelf.sweep({cover.name(self.plan_id) for cover in [*(entry.cover for entry in self.entries), *self.idle]})
        self.files_read = len(self.read)
        return plan, handle, moments

    def memo(self) -> Memo:
        return Memo(self.shelf, self.plan_id, digest(self.plan_id, self.selection.fingerprint))

    @property
    def unchanged(self) -> bool:
        return bool(self.stored and self.stored.moments and self.stored.fingerprint == self.selection.fingerprint)

    def plan(self, request: Request) -> tuple[Plan, Handle | None]:
        self.request = request
        if self.stored and not self.entries and (self.usable or self.idle):
            if plan := index.restored(self.stored, request, self.settled is not None):
                return self._for_todays_rows(plan, self.stored), None
            log.info("The options, a column's type or the release have changed, so the state is made anew")
        self.stored, self.usable, self.idle = None, [], []
        return super().plan(request)[0], None

    def survey(self, plan: Plan) -> Handle:
        """The index is written first, so that a run that is killed leaves entries that the next one can find."""
        self.plan_id, present = index.id_of(self.request, plan), self.shelf.sizes()
        self.entries = self.selection.entries(self.usable, _summary_bytes(plan), compact=not self.unchanged)
        self.idle = self._affordable(self.idle, present)
        leaves = {leaf.cover.name(self.plan_id): leaf for entry in self.entries for leaf in entry.leaves}
        if not self.unchanged:
            self._write_index(plan, [leaf.cover for leaf in leaves.values()], None)
        gatherer, runner = Gatherer(self.shelf, plan, self.plan_id, self.rows, self.stored is not None), self.runner
        found = runner.fold(gatherer.gather, self.entries, gatherer.merge, "survey")
        read = runner.fetch(runner.submit(attrgetter("read"), found))
        self._count([leaves[name] for name in read])
        if self.stored and (damaged := len(present.keys() & read)):
            log.warning("Damaged entries of the state were made again: %d", damaged)
        return runner.submit(attrgetter("survey"), found)

    def mended(self, plan: Plan, moments: Moments, candidates: int) -> Plan | None:
        if self.unchanged and (plan.net is None or candidates >= min(self.enough(plan, plan.net), moments.rows)):
            return None
        better = super().mended(plan, moments, candidates)
        if better and self.stored:
            thin = better.encoding.basis is plan.encoding.basis
            log.info("The state %s, so every file is read", "has too few rows" if thin else "is badly centred now")
            self.stored, self.usable, self.idle = None, [], self.idle if thin else []
        return better

    def enough(self, plan: Plan, net: Net) -> int:
        """Corrected least squares is exact from any sample, so a thinner one is no reason to read files again."""
        family, options, encoding = plan.encoding.family, self.options, plan.encoding
        exact = family and family.least_squares and options.correct and not (self.request.carry or options.sample_size)
        width = encoding.dense + len(encoding.keys)
        return min(net.size, ROWS_PER_COLUMN * width) if exact and self.stored else net.size

    def _for_todays_rows(self, plan: Plan, stored: Index) -> Plan:
        """Expect what the last survey did, in proportion to the rows that are selected now."""
        if self.unchanged and stored.sample_size == self.options.sample_size:
            return plan
        rows = plan.net and Net.of(plan.net.size, 1).floor / plan.net.floor
        if last := stored.moments and stored.moments.seen():
            encoding, rows = replace(plan.encoding, keys=last.keys, classes=last.classes), last.rows
            plan = replace(plan, encoding=encoding, squares=last.squares, outcomes=last.outcome_weights)
        if not (plan.net and rows):
            return plan
        growth, dense, classes = self.rows / stored.rows, plan.encoding.dense, len(plan.encoding.classes)
        shape = dense, dense + len(plan.encoding.keys), classes if classes > 2 else 1
        size = self.options.sample_size or plan.budget.sample_size(rows * growth, *shape)
        net = Net.of(min(size, self.rows), rows * growth)
        return replace(plan, net=net, squares=plan.squares * growth, outcomes=plan.outcomes * growth)

    def _affordable(self, idle: list[Cover], sizes: dict[str, int]) -> list[Cover]:
        """A window that has rolled on leaves entries behind, and those unused for longest go."""
        room = max(SUMMARY_SHARE * self.selection.listing.bytes, IDLE_BYTES)
        taken = np.cumsum([sizes.get(cover.name(self.plan_id), 0) for cover in idle])
        return idle[: int(np.count_nonzero(taken <= room))]

    def _write_index(self, plan: Plan, covers: list[Cover], moments: Moments | None) -> None:
        shape, types = index.shape_of(self.request), index.types_of(self.request, plan)
        types = (self.stored.types if self.stored else {}) | types  # idle entries may hold more columns
        planned = shape, types, index.stripped(plan), self.options.sample_size
        selected = (*covers, *self.idle), self.rows, self.selection.fingerprint, moments
        self.shelf.write("index", Index(self.choice, *planned, *selected))

    def _count(self, read: list[Entry]) -> None:
        self.passes += sum(entry.partition.rows for entry in read) / self.rows
        self.read.update(piece.file.name for entry in read for piece in entry.partition.pieces)


def _summary_bytes(plan: Plan) -> int:
    """About what an entry takes apart from its share of the candidates: sums, names, and a row for each level."""
    columns, levels = len(plan.encoding.schema), len(plan.encoding.keys)
    return (
        8 * plan.budget.folds * (plan.encoding.dense + levels) ** 2 + 1000 + 50 * columns + levels * (8 * columns + 60)
    )
