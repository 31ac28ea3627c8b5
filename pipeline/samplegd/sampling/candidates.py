"""The rows that a survey keeps for the sample to be picked from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

UNIFORM, SCORED = 1.25, 1.6  # the candidates that each rule aims at, in sample sizes
SLACK = 1.5

Cell = tuple[str, str | None, str]
"""A column, one of its levels, and an outcome. A sample without a row of some cell would separate that level."""


@dataclass(frozen=True)
class Net:
    """A row is a candidate if its random number u is below `max(floor, rate * score)`, or is the least of its cell."""

    size: int  # of the sample
    floor: float
    rate: float

    @classmethod
    def of(cls, size: int, rows: float) -> "Net":
        return cls(size, UNIFORM * (size + 4 * size**0.5 + 10) / max(rows, 1), SCORED * size)

    def chance(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(self.floor, self.rate * score)


@dataclass(frozen=True)
class Candidates:
    net: Net
    table: pa.Table  # the rows as they were read
    ids: np.ndarray
    u: np.ndarray
    score: np.ndarray
    least: Mapping[Cell, float]  # each cell's least u

    def __len__(self) -> int:
        return len(self.u)

    def __sizeof__(self) -> int:
        return self.table.get_total_buffer_size() + 3 * self.u.nbytes

    @property
    def standing_for_levels(self) -> np.ndarray:
        return np.isin(self.u, list(self.least.values()))

    def thinned(self, net: Net | None = None) -> "Candidates":
        """Tighten the net, to `net` and until each rule holds a bounded number of rows. Merge order cannot matter."""
        size, floor, rate = self.net.size, self.net.floor, self.net.rate
        with np.errstate(divide="ignore"):
            floor = min(floor, _past(self.u, SLACK * Net.of(size, 1).floor), net.floor if net else np.inf)
            rate = min(rate, _past(self.u / self.score, SLACK * SCORED * size), net.rate if net else np.inf)
        net = Net(size, floor, rate)
        keep = (self.u < net.chance(self.score)) | self.standing_for_levels
        if keep.all():
            return replace(self, net=net)
        return Candidates(net, self.table.filter(keep), self.ids[keep], self.u[keep], self.score[keep], self.least)


def _past(values: np.ndarray, count: float) -> float:
    """The least threshold that `count` of the values are below."""
    k = int(count)
    return float(np.partition(values, k)[k]) if len(values) > k else np.inf


def merge(parts: Sequence[Candidates]) -> Candidates:
    least: dict[Cell, float] = {}
    for part in parts:
        least |= {key: u for key, u in part.least.items() if u < least.get(key, 1)}
    net = Net(parts[0].net.size, min(part.net.floor for part in parts), min(part.net.rate for part in parts))
    table = pa.concat_tables([part.table for part in parts], promote_options="permissive").combine_chunks()
    ids, u, score = (np.concatenate([getattr(part, name) for part in parts]) for name in ("ids", "u", "score"))
    thinned = Candidates(net, table, ids, u, score, least).thinned()
    return replace(thinned, table=pa.table(list(map(_compact, thinned.table.columns)), schema=table.schema))


def _compact(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Levels stay codes, since they can be long. Their dictionary keeps only what these rows use."""
    if not pa.types.is_dictionary(column.type):
        return column
    levels = column.combine_chunks()
    used = levels.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, levels.dictionary.take(used.dictionary), safe=False)
