"""Run one job: progress on standard error, the result on standard output, and a failure as one message."""

import os
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from samplegd.common.redaction import redact
from samplegd.data.outputs import to_json
from samplegd.errors import InputError, NotPublished, RunError
from samplegd.report.parts import Record, Table
from samplegd.report.text import SUMMARIES, as_text
from samplegd.report.wording import shown
from samplegd_jobs import runs
from samplegd_jobs.job import Job, resolve
from samplegd_jobs.progress import showing_progress

STATUSES = {RunError: 1, InputError: 2, NotPublished: 3}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
MOST_ROWS = 60  # of a printed table; the record has them all


class Stopped(KeyboardInterrupt):
    """Unwinds the job as Ctrl-C does, which cancels its tasks and drops what it staged."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def execute(job: Job, flags: Mapping[str, Any], config: str | None) -> int:
    """Run a job with these flags and this job file, print its result, and return the exit status."""
    secrets = None
    handlers = {number: signal.signal(number, _stop) for number in STOP_SIGNALS}
    try:
        request = resolve(job, flags, config)
        secrets = request.values.get("storage_options")
        with showing_progress(secrets):
            record = getattr(runs, job.name)(request)
    except Stopped as stopped:
        print(f"Stopped by {stopped.signal.name}.", file=sys.stderr)
        return 128 + stopped.signal
    except Exception as error:
        return _fail(error, secrets)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if request["json"]:
        sys.stdout.write(to_json(record))
    elif "text" in record:  # an export, which is the same bytes here as in a file
        sys.stdout.flush()
        sys.stdout.buffer.write(record["text"].encode())
    else:
        print_summary(record)
    return 0


def print_summary(record: Record) -> None:
    """Print the summary of a job's record. Names and values from the user's data are never read as markup."""
    from rich import console, table

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # So wide that Rich never cuts a name or a number. A terminal wraps what is too long for it.
    write = console.Console(markup=False, highlight=False, emoji=False, width=10_000).print
    for piece in SUMMARIES[record["job"]](record):
        if not isinstance(piece, Table) or piece.whole:
            print(as_text(piece) if isinstance(piece, Table) else piece)
            continue
        grid = table.Table(box=None, pad_edge=False)
        for index, header in enumerate(piece.headers):
            grid.add_column(shown(header), justify="left" if index < piece.left else "right")
        for row in piece.rows[:MOST_ROWS]:
            grid.add_row(*map(shown, row))
        write(grid)
        if len(piece.rows) > MOST_ROWS:
            write(f"... and {len(piece.rows) - MOST_ROWS:,} more: see --json")
    if record.get("out"):
        write(f"\nWritten to {record['out']}")


def _stop(number: int, frame: Any) -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_DFL)  # a second signal does not wait for the clean-up
    raise Stopped(number)


def _fail(error: Exception, secrets: Mapping[str, Any] | None) -> int:
    """Print the error without secrets, and return its exit status."""
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), None)
    message = str(error)
    if os.environ.get("SAMPLEGD_TRACEBACK"):
        print(redact("".join(traceback.format_exception(error)), secrets), file=sys.stderr)
    elif status is None:
        message = f"{type(error).__name__}: {message} (set SAMPLEGD_TRACEBACK=1 to see where)"
    print(f"Error: {redact(message, secrets)}", file=sys.stderr)
    return status or 1
