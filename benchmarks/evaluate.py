"""The entry that scores a model on labelled rows, and the direct computation to judge it by."""

from pathlib import Path

import numpy as np

from benchmarks.answers import Answer, Call, Entry
from benchmarks.datasets import Data
from benchmarks.processes import WORKERS


def _evaluate(data: Data, scratch: Path) -> Call:
    from samplegd.engine.current import current_runner
    from samplegd.options import Options
    from samplegd.workflows.evaluate import evaluate
    from samplegd.workflows.train import train

    model = train(data.files[0], Options(target=data.target, family=data.family), current_runner()).model

    def call() -> Answer:
        record = evaluate(model, data.path, Options(), current_runner(), by=data.numbers[:1]).record
        fit = {key: model.fit[key] for key in ("intercept", "coefficients")}
        return {key: record[key] for key in ("rows", "deviance", "auc")} | fit | {"passes": 1}

    return call


EVALUATE = Entry("samplegd", "samplegd", _evaluate, WORKERS)


def error(answer: Answer, data: Data) -> float:
    """Return the larger error of a logistic model's deviance and AUC, by scikit-learn on Polars' predictions."""
    import polars as pl
    from scipy import special
    from sklearn.metrics import log_loss, roc_auc_score

    eta = pl.sum_horizontal(pl.col(name) * slope for name, slope in answer["coefficients"].items())
    rows = pl.scan_parquet(data.files).select(data.target, eta=eta + answer["intercept"]).collect(engine="streaming")
    y, p = rows[data.target].to_numpy(), special.expit(rows["eta"].to_numpy())
    return float(np.abs([2 * log_loss(y, p) - answer["deviance"], roc_auc_score(y, p) - answer["auc"]]).max())
