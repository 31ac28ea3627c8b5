"""How far an answer is from the reference. Each check suits one kind of workload."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import effects, evaluate, formula
from benchmarks.answers import Answer, flat
from benchmarks.datasets import Data
from benchmarks.reference import Reference, reference


@dataclass(frozen=True)
class Check:
    words: str
    limit: float  # the largest error that counts as a right answer
    error: Callable[[Answer, Data], float]


def _vector(answer: Answer, best: Reference) -> np.ndarray:
    values = flat(answer)
    return np.array([values[name] for name in best.names])


def _coefficients(answer: Answer, data: Data) -> float:
    best = reference(data)
    return np.max(np.abs(_vector(answer, best) - best.coefficients) / best.std_errors)


def _loss(answer: Answer, data: Data) -> float:
    best = reference(data)
    gap = _vector(answer, best) - best.coefficients
    return gap @ best.information @ gap / (best.rows * best.dispersion)


def _lasso(answer: Answer, data: Data) -> float:
    """Entries draw different folds, so each is held to the exact lasso at the penalty that it chose."""
    best = reference(data)
    covariance, unpenalised = best.covariance, best.coefficients[1:]
    slopes, std_errors = unpenalised.copy(), best.std_errors
    for _ in range(100_000):
        before = slopes.copy()
        for j, row in enumerate(covariance):
            pull = row @ (unpenalised - slopes) + row[j] * slopes[j]
            slopes[j] = np.sign(pull) * max(abs(pull) - answer["alpha"], 0) / row[j]
        if np.max(np.abs(slopes - before) / std_errors[1:]) < 1e-9:
            exact = np.append(best.coefficients[0] + best.means @ (unpenalised - slopes), slopes)
            return np.max(np.abs(_vector(answer, best) - exact) / std_errors)
    raise RuntimeError("The reference lasso did not converge.")


def _variance(answer: Answer, data: Data) -> float:
    def shares(covariance: np.ndarray) -> np.ndarray:
        spread = np.sqrt(np.diag(covariance))
        return np.linalg.eigvalsh(covariance / np.outer(spread, spread))[::-1] / len(spread)

    found = shares(np.array(answer["covariance"])) if "covariance" in answer else answer["explained_variance_ratio"]
    return np.max(np.abs(found / shares(reference(data).covariance) - 1))


def _written(answer: Answer) -> pl.LazyFrame:
    return pl.scan_parquet(sorted(Path(answer["out"]).glob("[!_.]*.parquet")))


def _predictions(answer: Answer, data: Data) -> float:
    best = reference(data)
    terms = (pl.col(name) * slope for name, slope in zip(data.numbers, best.coefficients[1:], strict=True))
    expected = pl.scan_parquet(data.files).select(pl.sum_horizontal(terms)).collect(engine="streaming").to_series()
    found = _written(answer).select("prediction").collect().to_series()
    return np.max(np.abs(found.to_numpy() - expected.to_numpy() - best.coefficients[0])) / np.sqrt(best.dispersion)


def _moments(answer: Answer, data: Data) -> float:
    best, sample = reference(data), _written(answer).collect()
    rows, weights = sample[data.numbers].to_numpy(), sample["sample_weight"].to_numpy()
    spread = np.sqrt(np.diag(best.covariance))
    means = (np.average(rows, axis=0, weights=weights) - best.means) / spread
    covariance = (np.cov(rows.T, aweights=weights, ddof=0) - best.covariance) / np.outer(spread, spread)
    return max(np.abs(means).max(), np.abs(covariance).max())


CHECKS = {
    "coefficients": Check("the worst coefficient's gap, in standard errors", 0.01, _coefficients),
    "formula": Check("the worst prediction's gap, in its standard errors", 0.01, formula.error),
    "fixest": Check("the worst gap from fixest, in standard errors", 0.01, effects.panel_error),
    "shrunk": Check("the worst gap of one effect, given the others, in standard errors", 0.01, effects.shrunk_error),
    "lasso": Check("the worst gap from the exact lasso, in least-squares standard errors", 0.01, _lasso),
    "loss": Check("the relative excess over the best loss", 0.01, _loss),
    "variance": Check("the worst relative error of a component's share of variance", 1e-9, _variance),
    "predictions": Check("the worst prediction's gap, in residual standard deviations", 1e-4, _predictions),
    "moments": Check("the worst error of a weighted mean or covariance, standardised", 1e-6, _moments),
    "scores": Check("the larger error of the deviance and the AUC", 1e-4, evaluate.error),
    "rows": Check("the number of rows miscounted", 0, lambda answer, data: abs(answer["rows"] - data.rows)),
}
