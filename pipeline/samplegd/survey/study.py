"""What one read of the data has shown, and the PCA, the sample and the further passes that follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samplegd.data.source import Source
from samplegd.design.encoding import Encoding
from samplegd.engine.runner import Handle, Runner
from samplegd.glm.families import Family
from samplegd.glm.sums import Sums
from samplegd.options import SamplingOptions
from samplegd.sampling import selection
from samplegd.sampling.pca import Components, principal_components
from samplegd.scan.dataset import Partitioned
from samplegd.scan.layout import Layout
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

    def plus(self, passes: float = 0.0, files_read: int = 0, seconds: float = 0.0) -> "Cost":
        return Cost(self.passes + passes, max(self.files_read, files_read), self.seconds + seconds)


@dataclass(frozen=True)
class DataSummary:
    """The rows and columns that a job used, and the others with their reasons."""

    rows: int
    features: tuple[str, ...]
    left_out: Mapping[str, str]
    dropped: Mapping[str, int]
    inputs: Mapping[str, Any]


@dataclass(frozen=True)
class Study:
    """A finished survey."""

    source: Source
    runner: Runner
    plan: Plan
    encoding: Encoding  # with every level and class, in their final order
    layout: Layout
    surveyed: Handle  # it holds the candidate rows, on a worker
    pilot: tuple[np.ndarray, Sums] | None  # the pilot's working coefficients, and the full data's sums there
    cost: Cost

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
        return DataSummary(moments.rows, self.encoding.design.inputs, self.plan.roles.left_out, moments.dropped, inputs)

    def dataset(self, cache: bool = False) -> Partitioned:
        """Return the training rows. With `cache`, their blocks stay on the workers if there is room."""
        moments = self.layout.moments
        coded = len({name for name, _ in moments.keys})
        cache = cache and can_cache(moments.rows, moments.dense, coded, self.runner.total_memory)
        return Partitioned(self.runner, self.source.partitions, self.encoding.blocks, cache)

    def components(self, options: SamplingOptions, levels: bool, size: int | None = None) -> Components:
        """Return the PCA of the numbers, or with `levels` of all features. Data within `size` rows needs no cluster."""
        features = np.array(list(self.layout.names), np.intp) if levels else self.layout.numbers
        whole = self.layout.moments.rows <= (size or self.sample_size)
        return principal_components(self.layout, features, options, None if whole else self.runner.scheduler("svd"))

    def with_candidates(self, fn: Callable[..., Any], *arguments: Any) -> Handle:
        """Run `fn(candidates, *arguments)` on the worker that holds the candidate rows."""
        return self.runner.submit(_with_candidates, fn, self.surveyed, *arguments)

    def sample(self, components: Components, size: int, tol: float) -> Handle:
        """Pick a `Sample` from the candidates, with moments that match the data's to within `tol`."""
        return self.with_candidates(selection.pick, self.encoding, self.layout, components, size, tol)

    def uniform_sample(self, size: int) -> Handle:
        return self.with_candidates(selection.pick_uniform, self.encoding, self.layout, size)


def _with_candidates(fn: Callable[..., Any], surveyed: Surveyed, *arguments: Any) -> Any:
    return fn(surveyed.candidates, *arguments)
