"""Score models on the held-out rows. Any number of them share one pass."""

import time
from collections.abc import Sequence
from dataclasses import replace

from samplegd.data.parquet import file_names, held_out_part
from samplegd.design.factors import Factor
from samplegd.design.rows import HELD_OUT
from samplegd.errors import InputError
from samplegd.model import Model
from samplegd.options import Options
from samplegd.result import Record, plain
from samplegd.survey.study import Cost, Study
from samplegd.workflows import scoring, views
from samplegd.workflows.results import Trained
from samplegd.workflows.scoring import Metrics, Scores
from samplegd.workflows.views import scores as tables
from samplegd.workflows.views.terms import TermEffects, axis_of, shown_terms, to_group_by

DEFAULT_SHARE = 0.2
MOST_GROUPS = 60  # levels of one term that the record keeps, those with the most exposure


def with_holdout(options: Options, wanted: bool) -> Options:
    """Fill in the default share, for a job that needs a holdout, or for --holdout-by."""
    if options.holdout is None and not options.holdout_filter and (wanted or options.holdout_by):
        return replace(options, holdout=DEFAULT_SHARE)
    return options


def with_scoring(cost: Cost, study: Study, seconds: float = 0.0) -> Cost:
    """Return the cost with one scoring of the holdout added. That reads every row group that may have its rows."""
    held = held_out_part(study.source)
    files = file_names(held.partitions).union(*(stage.files for stage in study.stages))
    return cost.plus(scoring.sweeps(held, study.source.rows), len(files), seconds)


def score(study: Study, models: Sequence[Model]) -> Sequence[Metrics | None]:
    """Return each model's metrics, or None for each if the job holds nothing out."""
    return _scores(study, models).metrics if study.encoding.rows.holds_out else [None] * len(models)


def scored(study: Study, result: Trained) -> Trained:
    """Return the result with its metrics on the holdout, the cost of those, and the views that a report draws."""
    began = time.perf_counter()
    judged = _judge(study, result.model)
    cost = with_scoring(result.cost, study, time.perf_counter() - began) if judged else result.cost
    return with_judgement(replace(result, cost=cost), study, judged)


def judgement_in(result: Trained) -> Record | None:
    """Return all that a result says of its holdout, for --state to keep."""
    return {"metrics": result.holdout, "view": result.views["holdout"]} if result.holdout and result.views else None


def _judge(study: Study, model: Model) -> Record | None:
    """Return one model's `metrics` on the holdout and the `view` of it that a report draws, or None without one."""
    if not study.encoding.rows.holds_out:
        return None
    shown = shown_terms(TermEffects(model, strict=False), views.spreads(study.layout))
    factors = list({axis.name: axis for axis in map(to_group_by, map(axis_of, shown))}.values())
    scores, columns = _scores(study, [model], factors), study.source.columns
    if not scores.rows:
        return {"metrics": scores.metrics[0], "view": {"all_alike": False}}
    by, bars = ({f.name: _largest(tables.groups(scores, f, columns, even)) for f in factors} for even in (False, True))
    bars = {name: own for name, own in bars.items() if own != by[name]}
    view = plain(tables.curves(scores)) | {"by": plain(by), "bars": plain(bars), "all_alike": scores.all_alike}
    return {"metrics": scores.metrics[0], "view": view}


def with_judgement(result: Trained, study: Study, judged: Record | None) -> Trained:
    """Return the result with a `judgement_in` it, and with the views of its data."""
    seen = views.overview(study) | ({"holdout": judged["view"]} if judged else {})
    return replace(result, holdout=judged["metrics"] if judged else None, views=seen)


def _largest(groups: list[tables.Group]) -> list[tables.Group]:
    kept = {id(group) for group in sorted(groups, key=lambda group: -group.totals.exposure)[:MOST_GROUPS]}
    return [group for group in groups if id(group) in kept]


def _scores(study: Study, models: Sequence[Model], groups: Sequence[Factor] = ()) -> Scores:
    rows = study.encoding.rows
    if not study.layout.moments.dropped[HELD_OUT]:
        option = "--holdout-filter" if rows.holdout_filter else "--holdout-by" if rows.split.holdout_by else "--holdout"
        unlabelled = study.layout.moments.dropped["no target"]
        why = f" {unlabelled:,} rows have no target, and so cannot be held out." if unlabelled else ""
        raise InputError(f"{option} holds out no rows of {study.source.location}.{why}")
    return scoring.score(held_out_part(study.source), [rows], study.runner, models, "holdout", groups)
