"""The pages that are about a model: those of `train` and of `evaluate`."""

import re
from dataclasses import replace

from samplegd.report import descent_charts, evaluation, fit_pages, model_charts, score_charts, summary, term_charts
from samplegd.report.findings import by_class
from samplegd.report.formulas import model_of, prediction_facts, terms_table
from samplegd.report.parts import Item, Page, Record, Section, Table
from samplegd.report.wording import closeness, counted, seconds, typeset

MOST_ROWS = 500  # of one column's groups


def train(fit: Record) -> Page:
    """The model first, then how it does on the holdout, and last how it was fitted."""
    views, scores = fit.get("views", {}), fit.get("holdout") or {}
    held, drawn = views.get("holdout", {}), views.get("model", {})
    unit = _unit(fit, summary.role_of(fit, "exposure"))
    every_term = drawn and len(drawn["terms"]) == drawn["of"]
    model: list[Item] = [
        term_charts.terms(drawn, fit["link"], bool(held.get("by"))),
        None if every_term else model_charts.coefficients(fit, views.get("spreads")),
        *(_coefficients(fit, label) for label in by_class(fit, fit["coefficients"])),
        terms_table(fit),
        Table((), [*summary.model_facts(fit), *summary.quality_facts(fit)], left=2),
    ]
    judged: list[Item] = [
        *score_charts.judgement(held, scores, unit),
        score_charts.actual_against_expected(held.get("by", {}), unit),
        summary.scores_table("holdout", fit),
        Table((), facts, left=2) if (facts := list(summary.holdout_facts(fit))) else None,
    ]
    fitting = [
        descent_charts.history(fit),
        model_charts.cross_validation(fit.get("cv"), views.get("spreads")),
        *fit_pages.data_items(fit, views),
        Table((), [*fit_pages.data_facts(fit), *summary.fit_facts(fit)], left=2),
    ]
    sections = [
        Section("The model", model),
        Section("On the holdout", judged),
        Section("How it was fitted", fitting, _fitting(fit)),
    ]
    tiles = [(typeset(fit["rows"]), "training rows"), *(_score_tiles(scores, "holdout ") or _training_tiles(fit))]
    return Page(_title(fit), _verdict(scores, "held-out row") if scores else _training_verdict(fit), tiles, sections)


def evaluate(record: Record) -> Page:
    unit, against = _unit(record, record["columns"]["exposure"]), record.get("against")
    tables = [evaluation.groups_table(name, groups, record["columns"]) for name, groups in record["by"].items()]
    cut = f"These are the first {MOST_ROWS} lines. result.json has them all."
    tables = [replace(t, rows=t.rows[:MOST_ROWS], caption=cut) if len(t.rows) > MOST_ROWS else t for t in tables]
    versus = evaluation.against_verdict(against) if against else ""
    double = score_charts.double_lift(against["double_lift"], unit, record["family"] != "gaussian") if against else None
    facts = [*fit_pages.data_facts({"left_out": {}} | record), *evaluation.facts(record), *prediction_facts(record)]
    sections = [
        Section("Against the other model", [double], f"{versus[:1].upper()}{versus[1:]}."),
        Section(
            "The predictions",
            [*score_charts.judgement(record, record, unit), summary.scores_table("", record, against)],
        ),
        Section("By column", [score_charts.actual_against_expected(record["by"], unit), *tables]),
        Section("Details", [Table((), facts, left=2)]),
    ]
    tiles = [(typeset(record["rows"]), "rows"), *_score_tiles(record, "")]
    return Page(_title(record), _verdict(record, "row"), tiles, sections)


def _title(fit: Record) -> str:
    return fit_pages.model_title(fit | {"target": model_of(fit)})


def _unit(fit: Record, exposure: str | None) -> str:
    """Return what the charts' rates are of."""
    if fit["family"] == "multinomial":
        return "share"
    if fit["positive"] is not None:
        return "share of positives"
    name = fit["target"] if len(fit["target"]) <= 20 else "outcome"
    return re.sub(r"\s", " ", name) + (" per unit of exposure" if exposure and fit["link"] == "log" else "")


def _verdict(scores: Record, noun: str) -> str:
    rows, totals = counted(scores["rows"], noun), ""
    if ratio := _ratio(scores):
        totals = f", and the actual total is {ratio:.1%} of the expected"
    if scores.get("explained") is None:
        return f"On {rows} the model's mean deviance is {typeset(scores['deviance'])}{totals}."
    if scores["explained"] < 0:
        return f"On {rows} the model's deviance is {-scores['explained']:.1%} above a constant's{totals}."
    return f"On {rows} the model explains {scores['explained']:.1%} of the deviance{totals}."


def _training_verdict(fit: Record) -> str:
    share, rows = summary.explained_in_training(fit), counted(fit["rows"], "training row")
    does = f"was fitted to {rows}" if share is None else f"explains {share:.1%} of the deviance of its {rows}"
    return f"The model {does}. No rows were held out to judge it on."


def _ratio(scores: Record) -> float | None:
    actual, expected = scores.get("actual"), scores.get("expected")
    usable = isinstance(actual, float) and isinstance(expected, float) and scores.get("gini", 0) is not None
    return actual / expected if usable and actual > 0 and expected > 0 else None  # type: ignore[operator]


def _score_tiles(scores: Record, of: str) -> list[tuple[str, str]]:
    tiles = [(f"{scores['explained']:.2%}", f"{of}deviance explained")] if scores.get("explained") is not None else []
    names = {"auc": "AUC", "gini": "Gini", "accuracy": "accuracy", "rmse": "RMSE"}
    tiles += [(typeset(scores[key], 4), of + name) for key, name in names.items() if scores.get(key) is not None][:1]
    return tiles + ([(f"{ratio:.3f}", f"{of}actual over expected")] if (ratio := _ratio(scores)) else [])


def _training_tiles(fit: Record) -> list[tuple[str, str]]:
    share = summary.explained_in_training(fit)
    tiles = [] if share is None else [(f"{share:.2%}", "deviance explained in training")]
    return tiles + ([(f"{ratio:.3f}", "actual over expected in training")] if (ratio := _ratio(fit)) else [])


def _coefficients(fit: Record, label: str | None) -> Table:
    table = summary.coefficients(fit, label, fold=False)
    return replace(table, headers=["coefficient" if label is None else f"class {label}", *table.headers[1:]])


def _fitting(fit: Record) -> str:
    on = f"a sample of {fit['sample_rows']:,}" if (fit["sample_rows"] or fit["rows"]) < fit["rows"] else "all of them"
    passes, near = (
        counted(typeset(fit["passes"], 3), "pass", "passes"),
        closeness(fit["distance"], "fraction" in fit["inputs"]),
    )
    limit = ", at most: that is a 99% limit" * (fit.get("distance_kind") == "estimated")
    took = f"took {passes} and {seconds(fit['seconds'])}"
    return f"The fit to {counted(fit['rows'], 'row')} descended on {on}, {took}, and ended {near}{limit}."
