"""Every option of the workflows, declared once.

The command line, job files, the estimators and the reference page all follow from `Options`. It is the sum of a few
small parts, and a layer below the workflows gets only the part that it acts on.
This module imports nothing heavy, so that `--help` stays quick.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from decimal import Decimal
from numbers import Real
from typing import Any, cast

from samplegd.errors import InputError, nearest
from samplegd.formula.settling import factors_in, settled_by

FAMILIES = (
    "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial",
    "multinomial",
)  # fmt: skip
LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse")
STOCHASTIC = ("sgd", "minibatch", "momentum", "nesterov", "adam")
BATCHED = tuple(solver for solver in STOCHASTIC if solver != "sgd")  # the solvers that take a batch size
SOLVERS = ("batch", *STOCHASTIC, "cg", "lbfgs", "newton")
PROXIMAL = ("batch", "newton")  # the solvers that can give exact zeros


@dataclass(frozen=True)
class Range:
    """The numbers that an option accepts, in words and as a test."""

    words: str
    holds: Callable[[float], bool]


POSITIVE = Range("above 0", lambda x: x > 0)
NOT_NEGATIVE = Range("0 or more", lambda x: x >= 0)
SHARE = Range("at least 0 and below 1", lambda x: 0 <= x < 1)
UP_TO_ONE = Range("above 0 and at most 1", lambda x: 0 < x <= 1)


@dataclass(frozen=True)
class Spec:
    """How an option is typed, checked and explained."""

    kind: str  # column, columns, text, texts, choice, int, float, flag, alpha or mapping
    group: str  # Columns and rows, Model, Solver, PCA, Sample, Holdout or Storage
    help: str
    choices: tuple[str, ...] = ()
    range: Range | None = None


def declare(default: Any, *spec: Any, **more: Any) -> Any:
    """A dataclass field that carries its `Spec`."""
    return field(default=default, metadata={"spec": Spec(*spec, **more)})


GROUPS = ROWS, MODEL, SOLVER, PCA, SAMPLE, HOLDOUT, STORAGE = (
    "Columns and rows", "Model", "Solver", "PCA", "Sample", "Holdout", "Storage",
)  # fmt: skip


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns play which role."""

    target: str | None = declare(None, "column", ROWS, "The column to predict.")
    features: tuple[str, ...] = declare((), "columns", ROWS, "Feature columns. Default: every usable one.")
    formula: str | None = declare(
        None, "text", ROWS, 'The model, as in "y ~ bs(age, df=6) * sex + log(x)", in place of --target and --features.'
    )
    exclude: tuple[str, ...] = declare((), "columns", ROWS, "Columns to leave out of the features.")
    categorical: tuple[str, ...] = declare((), "columns", ROWS, "Columns whose values are levels, not numbers.")
    missing: str = declare(
        "fill", "choice", ROWS,
        "Missing features: fill (the mean plus an indicator, or a level of its own), drop the row, or error.",
        choices=("fill", "drop", "error"),
    )  # fmt: skip
    weight: str | None = declare(None, "column", ROWS, "A column of relative row weights.")
    offset: str | None = declare(None, "column", MODEL, "A column that is added on the link scale.")
    exposure: str | None = declare(None, "column", MODEL, "A column whose log is an offset.")
    absorb: tuple[str, ...] = declare(
        (), "columns", MODEL, "Columns with a fixed effect for each level, however many. a:b has one for each pair."
    )
    shrink: tuple[str, ...] = declare(
        (), "columns", MODEL, "Columns whose levels' effects have a normal prior, with its spread estimated."
    )
    cluster_by: tuple[str, ...] = declare((), "columns", MODEL, "Cluster the standard errors by one or two columns.")

    @property
    def absorbs(self) -> bool:
        return bool(self.absorb) or any(not each.shrunk for each in factors_in(self.formula))

    @property
    def shrinks(self) -> bool:
        return bool(self.shrink) or any(each.shrunk for each in factors_in(self.formula))

    @property
    def has_offsets(self) -> bool:
        return bool(self.offset or self.exposure)


@dataclass(frozen=True)
class SourceOptions:
    """Where rows come from, and the filters that they must pass."""

    filter: tuple[str, ...] = declare((), "texts", ROWS, 'Keep the rows that match, as in "age < 65". Repeatable.')
    holdout_filter: str | None = declare(None, "text", HOLDOUT, "Hold out the rows that match this filter.")
    snapshot: int | None = declare(
        None, "int", ROWS, "A Delta version or an Iceberg snapshot. Default: the current one.", range=NOT_NEGATIVE
    )
    storage_options: Mapping[str, Any] | None = field(
        default=None,
        repr=False,  # it may hold credentials
        metadata={"spec": Spec("mapping", STORAGE, "Settings of the fsspec file system, such as an endpoint.")},
    )


@dataclass(frozen=True)
class FamilyOptions:
    """The target's distribution and link."""

    family: str | None = declare(None, "choice", MODEL, "The distribution. Default: from the target.", choices=FAMILIES)
    link: str | None = declare(None, "choice", MODEL, "The link. Default: the family's usual one.", choices=LINKS)
    power: float | None = declare(
        None, "float", MODEL, "Tweedie's variance power. Default: 1.5.", range=Range("1 or more", lambda x: x >= 1)
    )
    theta: float | None = declare(
        None, "float", MODEL, "Negative binomial: the variance is mu + mu^2 / theta. Default: 1.", range=POSITIVE
    )
    positive: str | None = declare(
        None, "text", MODEL, "The class whose probability is predicted. Default: the later label in sort order."
    )


@dataclass(frozen=True)
class ModelOptions:
    """The coefficients that are fitted, their penalty, and their standard errors."""

    intercept: bool = declare(True, "flag", MODEL, "Fit an intercept.")
    reference: tuple[str, ...] = declare(
        (), "texts", MODEL, "A reference level, as in region=R24, or largest for all. Repeatable. Default: the first."
    )
    alpha: float | str = declare(
        0.0, "alpha", MODEL, "The penalty's strength, or cv to choose it by cross-validation.", range=NOT_NEGATIVE
    )
    l1_ratio: float = declare(
        0.0, "float", MODEL, "The penalty's mix: 0 is ridge, 1 is lasso.",
        range=Range("from 0 to 1", lambda x: 0 <= x <= 1),
    )  # fmt: skip
    standardize: bool = declare(False, "flag", MODEL, "Penalise standardised coefficients, as glmnet does.")
    folds: int = declare(5, "int", MODEL, "Folds for --alpha cv.", range=Range("from 2 to 20", lambda x: 2 <= x <= 20))
    robust: bool = declare(False, "flag", MODEL, "Report sandwich (HC0) standard errors.")
    project: bool = declare(False, "flag", SOLVER, "Fit on the kept principal components only.")

    @property
    def penalised(self) -> bool:
        return self.alpha != 0


@dataclass(frozen=True)
class SolverOptions:
    """How the optimum is looked for."""

    method: str = declare(
        "sample", "choice", SOLVER, "Descend on a sample and correct, or on the full data.", choices=("sample", "full")
    )
    solver: str = declare("batch", "choice", SOLVER, "The update rule.", choices=SOLVERS)
    learning_rate: float | None = declare(
        None, "float", SOLVER, "A fixed step on the mean loss, in whitened coordinates. Default: automatic.",
        range=POSITIVE,
    )  # fmt: skip
    epochs: int | None = declare(
        None, "int", SOLVER, "The most epochs to run. Default: until converged.", range=POSITIVE
    )
    batch_size: int | None = declare(
        None, "int", SOLVER, "Rows per step of minibatch, momentum, nesterov and adam. Default: automatic.",
        range=POSITIVE,
    )  # fmt: skip
    tol: float = declare(0.01, "float", SOLVER, "Stop within this many standard errors of the optimum.", range=POSITIVE)
    correct: bool = declare(True, "flag", SOLVER, "Correct the sample's fit against the full data.")
    verify: bool = declare(False, "flag", SOLVER, "Finish with a full pass, so that the distance is measured.")


@dataclass(frozen=True)
class SamplingOptions:
    """The PCA, and the sample that it picks."""

    variance: float = declare(
        0.9, "float", PCA, "The share of variance that the kept components explain.", range=UP_TO_ONE
    )
    scale: str = declare(
        "standard", "choice", PCA, "How columns are scaled for the PCA.", choices=("standard", "minmax", "none")
    )
    sample_size: int | None = declare(
        None, "int", SAMPLE, "Rows in the sample. Default: from the model and the memory.", range=POSITIVE
    )


@dataclass(frozen=True)
class SplitOptions:
    """The random split of the rows."""

    seed: int = declare(0, "int", SAMPLE, "Seeds the sample, the holdout and the shuffles.", range=NOT_NEGATIVE)
    fraction: float | None = declare(
        None, "float", ROWS, "Read only this seeded share of the row groups, for a quick look.", range=UP_TO_ONE
    )
    holdout: float | None = declare(
        None,
        "float",
        HOLDOUT,
        "The share of rows held out for scoring. Default: 0; 0.2 for compare and tune.",
        range=SHARE,
    )
    holdout_by: str | None = declare(None, "column", HOLDOUT, "Hold out whole groups of this column's values.")


@dataclass(frozen=True)
class Options(SplitOptions, SamplingOptions, SolverOptions, ModelOptions, FamilyOptions, SourceOptions, ColumnOptions):
    """All the options of a job, checked and normalised on construction. Layers below the workflows get a `part`."""

    refit: bool = declare(False, "flag", HOLDOUT, "Once the holdout is scored, fit again with the held-out rows.")
    state: str | None = declare(None, "text", STORAGE, "A folder that keeps summaries for the next run.")

    def __post_init__(self) -> None:
        validate(self, _clashes)
        if self.formula is not None:
            vars(self).update(settled_by(self.formula, self.target, self.intercept))
            validate(self, _clashes)

    def part[Part](self, kind: type[Part]) -> Part:
        """Return just the options of one `kind`, such as `ModelOptions`, for the layer that acts on them."""
        return kind(**{option.name: getattr(self, option.name) for option in fields(cast(Any, kind))})

    def record(self) -> dict[str, Any]:
        """The options as JSON values, without the storage options, which may hold credentials."""
        values = {name: getattr(self, name) for name in SPECS if name != "storage_options"}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


SPECS: dict[str, Spec] = {
    option.name: option.metadata["spec"]
    for group in GROUPS
    for option in fields(Options)
    if option.metadata["spec"].group == group
}


def flag(name: str) -> str:
    """Return an option's spelling on the command line."""
    return "--" + name.replace("_", "-")


def spelled(value: Any) -> str:
    """Return a keyword without what people vary in typing it: the letter case, spaces, hyphens and underscores."""
    return re.sub(r"[-\s_]", "", value.lower()) if isinstance(value, str) else ""


def chosen(name: str, value: Any, choices: Sequence[str]) -> str:
    """Return the choice that `value` spells, such as `lbfgs` for `L-BFGS`. `name` is the option's, for the error."""
    for choice in choices:
        if spelled(choice) == spelled(value):
            return choice
    raise InputError(f"{flag(name)} cannot be {value!r:.80}. {nearest(str(value)[:80], choices)}")


def validate(values: Any, clashes: Callable[[Any], list[tuple[Any, str]]]) -> None:
    """Check and normalise, in place, a frozen dataclass whose fields were made by `declare`."""
    for option in fields(values):
        value = getattr(values, option.name)
        value = option.default if value is None else _checked(option.name, option.metadata["spec"], value)
        object.__setattr__(values, option.name, value)
    for clash, message in clashes(values):
        if clash:
            raise InputError(message)


def _checked(name: str, spec: Spec, value: Any) -> Any:
    match spec.kind:
        case "columns" | "texts":
            if name == "reference" and isinstance(value, Mapping):
                value = [f"{column}={level}" for column, level in value.items()]
            if isinstance(value, str) or not hasattr(value, "__iter__"):
                value = [value]
            return tuple(dict.fromkeys(str(item) for item in value))
        case "choice":
            return chosen(name, value, spec.choices)
        case "flag":
            if value not in (True, False):
                raise InputError(f"{flag(name)} must be true or false, not {value!r}.")
            return bool(value)
        case "mapping":
            if not isinstance(value, Mapping):
                raise InputError(f"{flag(name)} must map names to values.")
            return value
        case "alpha" if spelled(value) == "cv":
            return "cv"
        case "int" | "float" | "alpha":
            return _number(name, spec, value)
    return str(value)


def _number(name: str, spec: Spec, value: Any) -> float:
    """Return a number or its text as the option's type. A whole number may be written as 1e5 or 100000.0.

    The text 20.000 is refused as a whole number, since half the world means twenty thousand by it.
    """
    assert spec.range is not None
    whole, number = spec.kind == "int", math.nan
    if isinstance(value, str | Real) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value)
    if whole and number.is_integer() and not str(value).endswith(".000"):
        number = int(Decimal(value) if isinstance(value, str) else value)  # a float would round a long seed
    elif whole:
        number = math.nan
    if not (math.isfinite(number) and spec.range.holds(number)):
        noun = "a whole number" if whole else "a number"
        other = ", or cv" if spec.kind == "alpha" else ""
        raise InputError(f"{flag(name)} must be {noun}, {spec.range.words}{other}, not {value!r:.80}.")
    return number


def _clashes(o: Options) -> list[tuple[Any, str]]:
    """Combinations in which an option could have no effect, or two contradict each other."""
    random_holdout = o.holdout or o.holdout_by
    return [
        (o.formula is not None and o.features, "--formula takes the place of --features: give one of them."),
        (o.reference and o.project, "--reference cannot go with --project, which gives every level a coefficient."),
        (o.power is not None and o.family != "tweedie", "--power needs --family tweedie."),
        (o.theta is not None and o.family != "negative_binomial", "--theta needs --family negative_binomial."),
        (o.l1_ratio and not o.penalised, "--l1-ratio needs a penalty: give --alpha."),
        (o.standardize and not o.penalised, "--standardize needs a penalty: give --alpha."),
        (o.folds != Options.folds and o.alpha != "cv", "--folds needs --alpha cv."),
        (o.robust and o.penalised, "--robust cannot go with --alpha: a penalised fit has no standard errors."),
        (o.robust and not o.correct, "--robust cannot go with --no-correct: that fit has no standard errors."),
        (o.robust and o.project, "--robust cannot go with --project: that fit has no standard errors."),
        (o.project and o.penalised, "--project cannot go with --alpha: choose one way to shrink the model."),
        (o.project and not o.intercept, "--project centres the columns, so it cannot go with --no-intercept."),
        (o.method == "full" and not o.correct, "--no-correct needs --method sample."),
        (
            o.l1_ratio and o.solver not in PROXIMAL,
            f"--solver {o.solver} cannot give the exact zeros of an L1 penalty. Use {' or '.join(PROXIMAL)}.",
        ),
        (o.batch_size and o.solver not in BATCHED, f"--batch-size needs --solver {', '.join(BATCHED)}."),
        (o.holdout_filter and random_holdout, "--holdout-filter cannot go with --holdout or --holdout-by."),
        (o.refit and not (random_holdout or o.holdout_filter), "--refit needs a holdout, whose rows it adds."),
        (o.holdout_by and o.holdout == 0, "--holdout-by needs a --holdout above 0."),
        *_grouping_clashes(o),
    ]


def _grouping_clashes(o: Options) -> list[tuple[Any, str]]:
    """What cannot go with clustered errors, or with absorbed and shrunk effects."""
    unsure = {
        "--alpha": o.penalised,
        "--no-correct": not o.correct,
        "--project": o.project,
        "shrunk effects": o.shrinks,
    }
    names = ("learning_rate", "epochs", "sample_size", "variance", "scale", "project", "l1_ratio")
    unused = {flag(name): getattr(o, name) != getattr(Options, name) for name in names}
    unused |= {"--no-correct": not o.correct, "--alpha cv": o.alpha == "cv"}
    unused[f"--solver {o.solver}"] = o.solver not in (Options.solver, "newton")
    factors, effects = o.absorbs or o.shrinks, "absorbed or shrunk effects"
    return [
        (len(o.cluster_by) > 2, "--cluster-by takes the names of one column or two."),
        (o.cluster_by and o.robust, "--cluster-by gives sandwich errors already, so it cannot go with --robust."),
        *(
            (o.cluster_by and given, f"--cluster-by needs an exact, unpenalised fit, so it cannot go with {name}.")
            for name, given in unsure.items()
        ),
        (o.robust and o.shrinks, "--robust needs an unpenalised fit, so it cannot go with shrunk effects."),
        (o.absorbs and not o.intercept, "Absorbed effects span the intercept, so it cannot be left out."),
        (factors and o.family == "multinomial", f"The multinomial family cannot have {effects}."),
        *(
            (factors and given, f"{name} cannot go with {effects}: Newton's method fits those on all the rows.")
            for name, given in unused.items()
        ),
    ]
