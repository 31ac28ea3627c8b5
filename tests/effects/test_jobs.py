"""Models with large factors through the command line and the estimators, and on workers that die."""

import json
import os
import signal
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import fit, write
from panels import panel
from samplegd import SampleGDClassifier, SampleGDRegressor, load_model
from samplegd.data.parquet import planning
from samplegd.effects import levels, shards
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from servers import dask_processes

FORMULA = "count ~ x1 + shrink(firm) | worker + kind:year"


@pytest.fixture(scope="module")
def frame():
    return panel(0).assign(firm=lambda rows: "secret-" + rows["firm"])


@pytest.fixture(scope="module")
def data(frame, tmp_path_factory):
    return write(frame, tmp_path_factory.mktemp("panel"), files=6)


def test_effects_are_published_and_served(frame, data, tmp_path):
    trained = samplegd("train", data, "--formula", FORMULA, "--family", "poisson", "--holdout", 0.1, "--out", "model")
    assert "Absorbed" in trained.stdout and "firm: 12 levels, sd" in trained.stdout and "Holdout" in trained.stdout
    assert samplegd("report", "model").exit_code == 0
    texts = [(tmp_path / "model" / name).read_text() for name in ("model.json", "result.json", "report.html")]
    assert not any("secret" in text for text in [trained.stdout, *texts])
    assert json.loads(texts[0])["version"] == 3

    new = frame.assign(firm=frame["firm"].where(frame.index > 4, "new"), worker=frame["worker"].astype(float))
    scored = samplegd("predict", "model", write(new, "new", files=1), "--out", "scored", "--json")
    assert json.loads(scored.stdout)["unseen_levels"]["firm"] == 5
    model, keys = (
        load_model("model"),
        {"firm": new["firm"], "worker": new["worker"], "kind:year": new["kind"] + ":" + new["year"].astype(str)},
    )
    effects = sum(own.map(model.effects(name).set_index("level")["effect"]).fillna(0) for name, own in keys.items())
    expected = np.exp(model.intercept_ + model.coef_[0] * new["x1"] + effects)
    np.testing.assert_allclose(pd.read_parquet("scored")["prediction"], expected)

    samplegd("train", data, "--target", "y", "--features", "x1", "--absorb", "firm", "--out", "other")
    (tmp_path / "model/effects-1.parquet").write_bytes((tmp_path / "other/effects-1.parquet").read_bytes())
    with pytest.raises(InputError, match=r"effects-1\.parquet is not the file that was written with it"):
        load_model("model")
    samplegd("train", data, "--target", "y", "--features", "x1", "--out", "model")
    assert not list((tmp_path / "model").glob("*.parquet"))


def test_the_estimators(frame, caplog):
    x, y = frame[["x1", "firm", "town"]], frame["won"]
    model = SampleGDClassifier(absorb=["town"], cluster_by=["firm"]).fit(x, y)
    assert list(model.coef_names_) == ["x1"] and model.record_["clusters"] == {"firm": 12}
    assert "Biased" in model.summary() and "'town' average under 50 rows" in caplog.text
    assert model.cov_[1, 1] == pytest.approx(model.table()["std_error"]["x1"] ** 2) and np.isnan(model.cov_[0, 0])
    assert x["town"].map(model.effects("town").set_index("level")["effect"]).mean() == pytest.approx(0, abs=1e-12)
    model.save("saved")
    np.testing.assert_array_equal(load_model("saved").predict_proba(x[["town", "x1"]]), model.predict_proba(x))
    for refused in (model.to_sklearn, lambda: model.predict_interval(x), lambda: model.effects("x1")):
        with pytest.raises(InputError, match=r"absorb"):
            refused()


def test_missing_levels(frame):
    gappy = frame.assign(firm=frame["firm"].where(frame["town"] > 3))
    models = {how: SampleGDRegressor(formula="y ~ x1 | firm", missing=how) for how in ("fill", "drop", "error")}
    assert models["fill"].fit(gappy).effects("firm")["level"].isna().sum() == 1
    assert models["drop"].fit(gappy).record_["dropped"] == {"missing feature": gappy["firm"].isna().sum()}
    np.testing.assert_array_equal(np.isnan(models["drop"].predict(gappy)), gappy["firm"].isna())
    with pytest.raises(InputError, match="'firm' cannot have missing values"):
        models["error"].fit(gappy)


def test_the_summary_suggests_shrinking_text_with_many_levels():
    frame = pd.DataFrame(
        {"zip": [f"z{k % 1500}" for k in range(6000)], "x": np.arange(6000) % 7, "y": np.arange(6000) % 11}
    )
    assert "--shrink zip" in SampleGDRegressor().fit(frame, "y").summary()


def test_state_says_that_it_reads_everything(data, caplog):
    for options in ({"absorb": "worker"}, {"cluster_by": "worker"}):
        caplog.clear()
        records = [fit(data, features=["x1"], state=state, **options).record for state in ("state", "state", None)]
        assert "reads all the data" in caplog.text
        assert all(each["std_errors"] == pytest.approx(records[2]["std_errors"]) for each in records)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --target y --absorb wroker", "Did you mean 'worker'"),
        ("train --target y --absorb y", "is the target"),
        ("train --target y --absorb firm:year --shrink year:firm", "twice"),
        ("train --target kind --absorb firm", "multinomial"),
        ("train --target y --absorb firm --no-intercept", "span the intercept"),
        ("train --target y --absorb firm --solver adam", "--solver adam cannot go with absorbed"),
        ("train --target y --shrink firm --alpha 1 --l1-ratio 1", "--l1-ratio cannot go with"),
        ("train --target y --shrink firm --cluster-by town", "cannot go with shrunk"),
        ("train --target y --cluster-by firm,town,year", "one column or two"),
        ("train --target y --cluster-by year --filter year==2001", "only one value of 'year'"),
        ("train --target y --absorb worker:year", "fit every row perfectly"),
        ("train --target y --absorb worker --shrink town", "'worker' already span its levels"),
        ("train --target y --shrink worker:year", "cannot be told from noise"),
        ("train --formula y~x1|log(w)", "a column, or several"),
        ("train --formula y~x1:shrink(firm)", "a term of its own"),
        ("train --formula y~shrink(firm,sd=0)", "sd must be above 0"),
        ("compare --target y --absorb firm", "Use train"),
        ("tune --target y --cluster-by firm", "Use train"),
        ("pca --formula ~x1+x2|firm", "Use train"),
    ],
)
def test_what_is_refused(data, arguments, message):
    job, *flags = arguments.split()
    result = samplegd(job, data, *flags, "--out", "out")
    assert result.exit_code == 2 and message in result.stderr


def test_too_many_levels_are_refused(monkeypatch):
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.normal(size=(40_000, 41)))
        .add_prefix("x")
        .assign(a=np.arange(40_000) // 2, b=np.arange(40_000) % 19_999)
    )
    with pytest.raises(InputError, match=r"20,000 of 'a' and 19,999 of 'b'.* for one task"):
        fit(frame, "x0", LocalRunner(1, 250 * 10**6), absorb=["a", "b"])
    monkeypatch.setattr(levels, "MOST_LEVELS", 19_999)
    with pytest.raises(InputError, match="'a' has over 19,999 levels"):
        fit(frame, "x0", absorb=["a", "b"])


def test_a_lost_worker_costs_a_retry(data, tmp_path, monkeypatch):
    note = str(tmp_path / "killed")

    class Losing(ClusterRunner):
        """The first task of conjugate gradients kills its worker, with the rows that it holds on its disk."""

        def fold(self, fn, items, merge, what):
            def doomed(item):
                with suppress(FileExistsError):
                    os.symlink(str(os.getpid()), note)
                    os.kill(os.getpid(), signal.SIGKILL)
                return fn(item)

            return super().fold(doomed if what == "conjugate gradients" else fn, items, merge, what)

    options = {"formula": "y ~ x1 | worker + kind", "cluster_by": ["town", "year"]}
    calm = fit(data, None, **options).record
    monkeypatch.setattr(planning, "PARTITION_BYTES", (1, 1 << 30))
    monkeypatch.setattr(shards, "LEAST_SHARD", 100)
    monkeypatch.setattr(shards, "ALLOWANCE", 0)
    with dask_processes(tmp_path) as processes, Client(processes.address, set_as_default=False) as client:
        for _ in range(2 - len(processes.workers)):
            processes.add_worker()
        client.wait_for_workers(2, timeout=120)
        record = fit(data, None, Losing(client), **options).record
        (victim,) = [worker for worker in processes.workers if str(worker.pid) == os.readlink(note)]
        assert victim.wait(10) == -signal.SIGKILL
    for key in ("intercept", "coefficients", "std_errors", "deviance"):
        assert record[key] == pytest.approx(calm[key], rel=1e-6)
