"""Coded rows on the workers, regrouped so that all the rows of a level of one grouping, the *key*, are in one task.

The key's level `j` belongs to *segment* `j % segments`, where it is numbered `j // segments`. A task's *shard* is some
segments. A segment is one or more *runs* of rows, which are sorted by the key and small enough to work on at once.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from samplegd.data.source import even_size
from samplegd.effects.kernels import counting_order, pack, unpack
from samplegd.effects.spill import Kept
from samplegd.engine.runner import Handle, LocalRunner, Runner
from samplegd.glm.block import Block
from samplegd.glm.scratch import scratch

ALLOWANCE = 256 << 20  # of rows in memory, for each thread
SHARD_BYTES, LEVEL_BYTES, SORT_BYTES = 512 << 20, 16 << 20, 64 << 20
LEAST_SHARD, SEGMENT_ROWS, USUAL_SEGMENTS = 100_000, 100_000, 128
RUN_VALUES, LEAST_RUN, MOST_RUN = 4_000_000, 2048, 131_072

Rows = tuple[Block, np.ndarray]
"""A block, and its rows' codes in each grouping. The key comes first."""


@dataclass(frozen=True)
class Sharding:
    """How the rows are split and stored."""

    levels: int  # of the key
    shards: int
    segments: int  # a multiple of `shards`
    width: int  # of the blocks
    coded: int  # the most rows that a block's codes can have
    allowance: int  # the bytes of rows that a process keeps in memory

    @classmethod
    def of(cls, runner: Runner, rows: int, levels: int, dense: int, width: int, coded: int) -> Sharding:
        rounds = math.ceil(rows * (8 * dense + 4 * coded + 24) / SHARD_BYTES / runner.workers)
        shards = min(runner.workers * rounds, math.ceil(rows / LEAST_SHARD), levels)
        wanted = max(min(rows / SEGMENT_ROWS, USUAL_SEGMENTS), 8 * levels * (width + 1) / LEVEL_BYTES)
        threads = runner.workers if isinstance(runner, LocalRunner) else 1
        allowance = threads * min(ALLOWANCE, runner.task_memory // 8)
        return cls(levels, shards, shards * math.ceil(wanted / shards), width, coded, allowance)


@dataclass(frozen=True)
class Segment:
    """All the rows of some of the key's levels."""

    levels: slice  # of the key's
    size: int  # the number of those
    width: int
    runs: Sequence[Kept]

    def rows(self) -> Iterator[Rows]:
        for run in self.runs:
            arrays: dict[str, Any] = dict(run.load())
            groups = arrays.pop("groups")
            yield Block(width=self.width, **arrays), groups

    def codes(self, groups: np.ndarray, grouping: int) -> np.ndarray:
        """Return one row of `groups`, with the key's levels numbered among all of them."""
        return groups[grouping] if grouping else groups[0] * np.int32(self.levels.step) + np.int32(self.levels.start)

    def where(self, keep: Callable[[Block, np.ndarray], np.ndarray]) -> Segment:
        """Return the segment with the rows that `keep` marks."""
        runs = []
        for run, rows in zip(self.runs, self.rows(), strict=True):
            if (kept := keep(*rows)).all():
                runs.append(run)
            elif len(places := np.flatnonzero(kept)):
                runs.append(Kept({name: array.take(places, -1) for name, array in run.load().items()}, run.allowance))
        return replace(self, runs=runs)


@dataclass(frozen=True)
class Shard:
    """What one task works on."""

    segments: Sequence[Segment]

    def __sizeof__(self) -> int:
        return sum(run.__sizeof__() for segment in self.segments for run in segment.runs)


def shuffle(runner: Runner, items: Sequence[Any], read: Callable[[Any], Iterable[Rows]], how: Sharding) -> list[Handle]:
    """Return handles to the `Shard`s of the rows that `read` gives for each of the `items`."""
    routed = runner.hold(partial(_route, read, how), items)
    gathered = [runner.submit(_joined, k, *runner.hold(itemgetter(k), routed)) for k in range(how.shards)]
    return runner.hold(partial(_assemble, how), gathered)


@dataclass(frozen=True)
class _Pieces:
    """Rows on their way to a shard, as records that are ordered by segment."""

    shard: int
    pieces: list[Kept]
    heights: dict[str, int]  # the block's arrays, in the order of a record; -1 for one that has one dimension

    def __sizeof__(self) -> int:
        return sum(piece.__sizeof__() for piece in self.pieces)


def _route(read: Callable[[Any], Iterable[Rows]], how: Sharding, item: Any) -> list[_Pieces]:
    each, heights = how.segments // how.shards, dict[str, int]()
    routed = [_Pieces(k, [], heights) for k in range(how.shards)]
    for block, groups in read(item):
        own = groups[0] // np.int32(how.segments)
        order, starts = counting_order(groups[0] - own * np.int32(how.segments), how.segments)
        groups[0] = own
        codes = np.full((how.coded, len(block)), -1, np.int32)
        codes[: len(block.codes)] = block.codes
        given = {"groups": groups, **vars(block), "dense": block.dense[1:], "codes": codes, "fold": None}
        arrays = {name: array for name, array in given.items() if isinstance(array, np.ndarray)}
        heights |= {name: len(array) if array.ndim > 1 else -1 for name, array in arrays.items()}
        for k, pieces in enumerate(routed):
            ends = starts[k * each : (k + 1) * each + 1]
            if len(rows := order[ends[0] : ends[-1]]):
                pieces.pieces.append(Kept({"starts": ends - ends[0], **_records(arrays, rows)}, how.allowance))
    return routed


def _kind(name: str) -> str:
    return "int32" if name in ("groups", "codes", "places") else "float64"


def _records(arrays: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return these rows as one matrix of integers and one of numbers, in which a row is contiguous."""
    records = {}
    for kind in ("int32", "float64"):
        parts = [np.atleast_2d(array) for name, array in arrays.items() if _kind(name) == kind]
        records[kind], first = np.empty((len(rows), sum(map(len, parts))), kind), 0
        for part in parts:
            pack(np.require(part, kind, ["C", "W"]), rows, records[kind], first)
            first += len(part)
    return records


def _joined(shard: int, *parts: _Pieces) -> _Pieces:
    heights = next((part.heights for part in parts if part.heights), {})
    return _Pieces(shard, [piece for part in parts for piece in part.pieces], heights)


def _assemble(how: Sharding, arrived: _Pieces) -> Shard:
    each, segments = how.segments // how.shards, []
    starts = [piece.load()["starts"].tolist() for piece in arrived.pieces]
    for k, number in enumerate(range(arrived.shard * each, (arrived.shard + 1) * each)):
        size, runs = len(range(number, how.levels, how.segments)), list[Kept]()
        spans = [(piece, slice(*own[k : k + 2])) for piece, own in zip(arrived.pieces, starts, strict=True)]
        for records in _batches([(piece, rows) for piece, rows in spans if rows.stop > rows.start], arrived.heights):
            order = counting_order(records["int32"][:, 0].copy(), size)[0]
            step = even_size(len(order), min(max(RUN_VALUES // how.width, LEAST_RUN), MOST_RUN))
            for start in range(0, len(order), step):
                runs.append(Kept(_columns(records, order[start : start + step], arrived.heights), how.allowance))
        segments.append(Segment(slice(number, None, how.segments), size, how.width, runs))
    return Shard(segments)


def _batches(spans: list[tuple[Kept, slice]], heights: dict[str, int]) -> Iterator[dict[str, np.ndarray]]:
    """Yield the records of these rows of some pieces, joined into batches of about `SORT_BYTES` at most."""
    widths = {kind: sum(abs(h) for name, h in heights.items() if _kind(name) == kind) for kind in ("int32", "float64")}
    ends, first = np.cumsum([0, *(rows.stop - rows.start for _, rows in spans)]), 0
    while first < len(spans):
        room = SORT_BYTES // (8 * sum(widths.values()))
        last = max(int(np.searchsorted(ends, ends[first] + room, "right")) - 1, first + 1)
        batch = {kind: scratch(kind, (ends[last] - ends[first], width), kind) for kind, width in widths.items()}
        for k in range(first, last):
            arrays = spans[k][0].load()
            for kind, records in batch.items():
                records[ends[k] - ends[first] : ends[k + 1] - ends[first]] = arrays[kind][spans[k][1]]
        yield batch
        first = last


def _columns(records: dict[str, np.ndarray], rows: np.ndarray, heights: dict[str, int]) -> dict[str, np.ndarray]:
    """Invert `_records`, and give the dense columns their ones again."""
    arrays = {}
    for kind, own in records.items():
        ones = int(kind == "float64")
        columns, first = np.empty((ones + own.shape[1], len(rows)), kind), 0
        columns[:ones] = 1
        unpack(own, rows, columns[ones:])
        for name, height in ((name, h + (name == "dense")) for name, h in heights.items() if _kind(name) == kind):
            arrays[name] = columns[first] if height < 0 else columns[first : first + height]
            first += abs(height)
    return arrays
