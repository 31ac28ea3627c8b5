"""One job's files in the state folder.

A file appears whole, and is used only for what its name or its key says, so runs need no lock: at worst, one deletes
what another must then make again.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from samplegd.data.failures import reported
from samplegd.data.outputs.folder import Folder, StorageOptions
from samplegd.data.stores import each, retried
from samplegd.errors import InputError, RunError
from samplegd.state.documents import Document

SUFFIX = ".samplegd"
DISPOSABLE = re.compile(r"(entry-[0-9a-f]{24}|draft-[0-9a-f]{32})\.samplegd")


@dataclass(frozen=True)
class StateFolder:
    """Reads and writes documents by name. It is small enough to send with every task."""

    folder: Folder

    @classmethod
    def open(cls, location: str, name: str, storage_options: StorageOptions) -> StateFolder:
        state = Folder.at(location, storage_options)
        own = cls(replace(state, root=state.path(name)))
        with reported(InputError, f"Cannot write to --state {state.shown}", storage_options):
            if state.local:
                Path(state.root).mkdir(0o700, parents=True, exist_ok=True)
                Path(own.folder.root).mkdir(0o700, exist_ok=True)
            probe = f"draft-{uuid4().hex}"
            own._put(probe, b"")
            own._remove([probe])
        return own

    def read(self, name: str) -> Document | None:
        """Return the document, or None if it is missing or damaged."""
        with self._reporting("read"):
            try:
                data = self.folder.read(name + SUFFIX)
            except FileNotFoundError:
                return None
        return Document.from_bytes(data)

    def write(self, name: str, document: Document) -> None:
        data = document.to_bytes()
        with self._reporting("write to"):
            self._put(name, data)

    def check_visible(self) -> None:
        if self.folder.local and not os.path.isdir(self.folder.root):
            raise RunError(
                f"A worker cannot see {self.folder.shown}. Give --state a shared file system or an object store."
            )

    def sizes(self) -> dict[str, int]:
        """Return the bytes of each entry and draft. No other file is ever deleted."""
        with self._reporting("read"):
            self.folder.fs.invalidate_cache()
            try:
                found = retried(self.folder.fs.ls, self.folder.root, detail=True)
            except FileNotFoundError:  # an object store has no empty folders, and another run may be deleting
                return {}
        sizes = {posixpath.basename(info["name"]): info["size"] for info in found if info["type"] == "file"}
        return {name.removesuffix(SUFFIX): size for name, size in sizes.items() if DISPOSABLE.fullmatch(name)}

    def remove_all_but(self, keep: Collection[str]) -> None:
        stale = [name for name in self.sizes() if name not in keep]
        with self._reporting("write to"):
            self._remove(stale)

    def _put(self, name: str, data: bytes) -> None:
        if not self.folder.local:
            retried(self.folder.fs.pipe_file, self._path(name), data)
            return
        draft = Path(self._path(f"draft-{uuid4().hex}"))
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as sink:
                sink.write(data)
            with suppress(FileNotFoundError):  # another run swept the draft away
                draft.replace(self._path(name))
        finally:
            draft.unlink(missing_ok=True)

    def _remove(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                retried(self.folder.fs.rm_file, self._path(name))

        each(self.folder.fs, remove, names)

    def _path(self, name: str) -> str:
        return self.folder.path(name + SUFFIX)

    def _reporting(self, action: str) -> Any:
        return reported(RunError, f"Cannot {action} --state {self.folder.shown}", self.folder.fs.storage_options)
