"""One version of a table, in terms that both formats share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.core import split_protocol

from samplegd.common.redaction import redact
from samplegd.data.stores import protocols
from samplegd.errors import InputError

if TYPE_CHECKING:
    from samplegd.data.tables.deletes import Deletes
    from samplegd.data.tables.fields import Field


class TableFile(NamedTuple):
    """What a table knows about one of its files, and a reader needs."""

    fields: tuple[Field, ...]  # the table's columns
    rows: int | None  # deleted ones included
    deletes: tuple[Deletes, ...]
    periods: tuple[tuple[str, str, int], ...] = ()  # a column, a unit of NumPy's, and which one since 1970 it lies in


class LiveFile(NamedTuple):
    """A data file of a snapshot. A table never rewrites one in place."""

    path: str  # on the snapshot's file system
    size: int  # as the table has recorded it, which some writers get wrong
    origin: str  # tells it from a file that an earlier table or commit had at this path
    keys: Mapping[str, Any]  # the value of each column that is constant in it, by the table's partitioning
    table: TableFile


@dataclass(frozen=True)
class Snapshot:
    """A table's live files at one version."""

    id: int
    fs: AbstractFileSystem
    root: str
    files: list[LiveFile]


def refusal(location: str, feature: str, advice: str = "") -> InputError:
    return InputError(f"{location} uses {feature}, which samplegd cannot read. {advice}".strip())


def path_on(fs: AbstractFileSystem, url: str, location: str) -> str:
    """Return the path of a file that the table at `location` names, which must be on the table's own store."""
    url = url.replace("s3n://", "s3://", 1)
    if (split_protocol(url)[0] or "file") not in protocols(fs) | ({"abfss"} if "abfs" in protocols(fs) else set()):
        raise InputError(f"{location} has a file on another store, {redact(url)}. A job reads from one.")
    return fs._strip_protocol(url)
