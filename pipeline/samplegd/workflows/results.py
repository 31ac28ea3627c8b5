"""From a solved problem to what users get: the model, and the record of how it was fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from samplegd.design.predictor import LinearPredictor
from samplegd.errors import RunError
from samplegd.fit.fitting import Outcome
from samplegd.fit.parametrisation import Parametrisation
from samplegd.glm import inference
from samplegd.model import Model
from samplegd.options import Options
from samplegd.survey.study import Study

TRACED = 64  # the history follows this many coefficients
IN_MODEL = (
    "rows", "intercept", "coefficients", "intercept_std_error", "std_errors", "tests", "robust", "converged",
    "distance", "deviance", "null_deviance", "dispersion", "df_residual", "log_likelihood", "aic", "alpha", "l1_ratio",
    "aliased", "separated", "references", "features", "family", "link", "target", "classes", "positive", "trained_on",
    "aliased_with", "separated_rows", "on_edge",
)  # fmt: skip


@dataclass(frozen=True)
class Fit:
    model: Model
    record: dict[str, Any]


class FitFailed(RunError):
    """The solver ended without an optimum. `fit` is where it stopped."""

    def __init__(self, message: str, fit: Fit | None = None) -> None:
        super().__init__(message)
        self.fit = fit


def linear_of(study: Study, coefficients: np.ndarray) -> LinearPredictor:
    """`coefficients` is (outputs, width), in users' units."""
    layout, columns = study.layout, study.source.columns
    return LinearPredictor.fitted(
        layout.design, layout.moments.keys, layout.means, coefficients, columns, study.options.missing
    )


class _Namer:
    """Arrays of shape (outputs, width) as objects by feature name, and for a multinomial first by class."""

    def __init__(self, study: Study, posed: Parametrisation) -> None:
        self.names = {j: name for j, name in study.layout.names.items() if j not in posed.references}
        self.classes = study.encoding.classes if posed.problem.family.outputs > 1 else ()

    def each(self, values: list[Any]) -> Any:
        return dict(zip(self.classes, values, strict=True)) if self.classes else values[0]

    def features(self, array: np.ndarray, most: int | None = None) -> Any:
        names = list(self.names.items())[:most]
        return self.each([{name: row[j] for j, name in names} for row in _plain(array)])

    def intercept(self, array: np.ndarray) -> Any:
        return self.each([row[0] for row in _plain(array[:, :1])])


def _plain(array: np.ndarray) -> list[list[float | None]]:
    values = array.astype(object)
    values[~np.isfinite(array)] = None
    return values.tolist()


def result(study: Study, posed: Parametrisation, options: Options, outcome: Outcome) -> Fit:
    problem, solution, layout = posed.problem, outcome.solution, study.layout
    family, namer, classes = problem.family, _Namer(study, posed), study.encoding.classes
    coefficients, classical = posed.coefficients(solution.point.v), solution.variances is not None
    errors = coefficients * np.nan if solution.variances is None else np.sqrt(solution.variances)
    df = None if options.robust or family.fixed_dispersion else solution.df_residual
    tests = inference.tests(coefficients, errors, df) if classical else {}
    deviance = 2 * solution.point.sums.loss
    likelihood = family.log_likelihood(deviance, layout.moments.constant, problem.rows, problem.weight)
    count = solution.parameters + (not family.fixed_dispersion)
    record = study.record() | {
        "target": options.target,
        "family": family.name,
        "link": family.link,
        "classes": list(classes),
        "positive": classes[-1] if classes and family.outputs == 1 else None,
        "method": options.method,
        "solver": options.solver,
        "alpha": options.alpha,
        "l1_ratio": options.l1_ratio,
        "sample_rows": outcome.sample["rows"] if outcome.sample else None,
        "columns": posed.free.shape[1] - options.intercept,
        "intercept": namer.intercept(coefficients),
        "coefficients": namer.features(coefficients),
        "intercept_std_error": namer.intercept(errors) if classical else None,
        "std_errors": namer.features(errors) if classical else None,
        "tests": {k: {"intercept": namer.intercept(a), "coefficients": namer.features(a)} for k, a in tests.items()},
        "robust": options.robust,
        "converged": solution.status == "converged",
        "status": solution.status,
        "distance": float(solution.distance),
        "epochs": outcome.descent.epochs,
        "passes": study.passes + outcome.passes,
        "deviance": deviance,
        "dispersion": inference.dispersion(family, solution.point, solution.df_residual),
        "df_residual": solution.df_residual,
        "log_likelihood": likelihood,
        "aic": 2 * count - 2 * likelihood if classical and likelihood is not None else None,
        "null_deviance": outcome.null_deviance,
        "references": [layout.names[j] for j in layout.names if j in posed.references],
        "aliased": [layout.names[j] for j in layout.names if j in posed.aliased],
        "aliased_with": {layout.names[j]: list(posed.aliased[j]) for j in layout.names if j in posed.aliased},
        "separated": [layout.names[j] for j in layout.names if solution.separated[:, j].any()],
        "separated_rows": solution.separated_rows,
        "on_edge": solution.on_edge,
        "trained_on": {name: getattr(options, name) for name in ("holdout", "holdout_by", "holdout_filter", "seed")},
        "history": _history(study, posed, options, outcome, namer),
    }
    if outcome.sample:
        record |= _sample_and_correction(study, posed, options, outcome, namer)
    column = study.source.columns[str(options.target)]
    kept = {key: record[key] for key in IN_MODEL}
    predictor = linear_of(study, coefficients)
    return Fit(Model.fitted(family, predictor, column, classes, options.offset, options.exposure, kept), record)


def _history(
    study: Study, posed: Parametrisation, options: Options, outcome: Outcome, namer: _Namer
) -> list[dict[str, Any]]:
    """Epoch 0 is the start. Seconds and passes count from the descent's own beginning."""
    rows = []
    for number, epoch in enumerate(outcome.descent.history):
        coefficients = posed.coefficients(epoch.v)
        rows.append(
            {
                "epoch": number,
                "loss": epoch.loss,
                "gradient_norm": float(epoch.gradient_norm),
                "seconds": epoch.seconds,
                "passes": epoch.passes,
                "intercept": namer.intercept(coefficients),
                "coefficients": namer.features(coefficients, -(-TRACED // len(coefficients))),
            }
        )
    return rows


def _sample_and_correction(
    study: Study, posed: Parametrisation, options: Options, outcome: Outcome, namer: _Namer
) -> dict[str, Any]:
    solution, own = outcome.solution, outcome.descent.point.v
    coefficients = posed.coefficients(own)
    sample = {
        **(outcome.sample or {}),
        "epochs": outcome.descent.epochs,
        "status": outcome.descent.status,
        "intercept": namer.intercept(coefficients),
        "coefficients": namer.features(coefficients),
    }
    if not options.correct:
        return {"sample": sample, "correction": None}
    moved = solution.curvature.norm(solution.point.v - own) / np.sqrt(solution.point.dispersion)
    steps = {"steps": solution.steps, "moved": float(moved), "last_measured_distance": float(solution.measured)}
    return {"sample": sample, "correction": steps | {"loss": solution.point.loss / posed.problem.rows}}


def raise_unless_done(fit: Fit, options: Options) -> Fit:
    record = fit.record
    if record["status"] == "separated":
        culprits = f", mainly by {', '.join(map(repr, record['separated'][:5]))}" if record["separated"] else ""
        raise FitFailed(
            f"Complete separation: the classes of {options.target!r} are perfectly separated{culprits}, so no finite "
            "coefficients are best. Remove a feature that leaks the target, or add a penalty with --alpha.",
            fit,
        )
    limited = options.epochs is not None and (options.method == "full" or not options.correct)
    if record["status"] in ("stalled", "epochs") and not limited:
        advice = "Try --solver newton, --alpha, or a larger --tol."
        if fit.model.family.edge and options.l1_ratio:
            advice = f"Its optimum may be on the edge of the {record['link']} link's range, which needs --l1-ratio 0."
        raise FitFailed(
            f"The fit did not converge: it is {record['distance']:.3g} standard errors from the optimum after "
            f"{record['epochs']} epochs and {record['passes']:.3g} passes. {advice}",
            fit,
        )
    return fit
