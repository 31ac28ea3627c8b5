"""The workers' part: load an entry, or survey its rows and store it. Candidate rows never pass through the client."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import pyarrow as pa

from samplegd.data.schema import conform
from samplegd.sampling.candidates import Candidates, InclusionRule
from samplegd.scan.moments import Moments
from samplegd.scan.totals import Total
from samplegd.state.documents import Document
from samplegd.state.folder import StateFolder
from samplegd.state.grouping import Entry
from samplegd.survey.plan import Plan
from samplegd.survey.sweep import Survey, Surveyed

WORTH_THINNING = 0.8  # an entry is written again when only this share of its candidates is still needed
CANDIDATE_ARRAYS = ("ids", "u", "score", "cells", "least")


@dataclass(frozen=True)
class Gathered:
    """The survey of some entries, and the names of those whose rows had to be read."""

    surveyed: Surveyed
    read: tuple[str, ...]

    def __sizeof__(self) -> int:
        return self.surveyed.__sizeof__()


@dataclass(frozen=True)
class EntryCache:
    """A survey whose value for each entry is kept in the state."""

    folder: StateFolder
    plan: Plan
    plan_id: str
    file_rows: int  # in all the selected files
    reuse: bool

    def gather(self, entry: Entry) -> Gathered:
        """Return an entry's survey: as stored, or else merged from its stored parts, or else read."""
        self.folder.check_visible()
        name = entry.coverage.name(self.plan_id)
        if stored := self.reuse and self.folder.read(name):
            found = Gathered(Surveyed(self._moments(stored), self._candidates(stored)), ())
            if len(found.surveyed.candidates or ()) >= WORTH_THINNING * len(stored.rows or ()):
                return found
        elif entry.parts:
            found = self.merge([self.gather(part) for part in entry.parts])
        else:
            found = Gathered(Survey(self.plan).of(entry.partition), (name,))
        self.folder.write(name, self._document(found.surveyed))
        return found

    def merge(self, parts: Sequence[Gathered]) -> Gathered:
        read = tuple(name for part in parts for name in part.read)
        return Gathered(Survey(self.plan).merge([part.surveyed for part in parts]), read)

    def _document(self, surveyed: Surveyed) -> Document:
        """A pilot's sums hold for one run only, so they are not kept."""
        moments, candidates = surveyed.moments.seen(), surveyed.candidates
        totals = {name: total for name, total in moments.totals.items() if not name.startswith("pilot")}
        facts = {
            "keys": moments.keys,
            "classes": moments.classes,
            "dropped": moments.dropped,
            "totals": {name: [total.shape, total.least] for name, total in totals.items()},
            "rule": None if candidates is None else astuple(candidates.rule),
            "file_rows": self.file_rows,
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
        return Moments(self.plan.encoding.dense, keys, tuple(facts["classes"]), Counter(facts["dropped"]), totals)

    def _candidates(self, stored: Document) -> Candidates | None:
        """Scores are shares of all the rows, so they fall as the data grows. The rate rises to keep each chance.

        A column that is new since then is one that these files lack, or that only a filter looks at.
        """
        rule, rows = self.plan.rule, stored.rows
        if rule is None or rows is None:
            return None
        share, (_, floor, rate) = stored.facts["file_rows"] / self.file_rows, stored.facts["rule"]
        known = {name: rows[name].combine_chunks() for name in rows.column_names}
        schema = self.plan.encoding.schema
        table = pa.table([conform(known.get(f.name, pa.nulls(len(rows))), f.type) for f in schema], schema=schema)
        arrays = (stored.arrays[name] for name in CANDIDATE_ARRAYS)
        own = Candidates(InclusionRule(rule.size, floor, rate / share), table, *arrays)
        return replace(own, score=own.score * share).thinned(rule)
