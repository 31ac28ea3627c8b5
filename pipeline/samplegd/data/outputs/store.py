"""Publish on an object store: give the staged parts their names, write the record, and delete the old parts."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from glob import has_magic

from fsspec import AbstractFileSystem

from samplegd.data.failures import reason
from samplegd.data.outputs.folder import PART_SUFFIX, PENDING, STAGED, Folder, staged, to_json
from samplegd.data.stores import request_pool, retried
from samplegd.errors import RunError

STARTED = "_samplegd.run-"  # an empty marker for each unfinished run, by which its parts can be found again
TURN_SECONDS = 30.0  # a run that has been publishing for longer is taken for dead


class Store:
    """One run's publication to a store. Its parts lie in the folder under hidden names until it commits."""

    def __init__(self, folder: Folder, run_id: str) -> None:
        self.folder, self.parts_folder, self.run_id = folder, folder, run_id

    def begin(self, cleanup: ExitStack) -> None:
        """Mark the run as started, which also proves, before any work, that we may write."""
        self.folder.fs.pipe_file(self.folder.path(STARTED + self.run_id), b"")
        cleanup.callback(self._tidy)

    def written_parts(self) -> list[str]:
        own = (name.removesuffix(STAGED) for name in self._names() if name.endswith(_suffixes(self.run_id)[1]))
        return [folder + slash + base[1:] for folder, slash, base in (name.rpartition("/") for name in own)]

    def commit(self, files: Mapping[str, bytes], parts: list[str], amends: str | None = None) -> None:
        """Replace the folder's result, or add to that of the run `amends`. The last of `files` is the record."""
        self.folder.refuse_foreign(files, self.folder.owned())
        old = self._take_turn()
        names = self._names()
        if STARTED + self.run_id not in names or (amends and (self.folder.record() or {}).get("run_id") != amends):
            self._delete([PENDING])
            raise RunError(f"A newer result was published to {self.folder.shown} in the meantime, and it stays.")
        self._write_pending([*old, *files], mode="overwrite")
        self._reveal(parts, [*old, *files])
        for name, data in files.items():
            retried(self.folder.fs.pipe_file, self.folder.path(name), data)
        if not amends:
            earlier = [name for name in names if STARTED <= name < STARTED + self.run_id]
            suffixes = tuple(end for run in [*earlier, self.run_id] for end in _suffixes(run.removeprefix(STARTED)))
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

    def _reveal(self, parts: list[str], pending: list[str]) -> None:
        """Put each staged part under its name, within the store. Meanwhile, show waiting runs that this one lives."""
        fs, path, since = self.folder.fs, self.folder.path, time.monotonic()
        # Where a move is a copy and a delete, the deletes can wait, and `mv` would take a hive value for a pattern.
        place = fs.cp_file if fs.async_impl or type(fs).mv is AbstractFileSystem.mv else fs.mv
        with request_pool(fs) as pool:
            placed = pool.map(lambda part: retried(place, path(staged(part)), path(part)), parts)
            for count, _ in enumerate(placed, 1):
                if fs.async_impl and time.monotonic() - since > TURN_SECONDS / 4:
                    self._write_pending(pending, mode="overwrite", published=count)
                    since = time.monotonic()

    def _tidy(self) -> None:
        """Delete this run's parts, unless the record lists them."""
        with suppress(Exception):  # if the store is gone, the marker stays and the next run clears up
            self._delete(
                {name for name in self._names() if name.endswith(_suffixes(self.run_id))} - self.folder.owned()
            )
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

    def _write_pending(self, names: list[str], mode: str, published: int = 0) -> None:
        content = to_json({"run_id": self.run_id, "output_files": names, "published": published})
        self.folder.fs.pipe_file(self.folder.path(PENDING), content.encode(), mode=mode)

    def _names(self) -> list[str]:
        self.folder.fs.invalidate_cache()
        return sorted(
            path.removeprefix(self.folder.path("")) for path in retried(self.folder.fs.find, self.folder.root)
        )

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
            with suppress(FileNotFoundError):  # a staged part that was moved
                retried(self.folder.fs.rm_file, self.folder.path(name))


def _suffixes(run_id: str) -> tuple[str, str]:
    """Return how the names of a run's parts end: once published, and while staged."""
    return PART_SUFFIX.format(run_id), PART_SUFFIX.format(run_id) + STAGED
