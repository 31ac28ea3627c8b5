"""The memory plan: how large a sample may be, how wide a model, and whether blocks can be cached."""

import math
from dataclasses import dataclass

from samplegd.data.source import LARGEST_CHUNK
from samplegd.engine.runner import FAN_IN
from samplegd.errors import InputError

MOST_COEFFICIENTS = 16_384
FIXED = 150 << 20  # a task's read buffers, and its share of the interpreter
CHUNK_COPIES = 4
SAMPLE_COPIES = 8  # candidates as they were read and as they are encoded, the sample, and working arrays
CLASS_COPIES = 10  # arrays of one number for each row and class, such as linear predictors and slopes
SAMPLE_CLASS_COPIES = 30  # the same for the sample, which has about twice its rows in candidates
BLOCK_ROWS = 32_000
HESSIAN_COPIES, STANDIN_COPIES = 6, 5  # sums, their factor and its inverse; and the sums and tests of a stand-in
PILOT_COPIES = 4  # its rows as they travel, as they were read, joined and encoded
SAMPLE_BYTES = 256 << 20
LEAST_SAMPLE = 20_000
CACHE_SHARE = 0.35


@dataclass(frozen=True)
class Budget:
    """The bytes that one task may take, and the sizes that follow. `dense` and `width` count the ones too."""

    task_memory: int
    partitions: int
    folds: int
    standin: bool = False  # the fit will use one

    def summaries(self, width: int, outputs: int) -> int:
        """The bytes to merge summaries of this width, and to factorise a Hessian."""
        squares = self.folds + max(outputs * (outputs - 1) // 2, 1)
        copies = HESSIAN_COPIES + STANDIN_COPIES * self.standin
        return 8 * width**2 * (squares * (min(self.partitions, FAN_IN) + 2) + copies * outputs**2)

    def sample_row(self, dense: int, outputs: int) -> int:
        """The bytes that each row of the sample takes, with all its copies and working arrays."""
        return 8 * (SAMPLE_COPIES * (dense + 1) + SAMPLE_CLASS_COPIES * outputs)

    def most_rows(self, dense: int, width: int, outputs: int) -> float:
        """The rows of a sample that there is room for."""
        room = min(SAMPLE_COPIES * SAMPLE_BYTES, self.task_memory - FIXED - self.summaries(width, outputs))
        return room / self.sample_row(dense, outputs)

    def sample_size(self, rows: float, dense: int, width: int, outputs: int) -> int:
        """Enough rows that their own fit is a good start, as far as memory allows."""
        coefficients = width * max(outputs - 1, 1)
        wanted = max(LEAST_SAMPLE, 40 * coefficients, 5 * math.sqrt(rows))
        return int(min(wanted, max(self.most_rows(dense, width, outputs), 4 * coefficients)))

    def pilot_size(self, rows: float, dense: int) -> int:
        """The rows for the first anchor. What its quadratic misses falls with their number."""
        wanted = min(max(100_000, 130 * dense, rows / 100), 250_000, 0.075 * rows)
        room = min(SAMPLE_BYTES, (self.task_memory - FIXED) / PILOT_COPIES)
        return int(min(wanted, room / (8 * dense)))

    def need(self, dense: int, width: int, outputs: int, sample: int) -> int:
        """Return the most bytes that one task takes, with a sample of this many rows."""
        chunks = CHUNK_COPIES * 8 * min(16384 * dense, LARGEST_CHUNK)
        by_class = CLASS_COPIES * 8 * outputs * BLOCK_ROWS
        return FIXED + chunks + self.summaries(width, outputs) + by_class + sample * self.sample_row(dense, outputs)

    def check(self, dense: int, width: int, outputs: int, sample: int, widest: str = "") -> None:
        """Refuse a plan that cannot run. `widest` describes the column to blame."""
        advice = f"{widest and ' '}{widest} Use fewer columns or levels"
        if (width - 1) * outputs > MOST_COEFFICIENTS:
            raise InputError(
                f"The model has at least {(width - 1) * outputs:,} coefficients, "
                f"and the limit is {MOST_COEFFICIENTS:,}.{advice}."
            )
        need = self.need(dense, width, outputs, sample)
        if need > self.task_memory:
            rows, fewer = (f" and a sample of {sample:,} rows", ", a smaller --sample-size,") if sample else ("", "")
            raise InputError(
                f"{width - 1:,} encoded columns{rows} need about {need / 1e9:.2f} GB for one task, but a worker thread "
                f"has {self.task_memory / 1e9:.2f} GB.{advice}{fewer} or workers with more memory."
            )


def can_cache(rows: int, dense: int, coded: int, total_memory: int) -> bool:
    """Whether the workers have room to keep all the encoded rows between passes."""
    return rows * (8 * (dense + 4) + 4 * coded) <= CACHE_SHARE * total_memory
