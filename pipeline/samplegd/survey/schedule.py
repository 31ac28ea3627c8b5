"""Cut a pass into stages, so that most rows are read with a good anchor. The cuts follow from the data alone.

The quadratic of a stage of `N_s` rows, whose anchor was fitted to `n` rows, misses a part of their gradient. A sample
of `m_s` of them estimates that part, and leaves a squared distance of about `K * rho_s ** 2 / (m_s * N)`. Here `N`
counts all the rows, `rho_s = N_s * (1 / n - 1 / N)`, and `K` grows with the cube of the number of coefficients. So a
stage's sample should be in proportion to its `rho` (Neyman's allocation), and more stages need fewer rows in all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from samplegd.data.parquet import FilePartition
from samplegd.data.source import Skipped, Source
from samplegd.scan.expansion import Anchor

GOLDEN = (5**0.5 - 1) / 2
LEAST_STAGES, MOST_STAGES = 2, 5  # with one, a pilot that is misled by the order of the rows would cost a whole pass
STAGE_COST = 15_000  # a pause between stages takes about as long as this many more rows in the sample
HESSIAN_NEED = 500  # about (the usual tolerance / the error allowed in the Hessian)², with a margin
MANY_TASKS, TASK_BYTES = 128, 32 << 20  # a short stage is cut into this many tasks, if each can read that much


@dataclass(frozen=True)
class Slot:
    """One stage of a schedule."""

    units: np.ndarray  # the places of those that it reads, in order
    rows: float
    kept: float = 0.0  # the rows to keep for the remainder


def seeded_order(count: int, seed: int) -> np.ndarray:
    """Return a shuffle of `range(count)` in which every beginning is spread evenly, so that it suits sorted data.

    It is systematic sampling by the golden ratio, from a random start.
    """
    start = np.random.default_rng([seed, count]).random()
    return np.argsort((start + GOLDEN * np.arange(count)) % 1)


def schedule(
    sizes: np.ndarray, total: float, anchor: Anchor, tol: float, sample: int, room: float, seed: int
) -> list[Slot]:
    """Return the stages that should reach `tol` most cheaply, or if none will, those that come nearest.

    `sizes` are the rows of each unit that is to be read, and `total` includes any that are summarised already. The
    rows that are kept for a `sample` of this size serve the remainder too, and there is `room` for so many more.
    """
    order = seeded_order(len(sizes), seed)
    ends, known, plans = np.cumsum(sizes[order]), min(anchor.rows, total), []
    for count in range(LEAST_STAGES, MOST_STAGES + 1):
        cuts = _cuts(ends, known, count)
        read = np.r_[0, ends][cuts]
        rows, behind = np.diff(read), np.maximum(total - ends[-1] + read[:-1], known)
        kept = _rows_to_keep(rows, behind, total, anchor, tol)
        extra = np.maximum(kept - 2 * sample * rows / total, 0).sum()
        plans.append((extra > room, extra + STAGE_COST * len(rows), cuts, rows, kept))
    hopeless, _, cuts, rows, kept = min(plans, key=lambda plan: plan[:2])
    if hopeless:  # another pass must follow, and the rows only have to give it a good start
        kept *= min(room, 1.5 * sample) / kept.sum()
    elif kept.any():  # where the forecast asks for few rows, some more cost next to nothing
        kept *= max(sample * rows.sum() / total / kept.sum(), 1)
    return [Slot(np.sort(order[a:b]), *rest) for (a, b), *rest in zip(pairwise(cuts), rows, kept, strict=True)]


def _rows_to_keep(rows: np.ndarray, behind: np.ndarray, total: float, anchor: Anchor, tol: float) -> np.ndarray:
    """Return each stage's sample, if it has these `rows` and its anchor those `behind`.

    Where the anchor has seen much of the data, it is the Hessian's noise that asks for more rows, and not the distance.
    """
    rho = rows * np.maximum(1 / behind - 1 / total, 0)
    for_distance = rho * rho.sum() / total
    for_hessian = HESSIAN_NEED / anchor.derivatives.theta.size * len(rows) * rho * rows / total**2
    return anchor.difficulty / tol**2 * np.maximum(for_distance, for_hessian)


def _cuts(ends: np.ndarray, known: float, count: int) -> np.ndarray:
    """Return the bounds of at most `count` stages that each multiply the known rows alike. `ends` are cumulative rows.

    Stages have an even number of units, so that two cores finish together.
    """
    cuts = [0]
    for left in range(count, 1, -1):
        before = known + (ends[cuts[-1] - 1] if cuts[-1] else 0)
        aim = before * ((known + ends[-1]) / before) ** (1 / left) - known
        cut = max(2 * round((np.searchsorted(ends, aim) + 0.6) / 2), cuts[-1] + 2)
        if cut < len(ends) - 1:
            cuts.append(cut)
    return np.array([*cuts, len(ends)])


@dataclass(frozen=True)
class Units:
    """The least that can be read alone: the row groups of files, or the partitions of a frame."""

    source: Source
    items: Sequence[Any]  # each is a partition, or for files a partition and a piece of it that has one row group
    sizes: np.ndarray  # their rows, or 1 each if that is not known

    @classmethod
    def of(cls, source: Source) -> Units:
        partitions = source.partitions
        if not isinstance(partitions[0], FilePartition):
            return cls(source, partitions, np.array(source.sizes or [1] * len(partitions), float))
        pieces = [piece._replace(groups=(group,)) for p in partitions for piece in p.pieces for group in piece.groups]
        return cls(source, pieces, np.array([piece.rows for piece in pieces], float))

    def partitions(self, places: np.ndarray, width: int) -> Sequence[Any]:
        """Return partitions that hold these units. A few units get more tasks than usual, to fill a cluster.

        A task's sums grow with the square of the `width`, and it should read far more than that.
        """
        whole, own = self.source.partitions, [self.items[place] for place in places]
        if len(own) == len(self.items) or self.items is whole:
            return whole if len(own) == len(self.items) else own
        ends = np.cumsum([piece.bytes for piece in own])
        fine = min(ends[-1] // max(TASK_BYTES, 64 * width**2), MANY_TASKS)
        count = max(fine, 2 * np.ceil(len(whole) * len(own) / len(self.items) / 2))
        tasks = ((ends - np.diff(ends, prepend=0) / 2) * count // ends[-1]).tolist()
        runs = ([piece for _, piece in run] for _, run in groupby(zip(tasks, own, strict=True), lambda pair: pair[0]))
        return [replace(whole[0], pieces=_by_file(run)) for run in runs]


def _by_file(pieces: list[Any]) -> tuple[Any, ...]:
    runs = (list(run) for _, run in groupby(pieces, lambda piece: id(piece.file)))
    return tuple(run[0]._replace(groups=tuple(piece.groups[0] for piece in run)) for run in runs)


def backwards(partition: Any) -> Any:
    """Return the partition with its last row group first."""
    if not isinstance(partition, FilePartition):
        return partition
    return replace(
        partition, pieces=tuple(piece._replace(groups=piece.groups[::-1]) for piece in partition.pieces[::-1])
    )


def fraction_of(source: Source, share: float, seed: int) -> tuple[Source, float]:
    """Return the source of a seeded `share` of the row groups, or a little more, and its share of the rows."""
    units = Units.of(source)
    places = np.sort(seeded_order(len(units.sizes), seed)[: int(np.ceil(share * len(units.sizes) - 1e-9))])
    partitions = units.partitions(places, len(source.columns))
    sizes = None if source.sizes is None else [partition.rows for partition in partitions]
    files = source.files and len({piece.file.name for partition in partitions for piece in partition.pieces})
    part = replace(source, partitions=partitions, sizes=sizes, files=files, skipped=Skipped())  # its counts are its own
    return part, units.sizes[places].sum() / units.sizes.sum()
