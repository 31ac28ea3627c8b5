"""`--keep-versions`: each of the last published results as a whole folder, `versions/<run id>`.

A version is written with the result that it copies, and belongs to no later run. Only `prune` deletes one.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from samplegd.data.outputs.folder import RECORD, VERSIONS, Folder

RUN_ID = re.compile(r"\d{8}T\d{12}-[0-9a-f]{6}")


def as_version(run_id: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{VERSIONS}/{run_id}/{name}": content for name, content in files.items()}


def versions_in(folder: Folder) -> dict[str, bool]:
    """Return the run id of each version, oldest first, and whether it is whole. Its record is written last."""
    folder.fs.invalidate_cache()
    try:
        names = [PurePosixPath(path).name for path in folder.fs.ls(folder.path(VERSIONS), detail=False)]
    except FileNotFoundError:
        return {}
    return {
        run: folder.fs.exists(folder.path(f"{VERSIONS}/{run}/{RECORD}"))
        for run in sorted(filter(RUN_ID.fullmatch, names))
    }


def unkept(folder: Folder, whole: Iterable[str]) -> dict[str, bytes]:
    """Return the present result as a version, unless it is among the `whole` ones already."""
    record = folder.manifest(RECORD)
    if record is None or record["run_id"] in whole or not RUN_ID.fullmatch(str(record["run_id"])):
        return {}
    names = [name for name in record["output_files"] if name in folder.owned() and folder.fs.exists(folder.path(name))]
    return as_version(record["run_id"], {name: folder.read(name) for name in [*names, RECORD]})


def prune(folder: Folder, kept: list[str], usual: Iterable[str]) -> None:
    """Delete the versions, older than the last of the `kept`, that are not among them. Files of others stay.

    A version's record goes first, so one that is half deleted is never taken for whole. Without a record, it loses the
    `usual` names.
    """
    usual = list(usual)
    for run in versions_in(folder):
        if run not in kept and run < kept[-1]:
            version = replace(folder, root=folder.path(f"{VERSIONS}/{run}"))
            names = [RECORD, *sorted(version.owned() or usual)]
            for name in names:
                with suppress(FileNotFoundError):
                    folder.fs.rm_file(version.path(name))
            inner = {parent for name in names for parent in PurePosixPath(name).parents} if folder.local else set()
            for parent in sorted(inner, reverse=True):
                with suppress(OSError):  # it holds a file of the user's
                    Path(version.root, parent).rmdir()
