"""Publish on a local disk: stage beside the folder, then swap the two."""

import ctypes
import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout

from samplegd.data.outputs.folder import PENDING, Folder, to_json
from samplegd.errors import InputError, RunError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # from Linux's fcntl.h and fs.h


@contextmanager
def on_disk(folder: Folder, run_id: str) -> Iterator["Disk"]:
    """Lock the folder for this run, and leave nothing of the run behind but what it published."""
    out = Path(folder.root)
    if out.exists() and not out.is_dir():
        raise InputError(f"{folder.shown} is a file. The output needs a folder.")
    pinned = out.is_dir() and (_is_mount(out) or not os.access(out.parent, os.W_OK))
    work = out / ".samplegd" if pinned else out.with_name(f".{out.name}.samplegd")
    with ExitStack() as stack:
        for parent in reversed([work, *(parent for parent in work.parents if not parent.exists())]):
            parent.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, parent)
        try:
            stack.enter_context(FileLock(work / "lock", timeout=0))
        except Timeout:
            raise RunError(f"Another run is writing to {folder.shown}. Try again when it has ended.") from None
        stack.callback(_unlink_lock, work / "lock")
        disk = Disk(folder, run_id, work)
        disk.tidy()
        stack.callback(disk.tidy)
        disk.staged.mkdir(parents=True)
        yield disk


@dataclass(frozen=True)
class Disk:
    """`work` holds `stage/<run>` while a run writes, and `swap` and `old` for the moment of the swap."""

    folder: Folder
    run_id: str
    work: Path

    @property
    def out(self) -> Path:
        return Path(self.folder.root)

    @property
    def staged(self) -> Path:
        return self.work / "stage" / self.run_id

    def parts_folder(self) -> Folder:
        return replace(self.folder, root=str(self.staged))

    def written_parts(self) -> list[str]:
        return sorted(_files(self.staged))

    def commit(self, files: Mapping[str, bytes], parts: list[str], amends: str | None = None) -> None:
        """Replace the folder's result, or add to that of the run `amends`. The last of `files` is the record."""
        _delete(self.staged, set(self.written_parts()) - set(parts))
        for name, data in files.items():
            _write_synced(self.staged / name, data)
        owned = self.folder.owned()
        self.folder.refuse_foreign(files, owned)
        old = owned.intersection(files) if amends else owned
        if not self.out.exists():
            _sync_folder(self.staged)
            self.staged.rename(self.out)
            _sync_folder(self.out.parent)
        elif self._can_swap(owned) and self._link(set(_files(self.out)) - old):
            self._swap()
        else:
            self._move_in([*parts, *files], old)

    def tidy(self) -> None:
        """Clear the work folder, after this run or after one that was killed at any point."""
        if (self.work / "old").exists() and not self.out.exists():
            (self.work / "old").rename(self.out)
        for retired in (self.work / "swap", self.work / "old"):
            if retired.exists():
                self._drain(retired)
        shutil.rmtree(self.work / "stage", ignore_errors=True)

    def _can_swap(self, owned: set[str]) -> bool:
        """A folder that is in use for more than results keeps its identity, for whoever has it open."""
        if self.work.is_relative_to(self.out) or Path.cwd().is_relative_to(self.out):
            return False
        ours = {self.out / parent for name in owned for parent in PurePosixPath(name).parents}
        return all(Path(root, name) in ours for root, folders, _ in os.walk(self.out) for name in folders)

    def _link(self, names: set[str]) -> bool:
        """Give the stage the files that stay, so that they are never absent. Not every file system can."""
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
        _write_synced(self.staged / PENDING, to_json({"run_id": self.run_id, "output_files": [*old, *names]}).encode())
        for name in [PENDING, *names]:
            _move(self.staged / name, self.out / name)
        _sync_folder(self.out)
        _delete(self.out, old - {PENDING, *names})
        (self.out / PENDING).unlink()

    def _drain(self, retired: Path) -> None:
        """Delete a folder that was swapped out. A file that someone saved in it at the last moment is moved."""
        place = replace(self.folder, root=str(retired))
        owned = place.owned()
        for name in set(_files(retired)) - owned:
            saved, current = retired / name, self.out / name
            if not os.path.lexists(current) or saved.lstat().st_mtime_ns > current.lstat().st_mtime_ns:
                _move(saved, current)
        # Moved first, because a folder that has lost its record would look like the user's.
        _move(retired, self.work / "stage" / f"{retired.name}-{uuid4().hex}")


def _write_synced(path: Path, data: bytes) -> None:
    """A rename can reach the disk before the file's content does, and a power cut would then leave it empty."""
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
            _remove_if_empty(root / parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlink_lock(lock: Path) -> None:
    """Unlinked while it is held: `filelock` never grants a lock on a file that is gone."""
    with suppress(OSError):
        lock.unlink()
