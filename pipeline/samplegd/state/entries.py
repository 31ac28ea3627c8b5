"""The workers' part: load an entry, or survey its rows and store it. Candidate rows never pass through the client."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from samplegd.data.schema import conform
from samplegd.sampling.candidates import Candidates, Net
from samplegd.scan.moments import Moments
from samplegd.state.grouping import Entry
from samplegd.state.shelf import Shelf
from samplegd.survey import sweep as survey
from samplegd.survey.sweep import Plan, Survey

WORTH_THINNING = 0.8  # an entry is written again when only this share of its candidates is still needed


@dataclass(frozen=True)
class Stored:
    moments: Moments
    candidates: Candidates | None
    rows: int  # in all the selected files, when the candidates were scored


@dataclass(frozen=True)
class Gathered:
    survey: Survey
    read: tuple[str, ...]  # the entries whose rows had to be read

    def __sizeof__(self) -> int:
        return self.survey.__sizeof__()


@dataclass(frozen=True)
class Gatherer:
    shelf: Shelf
    plan: Plan
    plan_id: str
    rows: int  # in all the selected files
    reuse: bool

    def gather(self, entry: Entry) -> Gathered:
        self.shelf.check_visible()
        name = entry.cover.name(self.plan_id)
        stored: Stored | None = self.shelf.read(name, (Stored, Moments, Candidates, Net)) if self.reuse else None
        if stored is not None:
            found = Gathered(Survey(stored.moments, self._up_to_date(stored)), ())
            if len(found.survey.candidates or ()) >= WORTH_THINNING * len(stored.candidates or ()):
                return found
        elif entry.parts:
            found = self.merge([self.gather(part) for part in entry.parts])
        else:
            found = Gathered(survey.survey(self.plan, entry.partition), (name,))
        if moments := found.survey.moments:
            own = replace(moments.seen() if moments.rows else moments, anchor=None)
            self.shelf.write(name, Stored(own, found.survey.candidates, self.rows))
        return found

    def merge(self, parts: Sequence[Gathered]) -> Gathered:
        read = tuple(name for part in parts for name in part.read)
        return Gathered(survey.merge(self.plan, [part.survey for part in parts]), read)

    def _up_to_date(self, stored: Stored) -> Candidates | None:
        """Scores are shares of all the rows, so they fall as the data grows. The rate rises to keep each chance."""
        old, net = stored.candidates, self.plan.net
        if old is None or net is None:
            return None
        share = stored.rows / self.rows
        own = Net(net.size, old.net.floor, old.net.rate / share)
        return replace(old, net=own, table=self._conformed(old.table), score=old.score * share).thinned(net)

    def _conformed(self, table: pa.Table) -> pa.Table:
        """A column that is new since then is one that these files lack, or that only a filter looks at."""
        columns = {}
        for field in self.plan.encoding.schema:
            known = table[field.name].combine_chunks() if field.name in table.column_names else pa.nulls(len(table))
            columns[field.name] = conform(known, field.type)
        return pa.table(columns)
