"""A fit in users' terms: the typed result of `train`, and the model that it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from samplegd.design.predictor import LinearPredictor
from samplegd.effects.fitting import EffectsFit, FactorSummary
from samplegd.errors import RunError
from samplegd.fit.crossval import CrossValidation
from samplegd.fit.fitting import Fit
from samplegd.glm import inference
from samplegd.model import Model, label_type_of
from samplegd.options import Options
from samplegd.result import Inline, Omissible, Record, Result, Unrecorded, plain
from samplegd.sampling.pca import PcaSummary
from samplegd.sampling.selection import SampleSummary
from samplegd.survey.study import Cost, DataSummary, Study
from samplegd.workflows.about import About, about
from samplegd.workflows.inference import TermTest, term_tests, with_covariance

TRACED = 64  # the history follows this many coefficients

ByName = Any
"""A number for the intercept, or a mapping from feature names. A multinomial has one of those for each class."""


@dataclass(frozen=True)
class Coefficients:
    """A value for the intercept and for each feature."""

    intercept: ByName
    coefficients: ByName


@dataclass(frozen=True)
class Estimates:
    """The coefficient table and the statistics of a fit, which the model's file keeps too. See docs/outputs.md."""

    target: str
    formula: str | None
    family: str
    link: str
    classes: tuple[str, ...]
    positive: str | None
    rows: int
    features: tuple[str, ...]
    alpha: float | str
    l1_ratio: float
    values: Inline[Coefficients]
    intercept_std_error: ByName
    std_errors: ByName
    tests: Mapping[str, Coefficients]
    terms: Mapping[str, TermTest]
    robust: bool
    converged: bool
    distance: float
    distance_kind: str  # measured, or estimated
    deviance: float
    null_deviance: float | None
    dispersion: float
    df_residual: int
    log_likelihood: float | None
    aic: float | None
    references: list[str]
    aliased: list[str]
    aliased_with: Mapping[str, tuple[str, ...]]
    separated: list[str]
    separated_rows: int
    on_edge: bool
    about: Inline[About]
    trained_on: Mapping[str, Any]  # the options that settle the holdout
    factors: Mapping[str, FactorSummary] = field(default_factory=dict)
    clusters: Mapping[str, int] = field(default_factory=dict)  # the number in each clustering of the errors
    df_tests: int | None = None  # of Student's t, or None where the tests are by the normal


@dataclass(frozen=True)
class EpochSummary:
    """Epoch 0 is the start. Seconds and passes count from the descent's own beginning."""

    epoch: int
    loss: float
    gradient_norm: float
    seconds: float
    passes: float
    values: Inline[Coefficients]


@dataclass(frozen=True)
class SampleFit:
    """The sample, and the fit on it alone."""

    summary: Inline[SampleSummary]
    epochs: int
    status: str
    values: Inline[Coefficients]


@dataclass(frozen=True)
class CorrectionSummary:
    """What the correction against the full data did to the sample's fit. `moved` is in standard errors."""

    steps: int
    moved: float
    last_measured_distance: float | None
    loss: float
    rows: int  # all those that the survey kept, of which the sample is some
    stages: int


@dataclass(frozen=True)
class Method:
    """How a fit went."""

    method: str
    solver: str
    status: str
    columns: int
    sample_rows: int | None
    epochs: int
    history: list[EpochSummary]
    on_sample: Inline[Mapping[str, SampleFit | CorrectionSummary | None]]
    pca: PcaSummary | None
    cv: Omissible[CrossValidation] = None


@dataclass(frozen=True)
class Trained(Result):
    """The result of `train`."""

    model: Unrecorded[Model]  # its `fit` is the record of its `Estimates`
    data: Inline[DataSummary]
    estimates: Inline[Mapping[str, Any]]
    method: Inline[Method | Record]  # already a record, if --state had it from an earlier run
    cost: Inline[Cost]
    holdout: Mapping[str, float] | None = None
    views: Omissible[Record] = None


class FitFailed(RunError):
    """The solver ended without an optimum. `fit` is where it stopped."""

    def __init__(self, message: str, fit: Trained | None = None) -> None:
        super().__init__(message)
        self.fit = fit


def trained(fit: Fit, options: Options, pca: PcaSummary | None, cv: CrossValidation | None, seconds: float) -> Trained:
    """Return the result of a fit that took these `seconds` after its survey."""
    study, estimates = fit.study, plain(estimates_of(fit, options))
    cost = study.cost.plus(fit.passes, study.source.files if fit.passes else 0, seconds)
    model = with_covariance(model_of(study, fit.coefficients, options, estimates), fit)
    return Trained(model, study.summary, estimates, _method(fit, options, pca, cv), cost)


def model_of(study: Study, coefficients: np.ndarray, options: Options, estimates: Mapping[str, Any]) -> Model:
    """Return the model that has these users' `coefficients`, of shape (outputs, width)."""
    predictor = replace(predictor_of(study, coefficients), offset=options.offset, exposure=options.exposure)
    target, classes = study.source.columns[str(options.target)], study.encoding.classes
    label_type, response = label_type_of(target.type, classes), study.encoding.rows.response
    return Model(study.family, predictor, target.name, classes, label_type, estimates, response)


def predictor_of(study: Study, coefficients: np.ndarray) -> LinearPredictor:
    """Return the linear function of new rows that has these users' `coefficients`."""
    layout, columns, missing = study.layout, study.source.columns, study.plan.needs.columns.missing
    return LinearPredictor.fitted(
        layout.design, layout.moments.keys, layout.means, coefficients, columns, missing, layout.input_means
    )


def _named(fit: Fit | EffectsFit, array: np.ndarray, most: int | None = None) -> Coefficients:
    """Name an array of shape (outputs, width), or its first `most` features. What is not finite becomes None."""
    names = [(j, name) for j, name in fit.study.layout.names.items() if j not in fit.parametrisation.references][:most]
    rows = np.ma.masked_invalid(array).tolist()
    intercepts, features = [row[0] for row in rows], [{name: row[j] for j, name in names} for row in rows]
    if len(rows) == 1:
        return Coefficients(intercepts[0], features[0])
    return Coefficients(*(dict(zip(fit.study.encoding.classes, each, strict=True)) for each in (intercepts, features)))


def _tests_freedom(fit: Fit | EffectsFit, robust: bool) -> int | None:
    """Return the degrees of freedom of Student's t, or None for the normal. With clusters or effects, as in fixest."""
    if fit.study.family.fixed_dispersion or (robust and isinstance(fit, Fit)):
        return None
    return min(fit.clusters.values()) - 1 if fit.clusters else fit.df_residual


def estimates_of(fit: Fit | EffectsFit, options: Options) -> Estimates:
    """Return a fit's coefficient table and statistics."""
    model, layout, classes = fit.parametrisation, fit.study.layout, fit.study.encoding.classes
    family, likelihood, df = model.problem.family, fit.log_likelihood, _tests_freedom(fit, options.robust)
    errors, tests, aic, sample = Coefficients(None, None), {}, None, fit.start.sample if isinstance(fit, Fit) else None
    if fit.variances is not None:
        deviations = np.sqrt(fit.variances)
        errors, tests = _named(fit, deviations), inference.tests(fit.coefficients, deviations, df)
        aic = None if likelihood is None else 2 * (fit.parameters + (not family.fixed_dispersion) - likelihood)
    aliased = {name: model.aliased[j] for j, name in layout.names.items() if j in model.aliased}
    return Estimates(
        target=str(options.target),
        formula=options.formula,
        family=family.name,
        link=family.link,
        classes=classes,
        positive=classes[-1] if classes and family.outputs == 1 else None,
        rows=fit.rows,
        features=fit.study.summary.features,
        alpha=options.alpha,
        l1_ratio=options.l1_ratio,
        values=_named(fit, fit.coefficients),
        intercept_std_error=errors.intercept,
        std_errors=errors.coefficients,
        tests={key: _named(fit, values) for key, values in tests.items()},
        terms=term_tests(fit, df),
        robust=options.robust,
        converged=fit.status == "converged" and (options.correct or sample is None or sample.matched == "all"),
        distance=fit.distance,
        distance_kind="estimated" if fit.estimated else "measured",
        deviance=fit.deviance,
        null_deviance=fit.null_deviance,
        dispersion=fit.dispersion,
        df_residual=fit.df_residual,
        log_likelihood=likelihood,
        aic=aic,
        references=list(model.reference_names),
        aliased=list(aliased),
        aliased_with=aliased,
        separated=[name for j, name in layout.names.items() if fit.separated[:, j].any()],
        separated_rows=fit.separated_rows,
        on_edge=fit.on_edge,
        about=about(fit, options),
        trained_on={name: getattr(options, name) for name in ("holdout", "holdout_by", "holdout_filter", "seed")},
        clusters=fit.clusters,
        df_tests=df,
    )


def _method(fit: Fit, options: Options, pca: PcaSummary | None, cv: CrossValidation | None) -> Method:
    model, descent, sample, point = fit.parametrisation, fit.start.descent, fit.start.sample, fit.point
    traced = -(-TRACED // len(model.free))
    history = [
        EpochSummary(i, e.loss, e.gradient_norm, e.seconds, e.passes, _named(fit, model.coefficients(e.v), traced))
        for i, e in enumerate(descent.history)
    ]
    on_sample: dict[str, SampleFit | CorrectionSummary | None] = {}
    if sample:
        moved = fit.curvature.norm(point.v - descent.point.v) / np.sqrt(point.dispersion)
        loss, stages = point.loss / model.problem.rows, fit.study.stages
        kept = sum(stage.candidates for stage in stages)
        correction = CorrectionSummary(fit.steps, moved, fit.measured, loss, kept, len(stages))
        alone = SampleFit(sample, descent.epochs, descent.status, _named(fit, model.coefficients(descent.point.v)))
        on_sample = {"sample": alone, "correction": correction if options.correct else None}
    columns, rows = model.free.shape[1] - options.intercept, sample.rows if sample else None
    return Method(
        options.method, options.solver, fit.status, columns, rows, descent.epochs, history, on_sample, pca, cv
    )


def raise_if_separated(status: str, result: Trained) -> None:
    if status == "separated":
        names, target = result.estimates["separated"][:5], result.model.target
        culprits = f", mainly by {', '.join(map(repr, names))}" if names else ""
        raise FitFailed(
            f"Complete separation: the classes of {target!r} are perfectly separated{culprits}, so no finite "
            "coefficients are best. Remove a feature that leaks the target, or add a penalty with --alpha.",
            result,
        )


def raise_unless_done(fit: Fit, result: Trained, options: Options) -> Trained:
    """Return the `result` if the fit has converged, or has run for the epochs that were asked for."""
    raise_if_separated(fit.status, result)
    limited = options.epochs is not None and (options.method == "full" or not options.correct)
    if fit.status in ("stalled", "epochs") and not limited:
        family, advice = result.model.family, "Try --solver newton, --alpha, or a larger --tol."
        if family.edge and options.l1_ratio:
            advice = f"Its optimum may be on the edge of the {family.link} link's range, which needs --l1-ratio 0."
        raise FitFailed(
            f"The fit did not converge: it is {fit.distance:.3g} standard errors from the optimum after "
            f"{fit.start.descent.epochs} epochs and {result.cost.passes:.3g} passes. {advice}",
            result,
        )
    return result


def shared_facts(result: Trained, *more: str) -> Record:
    """Return the keys of a record that are the same for every fit of one study, and some `more`."""
    keys = ("rows", "target", "formula", "family", "link", "classes", "positive", "features", "left_out", "dropped")
    return {key: result.record[key] for key in (*keys, *more)}
