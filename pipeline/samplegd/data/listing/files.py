"""Find the Parquet files behind file names, folders, globs or URLs, and note the version of each."""

import logging
import os
import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial
from itertools import takewhile
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from samplegd.common.redaction import redact
from samplegd.data.failures import reported
from samplegd.data.listing.commits import uncommitted
from samplegd.data.listing.tables import CATALOG, catalog_snapshot, snapshot_at
from samplegd.data.listing.walking import HIDDEN, SIDE_FILE, WILDCARD, Walk
from samplegd.data.stores import Info, file_system
from samplegd.data.tables.snapshot import Snapshot, TableFile
from samplegd.errors import InputError, listed

log = logging.getLogger("samplegd")

TEXT_TABLE = re.compile(r"\.[ct]sv(\.(gz|bz2|zip|zst|xz))?$", re.IGNORECASE)
WEB = ("http://", "https://")

# GCS; S3 and HTTP; Azure; HTTP twice more
TAG_KEYS = ("generation", "ETag", "etag", "Content-MD5", "Digest")
# disks, SFTP and GCS; S3; Azure; HTTP; FTP; WebHDFS
TIME_KEYS = ("mtime", "LastModified", "last_modified", "Last-Modified", "modify", "modificationTime")
SETTLED_SECONDS = 2  # a time in whole seconds that is more recent than this could be shared by the next rewrite

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Version(NamedTuple):
    """What a file system reports that changes when a file is rewritten."""

    size: int
    tag: str | None  # an ETag or the like
    modified: float | None  # in seconds since 1970

    @classmethod
    def of(cls, fs: AbstractFileSystem, info: Mapping[str, Any]) -> Version:
        """Return the version in an entry of `fs.ls` or `fs.info`, which may spell a tag or a time differently."""
        if isinstance(fs, LocalFileSystem):
            return cls(info["size"], None, info["mtime"])
        tag = next((str(info[key]).strip('"') for key in TAG_KEYS if info.get(key)), None)
        keys = ("created",) if isinstance(fs, MemoryFileSystem) else TIME_KEYS  # it creates a file anew on each write
        return cls(info["size"], tag, next((_seconds(key, info[key]) for key in keys if info.get(key)), None))

    @classmethod
    def now(cls, fs: AbstractFileSystem, path: str) -> Version:
        if isinstance(fs, LocalFileSystem):  # a tenth of the time, which counts over thousands of files
            status = os.stat(path)
            return cls(status.st_size, None, status.st_mtime)
        fs.invalidate_cache(path)
        fs.invalidate_cache(posixpath.dirname(path))  # FTP answers from the folder's listing
        return cls.of(fs, fs.info(path))

    def differs(self, other: Version) -> bool:
        """Say whether anything that both versions report shows a change."""
        if self.size != other.size:
            return True
        if self.tag and other.tag:
            return self.tag != other.tag
        if self.modified is None or other.modified is None:
            return False
        rounded = self.modified % 1 == 0 or other.modified % 1 == 0  # one of them may have lost its fraction
        return abs(self.modified - other.modified) >= 1 if rounded else self.modified != other.modified

    def stamp(self, trust_time: bool = True) -> str:
        """Return text that a later run gets again only if the file is unchanged. If in doubt, it is random."""
        if self.tag:
            return f"{self.size}:{self.tag}"
        if self.modified is None or not trust_time:
            return uuid4().hex
        unsettled = self.modified % 1 == 0 and abs(time.time() - self.modified) < SETTLED_SECONDS
        return uuid4().hex if unsettled else f"{self.size}:{self.modified}"


def _seconds(key: str, value: Any) -> float | None:
    """Return a time in seconds since 1970, or None if it is inexact, as from an FTP server without MLSD."""
    if isinstance(value, datetime):
        return value.timestamp()
    if not isinstance(value, str):
        return value / 1000 if key == "modificationTime" else value
    with suppress(ValueError):
        if re.fullmatch(r"\d{14}(\.\d+)?", value):
            return datetime.strptime(value[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp() + float(value[13:]) % 1
        return (parsedate_to_datetime if key == "Last-Modified" else datetime.fromisoformat)(value).timestamp()
    return None


class File(NamedTuple):
    """One data file, as it was when it was listed."""

    path: str  # as its file system knows it, less the query
    name: str  # relative to the listing's root, so that the data can move
    version: Version
    stamp: str  # the same in a later run only if the file is unchanged
    keys: Mapping[
        str, Any
    ]  # the hive keys in its path, as text; or a table's partition values, in their columns' types
    query: str = ""  # of a web URL, with its `?`. It may be a signature, so it serves only to open the file
    table: TableFile | None = None

    def __repr__(self) -> str:
        return f"File({self.shown!r})"  # Dask logs the arguments of a task that fails

    @property
    def address(self) -> str:
        return self.path + self.query

    @property
    def shown(self) -> str:
        return redact(self.path)

    @property
    def size(self) -> int:
        return self.version.size

    @property
    def inner_keys(self) -> list[str]:
        """The names of the hive keys below the listing's root."""
        return list(_hive_keys(self.hive_folder.split("/")))

    @property
    def hive_folder(self) -> str:
        """The hive folders below the listing's root, such as `year=2024/month=1`. A table's folders mean nothing."""
        return "" if self.table else "/".join(part for part in self.name.split("/")[:-1] if "=" in part)


@dataclass(frozen=True)
class Listing:
    """The data files behind the user's paths, which all lie on one file system."""

    location: str  # without credentials
    fs: AbstractFileSystem
    files: tuple[File, ...]
    outer_keys: frozenset[str]  # hive keys at or above the root, which all files share
    snapshot: int | None = None  # of a Delta or Iceberg table

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)


class _Found(NamedTuple):
    """What one of the user's paths stands for."""

    path: str
    root: str  # the folder that its files are named from
    files: dict[str, Info]
    query: str = ""


def is_path(data: Any) -> bool:
    """Say whether `data` names files, as a path or a list of paths, as opposed to holding rows."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def paths_in(data: Any) -> list[str]:
    """Return the paths or URLs that `data` consists of."""
    return [os.fspath(item) for item in (data if isinstance(data, list | tuple) else [data])]


def list_files(data: Paths, storage_options: Mapping[str, Any] | None = None, snapshot: int | None = None) -> Listing:
    """List each data file once: in the order of the paths, and sorted within each.

    One path may name a Delta or Iceberg table. Its files are those of a `snapshot`, by default the current one.
    """
    urls = paths_in(data)
    location = redact(urls[0]) + (f" and {len(urls) - 1:,} more" if len(urls) > 1 else "")
    with reported(InputError, f"Cannot list {location}", storage_options):
        if len(urls) == 1 and urls[0].startswith(CATALOG):
            return _table_files(catalog_snapshot(urls[0], storage_options, snapshot), location)
        fs, paths = _file_system(urls, storage_options or {})
        fs.invalidate_cache()  # a long-lived process must see today's files
        walk, alone = Walk(fs), len(paths) == 1 and not paths[0].startswith(WEB)
        if alone and (table := snapshot_at(walk, paths[0], snapshot, location)):
            return _table_files(table, location)
    if snapshot is not None:
        raise InputError(f"--snapshot needs a Delta or Iceberg table, and {location} is not one.")
    return _plain_files(walk, dict(zip(paths, map(redact, urls), strict=True)), location, storage_options)


def _table_files(snapshot: Snapshot, location: str) -> Listing:
    """List a table's live files. Any that lie outside its folder come last, and are named by their whole paths."""
    if not snapshot.files:
        raise InputError(f"{location} has no rows.")
    files, inside = [], f"{snapshot.root}/"
    for path, size, origin, keys, table in sorted(
        snapshot.files, key=lambda f: (not f.path.startswith(inside), f.path)
    ):
        stamp = f"{size}:{table.rows}:{origin}:{table.deletes}"
        files.append(File(path, path.removeprefix(inside), Version(size, None, None), stamp, keys, table=table))
    return Listing(location, snapshot.fs, tuple(files), frozenset(), snapshot.id)


def _plain_files(
    walk: Walk, shown: Mapping[str, str], location: str, storage_options: Mapping[str, Any] | None
) -> Listing:
    """List the files, folders and globs that are the keys of `shown`. Its values are their names in messages."""
    fs = walk.fs
    with reported(InputError, f"Cannot list {location}", storage_options):
        found = walk.each(partial(_find, walk, shown, storage_options), shown)
        shared = _common_folder([each.root for each in found])
        # A list's names start above its hive folders, so that they stay the same when another partition joins it.
        root = _table_folder(shared) if len(found) > 1 else shared
        entries = _live_entries(walk, found, root, location)
    outer = _outer_folders(root)
    keys_of = cache(lambda folder: _hive_keys([*outer, *folder.split("/")]))
    files = []
    for path, (info, query) in entries.items():
        if info["type"] != "file" or info["size"] is None:
            raise InputError(f"{redact(path)} is not a regular file of a known size, which Parquet must be.")
        hosts_differ = path.startswith(WEB) and root.count("/") < 2
        name, version = redact(path) if hosts_differ else path[len(root) :].lstrip("/"), Version.of(fs, info)
        stamp = version.stamp(trust_time=not query)  # another query may choose another file of that time and size
        files.append(File(path, name, version, stamp, keys_of(name.rpartition("/")[0]), query))
    return Listing(location, fs, _without_text_tables(files, location), frozenset(_hive_keys(_outer_folders(shared))))


def _file_system(urls: list[str], storage_options: Mapping[str, Any]) -> tuple[AbstractFileSystem, list[str]]:
    """Return the one file system of these URLs, and their paths on it."""
    if not all(urls):
        raise InputError("The data's path cannot be empty.")
    if tables := [url for url in urls if url.startswith(CATALOG) or (url.endswith(".metadata.json") and urls[1:])]:
        raise InputError(f"{redact(tables[0])} is an Iceberg table, which cannot be read together with other paths.")
    systems, paths = zip(*(file_system(url, storage_options) for url in urls), strict=True)
    for url, fs in zip(urls, systems, strict=True):
        if type(fs) is not type(systems[0]) or fs.storage_options != systems[0].storage_options:
            raise InputError(f"{redact(urls[0])} and {redact(url)} are on different stores. A job reads from one.")
    return systems[0], list(paths)


def _find(walk: Walk, shown: Mapping[str, str], storage_options: Mapping[str, Any] | None, address: str) -> _Found:
    """Return the files at one address: a file, a folder or a glob. A name that exists is never a glob."""
    path = address.partition("?")[0] if address.startswith(WEB) else address
    with reported(InputError, f"Cannot list {shown[address]}", storage_options):
        info = walk.info(address)
        if info and info["type"] == "directory":
            return _Found(path, path.rstrip("/"), dict(walk.below(path)))
        if info:
            walk.partly_listed.add(posixpath.dirname(path))
            return _Found(path, posixpath.dirname(path), {path: info}, address[len(path) :])
        if not WILDCARD.search(path):
            raise InputError(f"{shown[address]} does not exist.")
        root = posixpath.dirname(WILDCARD.split(path)[0])
        if not (files := walk.glob(root, path) if walk.info(root) else {}):
            raise InputError(f"No file matches {shown[address]}, apart from any that are not data.")
        return _Found(path, root, files)


def _without_side_files(found: list[_Found], root: str) -> list[_Found]:
    """Drop what a shell's `*` names besides data: `_SUCCESS`, notes and the attempts of unfinished tasks."""

    def is_data(each: _Found) -> bool:
        name = posixpath.basename(each.path)
        aside = HIDDEN.search(name) or (each.path in each.files and SIDE_FILE.search(name))
        return "/_temporary/" not in each.path[len(root) :] and (not aside or name.endswith(".parquet"))

    if skipped := [redact(each.path) for each in found if not is_data(each)]:
        log.warning("Not data, by their names, so not read: %s", listed(skipped))
    return list(filter(is_data, found))


def _live_entries(walk: Walk, found: list[_Found], root: str, location: str) -> dict[str, tuple[Info, str]]:
    """Return the details and the query of each file to read, by path. The user's paths may overlap."""
    several, entries = len(found) > 1, dict[str, tuple[Info, str]]()
    for each in _without_side_files(found, root) if several else found:
        for path in sorted(each.files):
            if entries.setdefault(path, (each.files[path], each.query))[1] != each.query:
                raise InputError(
                    f"{redact(path)} is given with two different queries. A query may be secret, "
                    "so it cannot tell files apart: give each file a path of its own."
                )
    if several or found[0].path not in entries:  # a file that is named alone is read whatever lies beside it
        tables = {_table_folder(each.root) for each in found if not each.root.startswith(WEB)}
        for path in uncommitted(walk, tables, entries, location):
            del entries[path]
    if isinstance(walk.fs, LocalFileSystem) and (walk.met_links or several):
        for path in _aliases(entries, root):
            del entries[path]
    return entries


def _aliases(entries: Mapping[str, tuple[Info, str]], root: str) -> list[str]:
    """Return the local paths that reach a file a second time through links. A path with no link in it stays."""
    real_folder, home = cache(os.path.realpath), os.path.realpath(root or "/").rstrip("/")
    kept: dict[str, str] = {}
    for path, (info, _) in entries.items():
        folder, _, name = path.rpartition("/")
        real = os.path.realpath(path) if info["islink"] else f"{real_folder(folder or '/')}/{name}"
        if real not in kept or real == home + path[len(root) :]:
            kept[real] = path
    if aliases := sorted(entries.keys() - kept.values()):
        log.warning("Links to files that are read under another name, so not read again: %s", listed(aliases))
    return aliases


def _common_folder(folders: list[str]) -> str:
    """Return the deepest folder that holds all of these. `posixpath.commonpath` would lose the `//` of a URL."""
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _table_folder(root: str) -> str:
    """Return `root` without the hive folders at its end."""
    return root.rsplit("/", len(_outer_folders(root)))[0]


def _outer_folders(root: str) -> list[str]:
    """Return the hive folders at the end of `root`."""
    return list(takewhile(lambda name: "=" in name, reversed(root.split("/"))))[::-1]


def _hive_keys(folders: list[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    nulls = "__HIVE_DEFAULT_PARTITION__", "NULL"  # the second is DuckDB's, up to its version 1.4
    return {unquote(key): None if value in nulls else unquote(value) for key, value in pairs}


def _without_text_tables(files: list[File], location: str) -> tuple[File, ...]:
    """Drop CSV files, and say how to convert them if there is nothing else."""
    text = [file for file in files if TEXT_TABLE.search(file.name)]
    parquet = tuple(file for file in files if not TEXT_TABLE.search(file.name))
    if text and not parquet:
        separator = ", sep='\\t'" if ".tsv" in text[0].name.lower() else ""
        convert = f"import pandas; pandas.read_csv({text[0].shown!r}{separator}).to_parquet('data.parquet')"
        raise InputError(f'{text[0].name} is a CSV file, not Parquet. Convert it with: python -c "{convert}"')
    if not parquet:
        raise InputError(f"{location} holds no Parquet files.")
    if text:
        log.warning("Not Parquet, so not read: %s", listed(file.name for file in text))
    return parquet
