"""The pages of the jobs that fit a model."""

from collections.abc import Iterator, Sequence
from typing import Any

from samplegd.report import data_charts, descent_charts, model_charts, words
from samplegd.report.parts import Item, Page, Section, Table
from samplegd.report.words import SCORES, Record, amount, by_class, number, seconds

RUNS = {
    "sample": "is the default fit: descent on the picked rows, corrected against the full data",
    "sample alone": "leaves out the correction",
    "sample projected": "fits the kept components only",
    "uniform sample": "is as many rows drawn at random, with no correction",
}


def train(fit: Record) -> Page:
    on = f"a sample of {fit['sample_rows']:,}" if (fit["sample_rows"] or fit["rows"]) < fit["rows"] else "all of them"
    verdict = (
        f"The fit to {amount(fit['rows'], 'row')} descended on {on}, took {amount(fit['passes'], 'pass', 'passes')} "
        f"and {seconds(fit['seconds'])}, and ended {words.closeness(fit['distance'])}."
    )
    tiles = [(number(fit["rows"]), "training rows"), _distance_tile(fit), (seconds(fit["seconds"]), "to fit")]
    return Page(words.model_title(fit), verdict, [*tiles, *_score_tile(fit)], _fit_sections(fit))


def compare(record: Record) -> Page:
    runs, views = record["runs"], record.get("views", {})
    sample, full = runs[:2]
    tiles = [
        (seconds(sample["seconds"]), f"against {seconds(full['seconds'])} on the full data"),
        (f"{sample['passes']:.1f} passes", f"against {full['passes']:.1f} on the full data"),
        (number(sample["sample_rows"]), f"rows in the sample, of {record['rows']:,}"),
        _distance_tile(sample),
    ]
    slices = (
        "Each panel is a slice through the full-data optimum along two coefficients, and the paths are projected on "
        "it. The loss and its slope are exact at the optimum; away from it they are estimated from a subset of rows."
    )
    descent = [descent_charts.race(views["race"])] if views.get("race") else []
    descent += descent_charts.landscape(views["landscape"], slices) if views.get("landscape") else []
    sections = [
        Section("The runs", [_runs_table(runs), descent_charts.costs(runs)], words.quickest_rival(record)),
        Section("The descent", descent),
        _model_section(sample, views),
        _data_section(sample, views),
        Section("Details", [_details(sample)]),
    ]
    return Page(words.model_title(sample), words.compare_verdict(record), tiles, sections)


def tune(record: Record) -> Page:
    candidates, winner = record["candidates"], record["winner"]
    best, failed = candidates[record["best"]], [each for each in candidates if each.get("error")]
    deviance = number(best["holdout"]["deviance"])
    verdict = (
        f"The best of {amount(len(candidates), 'candidate')} has a holdout deviance of {deviance}, "
        f"with {words.settings(best['options'])}."
    )
    tiles = [(number(len(candidates)), "candidates" + f", of which {len(failed):,} failed" * bool(failed))]
    tiles += _score_tile(best)
    if "passes" in record:
        tiles += [(number(record["passes"], 3), "passes in all"), (seconds(record["seconds"]), "in all")]
    errors = [[words.settings(each["options"]), each["error"]] for each in failed]
    search: list[Item] = [
        model_charts.accuracy_against_cost(candidates, record["best"]),
        _candidates_table([each for each in candidates if each.get("holdout")], best),
        Table(["failed candidate", "why"], errors, left=2) if failed else None,
    ]
    return Page(words.model_title(winner), verdict, tiles, [Section("The search", search), *_fit_sections(winner)])


def _fit_sections(fit: Record) -> list[Section]:
    views = fit.get("views", {})
    return [
        _model_section(fit, views),
        Section("The descent", [descent_charts.history(fit)]),
        _data_section(fit, views),
        Section("Details", [_details(fit)]),
    ]


def _model_section(fit: Record, views: Record) -> Section:
    charts = [
        model_charts.coefficients(fit, views.get("spreads")),
        model_charts.fitted(views.get("fit"), fit["target"]),
        model_charts.cross_validation(fit.get("cv"), views.get("spreads")),
    ]
    return Section("The model", [*charts, _coefficients_table(fit)])


def _data_section(fit: Record, views: Record) -> Section:
    charts = [
        data_charts.variance(fit.get("pca")),
        data_charts.correlations(views.get("correlation")),
        data_charts.sample_over_data(views.get("sample")),
    ]
    return Section("The data", charts)


def _distance_tile(fit: Record) -> tuple[str, str]:
    return words.distance(fit["distance"]), "standard errors from the optimum"


def _score_tile(fit: Record) -> list[tuple[str, str]]:
    scores = fit.get("holdout") or {}
    keys = [key for key in ("auc", "r2", "accuracy", "deviance") if scores.get(key) is not None]
    return [(number(scores[key], 4), f"holdout {SCORES[key]}") for key in keys[:1]]


def _scores(runs: Sequence[Record]) -> list[str]:
    return [key for key in SCORES if key in (runs[0]["holdout"] or {})]


def _runs_table(runs: Sequence[Record]) -> Table:
    scores = _scores(runs)
    rows = [
        [
            run["name"] + " (not converged)" * (not run["converged"]),
            *(run["sample_rows"] or run["rows"], run["columns"], run["epochs"]),
            *(f"{run['passes']:.1f}", f"{run['seconds']:.2f}"),
            *(run["holdout"][key] for key in scores),
            words.distance(run["distance"]),
        ]
        for run in runs
    ]
    meanings = "; ".join(f"“{run['name']}” {RUNS[run['name']]}" for run in runs if run["name"] in RUNS)
    held = f"Scores are on the same {amount(runs[0]['holdout']['rows'], 'held-out row')}. " if scores else ""
    caption = (
        f"{meanings}. {held}Distance is from the full-data optimum in standard errors, and bounds the gap in every "
        "coefficient and prediction. Each run is charged for its survey and for every pass that it needs."
    )
    headers = ["run", "rows", "columns", "epochs", "passes", "seconds", *(SCORES[key] for key in scores), "distance"]
    return Table(headers, rows, caption, marked=(0, 1))


def _candidates_table(scored: Sequence[Record], best: Record) -> Table:
    scores, sizes = _scores(scored), ("sample_rows", "columns", "epochs")
    ranked = sorted(
        scored, key=lambda c: (c is not best, c["holdout"]["deviance"] is None, c["holdout"]["deviance"] or 0)
    )
    rows = [
        [
            words.settings(each["options"]),
            *(each[key] for key in sizes),
            f"{each['seconds']:.3f}",
            *(number(each["holdout"][key], 6) for key in scores),
        ]
        for each in ranked
    ]
    headers = ["candidate", "rows", "columns", "epochs", "seconds", *(SCORES[key] for key in scores)]
    return Table(
        headers, rows, "Best first. Scores are on the holdout that chose the winner, so they flatter it.", (0,)
    )


def _coefficients_table(fit: Record) -> Table:
    columns = {"estimate": (fit["intercept"], fit["coefficients"])}
    if fit.get("std_errors"):
        columns["standard error"] = fit["intercept_std_error"], fit["std_errors"]
    for key, title in (("z", "statistic"), ("p", "p")):
        if test := (fit.get("tests") or {}).get(key):
            columns[title] = test["intercept"], test["coefficients"]
    if fit.get("correction") and fit["sample"]["matched"] != "all":
        columns["before the correction"] = fit["sample"]["intercept"], fit["sample"]["coefficients"]
    rows: list[list[Any]] = []
    for k, own in by_class(fit, fit["coefficients"]).items():
        values = [[by_class(fit, first)[k], *by_class(fit, rest)[k].values()] for first, rest in columns.values()]
        if "p" in columns:
            place = list(columns).index("p")
            values[place] = ["< 2e-16" if p is not None and p < 2e-16 else number(p, 3) for p in values[place]]
        rows += [[*[k] * (k is not None), *row] for row in zip(["(intercept)", *own], *values, strict=True)]
    lead = ["class", "feature"] if isinstance(fit["intercept"], dict) else ["feature"]
    note = "" if fit.get("std_errors") else " A penalised, projected or uncorrected fit has no standard errors."
    return Table([*lead, *columns], rows, f"In the features' own units.{note}", left=len(lead))


def _details(fit: Record) -> Table:
    return Table((), [*data_facts(fit), *_fit_facts(fit)], left=2)


def data_facts(record: Record) -> Iterator[tuple[str, str]]:
    yield "Rows used", number(record["rows"])
    if unused := [f"{count:,} {reason}" for reason, count in record["dropped"].items() if count]:
        yield "Rows not used", "; ".join(unused)
    if record["left_out"]:
        yield "Columns left out", "; ".join(f"{name} ({why})" for name, why in record["left_out"].items())


def _fit_facts(fit: Record) -> Iterator[tuple[str, str]]:
    yield "Descent", f"{fit['solver']}, {amount(fit['epochs'], 'epoch')}"
    yield "Converged", number(fit["converged"])
    if correction := fit.get("correction"):
        yield "Correction", f"moved the fit by {words.distance(correction['moved'])} standard errors"
    if fit["alpha"]:
        yield "Penalty", f"alpha {number(fit['alpha'])}, L1 ratio {number(fit['l1_ratio'])}"
    for key, title in (("references", "Reference levels"), ("aliased", "Aliased"), ("separated", "Separated")):
        if fit[key]:
            yield title, ", ".join(fit[key])
    statistics = {"deviance": "Deviance", "null_deviance": "Null deviance", "dispersion": "Dispersion", "aic": "AIC"}
    yield from ((title, number(fit[key], 7)) for key, title in statistics.items() if fit[key] is not None)
    if held := fit.get("holdout"):
        scores = ", ".join(f"{SCORES[key]} {number(held[key])}" for key in _scores([fit]))
        yield "Holdout", f"{amount(held['rows'], 'row')}: {scores}"
