"""What a sweep gathers, and the sweep itself. A new statistic is one class with the four methods of `Statistic`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from samplegd.engine.runner import Handle, Runner


class Statistic[Rows, Value](Protocol):
    """A summary of rows that is the same however they are split among tasks."""

    def empty(self) -> Any:
        """Return the running state of a task that has seen no rows."""

    def update(self, state: Any, rows: Rows) -> Any:
        """Return the state with these rows added. It may change `state`, but must keep no view of `rows`."""

    def finish(self, state: Any) -> Value:
        """Return the value of all the rows that a task has seen."""

    def merge(self, values: Sequence[Value]) -> Value:
        """Return the value of several tasks' rows. It is associative, and must not change `values`."""


@dataclass(frozen=True)
class Together[Rows]:
    """Several statistics as one, whose value is a dictionary of theirs."""

    statistics: Mapping[str, Statistic[Rows, Any]]

    def empty(self) -> dict[str, Any]:
        return {name: each.empty() for name, each in self.statistics.items()}

    def update(self, state: dict[str, Any], rows: Rows) -> dict[str, Any]:
        return {name: each.update(state[name], rows) for name, each in self.statistics.items()}

    def finish(self, state: dict[str, Any]) -> dict[str, Any]:
        return {name: each.finish(state[name]) for name, each in self.statistics.items()}

    def merge(self, values: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return {name: each.merge([value[name] for value in values]) for name, each in self.statistics.items()}


def _added(values: Sequence[Any]) -> Any:
    return reduce(add, values) if values else 0.0


@dataclass(frozen=True)
class Reduction[Rows]:
    """The statistic that merges `each(rows)` of all batches, whenever it holds `most` values. By default it adds."""

    each: Callable[[Rows], Any]
    merge: Callable[[Sequence[Any]], Any] = _added
    most: int = 2

    def empty(self) -> list[Any]:
        return []

    def update(self, state: list[Any], rows: Rows) -> list[Any]:
        state.append(self.each(rows))
        return [self.merge(state)] if len(state) >= self.most else state

    def finish(self, state: list[Any]) -> Any:
        return self.merge(state)


def gather[Rows, Value](statistic: Statistic[Rows, Value], batches: Iterable[Rows]) -> Value:
    """Return the statistic of these batches of rows, in this thread."""
    state = statistic.empty()
    with np.errstate(all="ignore"):  # what overflows is not finite in the result, and is judged there
        for rows in batches:
            state = statistic.update(state, rows)
            del rows  # they may be a view of a whole row group, and the next one is about to be decoded
        return statistic.finish(state)


def sweep[Rows](
    statistic: Statistic[Rows, Any], runner: Runner, partitions: Sequence[Any], read: Callable[[Any], Iterable[Rows]],
    what: str,
) -> Handle:  # fmt: skip
    """Gather the statistic of `read(partition)` for every partition, and merge the values on the workers."""
    return runner.fold(partial(_gather_partition, statistic, read), partitions, statistic.merge, what)


def _gather_partition[Rows, Value](
    statistic: Statistic[Rows, Value], read: Callable[..., Iterable[Rows]], partition: Any
) -> Value:
    return gather(statistic, read(partition))
