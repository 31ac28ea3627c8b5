"""Find the Parquet files behind a file name, folder, glob or URL."""

import glob
import logging
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from samplegd.data.outputs import redact
from samplegd.errors import InputError, listed

log = logging.getLogger("samplegd")

TEXT_TABLE = re.compile(r"\.[ct]sv(\.(gz|bz2|zip|zst|xz))?$", re.IGNORECASE)
SIDE_FILE = re.compile(
    r"(\.(md|txt|json|ya?ml|toml|ini|log|html?|pdf|png|crc|tmp|inprogress|lock|py|ipynb|sh|sql)"
    r"|_\$folder\$|(^|/)(README|LICENSE|Thumbs\.db))$",
    re.IGNORECASE,
)
TABLE_FORMATS = {
    "Delta": re.compile(r"(^|/)_delta_log(/|$)"),
    "Hudi": re.compile(r"(^|/)\.hoodie(/|$)"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json$"),
}


class File(NamedTuple):
    path: str  # as its file system knows it
    name: str  # relative to the listing's root, so that the data can move
    size: int
    stamp: str  # changes when the file does
    keys: Mapping[str, str | None]  # the hive keys in its path

    @property
    def inner_keys(self) -> list[str]:
        """The keys of `hive_folder`."""
        return list(_keys(self.name.split("/")[:-1]))

    @property
    def hive_folder(self) -> str:
        return "/".join(part for part in self.name.split("/")[:-1] if "=" in part)


@dataclass(frozen=True)
class Listing:
    location: str  # without credentials
    fs: AbstractFileSystem
    files: tuple[File, ...]
    outer_keys: frozenset[str]  # hive keys at or above the root, which all files share

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)


def is_path(data: Any) -> bool:
    """Whether `data` names files, as opposed to holding rows."""
    return isinstance(data, str | os.PathLike)


def paths_in(data: Any) -> list[str]:
    """The paths or URLs that `data` consists of."""
    return [os.fspath(data)]


def list_files(data: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Listing:
    url = os.fspath(data)
    location = redact(url)
    with _reachable(location):
        fs, path = url_to_fs(url, **(storage_options or {}))
        fs.invalidate_cache()  # a long-lived process must see today's files
        single = fs.isfile(path)
        root, found = (posixpath.dirname(path), {path: fs.info(path)}) if single else _search(fs, path, location)
        if not single:
            _refuse_tables(fs, root, list(found), location)
    outer = _outer_folders(root)
    files = []
    keys_of = cache(lambda folder: _keys([*outer, *folder.split("/")]))
    for full, info in sorted(found.items()):
        name = full[len(root) :].lstrip("/")
        if single or (name and not _hidden(name) and not name.endswith("/") and not SIDE_FILE.search(name)):
            files.append(File(full, name, info["size"], stamp(info), keys_of(name.rpartition("/")[0])))
    return Listing(location, fs, _without_text_tables(files, location), frozenset(_keys(outer)))


def stamp(info: Mapping[str, Any]) -> str:
    version = (
        info.get("ETag") or info.get("etag") or info.get("mtime") or info.get("LastModified") or info.get("created")
    )
    return f"{info['size']}:{version}"


def stamp_now(fs: AbstractFileSystem, path: str) -> str:
    if isinstance(fs, LocalFileSystem):  # a tenth of the time, which counts over thousands of files
        status = os.stat(path)
        return stamp({"size": status.st_size, "mtime": status.st_mtime})
    fs.invalidate_cache(path)
    return stamp(fs.info(path))


@contextmanager
def _reachable(location: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # every fsspec backend has exceptions of its own
        raise InputError(f"Cannot list {location}: {redact(str(error))}") from None


def _search(fs: AbstractFileSystem, path: str, location: str) -> tuple[str, dict[str, Any]]:
    """The root, and every file below it that `path` stands for. A name that exists is never a pattern."""
    if fs.isdir(path):
        return path.rstrip("/"), _below(fs, path)
    if not glob.has_magic(path):
        raise InputError(f"{location} does not exist.")
    found: dict[str, Any] = {}
    for match, info in fs.glob(path, detail=True).items():
        found |= _below(fs, match) if info["type"] == "directory" else {match: info}
    if not found:
        raise InputError(f"No file matches {location}.")
    return posixpath.dirname(re.split(r"[*?\[]", path)[0]), found


def _below(fs: AbstractFileSystem, folder: str) -> dict[str, Any]:
    found = fs.find(folder, detail=True)
    for path in [path for path, info in found.items() if info.get("islink")]:
        del found[path]  # a listing describes the link, and the reader sees what it points to
        found |= _below(fs, path) if fs.isdir(path) else {path: fs.info(path)}
    return found


def _hidden(name: str) -> bool:
    return any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in name.split("/") if part)


def _outer_folders(root: str) -> list[str]:
    parts = root.split("/")
    inner = next((i for i, part in enumerate(reversed(parts)) if "=" not in part), len(parts))
    return parts[len(parts) - inner :]


def _keys(folders: list[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _refuse_tables(fs: AbstractFileSystem, root: str, paths: list[str], location: str) -> None:
    """A table format keeps deleted and replaced files beside the live ones."""
    top = root
    for _ in _outer_folders(root):
        top = posixpath.dirname(top)
    markers = [name for name in ("_delta_log", ".hoodie") if fs.exists(f"{top}/{name}")]
    metadata = f"{top.removesuffix('/data')}/metadata"
    markers += fs.ls(metadata, detail=False) if fs.isdir(metadata) else []
    markers += [path[len(root) :] for path in paths if not path.endswith(".parquet") or "/_delta_log/" in path]
    for table, pattern in TABLE_FORMATS.items():
        if any(pattern.search(marker) for marker in markers):
            raise InputError(
                f"{location} holds a table in {table} format, whose folder also keeps dead files. "
                "Export its current rows to plain Parquet first."
            )


def _without_text_tables(files: list[File], location: str) -> tuple[File, ...]:
    text = [file for file in files if TEXT_TABLE.search(file.name)]
    parquet = tuple(file for file in files if not TEXT_TABLE.search(file.name))
    if text and not parquet:
        separator = ", sep='\\t'" if ".tsv" in text[0].name.lower() else ""
        convert = f"import pandas; pandas.read_csv({text[0].path!r}{separator}).to_parquet('data.parquet')"
        raise InputError(f'{text[0].name} is a CSV file, not Parquet. Convert it with: python -c "{convert}"')
    if not parquet:
        raise InputError(f"{location} holds no Parquet files.")
    if text:
        log.warning("Not Parquet, so not read: %s", listed(file.name for file in text))
    return parquet
