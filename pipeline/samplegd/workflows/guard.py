"""Refuse a new model that is worse than the published one, or that its holdout cannot vouch for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from samplegd.data.filters import parse_filters
from samplegd.data.listing import Listing, list_files
from samplegd.data.opening import open_source
from samplegd.data.schema import find
from samplegd.data.source import Source
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError, NotPublished
from samplegd.model import Model
from samplegd.options import ColumnOptions, Options, SplitOptions
from samplegd.state.footers import open_with_state
from samplegd.workflows.evaluate import why_not_comparable
from samplegd.workflows.holdout import with_holdout
from samplegd.workflows.results import Trained
from samplegd.workflows.scoring import Scores, score, sweeps
from samplegd.workflows.settings import holds_out

FLAG = "--max-loss-increase"
REPLACE = f"Run once without {FLAG} to replace it."
ROUNDING = 1e-12
CLEARLY_WORSE, MOST_GAIN_LOST = 2.0, 0.1  # standard errors of the paired difference, and a share
CLEAR_FALL, LEAST_KEPT = 3.0, 0.5  # standard errors, and a share, of the deviance explained on two holdouts


@dataclass(frozen=True)
class Published:
    """The model to compare with, which has not seen its holdout, and its metrics there if they are known."""

    model: Model
    holdout: Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """The mean deviances of the new model, the published one and a constant, on the `rows` that both held out."""

    rows: int
    loss: float
    published_loss: float
    increase: float  # as a share
    std_error: float  # of the difference of the two losses
    constant_loss: float

    @property
    def gain_lost(self) -> float:
        """The share of the published model's gain over the constant that the new one has lost."""
        gain = self.constant_loss - self.published_loss
        return (self.loss - self.published_loss) / gain if gain > 0 else math.inf


def check_before(options: Options, published: Published | None) -> None:
    """Refuse, before any work, a run that the guard could not judge."""
    if not holds_out(options):
        raise InputError(f"{FLAG} needs rows to score on: give --holdout, --holdout-by or --holdout-filter.")
    if published and published.model.target != options.target:
        raise InputError(f"{FLAG}: the published model predicts {published.model.target!r}. {REPLACE}")
    if published and not holds_out(Options(**published.model.fit["trained_on"])):
        raise InputError(f"{FLAG}: the published model was trained without a holdout. {REPLACE}")


def guard(
    data: Any, options: Options, runner: Runner, result: Trained, published: Published | None, limit: float
) -> tuple[Comparison | None, Trained]:
    """Raise `NotPublished`, or return what was compared, and the result with the cost of that added."""
    model, held = result.model, result.holdout or {}
    if (result.views or {})["holdout"]["all_alike"]:
        raise _all_alike(model, int(held["rows"]))
    if published is None:
        return None, result
    old = published.model
    if reason := why_not_comparable(model, old):
        raise InputError(f"{FLAG}: the published model {reason}. {REPLACE}")
    if old.fit["trained_on"] == model.fit["trained_on"] and _same_function(old, model):
        loss, constant = held["deviance"], held.get("constant_deviance", math.nan)
        found = Comparison(int(held["rows"]), loss, loss, 0.0, 0.0, constant)
    else:
        scores, source = _score_both(data, with_holdout(options, wanted=False), runner, [model, old])
        if scores.all_alike:
            raise _all_alike(model, scores.rows)
        (new, before), rows = scores.metrics, int(scores.metrics[0]["rows"])
        losses = new["deviance"], before["deviance"]
        found = Comparison(rows, *losses, _increase(*losses), scores.difference.std_error, new["constant_deviance"])
        result = replace(result, cost=result.cost.plus(sweeps(source, result.data.swept_rows), source.files))
    if objection := ". ".join(_objections(found, limit, held, published.holdout)):
        where = f" The holdout is {options.holdout_filter!r}." if options.holdout_filter else ""
        raise NotPublished(
            f"The new model's deviance on {found.rows:,} held-out rows is {found.loss:.6g}, the published model's is "
            f"{found.published_loss:.6g}, and a constant's is {found.constant_loss:.6g}. {objection}, so the "
            f"published model stays.{where}"
        )
    return found, result


def _objections(found: Comparison, limit: float, now: Mapping[str, Any], then: Mapping[str, Any]) -> Iterator[str]:
    """Yield the reasons to refuse. `now` and `then` are each model's metrics on its own holdout."""
    # Bad rows in the holdout harm both models alike, so no comparison of the two can show them.
    if then.get("explained") and then.get("explained_std_error") is not None and now.get("explained") is not None:
        error = math.hypot(now["explained_std_error"], then["explained_std_error"])
        if now["explained"] < min(LEAST_KEPT * then["explained"], then["explained"] - CLEAR_FALL * error):
            yield (
                f"The new model explains {now['explained']:.1%} of its holdout's deviance, where the published one "
                f"explained {then['explained']:.1%} of its own. Some labels or features may be wrong"
            )
    if not found.increase <= limit + ROUNDING:
        yield f"That is an increase of {found.increase:.3g}, above {FLAG} {limit:g}"
    worse = found.loss - found.published_loss
    if (
        worse > max(CLEARLY_WORSE * found.std_error, ROUNDING * found.constant_loss)
        and found.gain_lost >= MOST_GAIN_LOST
    ):
        lost = f", and has lost {found.gain_lost:.0%} of the published one's gain" * math.isfinite(found.gain_lost)
        yield f"The new model is worse by {worse:.3g} with a standard error of {found.std_error:.2g}{lost}"


def _all_alike(model: Model, rows: int) -> NotPublished:
    return NotPublished(
        f"All {rows:,} held-out rows have the same {model.target!r}, so they cannot tell a good model from a bad one. "
        "Their labels may be lost. Nothing is published."
    )


def _same_function(first: Model, second: Model) -> bool:
    return replace(first, fit={}, covariance=None).to_json() == replace(second, fit={}, covariance=None).to_json()


def _score_both(data: Any, options: Options, runner: Runner, models: list[Model]) -> tuple[Scores, Source]:
    """Return the two models' scores on the rows that both held out, and the source that this read.

    A holdout filter becomes a plain one, which skips the files and row groups that it rules out.
    """
    earlier = Options(**models[1].fit["trained_on"])
    filters = tuple(each.holdout_filter for each in (options, earlier) if each.holdout_filter)
    own, other = (replace(each, holdout_filter=None, refit=False) for each in (options, earlier))
    first = models[0]
    try:
        source = _filtered(data, replace(own, filter=options.filter + filters), runner)
        if other.holdout_by:
            find(source.columns, other.holdout_by, "--holdout-by")
        both = [
            Rows(
                own.part(ColumnOptions),
                own.part(SplitOptions),
                own.positive,
                source.filter,
                None,
                first.response,
                first.predictor.effect_inputs,
            ),
            Rows(ColumnOptions(), other.part(SplitOptions)),
        ]
        scores = score(source, both, runner, models, "guard", paired=True)
    except InputError as error:
        if "leaves no rows" in str(error):  # the filters have ruled out every file
            raise _no_overlap(options, earlier) from None
        raise InputError(f"{FLAG} cannot score the published model. {error} {REPLACE}") from None
    if not scores.rows:
        raise _no_overlap(options, earlier)
    return scores, source


def _filtered(data: Any, options: Options, runner: Runner) -> Source:
    if isinstance(data, Source):  # a frame, which is open already
        return replace(data, filter=parse_filters(options, data.columns, {})[0], holdout_filter=None)
    if options.state is None:
        return open_source(data, options, runner)
    listing = data if isinstance(data, Listing) else list_files(data, options.storage_options, options.snapshot)
    return open_with_state(listing, options, runner, options.state, options.target, update=False)[1]


def _no_overlap(options: Options, earlier: Options) -> InputError:
    new, old = (
        f"the rows where {each.holdout_filter!r}"
        if each.holdout_filter
        else f"a random {each.holdout or 0:.3g} of them"
        for each in (options, earlier)
    )
    within = f" Only the rows where {' and '.join(map(repr, options.filter))} are used." * bool(options.filter)
    return InputError(
        f"{FLAG}: no row is in the holdouts of both the new and the published model. The new one holds out {new}, and "
        f"the published one held out {old}.{within} A holdout with no upper end, such as 'day > latest - 2', always "
        f"overlaps the next run's. {REPLACE}"
    )


def _increase(new: float, old: float) -> float:
    """Return the deviance's relative rise. A model that gives some row an invalid mean is worse than any other."""
    if not math.isfinite(old) and math.isfinite(new):
        return -1.0
    return 0.0 if new == old else new / old - 1 if old else math.inf
