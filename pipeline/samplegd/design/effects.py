"""The fitted effects of an absorbed or shrunk factor, and the Parquet file that holds them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samplegd.design.level_index import TEXT, LevelIndex
from samplegd.design.levels import MISSING


@dataclass(frozen=True, eq=False)
class Effects:
    """What each level of one factor adds to the linear predictor. An unseen level adds 0.

    That is the mean of absorbed effects over the training rows, and the mean of shrunk ones' prior.
    """

    name: str  # such as `worker` or `firm:year`
    levels: pa.Table  # a column for each input, under its name, as `level_index` describes them
    values: np.ndarray  # (levels,)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "levels": self.levels, "values": self.values}

    @property
    def columns(self) -> list[str]:
        """The input columns whose values make up a level."""
        return self.levels.column_names

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def table(self) -> pa.Table:
        """Return the columns `level` and `effect`. A level of several inputs is their values, joined by colons."""
        level, *more = self.levels.columns
        if more:
            parts = [column.cast(TEXT).fill_null(MISSING) for column in self.levels.columns]
            level = pc.binary_join_element_wise(*parts, pa.scalar(":", TEXT))
        return pa.table({"level": level, "effect": self.values})

    def to_parquet(self) -> bytes:
        """Return a file with `effect` and `level`; or for several inputs, `level_1`, `level_2` and so on."""
        import pyarrow.parquet as pq

        names = ["level"] if len(self.columns) == 1 else [f"level_{k + 1}" for k in range(len(self.columns))]
        table, sink = pa.table([*self.levels.columns, self.values], [*names, "effect"]), pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=False, write_statistics=False)
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_parquet(cls, name: str, columns: list[str], content: bytes) -> Effects:
        """Invert `to_parquet`."""
        import pyarrow.parquet as pq

        *levels, values = pq.ParquetFile(pa.BufferReader(content)).read().combine_chunks().columns
        return cls(name, pa.table(levels, columns), values.to_numpy())
