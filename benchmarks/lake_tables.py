"""Make a folder of Parquet files a Delta or an Iceberg table for a while, by adding only the table's metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow.parquet as pq

from benchmarks.datasets import Data
from samplegd.data.stores import file_system

MANIFEST_FILES = 10_000

Files = list[tuple[str, int, int]]  # each one's name, bytes and rows


@contextmanager
def table_over(kind: str, url: str, names: list[str], data: Data, options: dict[str, Any] | None) -> Iterator[None]:
    """Add the metadata of a table of the files `names` in the folder `url`. They are copies of the data's, in turn."""
    fs, root = file_system(url, options)
    facts = [(file_system(path, None)[0].size(path), pq.read_metadata(path).num_rows) for path in data.files]
    files = [(name, *facts[number % len(facts)]) for number, name in enumerate(names)]
    folder, write = WRITERS[kind]
    try:
        write(url, files, pq.read_schema(data.files[0]), options)
        yield
    finally:
        fs.invalidate_cache()
        fs.rm(f"{root}/{folder}", recursive=True)


def _delta(url: str, files: Files, schema: Any, options: dict[str, Any] | None) -> None:
    from deltalake import DeltaTable, Schema
    from deltalake.transaction import AddAction, create_table_with_add_actions

    settings = options and {
        "aws_access_key_id": options["key"],
        "aws_secret_access_key": options["secret"],
        "aws_endpoint_url": options["endpoint_url"],
        "aws_region": options["client_kwargs"]["region_name"],
        "aws_allow_http": "true",
    }
    actions = [AddAction(name, size, {}, 0, True, json.dumps({"numRecords": rows})) for name, size, rows in files]
    create_table_with_add_actions(url, Schema.from_arrow(schema), actions, storage_options=settings)
    DeltaTable(url, storage_options=settings).create_checkpoint()


def _iceberg(url: str, files: Files, schema: Any, options: dict[str, Any] | None) -> None:
    from pyiceberg.catalog.memory import InMemoryCatalog
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.typedef import Record

    settings = options and {
        "s3.access-key-id": options["key"],
        "s3.secret-access-key": options["secret"],
        "s3.endpoint": options["endpoint_url"],
        "s3.region": options["client_kwargs"]["region_name"],
        "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
    }
    catalog = InMemoryCatalog("benchmark", warehouse=url, **(settings or {}))
    catalog.create_namespace("benchmark")
    table = catalog.create_table("benchmark.rows", schema, url)
    kind = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET, "partition": Record()}
    for start in range(0, len(files), MANIFEST_FILES):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for name, size, rows in files[start : start + MANIFEST_FILES]:
                file = DataFile.from_args(file_path=f"{url}/{name}", file_size_in_bytes=size, record_count=rows, **kind)
                file.spec_id = 0
                append.append_data_file(file)


WRITERS = {"Delta": ("_delta_log", _delta), "Iceberg": ("metadata", _iceberg)}
