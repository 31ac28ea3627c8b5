"""The reproductions' verdicts and tables, for the page and for the terminal."""

from typing import Any

from samplegd.report.words import SCORES, Record, distance, number

Rows = tuple[list[str], list[list[Any]]]  # the headers, and the rows


def verdict(record: Record) -> str:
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


def published_rows(record: Record) -> Rows:
    rows = [
        [f"{SCORES[key]}, {data} data", repr(value), repr(record["computed"][data][key])]
        for data, scores in record["published"].items()
        for key, value in scores.items()
    ]
    return ["least squares on the test rows", "published", "computed"], rows


def descent_rows(record: Record) -> Rows:
    rows = [
        [each["data"], each["rows"], each["rate"], each["published"], each["epochs"]] for each in record["descents"]
    ]
    return ["descent", "rows", "rate", "published epochs", "computed epochs"], rows


def selection_rows(record: Record) -> Rows:
    rows = [
        [fit["name"], fit["rows"], number(fit["mae"], 6), number(fit["r2"], 6), distance(fit["distance"])]
        for fit in record["selection"]["fits"]
    ]
    return ["fit", "rows", "test MAE", f"test {SCORES['r2']}", "standard errors from the optimum"], rows


def ending_rows(record: Record) -> Rows:
    names = {"optimum": "the optimum", "batch": "batch descent", "sgd": f"SGD, seed {record['seed']}"}
    rows = [
        [name, *(f"{record[key][value]:.6f}" for value in ("m", "b", "mse")), record[key]["rows_read"]]
        for key, name in names.items()
    ]
    return ["fit", "m", "b", "MSE", "rows looked at"], rows
