"""Make data, fit it, and judge the fit by statsmodels."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import statsmodels.api as sm
from scipy.special import expit

from samplegd.data.outputs import publish
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options
from samplegd.workflows.predict import predict
from samplegd.workflows.train import train

FAMILIES = {"gaussian": sm.families.Gaussian, "binomial": sm.families.Binomial, "poisson": sm.families.Poisson}


def outcome(eta, family, random):
    if family == "binomial":
        return (random.random(len(eta)) < expit(eta)).astype(int)
    return random.poisson(np.exp(eta)) if family == "poisson" else eta + random.standard_normal(len(eta))


def table(rows, family="gaussian", columns=5, seed=0):
    """Correlated columns x0, x1, ... on different scales, and a target y."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns)) @ (np.eye(columns) + 0.3 * random.standard_normal((columns, columns)))
    y = outcome(x @ random.standard_normal(columns) * 0.7 / columns**0.5 + 0.2, family, random)
    return pd.DataFrame(x * 10.0 ** random.integers(-2, 3, columns) + 3).add_prefix("x").assign(y=y)


def mixed(rows=30_000, family="binomial", seed=0):
    random = np.random.default_rng(seed)
    frame = table(rows, columns=2, seed=seed).assign(
        plan=random.choice(["gold", "basic", "free", None], rows, p=[0.1, 0.5, 0.35, 0.05]),
        count=random.integers(0, 9, rows),
        member=random.random(rows) < 0.3,
    )
    frame["y"] = outcome(0.3 * frame.y + 0.5 * (frame.plan == "gold") - 0.1 * frame["count"], family, random)
    frame.loc[random.random(rows) < 0.1, "x1"] = np.nan
    return frame


def write(frame, folder, files=4, **parquet):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    whole = pa.Table.from_pandas(frame, preserve_index=False)
    for i, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        pq.write_table(whole.slice(rows[0], len(rows)), folder / f"part-{i:04d}.parquet", **parquet)
    return folder


def fit(data, target="y", runner=None, **options):
    return train(data, Options(target=target, **options), runner or LocalRunner())


def predicted(model, data, out, keep=()):
    with publish(out, [], rows=True) as stage:
        record = stage.commit(predict(model, data, LocalRunner(), stage.parts, keep).record)
    return record, pd.read_parquet(out)


def design(frame, names):
    """The encoded columns that a record names, built with pandas, after a constant."""
    columns = {"const": np.ones(len(frame))}
    for name in names:
        column, _, level = name.partition("=")
        if name in frame:
            columns[name] = frame[name].astype(float).fillna(frame[name].astype(float).mean())
        else:
            columns[name] = frame[column].isna() if level == "(missing)" else frame[column].astype(str) == level
    return pd.DataFrame(columns, index=frame.index).astype(float)


def oracle(frame, record, family=None, target="y", fit_options=None, **model):
    """statsmodels' fit on the record's encoding, less the columns that the record says add nothing."""
    x = design(frame, [name for name in record["coefficients"] if name not in record["aliased"]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        glm = sm.GLM(frame[target].astype(float), x, family=family or FAMILIES[record["family"]](), **model)
        return glm.fit(tol=1e-11, tol_criterion="params", rtol=1e-10, maxiter=40, **(fit_options or {}))


def gaps(record, reference):
    """Each coefficient's gap, in the reference's standard errors."""
    ours = pd.Series({"const": record["intercept"], **record["coefficients"]})[reference.params.index]
    return ((ours - reference.params) / reference.bse).abs()


def true_distance(record, reference):
    ours = pd.Series({"const": record["intercept"], **record["coefficients"]})[reference.params.index]
    gap, errors = (ours - reference.params).to_numpy(), reference.bse.to_numpy()
    correlation = reference.cov_params().to_numpy() / errors / errors[:, None]
    return np.sqrt((gap / errors) @ np.linalg.solve(correlation, gap / errors))


def assert_full_data_answer(record, reference):
    assert record["converged"]
    assert gaps(record, reference).max() < 0.01
    assert record["distance"] >= 0.9 * true_distance(record, reference) - 1e-6


def assert_same_model(a, b, within=0.02):
    assert a["coefficients"].keys() == b["coefficients"].keys()
    assert abs(a["intercept"] - b["intercept"]) <= within * a["intercept_std_error"]
    for name, value in a["coefficients"].items():
        assert abs(value - b["coefficients"][name]) <= within * (a["std_errors"][name] or 0), name
