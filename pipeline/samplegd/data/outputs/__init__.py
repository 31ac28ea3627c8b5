"""Result folders that are replaced whole or not at all, on a local disk or an object store."""

from samplegd.data.outputs.folder import PartWriter, read_file, read_record, refuse_inside, to_json
from samplegd.data.outputs.stage import Stage, add_files, publish, write_file

__all__ = [
    "PartWriter",
    "Stage",
    "add_files",
    "publish",
    "read_file",
    "read_record",
    "refuse_inside",
    "to_json",
    "write_file",
]
