"""A fit's summary on the terminal, and the pieces that other jobs' summaries share."""

from collections.abc import Iterator
from typing import Any

from samplegd.report.text import (
    ENDINGS,
    METRICS,
    cost_fact,
    data_facts,
    facts,
    fit_pieces,
    heading,
    pca_facts,
    sample_fact,
)
from samplegd_jobs.display import table
from samplegd_jobs.job import Record

__all__ = [
    "ENDINGS", "METRICS", "cost_fact", "data_facts", "facts", "fit_summary", "heading", "pca_facts", "sample_fact",
]  # fmt: skip


def fit_summary(record: Record) -> Iterator[Any]:
    return fit_pieces(record, table)
