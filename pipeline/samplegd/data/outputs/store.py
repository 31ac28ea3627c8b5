"""Publish on an object store: the parts, then the record that lists them, then delete the old parts."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from glob import has_magic

from samplegd.data.failures import reason
from samplegd.data.outputs.folder import PART_SUFFIX, PENDING, Folder, to_json
from samplegd.errors import RunError

STARTED = "_samplegd.run-"  # an empty marker for each unfinished run, by which its parts can be found again
TURN_SECONDS = 30.0  # a run that has been publishing for longer is taken for dead


class Store:
    """One run's publication to a store. Its parts go straight into the folder, and only the record makes them count."""

    def __init__(self, folder: Folder, run_id: str) -> None:
        self.folder, self.parts_folder, self.run_id = folder, folder, run_id

    def begin(self, cleanup: ExitStack) -> None:
        """Mark the run as started, which also proves, before any work, that we may write."""
        self.folder.fs.pipe_file(self.folder.path(STARTED + self.run_id), b"")
        cleanup.callback(self._tidy)

    def written_parts(self) -> list[str]:
        return [name for name in self._names() if name.endswith(PART_SUFFIX.format(self.run_id))]

    def commit(self, files: Mapping[str, bytes], parts: list[str], amends: str | None = None) -> None:
        """Replace the folder's result, or add to that of the run `amends`. The last of `files` is the record."""
        self.folder.refuse_foreign(files, self.folder.owned())
        old = self._take_turn()
        names = self._names()
        if STARTED + self.run_id not in names or (amends and (self.folder.record() or {}).get("run_id") != amends):
            self._delete([PENDING])
            raise RunError(f"A newer result was published to {self.folder.shown} in the meantime, and it stays.")
        self._write_pending([*old, *files], mode="overwrite")
        for name, data in files.items():
            self.folder.fs.pipe_file(self.folder.path(name), data)
        if not amends:
            earlier = [name for name in names if STARTED <= name < STARTED + self.run_id]
            suffixes = tuple(PART_SUFFIX.format(run.removeprefix(STARTED)) for run in [*earlier, self.run_id])
            stale = old.intersection(names) | {name for name in names if name.endswith(suffixes)}
            try:
                self._delete(stale - {PENDING, *files, *parts})
            except Exception as error:
                raise RunError(
                    f"The new result is in {self.folder.shown}, but its old files cannot be deleted: {reason(error)}. "
                    "Until a run succeeds, read only the files that the record lists."
                ) from None
            self._delete(earlier)
        self._delete([PENDING])

    def _tidy(self) -> None:
        """Delete this run's parts, unless the record lists them."""
        with suppress(Exception):  # if the store is gone, the marker stays and the next run clears up
            self._delete(set(self.written_parts()) - self.folder.owned())
            self._delete([STARTED + self.run_id])

    def _take_turn(self) -> set[str]:
        """Wait until no other run is publishing, and return the files that earlier runs own."""
        holder, since = None, time.monotonic()
        while True:
            with suppress(FileExistsError):
                self._write_pending([], mode="create")
                return self.folder.owned()
            if (current := self.folder.manifest(PENDING)) != holder:
                holder, since = current, time.monotonic()
            if time.monotonic() - since > TURN_SECONDS:
                owned = self.folder.owned()
                self._write_pending(list(owned), mode="overwrite")
                return owned
            time.sleep(0.1)

    def _write_pending(self, names: list[str], mode: str) -> None:
        content = to_json({"run_id": self.run_id, "output_files": names})
        self.folder.fs.pipe_file(self.folder.path(PENDING), content.encode(), mode=mode)

    def _names(self) -> list[str]:
        self.folder.fs.invalidate_cache()
        return sorted(path.removeprefix(self.folder.path("")) for path in self.folder.fs.find(self.folder.root))

    def _delete(self, names: Iterable[str]) -> None:
        """Delete files in bulk, and then one by one any that are still there, which reports a refusal.

        The bulk `rm` hides S3's refusal of a key, and takes a hive value such as `[a]` for a pattern.
        """
        left = set(names)
        plain = [path for path in map(self.folder.path, left) if not has_magic(path)]
        if len(plain) > 1:
            self.folder.fs.rm(plain)
            left.intersection_update(self._names())
        for name in sorted(left):
            self.folder.fs.rm_file(self.folder.path(name))
