"""What the command line and Python both put in a result's folder, and read back from a model's."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from samplegd.common.redaction import redact
from samplegd.data.outputs import Stage, read_record
from samplegd.data.outputs.folder import Location, StorageOptions
from samplegd.errors import InputError
from samplegd.model import FILE, Model, load_model
from samplegd.result import Record
from samplegd.workflows.views.terms import TermEffects, term_views

SCORED = "scored"  # the folder, beside a refitted model, of the fit that had not seen the holdout

Report = Callable[[Record], dict[str, bytes]]
"""Gives the files of a record's report, with the page first."""


def write_result(stage: Stage, out: str, record: Record, fit: Any, report: Report | None, keep: int | None) -> Record:
    """Publish a record, with the `model` of a workflow's result `fit` and with a `report`. Return it as written."""
    files = {} if fit is None else fit.model.files()
    if scored := getattr(fit, "scored", None):
        files |= {f"{SCORED}/{name}": content for name, content in scored.files().items()}
    if report:
        record = with_terms(record, fit.model) if record["job"] == "train" else record
        pages = report(record)
        record, files = record | {"report": shown_path(out, next(iter(pages)))}, files | pages
    for name, content in files.items():
        stage.write(name, content)
    return stage.commit(record | {"out": redact(out)}, keep)


def with_terms(record: Record, model: Model) -> Record:
    """Return the record of `train` with the views of its model's terms, which its report opens with."""
    views = record.get("views") or {}
    held = views.get("holdout", {})
    terms = term_views(
        TermEffects(model, strict=False), views.get("spreads", {}), held.get("by", {}) | held.get("bars", {})
    )
    return record | {"views": views | {"model": terms}}


def shown_path(folder: str, name: str) -> str:
    """Return the path of a file in a folder, without credentials."""
    return f"{redact(folder).rstrip('/')}/{name}"


def load_with_weight(folder: Location, storage_options: StorageOptions) -> Model:
    """Read a model, with the name of its weight in `fit`. Earlier releases kept that only in the record."""
    model = load_model(folder, storage_options)
    if "weight" not in model.fit:
        with suppress(InputError):
            record = read_record(os.fspath(folder).removesuffix(f"/{FILE}"), storage_options)
            return replace(model, fit={**model.fit, "weight": record.get("options", {}).get("weight")})
    return model
