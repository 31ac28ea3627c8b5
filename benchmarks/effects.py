"""The workloads with large factors: panels of workers and firms, clicks with skewed ids, their entries and checks."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.answers import Answer, Call, Entry
from benchmarks.datasets import Data
from benchmarks.processes import WORKERS, command

YEARS, FEATURES = 10, [f"x{j}" for j in range(5)]
IDS = {"user": (200_000, 0.5), "ad": (33_000, 0.3), "site": (5_000, 0.2)}  # their levels, and their effects' spread
NUMBERS = [f"x{j}" for j in range(10)]
PANELS = {"panel": (0.1, 1), "panel-few-movers": (0.01, 1), "panel-100m": (0.1, 10), "small-panel": (0.1, 1)}
"""The share of workers who move each year, and the rows for each worker and year."""

FIXEST = """
arguments <- commandArgs(TRUE)
suppressMessages({library(fixest); library(arrow)})
setFixest_nthreads(2)
began <- proc.time()[["elapsed"]]
model <- as.formula(arguments[2])
rows <- as.data.frame(Scanner$create(open_dataset(arguments[1]), projection = all.vars(model))$ToTable())
fit <- (if (arguments[3] == "poisson") fepois else feols)(model, rows, cluster = ~worker, notes = FALSE, lean = TRUE)
cat(format(c(proc.time()[["elapsed"]] - began, coef(fit), se(fit)), digits = 15))
"""


def write(name: str, folder: Path, rows: int) -> None:
    """Write a panel with a file for each year and repeat, or the clicks."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    for number, columns in enumerate(_clicks(rows) if name == "clicks" else _panel(rows, *PANELS[name])):
        pq.write_table(pa.table(columns), folder / f"part-{number:04d}.parquet", row_group_size=250_000)


def _panel(rows: int, moving: float, repeats: int) -> Any:
    random, workers = np.random.default_rng(0), rows // YEARS // repeats
    firms = max(workers // 20, 2)
    of_worker, of_firm = random.normal(0, 0.5, workers), random.normal(0, 0.3, firms)
    firm = random.integers(firms, size=workers)
    for year in range(YEARS):
        firm = np.where(random.random(workers) < moving, random.integers(firms, size=workers), firm)
        effect = of_worker + of_firm[firm] + 0.02 * year
        for _ in range(repeats):
            x = random.standard_normal((len(FEATURES), workers)) + 0.3 * effect
            eta = np.linspace(-0.2, 0.3, len(x)) @ x + effect
            targets = {"y": eta + random.standard_normal(workers), "visits": random.poisson(np.exp(eta))}
            ids = {"worker": np.arange(workers), "firm": firm, "year": np.full(workers, 2010 + year)}
            yield targets | ids | dict(zip(FEATURES, x, strict=True))


def _clicks(rows: int, files: int = 20) -> Any:
    random = np.random.default_rng(0)
    effects = {name: random.normal(0, sd, levels) for name, (levels, sd) in IDS.items()}
    for _ in range(files):
        x, ids = random.standard_normal((len(NUMBERS), rows // files)), {}
        for name, own in effects.items():
            shares = 1 / (10 + np.arange(len(own)))
            ids[name] = random.permutation(
                np.repeat(np.arange(len(own)), random.multinomial(x.shape[1], shares / shares.sum()))
            )
        eta = np.linspace(-0.3, 0.3, len(x)) @ x - 1.5 + sum(own[ids[name]] for name, own in effects.items())
        clicked = random.random(len(eta)) < 1 / (1 + np.exp(-eta))
        yield {"y": clicked.astype(np.int8)} | ids | dict(zip(NUMBERS, x, strict=True))


def described(name: str, path: str, rows: int) -> Data:
    if name == "clicks":
        return Data(path, rows, "binomial", "y", NUMBERS, list(IDS))
    return Data(path, rows, "gaussian", "y", FEATURES, ["worker", "firm", "year"])


def entries(factors: str, family: str = "gaussian") -> list[Entry]:
    """Return samplegd and its peers, for a panel model that absorbs these `factors` and is clustered by worker."""
    formula = f"{'visits' if family == 'poisson' else 'y'} ~ {' + '.join(FEATURES)} | {factors}"

    def entry(name: str, kind: str, fit: Callable[..., Answer], workers: int = 0, once: bool = True) -> Entry:
        def setup(data: Data, scratch: Path) -> Call:
            return lambda: fit(data, formula, family, scratch) | {"formula": formula, "family": family}

        return Entry(name, kind, setup, workers, once)

    ours = entry("samplegd", "samplegd", _ours, WORKERS, False), entry("samplegd, threads", "samplegd", _ours, 0, False)
    peers = {"fixest": _fixest, "pyfixest": _pyfixest, "hdfe-stream": _hdfe_stream}
    whole = entry("samplegd, whole command", "samplegd", _whole_command, 0, False)
    return [*ours, whole, *(entry(name, "in-memory", _after_a_few_rows(fit), once=True) for name, fit in peers.items())]


def _after_a_few_rows(fit: Callable[..., Answer]) -> Callable[..., Answer]:
    """The warm-up gets one file, in which every worker is a singleton. It fits a small panel instead."""

    def warmed(data: Data, formula: str, family: str, scratch: Path) -> Answer:
        if Path(data.path).is_dir():
            return fit(data, formula, family, scratch)
        write("panel", scratch / "few", 20_000)
        return fit(described("panel", str(scratch / "few"), 20_000), formula, family, scratch)

    return warmed


def _table(record: dict[str, Any]) -> Answer:
    columns = {"estimates": record["coefficients"], "errors": record["std_errors"]}
    return {key: [own[name] for name in FEATURES] for key, own in columns.items()} | {"passes": record["passes"]}


def _trained(data: Data, **options: Any) -> Any:
    from samplegd.engine.current import current_runner
    from samplegd.options import Options
    from samplegd.workflows.train import train

    return train(data.path, Options(**options), current_runner())


def _ours(data: Data, formula: str, family: str, scratch: Path) -> Answer:
    return _table(_trained(data, formula=formula, family=family, cluster_by="worker").record)


def _whole_command(data: Data, formula: str, family: str, scratch: Path) -> Answer:
    from benchmarks.ours import COMMAND

    flags = "--formula", formula, "--family", family, "--cluster-by", "worker", "--json", "--out", str(scratch / "out")
    return _table(json.loads(command(COMMAND, "train", data.path, *flags)))


def _fixest(data: Data, formula: str, family: str, scratch: Path) -> Answer:
    """R's fixest behind R's Arrow. Starting R and loading the packages are not timed."""
    (scratch / "fit.R").write_text(FIXEST)
    seconds, *values = map(float, command("Rscript", str(scratch / "fit.R"), data.path, formula, family).split())
    answer = {"estimates": values[: len(FEATURES)], "errors": values[len(FEATURES) :]}
    _reference(data, formula, lambda: answer)
    return answer | {"seconds": seconds}


def _columns(data: Data, formula: str) -> list[str]:
    return [name for name in ("y", "visits", *data.features) if name in formula.split()]


def _pyfixest(data: Data, formula: str, family: str, scratch: Path) -> Answer:
    import polars as pl
    import pyfixest

    rows = pl.scan_parquet(data.files).select(_columns(data, formula)).collect().to_pandas()
    fitter = pyfixest.fepois if family == "poisson" else pyfixest.feols
    fit = fitter(formula, rows, vcov={"CRV1": "worker"}, copy_data=False, lean=True)
    return {"estimates": fit.coef().tolist(), "errors": fit.se().tolist()}


def _hdfe_stream(data: Data, formula: str, family: str, scratch: Path) -> Answer:
    import hdfe_stream

    fitter = hdfe_stream.fepois_stream if family == "poisson" else hdfe_stream.feols_stream
    fit = fitter(formula, f"{data.path}/*.parquet", workdir=scratch / "work", vcov={"CRV1": "worker"})
    return {"estimates": list(map(float, fit.beta)), "errors": list(map(float, fit.se))}


def _reference(data: Data, formula: str, fit: Callable[[], Answer]) -> Answer:
    """Return the answer that is stored beside the data, after storing that of `fit` if there is none."""
    stored = Path(data.path).with_name("effects-references.json")
    known = json.loads(stored.read_text()) if stored.exists() else {}
    if formula not in known:
        stored.write_text(json.dumps(known := known | {formula: fit()}))
    return known[formula]


def panel_error(answer: Answer, data: Data) -> float:
    """Return the worst gap from fixest, or without R from pyfixest. A 0.1% gap in an error counts as 0.01."""
    peer = _fixest if shutil.which("Rscript") else _pyfixest
    known = _reference(
        data, answer["formula"], lambda: peer(data, answer["formula"], answer["family"], Path(data.path).parent)
    )
    gaps = (np.array(answer["estimates"]) - known["estimates"]) / known["errors"]
    return max(np.abs(gaps).max(), 10 * np.abs(np.array(answer["errors"]) / known["errors"] - 1).max())


def _ours_shrunk(data: Data, scratch: Path) -> Call:
    """It estimates the spreads, which its peer is given."""

    def call() -> Answer:
        began, result = time.perf_counter(), _trained(data, target="y", shrink=list(IDS))
        seconds, record, effects = time.perf_counter() - began, result.record, {}
        for name, (levels, _) in IDS.items():
            own, table = np.zeros(levels), result.model.effects(name).table()
            own[table["level"].to_numpy()] = table["effect"].to_numpy()
            effects[name] = own.tolist()
        sds = {name: factor["sd"] for name, factor in record["factors"].items()}
        slopes = [record["intercept"], *(record["coefficients"][name] for name in NUMBERS)]
        return {"slopes": slopes, "effects": effects, "sds": sds, "passes": record["passes"], "seconds": seconds}

    return call


def _sklearn_shrunk(data: Data, scratch: Path) -> Call:
    """Sparse indicators, each scaled by its factor's true spread, so that alpha = 1 is the prior."""
    import polars as pl
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    def call() -> Answer:
        rows = pl.read_parquet(data.files)
        starts, n = np.cumsum([len(NUMBERS), *(levels for levels, _ in IDS.values())]), len(rows)
        values, places = np.empty((n, len(NUMBERS) + len(IDS))), np.empty((n, len(NUMBERS) + len(IDS)), np.int32)
        values[:, : len(NUMBERS)], values[:, len(NUMBERS) :] = rows[NUMBERS].to_numpy(), [sd for _, sd in IDS.values()]
        places[:, : len(NUMBERS)], places[:, len(NUMBERS) :] = (
            range(len(NUMBERS)),
            rows[list(IDS)].to_numpy() + starts[:-1],
        )
        ends = np.arange(n + 1, dtype=np.int32) * values.shape[1]
        x = sparse.csr_matrix((values.ravel(), places.ravel(), ends), (n, starts[-1]))
        fit = LogisticRegression(solver="newton-cg", tol=1e-8).fit(x, rows["y"].to_numpy())
        slopes, *own, _ = np.split(fit.coef_[0], starts)
        effects = {name: (each * sd).tolist() for (name, (_, sd)), each in zip(IDS.items(), own, strict=True)}
        return {
            "slopes": [*fit.intercept_, *slopes],
            "effects": effects,
            "sds": {name: sd for name, (_, sd) in IDS.items()},
        }

    return call


SHRUNK = [
    Entry("samplegd", "samplegd", _ours_shrunk, WORKERS),
    Entry("samplegd, threads", "samplegd", _ours_shrunk),
    Entry("scikit-learn newton-cg, tol=1e-8", "in-memory", _sklearn_shrunk, once=True),
]


def shrunk_error(answer: Answer, data: Data) -> float:
    """Return the worst gap of a coefficient or an effect from its best value given the others, in its errors."""
    import pandas as pd

    effects, slopes = {name: np.array(own) for name, own in answer["effects"].items()}, np.array(answer["slopes"])
    sums = {name: np.array([own, np.ones(len(own))]) / answer["sds"][name] ** 2 for name, own in effects.items()}
    dense = np.zeros((2, len(slopes)))
    for rows in map(pd.read_parquet, data.files):
        x = np.c_[np.ones(len(rows)), rows[NUMBERS]]
        means = 1 / (1 + np.exp(-x @ slopes - sum(own[rows[name]] for name, own in effects.items())))
        terms = means - rows["y"].to_numpy(), means * (1 - means)
        dense += [terms[0] @ x, terms[1] @ x**2]
        for name, own in sums.items():
            own += [np.bincount(rows[name], each, own.shape[1]) for each in terms]
    return max(np.abs(gradient / np.sqrt(curvature)).max() for gradient, curvature in (dense, *sums.values()))
