"""Summaries, figures and a self-contained page, from a job's record. Nothing here reads data or fits a model."""

from collections.abc import Mapping
from typing import Any

REPORT = "report.html"


def render(record: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the page of `record["job"]` as `report.html`, and each of its figures as `report-<name>.png`."""
    from samplegd.report.document import files  # Matplotlib is slow to load

    return files(record)
