"""Read a snapshot of an Iceberg table through `pyiceberg`, which gets its bytes from the job's own file system."""

import io
import posixpath
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.core import split_protocol
from pyiceberg.catalog import load_catalog
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry, read_manifest_list
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import ListType, MapType, NestedField, StructType

from samplegd.data.failures import reported
from samplegd.data.stores import each, file_system, read_bytes
from samplegd.data.tables.deletes import Deletes, PositionDeletes, PuffinDeletes
from samplegd.data.tables.fields import Field
from samplegd.data.tables.snapshot import LiveFile, Snapshot, TableFile, path_on, refusal
from samplegd.errors import InputError

DELETES: dict[FileFormat, Callable[[str, str], Deletes]] = {
    FileFormat.PARQUET: PositionDeletes,
    FileFormat.PUFFIN: PuffinDeletes,
}
PERIODS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


class _Files:
    """The part of PyIceberg's `FileIO` that reads. Files that the metadata puts in `recorded` are now in `root`."""

    def __init__(self, fs: AbstractFileSystem, location: str, recorded: str = "", root: str = "") -> None:
        self.fs, self.location, self.recorded, self.root = fs, location, recorded, root

    def path(self, url: str) -> str:
        if self.recorded and url.startswith(f"{self.recorded}/"):
            return self.root + url[len(self.recorded) :]
        if self.recorded and self.root.endswith(f"/{self.recorded}") and ":" not in url and not url.startswith("/"):
            return self.root.removesuffix(self.recorded) + url  # both are relative to one folder
        return path_on(self.fs, url, self.location)

    def new_input(self, url: str) -> Any:
        return _Input(self.fs, self.path(url))


class _Input:
    """The part of PyIceberg's `InputFile` that reads, in one request."""

    def __init__(self, fs: AbstractFileSystem, path: str) -> None:
        self.fs, self.location = fs, path

    def open(self, seekable: bool = True) -> io.BytesIO:
        with reported(InputError, f"Cannot read {self.location}", self.fs.storage_options):
            return io.BytesIO(read_bytes(self.fs, self.location))


def from_metadata_file(fs: AbstractFileSystem, path: str, snapshot_id: int | None, location: str) -> Snapshot:
    """Return a snapshot of the table that a metadata file describes. A table that was moved is read where it is now."""
    metadata = FromInputFile.table_metadata(_Input(fs, path))  # type: ignore[arg-type]
    (root, folder), recorded = posixpath.split(posixpath.dirname(path)), metadata.location.rstrip("/")
    usual = all(each.manifest_list.startswith(f"{recorded}/metadata/") for each in metadata.snapshots)
    if folder != "metadata" or not usual:
        root = path_on(fs, recorded, location)
    return _snapshot(metadata, _Files(fs, location, recorded, root), snapshot_id)


def from_catalog(
    name: str, storage_options: Mapping[str, Any] | None, snapshot_id: int | None, location: str
) -> Snapshot:
    """Return a snapshot of `CATALOG.NAMESPACE.TABLE`. `storage_options` replace the catalog's for the store."""
    catalog, _, identifier = name.partition(".")
    if not (catalog and "." in identifier):
        raise InputError(f"{location} names no table. Write iceberg:CATALOG.NAMESPACE.TABLE.")
    table = load_catalog(catalog).load_table(identifier)
    recorded = table.location().rstrip("/")
    fs, root = file_system(recorded, storage_options or _store_options(recorded, table.io.properties, location))
    with reported(InputError, f"Cannot read {location}", fs.storage_options):  # it may hold the catalog's credentials
        return _snapshot(table.metadata, _Files(fs, location, recorded, root), snapshot_id)


def _store_options(url: str, properties: dict[str, str], location: str) -> dict[str, Any]:
    """Return fsspec's settings for the store of `url`, as PyIceberg derives them from a catalog's properties."""
    if "s3.signer" in properties:
        raise refusal(location, "a catalog that signs each request", "Give credentials with --storage-option.")
    return FsspecFileIO(properties).get_fs(split_protocol(url)[0] or "file").storage_options


def _snapshot(metadata: TableMetadata, files: _Files, snapshot_id: int | None) -> Snapshot:
    """As in Spark, the current snapshot has today's columns, and one that is asked for has those of its time."""
    snapshot = metadata.current_snapshot() if snapshot_id is None else metadata.snapshot_by_id(snapshot_id)
    if snapshot is None and snapshot_id is not None:
        raise InputError(f"--snapshot: {files.location} has no snapshot {snapshot_id}. It may have expired.")
    if snapshot is None:
        raise InputError(f"{files.location} has no rows.")
    then = snapshot_id is not None and snapshot.schema_id is not None and metadata.schema_by_id(snapshot.schema_id)
    schema, mapping = then or metadata.schema(), metadata.name_mapping()
    names = None if mapping is None else _mapped_names(mapping.root)
    fields = tuple(
        _field(f, each.type, names) for f, each in zip(schema.fields, schema_to_pyarrow(schema), strict=True)
    )
    manifests = read_manifest_list(files.new_input(snapshot.manifest_list))
    entries = each(files.fs, lambda manifest: manifest.fetch_manifest_entry(files), manifests)
    live = _live_files(metadata, fields, [entry for own in entries for entry in own], files)
    return Snapshot(snapshot.snapshot_id, files.fs, files.root, live)


def _live_files(
    metadata: TableMetadata, fields: tuple[Field, ...], entries: list[ManifestEntry], files: _Files
) -> list[LiveFile]:
    """Return the data files among a snapshot's entries, each with the deletes that apply to it."""
    data, index = [], DeleteFileIndex()
    for entry in entries:
        _check_readable(file := entry.data_file, files.location)
        if file.content == DataFileContent.DATA:
            data.append(entry)
        else:
            index.add_delete_file(entry, file.partition)
    names = {field.id: field.name for field in fields}
    table_id = metadata.table_uuid if metadata.format_version > 1 else ""  # where it is optional, PyIceberg invents one
    specs = {
        spec.spec_id: [
            (place, names[f.source_id], str(f.transform)) for place, f in enumerate(spec.fields) if f.source_id in names
        ]
        for spec in metadata.partition_specs
    }
    live = []
    for entry in data:
        file, url = entry.data_file, entry.data_file.file_path
        applying = index.for_data_file(entry.sequence_number or 0, file, file.partition)
        stored = sorted({(delete.file_path, delete.file_format) for delete in applying})
        deletes = tuple(DELETES[format_](files.path(path), url) for path, format_ in stored)
        values = [(name, transform, file.partition[place]) for place, name, transform in specs[file.spec_id]]
        keys = {name: value for name, transform, value in values if transform == "identity"}
        # Early releases of Iceberg put times before 1970 into the next period.
        periods = tuple(
            (name, PERIODS[how], value) for name, how, value in values if how in PERIODS and (value or 0) > 0
        )
        origin, table = f"{table_id} {entry.snapshot_id}", TableFile(fields, file.record_count, deletes, periods)
        live.append(LiveFile(files.path(url), file.file_size_in_bytes, origin, keys, table))
    return live


def _check_readable(file: Any, location: str) -> None:
    if file.content == DataFileContent.EQUALITY_DELETES:
        raise refusal(location, "equality deletes", "Compact the table, as with Spark's rewrite_data_files.")
    if file.file_format not in DELETES:
        raise refusal(location, f"{file.file_format.name} files", "Rewrite them as Parquet.")
    if file.key_metadata:
        raise refusal(location, "encrypted files")


def _mapped_names(mapped: Any) -> dict[int, tuple[str, ...]]:
    """Return by id the names that fields have in files without ids, from the table's name mapping."""
    names = {field.field_id: tuple(field.names) for field in mapped}
    return names | {id_: own for field in mapped for id_, own in _mapped_names(field.fields).items()}


def _field(field: NestedField, type_: pa.DataType, names: Mapping[int, tuple[str, ...]] | None) -> Field:
    """Return an Iceberg field, with the mapped `names` of the table if it has any."""
    kind, parts = field.field_type, []
    if isinstance(kind, StructType):
        parts = [(own, each.type) for own, each in zip(kind.fields, type_, strict=True)]
    elif isinstance(kind, ListType):
        parts = [(kind.element_field, type_.value_type)]
    elif isinstance(kind, MapType):
        parts = [(kind.key_field, type_.key_type), (kind.value_field, type_.item_type)]
    stored_as = (field.name,) if names is None else names.get(field.field_id, ())
    children = tuple(_field(own, part, names) for own, part in parts)
    return Field(field.name, type_, field.field_id, stored_as, field.initial_default, children)
