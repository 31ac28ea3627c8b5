"""The verdicts and tables that a job's summary and its page both draw from its record."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from samplegd.report.parts import Record, Table
from samplegd.report.wording import TYPESET_METRICS, closeness, distance, typeset

SAME_SPEED = 1.1  # timings closer than this ratio do not name a winner
LEAST_P = 2e-16  # a p-value below this is shown as a bound


def by_class(fit: Record, value: Any) -> dict[str | None, Any]:
    """Return one of a fit's values by class. Only a multinomial fit nests them, so the others get the class None."""
    return value if isinstance(fit["intercept"], dict) else {None: value}


def coefficient_columns(fit: Record, label: str | None) -> dict[str, list[Any]]:
    """Return those columns of the class's coefficient table that the fit has. The intercept comes first in each."""

    def column(source: Record, intercept: str = "intercept", features: str = "coefficients") -> list[Any]:
        return [by_class(fit, source[intercept])[label], *by_class(fit, source[features])[label].values()]

    columns = {"name": ["(intercept)", *by_class(fit, fit["coefficients"])[label]], "estimate": column(fit)}
    if fit.get("std_errors") is not None:
        columns["error"] = column(fit, "intercept_std_error", "std_errors")
    if tests := fit.get("tests"):
        columns |= {"statistic": column(tests["z"])} | {key: column(tests[key]) for key in ("p", "lower", "upper")}
    if fit.get("correction") and fit["sample"]["matched"] != "all":
        columns["uncorrected"] = column(fit["sample"])
    return columns


def holdout_metrics(fit: Record, names: dict[str, str]) -> dict[str, Any]:
    """Return the fit's metrics on its holdout, if it has one, under their `names`."""
    return {name: fit["holdout"][key] for key, name in names.items() if key in (fit.get("holdout") or {})}


def runs_table(runs: Sequence[Record], names: dict[str, str], show_distance: Callable[[Any], str]) -> Table:
    """Return the size, cost, holdout metrics and distance of each run of `compare`."""
    rows = [
        [
            *(run["name"], run["sample_rows"] or run["rows"], run["columns"], run["epochs"]),
            *(f"{run['passes']:.1f}", f"{run['seconds']:.2f}"),
            *(*holdout_metrics(run, names).values(), show_distance(run["distance"])),
        ]
        for run in runs
    ]
    costs = ["run", "rows", "columns", "epochs", "passes", "seconds"]
    return Table([*costs, *holdout_metrics(runs[0], names), "distance"], rows)


def compare_verdict(record: Record) -> str:
    """Return how the sample fit did against the fastest full-data run that converged."""
    sample, full = record["runs"][0], fastest_full_run(record)
    return (
        f"The sample fit {_pace(full['seconds'] / sample['seconds'])} the fastest full-data run, {full['name']}, "
        f"and ended {closeness(sample['distance'], 'fraction' in sample['inputs'])}."
    )


def fastest_full_run(record: Record) -> Record:
    full = [run for run in record["runs"] if run["method"] == "full"]
    return min(full, key=lambda run: (not run["converged"], run["seconds"]))


def same_solver(record: Record) -> str:
    """Return a sentence on the sample fit's own solver on the full data, unless the verdict is about that."""
    full = record["runs"][1]
    if full is fastest_full_run(record):
        return ""
    unfinished = "" if full["converged"] else f" That descent stopped {closeness(full['distance'])}."
    return f"It {_pace(record['speedup'])} the same solver on the full data.{unfinished}"


def _pace(speedup: float) -> str:
    if 1 / SAME_SPEED < speedup < SAME_SPEED:
        return "was about as fast as"
    return f"was {speedup:.1f} times as fast as" if speedup > 1 else f"took {1 / speedup:.1f} times as long as"


def ranked_candidates(record: Record) -> list[Record]:
    """Return the candidates of `tune` that were scored: the best, and then the others by holdout deviance."""

    def rank(candidate: Record) -> tuple[bool, float]:
        deviance = candidate["holdout"]["deviance"]
        unknown = deviance is None or math.isnan(deviance)
        return candidate is not record["candidates"][record["best"]], math.inf if unknown else deviance

    return sorted((each for each in record["candidates"] if each.get("holdout")), key=rank)


def reproduction_verdict(record: Record) -> str:
    if record["name"] == "paper":
        sampled, whole, equal = record["descents"]
        return (
            f"The paper's scores are reproduced to {record['digits']} digits. Its gain in epochs can come from the "
            f"step size alone: at one rate the {sampled['rows']} rows take {equal['epochs']} epochs, and all "
            f"{whole['rows']:,} take {whole['epochs']}."
        )
    return (
        f"After looking at {record['sgd']['rows_read']:,} of {record['rows']:,} rows, stochastic descent ends at a "
        f"median squared error of {record['seeds']['median_mse']:.3f}. The least possible is "
        f"{record['optimum']['mse']:.3f}."
    )


def paper_tables(record: Record) -> list[Table]:
    """Return the paper's scores beside ours, its epochs beside ours, and the fits to picked and to uniform rows."""
    scores = [
        [f"{TYPESET_METRICS[key]}, {data} data", repr(value), repr(record["computed"][data][key])]
        for data, published in record["published"].items()
        for key, value in published.items()
    ]
    descents = [[each[key] for key in ("data", "rows", "rate", "published", "epochs")] for each in record["descents"]]
    fits = [
        [fit["name"], fit["rows"], typeset(fit["mae"], 6), typeset(fit["r2"], 6), distance(fit["distance"])]
        for fit in record["selection"]["fits"]
    ]
    return [
        Table(["least squares on the test rows", "published", "computed"], scores),
        Table(["descent", "rows", "rate", "published epochs", "computed epochs"], descents),
        Table(["fit", "rows", "test MAE", "test R²", "standard errors from the optimum"], fits, marked=(1,)),
    ]


def housing_table(record: Record) -> Table:
    """Return where each descent of the housing tutorial ended, beside the optimum."""
    names = {"optimum": "the optimum", "batch": "batch descent", "sgd": f"SGD, seed {record['seed']}"}
    rows = [
        [name, *(f"{record[key][value]:.6f}" for value in ("m", "b", "mse")), record[key]["rows_read"]]
        for key, name in names.items()
    ]
    return Table(["fit", "m", "b", "MSE", "rows looked at"], rows)
