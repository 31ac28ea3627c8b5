"""Survey with `--state`: read only the rows that no stored entry covers.

`CachingSurveyor` runs on the client and `EntryCache` on the workers, so candidate rows never pass through the client.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.listing import Listing
from samplegd.data.schema import conform
from samplegd.data.source import Source
from samplegd.design.design import Design
from samplegd.design.roles import Roles
from samplegd.engine.runner import Handle, Runner
from samplegd.sampling.candidates import Candidates
from samplegd.scan.moments import Moments
from samplegd.scan.totals import Total
from samplegd.state import index
from samplegd.state.documents import Document, digest
from samplegd.state.folder import StateFolder
from samplegd.state.grouping import SUMMARY_SHARE, Coverage, Entry, Selection
from samplegd.state.index import Index
from samplegd.survey.peek import Request
from samplegd.survey.plan import Needs, Plan
from samplegd.survey.study import Stage, Study
from samplegd.survey.surveyor import Surveyor
from samplegd.survey.sweep import Survey, Surveyed

IDLE_BYTES = 32 << 20  # entries that a filter leaves out may take this, or as much as the summaries if that is more
ROWS_PER_COLUMN = 10  # the least sample for a fit whose answer does not rest on it
WORTH_THINNING = 0.8  # an entry is written again when only this share of its candidates is still needed
CANDIDATE_ARRAYS = ("ids", "u", "score", "eta", "cells", "least")

log = logging.getLogger("samplegd")


@dataclass(frozen=True)
class CachedStudy(Study):
    """A study that came through the state, with the keys under which its fits can be stored."""

    folder: StateFolder
    plan_id: str  # equal for studies that have the same working columns
    rows_id: str  # equal for studies of the same rows too

    stores_passes = True


class CachingSurveyor(Surveyor):
    """Takes the features, the plan and each entry's survey from the state, where it has them."""

    def __init__(
        self, listing: Listing, source: Source, needs: Needs, runner: Runner, location: str,
        storage_options: Mapping[str, Any] | None, any_sample: bool,
    ) -> None:  # fmt: skip
        """Each job and target has a subfolder of its own. `any_sample` says that a correction follows the sample."""
        super().__init__(lambda presume: source, needs, runner)
        target = needs.columns.target
        job = "sample" if needs.all_columns else "pca" if not target else "train" if needs.candidates else "train-full"
        self.folder = StateFolder.open(location, f"{job}-{digest(target)[:8]}" if target else job, storage_options)
        self.choice, self.any_sample = index.choice_key(listing, needs), any_sample
        self.selection = Selection(listing, self.source)
        self.features, stored = self._chosen("features"), self._chosen("index")
        self.index = Index(stored) if stored else None  # until a survey finds it wanting
        self.usable, self.idle = self.selection.usable_and_idle(self.index.coverages if self.index else ())
        self.entries: list[Entry] = []

    @property
    def unchanged(self) -> bool:
        """Whether the last finished survey was of these very row groups."""
        return self.index is not None and self.index["fingerprint"] == self.selection.fingerprint

    def roles(self) -> Roles:
        roles = index.same_features(self.features, self.source, self.needs) if self.features else super().roles()
        if self.index and self.usable:  # the entries were made under the stored knots
            return replace(roles, design=roles.design.having_learnt(Design.from_json(self.index["terms"]).factors))
        return roles

    def forget_knots(self) -> bool:
        log.info("New rows are beyond the range of a spline, so its knots are placed anew and every file is read")
        stored, self.index, self.usable, self.idle = self.index, None, [], []
        return stored is not None

    def plan(self, request: Request) -> tuple[Plan, Handle | None]:
        self.request = request
        if self.index and not self.entries and (self.usable or self.idle):
            if plan := self.index.plan(request, self.features is not None):
                if self.unchanged and self.index["sample_size"] == self.needs.sampling.sample_size:
                    return plan, None
                return plan.grown(self.selection.rows / self.index["file_rows"], self.selection.rows), None
            log.info("The options, a column's type or the release have changed, so the state is made anew")
        self.index, self.usable, self.idle = None, [], []
        return super().plan(request)[0], None

    def survey(self, plan: Plan) -> tuple[list[Stage], Plan]:
        """The index is written first, so that a run that is killed leaves entries that the next one can find."""
        self.plan_id, sizes = index.plan_key(self.request, plan), self.folder.sizes()
        self.entries = self.selection.entries(self.usable, _summary_bytes(plan), compact=not self.unchanged)
        room = max(SUMMARY_SHARE * self.selection.listing.bytes, IDLE_BYTES)  # those unused for longest go
        taken = np.cumsum([sizes.get(coverage.name(self.plan_id), 0) for coverage in self.idle])
        self.idle = self.idle[: np.count_nonzero(taken <= room)]
        self.reusable = frozenset(sizes if self.index else ())
        new = [e for e in self.entries if not (e.parts or e.coverage.name(self.plan_id) in self.reusable)]
        rows = np.array([entry.partition.rows for entry in new], float)
        plan, slots = self.scheduled(plan, rows, self.selection.rows)
        if not self.unchanged:
            self._write_index(plan, [leaf.coverage for entry in self.entries for leaf in entry.leaves], None)
        later = [[new[place] for place in slot.units] for slot in slots[1:]]
        waiting = {id(entry) for entries in later for entry in entries}
        first = [entry for entry in self.entries if id(entry) not in waiting]  # with all that are stored
        return self.read_stages(plan, list(zip([first, *later], slots, strict=True)))

    def read(self, plan: Plan, entries: Sequence[Entry], number: int, stale: frozenset[int]) -> Stage:
        """The `StageReader` for which each entry is a part. A new anchor serves the next run's rows too."""
        runner, total = self.runner, self.selection.rows
        if stale:
            self._write_index(plan, [entry.coverage for entry in self.entries], self.selection.fingerprint)
        cache = EntryCache(self.folder, plan, self.plan_id, total, bool(self.index or stale), stale)
        found = runner.fold(cache.gather, entries, cache.merge, "verify" if stale else "survey")
        self.meanwhile(plan, number)
        (moments, candidates), read = runner.fetch(runner.submit(Gathered.without_rows, found))
        if not stale and (damaged := len(self.reusable.intersection(read))):
            log.warning("Damaged entries of the state were made again: %d", damaged)
        named = {each.coverage.name(self.plan_id): each.partition for e in entries for each in (e, *e.parts)}
        shares = {_part(entry): entry.partition.rows / total for entry in entries}
        passes = sum(named[name].rows for name in read) / total
        files = frozenset(piece.file.name for name in read for piece in named[name].pieces)
        return Stage(entries, shares, runner.submit(attrgetter("surveyed"), found), moments, candidates, passes, files)

    def amended(self, plan: Plan, moments: Moments, candidates: int) -> Plan | None:
        if self.unchanged and candidates >= min(self.enough_candidates(plan), moments.rows):
            return None
        better = super().amended(plan, moments, candidates)
        if better and self.index:
            thin = better.encoding.basis is plan.encoding.basis
            log.info("The state %s, so every file is read", "has too few rows" if thin else "is badly centred now")
            self.index, self.usable, self.idle = None, [], self.idle if thin else []
        return better

    def enough_candidates(self, plan: Plan) -> int:
        """Corrected least squares is exact from any sample, so a thinner one is no reason to read files again."""
        size, encoding = super().enough_candidates(plan), plan.encoding
        exact = encoding.family and encoding.family.least_squares and self.any_sample and not self.needs.all_columns
        return min(size, ROWS_PER_COLUMN * (encoding.dense + len(encoding.keys))) if exact and self.index else size

    def finished(self, request: Request, plan: Plan, stages: list[Stage], moments: Moments) -> CachedStudy:
        """The index gets the PCA and the anchor of all the rows, for those that the next run adds."""
        if self.features is None:
            self.folder.write("features", index.feature_list(self.choice, plan.roles))
        coverages, fingerprint = [entry.coverage for entry in self.entries], self.selection.fingerprint
        plan = plan.expecting(moments)
        self._write_index(plan if self.unchanged else plan.guided(moments), coverages, fingerprint)
        self.folder.remove_all_but({coverage.name(self.plan_id) for coverage in [*coverages, *self.idle]})
        own = vars(super().finished(request, plan, stages, moments))
        return CachedStudy(**own, folder=self.folder, plan_id=self.plan_id, rows_id=digest(self.plan_id, fingerprint))

    def _chosen(self, name: str) -> Document | None:
        """Return a stored file, if it was made under this run's choice of features."""
        stored = self.folder.read(name)
        return stored if stored and stored.facts["choice"] == self.choice else None

    def _write_index(self, plan: Plan, coverages: list[Coverage], fingerprint: str | None) -> None:
        facts = {"choice": self.choice, "file_rows": self.selection.rows, "fingerprint": fingerprint}
        self.folder.write("index", Index.of(self.request, plan, [*coverages, *self.idle], self.index, **facts).stored)


def _summary_bytes(plan: Plan) -> int:
    """Estimate an entry's size without its share of the candidates: sums, names, and a row for each level."""
    encoding, columns, levels = plan.encoding, len(plan.encoding.schema), len(plan.encoding.keys)
    hessians = sum(map(len, plan.anchor.derivatives.empty().squares.values())) if plan.anchor else 0
    squares = 8 * encoding.folds * (1 + hessians) * (encoding.dense + levels + 1) ** 2
    return squares + 1000 + 50 * columns + levels * (8 * columns + 60)


def _part(entry: Entry) -> int:
    """Return the number that labels an entry's candidate rows."""
    return int(entry.coverage.groups[0])


@dataclass(frozen=True)
class Gathered:
    """The survey of some entries, and the names of those whose rows had to be read."""

    surveyed: Surveyed
    read: tuple[str, ...]

    def __sizeof__(self) -> int:
        return self.surveyed.__sizeof__()

    def without_rows(self) -> tuple[tuple[Moments, int], tuple[str, ...]]:
        return self.surveyed.without_rows(), self.read


@dataclass(frozen=True)
class EntryCache:
    """A survey whose value for each entry is kept in the state."""

    folder: StateFolder
    plan: Plan
    plan_id: str
    file_rows: int  # in all the selected files
    reuse: bool
    stale: frozenset[int]  # the entries to read again all the same

    def gather(self, entry: Entry) -> Gathered:
        """Return an entry's survey, with its candidates labelled as the entry's."""
        found = self._found(entry)
        candidates = found.surveyed.candidates
        labelled = None if candidates is None else candidates.labelled(_part(entry))
        return replace(found, surveyed=replace(found.surveyed, candidates=labelled))

    def _found(self, entry: Entry) -> Gathered:
        """Return an entry's survey: as stored, or else merged from its stored parts, or else read."""
        self.folder.check_visible()
        name, reuse = entry.coverage.name(self.plan_id), self.reuse and _part(entry) not in self.stale
        if stored := reuse and self.folder.read(name):
            found = Gathered(Surveyed(self._moments(stored), self._candidates(stored)), ())
            if len(found.surveyed.candidates or ()) >= WORTH_THINNING * len(stored.rows or ()):
                return found
        elif entry.parts and reuse:
            found = self.merge([self._found(part) for part in entry.parts])
        else:
            found = Gathered(Survey(self.plan).of(entry.partition), (name,))
        self.folder.write(name, self._document(found.surveyed))
        return found

    def merge(self, parts: Sequence[Gathered]) -> Gathered:
        read = tuple(name for part in parts for name in part.read)
        return Gathered(Survey(self.plan).merge([part.surveyed for part in parts]), read)

    def _document(self, surveyed: Surveyed) -> Document:
        moments, candidates = surveyed.moments.seen(keep_classes=True), surveyed.candidates
        totals = moments.totals
        facts = {
            "keys": moments.keys,
            "classes": moments.classes,
            "dropped": moments.dropped,
            "totals": {name: [total.shape, total.least] for name, total in totals.items()},
            "rule": None if candidates is None else astuple(candidates.rule),
            "file_rows": self.file_rows,
            "null": self._null,
        }
        arrays = {name: total.values for name, total in totals.items()}
        if candidates is None:
            return Document(facts, arrays)
        arrays |= {name: getattr(candidates, name) for name in CANDIDATE_ARRAYS}
        return Document(facts, arrays, candidates.table)

    def _moments(self, stored: Document) -> Moments:
        facts, arrays = stored.facts, stored.arrays
        totals = {name: Total(arrays[name], tuple(shape), least) for name, (shape, least) in facts["totals"].items()}
        keys = tuple(map(tuple, facts["keys"]))
        moments = Moments(self.plan.encoding.dense, keys, tuple(facts["classes"]), Counter(facts["dropped"]), totals)
        return moments if facts["null"] == self._null else moments.without_expansion()

    @property
    def _null(self) -> list[list[float]] | None:
        """The guess at the null model. Another run that shares the state may have expanded its rows with another."""
        anchor = self.plan.anchor
        return None if anchor is None or anchor.null is None else anchor.null.tolist()

    def _candidates(self, stored: Document) -> Candidates | None:
        """Scores are shares of all the rows, so they fall as the data grows. The rate rises to keep each chance.

        A column that is new since then is one that these files lack, or that only a filter looks at.
        """
        rule, rows = self.plan.rule, stored.rows
        if rule is None or rows is None:
            return None
        share, (_, floor, rate, _) = stored.facts["file_rows"] / self.file_rows, stored.facts["rule"]
        known = {name: rows[name].combine_chunks() for name in rows.column_names}
        schema = self.plan.encoding.schema
        table = pa.table([conform(known.get(f.name, pa.nulls(len(rows))), f.type) for f in schema], schema=schema)
        arrays: dict[str, Any] = {name: stored.arrays[name] for name in CANDIDATE_ARRAYS}
        own = Candidates(replace(rule, floor=floor, rate=rate / share), table, part=0 * arrays["ids"], **arrays)
        return replace(own, score=own.score * share).thinned(rule)
