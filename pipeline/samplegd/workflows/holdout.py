"""Score models on the held-out rows. Any number of them share one sweep."""

from collections.abc import Sequence
from dataclasses import replace

from samplegd.design.rows import HELD_OUT
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.options import Options
from samplegd.survey.study import Study
from samplegd.workflows.scoring import Metrics, metrics_on

DEFAULT_SHARE = 0.2


def with_holdout(options: Options, wanted: bool) -> Options:
    """Fill in the default share, for a job that needs a holdout, or for --holdout-by."""
    if options.holdout is None and not options.holdout_filter and (wanted or options.holdout_by):
        return replace(options, holdout=DEFAULT_SHARE)
    return options


def held_share(study: Study) -> float:
    """Return the passes that scoring takes."""
    moments = study.layout.moments
    return moments.dropped[HELD_OUT] / (moments.rows + moments.dropped.total())


def score(study: Study, models: Sequence[Model]) -> list[Metrics | None]:
    """Return each model's metrics, or None for each if the job holds nothing out."""
    rows = study.encoding.rows
    if not rows.holds_out:
        return [None] * len(models)
    if not study.layout.moments.dropped[HELD_OUT]:
        option = "--holdout-filter" if rows.holdout_filter else "--holdout-by" if rows.split.holdout_by else "--holdout"
        raise InputError(f"{option} holds out no rows of {study.source.location}.")
    return list(metrics_on(study.source, [rows], study.runner, models))
