"""`--refit`: once a model has been scored, fit it again with the rows that were held out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from samplegd.data.source import Source
from samplegd.engine.runner import Runner
from samplegd.options import Options
from samplegd.workflows.results import Trained

Train = Callable[[Any, Options, Runner], Trained]


def refitted(train: Train, data: Any, options: Options, runner: Runner, scored: Trained | None = None) -> Trained:
    """Return the fit to all the rows, with the holdout's scores of the `scored` fit, which by default is made first."""
    scored = scored or train(data, replace(options, refit=False), runner)
    group = options.holdout_by
    apart = (group,) if group and group not in scored.data.features else ()  # or it would now be a feature
    whole = replace(options, holdout=None, holdout_by=None, holdout_filter=None, refit=False)
    whole = replace(whole, exclude=(*options.exclude, *apart))
    result = train(replace(data, holdout_filter=None) if isinstance(data, Source) else data, whole, runner)
    estimates, cost = {**result.estimates, "refit": True}, result.cost
    return replace(
        result,
        model=replace(result.model, fit=estimates),
        estimates=estimates,
        cost=replace(
            cost.plus(0, scored.cost.files_read, scored.cost.seconds), passes=cost.passes + scored.cost.passes
        ),
        holdout=scored.holdout,
        views={**(result.views or {}), "holdout": (scored.views or {})["holdout"]},
    )
