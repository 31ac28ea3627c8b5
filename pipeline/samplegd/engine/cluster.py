"""Start or join the cluster for one job, and close only what the job started."""

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import forkserver, resource_tracker
from pathlib import Path
from tempfile import gettempdirb
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster
from tornado.ioloop import IOLoop

from samplegd.common.redaction import redact
from samplegd.engine import local_worker
from samplegd.engine.cluster_checks import await_workers, check_paths, in_background, time_limit, watchdog
from samplegd.engine.cluster_file import ClusterSpec, checked_address, read_cluster_file
from samplegd.engine.current import opened_runner
from samplegd.engine.on_cluster import ClusterRunner, cluster_failures
from samplegd.errors import InputError, RunError

LOOPBACK = "127.0.0.1"
CLOSE_SECONDS = 2.0  # for a client; a scheduler that is gone has nothing of ours left to release
START_METHOD, ENVIRONMENT = "distributed.worker.multiprocessing-method", "distributed.nanny.pre-spawn-environ"
QUIET_SETTINGS: dict[str, Any] = {
    "distributed.admin.large-graph-warning-threshold": "1TB",  # a long list of files must travel
}
LOCAL_SETTINGS = {
    # Dask's value makes malloc return every large array to the system, and the next one is paid for in page faults.
    f"{ENVIRONMENT}.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,  # it takes the interpreter's lock a hundred times a second
}
FORK_SETTINGS = {
    START_METHOD: "forkserver",
    f"{ENVIRONMENT}.PYTHONSAFEPATH": 1,  # or the server would import from the user's folder
}
LONGEST_TEMP = 70  # the fork server's socket lies below that folder, and a socket's path is limited

logger = logging.getLogger("samplegd")


def choose_cluster(file: str | None = None, scheduler: str | None = None) -> ClusterSpec:
    """Return the cluster that is named, else Dask's configured scheduler, else a LocalCluster."""
    if file is not None and scheduler is not None:
        raise InputError("Give --cluster or --scheduler, not both.")
    if file is not None:
        return read_cluster_file(file)
    if scheduler is not None:
        return ClusterSpec("--scheduler", address=checked_address(scheduler, "--scheduler"))
    if address := dask.config.get("scheduler-address", None):
        source = "Dask's setting scheduler-address"
        return ClusterSpec(source, address=checked_address(address, source))
    return ClusterSpec("the default settings", manager=LocalCluster)


@contextmanager
def open_cluster(
    spec: ClusterSpec, *, imports: Sequence[str] = (), preload: Sequence[str] = (), paths: Sequence[str] = ()
) -> Iterator[ClusterRunner]:
    """Yield a runner on that cluster. Leaving the block, for any reason, releases all of its tasks and data.

    While the cluster starts, this process loads the modules `imports`. Every worker must see the local `paths`.
    `preload` is for the command, whose process is our own: local workers load these modules, and Dask's global settings
    are tuned for them. Without it, only a cluster file's `config` changes those settings.
    """
    with ExitStack() as stack:
        forks = bool(preload) and _tune_dask(spec, stack)
        stack.enter_context(dask.config.set(spec.config))
        if forks and dask.config.get(START_METHOD) == "forkserver":
            _start_fork_server(preload)
        seconds = spec.timeout or time_limit()
        if spec.manager:
            target = _start(spec, imports, preload, seconds, stack)
        else:
            target = spec.address or _address_in_file(str(spec.scheduler_file), seconds)
        client = _connect(spec, target, seconds)
        stack.callback(_close, client)
        if spec.wait_for_workers:
            await_workers(client, seconds, spec.wait_for_workers)
        runner = ClusterRunner(client, imports, seconds)
        stack.callback(opened_runner.reset, opened_runner.set(runner))
        check_paths(client, paths, seconds)
        dashboard = f", dashboard at {redact(client.dashboard_link)}" if find_spec("bokeh") else ""
        logger.info("Running on %d worker threads at %s%s", runner.workers, redact(client.scheduler.address), dashboard)
        with watchdog(client, seconds), cluster_failures():
            yield runner


def _tune_dask(spec: ClusterSpec, stack: ExitStack) -> bool:
    """Change Dask's global settings to suit the command, until `stack` closes. Returns whether workers are forked."""
    local = spec.manager is LocalCluster
    # Forked workers share one round of imports, but an `env` of their own would come too late for those.
    forks = local and sys.platform == "linux" and "env" not in spec.kwargs and len(gettempdirb()) <= LONGEST_TEMP
    stack.enter_context(dask.config.set(QUIET_SETTINGS | (LOCAL_SETTINGS if local else {})))
    stack.enter_context(dask.config.set(FORK_SETTINGS if forks else {}))
    return forks


def _start_fork_server(preload: Sequence[str]) -> None:
    """Start the process that workers are forked from, with the environment that Dask would give it a second later."""
    given = {name: str(value) for name, value in dask.config.get(ENVIRONMENT).items() if value is not None}
    environment, before = {"PYTHONHASHSEED": "1"} | given, dict(os.environ)
    forkserver.set_forkserver_preload(list(preload))
    try:
        os.environ.update(environment)
        with _deaf_children():
            forkserver.ensure_running()
    finally:  # this process is about to load SciPy, whose BLAS should keep its threads
        for name in environment:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Have the processes and threads that start meanwhile ignore Ctrl-C, which goes to every process of the terminal.

    They inherit this thread's signal mask, and so leave the clean-up to us.
    """
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # starting it later would lift the mask
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _start(spec: ClusterSpec, imports: Sequence[str], preload: Sequence[str], seconds: float, stack: ExitStack) -> Any:
    """Start and return the cluster, and load `imports` meanwhile. It is stopped when `stack` closes."""
    assert spec.manager is not None
    name = spec.manager.__name__
    kwargs = {**spec.kwargs, **({"security": spec.security} if spec.security else {})}
    manager: Any = spec.manager
    if issubclass(manager, LocalCluster):
        manager, kwargs = _deaf_children()(manager), _local_kwargs(kwargs, preload)
    start = partial(manager, *spec.args, **kwargs)
    import_module("numpy")  # both threads need it, and must not meet halfway through it
    starting = in_background(start)
    stack.callback(_stop, starting, seconds)
    for module in imports:
        import_module(module)
    try:
        cluster = starting.result(seconds)
        if spec.scale:
            cluster.scale(spec.scale)
        if spec.adapt is not None:
            cluster.adapt(**spec.adapt)
    except Exception as error:
        if not starting.done():
            raise RunError(f"{name} did not start within {seconds:g} s. Raise `timeout` in a cluster file.") from None
        cause = _first_cause(error)
        kind = InputError if isinstance(cause, TypeError | ValueError | KeyError) else RunError
        reason = str(cause) or type(cause).__name__
        raise kind(redact(f"Cannot start {name} with {spec.source}: {reason}", spec.kwargs)) from error
    return cluster


def _local_kwargs(given: dict[str, Any], preload: Sequence[str]) -> dict[str, Any]:
    """Return a LocalCluster's arguments: by default a single-threaded worker for each core, on loopback only."""
    defaults: dict[str, Any] = {"threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    if dask.config.get("logging", None):
        defaults["silence_logs"] = False
    if "interface" not in given:
        defaults["host"] = LOOPBACK
    if given.get("processes") is False and "security" not in given:
        defaults["protocol"] = "tcp"  # the in-process one takes no host, and then serves HTTP on the machine's address
    kwargs = defaults | given
    if kwargs.get("dashboard_address") is None:  # Dask serves HTTP even then, and on every interface
        kwargs["dashboard_address"] = f"{LOOPBACK}:0"
    theirs = kwargs.get("preload", dask.config.get("distributed.worker.preload"))
    kwargs["preload"] = [*([theirs] if isinstance(theirs, str) else theirs), local_worker.__name__, *preload]
    return kwargs


def _stop(starting: Future[Any], seconds: float) -> None:
    """Close the cluster. One that is still starting is waited for, since it may already hold machines."""
    with suppress(TimeoutError):
        started = starting.exception(seconds) is None
        if started and (error := in_background(starting.result().close).exception(seconds)):
            logger.warning("The cluster did not close cleanly: %s", error)
        return
    logger.warning("The cluster did not close within %g s. Check that it is gone", seconds)


class _JobClient(Client):
    """A client that is closed by its job, even if it fails to connect, and never by the garbage collector.

    A collection may come while Dask holds the lock that closing takes, and that would hang the process.
    """

    def start(self, **kwargs: Any) -> None:
        try:
            super().start(**kwargs)
        except Exception:
            _close(self)  # or its thread and its connections would stay
            raise

    def __del__(self) -> None:
        pass


def _connect(spec: ClusterSpec, target: Any, seconds: float) -> Client:
    """Return a client of `target`, an address or a cluster. It does not become Dask's default."""
    seconds = min(seconds, parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
    own = {"security": spec.security, "loop": _loop()} if isinstance(target, str) else {}  # a manager has both
    try:
        return _JobClient(target, timeout=seconds, set_as_default=False, **own)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(redact(f"Cannot connect with {spec.source}: {error}")) from error
    except (OSError, ImportError) as error:
        address = redact(getattr(target, "scheduler_address", target))
        reason = str(_first_cause(error)).rstrip(".") or "timed out"
        raise RunError(f"No Dask scheduler answered at {address} ({spec.source}): {reason}.") from error


@cache
def _loop() -> IOLoop:
    """Return an event loop that outlives its clients, so that closing one wakes whoever waits on it."""
    loop = IOLoop(make_current=False)
    in_background(loop.start)
    return loop


def _close(client: Client) -> None:
    with suppress(OSError):
        client.close(timeout=CLOSE_SECONDS)


def _address_in_file(path: str, seconds: float) -> str:
    """Wait for a scheduler to write its file, and return its address. Dask's own wait for the file has no limit."""
    deadline = time.monotonic() + seconds
    if not Path(path).exists():
        logger.info("Waiting up to %g s for the scheduler file %s", seconds, path)
    while True:
        try:
            return json.loads(Path(path).read_bytes())["address"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                problem = "did not appear" if isinstance(error, FileNotFoundError) else "gave no address"
                raise RunError(f"The scheduler file {path} {problem} within {seconds:g} s.") from None
        time.sleep(0.05)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error
