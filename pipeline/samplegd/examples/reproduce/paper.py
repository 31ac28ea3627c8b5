"""The experiment of Ganie and Dadvandipour (2023), computed by this pipeline."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from sklearn.datasets import make_regression
from sklearn.model_selection import train_test_split

from samplegd.engine.runner import Runner
from samplegd.examples.gd_regressor import GDRegressor, plain_least_squares
from samplegd.examples.lines import line_views
from samplegd.options import Options
from samplegd.result import Record, Result
from samplegd.workflows import holdout
from samplegd.workflows.pca import pca
from samplegd.workflows.studying import study_to_fit
from samplegd.workflows.train import run, train

PUBLISHED = {
    "original": {"mae": 16.424787360546866, "r2": 0.9517612252940124},
    "sampled": {"mae": 16.646637991384672, "r2": 0.9485588105911298},
}
FAST, SLOW, EPOCHS, CLOSE = 0.001, 0.0001, 30, 1.01
PICKED, SEEDS = 80, 25
OPTIONS = Options(target="y", features=("x",), holdout_filter="test == 1")


@dataclass(frozen=True)
class Paper(Result):
    """The paper's scores and epochs, beside those computed here."""

    name: str
    published: Record
    computed: Record
    digits: int  # on which all the scores agree
    n_components: int
    descents: list[Record]  # on the sample, on all the rows, and on the sample at the latter's rate
    selection: Record
    views: Record


def reproduce_paper(runner: Runner, seed: int = 0) -> Paper:
    """Run the paper's recipe, which is fixed, and then our own selection of rows from `seed` onwards."""
    x, y = make_regression(n_samples=1000, n_features=1, n_informative=1, noise=20, random_state=13)
    table, training = _split(x, y)
    found = pca(pa.table({"x": x[training, 0]}), Options(variance=0.9, scale="none"), runner).record
    scores, kept = (x[training] - found["means"]) @ np.array(found["components"]).T, y[training]
    fits = {"original": train(table, OPTIONS, runner), "sampled": train(_split(scores, kept)[0], OPTIONS, runner)}
    computed = {name: {key: fit.record["holdout"][key] for key in PUBLISHED[name]} for name, fit in fits.items()}
    worst = max(abs(computed[name][key] / value - 1) for name in fits for key, value in PUBLISHED[name].items())
    sampled, whole, equal = (
        _descent("projected training rows", scores, kept, FAST, "8", runner),
        _descent("all rows", x, y, SLOW, "20, or 28 in its conclusion", runner),
        _descent("projected training rows", scores, kept, SLOW, None, runner),
    )
    panels = {
        "Before sampling: all rows": (plain_least_squares(x, y), {f"rate {SLOW:g}": whole["path"]}),
        "After sampling": (plain_least_squares(scores, kept), {f"rate {FAST:g}": sampled["path"]}),
    }
    digits, descents = int(-np.log10(max(worst, 1e-16))), [sampled, whole, equal]
    selection = _selection(table, fits["original"].record, range(seed, seed + SEEDS), runner)
    views = line_views(scores[:, 0], kept, sampled["path"], panels, whole["optimum"], [1, 0])
    return Paper("paper", PUBLISHED, computed, digits, found["n_components"], descents, selection, views)


def _split(x: np.ndarray, y: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    training, test = train_test_split(np.arange(len(y)), test_size=0.2, random_state=42)
    return pa.table({"x": x[:, 0], "y": y, "test": np.isin(np.arange(len(y)), test).astype(int)}), training


def _descent(name: str, x: np.ndarray, y: np.ndarray, rate: float, published: str | None, runner: Runner) -> Record:
    """Return the paper's descent at this rate, with the first epoch whose loss is within 1% of the least."""
    fitted = GDRegressor(rate, EPOCHS).fit(x, y)
    best = train(pa.table({"x": x[:, 0], "y": y}), Options(target="y"), runner).record
    close = np.flatnonzero(fitted.loss_curve_ <= CLOSE * best["deviance"] / len(y))
    about = {"data": name, "rows": len(y), "rate": rate, "published": published, "epochs": int(close[0])}
    optimum = [best["intercept"], best["coefficients"]["x"]]
    return about | {"mse": fitted.loss_curve_.tolist(), "path": fitted.path_.tolist(), "optimum": optimum}


def _selection(table: pa.Table, whole: Record, seeds: range, runner: Runner) -> Record:
    """Return the median outcome of fitting the picked rows alone, and of fitting as many uniform ones."""
    outcomes = []
    for seed in seeds:
        options = replace(OPTIONS, sample_size=PICKED, correct=False, seed=seed)
        studied = study_to_fit(table, options, runner)
        pair = [run(studied, options, sample)[1] for sample in (None, studied.uniform_sample(PICKED))]
        held = holdout.score(studied, [fit.model for fit in pair])
        outcomes.append([_outcome(fit.record | {"holdout": each}) for fit, each in zip(pair, held, strict=True)])
    names = {"all training rows": whole["rows"], "picked and weighted": PICKED, "drawn uniformly": PICKED}
    fits = [
        {"name": name, "rows": rows, **dict(zip(("mae", "r2", "distance"), map(float, values), strict=True))}
        for (name, rows), values in zip(names.items(), [_outcome(whole), *np.median(outcomes, axis=0)], strict=True)
    ]
    return {"rows": PICKED, "seeds": len(seeds), "fits": fits}


def _outcome(record: Record) -> list[float]:
    return [record["holdout"]["mae"], record["holdout"]["r2"], record["distance"]]
