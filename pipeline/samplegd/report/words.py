"""Numbers and verdicts as text."""

from typing import Any

Record = dict[str, Any]

SCORES = {
    "mae": "MAE", "rmse": "RMSE", "r2": "R²", "log_loss": "log loss", "auc": "AUC", "accuracy": "accuracy",
    "deviance": "deviance",
}  # fmt: skip
SAME_SPEED = 1.1  # timings closer than this ratio do not name a winner


def number(value: Any, digits: int = 5) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return str(value)


def amount(value: float, one: str, many: str = "") -> str:
    text = number(value, 3)
    return f"{text} {one if text == '1' else many or one + 's'}"


def seconds(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1}f} s"


def distance(value: float | None) -> str:
    """In standard errors. Below a millionth of one, the digits are rounding."""
    if value is None:
        return "unknown"
    return "< 0.000001" if value < 1e-6 else f"{value:.6f}".rstrip("0") if value < 1e-4 else number(value, 2)


def closeness(value: float | None) -> str:
    return f"{distance(value).replace('<', 'less than')} standard errors from the full-data optimum"


def model_title(fit: Record) -> str:
    positive = "" if fit["positive"] is None else f", positive class {fit['positive']}"
    return f"{fit['target']}: {fit['family'].replace('_', ' ')} model with the {fit['link']} link{positive}"


def pace(ratio: float) -> str:
    """`ratio` is the other's time over ours."""
    if 1 / SAME_SPEED < ratio < SAME_SPEED:
        return "was about as fast as"
    return f"was {ratio:.1f} times as fast as" if ratio > 1 else f"took {1 / ratio:.1f} times as long as"


def compare_verdict(record: Record) -> str:
    sample, full = record["runs"][:2]
    unfinished = "" if full["converged"] else f" The full-data descent stopped {closeness(full['distance'])}."
    return (
        f"Descent on the sample {pace(record['speedup'])} descent on the full data, "
        f"and ended {closeness(sample['distance'])}.{unfinished}"
    )


def quickest_rival(record: Record) -> str:
    """A sentence on the best full-data run, if the verdict is not already about it."""
    sample, _, *rest = runs = record["runs"]
    finished = [run for run in runs if run["method"] == "full" and run["converged"]]
    best = min(finished, key=lambda run: run["seconds"], default=None)
    if best is None or best not in rest:
        return ""
    return (
        f"The quickest full-data run to converge was {best['solver']}, in {seconds(best['seconds'])}. "
        f"The sample fit {pace(best['seconds'] / sample['seconds'])} that."
    )


def by_class(fit: Record, value: Any) -> dict[str | None, Any]:
    """A multinomial fit nests its values by class. The others get the one class None."""
    return value if isinstance(fit["intercept"], dict) else {None: value}


def settings(options: Record) -> str:
    given = {name.replace("_", "-"): value for name, value in options.items() if value is not None}
    return ", ".join(f"{name} {number(value, 3)}" for name, value in given.items()) or "defaults"
