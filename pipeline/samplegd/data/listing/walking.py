"""Walk folders and globs. Unlike fsspec's `find` and `glob`, this follows links and lets no listing fail unseen."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from samplegd.common.redaction import redact
from samplegd.data.failures import is_missing, reported
from samplegd.data.stores import Info, each, protocols, retried
from samplegd.errors import InputError

OBJECT_STORES = {"s3", "gcs", "abfs"}  # their `find` lists a whole tree in one request, and reports its failure
WILDCARD = re.compile(r"[*?\[]")
HIDDEN = re.compile(r"(^|/)(\.|_[^/=]*(/|$))|\._COPYING_(/|$)")  # as in Spark and Hadoop
SIDE_FILE = re.compile(
    r"(\.(md|txt|json|ya?ml|toml|ini|log|html?|pdf|png|crc|tmp|inprogress|lock|py|ipynb|sh|sql)"
    r"|_\$folder\$|^(README|LICENSE|Thumbs\.db))$",
    re.IGNORECASE,
)


class Walk:
    """Finds data files, and remembers the paths that it skips, since the markers of commits are among them."""

    def __init__(self, fs: AbstractFileSystem) -> None:
        self.fs = fs
        self.protocols = protocols(fs)
        self.skipped: set[str] = set()
        self.met_links = False
        self.partly_listed: set[str] = set()  # folders of which only some names were asked for
        self._known: dict[str, Info | None] = {}

    def each[T](self, fn: Callable[[str], T], paths: Iterable[str]) -> list[T]:
        """Return `fn` of each path, with several requests in flight where the driver allows that."""
        return each(self.fs, fn, paths)

    def probe(self, path: str) -> Info | None:
        """Return the details of a path that need not exist, and that the user may have no access to."""
        try:
            return self.info(path)
        except PermissionError:
            return None

    def info(self, path: str) -> Info | None:
        """Return the details of what `path` is or links to, or None if there is no such thing."""
        if path not in self._known:
            self._known[path] = self._asked(path)
        return self._known[path]

    def _asked(self, path: str) -> Info | None:
        try:
            return retried(self.fs.info, path)
        except OSError as error:
            if is_missing(error):
                return None
            # To a user who may list only some prefixes, S3 denies every name that is no object.
            if isinstance(error, PermissionError) and "s3" in self.protocols:
                if WILDCARD.search(path):
                    return None
                if self.fs.isdir(path):
                    return {"type": "directory"}
            raise

    def ls(self, folder: str) -> dict[str, Info]:
        with reported(InputError, f"Cannot list {folder}", self.fs.storage_options):
            entries = {info["name"].rstrip("/"): info for info in retried(self.fs.ls, folder, detail=True)}
            if not entries and "ftp" in self.protocols:  # that driver takes a refusal for an empty folder
                self.fs.ftp.dir(folder, lambda line: None)
        entries.pop(folder.rstrip("/"), None)
        return entries

    def glob(self, root: str, pattern: str) -> dict[str, Info]:
        """Return the data files that match `pattern`, or lie in a folder that does. `root` has no wildcard."""
        matches = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}").match
        levels = list(takewhile("**".__ne__, pattern[len(root) :].lstrip("/").split("/")))
        return {path: info for path, info in self.below(root, levels) if matches(path)}

    def below(self, folder: str, levels: Sequence[str] = (), above: Sequence[str] = ()) -> Iterator[tuple[str, Info]]:
        """Yield the data files at any depth. `levels` are patterns for the names at the first depths.

        `above` has the real paths of the folders that led here, by which a cycle of links shows.
        """
        prefix = WILDCARD.split(levels[0])[0] if levels else ""
        if self.protocols & OBJECT_STORES and (prefix or len(levels) != 1):
            yield from self._objects(folder, prefix)
            return
        if isinstance(self.fs, LocalFileSystem) and not levels:
            if (real := os.path.realpath(folder)) in above:
                return
            if any(each.startswith(real.rstrip("/") + "/") for each in above):
                raise InputError(f"{folder} is a link to {real}, which holds the link itself. Remove the link.")
            above = [*above, real]
        for path, info in self.ls(folder).items():
            name = path.rpartition("/")[2]
            wanted = not HIDDEN.search(name) and (not levels or fnmatchcase(name, levels[0]))
            if wanted and info["type"] != "directory" and (info["type"] != "file" or info["size"] is None):
                info = self._followed(path, name) or info
            if wanted and info["type"] == "directory":
                yield from self.below(path, levels[1:], above)
            elif wanted and not SIDE_FILE.search(name):
                yield path, info
            else:
                self.skipped.add(path)

    def _followed(self, path: str, name: str) -> Info | None:
        """Return the details of a link's target, which may be a folder of any name."""
        self.met_links = True
        with reported(InputError, f"Cannot open {path}", self.fs.storage_options):
            info = self.info(path)
        if info is None and not SIDE_FILE.search(name):
            raise InputError(f"{redact(path)} is a broken link. Mend it or remove it.")
        return info

    def _objects(self, folder: str, prefix: str) -> Iterator[tuple[str, Info]]:
        """Yield the data files below a folder of an object store, from one recursive listing."""
        if prefix:
            self.partly_listed.add(folder)
        for path, info in retried(self.fs.find, folder, prefix=prefix, detail=True).items():
            name = posixpath.basename(path)
            if name and info["type"] == "file" and not (HIDDEN.search(path[len(folder) :]) or SIDE_FILE.search(name)):
                yield path, info
            else:
                self.skipped.add(path)
