"""A file's version, from whatever its fsspec driver reports."""

import os
import posixpath
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

# GCS; S3 and HTTP; Azure; HTTP twice more
TAG_KEYS = ("generation", "ETag", "etag", "Content-MD5", "Digest")
# disks, SFTP and GCS; S3; Azure; HTTP; FTP; WebHDFS
TIME_KEYS = ("mtime", "LastModified", "last_modified", "Last-Modified", "modify", "modificationTime")
SETTLED_SECONDS = 2  # a time in whole seconds that is more recent than this could be shared by the next rewrite


class Version(NamedTuple):
    """What a file system reports that changes when a file is rewritten."""

    size: int
    tag: str | None  # an ETag or the like
    modified: float | None  # in seconds since 1970

    @classmethod
    def of(cls, fs: AbstractFileSystem, info: Mapping[str, Any]) -> "Version":
        """Return the version in an entry of `fs.ls` or `fs.info`, which may spell a tag or a time differently."""
        if isinstance(fs, LocalFileSystem):
            return cls(info["size"], None, info["mtime"])
        tag = next((str(info[key]).strip('"') for key in TAG_KEYS if info.get(key)), None)
        keys = ("created",) if isinstance(fs, MemoryFileSystem) else TIME_KEYS  # it creates a file anew on each write
        return cls(info["size"], tag, next((_seconds(key, info[key]) for key in keys if info.get(key)), None))

    @classmethod
    def now(cls, fs: AbstractFileSystem, path: str) -> "Version":
        if isinstance(fs, LocalFileSystem):  # a tenth of the time, which counts over thousands of files
            status = os.stat(path)
            return cls(status.st_size, None, status.st_mtime)
        fs.invalidate_cache(path)
        fs.invalidate_cache(posixpath.dirname(path))  # FTP answers from the folder's listing
        return cls.of(fs, fs.info(path))

    def differs(self, other: "Version") -> bool:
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
