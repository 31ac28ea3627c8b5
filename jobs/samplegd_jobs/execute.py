"""Run one job: progress on standard error, the result on standard output, and a failure as one message."""

import os
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from samplegd.data.outputs import redact, to_json
from samplegd.errors import InputError, NotPublished, RunError
from samplegd_jobs.display import print_summary
from samplegd_jobs.job import Job, resolve
from samplegd_jobs.progress import showing_progress

STATUSES = {RunError: 1, InputError: 2, NotPublished: 3}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """Unwinds the job as Ctrl-C does, which cancels its tasks and drops what it staged."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def execute(job: Job, flags: Mapping[str, Any], config: str | None) -> int:
    """The exit status."""
    secrets = None
    handlers = {number: signal.signal(number, _stop) for number in STOP_SIGNALS}
    try:
        request = resolve(job, flags, config)
        secrets = request.values.get("storage_options")
        with showing_progress(secrets):
            record = job.run(request)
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
    else:
        print_summary(job.summary(record), record.get("out"))
    return 0


def _stop(number: int, frame: Any) -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_DFL)  # a second signal does not wait for the clean-up
    raise Stopped(number)


def _fail(error: Exception, secrets: Mapping[str, Any] | None) -> int:
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), None)
    message = str(error)
    if os.environ.get("SAMPLEGD_TRACEBACK"):
        print(redact("".join(traceback.format_exception(error)), secrets), file=sys.stderr)
    elif status is None:
        message = f"{type(error).__name__}: {message} (set SAMPLEGD_TRACEBACK=1 to see where)"
    print(f"Error: {redact(message, secrets)}", file=sys.stderr)
    return status or 1
