"""Score models on the held-out rows. Any number of them share one sweep."""

from collections.abc import Sequence
from dataclasses import replace

from samplegd.design.rows import HELD_OUT
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.options import Options
from samplegd.state.codec import digest
from samplegd.survey.study import Study
from samplegd.workflows.scoring import Metrics, metrics_on

DEFAULT_SHARE = 0.2


def with_holdout(options: Options, wanted: bool) -> Options:
    """Fill in the default share, for a job that needs a holdout, or for --holdout-by."""
    if options.holdout is None and not options.holdout_filter and (wanted or options.holdout_by):
        return replace(options, holdout=DEFAULT_SHARE)
    return options


def held_share(study: Study) -> float:
    """The passes that scoring has taken: none, if --state had the scores."""
    moments = study.layout.moments
    if study.memo and not study.memo.scored:
        return 0.0
    return moments.dropped[HELD_OUT] / (moments.rows + moments.dropped.total())


def score(study: Study, models: Sequence[Model]) -> list[Metrics | None]:
    """Each model's metrics, or None for each if the job holds nothing out."""
    rows, memo = study.encoding.rows, study.memo
    if not rows.holds_out:
        return [None] * len(models)
    if not study.layout.moments.dropped[HELD_OUT]:
        option = "--holdout-filter" if rows.holdout_filter else "--holdout-by" if rows.split.holdout_by else "--holdout"
        raise InputError(f"{option} holds out no rows of {study.source.location}.")
    if memo is None:
        return list(metrics_on(study.source, [rows], study.runner, models))
    key, scored = memo.key(study.options), digest([model.predictor for model in models])
    known = memo.recall("holdout", key) or {}
    if scored not in known:
        known, memo.scored = {scored: metrics_on(study.source, [rows], study.runner, models)}, True
        memo.keep("holdout", key, known)
    return known[scored]
