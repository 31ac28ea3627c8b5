"""The classic tutorial on stochastic descent: California house values on median income."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.preprocessing import minmax_scale

from samplegd.data.failures import reported
from samplegd.data.outputs import redact
from samplegd.data.outputs.folder import StorageOptions
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.examples.gd_regressor import fixed_steps, plain_least_squares
from samplegd.examples.lines import line_views, points
from samplegd.options import Options
from samplegd.solvers.driver import Descent, descend
from samplegd.workflows.describe import describe
from samplegd.workflows.train import train

# The two usual forms of the data: the columns of income and value, and what divides the value.
FORMS = (("median_income", "median_house_value", 100_000), ("MedInc", "MedHouseVal", 1))
FILTERS = ("value < 3.5", "income < 8")
START, RATE, STEPS, BATCH = 0.5, 0.005, 100, 2
SEEDS, UNDER = 1000, 0.40


def load_housing(path: str | None, storage_options: StorageOptions = None) -> pd.DataFrame:
    """The columns `income` and `value`, from a CSV or Parquet file, or without one from scikit-learn's loader."""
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


def reproduce_housing(frame: pd.DataFrame, runner: Runner, seed: int = 0) -> dict[str, Any]:
    x, y = frame["income"].to_numpy(), frame["value"].to_numpy()
    objective, start = plain_least_squares(x[:, None], y), np.full(2, START)

    def stochastic(seed: int, epochs: int) -> Descent:
        """Each epoch ends with the error on all the rows, so few epochs are quicker and many give the path."""
        settings = fixed_steps(RATE, epochs, solver="minibatch", batch_size=BATCH, draws=STEPS // epochs, seed=seed)
        return descend(objective, settings, start)

    best = train(frame, Options(target="value"), runner).record
    b, m = best["intercept"], best["coefficients"]["income"]
    sgd = _ending(stochastic(seed, STEPS), STEPS * BATCH)
    batch = _ending(descend(objective, fixed_steps(RATE, STEPS), start), STEPS * len(y))
    errors = np.array([2 * stochastic(each, 1).history[-1].loss for each in range(seed, seed + SEEDS)])
    counts, edges = np.histogram(errors, 60)
    panels = {"Stochastic": (objective, {"SGD": sgd["path"]}), "Batch": (objective, {"batch descent": batch["path"]})}
    seeds = {"count": SEEDS, "median_mse": float(np.median(errors)), "under": UNDER}
    return {
        "name": "housing",
        "rows": len(y),
        "seed": seed,
        "filters": list(FILTERS),
        "recipe": f"From m = b = {START}, {STEPS} steps at rate {RATE} on the mean squared error. A stochastic step "
        f"draws {BATCH} rows with replacement, and a batch step uses them all",
        "described": describe(frame, Options(), runner),
        "optimum": {"m": m, "b": b, "mse": best["deviance"] / len(y), "rows_read": len(y)},
        "sgd": sgd,
        "batch": batch,
        "seeds": seeds | {"share_under": float(np.mean(errors < UNDER)), "counts": counts, "edges": edges},
        "views": line_views(x, y, sgd["path"], panels, [b, m], [0, 1]) | {"scaled": points(*minmax_scale(frame).T)},
    }


def _ending(descent: Descent, rows_read: int) -> dict[str, Any]:
    path, errors = [epoch.v.tolist() for epoch in descent.history], [2 * epoch.loss for epoch in descent.history]
    return {
        "m": path[-1][1],
        "b": path[-1][0],
        "mse": errors[-1],
        "rows_read": rows_read,
        "path": path,
        "history": errors,
    }
