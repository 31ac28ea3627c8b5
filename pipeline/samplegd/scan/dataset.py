"""Encoded rows that can be swept again and again: blocks in memory, or partitions on the workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import itemgetter
from typing import Any, Protocol

from samplegd.engine.runner import Handle, Runner
from samplegd.glm.block import Block
from samplegd.scan.statistic import Statistic, gather, sweep

View = Callable[[Block], Block]
"""A change to each block as it is read. It must not alter its argument."""

BlockReader = Callable[[Any, bool], Iterable[Block]]
"""From a partition to its blocks. They live in scratch memory, unless the second argument asks for copies."""


class Dataset(Protocol):
    """Rows to learn from."""

    @property
    def parts(self) -> int:
        """The number of tasks in a sweep."""

    @property
    def passes(self) -> float:
        """The sweeps over all the input's rows so far."""

    def sweep[Value](self, statistic: Statistic[Block, Value], what: str) -> Value:
        """Gather a statistic of all the blocks. `what` labels the sweep's progress."""

    def viewed(self, *views: View) -> Dataset:
        """Return the same rows, with these views applied to each block in turn."""

    def subset(self, view: View) -> Dataset:
        """Sweep once, and keep in memory the few rows that `view` copies from each block."""


@dataclass(frozen=True)
class InMemory:
    """Blocks in this process. Sweeps over them read nothing, so they are no passes."""

    blocks: Sequence[Block]
    passes: float = 0.0
    parts: int = 1

    def sweep[Value](self, statistic: Statistic[Block, Value], what: str) -> Value:
        return gather(statistic, self.blocks)

    def viewed(self, *views: View) -> InMemory:
        return InMemory([through(views, block) for block in self.blocks])

    def subset(self, view: View) -> InMemory:
        return self.viewed(view)


@dataclass
class _Shared:
    """What a `Partitioned` dataset and its views have in common."""

    passes: float = 0.0
    cached: list[Handle] = field(default_factory=list)
    set_aside: list[Handle] = field(default_factory=list)


@dataclass(frozen=True)
class Partitioned:
    """Each sweep reads and encodes the partitions again, unless `cache` keeps their blocks on the workers."""

    runner: Runner
    partitions: Sequence[Any]
    reader: BlockReader
    cache: bool = False
    cost: float = 1.0  # of a sweep, in passes
    setting_aside: View | None = None  # a `subset` to keep from the first sweep, which then needs none of its own
    views: tuple[View, ...] = ()
    shared: _Shared = field(default_factory=_Shared)

    @classmethod
    def held(cls, runner: Runner, handles: Sequence[Handle]) -> Partitioned:
        """Return a dataset of lists of blocks that are on the workers already."""
        return cls(runner, handles, _as_held, cost=0.0)

    @property
    def parts(self) -> int:
        return len(self.partitions)

    @property
    def passes(self) -> float:
        return self.shared.passes

    @property
    def set_aside(self) -> Partitioned | None:
        """The rows that `setting_aside` has kept, if there has been a sweep."""
        return Partitioned.held(self.runner, self.shared.set_aside) if self.shared.set_aside else None

    def sweep[Value](self, statistic: Statistic[Block, Value], what: str) -> Value:
        runner, (read, items) = self.runner, self._begin()
        if self.setting_aside is None or self.shared.set_aside:
            return runner.fetch(sweep(statistic, runner, items, partial(_viewed, read, self.views), what))
        both = runner.hold(partial(_gather_and_copy, statistic, read, self.views, self.setting_aside), items)
        self.shared.set_aside = runner.hold(itemgetter(1), both)
        return runner.fetch(runner.fold(itemgetter(0), both, statistic.merge, what))

    def viewed(self, *views: View) -> Partitioned:
        return replace(self, views=self.views + views)

    def subset(self, view: View) -> Partitioned:
        read, items = self._begin()
        copies = self.runner.hold(partial(_listed, read, (*self.views, view), False), items)
        return Partitioned.held(self.runner, copies)

    def _begin(self) -> tuple[BlockReader, Sequence[Any]]:
        """Count a sweep, and return the items that it covers and how to read one."""
        shared = self.shared
        shared.passes += self.cost
        if self.cache and not shared.cached:
            shared.cached = self.runner.hold(partial(_listed, self.reader, (), True), self.partitions)
        return (_as_held, shared.cached) if self.cache else (self.reader, self.partitions)


def through(views: Iterable[View], block: Block) -> Block:
    """Return `block` after each of these views in turn."""
    return reduce(lambda block, view: view(block), views, block)


def _as_held(blocks: list[Block], copy: bool) -> list[Block]:
    return blocks


def _viewed(read: BlockReader, views: Sequence[View], partition: Any, copy: bool = False) -> Iterator[Block]:
    return map(partial(through, views), read(partition, copy))


def _listed(read: BlockReader, views: Sequence[View], copy: bool, partition: Any) -> list[Block]:
    return list(filter(len, _viewed(read, views, partition, copy)))


def _gather_and_copy[Value](
    statistic: Statistic[Block, Value], read: BlockReader, views: Sequence[View], copy: View, partition: Any
) -> tuple[Value, list[Block]]:
    copies: list[Block] = []

    def copying(block: Block) -> Block:
        copies.append(copy(block))
        return block

    return gather(statistic, _viewed(read, (copying, *views), partition)), list(filter(len, copies))
