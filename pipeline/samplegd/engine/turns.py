"""Let the next item's reads wait for a store while this one is computed on.

A pass over remote items runs twice as many threads as it has cores. Each thread starts its item's requests, and then
waits for a turn, which it keeps until the item is done. So no more threads compute, or hold decoded rows, than cores.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

_thread = threading.local()


def in_turn[T](turns: threading.Semaphore, fn: Callable[[Any], T], item: Any) -> T:
    """Return `fn(item)`, which runs freely until it calls `await_turn`, and from then on holds one of `turns`."""
    with ExitStack() as held:
        _thread.take_turn = lambda: held.enter_context(turns)
        try:
            return fn(item)
        finally:
            _thread.take_turn = None


def await_turn() -> None:
    """Wait until this thread may compute. It returns at once if the thread has its turn, or takes no turns."""
    take, _thread.take_turn = getattr(_thread, "take_turn", None), None
    if take:
        take()
