"""Tell a listener how far each pass has come. The library itself never prints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """How far one pass has come, `seconds` after it began."""

    what: str  # the pass's label, such as "survey"
    done: int
    total: int  # partitions
    seconds: float


Listener = Callable[[Progress], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def watching(listener: Listener) -> Iterator[None]:
    """Report the passes started in this block, first with `done` 0. Calls may come from another thread."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def start_pass(what: str, total: int) -> Callable[[int], None] | None:
    """Announce a pass. Return a function to call with the count of finished partitions, or None if nobody listens."""
    listener, started = _listener.get(), time.perf_counter()
    if listener is None:
        return None
    listener(Progress(what, 0, total, 0.0))
    return lambda done: listener(Progress(what, done, total, time.perf_counter() - started))
