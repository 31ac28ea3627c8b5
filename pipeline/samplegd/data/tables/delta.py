"""Read a snapshot of a Delta table through `deltalake`."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote
from uuid import UUID

import pyarrow as pa
import pyroaring  # noqa: F401  (the workers need it for deletion vectors, so its absence should show now)
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from samplegd.common.redaction import redact
from samplegd.data.stores import protocols
from samplegd.data.tables.deletes import DeletionVector, from_z85
from samplegd.data.tables.fields import Field
from samplegd.data.tables.snapshot import LiveFile, Snapshot, TableFile, path_on, refusal
from samplegd.errors import InputError, RunError

READER_VERSION = 3
READER_FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint",
    "vacuumProtocolCheck", "variantType", "variantType-preview",
}  # fmt: skip
AZURE_OPTIONS = ("account_name", "account_key", "sas_token", "tenant_id", "client_id", "client_secret")
ABSOLUTE = re.compile(r"[a-z][a-z0-9+.-]*:/|/")
OUTAGE = re.compile(r"after \d+ retries|error sending request|timed out|status code: (5\d\d|429)")


def read_snapshot(fs: AbstractFileSystem, root: str, version: int | None, location: str) -> Snapshot:
    """Return a version of the table in the folder `root`, by default the latest. Messages call it `location`."""
    options = _store_options(fs)
    try:
        url = f"file://{quote(root)}" if "file" in protocols(fs) else fs.unstrip_protocol(quote(root))
        table = DeltaTable(url, version, options)
        _check_protocol(table, location)
        actions = pa.table(table.get_add_actions())
    except (DeltaError, OSError, OverflowError) as error:  # its errors carry nothing but their text
        why = redact(" ".join(re.sub(r"\x1b\[\d*m|↳", "", str(error)).split()), options).rstrip(".")
        what = location if version is None else f"--snapshot {version} of {location}"
        raise (RunError if OUTAGE.search(why) else InputError)(
            f"Cannot read the Delta log for {what}: {why}."
        ) from None
    fields, names = _fields(table), actions.column_names

    def path_of(uri: str) -> str:
        return path_on(fs, unquote(uri), location) if ABSOLUTE.match(uri) else f"{root}/{unquote(uri)}"

    wanted = ("path", "size_bytes", "modification_time", "num_records", "deletion_vector", "partition")
    columns = [actions[name].to_pylist() if name in names else [None] * len(actions) for name in wanted]
    files, table_id = [], table.metadata().id
    for uri, size, written, rows, vector, keys in zip(*columns, strict=True):
        deletes = (_deletion_vector(vector, root, path_of),) if vector else ()
        files.append(
            LiveFile(path_of(uri), size, f"{table_id} {written}", keys or {}, TableFile(fields, rows, deletes))
        )
    return Snapshot(table.version(), fs, root, files)


def _check_protocol(table: DeltaTable, location: str) -> None:
    protocol = table.protocol()
    if protocol.min_reader_version > READER_VERSION:
        raise refusal(location, f"Delta's reader version {protocol.min_reader_version}")
    if unknown := sorted(set(protocol.reader_features or ()) - READER_FEATURES):
        raise refusal(location, f"the Delta reader feature {', '.join(unknown)}")


def _fields(table: DeltaTable) -> tuple[Field, ...]:
    """Return the table's columns. A partition column's values are in the log, whatever a file holds."""
    metadata, schema = table.metadata(), table.schema()
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    described = json.loads(schema.to_json())["fields"]
    fields = (_field(own, each.type, mode) for own, each in zip(described, pa.schema(schema.to_arrow()), strict=True))
    return tuple(f._replace(id=None, stored_as=()) if f.name in metadata.partition_columns else f for f in fields)


def _field(described: Mapping[str, Any], type_: pa.DataType, mode: str) -> Field:
    """Return a field of Delta's JSON schema, under the column mapping `mode`."""
    name, kind, notes = described.get("name", ""), described["type"], described.get("metadata") or {}
    stored = name if mode == "none" else notes.get("delta.columnMapping.physicalName", name)
    parts = []
    if isinstance(kind, dict) and kind["type"] == "struct":
        parts = [(own, each.type) for own, each in zip(kind["fields"], type_, strict=True)]
    elif isinstance(kind, dict) and kind["type"] == "array":
        parts = [({"type": kind["elementType"]}, type_.value_type)]
    elif isinstance(kind, dict):
        parts = [({"type": kind["keyType"]}, type_.key_type), ({"type": kind["valueType"]}, type_.item_type)]
    id_ = notes.get("delta.columnMapping.id") if mode == "id" else None
    return Field(name, type_, id_, (stored,), None, tuple(_field(own, part, mode) for own, part in parts))


def _deletion_vector(described: Mapping[str, Any], root: str, path_of: Callable[[str], str]) -> DeletionVector:
    """Return the vector that the log describes: inline, at a path, or in a file that a folder and a UUID name."""
    kind, place = described["storageType"], described["pathOrInlineDv"]
    extent = described["offset"] or 1, described["sizeInBytes"], described["cardinality"]
    if kind == "i":
        return DeletionVector(f"{root}/_delta_log", *extent, inline=place)
    if kind == "p":
        return DeletionVector(path_of(place), *extent)
    name = f"deletion_vector_{UUID(bytes=from_z85(place[-20:]))}.bin"
    return DeletionVector(posixpath.join(root, place[:-20], name), *extent)


def _store_options(fs: Any) -> dict[str, str]:
    """Return the file system's settings in deltalake's words, since it has a client of its own."""
    given, options = fs.storage_options, dict[str, Any]()
    if "s3" in protocols(fs):
        options = _s3_options(fs)
    elif "abfs" in protocols(fs):
        options = {f"azure_storage_{name}": given.get(name) for name in AZURE_OPTIONS}
    elif "gcs" in protocols(fs) and isinstance(token := given.get("token"), dict):
        options = {"google_service_account_key": json.dumps(token)}
    elif "gcs" in protocols(fs) and str(token).endswith(".json"):
        options = {"google_service_account": token}
    return {name: str(value) for name, value in options.items() if value}


def _s3_options(fs: Any) -> dict[str, Any]:
    """Return the endpoint, the region and the credentials that s3fs has settled on, so that both use the same."""
    client, given = fs.s3.meta, fs.client_kwargs
    own_endpoint = not client.endpoint_url.endswith(".amazonaws.com") or fs.endpoint_url or given.get("endpoint_url")
    options = {
        "aws_endpoint_url": own_endpoint and client.endpoint_url,
        "aws_allow_http": client.endpoint_url.startswith("http://") and "true",
        "aws_region": client.region_name != "aws-global" and client.region_name,
        "aws_request_payer": bool(fs.req_kw) and "true",
    }
    if fs.anon:
        return options | {"aws_skip_signature": "true"}
    names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
    keys = [own or given.get(name) for own, name in zip((fs.key, fs.secret, fs.token), names, strict=True)]
    if not keys[0]:
        keys = sync(fs.loop, _session_keys, fs.session)
    return options | dict(zip(names, keys, strict=True))


async def _session_keys(session: Any) -> list[str | None]:
    found = await (await session.get_credentials()).get_frozen_credentials()
    return [found.access_key, found.secret_key, found.token]
