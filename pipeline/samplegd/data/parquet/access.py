"""Open a listed file, on a disk or a store. Notice if it has changed, and name it in any failure."""

import io
import mmap
import multiprocessing
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from samplegd.common.redaction import redact
from samplegd.data.failures import is_missing, is_outage, raise_unchained, reason, reported
from samplegd.data.listing import File, Version
from samplegd.data.parquet.footers import OddFileError, ParquetFile
from samplegd.data.parquet.ranges import Download, Span
from samplegd.data.stores import get, protocols, retried
from samplegd.errors import InputError, RunError

SMALL_FILE = 4 << 20  # read in one request
BUFFER_BYTES = 64 << 10  # read at a time from a column that is streamed
TAIL_BYTES, TAIL_SHARE = (16 << 10, 256 << 10), 1000  # the guess at a footer's length: this part of the file, in bounds


@contextmanager
def reading(fs: AbstractFileSystem, file: File) -> Iterator[None]:
    """Turn any failure into a message that names the file."""
    try:
        yield
    except OddFileError, MemoryError, InputError, RunError:
        raise
    except Exception as error:  # every store's client has exceptions of its own
        if is_missing(error):
            gone = "is in the table's snapshot, but was removed" if file.table else "was removed during the run"
            advice = "Every worker must find the data at the same path."
            raise_unchained(RunError(f"{file.shown} {gone}, or a worker cannot see it. {advice}"))
        why = redact(reason(error), fs.storage_options)
        if is_outage(error):
            raise_unchained(RunError(f"Cannot read {file.shown}: {why}."))
        check_unchanged(fs, file)
        raise_unchained(InputError(f"Cannot read {file.shown} as Parquet: {why}."))


def check_unchanged(fs: AbstractFileSystem, file: File, now: Version | None = None) -> None:
    """Fail if the file was rewritten or removed. Passes over different contents would add up to a model of neither."""
    try:
        if file.table or not (now or retried(Version.now, fs, file.address)).differs(file.version):
            return
    except Exception as error:
        if not is_missing(error):
            with reported(InputError, f"Cannot read {file.shown}", fs.storage_options):
                raise
    raise_unchained(RunError(f"{file.shown} changed during the run. Run the job again."))


@contextmanager
def opened(fs: AbstractFileSystem, file: File) -> Iterator[ParquetFile]:
    """Yield the file, for a look at its footer and little more."""
    with reading(fs, file):
        if isinstance(fs, LocalFileSystem):
            with pa.OSFile(file.path) as handle:
                yield ParquetFile(handle, buffer_size=BUFFER_BYTES, pre_buffer=False)
        else:
            yield RemoteFile(fs, file).parquet()


@contextmanager
def opened_on_disk(file: File) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield a handle for reading rows, and a function that releases mapped pages, which count against memory limits."""
    if file.size > SMALL_FILE and _may_map():
        with open(file.path, "rb") as handle:
            mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        yield pa.BufferReader(pa.py_buffer(mapped)), partial(mapped.madvise, mmap.MADV_DONTNEED)
    else:
        with pa.OSFile(file.path) as handle:
            yield pa.BufferReader(handle.read_buffer()) if file.size <= SMALL_FILE else handle, lambda: None


def _may_map() -> bool:
    """Say whether a nanny would restart this process. A mapped file that is cut short kills its reader."""
    return multiprocessing.parent_process() is not None and hasattr(mmap, "MADV_DONTNEED")


def fetch(fs: AbstractFileSystem, file: File, span: slice = slice(None)) -> tuple[pa.Buffer, int | None]:
    """Return bytes of a remote file, and its size if the reply tells. Such a reply also shows if it has changed."""
    data, info = get(fs, file.address, span, pa.allocate_buffer)
    if info:
        check_unchanged(fs, file, Version.of(fs, info))
    if span.stop is not None and len(data) != span.stop - span.start:
        raise ValueError("the store did not send the range of bytes that was asked for")
    return pa.py_buffer(data), info["size"] if info else None


def replies_tell_version(fs: AbstractFileSystem) -> bool:
    return "s3" in protocols(fs)


class Requests:
    """A `Download` that is under way. Its first round is asked for at once, and the others as reading reaches them."""

    def __init__(self, download: Download, start: Callable[[Span], Future[pa.Buffer]]) -> None:
        self.download, self._start, self._rounds_started = download, start, 0
        self._spans = sorted((span, number) for number, spans in enumerate(download.rounds) for span in spans)
        self._replies: dict[Span, Future[pa.Buffer]] = {}
        self._start_rounds(1)

    def take(self, start: int, end: int) -> pa.Buffer | None:
        """Return the bytes from `start` to `end`, or as many as one request holds. None if none holds the first."""
        place = bisect_right(self._spans, start, key=lambda entry: entry[0][0]) - 1
        if place < 0 or start >= self._spans[place][0][1]:
            return None
        span, number = self._spans[place]
        self._start_rounds(number + 1 + self.download.streamed)
        if span not in self._replies:
            return None
        passed = self.download.streamed and end >= span[1]
        reply = self._replies.pop(span) if passed else self._replies[span]
        return reply.result()[start - span[0] : min(end, span[1]) - span[0]]

    def close(self) -> None:
        self._replies.clear()

    def _start_rounds(self, count: int) -> None:
        for spans in self.download.rounds[self._rounds_started : count]:
            self._replies |= {span: self._start(span) for span in spans}
        self._rounds_started = max(self._rounds_started, count)


class RemoteFile(io.RawIOBase):
    """A file on a store, for Arrow to read. Bytes come from its footer or the current `requests`, or else on demand."""

    def __init__(self, fs: AbstractFileSystem, file: File) -> None:
        """Fetch the footer: in one request, unless it is longer than guessed."""
        self.fs, self.file, self.position = fs, file, 0
        self.requests: Requests | None = None
        self.pool: Executor | None = None
        guess = min(max(file.size // TAIL_SHARE, TAIL_BYTES[0]), TAIL_BYTES[1])
        if replies_tell_version(fs):
            self.tail, size = fetch(fs, file, slice(-guess, None))
            self.size = size or 0
        else:
            self.size = retried(fs.size, file.address) if file.table else file.size
            self.tail = self._fetched((max(self.size - guess, 0), self.size))
        ending = self.tail[-8:].to_pybytes()
        length = int.from_bytes(ending[:4], "little") + 8
        if ending[4:] == b"PAR1" and len(self.tail) < length <= self.size:
            more = self._fetched((self.size - length, self.size - len(self.tail)))
            self.tail = pa.py_buffer(b"".join([more, self.tail]))

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        """The parsed footer. Given the whole file, Arrow would read its last 64 kB, however short the footer."""
        return ParquetFile(pa.BufferReader(self.tail)).metadata

    def parquet(self) -> ParquetFile:
        return ParquetFile(self, metadata=self.metadata, buffer_size=BUFFER_BYTES, pre_buffer=False)

    def start(self, download: Download, pool: Executor) -> Requests:
        """Begin a download. From now on every request goes through `pool`, which knows how many the driver can take."""
        self.pool = pool
        return Requests(download, lambda span: pool.submit(self._fetched, span))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def read(self, size: int = -1) -> Any:
        return self.read_buffer(self.size if size < 0 else size)

    def read_buffer(self, size: int) -> pa.Buffer:
        """Arrow prefers this to `read`, and keeps what it gets without a copy."""
        end, parts = min(self.position + size, self.size), []
        while self.position < end:
            parts.append(self._part(self.position, end))
            self.position += len(parts[-1])
        return parts[0] if len(parts) == 1 else pa.py_buffer(b"".join(parts))

    def _part(self, start: int, end: int) -> pa.Buffer:
        if self.requests and (part := self.requests.take(start, end)) is not None:
            return part
        if start >= (before := self.size - len(self.tail)):
            return self.tail[start - before : end - before]
        span = start, min(end, before)
        return self.pool.submit(self._fetched, span).result() if self.pool else self._fetched(span)

    def _fetched(self, span: Span) -> pa.Buffer:
        return fetch(self.fs, self.file, slice(None) if span == (0, self.size) else slice(*span))[0]
