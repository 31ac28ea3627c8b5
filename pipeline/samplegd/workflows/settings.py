"""The settings of publishing and of exporting. Like `options`, this module imports nothing heavy."""

from dataclasses import dataclass

from samplegd.options import HOLDOUT, NOT_NEGATIVE, POSITIVE, STORAGE, Options, declare, validate

FORMATS = ("sql", "csv")
DIALECTS = ("duckdb", "sqlite", "postgres", "spark", "bigquery", "snowflake")


@dataclass(frozen=True)
class Publishing:
    """When `train` may replace a published model, and what it writes beside it."""

    max_loss_increase: float | None = declare(
        None, "float", HOLDOUT,
        "Keep the model in --out, and exit 3, if the new one's holdout deviance is higher by more than this share, "
        "if it is clearly worse, or if the holdout looks broken.",
        range=NOT_NEGATIVE,
    )  # fmt: skip
    report: bool = declare(True, "flag", HOLDOUT, "Write report.html, if rows are held out.")
    keep_versions: int | None = declare(
        None, "int", STORAGE, "Keep the last N published models, each in a folder below versions/.", range=POSITIVE
    )

    def __post_init__(self) -> None:
        validate(self, lambda _: [])


def holds_out(options: Options) -> bool:
    """Say whether `train` holds out rows. --holdout-by alone has a default share."""
    return bool(options.holdout or options.holdout_by or options.holdout_filter)
