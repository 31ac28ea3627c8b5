"""Train, and refuse a model that is worse than the published one on rows that neither has seen."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samplegd.data.opening import open_source
from samplegd.data.schema import find
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError, NotPublished, listed
from samplegd.model import Model
from samplegd.options import ColumnOptions, Options, SplitOptions
from samplegd.result import Inline, Result, Unrecorded
from samplegd.workflows.holdout import Metrics, metrics_on, with_holdout
from samplegd.workflows.results import Trained
from samplegd.workflows.train import train

FLAG = "--max-loss-increase"
REPLACE = f"Run once without {FLAG} to replace it."
ROUNDING = 1e-12


@dataclass(frozen=True)
class Comparison:
    """The mean deviances of the new and the published model, on the `rows` that both held out."""

    rows: int
    loss: float
    published_loss: float
    increase: float  # as a share


@dataclass(frozen=True)
class Guarded(Result):
    """The result of `train` with the guard. A first model has nothing to be compared with."""

    model: Unrecorded[Model]
    trained: Inline[Trained]
    guard: Comparison | None


def train_unless_worse(data: Any, options: Options, runner: Runner, published: Model | None, limit: float) -> Guarded:
    """Train, and raise `NotPublished` if the mean deviance on the holdout rises by more than the share `limit`."""
    options = with_holdout(options, wanted=False)
    if not (options.holdout or options.holdout_filter):
        raise InputError(f"{FLAG} needs rows to score on: give --holdout, --holdout-by or --holdout-filter.")
    earlier = _holdout_of(published, options) if published else None
    result = train(data, options, runner)
    model, new, old = result.model, result.holdout, result.holdout
    if published is None or earlier is None or new is None or old is None:
        return Guarded(model, result, None)
    _check_alike(published, model)
    same_function = len({replace(each, fit={}, covariance=None).to_json() for each in (published, model)}) == 1
    if not (same_function and published.fit["trained_on"] == model.fit["trained_on"]):
        (new, old), files = _score_both(data, options, earlier, runner, [model, published])
        share = new["rows"] / (result.data.rows + sum(result.data.dropped.values()))
        result = replace(result, cost=result.cost.plus(share, files))
    increase = _increase(new["deviance"], old["deviance"])
    if not increase <= limit + ROUNDING:
        raise NotPublished(
            f"The new model's deviance on {new['rows']:,} held-out rows is {new['deviance']:.6g}, and the published "
            f"model's is {old['deviance']:.6g}. That is an increase of {increase:.3g}, above {FLAG} {limit:g}, so the "
            "published model stays."
        )
    return Guarded(model, result, Comparison(int(new["rows"]), new["deviance"], old["deviance"], increase))


def _holdout_of(published: Model, options: Options) -> Options:
    """Return the options that settled the published model's holdout."""
    if published.target != options.target:
        raise InputError(f"{FLAG}: the published model predicts {published.target!r}. {REPLACE}")
    earlier = Options(**published.fit["trained_on"])
    if not (earlier.holdout or earlier.holdout_filter):
        raise InputError(f"{FLAG}: the published model was trained without a holdout. {REPLACE}")
    return earlier


def _check_alike(published: Model, new: Model) -> None:
    """Refuse models whose deviances cannot be compared. The links may differ, since the deviance is of the mean."""
    old, family = published.family, new.family
    if (old.name, old.shape) != (family.name, family.shape):
        raise InputError(f"{FLAG}: the published model's family, {old.name}, has another deviance. {REPLACE}")
    if set(published.classes) != set(new.classes):
        raise InputError(f"{FLAG}: the published model has the classes {listed(published.classes)}. {REPLACE}")


def _score_both(
    data: Any, options: Options, earlier: Options, runner: Runner, models: list[Model]
) -> tuple[list[Metrics], int]:
    """Return the models' metrics on the rows that both held out, and the number of files that this read.

    A holdout filter becomes a plain one, which skips the files that it rules out.
    """
    filters = tuple(each.holdout_filter for each in (options, earlier) if each.holdout_filter)
    own, other = (replace(each, holdout_filter=None) for each in (options, earlier))
    try:
        source = open_source(data, replace(own, filter=options.filter + filters), runner)
        if other.holdout_by:
            find(source.columns, other.holdout_by, "--holdout-by")
        both = [
            Rows(each.part(ColumnOptions), each.part(SplitOptions), each.positive, test, response=response)
            for each, test, response in ((own, source.filter, models[0].response), (other, None, None))
        ]
        scores = metrics_on(source, both, runner, models)
    except InputError as error:
        raise InputError(f"{FLAG} cannot score the published model. {error} {REPLACE}") from None
    if not scores[0]["rows"]:
        raise InputError(f"{FLAG}: no row is in the holdouts of both the new and the published model. {REPLACE}")
    return scores, source.files


def _increase(new: float, old: float) -> float:
    """Return the deviance's relative rise. A model that gives some row an invalid mean is worse than any other."""
    if not np.isfinite(old) and np.isfinite(new):
        return -1.0
    return 0.0 if new == old else new / old - 1 if old else np.inf
