"""Preloaded by the worker processes of a job's own LocalCluster, which share the job's terminal."""

import atexit
import logging
import os
from typing import Any

import dask


def quiet_dask() -> None:
    """Turn Dask's log off, unless its `logging` setting is given. A failure then shows once, as the job's message."""
    if not dask.config.get("logging", None):
        for name in ("distributed", "distributed.client", "distributed.nanny", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)


def dask_setup(worker: Any) -> None:
    """Dask calls this as the worker starts."""
    if worker.nanny:  # otherwise this is the job's own process
        quiet_dask()
        atexit.register(os._exit, 0)  # the worker has closed by then, and unloading its libraries only takes time
