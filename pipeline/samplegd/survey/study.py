"""What one read of the data has shown, and the PCA, the sample and the further passes that follow from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from samplegd.data.source import Source
from samplegd.design.encoding import Encoding
from samplegd.engine.runner import Handle, Runner
from samplegd.glm.families import Family
from samplegd.options import SamplingOptions
from samplegd.result import Unrecorded
from samplegd.sampling import selection
from samplegd.sampling.candidates import CandidateRows, Candidates
from samplegd.sampling.pca import Components, principal_components
from samplegd.scan.dataset import Partitioned
from samplegd.scan.expansion import Anchor, Expansion
from samplegd.scan.layout import Layout
from samplegd.scan.moments import Moments, merge_moments
from samplegd.survey.memory import can_cache
from samplegd.survey.plan import Plan
from samplegd.survey.sweep import Surveyed
from samplegd.survey.target import family_of


@dataclass(frozen=True)
class Cost:
    """What a job has spent. `files_read` counts each file whose rows were read, once."""

    passes: float
    files_read: int
    seconds: float
    fraction: Unrecorded[float] = 1.0  # of the rows, that a sweep covers

    def plus(self, sweeps: float = 0.0, files_read: int = 0, seconds: float = 0.0) -> Cost:
        passes, files = self.passes + sweeps * self.fraction, max(self.files_read, files_read)
        return Cost(passes, files, self.seconds + seconds, self.fraction)


@dataclass(frozen=True)
class DataSummary:
    """The rows and columns that a job used, and the others with their reasons."""

    rows: int
    features: tuple[str, ...]
    left_out: Mapping[str, str]
    dropped: Mapping[str, int]
    inputs: Mapping[str, Any]
    swept_rows: Unrecorded[int | None] = None  # the stored rows that one sweep reads, if that is known


@dataclass(frozen=True)
class Stage:
    """The survey of some of the rows. It consists of one or more *parts*, each of which can be read again alone."""

    items: Sequence[Any]  # what its tasks read
    shares: Mapping[int, float]  # of all the rows, in each part
    surveyed: Handle
    moments: Moments
    candidates: int
    passes: float  # that it took
    files: frozenset[str]  # whose rows it read


StageReader = Callable[[Plan, Sequence[Any], int, frozenset[int]], Stage]
"""Surveys these items as the stage with this number. The parts in the set are read even if they have been stored."""


@dataclass(frozen=True)
class Study:
    """A finished survey."""

    source: Source
    runner: Runner
    plan: Plan  # with every level and class, in their final order
    layout: Layout
    stages: tuple[Stage, ...]
    read: StageReader
    expansion: Expansion | None  # of all the rows' loss
    pilot: np.ndarray | None  # the working coefficients of the first anchor
    cost: Cost

    stores_passes: ClassVar[bool] = False  # what `reread` gathers serves later runs too

    @property
    def encoding(self) -> Encoding:
        return self.plan.encoding

    @cached_property
    def candidates(self) -> Handle:
        """All the stages' `Candidates`, joined and encoded on one worker."""
        return self.runner.submit(joined, self.encoding, *(stage.surveyed for stage in self.stages))

    @property
    def shares(self) -> dict[int, float]:
        """The share of the rows in each part that can be read again."""
        return {part: share for stage in self.stages for part, share in stage.shares.items()}

    def reread(self, parts: frozenset[int], anchor: Anchor) -> Study:
        """Return the same study, with these parts' loss expanded around a new `anchor`."""
        plan, stages, cost = replace(self.plan, anchor=anchor), list(self.stages), self.cost
        for number, old in enumerate(self.stages):
            if parts & old.shares.keys():
                new = self.read(plan, old.items, number, parts)
                stages[number], cost = replace(new, files=old.files | new.files), cost.plus(new.passes)
        moments = merge_moments([stage.moments.arranged(plan.encoding.keys, plan.encoding.classes) for stage in stages])
        cost = cost.plus(files_read=len(frozenset().union(*(stage.files for stage in stages))))
        return replace(self, plan=plan, stages=tuple(stages), expansion=Expansion.of(moments.totals), cost=cost)

    @property
    def family(self) -> Family:
        return self.encoding.family or family_of(self.plan.needs.columns, self.plan.needs.family, self.encoding.classes)

    @property
    def sample_size(self) -> int:
        """The largest sample that the candidates were gathered for; without any, the size that would be usual."""
        moments, plan = self.layout.moments, self.plan
        usual = plan.budget.sample_size(moments.rows, moments.dense, moments.width, 1)
        return min(plan.rule.size, moments.rows) if plan.rule else usual

    @property
    def summary(self) -> DataSummary:
        moments, source = self.layout.moments, self.source
        inputs = {"data": source.location, "files": source.files, "partitions": len(source.partitions)}
        inputs |= {} if self.plan.needs.split.fraction is None else {"fraction": self.cost.fraction}
        inputs |= {} if source.snapshot is None else {"snapshot": source.snapshot}
        dropped, inputs = source.skipped.added_to(moments.dropped), inputs | source.skipped.facts
        features, left_out = self.encoding.design.inputs, self.plan.roles.left_out
        return DataSummary(moments.rows, features, left_out, dropped, inputs, source.rows)

    def dataset(self, cache: bool = False) -> Partitioned:
        """Return the training rows. With `cache`, their blocks stay on the workers if there is room."""
        moments = self.layout.moments
        coded = len({name for name, _ in moments.keys}) + 2 * self.encoding.design.slots
        cache = cache and can_cache(moments.rows, moments.dense, coded, self.runner.total_memory)
        return Partitioned(self.runner, self.source.partitions, self.encoding.blocks, cache)

    def components(self, options: SamplingOptions, levels: bool, size: int | None = None) -> Components:
        """Return the PCA of the numbers, or with `levels` of all features. Data within `size` rows needs no cluster."""
        features = np.array(list(self.layout.names), np.intp) if levels else self.layout.numbers
        if self.plan.rule:
            _ = self.candidates  # a worker can join them meanwhile
        whole = self.layout.moments.rows <= (size or self.sample_size)
        parts = (stage.moments.without_expansion() for stage in self.stages)
        grams = [part.arranged(self.encoding.keys, part.classes).gram for part in parts]
        return principal_components(self.layout, features, options, None if whole else self.runner, grams)

    def with_candidates(self, fn: Callable[..., Any], *arguments: Any) -> Handle:
        """Run `fn(candidates, *arguments)` on the worker that holds the candidate rows."""
        return self.runner.submit(fn, self.candidates, *arguments)

    def sample(self, components: Components, size: int, tol: float) -> Handle:
        """Pick a `Sample` from the candidates, with moments that match the data's to within `tol`."""
        return self.with_candidates(selection.pick, self.encoding, self.layout, components, size, tol)

    def uniform_sample(self, size: int, tol: float | None = None) -> Handle:
        return self.with_candidates(selection.pick_uniform, self.encoding, self.layout, size, tol)


def joined(encoding: Encoding, *stages: Surveyed) -> Candidates:
    """Return the stages' candidates as one, encoded."""
    parts = [stage.candidates for stage in stages if stage.candidates is not None]
    return (CandidateRows.merge(parts) if len(parts) > 1 else parts[0]).encoded(encoding)
