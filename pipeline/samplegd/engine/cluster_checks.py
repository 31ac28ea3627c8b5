"""Find out, within a time limit, whether a cluster can do the work."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client

from samplegd import __version__
from samplegd.errors import InputError, RunError

TIMEOUT_SETTING = "samplegd.timeout"
WATCH_SECONDS = 1.0

logger = logging.getLogger("samplegd")


def time_limit() -> float:
    """Return the seconds to wait for a cluster to start, to answer, or to have workers."""
    return seconds_in(dask.config.get(TIMEOUT_SETTING, 60), f"Dask's setting {TIMEOUT_SETTING}")


def seconds_in(value: Any, where: str) -> float:
    """Parse a time such as 90, `90s` or `10m`. `where` names the setting for the error."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, IndexError):
        if not isinstance(value, bool) and 0 < (seconds := parse_timedelta(value)) < threading.TIMEOUT_MAX:
            return seconds
    raise InputError(f"{where} must be a time such as 90s or 10m, not {value!r}.")


def in_background[T](fn: Callable[[], T]) -> Future[T]:
    """Call `fn` on a daemon thread, so that a call that never returns cannot keep the process alive."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(fn())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _ask[T](client: Client, question: Callable[[], T], seconds: float) -> T:
    """Return the answer to a blocking call on `client`, or fail after `seconds`."""
    try:
        return in_background(question).result(seconds)
    except OSError as error:  # which includes a timeout
        raise RunError(f"The Dask cluster at {_address(client)} has stopped answering.") from error


def _address(client: Client) -> str:
    return client.scheduler.address if client.scheduler else "its address"


def run_on_workers[T](client: Client, seconds: float, fn: Callable[..., T], *args: Any, **options: Any) -> dict[str, T]:
    """Return `fn(*args)` from each worker, by address. One that is leaving is left out."""
    return _ask(client, lambda: client.run(fn, *args, on_error="ignore", **options), seconds)


def await_workers(client: Client, seconds: float, wanted: int = 1) -> dict[str, dict[str, Any]]:
    """Wait until there are `wanted` workers, and return the scheduler's description of each, by address."""
    deadline, demand = time.monotonic() + seconds, None
    while True:
        workers = _ask(client, lambda: client.scheduler_info(n_workers=-1), seconds).get("workers", {})
        if len(workers) >= wanted:
            return workers
        if time.monotonic() > deadline:
            found = f"only {len(workers)} of {wanted} workers" if workers else "no workers"
            raise RunError(
                f"The Dask scheduler at {_address(client)} has {found} after {seconds:g} s. "
                "Start workers, or raise `timeout` in the cluster file."
            )
        if demand is None:
            logger.info("Waiting up to %g s for workers", seconds)
            demand = client.submit(int, pure=False)  # an adaptive cluster grows only when it has work
        time.sleep(0.05)


def check_installations(client: Client, seconds: float) -> None:
    """Fail unless the scheduler and every worker have this version of the package."""

    def installed() -> str | None:  # nested, so that it is sent by value to a process without the package
        try:
            import samplegd
        except ImportError:
            return None
        return samplegd.__version__

    versions = {f"worker {at}": version for at, version in run_on_workers(client, seconds, installed).items()}
    versions["scheduler"] = _ask(client, lambda: client.run_on_scheduler(installed), seconds)
    for where, version in versions.items():
        if version != __version__:
            found = f"has samplegd {version}" if version else "cannot import samplegd"
            raise RunError(f"The Dask {where} {found}. Install version {__version__} there, as on this machine.")


def check_paths(client: Client, paths: Sequence[str], seconds: float) -> None:
    """Fail unless every worker sees each of these local paths."""
    for path in paths:
        seen = run_on_workers(client, seconds, os.path.exists, path)
        if blind := [worker for worker, exists in seen.items() if not exists]:
            raise RunError(
                f"The Dask worker {blind[0]} cannot see {path}. Use a shared file system or an object store."
            )


@contextmanager
def watchdog(client: Client, seconds: float) -> Iterator[None]:
    """Close `client` if its scheduler is silent, or has no workers, for `seconds`. The block then fails with why."""
    ended, verdict = threading.Event(), []

    def watch() -> None:
        known, last_seen = set[str](), time.monotonic()
        try:
            while not ended.wait(WATCH_SECONDS):
                workers = set(_ask(client, client.nthreads, seconds))
                if known - workers and not ended.is_set():
                    logger.warning("%d of %d workers left the cluster", len(known - workers), len(known))
                known = workers
                if workers:
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > seconds:
                    address = _address(client)
                    raise RunError(f"All workers of {address} were lost, and none came back within {seconds:g} s.")
        except RunError as error:
            verdict.append(error)
            client.close()

    in_background(watch)
    try:
        yield
    except Exception as error:
        if verdict:
            raise verdict[0] from error
        raise
    finally:
        ended.set()
