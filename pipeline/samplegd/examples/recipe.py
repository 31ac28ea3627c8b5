"""What synthetic data to generate. Like `options`, this module imports nothing heavy."""

from dataclasses import dataclass
from typing import Any

from samplegd.options import NOT_NEGATIVE, POSITIVE, SHARE, Range, declare, validate

SHAPE, TARGET, FILES = "Rows and columns", "Target", "Files"
TWO_OR_MORE = Range("2 or more", lambda x: x >= 2)


@dataclass(frozen=True)
class Recipe:
    """Numbers `x0…`, categories `c0…` and a target `y` that follows a known model."""

    rows: int = declare(1_000_000, "int", SHAPE, "Rows in all.", range=POSITIVE)
    columns: int = declare(20, "int", SHAPE, "Numeric features, correlated and on different scales.", range=POSITIVE)
    categories: int = declare(0, "int", SHAPE, "Text features, with skewed levels.", range=NOT_NEGATIVE)
    levels: int = declare(10, "int", SHAPE, "Levels of the last category; the first has up to 10.", range=TWO_OR_MORE)
    missing: float = declare(0.0, "float", SHAPE, "The share of each feature's values that are null.", range=SHARE)
    unusual: float = declare(
        0.0, "float", SHAPE, "The share of rows that leave the main components, which hold all the others.", range=SHARE
    )
    drift: float = declare(
        0.0, "float", SHAPE, "How far the numbers move from the first row to the last, in standard deviations.",
        range=NOT_NEGATIVE,
    )  # fmt: skip
    seed: int = declare(0, "int", SHAPE, "Seeds the model and the rows.", range=NOT_NEGATIVE)

    family: str = declare(
        "gaussian", "choice", TARGET, "The target's distribution. Tweedie's power is 1.5.",
        choices=("gaussian", "binomial", "poisson", "gamma", "tweedie", "multinomial"),
    )  # fmt: skip
    classes: int = declare(3, "int", TARGET, "Classes of a multinomial target.", range=TWO_OR_MORE)
    positive_share: float = declare(
        0.3, "float", TARGET, "The share of ones in a binomial target.",
        range=Range("above 0 and below 1", lambda x: 0 < x < 1),
    )  # fmt: skip
    irrelevant: float = declare(0.0, "float", TARGET, "The share of numeric features with no effect.", range=SHARE)

    files: int = declare(8, "int", FILES, "Files to write; fewer if there are fewer rows.", range=POSITIVE)
    dtype: str = declare("float64", "choice", FILES, "The numeric features' type.", choices=("float64", "float32"))
    compression: str = declare("snappy", "choice", FILES, "Parquet's codec.", choices=("snappy", "zstd", "none"))

    def __post_init__(self) -> None:
        validate(self, _clashes)

    @property
    def bytes(self) -> int:
        """The data's size in memory, roughly."""
        return 8 * self.rows * (self.columns + self.categories + 1)


def _clashes(r: Recipe) -> list[tuple[Any, str]]:
    """Return the settings that would have no effect, each with whether it was given."""
    own_share = r.positive_share != Recipe.positive_share
    return [
        (r.levels != Recipe.levels and not r.categories, "--levels needs --categories."),
        (r.classes != Recipe.classes and r.family != "multinomial", "--classes needs --family multinomial."),
        (own_share and r.family != "binomial", "--positive-share needs --family binomial."),
    ]
