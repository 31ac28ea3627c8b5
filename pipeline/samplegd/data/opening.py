"""Open any data that a job or an estimator accepts as a `Source`."""

from typing import Any

from samplegd.data.frames import open_frame
from samplegd.data.listing import Listing, is_path, list_files
from samplegd.data.parquet import open_parquet
from samplegd.data.source import Source
from samplegd.engine.runner import Runner
from samplegd.options import SourceOptions


def open_source(data: Any, options: SourceOptions, runner: Runner, presume: bool = False) -> Source:
    """Return the source of a path, a listing, a frame or an array. `presume` is as in `open_parquet`."""
    if is_path(data):
        data = list_files(data, options.storage_options, options.snapshot)
    if isinstance(data, Listing):
        return open_parquet(data, options, runner, presume)
    return data if isinstance(data, Source) else open_frame(data, options)
