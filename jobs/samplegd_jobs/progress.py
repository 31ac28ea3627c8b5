"""Progress and log messages on standard error: a live bar on a terminal, plain timestamped lines otherwise."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any

from samplegd.common.redaction import redact
from samplegd.engine.progress import Progress, watching

QUIET_SECONDS = 10.0  # between lines about one kind of pass, of which a full-data fit makes hundreds

logger = logging.getLogger("samplegd")


class Lines(logging.Handler):
    """Writes each log message as one line, without secrets."""

    def __init__(self, write: Callable[[str], None], secrets: Mapping[str, Any] | None) -> None:
        super().__init__()
        self.write, self.secrets = write, secrets

    def emit(self, record: logging.LogRecord) -> None:
        level = "Warning: " if record.levelno >= logging.WARNING else ""
        self.write(level + redact(record.getMessage(), self.secrets))


class Passes:
    """Counts the passes of each kind, and says which reports deserve a line."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.last_line: dict[str, float] = {}

    def label(self, step: Progress) -> str:
        """Return the pass's name, numbered if it is not the first of its kind. A pass starts with no task done."""
        self.counts[step.what] += step.done == 0
        return step.what if self.counts[step.what] == 1 else f"{step.what} {self.counts[step.what]}"

    def log(self, step: Progress) -> None:
        """Log the end of the first pass of each kind, and after that a line only now and then."""
        label, now = self.label(step), time.monotonic()
        first_end = step.done == step.total and self.counts[step.what] == 1
        overdue = now - self.last_line.setdefault(step.what, now) > QUIET_SECONDS
        if first_end or (overdue and step.done):
            self.last_line[step.what] = now
            logger.info("%s: %d of %d tasks in %.1f s", label, step.done, step.total, step.seconds)


@contextmanager
def showing_progress(secrets: Mapping[str, Any] | None) -> Iterator[None]:
    """Show the library's log messages and the progress of its passes while the block runs."""
    with ExitStack() as stack:
        write, listener = stack.enter_context(_bar()) if sys.stderr.isatty() else (_write_line, Passes().log)
        handler = Lines(write, secrets)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        with watching(listener):
            yield


def _write_line(text: str) -> None:
    sys.stderr.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {text}\n")


@contextmanager
def _bar() -> Iterator[tuple[Callable[[str], None], Callable[[Progress], None]]]:
    """Show a bar for each kind of pass. Yield a function that prints above them, and one that advances them."""
    from rich import progress
    from rich.console import Console

    console, passes = Console(stderr=True, markup=False, highlight=False, emoji=False), Passes()
    columns = (
        progress.SpinnerColumn(finished_text="·"),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:
        starting = bars.add_task("starting", total=None)
        rows: dict[str, progress.TaskID] = {}

        def show(step: Progress) -> None:
            if step.what not in rows:
                bars.update(starting, visible=False)
                rows[step.what] = bars.add_task(step.what)
            bars.update(rows[step.what], description=passes.label(step), completed=step.done, total=step.total)

        yield console.print, show
