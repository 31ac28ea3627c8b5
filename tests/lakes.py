"""Delta and Iceberg tables with a history, written by their own libraries, which also read them back as the oracle.

Neither library writes deletes that leave a file in place, so those are put together here from the formats' specs.
"""

import json
import struct
import uuid
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
)
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.types import DoubleType
from pyroaring import BitMap

from samplegd.data.opening import open_source
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
REGIONS = ["north", "São Paulo/1 %2F", None]


def rows_of(data, **options):
    """Every column of every row that passes the filter, as samplegd reads them."""
    source = open_source(data, Options(**options), LocalRunner())
    schema = source.schema(source.columns)
    batches = (chunk.batch for partition in source.partitions for chunk in partition.chunks(schema))
    return pa.Table.from_batches([b.filter(source.filter.mask(b)) if source.filter else b for b in batches], schema)


def assert_same_rows(ours, theirs):
    assert sorted(ours.column_names) == sorted(theirs.column_names)
    assert sorted(map(repr, ours.to_pylist())) == sorted(map(repr, theirs.select(ours.column_names).to_pylist()))


def some_rows(random, names, count=300):
    """Rows with the partition columns `region` and `day`, the target `y`, and numbers under the other `names`."""
    columns = {name: random.normal(size=count) * (1 + len(name)) for name in names}
    columns["region"] = pa.array(random.choice(REGIONS, count), pa.string())
    columns["day"] = random.integers(1, 3, count)
    columns["y"] = columns["y"] + columns["day"] + sum(columns[name] for name in names if name[0] == "x")
    return pa.table({name: columns[name] for name in names})


def roaring(positions):
    """A 64-bit Roaring bitmap in its portable form, with one bucket."""
    return struct.pack("<QI", 1, 0) + BitMap(positions).serialize()


def z85(data):
    words = struct.unpack(f">{-(-len(data) // 4)}I", data + bytes(-len(data) % 4))
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


class Lake:
    """A table at `url`, which is on S3 if there are storage `options`."""

    def __init__(self, url, options, seed=0):
        self.url, self.options, self.random = str(url), options, np.random.default_rng(seed)
        self.fs = fsspec.url_to_fs(self.url, use_listings_cache=False, **(options or {}))[0]
        self.added = 0

    def frame(self):
        return self.read().to_pandas()

    def new_name(self):
        self.added += 1
        return f"x{self.added}"


class Delta(Lake):
    STEPS = ("append", "delete", "delete_in_place", "update", "add_column", "compact", "overwrite", "checkpoint")

    def __init__(self, url, options=None, seed=0, partition_by=("region", "day")):
        super().__init__(url, options, seed)
        self.settings = options and {
            "aws_access_key_id": options["key"],
            "aws_secret_access_key": options["secret"],
            "aws_endpoint_url": options["endpoint_url"],
            "aws_region": options["client_kwargs"]["region_name"],
            "aws_allow_http": "true",
        }
        self.names = ["x", "xx", "region", "day", "y"]
        vectors = {"delta.enableDeletionVectors": "true"}
        self.write("error", partition_by=list(partition_by) or None, configuration=vectors)

    @property
    def table(self):
        return DeltaTable(self.url, storage_options=self.settings)

    @property
    def snapshot(self):
        return self.table.version()

    def read(self, snapshot=None):
        return pa.table(DeltaTable(self.url, snapshot, self.settings).scan())

    def write(self, mode, **how):
        write_deltalake(self.url, some_rows(self.random, self.names), mode=mode, storage_options=self.settings, **how)

    def append(self):
        self.write("append")

    def overwrite(self):
        self.write("overwrite")

    def add_column(self):
        self.names.append(self.new_name())
        self.write("append", schema_mode="merge")

    def delete(self):
        self.table.delete(f"x > {self.random.uniform(2, 4)}")

    def update(self):
        self.table.update({"y": "y + 1"}, predicate=f"xx > {self.random.uniform(2, 4)}")

    def compact(self):
        self.table.optimize.compact()

    def checkpoint(self):
        self.table.create_checkpoint()

    def commit(self, *actions):
        path = f"{self.url}/_delta_log/{self.snapshot + 1:020d}.json"
        self.fs.pipe_file(path, "\n".join(map(json.dumps, actions)).encode())

    def live_adds(self):
        """The log's actions for the live files."""
        live = {}
        for path in sorted(self.fs.glob(f"{self.url}/_delta_log/*.json")):
            actions = list(map(json.loads, self.fs.cat_file(path).splitlines()))
            for removed in (action["remove"] for action in actions if "remove" in action):
                del live[removed["path"]]
            live |= {action["add"]["path"]: action["add"] for action in actions if "add" in action}
        return list(live.values())

    def delete_in_place(self, kind=None, share=0.3, positions=None):
        """Give one file a deletion vector: inline (i), by a relative name (u), or by a whole path (p)."""
        add, kind = self.random.choice(self.live_adds()), kind or self.random.choice(list("iu"))
        rows = json.loads(add["stats"])["numRecords"]
        positions = positions or np.flatnonzero(self.random.random(rows) < share).tolist()
        data, name = struct.pack("<I", 1681511377) + roaring(positions), uuid.uuid4()
        vector = {"storageType": kind, "pathOrInlineDv": z85(data), "sizeInBytes": len(data)}
        if kind != "i":
            self.fs.makedirs(f"{self.url}/ab", exist_ok=True)
            stored = b"\1" + struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
            self.fs.pipe_file(path := f"{self.url}/ab/deletion_vector_{name}.bin", stored)
            place = f"ab{z85(name.bytes)}" if kind == "u" else self.fs.unstrip_protocol(path)
            vector |= {"pathOrInlineDv": place, "offset": 1}
        remove = {"path": add["path"], "dataChange": True, "deletionVector": add.get("deletionVector")}
        self.commit({"remove": remove}, {"add": add | {"deletionVector": vector | {"cardinality": len(positions)}}})


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


class _AddDeletes(_FastAppendFiles):
    """A commit that adds one manifest, of the file `deletes`."""

    def _manifests(self):
        metadata, entry = self._transaction.table_metadata, {"status": ManifestEntryStatus.ADDED}
        spec, output = metadata.specs()[self.deletes.spec_id], self.new_manifest_output()
        with _DeleteManifestWriter(spec, metadata.schema(), output, self._snapshot_id, "null") as writer:
            writer.add(ManifestEntry.from_args(**entry, snapshot_id=self._snapshot_id, data_file=self.deletes))
        return [writer.to_manifest_file(), *self._existing_manifests()]


class Iceberg(Lake):
    STEPS = (
        "append", "delete", "delete_in_place", "update", "add_column", "swap_names", "drop_and_add", "compact",
        "overwrite", "partition_by_day",
    )  # fmt: skip

    def __init__(self, url, options=None, seed=0, partition_by=("region",), catalog=None):
        super().__init__(url, options, seed)
        self.settings = {"uri": f"sqlite:///{catalog or Path('catalog.db').resolve()}"}
        if options:
            self.settings |= {
                "s3.access-key-id": options["key"],
                "s3.secret-access-key": options["secret"],
                "s3.endpoint": options["endpoint_url"],
                "s3.region": options["client_kwargs"]["region_name"],
                "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
            }
        catalog, first = SqlCatalog("lake", **self.settings), some_rows(self.random, ["x", "xx", "region", "day", "y"])
        catalog.create_namespace_if_not_exists("shop")
        self.table = catalog.create_table("shop.sales", first.schema, self.url)
        with self.table.update_spec() as spec:
            for name in partition_by:
                spec.add_identity(name)
        self.table.append(first)

    @property
    def snapshot(self):
        return self.table.current_snapshot().snapshot_id

    def read(self, snapshot=None):
        return self.table.scan(snapshot_id=snapshot).to_arrow()

    def fresh_rows(self):
        return some_rows(self.random, self.table.schema().column_names)

    def append(self):
        self.table.append(self.fresh_rows())

    def overwrite(self):
        self.table.overwrite(self.fresh_rows())

    def compact(self):
        self.table.overwrite(self.read())

    def delete(self):
        self.table.delete(f"y > {self.random.uniform(4, 8)}")

    def update(self):
        frame = self.frame().query("day == 1").assign(y=lambda frame: frame.y + 1)
        self.table.overwrite(pa.Table.from_pandas(frame, self.read().schema, preserve_index=False), "day = 1")

    def add_column(self):
        self.table.update_schema().add_column(self.new_name(), DoubleType()).commit()
        self.append()

    def swap_names(self):
        for old, new in [("x", "spare"), ("xx", "x"), ("spare", "xx")]:
            self.table.update_schema().rename_column(old, new).commit()

    def drop_and_add(self):
        self.table.update_schema().delete_column("xx").commit()
        self.table.update_schema().add_column("xx", DoubleType()).commit()
        self.append()

    def partition_by_day(self):
        if "day" not in [field.name for field in self.table.spec().fields]:
            self.table.update_spec().add_identity("day").commit()
        self.append()

    def delete_in_place(self, kind=None, share=0.3):
        """Delete rows of the files of one partition, by a Parquet file of positions or a Puffin file of vectors."""
        files = sorted((task.file for task in self.table.scan().plan_files()), key=lambda file: file.file_path)
        first, kind = files[self.random.integers(len(files))], kind or self.random.choice(["parquet", "puffin"])
        positions = {
            file.file_path: np.flatnonzero(self.random.random(file.record_count) < share).tolist()
            for file in files
            if (file.spec_id, file.partition) == (first.spec_id, first.partition)
        }
        content = (_position_file if kind == "parquet" else _puffin_file)(positions)
        self.fs.pipe_file(path := f"{self.url}/data/{uuid.uuid4()}-deletes.{kind}", content)
        with self.table.transaction() as transaction:
            commit = _AddDeletes(Operation.APPEND, transaction, self.table.io)
            commit.deletes = DataFile.from_args(
                content=DataFileContent.POSITION_DELETES, file_path=path, file_format=FileFormat(kind.upper()),
                partition=first.partition, record_count=sum(map(len, positions.values())),
                file_size_in_bytes=len(content),
            )  # fmt: skip
            commit.deletes.spec_id = first.spec_id
            commit.commit()


def _position_file(positions):
    pairs = [(path, row) for path, rows in positions.items() for row in rows]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pandas(pd.DataFrame(pairs, columns=["file_path", "pos"])), sink)
    return sink.getvalue().to_pybytes()


def _puffin_file(positions):
    content, blobs = b"PFA1", []
    for path, rows in positions.items():
        vector = bytes.fromhex("D1D33964") + roaring(rows)
        blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
        notes = {"referenced-data-file": path, "cardinality": str(len(rows))}
        place = {"offset": len(content), "length": len(blob), "snapshot-id": -1, "sequence-number": -1}
        blobs.append({"type": "deletion-vector-v1", "fields": [], "properties": notes, **place})
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    return content + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
