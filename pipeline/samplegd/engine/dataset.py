"""The dataset whose rows are spread over partitions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from samplegd.engine.runner import Handle, Runner
from samplegd.glm.block import Block

T = TypeVar("T")


class Partitioned:
    """Each sweep reads and encodes the partitions again, unless their blocks are kept in the workers' memory."""

    def __init__(
        self, runner: Runner, partitions: Sequence[Any], blocks: Callable[..., Iterable[Block]], cache: bool = False
    ) -> None:
        """`blocks(partition, keep)` gives a partition's blocks, which outlive the sweep only with `keep`."""
        self.runner, self.partitions, self.blocks, self.cache = runner, partitions, blocks, cache
        self.parts = len(partitions)
        self.passes = 0.0
        self._held: list[Handle] = []

    def fold(self, fn: Callable[[Iterable[Block]], T], merge: Callable[[list[T]], T], what: str) -> T:
        self.passes += 1
        if not self.cache:
            return self.runner.fetch(self.runner.fold(partial(_stream, self.blocks, fn), self.partitions, merge, what))
        self._held = self._held or self.runner.hold(partial(_keep, self.blocks), self.partitions)
        return self.runner.fetch(self.runner.fold(fn, self._held, merge, what))


def _stream(blocks: Callable[..., Iterable[Block]], fn: Callable[[Iterable[Block]], T], partition: Any) -> T:
    return fn(blocks(partition, False))


def _keep(blocks: Callable[..., Iterable[Block]], partition: Any) -> list[Block]:
    return list(blocks(partition, True))
