"""The classic tutorial on stochastic descent: California house values on median income."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.preprocessing import minmax_scale

from samplegd.common.redaction import redact
from samplegd.data.failures import reported
from samplegd.data.outputs.folder import StorageOptions
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.examples.gd_regressor import fixed_steps, plain_least_squares
from samplegd.examples.lines import line_views, points
from samplegd.options import Options
from samplegd.result import Record, Result
from samplegd.solvers.driver import Descent, descend
from samplegd.workflows.describe import Description, describe
from samplegd.workflows.train import train

# The two usual forms of the data: the columns of income and value, and what divides the value.
FORMS = (("median_income", "median_house_value", 100_000), ("MedInc", "MedHouseVal", 1))
FILTERS = ("value < 3.5", "income < 8")
START, RATE, STEPS, BATCH = 0.5, 0.005, 100, 2
SEEDS, UNDER = 1000, 0.40
RECIPE = (
    f"From m = b = {START}, {STEPS} steps at rate {RATE} on the mean squared error. A stochastic step draws {BATCH} "
    "rows with replacement, and a batch step uses them all"
)


@dataclass(frozen=True)
class Housing(Result):
    """The tutorial's two descents, beside the exact optimum."""

    name: str
    rows: int
    seed: int
    filters: tuple[str, ...]
    recipe: str
    described: Description
    optimum: Record  # the slope `m`, the intercept `b`, the `mse` and the `rows_read`
    sgd: Record  # the same, with the `path` and the error's `history`
    batch: Record
    seeds: Record  # the spread of stochastic descent's last error, over many seeds
    views: Record


def load_housing(path: str | None, storage_options: StorageOptions = None) -> pd.DataFrame:
    """Return the columns `income` and `value`, from a CSV or Parquet file, or else from scikit-learn's loader."""
    if path is None:
        with reported(InputError, "Give the California housing data with --data, since scikit-learn cannot fetch it"):
            frame = datasets.fetch_california_housing(as_frame=True).frame
        return _two_columns(frame, "scikit-learn's data")
    with reported(InputError, f"Cannot read --data {redact(path)}", storage_options):
        read = pd.read_csv if ".csv" in path.lower() else pd.read_parquet
        return _two_columns(read(path, storage_options=storage_options or None), f"--data {redact(path)}")


def _two_columns(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    for income, value, unit in FORMS:
        if {income, value} <= set(frame.select_dtypes("number")):
            kept = pd.DataFrame({"income": frame[income], "value": frame[value] / unit}).astype(float).dropna()
            if (kept := kept.query(" and ".join(FILTERS)))["income"].nunique() < 2:
                raise InputError(f"{name} has too few rows with {' and '.join(FILTERS)} to fit a line.")
            return kept.reset_index(drop=True)
    raise InputError(f"{name} needs the numeric columns {', or '.join(f'{a} and {b}' for a, b, _ in FORMS)}.")


def reproduce_housing(frame: pd.DataFrame, runner: Runner, seed: int = 0) -> Housing:
    """Fit value on income by least squares, by batch descent, and by stochastic descent from `seed` onwards."""
    x, y = frame["income"].to_numpy(), frame["value"].to_numpy()
    objective, start = plain_least_squares(x[:, None], y), np.full(2, START)

    def stochastic(seed: int, epochs: int) -> Descent:
        """Take all the steps in `epochs`. Each ends with the error on every row, so fewer are quicker."""
        settings = fixed_steps(RATE, epochs, solver="minibatch", batch_size=BATCH, draws=STEPS // epochs, seed=seed)
        return descend(objective, settings, start)

    best = train(frame, Options(target="value"), runner).record
    b, m = best["intercept"], best["coefficients"]["income"]
    sgd = _ending(stochastic(seed, STEPS), STEPS * BATCH)
    batch = _ending(descend(objective, fixed_steps(RATE, STEPS), start), STEPS * len(y))
    errors = np.array([2 * stochastic(each, 1).history[-1].loss for each in range(seed, seed + SEEDS)])
    counts, edges = np.histogram(errors, 60)
    seeds = {"count": SEEDS, "median_mse": np.median(errors), "under": UNDER, "share_under": np.mean(errors < UNDER)}
    seeds |= {"counts": counts, "edges": edges}
    panels = {"Stochastic": (objective, {"SGD": sgd["path"]}), "Batch": (objective, {"batch descent": batch["path"]})}
    views = line_views(x, y, sgd["path"], panels, [b, m], [0, 1]) | {"scaled": points(*minmax_scale(frame).T)}
    optimum = {"m": m, "b": b, "mse": best["deviance"] / len(y), "rows_read": len(y)}
    described = describe(frame, Options(), runner)
    return Housing("housing", len(y), seed, FILTERS, RECIPE, described, optimum, sgd, batch, seeds, views)


def _ending(descent: Descent, rows_read: int) -> Record:
    path, errors = [epoch.v.tolist() for epoch in descent.history], [2 * epoch.loss for epoch in descent.history]
    b, m = path[-1]
    return {"m": m, "b": b, "mse": errors[-1], "rows_read": rows_read, "path": path, "history": errors}
