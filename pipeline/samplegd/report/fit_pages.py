"""The pages of the jobs that weigh ways to fit a model. The function of a job's name returns its page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from samplegd.report import data_charts, descent_charts, findings, model_charts
from samplegd.report.findings import LEAST_P, by_class
from samplegd.report.parts import Fact, Item, Page, Record, Section, Table
from samplegd.report.wording import TYPESET_METRICS, counted, distance, seconds, typeset, unused_rows

RUNS = {
    "sample": "is the default fit: descent on the picked rows, corrected against the full data",
    "sample alone": "leaves out the correction",
    "sample projected": "fits the kept components only",
    "uniform sample": "is the default fit, with as many rows drawn at random",
    "one-pass solve": "solves the normal equations from one pass, with no sample",
}


def compare(record: Record) -> Page:
    runs, views = record["runs"], record.get("views", {})
    sample, full = runs[0], findings.fastest_full_run(record)
    tiles = [
        (seconds(sample["seconds"]), f"against {seconds(full['seconds'])} for {full['name']}"),
        (f"{sample['passes']:.1f} passes", f"against {full['passes']:.1f} for {full['name']}"),
        (typeset(sample["sample_rows"]), f"rows in the sample, of {record['rows']:,}"),
        _distance_tile(sample),
    ]
    slices = (
        "Each panel is a slice through the full-data optimum along two coefficients, and the paths are projected on "
        "it. The loss and its slope are exact at the optimum; away from it they are estimated from a subset of rows."
    )
    descent = [descent_charts.race(views["race"])] if views.get("race") else []
    descent += descent_charts.landscape(views["landscape"], slices) if views.get("landscape") else []
    costs = Section("The runs", [_runs_table(runs), descent_charts.costs(runs)], findings.same_solver(record))
    sections = [costs, Section("The descent", descent), *_fit_sections(sample, views)]
    return Page(model_title(sample), findings.compare_verdict(record), tiles, sections)


def tune(record: Record) -> Page:
    candidates, winner = record["candidates"], record["winner"]
    best, failed = candidates[record["best"]], [each for each in candidates if each.get("error")]
    deviance = typeset(best["holdout"]["deviance"])
    verdict = (
        f"The best of {counted(len(candidates), 'candidate')} has a holdout deviance of {deviance}, "
        f"with {_settings(best['options'])}."
    )
    tiles = [(typeset(len(candidates)), "candidates" + f", of which {len(failed):,} failed" * bool(failed))]
    tiles += _score_tile(best)
    tiles += [(typeset(record["passes"], 3), "passes in all"), (seconds(record["seconds"]), "in all")]
    errors = [[_settings(each["options"]), each["error"]] for each in failed]
    search: list[Item] = [
        model_charts.accuracy_against_cost(candidates, record["best"]),
        _candidates_table(findings.ranked_candidates(record)),
        Table(["failed candidate", "why"], errors, left=2) if failed else None,
    ]
    sections = _fit_sections(winner, winner.get("views", {}), descent_charts.history(winner))
    return Page(model_title(winner), verdict, tiles, [Section("The search", search), *sections])


def _fit_sections(fit: Record, views: Record, history: Item = None) -> list[Section]:
    """Return the sections on one fit. `views` holds what its charts need to know of the data."""
    model: list[Item] = [
        model_charts.coefficients(fit, views.get("spreads")),
        model_charts.fitted(views.get("fit"), fit["target"]),
        model_charts.cross_validation(fit.get("cv"), views.get("spreads")),
    ]
    return [
        Section("The model", [*model, _coefficients_table(fit)]),
        Section("The descent", [history]),
        Section("The data", data_items(fit, views)),
        Section("Details", [Table((), [*data_facts(fit), *_fit_facts(fit)], left=2)]),
    ]


def data_items(fit: Record, views: Record) -> list[Item]:
    return [
        data_charts.variance(fit.get("pca")),
        data_charts.correlations(views.get("correlation")),
        data_charts.sample_over_data(views.get("sample")),
    ]


def model_title(fit: Record) -> str:
    positive = "" if fit["positive"] is None else f", positive class {fit['positive']}"
    return f"{fit['target']}: {fit['family'].replace('_', ' ')} model with the {fit['link']} link{positive}"


def _settings(options: Record) -> str:
    given = {name.replace("_", "-"): value for name, value in options.items() if value is not None}
    return ", ".join(f"{name} {typeset(value, 3)}" for name, value in given.items()) or "defaults"


def _distance_tile(fit: Record) -> tuple[str, str]:
    limit = fit.get("distance_kind") == "estimated" and "own_distance" not in fit  # compare measures every run's
    return distance(fit["distance"]), "standard errors from the optimum" + ", at most (99%)" * limit


def _score_tile(fit: Record) -> list[tuple[str, str]]:
    """Return a tile with the most telling metric on the holdout, or none without a holdout."""
    scores = fit.get("holdout") or {}
    if scores.get("auc") is None and scores.get("explained") is not None:
        return [(f"{scores['explained']:.2%}", "holdout deviance explained")]
    keys = [key for key in ("auc", "accuracy", "deviance") if scores.get(key) is not None]
    return [(typeset(scores[key], 4), f"holdout {TYPESET_METRICS[key]}") for key in keys[:1]]


def _runs_table(runs: Sequence[Record]) -> Table:
    meanings = "; ".join(f"“{run['name']}” {RUNS[run['name']]}" for run in runs if run["name"] in RUNS)
    held = (
        f"Scores are on the same {counted(runs[0]['holdout']['rows'], 'held-out row')}. " if runs[0]["holdout"] else ""
    )
    caption = (
        f"{meanings}. {held}Distance is from the full-data optimum in standard errors, and bounds the gap in every "
        "coefficient and prediction. Each run is charged for its survey and for every pass that it needs."
    )
    named = [run | {"name": run["name"] + " (not converged)" * (run["status"] != "converged")} for run in runs]
    return replace(findings.runs_table(named, TYPESET_METRICS, distance), caption=caption, marked=(0, 1))


def _candidates_table(ranked: Sequence[Record]) -> Table:
    rows = [
        [
            *(_settings(each["options"]), each["sample_rows"], each["columns"], each["epochs"]),
            f"{each['seconds']:.3f}",
            *(typeset(value, 6) for value in findings.holdout_metrics(each, TYPESET_METRICS).values()),
        ]
        for each in ranked
    ]
    metrics = findings.holdout_metrics(ranked[0], TYPESET_METRICS)
    caption = "Best first. Scores are on the holdout that chose the winner, so they flatter it."
    return Table(["candidate", "rows", "columns", "epochs", "seconds", *metrics], rows, caption, marked=(0,))


def _coefficients_table(fit: Record) -> Table:
    rows = []
    for label in by_class(fit, fit["coefficients"]):
        columns = findings.coefficient_columns(fit, label)
        columns = {key: own for key, own in columns.items() if key not in ("lower", "upper")}
        if not fit.get("std_errors"):
            columns.pop("error", None)
        if "p" in columns:
            columns["p"] = [f"< {LEAST_P}" if p is not None and p < LEAST_P else typeset(p, 3) for p in columns["p"]]
        rows += [row if label is None else (label, *row) for row in zip(*columns.values(), strict=True)]
    titles = {"name": "feature", "error": "standard error", "uncorrected": "before the correction"}
    lead = ["class"] if isinstance(fit["intercept"], dict) else []
    note = "" if fit.get("std_errors") else " A penalised, projected or uncorrected fit has no standard errors."
    headers = [*lead, *(titles.get(key, key) for key in columns)]
    return Table(headers, rows, f"In the features' own units.{note}", left=len(lead) + 1)


def data_facts(record: Record) -> Iterator[Fact]:
    yield "Rows used", typeset(record["rows"])
    if (share := record.get("inputs", {}).get("fraction")) is not None:
        yield "Fraction", f"only {share:.1%} of the data was read; every figure is of those rows"
    if unused := unused_rows(record):
        yield "Rows not used", "; ".join(unused)
    if record["left_out"]:
        yield "Columns left out", "; ".join(f"{name} ({why})" for name, why in record["left_out"].items())


def _fit_facts(fit: Record) -> Iterator[Fact]:
    yield "Descent", f"{fit['solver']}, {counted(fit['epochs'], 'epoch')}"
    yield "Converged", typeset(fit["converged"])
    if correction := fit.get("correction"):
        yield "Correction", f"moved the fit by {distance(correction['moved'])} standard errors"
    if fit["alpha"]:
        yield "Penalty", f"alpha {typeset(fit['alpha'])}, L1 ratio {typeset(fit['l1_ratio'])}"
    for key, title in (("references", "Reference levels"), ("aliased", "Aliased"), ("separated", "Separated")):
        if fit[key]:
            yield title, ", ".join(fit[key])
    statistics = {"deviance": "Deviance", "null_deviance": "Null deviance", "dispersion": "Dispersion", "aic": "AIC"}
    yield from ((title, typeset(fit[key], 7)) for key, title in statistics.items() if fit[key] is not None)
    if held := fit.get("holdout"):
        scores = [f"{name} {typeset(value)}" for name, value in findings.holdout_metrics(fit, TYPESET_METRICS).items()]
        yield "Holdout", f"{counted(held['rows'], 'row')}: {', '.join(scores)}"
