"""Recognise a Delta or Iceberg table, and have its library read one snapshot."""

import posixpath
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from samplegd.data.listing.commits import TABLE_LOGS
from samplegd.data.listing.walking import Walk
from samplegd.data.stores import read_bytes
from samplegd.data.tables.snapshot import Snapshot
from samplegd.errors import InputError, listed

CATALOG = "iceberg:"
METADATA_FILE = re.compile(r"\.metadata\.json$")
NUMBERED = re.compile(r"v?(\d+)(-[^.]*)?(\.gz)?\.metadata\.json")
HINT = "version-hint.text"


def catalog_snapshot(url: str, storage_options: Mapping[str, Any] | None, id_: int | None) -> Snapshot:
    """Return a snapshot of `iceberg:CATALOG.NAMESPACE.TABLE`."""
    return _reader("iceberg", url).from_catalog(url.removeprefix(CATALOG), storage_options, id_, url)


def snapshot_at(walk: Walk, path: str, id_: int | None, location: str) -> Snapshot | None:
    """Return a snapshot of the table whose folder or metadata file is `path`, or None if it is neither."""
    if METADATA_FILE.search(path) and walk.info(path):
        return _reader("iceberg", location).from_metadata_file(walk.fs, path, id_, location)
    root = path.rstrip("/")
    if walk.fs.async_impl:  # the walk remembers the answers, so the listing waits for them only once
        walk.each(walk.probe, [path, *(f"{root}/{name}" for name in (*TABLE_LOGS, "metadata"))])
    if not (info := walk.probe(path)) or info["type"] != "directory":
        return None
    if walk.probe(f"{root}/_delta_log"):
        return _reader("delta", location).read_snapshot(walk.fs, root, id_, location)
    folder = f"{root}/metadata"
    if (info := walk.probe(folder)) and info["type"] == "directory":
        names = [posixpath.basename(each) for each in walk.ls(folder)]
        if any(map(METADATA_FILE.search, names)):
            current = _current_metadata(walk, folder, names, location)
            return _reader("iceberg", location).from_metadata_file(walk.fs, f"{folder}/{current}", id_, location)
    return None


def _current_metadata(walk: Walk, folder: str, names: list[str], location: str) -> str:
    """Return the name of an Iceberg table's latest metadata file, where its folder leaves no doubt.

    A hint that is a number may lag, since the commit is the writing of the next `vN.metadata.json`.
    """
    hint = read_bytes(walk.fs, f"{folder}/{HINT}").decode(errors="replace").strip() if HINT in names else ""
    names = sorted(name for name in names if METADATA_FILE.search(name))
    if named := {hint, f"{hint}.metadata.json"}.intersection(names):
        return named.pop()
    versions: dict[int, list[str]] = {}
    for name in names:
        if match := NUMBERED.fullmatch(name):
            versions.setdefault(int(match[1]), []).append(name)
    latest = versions[max(versions)] if versions else names
    # Two latest versions are a commit and one that lost to it. Two first ones are a table and one that was dropped.
    for rivals in (latest, versions.get(0, [])):
        if len(rivals) > 1:
            raise InputError(
                f"Only its catalog knows the current version of {location}, whose folder has {listed(rivals)}. "
                f"Name the metadata file, or {CATALOG}CATALOG.NAMESPACE.TABLE."
            )
    return latest[0]


def _reader(extra: str, location: str) -> Any:
    """Return the module that reads a format, which is named as the extra that it needs."""
    try:
        return import_module(f"samplegd.data.tables.{extra}")
    except ImportError as error:
        raise InputError(
            f"{location} is a table in {extra.title()} format, and reading it needs {error.name}. "
            f'In samplegd\'s source folder, run: pip install ".[{extra}]"'
        ) from None
