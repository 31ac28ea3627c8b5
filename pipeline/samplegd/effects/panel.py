"""The rows of a model with large factors, held on the workers, and the levels that they have."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.source import Partition
from samplegd.effects.levels import CodedReader, find_levels
from samplegd.effects.memory import check_room
from samplegd.effects.shards import Rows, Segment, Sharding, shuffle
from samplegd.engine.runner import Handle, Runner
from samplegd.formula.syntax import Grouped
from samplegd.survey.study import Study


@dataclass(frozen=True)
class Coding:
    """What each row of a run's `groups` stands for: the factors, largest first, and then any other clusters.

    The first factor is the key of the shards, and is eliminated exactly. The levels of the *rest* are numbered in one
    sequence. A vector over all the factors' levels has the first's, and then the rest's.
    """

    groupings: tuple[Grouped, ...]
    sizes: tuple[int, ...]
    factors: int
    clusters: tuple[int, ...]  # their places among the groupings

    @property
    def rest(self) -> int:
        """The number of levels of all the factors but the first."""
        return sum(self.sizes[1 : self.factors])

    @property
    def spans(self) -> list[slice]:
        """Each factor's part of a vector over all their levels."""
        stops = accumulate(self.sizes[: self.factors])
        return [slice(stop - size, stop) for stop, size in zip(stops, self.sizes, strict=False)]

    def in_rest(self, factor: int) -> slice:
        """Return a factor's part of a vector over the rest's levels."""
        return slice(self.spans[factor].start - self.sizes[0], self.spans[factor].stop - self.sizes[0])

    @property
    def starts(self) -> np.ndarray:
        """What is added to each grouping's codes in `groups`."""
        rest = [self.in_rest(k).start for k in range(1, self.factors)]
        return np.array([0, *rest] + [0] * (len(self.sizes) - self.factors), np.int32)

    @property
    def absorbed(self) -> list[int]:
        return [k for k in range(self.factors) if not self.groupings[k].shrunk]

    def codes(self, segment: Segment, groups: np.ndarray, grouping: int) -> np.ndarray:
        """Return each row's place among the levels of one grouping."""
        codes, start = segment.codes(groups, grouping), self.starts[grouping]
        return codes - start if start else codes


@dataclass
class Panel:
    """The shards as they now are, and an account of the rows and the passes."""

    runner: Runner
    coding: Coding
    levels: Sequence[pa.Table]
    shards: list[Handle]
    sharding: Sharding
    rows: int
    used: list[np.ndarray] = field(default_factory=list)  # for each factor, the levels that have rows
    dropped: Counter[str] = field(default_factory=Counter)
    passes: int = 2  # one has found the levels, and one has coded the rows

    @classmethod
    def read(cls, study: Study, factors: Sequence[Grouped], clusters: Sequence[Grouped]) -> Panel:
        """Read the training rows, and leave them on the workers."""
        named = {each.name for each in factors}
        groupings = [*factors, *(each for each in clusters if each.name not in named)]
        levels, moments = find_levels(study, groupings), study.layout.moments
        order = sorted(range(len(groupings)), key=lambda k: (k >= len(factors), -len(levels[k])))
        groupings, levels = [groupings[k] for k in order], [levels[k] for k in order]
        places = tuple([each.name for each in groupings].index(cluster.name) for cluster in clusters)
        coding = Coding(tuple(groupings), tuple(map(len, levels)), len(factors), places)
        check_room(study.runner, groupings, levels, len(factors), moments.width)
        coded = len({name for name, _ in moments.keys}) + bool(study.encoding.design.slots)
        how = Sharding.of(study.runner, moments.rows, coding.sizes[0], moments.dense, moments.width, coded)
        read = partial(_numbered, CodedReader.of(study, levels), coding.starts)
        return cls(
            study.runner, coding, levels, shuffle(study.runner, study.source.partitions, read, how), how, moments.rows
        )

    def fold[T](
        self, fn: Callable[[Any], T], merge: Callable[[list[T]], T], what: str, items: Sequence[Handle] | None = None
    ) -> T:
        """Make a pass over the shards, or over `items` that were made from them, and return its result."""
        self.passes += 1
        return self.runner.fetch(self.runner.fold(fn, self.shards if items is None else items, merge, what))

    def count(self, factor: int) -> int:
        """Return the number of a factor's levels that have rows."""
        return int(np.count_nonzero(self.used[factor]))


def _numbered(read: CodedReader, starts: np.ndarray, partition: Partition) -> Iterator[Rows]:
    for block, groups in read(partition):
        groups += starts[:, None]
        yield block, groups
