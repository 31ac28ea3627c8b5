"""The formula workload: a portfolio of motor policies, the entries that fit it, and the exact fit to judge them by."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.answers import Answer, Call, Entry
from benchmarks.datasets import Data
from benchmarks.processes import WORKERS, command

FORMULA = "bs(age, df=8) * sex + bs(car, df=6) + bs(log(density), df=6) + region + brand * fuel"
INNER_KNOTS = {"age": 5, "car": 3, "density": 3}
LEVELS = {
    "sex": ["f", "m"],
    "region": [f"R{k:02d}" for k in range(22)],
    "brand": [f"B{k:02d}" for k in range(12)],
    "fuel": ["diesel", "petrol"],
}
PROBES = 2000  # the first rows, whose predictions are an entry's answer


def write_policies(folder: Path, rows: int, files: int) -> None:
    """Write policies with about one claim in ten years, skewed levels, and curves in age, car and density."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    truth = np.random.default_rng(0)
    region, brand, both = truth.normal(0, 0.15, 22), truth.normal(0, 0.1, 12), truth.normal(0, 0.05, (12, 2))
    for file in range(files):
        random, n = np.random.default_rng([1, file]), rows // files + (file < rows % files)
        shares = {name: 1 / (2 + np.arange(len(own))) for name, own in LEVELS.items()}
        codes = {name: random.choice(len(share), n, p=share / share.sum()) for name, share in shares.items()}
        age = np.minimum(18 + random.gamma(3.5, 8, n), 100).astype(np.int32)
        car = np.minimum(random.gamma(1.6, 4.5, n), 40).astype(np.int32)
        density = np.clip(random.lognormal(6, 1.8, n), 1, 27_000).round()
        exposure = np.minimum(random.uniform(0.02, 1.3, n), 1).round(2)
        eta = -2.9 + np.exp((18 - age) / 7) * (0.7 + 0.5 * codes["sex"]) + 0.5 * np.exp(-car / 2) - 0.01 * car
        eta += 0.08 * np.log(density) + region[codes["region"]] + brand[codes["brand"]]
        claims = random.poisson(exposure * np.exp(eta + both[codes["brand"], codes["fuel"]]))
        numbers = {"claims": claims.astype(np.int32), "exposure": exposure, "age": age, "car": car, "density": density}
        table = pa.table(numbers | {name: pa.array(LEVELS[name]).take(own) for name, own in codes.items()})
        pq.write_table(table, folder / f"part-{file:04d}.parquet")


def _probes(data: Data) -> Any:
    import pandas as pd

    return pd.read_parquet(data.files[0]).head(PROBES)


def _answer(model: Any, probes: Any, passes: float) -> Answer:
    splines = (factor for factor in model.predictor.design.factors.values() if hasattr(factor, "knots"))
    eta = model.decision_function(probes.assign(exposure=1.0))
    return {"eta": eta.tolist(), "knots": [factor.knots for factor in splines], "passes": passes}


def _ours(data: Data, scratch: Path) -> Call:
    from samplegd.engine.current import current_runner
    from samplegd.options import Options
    from samplegd.workflows.train import train

    probes = _probes(data)

    def call() -> Answer:
        options = Options(formula=f"claims ~ {FORMULA}", family="poisson", exposure="exposure")
        result = train(data.path, options, current_runner())
        return _answer(result.model, probes, result.cost.passes)

    return call


def _whole_command(data: Data, scratch: Path) -> Call:
    from benchmarks.ours import COMMAND
    from samplegd.model import load_model

    flags = "--formula", f"claims ~ {FORMULA}", "--family", "poisson", "--exposure", "exposure", "--json"

    def call() -> Answer:
        began = time.perf_counter()
        record = json.loads(command(COMMAND, "train", data.path, *flags, "--out", str(scratch / "out")))
        seconds = time.perf_counter() - began
        return _answer(load_model(scratch / "out"), _probes(data), record["passes"]) | {"seconds": seconds}

    return call


def glum_formula(**settings: Any) -> Entry:
    """glum's formula interface behind Polars, which reads the text as categories. Its knots are exact quantiles."""

    def setup(data: Data, scratch: Path) -> Call:
        import polars as pl
        from glum import GeneralizedLinearRegressor

        def call() -> Answer:
            levels = (pl.col(name).cast(pl.Enum(own)) for name, own in LEVELS.items())
            frame = pl.scan_parquet(data.files).with_columns(levels).collect().to_pandas()
            own = {"family": "poisson", "alpha": 0, "drop_first": True, "solver": "irls-ls"}
            model = GeneralizedLinearRegressor(formula=f"claims ~ {FORMULA}", **own, **settings)
            model.fit(frame, offset=np.log(frame["exposure"].to_numpy()))
            return {"eta": np.log(model.predict(frame.head(PROBES))).tolist(), "knots": None}

        return call

    return Entry(", ".join(["glum formula", *(f"{k}={v}" for k, v in settings.items())]), "in-memory", setup)


OURS = Entry("samplegd", "samplegd", _ours, WORKERS)
WHOLE_COMMAND = Entry("samplegd", "samplegd", _whole_command)


def error(answer: Answer, data: Data) -> float:
    """Return the worst gap of a prediction, in standard errors, from the exact fit on the entry's own knots."""
    import pandas as pd

    values = pd.read_parquet(data.path, columns=list(INNER_KNOTS)).astype(float)
    values["density"] = np.log(values["density"])
    exact = [np.quantile(values[name], np.arange(1, k + 1) / (k + 1)) for name, k in INNER_KNOTS.items()]
    each = zip(values.min(), answer["knots"] or exact, values.max(), strict=True)
    knots = [[*[low] * 4, *map(float, inner), *[high] * 4] for low, inner, high in each]
    stored = Path(data.path).with_name("formula-references.json")
    known, key = json.loads(stored.read_text()) if stored.exists() else {}, json.dumps(knots)
    if key not in known:
        stored.write_text(json.dumps(known := known | {key: _exact_fit(data, knots)}))
    eta, errors = np.array(known[key])
    return np.max(np.abs(answer["eta"] - eta) / errors)


def _matrix(frame: Any, knots: list[list[float]]) -> np.ndarray:
    """Return the dense design matrix, from SciPy's B-splines and pandas' dummies."""
    import pandas as pd
    from scipy.interpolate import BSpline

    points = frame["age"], frame["car"], np.log(frame["density"])
    splines = (BSpline.design_matrix(x.astype(float), t, 3, True) for x, t in zip(points, knots, strict=True))
    age, car, density = (spline.toarray()[:, 1:] for spline in splines)
    sex, region, brand, fuel = (np.eye(len(v))[pd.Categorical(frame[n], v).codes, 1:] for n, v in LEVELS.items())
    return np.hstack([np.ones((len(frame), 1)), age, sex, age * sex, car, density, region, brand, fuel, brand * fuel])


def _blocks(data: Data, knots: list[list[float]]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    import pandas as pd

    for frame in map(pd.read_parquet, data.files):
        yield _matrix(frame, knots), frame["claims"].to_numpy(), frame["exposure"].to_numpy()


def _exact_fit(data: Data, knots: list[list[float]]) -> list[list[float]]:
    """Return the probes' linear predictors and standard errors, by Newton's method on all the rows."""
    probes, _, _ = next(_blocks(data, knots))
    probes, beta = probes[:PROBES], -2.2 * np.eye(1, probes.shape[1])[0]
    for _ in range(30):
        gradient, hessian = np.zeros(len(beta)), np.zeros((len(beta), len(beta)))
        for x, claims, exposure in _blocks(data, knots):
            means = exposure * np.exp(x @ beta)
            gradient += (claims - means) @ x
            x *= np.sqrt(means)[:, None]
            hessian += x.T @ x
        beta += (step := np.linalg.solve(hessian, gradient))
        if step @ gradient < 1e-6:
            return [(probes @ beta).tolist(), np.sqrt((probes @ np.linalg.inv(hessian) * probes).sum(axis=1)).tolist()]
    raise RuntimeError("The reference fit did not converge.")
