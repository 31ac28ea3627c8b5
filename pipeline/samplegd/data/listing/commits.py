"""Leave out the files that their writer never committed, or has replaced. Refuse files picked from a table."""

import json
import logging
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from typing import Any
from urllib.parse import unquote

from samplegd.common.redaction import redact
from samplegd.data.failures import reported
from samplegd.data.listing.walking import Walk
from samplegd.data.stores import read_bytes
from samplegd.errors import InputError, listed

log = logging.getLogger("samplegd")

SPARK_LOG = "_spark_metadata"
SPARK_BATCH = re.compile(r"/(\d+)(\.compact)?$")
TABLE_FORMATS = {"_delta_log": "Delta", "metadata": "Iceberg"}
TABLE_LOGS = ("_delta_log", ".hoodie", SPARK_LOG)
TABLE_MARKER = re.compile(
    r"(?:^|/)((?:_delta_log|\.hoodie|_spark_metadata)(?=/|$)|metadata(?=/[^/]*\.metadata\.json$))"
)
TRANSACTION_MARKER = re.compile(r"(?:^|/)_(started|committed)_([^/]+)$")
TRANSACTION_FILE = re.compile(r"-tid-([a-z0-9]+)-[^/]*$")


def uncommitted(walk: Walk, tables: Iterable[str], paths: Collection[str], location: str) -> set[str]:
    """Return those of `paths` that Spark or Databricks would not read. `tables` are folders that may hold a log."""
    dead = set()
    markers = walk.skipped.union(*walk.each(partial(_markers_in, walk), tables))
    found = {(path[: match.start(1)], match[1]) for path in markers if (match := TABLE_MARKER.search(path))}
    for folder, marker in sorted(found):
        if not (inside := [path for path in paths if path.startswith(folder)]):
            continue
        if marker == ".hoodie":
            raise InputError(
                f"{location} holds a table in Hudi format, whose folder also keeps dead files. "
                "Export its current rows to plain Parquet first."
            )
        if marker != SPARK_LOG:
            raise InputError(
                f"{location} holds files of a table in {TABLE_FORMATS[marker]} format, of which some may be dead. "
                f"Give the table's folder {redact(folder)} alone, and choose rows with --filter."
            )
        dead |= _not_in_spark_log(walk, folder, inside)
    dead |= _not_in_transactions(walk, paths)
    why = f"by the writer's {SPARK_LOG}, or its _started_ and _committed_ files"
    if dead and len(dead) == len(paths):
        raise InputError(f"{location} holds no file that is committed, {why}.")
    if dead:
        log.warning("Uncommitted or replaced, %s, so not read: %s", why, listed(map(redact, sorted(dead))))
    return dead


def _markers_in(walk: Walk, table: str) -> list[str]:
    """Return the paths of a table's logs. The walk may have begun below its folder, and so not have met them."""
    logs, metadata = [f"{table}/{name}" for name in TABLE_LOGS], f"{table.removesuffix('/data')}/metadata"
    *found, info = walk.each(walk.probe, [*logs, metadata])
    markers = list(compress(logs, found))
    if info and info["type"] == "directory":
        with suppress(PermissionError):  # the user may have access to the data alone
            markers += walk.fs.ls(metadata, detail=False)
    return markers


def _not_in_spark_log(walk: Walk, sink: str, paths: list[str]) -> set[str]:
    """Return the paths that a streaming sink's log lacks. Its file `N.compact` repeats all the earlier batches."""
    folder = sink + SPARK_LOG
    batches = {int(match[1]): path for path in sorted(walk.ls(folder)) if (match := SPARK_BATCH.search(path))}
    first = max((number for number, path in batches.items() if path.endswith(".compact")), default=0)
    numbers = sorted(number for number in batches if number >= first)
    if numbers and len(numbers) != numbers[-1] - first + 1:
        raise InputError(f"{redact(folder)} lacks a batch, so it does not say which files are committed.")
    logs = walk.each(lambda path: _parsed(walk, path, _spark_actions), [batches[number] for number in numbers])
    actions = {uri: action for entries in logs for uri, action in entries.items()}
    added = [spelling for uri, action in actions.items() if action == "add" for spelling in (uri, unquote(uri))]
    # The log has absolute URIs, and the folder may have been moved or mounted since.
    endings = cache(lambda depth: {"/".join(uri.split("/")[-depth:]) for uri in added})
    return {path for path in paths if (name := path[len(sink) :]) not in endings(name.count("/") + 1)}


def _spark_actions(text: str) -> dict[str, str]:
    version, *lines = text.splitlines()
    if version != "v1":
        raise ValueError(version)
    return {entry["path"]: entry.get("action", "add") for entry in map(json.loads, filter(None, lines))}


def _not_in_transactions(walk: Walk, paths: Collection[str]) -> set[str]:
    """Return the paths that a Databricks transaction has not committed, or has removed.

    One writes `_started_ID`, then files named `-tid-ID-`, and then `_committed_ID`, which lists its changes.
    Old markers are vacuumed, so a file whose transaction has none is live.
    """
    transactions = {path: match[1] for path in paths if (match := TRANSACTION_FILE.search(path))}
    unlisted = walk.partly_listed.intersection(map(posixpath.dirname, transactions))
    seen = walk.skipped.union(*walk.each(walk.ls, unlisted))
    markers = {path: match for path in seen if (match := TRANSACTION_MARKER.search(path))}
    known = {(posixpath.dirname(path), match[2]) for path, match in markers.items()}
    folders = set(map(posixpath.dirname, paths)) if markers else set()
    relevant = [path for path in markers if markers[path][1] == "committed" and posixpath.dirname(path) in folders]
    commits = walk.each(lambda path: _parsed(walk, path, partial(_changes, posixpath.dirname(path))), relevant)
    added, removed = ({path for commit in commits for path in commit[side]} for side in (0, 1))
    marked = {path for path, id_ in transactions.items() if (posixpath.dirname(path), id_) in known}
    return (marked - added) | removed.intersection(paths)


def _changes(folder: str, text: str) -> list[list[str]]:
    """Return the paths that a transaction added, and those that it removed."""
    return [[posixpath.join(folder, name) for name in json.loads(text)[key]] for key in ("added", "removed")]


def _parsed(walk: Walk, path: str, parse: Callable[[str], Any]) -> Any:
    """Return `parse` of a commit marker's text, with a message that names the file if that fails."""
    with reported(InputError, f"Cannot read {path}", walk.fs.storage_options):
        content = read_bytes(walk.fs, path)
    try:
        return parse(content.decode())
    except ValueError, LookupError, TypeError:
        raise InputError(f"{redact(path)} is damaged or of an unknown format, so the live files are unknown.") from None
