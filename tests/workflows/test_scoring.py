"""The metrics of held-out rows."""

import pytest
from sklearn import metrics

from fits import fit, table, write


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("rows", [1000, 60_000])
def test_holdout_metrics_are_scikit_learns(tmp_path, family, rows):
    frame = table(rows, family).assign(part=lambda f: f.index % 4, w=lambda f: f.index % 3 + 1)
    fitted = fit(write(frame, tmp_path), family=family, weight="w", holdout_filter="part == 0", exclude=["part"])
    held = frame[frame.part == 0]
    given, ours = (held.y, fitted.model.predict(held)), fitted.record["holdout"]
    theirs = {
        "gaussian": {
            "mae": metrics.mean_absolute_error,
            "rmse": metrics.root_mean_squared_error,
            "r2": metrics.r2_score,
        },
        "binomial": {"log_loss": metrics.log_loss, "auc": metrics.roc_auc_score},
        "poisson": {"deviance": metrics.mean_poisson_deviance},
    }[family]
    for name, metric in theirs.items():
        assert ours[name] == pytest.approx(metric(*given, sample_weight=held.w), abs=1e-4 if name == "auc" else 1e-9)
