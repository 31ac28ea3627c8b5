"""A `train` that is meant for a folder: the fit, then the guard, and then the refit."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from samplegd.data.outputs import Stage
from samplegd.engine.runner import Runner
from samplegd.model import FILE, Model, load_model
from samplegd.options import Options
from samplegd.result import Inline, Record, Result, Unrecorded
from samplegd.workflows.folders import SCORED
from samplegd.workflows.guard import Comparison, Published, check_before, guard
from samplegd.workflows.refit import refitted
from samplegd.workflows.results import Trained
from samplegd.workflows.train import train


@dataclass(frozen=True)
class Approved(Result):
    """A fit that may be published. Under the guard, `guard` is None for a first model, which has no rival."""

    model: Unrecorded[Model]
    scored: Unrecorded[Model | None]  # the fit that the holdout scored, if `model` is its refit
    trained: Inline[Trained]
    verdict: Inline[Mapping[str, Comparison | None]]


def approve(
    data: Any, options: Options, runner: Runner, limit: float | None, out: str | os.PathLike[str], stage: Stage
) -> Approved:
    """Train, and with a `limit` raise `NotPublished` unless the guard prefers the model to the one in `out`."""
    published = None
    if limit is not None:
        published = _published(os.fspath(out), stage.previous, options)
        check_before(options, published)
    scored, verdict = train(data, replace(options, refit=False), runner), {}
    if limit is not None:
        verdict["guard"], scored = guard(data, options, runner, scored, published, limit)
    if not options.refit:
        return Approved(scored.model, None, scored, verdict)
    whole = refitted(train, data, options, runner, scored)
    return Approved(whole.model, scored.model, whole, verdict)


def _published(out: str, record: Record | None, options: Options) -> Published | None:
    if record is None or FILE not in record["output_files"]:
        return None
    folder = f"{out.rstrip('/')}/{SCORED}" if f"{SCORED}/{FILE}" in record["output_files"] else out
    return Published(load_model(folder, options.storage_options), record.get("holdout") or {})
