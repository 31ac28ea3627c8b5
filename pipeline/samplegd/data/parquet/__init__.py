"""Read Parquet files: `planning` turns their `footers` into a source, and each `partition` streams its rows."""

from samplegd.data.parquet.footers import OddFileError, RowGroup
from samplegd.data.parquet.partition import FilePartition
from samplegd.data.parquet.pieces import Piece
from samplegd.data.parquet.planning import PARTITION_BYTES, PARTITIONS, file_names, held_out_part, open_parquet

__all__ = [
    "PARTITIONS", "PARTITION_BYTES", "FilePartition", "OddFileError", "Piece", "RowGroup", "file_names",
    "held_out_part", "open_parquet",
]  # fmt: skip
