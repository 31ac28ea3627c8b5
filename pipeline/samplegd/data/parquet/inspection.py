"""Ask a question of many files' footers: on the workers, with many requests in flight, and only once with a cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from fsspec import AbstractFileSystem

from samplegd.data.listing import File, Listing
from samplegd.data.parquet.access import opened
from samplegd.data.parquet.footers import Footer, ParquetFile, Signature
from samplegd.data.stores import each
from samplegd.engine.runner import Runner

NEAR_FOOTERS = 100  # so few local ones are read here in less time than a trip to the workers takes
LEAST_FOOTERS, MOST_FOOTERS = 16, 512  # for one task

Inspect = Callable[[File, ParquetFile], Footer]
"""Returns what a file's footer says on some question. The parts of a `Footer` that are beside the point stay empty."""


class FooterCache(Protocol):
    """Keeps what footers have said, for as long as their files are unchanged."""

    def get(self, file: File, question: str) -> Footer | None: ...

    def put(self, file: File, question: str, answer: Footer) -> None: ...


@dataclass(frozen=True)
class Inspector:
    """Reads the footers of a listing's files."""

    listing: Listing
    runner: Runner
    cache: FooterCache | None

    def remembered(
        self, files: Sequence[File], question: Callable[[File], str], read: Callable[[list[File]], Sequence[Footer]]
    ) -> Sequence[Footer]:
        """Return each file's answer to its `question`. `read` gets the files for which the cache has none."""
        if (cache := self.cache) is None:
            return read(list(files))
        answers: list[Any] = [cache.get(file, question(file)) for file in files]
        places = [place for place, answer in enumerate(answers) if answer is None]
        for place, answer in zip(places, read([files[place] for place in places]), strict=True):
            cache.put(files[place], question(files[place]), answer)
            answers[place] = answer
        return answers

    def read(self, inspect: Inspect, files: Sequence[File]) -> Sequence[Footer]:
        """Return `inspect` of each file, with a batch of files for each task."""
        task, runner = partial(_inspect, self.listing.fs, inspect), self.runner
        if not files or (self.listing.local and len(files) <= NEAR_FOOTERS):
            return task(_Batch(files)).items
        step = min(max(-(-len(files) // runner.workers), LEAST_FOOTERS), MOST_FOOTERS)
        batches = [_Batch(files[i : i + step]) for i in range(0, len(files), step)]
        return runner.fetch(runner.fold(task, batches, _concatenated, "footers")).items


@dataclass(frozen=True)
class _Batch:
    """A list in a wrapper, since Dask looks at every element of a bare list whenever it moves one."""

    items: Sequence[Any]


def _inspect(fs: AbstractFileSystem, inspect: Inspect, files: _Batch) -> _Batch:
    known: dict[Signature, Signature] = {}  # equal signatures become one object, which travels once

    def answer(file: File) -> Footer:
        with opened(fs, file) as parquet:
            footer = inspect(file, parquet)
        return footer._replace(signature=known.setdefault(footer.signature, footer.signature))

    return _Batch(each(fs, answer, files.items))


def _concatenated(batches: Iterable[_Batch]) -> _Batch:
    return _Batch([item for batch in batches for item in batch.items])
