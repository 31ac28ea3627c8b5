"""The distributed peers: dask-ml and Spark MLlib.

As a script, `python -m benchmarks.cluster_peers DATA_JSON TOLERANCE` is what a dask-ml user would run from cold.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.answers import Answer, Call, Entry, named
from benchmarks.datasets import Data
from benchmarks.processes import WORKERS, cluster, command


def _dask_fit(data: Data, tol: float | None) -> Answer:
    """A GLM, or with no tolerance the PCA."""
    import dask
    import dask.dataframe as dd
    import pyarrow.parquet as pq
    from dask_ml import decomposition, linear_model

    lengths = [pq.read_metadata(file).num_rows for file in data.files]  # spares dask a read to count the rows
    frame = dd.read_parquet(data.files, columns=data.columns, split_row_groups=False)
    rows = frame.astype(float).to_dask_array(lengths=lengths)
    X, y = dask.persist(rows[:, :-1], rows[:, -1])
    if tol is None:
        model = decomposition.PCA(svd_solver="full").fit(X)
        return {"covariance": (model.components_.T * model.explained_variance_ @ model.components_).tolist()}
    estimator = {"gaussian": linear_model.LinearRegression, "binomial": linear_model.LogisticRegression}[data.family]
    model = estimator(solver="newton", tol=tol).fit(X, y)  # this solver applies no penalty
    return named(data.numbers, model.intercept_, model.coef_)


def dask_ml(tol: float | None = None) -> Entry:
    name = "dask-ml full SVD" if tol is None else f"dask-ml newton, tol={tol}"
    return Entry(name, "dask-ml", lambda data, scratch: lambda: _dask_fit(data, tol), WORKERS, once=True)


def dask_ml_script(tol: float) -> Entry:
    def setup(data: Data, scratch: Path) -> Call:
        return lambda: json.loads(command(sys.executable, "-m", __name__, json.dumps(asdict(data)), str(tol)))

    return Entry(f"dask-ml script, tol={tol}", "dask-ml", setup, once=True)


def _spark_session(scratch: Path) -> Any:
    import psutil
    from pyspark.sql import SparkSession

    settings: dict[str, Any] = {
        "spark.master": f"local[{WORKERS}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{psutil.virtual_memory().total // 2**21}m",
        "spark.ui.enabled": "false",
        "spark.local.dir": str(scratch),
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def spark(tol: float | None = None) -> Entry:
    """A GLM, or with no tolerance the PCA. MLlib caches the rows itself where it iterates."""

    def setup(data: Data, scratch: Path) -> Call:
        from pyspark.ml import classification, feature, regression

        session = _spark_session(scratch)

        def call() -> Answer:
            assembler = feature.VectorAssembler(inputCols=data.numbers, outputCol="features")
            rows = assembler.transform(session.read.parquet(*data.files)).select("features", data.target)
            if tol is None:
                pca = feature.PCA(k=len(data.numbers), inputCol="features").fit(rows)
                axes = pca.pc.toArray()
                return {"covariance": (axes * pca.explainedVariance.toArray() @ axes.T).tolist()}
            estimator: Any = {
                "gaussian": regression.LinearRegression(solver="normal"),
                "binomial": classification.LogisticRegression(maxIter=1000),
            }[data.family]
            model = estimator.setParams(labelCol=data.target, tol=tol).fit(rows)
            return named(data.numbers, model.intercept, model.coefficients.toArray())

        return call

    return Entry("Spark MLlib" + (f", tol={tol}" if tol else ""), "spark", setup, once=True)


if __name__ == "__main__":
    with cluster(WORKERS):
        print(json.dumps(_dask_fit(Data(**json.loads(sys.argv[1])), float(sys.argv[2]))))
