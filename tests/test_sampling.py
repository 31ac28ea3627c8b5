"""The PCA, the sample, and the laws that summaries obey."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from fits import design, fit, table, write
from samplegd.data.outputs import publish
from samplegd.data.source import LoadedPartition
from samplegd.engine.runner import LocalRunner
from samplegd.glm.linalg import skipping_cholesky
from samplegd.options import Options
from samplegd.survey import sweep as survey
from samplegd.survey.study import study
from samplegd.workflows.pca import pca
from samplegd.workflows.sample import sample, sample_rows

SCALERS = {"standard": StandardScaler, "minmax": MinMaxScaler, "none": FunctionTransformer}


def written(job, data, out, options):
    with publish(out, [], rows=True) as stage:
        record = stage.commit(job(data, options, LocalRunner(), stage.parts))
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
    record = pca(frame, Options(), LocalRunner())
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
    return sample_rows(data, Options(**options), LocalRunner())[0].to_pandas()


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


@pytest.fixture(scope="module")
def surveyed():
    frame = table(3000, "poisson", columns=2).assign(
        g=lambda f: (f.index // 200).astype(str), w=lambda f: f.index % 3 + 1
    )
    frame.loc[2500::5, "x1"] = np.nan
    studied = study(frame, Options(target="y", family="poisson", weight="w", sample_size=50), LocalRunner(), True, True)
    (chunk,) = studied.source.partitions[0].chunks(studied.plan.encoding.schema)
    return studied, chunk


@given(st.lists(st.integers(0, 4), min_size=6, max_size=6), st.integers(1, 4), st.randoms())
def test_summaries_ignore_partitioning_order_and_grouping(surveyed, owners, split, random):
    studied, chunk = surveyed
    plan, moments = studied.plan, studied.layout.moments
    parts = [survey.survey(plan, LoadedPartition([chunk.where(np.repeat(owners, 500) == k)], 0)) for k in range(5)]
    random.shuffle(parts)
    before = [part.moments.grams.copy() for part in parts]
    merged = survey.merge(plan, [survey.merge(plan, parts[:split]), survey.merge(plan, parts[split:])])
    arranged = merged.moments.arranged(moments.keys, ())
    assert arranged.gram == pytest.approx(moments.gram, rel=1e-9, abs=1e-6)
    assert (arranged.outcomes == moments.outcomes).all()
    assert sorted(merged.candidates.ids) == sorted(survey.merge(plan, parts).candidates.ids)
    assert all((part.moments.grams == grams).all() for part, grams in zip(parts, before, strict=True))


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(0, 99))
def test_the_factorisation_skips_exactly_the_dependent_columns(fresh, seed):
    random, columns = np.random.default_rng(seed), np.zeros((40, 0))
    for new in fresh:
        column = random.standard_normal(40) if new else columns @ random.standard_normal(columns.shape[1])
        columns = np.column_stack([columns, column])
    columns *= 10.0 ** random.integers(-6, 6, len(fresh))
    lower, sizes = skipping_cholesky(columns.T @ columns, 1e-11), np.linalg.norm(columns, axis=0)
    assert list(np.diagonal(lower) > 0) == fresh
    assert (np.abs(lower @ lower.T - columns.T @ columns) <= 1e-9 * np.outer(sizes, sizes)).all()
