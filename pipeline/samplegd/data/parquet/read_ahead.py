"""Fetch a task's remote files ahead of its decoding: footers first, and then the ranges of the wanted columns."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from samplegd.data.listing import File
from samplegd.data.parquet.access import (
    SMALL_FILE,
    RemoteFile,
    Requests,
    check_unchanged,
    fetch,
    reading,
    replies_tell_version,
)
from samplegd.data.parquet.pieces import FILE_COST, DeletedRows, Piece, names_in
from samplegd.data.parquet.ranges import downloads
from samplegd.data.stores import REQUESTS, request_pool
from samplegd.engine.heap import heap_room
from samplegd.engine.turns import await_turn

AHEAD_BYTES = 64 << 20  # requested beyond what is being decoded, or the next row group if that is more
TINY_FILE = 128 << 10  # fetched whole, however few columns are wanted


class Portion(NamedTuple):
    """Rows whose bytes are on their way: a `whole` small file, or some row groups of a `remote` one."""

    piece: Piece
    bytes: int
    deleted: Future[np.ndarray | None] | None
    whole: Future[tuple[pa.Buffer, int | None]] | None = None
    remote: RemoteFile | None = None
    requests: Requests | None = None


class ReadAhead:
    """One task's requests for the columns `names`, of `width` in all. A `limited` task wants only the first rows."""

    def __init__(self, fs: AbstractFileSystem, names: Collection[str], width: int, limited: bool) -> None:
        self.fs, self.names, self.limited = fs, dict.fromkeys(names), limited
        self._most_whole = SMALL_FILE if 2 * len(names) > width else TINY_FILE
        self._pool, self._deleted = request_pool(fs), DeletedRows(fs)
        self._topmost = sync(fs.loop, _room_for_replies) if fs.async_impl else None

    def portions(self, pieces: Sequence[Piece]) -> Generator[Portion]:
        """Yield the pieces' rows in order. At the end, fail if any of their files has changed since it was listed."""
        checks, last = [], None
        try:
            footers = _ahead(map(self._with_footer, pieces), lambda _: 1, REQUESTS)
            requested = chain.from_iterable(self._requested(*pair) for pair in footers)
            for portion in _ahead(requested, lambda portion: FILE_COST + portion.bytes, AHEAD_BYTES):
                await_turn()
                if last is not portion.piece.file:
                    checks += self._check(last)
                last = portion.piece.file
                yield portion
                if portion.requests:
                    portion.requests.close()
            for check in checks + self._check(last):
                check.result()
        finally:
            self._pool.shutdown(wait=not self.fs.async_impl, cancel_futures=True)

    def _with_footer(self, piece: Piece) -> tuple[Piece, Future[RemoteFile] | None]:
        small = piece.file.size <= self._most_whole
        return piece, None if small else self._pool.submit(RemoteFile, self.fs, piece.file)

    def _requested(self, piece: Piece, footer: Future[RemoteFile] | None) -> Iterator[Portion]:
        """Yield a piece's portions, and start the requests of each as it is yielded."""
        file = piece.file
        deleted = self._pool.submit(self._deleted.of, file) if file.table and file.table.deletes else None
        if footer is None:
            yield Portion(piece, file.size, deleted, self._pool.submit(fetch, self.fs, file))
            return
        with reading(self.fs, file):
            parquet = (remote := footer.result()).parquet()
            names = set(names_in(file, parquet.schema_arrow, self.names).values())
            for download in downloads(parquet, piece.groups_in(parquet, self.limited), names):
                size = sum(end - start for start, end in download.rounds[0])
                yield Portion(
                    Piece(file, download.groups), size, deleted, None, remote, remote.start(download, self._pool)
                )

    def _check(self, file: File | None) -> list[Future[None]]:
        """Ask whether a file whose bytes have all come is unchanged, unless the replies have shown that already."""
        if file is None or file.table or replies_tell_version(self.fs):
            return []
        return [self._pool.submit(check_unchanged, self.fs, file)]


async def _room_for_replies() -> np.ndarray:
    """Make room on the heap of the driver's own thread, which receives each piece of a reply into a new buffer."""
    return heap_room()


def _ahead[T](items: Iterable[T], size: Callable[[T], int], most: int) -> Iterator[T]:
    """Yield each item only once those after it, up to a total `size` of `most`, have been taken from `items`."""
    waiting: deque[T] = deque()
    held = 0
    for item in items:
        waiting.append(item)
        held += size(item)
        while held - size(waiting[0]) >= most:
            held -= size(waiting[0])
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
