"""The PCA, the sample, and the laws that summaries obey."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from fits import design, fit, table, write
from samplegd.data.outputs import publish
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options, SamplingOptions
from samplegd.workflows.pca import pca
from samplegd.workflows.sample import sample
from samplegd.workflows.studying import study

SCALERS = {"standard": StandardScaler, "minmax": MinMaxScaler, "none": FunctionTransformer}


def written(job, data, out, options):
    with publish(out, [], rows=True) as stage:
        record = stage.commit(job(data, options, LocalRunner(), stage.parts).record)
    return record, pd.read_parquet(out)


@pytest.mark.parametrize("scale", SCALERS)
@pytest.mark.parametrize(("rows", "engine"), [(300, "lapack"), (50_000, "dask-ml")])
def test_pca_is_scikit_learns(tmp_path, scale, rows, engine):
    frame = table(rows, columns=7, seed=1).assign(far=lambda f: f.y + 1e6, same=2.5).drop(columns="y")
    record, scores = written(pca, write(frame, tmp_path / "in"), tmp_path / "out", Options(scale=scale, variance=0.95))
    scaled = SCALERS[scale]().fit_transform(frame)
    theirs = PCA(svd_solver="full").fit(scaled)
    kept = PCA(0.95, svd_solver="full").fit(scaled)
    assert (record["engine"], record["n_components"]) == (engine, kept.n_components_)
    assert record["explained_variance_ratio"] == pytest.approx(
        list(theirs.explained_variance_ratio_), rel=1e-9, abs=1e-15
    )
    assert record["explained_variance"][:-1] == pytest.approx(list(theirs.explained_variance_[:-1]), rel=1e-9)
    assert np.array(record["components"]) == pytest.approx(kept.components_, abs=1e-9)
    assert scores.filter(like="pc").to_numpy() == pytest.approx(kept.transform(scaled), abs=1e-7)


def test_pca_of_categories_and_gaps_is_that_of_their_encoding():
    frame = table(2000, columns=3).assign(g=lambda f: np.where(f.y > 1, "a", np.where(f.y > 0, "b", "c")))
    frame.loc[::9, "x0"] = np.nan
    record = pca(frame, Options(), LocalRunner()).record
    theirs = make_pipeline(StandardScaler(), PCA()).fit(design(frame, record["columns"]).drop(columns="const"))[-1]
    assert record["explained_variance_ratio"] == pytest.approx(list(theirs.explained_variance_ratio_), abs=1e-9)


@pytest.mark.filterwarnings("error")
def test_constant_columns_alone_give_the_mean():
    frame = table(30_000, columns=1).assign(x0=1.0)
    assert fit(frame).record["intercept"] == pytest.approx(frame.y.mean())


def test_projection_is_regression_on_the_kept_components(housing):
    frame = housing.drop(columns="ocean_proximity").dropna()
    x = frame.drop(columns="median_house_value")
    theirs = make_pipeline(StandardScaler(), PCA(0.9), LinearRegression()).fit(x, frame.median_house_value)
    fitted = fit(frame, "median_house_value", project=True)
    assert fitted.record["columns"] == theirs[1].n_components_
    assert fitted.model.predict(x) == pytest.approx(theirs.predict(x), abs=1e-4)


@pytest.mark.parametrize("columns", [3, 40])
def test_the_sample_is_real_rows_with_the_full_means_and_covariance(tmp_path, columns):
    frame = table(100_000, columns=columns, seed=2)
    folder = write(frame.assign(row_id=frame.index), tmp_path / "in")
    record, rows = written(sample, folder, tmp_path / "out", Options(target="y"))
    picked, weights = rows[frame.columns], rows.sample_weight
    assert (len(rows), record["sample_rows"], rows.row_id.is_unique) == (20_000, 20_000, True)
    assert (picked.to_numpy() == frame.iloc[rows.row_id].to_numpy()).all()
    assert (weights > 0).all()
    assert weights.sum() == pytest.approx(len(frame))
    z, all_z = (picked - frame.mean()) / frame.std(), (frame - frame.mean()) / frame.std()
    assert np.average(z, axis=0, weights=weights) == pytest.approx(0, abs=1e-6)
    assert np.cov(z.T, aweights=weights, ddof=0) == pytest.approx(np.cov(all_z.T, ddof=0), abs=1e-6)
    assert record["moment_error"] < 1e-6
    ours = LinearRegression().fit(z.drop(columns="y"), z.y, sample_weight=weights)
    assert ours.coef_ == pytest.approx(LinearRegression().fit(all_z.drop(columns="y"), all_z.y).coef_, abs=1e-6)


def picked(data, **options):
    return sample(data, Options(**options), LocalRunner()).table.to_pandas()


def test_rare_levels_rare_classes_and_outliers_are_kept(tmp_path):
    frame = table(200_000, columns=3).assign(g=lambda f: np.where(f.index % 5003 == 0, f.index.astype(str), "common"))
    frame["y"] = frame.index % 10_007 == 9
    frame.loc[123_456, "x1"] += 1e3 * frame.x1.std()
    rows = picked(write(frame, tmp_path, 9), target="y", sample_size=1000)
    assert len(rows) == 1000
    assert set(rows.g) == set(frame.g)
    assert rows.y.sum() == frame.y.sum()
    assert rows.x1.max() == frame.x1.max()


def test_weights_are_unbiased_on_heavy_tails():
    random = np.random.default_rng(3)
    frame = pd.DataFrame(random.standard_t(2.5, (60_000, 12))).add_prefix("x")
    samples = [picked(frame, sample_size=150, seed=seed) for seed in range(30)]
    estimates = [np.average(rows.x0.abs(), weights=rows.sample_weight) for rows in samples]
    assert np.mean(estimates) == pytest.approx(frame.x0.abs().mean(), rel=0.05)
    assert len(set(estimates)) == 30


def test_a_filter_that_the_peek_misjudges_still_fills_the_sample(tmp_path):
    frame = table(200_000, columns=2).assign(early=lambda f: f.index % 50_000 < 3000)
    assert len(picked(write(frame, tmp_path), filter=["early == true"], sample_size=4000)) == 4000


def test_the_pick_beats_a_uniform_one_of_the_same_size_and_raking():
    """Both are raked alike, so only the choice of rows differs. Raking cannot match what a sample has not seen."""
    random = np.random.default_rng(4)
    x = random.standard_normal((100_000, 4)) * np.where(random.random((100_000, 1)) < 0.002, 15, 1)
    frame, errors = pd.DataFrame(x).add_prefix("x"), []
    for seed in range(12):
        studied = study(frame, Options(sample_size=2000, seed=seed), LocalRunner(), candidates=True)
        chosen = studied.sample(studied.components(SamplingOptions(), levels=False), 2000, 1e-6).block
        uniform = studied.uniform_sample(2000, 1e-6).block
        shift = studied.layout.basis.shift[:, None]
        estimates = [
            np.average((each.dense[1:] + shift) ** 4, axis=1, weights=each.weights) for each in (chosen, uniform)
        ]
        errors.append(np.abs(estimates / (x**4).mean(axis=0) - 1).mean(axis=1))
    picked_error, uniform_error = np.mean(errors, axis=0)
    assert picked_error < uniform_error / 3


def test_a_rare_class_is_kept_though_the_peek_sees_no_row(tmp_path):
    frame = table(200_000, columns=2).assign(late=lambda f: f.index % 50_000 > 5000, y=lambda f: f.index % 5003 == 0)
    rows = picked(write(frame, tmp_path), target="y", filter=["late == true"], sample_size=2000)
    assert rows.y.sum() == frame.y[frame.late].sum()
