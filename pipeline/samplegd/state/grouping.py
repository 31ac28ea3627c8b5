"""Which row groups each entry covers: keep the entries that still hold, merge small ones, and group the new rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from samplegd.data.listing import File, Listing
from samplegd.data.parquet import PARTITION_BYTES, PARTITIONS, FilePartition, Piece, RowGroup
from samplegd.data.parquet.pruning import residuals
from samplegd.data.source import Source, text_hash
from samplegd.state.documents import digest

SUMMARY_SHARE, SUMMARY_BYTES = 0.015, 2 << 20  # summaries may take this share of the data, or these bytes if more
MOST_ENTRIES = 2000


@dataclass(frozen=True)
class Coverage:
    """The row groups of one entry, by identities that change whenever their summary would."""

    groups: np.ndarray
    files: np.ndarray

    def name(self, plan_id: str) -> str:
        return f"entry-{digest(plan_id, self.groups)}"


@dataclass(frozen=True)
class Entry:
    """Row groups whose survey is stored as one file."""

    coverage: Coverage
    partition: FilePartition
    parts: tuple[Entry, ...] = ()  # the stored entries that it can be merged from

    @property
    def leaves(self) -> tuple[Entry, ...]:
        return self.parts or (self,)

    @property
    def remote(self) -> bool:
        return self.partition.remote


@dataclass(frozen=True)
class _Group:
    """A row group, with its `place` among the selected ones."""

    place: int
    id: int
    file: File
    group: RowGroup
    bytes: float  # on the disk


class Selection:
    """The row groups that this run uses."""

    def __init__(self, listing: Listing, source: Source) -> None:
        self.listing, self.source, self.rows = listing, source, source.rows or 0
        self.groups: dict[int, _Group] = {}
        filters = (source.filter, source.holdout_filter)
        keep, hold = (None if each is None else residuals(each, source.columns) for each in filters)
        pieces = (piece for partition in source.partitions for piece in partition.pieces)
        for file, own in groupby(pieces, lambda piece: piece.file):
            keys = tuple(file.keys.items())
            # What the filters do within the file. A rolling window changes that only for files at its ends.
            effect = repr((keep is None or keep(file), hold is not None and hold(file)))
            groups = [group for piece in own for group in piece.groups]
            shrink, identity = file.size / sum(group.bytes for group in groups), file_id(file)
            for group in groups:
                id_ = text_hash(f"{identity} {group.index} {effect} {keys}")  # k=nan may be text or missing
                self.groups[id_] = _Group(len(self.groups), id_, file, group, shrink * group.bytes)

    @cached_property
    def fingerprint(self) -> str:
        return digest(np.array(list(self.groups), np.uint64))

    def usable_and_idle(self, stored: Iterable[Coverage]) -> tuple[list[Coverage], list[Coverage]]:
        """Return the entries that this run can use, and those whose files are unchanged but not selected."""
        selected = {file_id(each.file) for each in self.groups.values()}
        idle = {file_id(file) for file in self.listing.files} - selected
        stored = list(stored)
        return (
            [coverage for coverage in stored if all(id_ in self.groups for id_ in coverage.groups.tolist())],
            [coverage for coverage in stored if idle.issuperset(coverage.files.tolist())],
        )

    def entries(self, usable: Sequence[Coverage], summary_bytes: int, compact: bool) -> list[Entry]:
        """Return entries that cover every row group once. With `compact`, stored ones that are too small are merged."""
        total = _bytes(self.groups.values())
        affordable = min(max(SUMMARY_SHARE * total, SUMMARY_BYTES) / summary_bytes, MOST_ENTRIES)
        least, apart = total / affordable, self._keys_kept_apart(affordable)
        most = max(least, float(np.clip(total / PARTITIONS, *PARTITION_BYTES)))
        kept = [[self.groups[id_] for id_ in coverage.groups.tolist()] for coverage in usable]
        covered = {each.id for run in kept for each in run}
        new = (each for each in self.groups.values() if each.id not in covered)
        files = (list(own) for _, own in groupby(new, lambda each: each.file))
        fresh = [run for own in files for run in _packed(own, lambda each: each.bytes, most)]
        entries = [self._entry(runs, False) for runs in _joined(fresh, apart, least, least)]
        entries += [self._entry(runs, True) for runs in _joined(kept, apart, compact * least / 2, least)]
        return sorted(entries, key=lambda entry: self.groups[int(entry.coverage.groups[0])].place)

    def _entry(self, runs: list[list[_Group]], stored: bool) -> Entry:
        groups = sorted((each for run in runs for each in run), key=lambda each: each.place)
        by_file = groupby(groups, lambda each: each.file)
        pieces = tuple(Piece(file, tuple(each.group for each in own)) for file, own in by_file)
        ids, files = [each.id for each in groups], [file_id(piece.file) for piece in pieces]
        parts = tuple(self._entry([run], False) for run in runs) if stored and len(runs) > 1 else ()
        coverage = Coverage(np.array(ids, np.uint64), np.array(files, np.uint64))
        return Entry(coverage, replace(self.source.partitions[0], pieces=pieces), parts)

    def _keys_kept_apart(self, affordable: float) -> list[str]:
        """Return the keys that no entry straddles: all of them, or with too many folders those that are tested."""
        keys = [name for name, column in self.source.columns.items() if column.hive or column.partitioned]
        if len({tuple(each.file.keys.items()) for each in self.groups.values()}) <= affordable:
            return keys
        filters = [each for each in (self.source.filter, self.source.holdout_filter) if each is not None]
        return [key for key in keys if any(test.column == key for each in filters for test in each.tests())]


def file_id(file: File) -> int:
    """Return a number that is the same in a later run only if the file is unchanged."""
    return text_hash(f"{file.path}\0{file.name}\0{file.stamp}")


def _bytes(groups: Iterable[_Group]) -> float:
    return sum(each.bytes for each in groups)


def _joined(runs: list[list[_Group]], apart: list[str], small: float, aim: float) -> Iterator[list[list[_Group]]]:
    """Return each run by itself, except that `small` ones are joined with others that have their values of the keys."""
    waiting = defaultdict(list)
    for run in runs:
        if _bytes(run) >= small:
            yield [run]
        else:
            waiting[frozenset(tuple(each.file.keys.get(key) for key in apart) for each in run)].append(run)
    for alike in waiting.values():
        yield from _packed(alike, _bytes, aim)


def _packed[T](items: list[T], size: Callable[[T], float], aim: float) -> Iterator[list[T]]:
    """Return consecutive runs that each reach `aim`, apart from the last."""
    start, held = 0, 0.0
    for end, item in enumerate(items, 1):
        held += size(item)
        if held >= aim or end == len(items):
            yield items[start:end]
            start, held = end, 0.0
