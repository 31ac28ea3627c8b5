"""Publish on a local disk: stage beside the folder, then swap the two."""

import ctypes
import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout

from samplegd.data.outputs.folder import PENDING, VERSIONS, Folder, to_json
from samplegd.errors import InputError, RunError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # from Linux's fcntl.h and fs.h


class Disk:
    """One run's publication to a disk. The folder `work` holds `stage/<run>`, and `swap` and `old` during a swap."""

    def __init__(self, folder: Folder, run_id: str) -> None:
        self.folder, self.run_id, self.out = folder, run_id, (out := Path(folder.root))
        if out.exists() and not out.is_dir():
            raise InputError(f"{folder.shown} is a file. The output needs a folder.")
        immovable = out.is_dir() and (_is_mount(out) or not os.access(out.parent, os.W_OK))
        self.work = out / ".samplegd" if immovable else out.with_name(f".{out.name}.samplegd")
        self.staged = self.work / "stage" / run_id
        self.parts_folder = replace(folder, root=str(self.staged))

    def begin(self, cleanup: ExitStack) -> None:
        """Lock the folder. Once `cleanup` closes, nothing of the run is left but what it published."""
        for parent in reversed([self.work, *(parent for parent in self.work.parents if not parent.exists())]):
            parent.mkdir(exist_ok=True)
            cleanup.callback(_if_possible, parent.rmdir)
        try:
            cleanup.enter_context(FileLock(lock := self.work / "lock", timeout=0))
        except Timeout:
            raise RunError(f"Another run is writing to {self.folder.shown}. Try again when it has ended.") from None
        cleanup.callback(_if_possible, lock.unlink)  # while it is held: `filelock` never locks a file that is gone
        self._tidy()
        cleanup.callback(self._tidy)
        self.staged.mkdir(parents=True)

    def written_parts(self) -> list[str]:
        return sorted(_files(self.staged))

    def commit(self, files: Mapping[str, bytes], parts: list[str], amends: str | None = None) -> None:
        """Replace the folder's result, or add to that of the run `amends`. The last of `files` is the record."""
        _delete(self.staged, set(self.written_parts()) - set(parts))
        for name, data in files.items():
            (self.staged / name).parent.mkdir(parents=True, exist_ok=True)
            _write_synced(self.staged / name, data)
        for inner in {parent for name in files for parent in PurePosixPath(name).parents[:-1]}:
            _sync_folder(self.staged / inner)
        owned = self.folder.owned()
        self.folder.refuse_foreign(files, owned)
        old = owned.intersection(files) if amends else owned
        if not self.out.exists():
            _sync_folder(self.staged)
            self.staged.rename(self.out)
            _sync_folder(self.out.parent)
        elif self._can_swap(owned) and self._link(set(_files(self.out)) - old - set(files)):
            self._swap()
        else:
            self._move_in([*parts, *files], old)
        self._tidy()  # or it would bring back the versions that are pruned next

    def _tidy(self) -> None:
        """Clear the work folder, after this run or after one that was killed at any point."""
        if (self.work / "old").exists() and not self.out.exists():
            (self.work / "old").rename(self.out)
        for retired in (self.work / "swap", self.work / "old"):
            if retired.exists():
                self._drain(retired)
        shutil.rmtree(self.work / "stage", ignore_errors=True)

    def _can_swap(self, owned: set[str]) -> bool:
        """Say whether the folder holds results alone. If not, it keeps its identity, for whoever has it open."""
        if self.work.is_relative_to(self.out) or Path.cwd().is_relative_to(self.out):
            return False
        ours = {self.out / parent for name in owned for parent in PurePosixPath(name).parents}
        inner = (Path(root, name) for root, folders, _ in os.walk(self.out) for name in folders)
        return all(
            path in ours or (path.is_relative_to(self.out / VERSIONS) and not path.is_symlink()) for path in inner
        )

    def _link(self, names: set[str]) -> bool:
        """Link the files that stay into the stage, so that they are never absent. Return False if that fails."""
        try:
            for name in names:
                (self.staged / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(self.out / name, self.staged / name, follow_symlinks=False)
        except OSError:
            return False
        return True

    def _swap(self) -> None:
        shutil.copymode(self.out, self.staged)
        _sync_folder(self.staged)
        new = self.staged.rename(self.work / "swap")
        if not _exchange(new, self.out):
            self.out.rename(self.work / "old")
            new.rename(self.out)
        _sync_folder(self.out.parent)  # before the old result is deleted

    def _move_in(self, names: list[str], old: set[str]) -> None:
        """Replace the result file by file, under a list of all its files in case the run is killed."""
        _write_synced(self.staged / PENDING, to_json({"run_id": self.run_id, "output_files": [*old, *names]}).encode())
        for name in [PENDING, *names]:
            _move(self.staged / name, self.out / name)
        _sync_folder(self.out)
        _delete(self.out, old - {PENDING, *names})
        (self.out / PENDING).unlink()

    def _drain(self, retired: Path) -> None:
        """Delete a folder that was swapped out. A file that someone saved in it at the last moment is moved."""
        for name in set(_files(retired)) - replace(self.folder, root=str(retired)).owned():
            saved, current = retired / name, self.out / name
            if not os.path.lexists(current) or saved.lstat().st_mtime_ns > current.lstat().st_mtime_ns:
                _move(saved, current)
        # Moved first, because a folder that has lost its record would look like the user's.
        _move(retired, self.work / "stage" / f"{retired.name}-{uuid4().hex}")


def _write_synced(path: Path, data: bytes) -> None:
    """Write through to the disk. A rename may get there first, and a power cut would then leave the file empty."""
    with open(path, "wb") as sink:
        sink.write(data)
        sink.flush()
        os.fsync(sink.fileno())


def _sync_folder(folder: Path) -> None:
    """Put the folder's names on the disk. Windows and some network file systems have no way to ask for that."""
    try:
        with ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if psutil.LINUX else None
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _is_mount(path: Path) -> bool:
    # `Path.is_mount` misses a bind mount within one file system, which a container's volume often is.
    return any(str(path) == partition.mountpoint for partition in psutil.disk_partitions(all=True))


def _files(root: Path) -> Iterator[str]:
    for parent, _, names in os.walk(root):
        yield from (Path(parent, name).relative_to(root).as_posix() for name in names)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _delete(root: Path, names: Iterable[str]) -> None:
    for name in names:
        (root / name).unlink(missing_ok=True)
        for parent in PurePosixPath(name).parents[:-1]:
            _if_possible((root / parent).rmdir)


def _if_possible(action: Callable[[], None]) -> None:
    with suppress(OSError):
        action()
