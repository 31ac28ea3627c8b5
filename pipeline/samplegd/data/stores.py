"""Requests to a remote store: several at a time, and again after a passing error."""

import random
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import sync
from fsspec.core import url_to_fs

from samplegd.data.failures import is_outage

Info = dict[str, Any]

REQUESTS = 32  # that one task keeps in flight
CONNECTIONS = 128  # that one process may hold to S3, whose client would stop at 10
PIECE_BYTES = 256 << 10  # the most that asyncio receives at a time
PAUSES = (0.1, 0.4, 1.6)  # the most seconds before each further attempt


def protocols(fs: AbstractFileSystem) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)


def file_system(url: str, storage_options: Mapping[str, Any] | None) -> tuple[AbstractFileSystem, str]:
    """Return a URL's file system, with room for many requests at once, and its path there."""
    options = dict(storage_options or {})
    if url.startswith(("s3://", "s3a://")):
        from fsspec.config import conf

        own = options.get("config_kwargs", conf.get("s3", {}).get("config_kwargs"))
        options["config_kwargs"] = {"max_pool_connections": CONNECTIONS, **(own or {})}
    return url_to_fs(url, **options)


def request_pool(fs: AbstractFileSystem) -> ThreadPoolExecutor:
    """Return threads for requests. A driver that is not asynchronous may have one connection, so it gets one."""
    return ThreadPoolExecutor(REQUESTS if fs.async_impl else 1, "samplegd-request")


def each[T](fs: AbstractFileSystem, request: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Return `request` of each item, with several in flight where the driver allows that."""
    if not fs.async_impl:
        return list(map(request, items))
    with request_pool(fs) as pool:
        return list(pool.map(request, items))


def retried[T](request: Callable[..., T], *args: Any, **keywords: Any) -> T:
    """Make a request that is safe to repeat, and after an outage make it again, up to three times."""
    for pause in PAUSES:
        try:
            return request(*args, **keywords)
        except Exception as error:
            if not is_outage(error):
                raise
        time.sleep(random.SystemRandom().uniform(pause / 2, pause))  # so that requests do not all return together
    return request(*args, **keywords)


def read_bytes(fs: AbstractFileSystem, path: str, start: int | None = None, end: int | None = None) -> bytes:
    """Return a file's bytes from `start` to `end`, or all of them, from one request."""
    return bytes(get(fs, path, slice(start, end), bytearray)[0])


def get(fs: AbstractFileSystem, path: str, span: slice, allocate: Callable[[int], Any]) -> tuple[Any, Info | None]:
    """Return a `span` of a file, as bytes or in a buffer from `allocate`. On S3 its start may count from the end.

    With it come the file's details as in `fs.info`, if the reply has them, which saves asking whether it has changed.
    """
    if "s3" in protocols(fs):
        return retried(sync, fs.loop, _get_from_s3, fs, path, span, allocate)
    return retried(fs.cat_file, path, start=span.start, end=span.stop), None


async def _get_from_s3(fs: Any, path: str, span: slice, allocate: Callable[[int], Any]) -> tuple[Any, Info]:
    """s3fs's `cat_file` drops the reply's headers, and asks for the size first unless it is given a whole range."""
    bucket, key, version = fs.split_path(path)
    request = {"Bucket": bucket, "Key": key, **fs.req_kw} | ({"VersionId": version} if version else {})
    if span.start is not None:
        request["Range"] = f"bytes={span.start}" if span.start < 0 else f"bytes={span.start}-{span.stop - 1}"
    reply = await fs._call_s3("get_object", **request)  # as everywhere in fsspec, the coroutine behind `call_s3`
    content = await _content(reply["Body"], reply.get("ContentLength"), allocate)
    size = int(reply["ContentRange"].rpartition("/")[2]) if "ContentRange" in reply else len(content)
    return content, {"size": size, "ETag": reply.get("ETag")}


async def _content(body: Any, length: int | None, allocate: Callable[[int], Any]) -> Any:
    """Read a reply into one buffer. Joining its pieces would cost a page fault for every 4 kB."""
    try:
        if length is None:
            return await body.read()
        view, done = memoryview(content := allocate(length)).cast("B"), 0
        while piece := await body.read(PIECE_BYTES):  # it raises an error if the reply is cut short
            view[done : done + len(piece)] = piece
            done += len(piece)
        return content
    finally:
        body.close()
