"""The in-memory peers, scikit-learn and glum behind Polars, and the bare read."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.answers import MISSING, Answer, Call, Entry, named
from benchmarks.datasets import Data

EPOCHS = 5
READS = 50  # the most pieces in which a folder is read


def bare_read(mapped: bool = False) -> Entry:
    """Decode the same columns and drop them: one thread per core, each on its own run of row groups."""

    def setup(data: Data, scratch: Path) -> Call:
        import pyarrow.parquet as pq

        cores = os.cpu_count() or 1
        shares = 1 if len(data.files) >= cores else cores

        def read(task: tuple[str, int]) -> None:
            file = pq.ParquetFile(task[0], memory_map=mapped, pre_buffer=False, read_dictionary=data.categories)
            groups = range(task[1], file.num_row_groups, shares)
            for _ in file.iter_batches(16_384, groups, data.columns, use_threads=False):
                pass

        def call() -> Answer:
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(read, [(file, share) for file in data.files for share in range(shares)]))
            return {}

        return call

    return Entry("bare read, mapped" if mapped else "bare read", "baseline", setup)


def arrays(data: Data, order: Literal["C", "F"]) -> tuple[np.ndarray, np.ndarray]:
    """Numeric features in the layout that the solver wants, so that it makes no copy of its own.

    Filling one array from a few files at a time takes half the memory of `read_parquet(...).to_numpy()`, and less time.
    """
    import polars as pl

    files = data.files
    step = -(-len(files) // READS)
    scans = [pl.scan_parquet(files[i : i + step]) for i in range(0, len(files), step)]
    ends = np.cumsum([0, *(count.item() for count in pl.collect_all(scan.select(pl.len()) for scan in scans))])
    X, floats = np.empty((ends[-1], len(data.numbers)), order=order), {pl.selectors.decimal(): pl.Float64}

    def fill(index: int) -> pl.Series:
        frame, rows = scans[index].select(data.columns).cast(floats).collect(), X[ends[index] : ends[index + 1]]
        if order == "C":
            rows[:] = frame[data.numbers].to_numpy(order="c")
        else:
            for column, name in zip(rows.T, data.numbers, strict=True):
                column[:] = frame[name].to_numpy()
        return frame[data.target]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        target = pl.concat(pool.map(fill, range(len(scans))))
    if target.dtype == pl.String:
        target = target.cast(pl.Enum(target.unique().sort())).to_physical()
    return X, target.to_numpy()


def standardised(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale in place, and return the shift and the scale. Estimates from some rows condition a fit as well."""
    some = X[:: max(1, len(X) // 20_000)]
    shift, scale = some.mean(axis=0), some.std(axis=0)
    X -= shift
    X /= scale
    return shift, scale


def unscaled(data: Data, model: Any, shift: Any = 0.0, scale: Any = 1.0) -> Answer:
    slopes = np.atleast_2d(model.coef_) / scale
    intercepts = model.intercept_ - (slopes * shift).sum(axis=1)
    if len(slopes) == 1:
        return named(data.numbers, intercepts[0], slopes[0])
    fits = [named(data.numbers, a - intercepts[0], b - slopes[0]) for a, b in zip(intercepts, slopes, strict=True)]
    return {key: {f"class{k}": fit[key] for k, fit in enumerate(fits)} for key in ("intercept", "coefficients")}


def _estimator(family: str, solver: str, settings: dict[str, Any]) -> Any:
    from sklearn import linear_model as lm

    if solver == "LassoCV":
        return lm.LassoCV(cv=5, alphas=100, copy_X=False, precompute=True, max_iter=100_000, **settings)
    if family == "gaussian":
        return lm.Ridge(alpha=0, solver=solver, copy_X=False, **settings)
    if family in ("binomial", "multinomial"):
        return lm.LogisticRegression(alpha=0, solver=solver, max_iter=1000, **settings)
    if family == "poisson":
        return lm.PoissonRegressor(alpha=0, solver=solver, max_iter=1000, **settings)
    return lm.TweedieRegressor(power=1.5, link="log", alpha=0, solver=solver, max_iter=1000, **settings)


def _title(library: str, solver: str, settings: dict[str, Any]) -> str:
    return ", ".join([f"{library} {solver}", *(f"{name}={value}" for name, value in settings.items())])


def sklearn(solver: str, order: Literal["C", "F"] = "C", scaled: bool = False, **settings: Any) -> Entry:
    def setup(data: Data, scratch: Path) -> Call:
        from sklearn import set_config

        set_config(assume_finite=True)

        def call() -> Answer:
            X, y = arrays(data, order)
            scaling = standardised(X) if scaled else ()
            model = _estimator(data.family, solver, settings).fit(X, y)
            return {**unscaled(data, model, *scaling), "alpha": float(getattr(model, "alpha_", 0))}

        return call

    variant = solver + ", standardised" * scaled
    return Entry(_title("scikit-learn", variant, settings), "in-memory", setup)


def sklearn_pca() -> Entry:
    """The covariance gives the standardised PCA too, so the peer is spared scaling the rows."""

    def setup(data: Data, scratch: Path) -> Call:
        from sklearn import set_config
        from sklearn.decomposition import PCA

        set_config(assume_finite=True)
        model = PCA(svd_solver="covariance_eigh", copy=False)
        return lambda: {"covariance": model.fit(arrays(data, "F")[0]).get_covariance().tolist()}

    return Entry("scikit-learn covariance_eigh", "in-memory", setup)


def sklearn_sgd() -> Entry:
    """The time of one more epoch, which leaves out the checks of the input."""

    def setup(data: Data, scratch: Path) -> Call:
        from sklearn.linear_model import SGDRegressor

        X, y = arrays(data, "C")
        scaling = standardised(X)

        def call() -> Answer:
            seconds = []
            for epochs in (1, EPOCHS):
                started = time.perf_counter()
                model = SGDRegressor(penalty=None, max_iter=epochs, tol=None, random_state=0).fit(X, y)
                seconds.append(time.perf_counter() - started)
            return {**unscaled(data, model, *scaling), "seconds": (seconds[1] - seconds[0]) / (EPOCHS - 1)}

        return call

    return Entry("scikit-learn SGDRegressor", "in-memory", setup)


def _mixed_design(data: Data) -> tuple[Any, np.ndarray, list[str]]:
    """The encoding that samplegd applies, as a tabmat matrix in which categories stay integer codes."""
    import polars as pl
    import tabmat

    text = pl.col(data.categories).fill_null(MISSING).cast(pl.Categorical)
    frame = pl.scan_parquet(data.files).select(*data.numbers, text, data.target).drop_nulls(data.target).collect()
    numbers = pl.col(data.numbers).cast(pl.Float64)
    holes = [pl.col(name).is_null().alias(f"{name}={MISSING}") for name in data.numbers if frame[name].has_nulls()]
    dense = frame.select(numbers.fill_null(numbers.mean()), *holes)
    blocks, names = [tabmat.DenseMatrix(dense.to_numpy())], dense.columns
    for name in data.categories:
        levels = sorted(frame[name].unique(), key=lambda level: (level == MISSING, level))
        codes = frame[name].cast(pl.Enum(levels)).to_physical().to_numpy().astype(np.int32)
        blocks.append(tabmat.CategoricalMatrix(codes, categories=np.array(levels), drop_first=True))
        names += [f"{name}={level}" for level in levels[1:]]
    return tabmat.SplitMatrix(blocks), frame[data.target].to_numpy(), names


def glum(solver: str = "irls-ls", order: Literal["C", "F"] = "F", **settings: Any) -> Entry:
    def setup(data: Data, scratch: Path) -> Call:
        from glum import GeneralizedLinearRegressor

        family = "tweedie (1.5)" if data.family == "tweedie" else data.family

        def call() -> Answer:
            X, y, names = _mixed_design(data) if data.categories else (*arrays(data, order), data.numbers)
            model = GeneralizedLinearRegressor(family=family, alpha=0, solver=solver, **settings).fit(X, y)
            return named(names, model.intercept_, model.coef_)

        return call

    return Entry(_title("glum", solver, settings), "in-memory", setup)
