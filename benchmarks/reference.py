"""The full-data optimum, found by Fisher scoring with NumPy and SciPy. It shares no code with samplegd."""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from scipy import sparse, special
from threadpoolctl import threadpool_limits

from benchmarks.answers import INTERCEPT, MISSING, flat
from benchmarks.datasets import Data

LAST_STEP = 1e-3  # in standard errors; the error after such a step is smaller by about sqrt(rows)
BATCH_ROWS = 16_384


@dataclass(frozen=True)
class Reference:
    names: list[str]  # the intercept, the numbers, their indicators, the levels; class by class if multinomial
    coefficients: np.ndarray
    information: np.ndarray  # X'WX, which for least squares is the Gram matrix of [1, X]
    dispersion: float
    rows: int

    @property
    def std_errors(self) -> np.ndarray:
        return np.sqrt(self.dispersion * np.diag(np.linalg.inv(self.information)))

    @property
    def means(self) -> np.ndarray:
        """Of the features; for least squares only, like `covariance`."""
        return self.information[0, 1:] / self.rows

    @property
    def covariance(self) -> np.ndarray:
        return self.information[1:, 1:] / self.rows - np.outer(self.means, self.means)


@dataclass(frozen=True)
class _Encoding:
    fills: dict[str, float]  # the means of the numbers that have nulls
    levels: dict[str, list[str]]  # without each reference level
    classes: list[str]  # without the reference class


def reference(data: Data) -> Reference:
    """Computed once, and kept beside the data."""
    cache = Path(data.path).with_name("reference.npz")
    if not cache.exists():
        unfinished = cache.with_name("unfinished.npz")
        np.savez(unfinished, **vars(_solve(data)))
        unfinished.replace(cache)
    with np.load(cache) as saved:
        arrays = saved["coefficients"], saved["information"]
        return Reference(saved["names"].tolist(), *arrays, float(saved["dispersion"]), int(saved["rows"]))


def _encoding(data: Data) -> _Encoding:
    rows = pl.scan_parquet(data.files).drop_nulls(data.target)

    def later_values(name: str) -> list[str]:
        values = rows.select(name).unique().collect(engine="streaming")[name]
        return sorted(values.drop_nulls())[1:] + [MISSING] * values.has_nulls()

    numbers = pl.col(data.numbers).cast(pl.Float64)
    means = rows.select(pl.when(numbers.null_count() > 0).then(numbers.mean())).collect(engine="streaming")
    return _Encoding(
        {name: mean for name, mean in means.row(0, named=True).items() if mean is not None},
        {name: later_values(name) for name in data.categories},
        later_values(data.target) if data.family == "multinomial" else [],
    )


def _names(data: Data, encoding: _Encoding) -> list[str]:
    names = [INTERCEPT, *data.numbers, *(f"{name}={MISSING}" for name in encoding.fills)]
    names += [f"{name}={level}" for name, levels in encoding.levels.items() for level in levels]
    return [f"{label}:{name}" for label in encoding.classes for name in names] or names


def _one_hot(values: pl.Series, levels: list[str]) -> sparse.csr_array:
    codes = values.fill_null(MISSING).cast(pl.Enum(levels), strict=False).to_physical()
    starts = np.append(0, np.cumsum(codes.is_not_null().to_numpy()))
    return sparse.csr_array((np.ones(starts[-1]), codes.drop_nulls().to_numpy(), starts), (len(values), len(levels)))


def _batches(data: Data, encoding: _Encoding, file: str) -> Iterator[tuple[np.ndarray, sparse.csr_array, np.ndarray]]:
    """The design's dense columns, its one-hot columns, and the target with one column per output."""
    for batch in pq.ParquetFile(file).iter_batches(BATCH_ROWS, columns=data.columns, use_threads=False):
        frame = pl.DataFrame(batch).drop_nulls(data.target)
        numbers = {name: frame[name].cast(pl.Float64).to_numpy() for name in data.numbers}
        holes = {name: np.isnan(numbers[name]) for name in encoding.fills}
        numbers |= {name: np.where(holes[name], mean, numbers[name]) for name, mean in encoding.fills.items()}
        dense = np.array([np.ones(len(frame)), *numbers.values(), *holes.values()]).T
        hot = [sparse.csr_array((len(frame), 0)), *(_one_hot(frame[c], held) for c, held in encoding.levels.items())]
        target = frame[data.target]
        y = _one_hot(target, encoding.classes).toarray() if encoding.classes else target.to_numpy()[:, None]
        yield dense, sparse.hstack(hot, format="csr"), y


def _score(family: str, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, Callable[[int, int], np.ndarray]]:
    """Each row's score in `eta`, and its information for a pair of outputs."""
    if family == "gaussian":
        return y - eta, lambda a, b: np.ones(len(y))
    if family in ("binomial", "multinomial"):
        p = special.softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1)[:, 1:] if y.shape[1] > 1 else special.expit(eta)
        return y - p, lambda a, b: p[:, a] * ((a == b) - p[:, b])
    mu, power = np.exp(eta), {"poisson": 1, "tweedie": 1.5}[family]
    return (y - mu) * mu ** (1 - power), lambda a, b: mu[:, 0] ** (2 - power)


def _gram(dense: np.ndarray, hot: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    weighted = dense * weights[:, None]
    if not hot.shape[1]:
        return dense.T @ weighted
    cross = hot.T @ weighted
    return np.block([[dense.T @ weighted, cross.T], [cross, (hot.T @ (hot * weights[:, None])).toarray()]])


def _sums(data: Data, encoding: _Encoding, coefficients: np.ndarray, file: str) -> list[Any]:
    """One file's score, information, Pearson statistic and row count."""
    outputs = range(len(encoding.classes) or 1)
    by_output = coefficients.reshape(len(outputs), -1).T
    total: list[Any] = [0, 0, 0, 0]
    for dense, hot, y in _batches(data, encoding, file):
        width = dense.shape[1]
        score, weights = _score(data.family, y, dense @ by_output[:width] + hot @ by_output[width:])
        sums = [
            np.vstack([dense.T @ score, hot.T @ score]).T.ravel(),
            np.block([[_gram(dense, hot, weights(a, b)) for b in outputs] for a in outputs]),
            np.sum(score[:, 0] ** 2 / weights(0, 0)),
            len(y),
        ]
        total = _total([total, sums])
    return total


def _total(parts: list[list[Any]]) -> list[Any]:
    return [sum(terms) for terms in zip(*parts, strict=True)]


def _solve(data: Data) -> Reference:
    encoding = _encoding(data)
    names = _names(data, encoding)
    truth = Path(data.path).with_name("truth.json")
    start = flat(json.loads(truth.read_text())) if truth.exists() else {}
    coefficients = np.array([start.get(name, 0.0) for name in names])
    for _ in range(30):
        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
            files = list(pool.map(partial(_sums, data, encoding, coefficients), data.files))
        score, information, pearson, rows = _total(files)
        step = np.linalg.solve(information, score)
        coefficients = coefficients + step
        dispersion = pearson / (rows - len(names)) if data.family in ("gaussian", "tweedie") else 1.0
        if step @ score < dispersion * LAST_STEP**2:
            return Reference(names, coefficients, information, dispersion, rows)
    raise RuntimeError(f"The reference fit of {data.path} did not converge.")
