"""Score a model on labelled rows, alone or against another model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from samplegd.data.opening import open_source
from samplegd.data.schema import find
from samplegd.data.source import Source
from samplegd.design.coder import rows_with
from samplegd.design.factors import Factor, Grouping, Value
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError, listed, nearest
from samplegd.formula.syntax import columns_in
from samplegd.model import Model
from samplegd.options import ColumnOptions, Options, SplitOptions
from samplegd.result import Inline, Omissible, Result
from samplegd.scan.metrics import AMOUNTS
from samplegd.workflows.scoring import NEW_CLASS, Metrics, Scores, score
from samplegd.workflows.views import scores as views
from samplegd.workflows.views.scores import Curves, Group, RankedBand, Totals


@dataclass(frozen=True)
class Against:
    """The other model's metrics, and the first's mean deviance less its own. Below 0, the first is the better."""

    metrics: Inline[Metrics]
    difference: float
    std_error: float
    double_lift: list[RankedBand] | None


@dataclass(frozen=True)
class Evaluated(Result):
    """The result of `evaluate`. See docs/scoring.md."""

    target: str
    formula: str | None
    family: str
    link: str
    positive: str | None
    columns: Mapping[str, str | None]  # that served as the weight, the offset and the exposure
    totals: Inline[Totals]
    metrics: Inline[Metrics]
    dropped: Mapping[str, int]
    unseen_levels: Mapping[str, int]
    empty_cells: Mapping[str, int]
    beyond_range: Mapping[str, int]
    by: Mapping[str, list[Group]]
    curves: Inline[Curves]
    against: Omissible[Against]
    inputs: Mapping[str, Any]
    files_read: int
    seconds: float


def evaluate(
    model: Model, data: Any, options: Options, runner: Runner, by: Sequence[str] = (), against: Model | None = None
) -> Evaluated:
    """Score in one pass. `options` has the filters and the weight, which is by default the one that was fitted with."""
    began, models = time.perf_counter(), [model, against] if against else [model]
    if against and (reason := why_not_comparable(model, against)):
        raise InputError(f"--against: the other model {reason}.")
    source, weight = open_source(data, options, runner), options.weight or model.fit.get("weight")
    _check_columns(source, model, weight, given=bool(options.weight))
    factors = [_factor(source, model, name) for name in dict.fromkeys(by)]
    scores = score(
        source, [_rule(each, source, weight) for each in models], runner, models, "evaluate", factors, bool(against)
    )
    if not scores.rows:
        reasons = source.skipped.reasons(scores.tally.dropped)
        raise InputError(f"No row of {source.location} can be scored: {reasons}.")
    dropped = source.skipped.added_to(scores.tally.dropped)
    novelties = {kind: rows_with(kind, scores.tally.novelties) for kind in ("unseen", "empty", "beyond")}
    return Evaluated(
        target=model.target,
        formula=model.fit.get("formula"),
        family=model.family.name,
        link=model.family.link,
        positive=model.classes[-1] if model.classes and model.family.outputs == 1 else None,
        columns={"weight": weight, "offset": model.predictor.offset, "exposure": model.predictor.exposure},
        totals=Totals.of(scores.tally.found["model 0"]["sums"][AMOUNTS:], views.classes_of(model)),
        metrics=scores.metrics[0],
        dropped={reason: count for reason, count in dropped.items() if reason != NEW_CLASS},
        unseen_levels=novelties["unseen"],
        empty_cells=novelties["empty"],
        beyond_range=novelties["beyond"],
        by={factor.name: views.groups(scores, factor, source.columns) for factor in factors},
        curves=views.curves(scores),
        against=_against(scores) if against else None,
        inputs={"data": source.location, "files": source.files, **source.skipped.facts},
        files_read=source.files,
        seconds=time.perf_counter() - began,
    )


def why_not_comparable(model: Model, other: Model) -> str | None:
    """Return what the `other` model does that makes its deviance another thing. The links may differ."""
    if other.target != model.target:
        return f"predicts {other.target!r}, and not {model.target!r}"
    if (other.family.name, other.family.shape) != (model.family.name, model.family.shape):
        return f"has another deviance, since its family is {other.family.name}" + (
            f" with the parameter {other.family.shape:g}" if other.family.name == model.family.name else ""
        )
    if set(other.classes) != set(model.classes):
        return f"has the classes {listed(other.classes)}" if other.classes else "predicts shares, and not classes"
    return None


def _against(scores: Scores) -> Against:
    other = {name: value for name, value in scores.metrics[1].items() if not name.startswith("constant_")}
    return Against(other, scores.difference.mean, scores.difference.std_error, views.double_lift(scores))


def _rule(model: Model, source: Source, weight: str | None) -> Rows:
    """Return the rule that keeps the rows that the model could have been trained on."""
    predictor = model.predictor
    columns = ColumnOptions(
        model.target, missing=predictor.missing, weight=weight, offset=predictor.offset, exposure=predictor.exposure
    )
    positive = model.classes[-1] if model.classes and model.classes[-1] not in ("1", "true") else None
    return Rows(columns, SplitOptions(), positive, source.filter, None, model.response, predictor.effect_inputs)


def _check_columns(source: Source, model: Model, weight: str | None, given: bool) -> None:
    needs = dict.fromkeys(columns_in(model.response or ("column", model.target)), "target")
    for name, role in (needs | ({weight: "weight"} if weight and not given else {})).items():
        if name not in source.columns:
            other = " Name another with --weight." * (role == "weight")
            hint = nearest(name, source.columns) + other
            raise InputError(f"The model's {role} needs column {name!r}, which {source.location} lacks. {hint}")
        find(source.columns, name, role)
    if weight and (column := find(source.columns, weight, "--weight")).kind not in ("number", "boolean"):
        raise InputError(f"--weight: column {weight!r} is {column.type}, which cannot serve as that.")


def _factor(source: Source, model: Model, name: str) -> Factor:
    """Return how to group by a column: by its levels, or in bands if it is a number or a time and no category."""
    column = find(source.columns, name, "--by")
    if column.kind == "other":
        raise InputError(f"--by: column {name!r} is {column.type}, which has no levels.")
    labels = {each.expression for each in model.predictor.design.groupings.values()}
    labels |= {("label", each) for each in model.predictor.effect_inputs}
    if column.categorical or ("label", name) in labels or column.kind not in ("number", "time"):
        return Grouping(name, ("label", name))
    return Value(name, ("date", name, None) if column.kind == "time" else ("column", name))
