"""The size of each level, by which `--reference largest` chooses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samplegd.common.jit import compiled
from samplegd.data.schema import as_numbers
from samplegd.design.encoding import Encoding
from samplegd.scan.totals import Encoded, Shape, Totals

LEVEL_SIZES = "level_sizes"


@dataclass(frozen=True)
class LevelSizes(Totals):
    """The sum over each level's rows of their weight, times their `exposure` if there is one."""

    exposure: str | None

    @classmethod
    def of(cls, encoding: Encoding) -> LevelSizes | None:
        """Return the statistic, or None if the cross-products and the counts of rows give the sizes already."""
        columns = encoding.rows.columns
        return cls(columns.exposure) if columns.exposure or (columns.weight and encoding.design.valued) else None

    def shapes(self) -> Mapping[str, Shape]:
        return {LEVEL_SIZES: ("levels",)}

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        codes, sizes = rows.block.members, rows.block.weights
        if len(codes):
            if self.exposure:
                sizes = sizes * as_numbers(rows.chunk.batch.column(self.exposure)[rows.rows])
            _add_by_level(codes, sizes, arrays[0])


@compiled
def _add_by_level(codes: np.ndarray, sizes: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(sizes)):
        for c in range(len(codes)):
            if codes[c, i] >= 0:
                totals[np.uint32(codes[c, i])] += sizes[i]
