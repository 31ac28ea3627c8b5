"""Figures and one self-contained page from a result record. Nothing here reads data or fits a model."""

from collections.abc import Mapping
from typing import Any

REPORT = "report.html"


def render(record: Mapping[str, Any]) -> dict[str, bytes]:
    """The page, as `report.html`, and each of its figures as `report-<name>.png`. `record["job"]` picks the page."""
    from samplegd.report.document import files  # Matplotlib is slow to load

    return files(record)
