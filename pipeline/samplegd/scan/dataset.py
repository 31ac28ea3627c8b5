"""The dataset whose rows are spread over partitions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from samplegd.engine.runner import Handle, Runner
from samplegd.glm.block import Block, View, in_turn

T = TypeVar("T")

Reader = Callable[[Any, bool], Iterable[Block]]
"""From a partition to its blocks, which outlive the sweep only if the second argument says to keep them."""


@dataclass
class _Reads:
    """What a dataset shares with its views."""

    passes: float = 0.0
    cached: list[Handle] = field(default_factory=list)
    set_aside: list[Handle] = field(default_factory=list)


@dataclass(frozen=True)
class Partitioned:
    """Each sweep reads and encodes the partitions again, unless `cache` keeps their blocks on the workers."""

    runner: Runner
    partitions: Sequence[Any]
    reader: Reader
    cache: bool = False
    cost: float = 1.0  # of a sweep, in passes
    setting_aside: View | None = None  # copies a few rows from each block, which the first sweep keeps
    view: View = in_turn()  # noqa: RUF009
    reads: _Reads = field(default_factory=_Reads)

    @classmethod
    def held(cls, runner: Runner, handles: Sequence[Handle]) -> "Partitioned":
        """Return a dataset of lists of blocks that are on the workers already."""
        return cls(runner, handles, _as_held, cost=0.0)

    @property
    def parts(self) -> int:
        return len(self.partitions)

    @property
    def passes(self) -> float:
        return self.reads.passes

    def fold(self, fn: Callable[[Iterable[Block]], T], merge: Callable[[list[T]], T], what: str) -> T:
        if self.setting_aside and not self.reads.set_aside:
            self.reads.passes += self.cost
            both = self.runner.hold(
                partial(_and_set_aside, self.reader, self.setting_aside, self.view, fn), self.partitions
            )
            self.reads.set_aside = self.runner.hold(itemgetter(1), both)
            return self.runner.fetch(self.runner.fold(itemgetter(0), both, merge, what))
        task, items = self._sweep(fn)
        return self.runner.fetch(self.runner.fold(task, items, merge, what))

    @property
    def set_aside(self) -> "Partitioned | None":
        """The rows that were set aside, once there has been a sweep."""
        return Partitioned.held(self.runner, self.reads.set_aside) if self.reads.set_aside else None

    def viewed(self, view: View) -> "Partitioned":
        return replace(self, view=in_turn(self.view, view))

    def subset(self, view: View) -> "Partitioned":
        return Partitioned.held(self.runner, self.runner.hold(*self.viewed(view)._sweep(_not_empty)))

    def _sweep(self, fn: Callable[[Iterable[Block]], T]) -> tuple[Callable[[Any], T], Sequence[Any]]:
        """Count a sweep, and return its task and the items to run that on."""
        self.reads.passes += self.cost
        if not self.cache:
            return partial(_apply, self.reader, self.view, fn), self.partitions
        self.reads.cached = self.reads.cached or self.runner.hold(partial(_keep, self.reader), self.partitions)
        return partial(_apply, _as_held, self.view, fn), self.reads.cached


def _apply(reader: Reader, view: View, fn: Callable[[Iterable[Block]], T], partition: Any) -> T:
    return fn(map(view, reader(partition, False)))


def _and_set_aside(
    reader: Reader, copy: View, view: View, fn: Callable[[Iterable[Block]], T], partition: Any
) -> tuple[T, list[Block]]:
    aside: list[Block] = []

    def viewed(block: Block) -> Block:
        aside.append(copy(block))
        return view(block)

    return fn(map(viewed, reader(partition, False))), _not_empty(aside)


def _keep(reader: Reader, partition: Any) -> list[Block]:
    return list(reader(partition, True))


def _as_held(blocks: list[Block], keep: bool) -> list[Block]:
    return blocks


def _not_empty(blocks: Iterable[Block]) -> list[Block]:
    return list(filter(len, blocks))
