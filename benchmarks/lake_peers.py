"""The in-memory peers, with readers that fetch from the same store. Each may have many requests in flight."""

import os
from collections.abc import Callable

import numpy as np

from benchmarks.answers import Answer, named
from benchmarks.datasets import Data
from benchmarks.lake_store import KEY, REGION, SECRET

IN_FLIGHT = 64
os.environ.setdefault("POLARS_CONCURRENCY_BUDGET", str(IN_FLIGHT))

Read = Callable[[Data, str, str], tuple[np.ndarray, np.ndarray]]
"""From the data, its URL and the store's endpoint to the features, in Fortran order, and the target."""


def _polars(data: Data, url: str, endpoint: str) -> tuple[np.ndarray, np.ndarray]:
    import polars as pl

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "aws_region": REGION}
    settings = keys | {"aws_endpoint_url": endpoint, "aws_allow_http": "true"}
    scan = pl.scan_parquet(f"{url}/*.parquet", storage_options=settings, credential_provider=None)
    frame = scan.select(data.columns).collect()
    return frame[data.numbers].to_numpy(order="fortran"), frame[data.target].to_numpy()


def _pyarrow(data: Data, url: str, endpoint: str) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow as pa
    from pyarrow.dataset import dataset
    from pyarrow.fs import S3FileSystem

    pa.set_io_thread_count(IN_FLIGHT)
    fs = S3FileSystem(access_key=KEY, secret_key=SECRET, region=REGION, endpoint_override=endpoint)
    table = dataset(url.removeprefix("s3://"), filesystem=fs).to_table(data.columns, fragment_readahead=IN_FLIGHT)
    X = np.empty((len(table), len(data.numbers)), order="F")
    for column, name in zip(X.T, data.numbers, strict=True):
        np.concatenate([chunk.to_numpy() for chunk in table[name].chunks], out=column)
    return X, table[data.target].to_numpy()


READERS: dict[str, Read] = {"Polars": _polars, "PyArrow": _pyarrow}


def title(reader: str, data: Data) -> str:
    return f"{reader} and {'scikit-learn cholesky' if data.family == 'gaussian' else 'glum irls-ls'}"


def fit(read: Read, data: Data, url: str, endpoint: str) -> Answer:
    """Read the rows, and fit them with the solver that is the fastest peer on local files."""
    from glum import GeneralizedLinearRegressor
    from sklearn import config_context
    from sklearn.linear_model import Ridge

    if data.family == "gaussian":
        model = Ridge(alpha=0, solver="cholesky", copy_X=False)
    else:
        model = GeneralizedLinearRegressor(family=data.family, alpha=0, solver="irls-ls", gradient_tol=1e-4)
    with config_context(assume_finite=True):
        model.fit(*read(data, url, endpoint))
    return named(data.numbers, model.intercept_, model.coef_)
