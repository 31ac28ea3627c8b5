"""The search over the sample's and the solver's options."""

import json
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

from fits import fit, table, write
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.progress import watching
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, RunError
from samplegd.options import Options
from samplegd.workflows.search import Search
from samplegd.workflows.tune import tune
from samplegd_jobs.catalog import TUNE
from samplegd_jobs.execute import execute

OPTIONS = Options(target="y")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(table(30_000, "binomial"), tmp_path_factory.mktemp("rows"))


def tuned(folder, runner=None, trials=None, options=OPTIONS, **values):
    return tune(folder, options, runner or LocalRunner(), Search(values, trials))


def test_fifty_candidates_share_their_passes(folder):
    sweeps = []
    with watching(lambda progress: sweeps.append(progress.what) if progress.done == 0 else None):
        record = tuned(folder, trials=50, solver=["batch", "adam"], sample_size=["200:3000"]).record
    scores = [each["holdout"]["deviance"] for each in record["candidates"]]
    assert len(scores) == 50
    assert record["best"] == np.argmin(scores)
    assert record["passes"] <= 2.1 + 2  # the fit, and a scoring each for the candidates and the winner
    assert (sweeps.count("survey"), sweeps.count("holdout")) == (record["winner"]["correction"]["stages"], 2)
    assert all(200 <= each["sample_rows"] == each["options"]["sample_size"] <= 3000 for each in record["candidates"])


def test_a_candidate_is_what_train_fits_with_its_options(folder):
    options = replace(OPTIONS, project=True, correct=False)
    record = tuned(folder, options=options, solver=["lbfgs", "adam"], sample_size=[2000], variance=[0.5, 1]).record
    assert [each["columns"] == 5 for each in record["candidates"]] == [False, True] * 2
    for each in record["candidates"]:
        alone = fit(folder, holdout=0.2, project=True, correct=False, **each["options"]).record
        error = alone["holdout"].pop("explained_std_error")  # candidates are all paired with the first one's constant
        assert each["holdout"]["explained_std_error"] == pytest.approx(error, rel=0.01)
        assert {key: each["holdout"][key] for key in alone["holdout"]} == pytest.approx(alone["holdout"], nan_ok=True)
        assert each["epochs"] == alone["epochs"]
    best = record["candidates"][record["best"]]
    assert best["columns"] == record["winner"]["columns"] == 5
    assert record["winner"]["holdout"] == best["holdout"]


def test_the_model_is_the_best_candidate_corrected(folder):
    found = tuned(folder, sample_size=[500, 2000])
    exact = fit(folder, holdout=0.2, method="full", solver="newton").record
    winner = found.record["winner"]
    assert winner["sample_rows"] == found.record["candidates"][found.record["best"]]["sample_rows"]
    assert winner["holdout"] == pytest.approx(exact["holdout"], rel=1e-3)
    for name, value in found.model.fit["coefficients"].items():
        assert value == pytest.approx(exact["coefficients"][name], abs=0.01 * exact["std_errors"][name])


def test_a_tiny_winner_does_not_cost_more_passes(folder):
    record = tuned(folder, sample_size=[20, 30]).record
    assert record["winner"]["converged"]
    assert record["passes"] <= 2.1 + 2  # the fit, and a scoring each for the candidates and the winner


def test_a_diverging_candidate_is_recorded(folder):
    record = tuned(folder, sample_size=[1000], learning_rate=[1e4, "auto"]).record
    assert "--learning-rate 10000 diverged" in record["candidates"][0]["error"]
    assert record["best"] == 1
    with pytest.raises(RunError, match="Every candidate failed"):
        tuned(folder, sample_size=[1000], learning_rate=[1e4, 1e5])


def test_one_cross_validated_penalty_serves_every_candidate(folder):
    record = tuned(folder, options=replace(OPTIONS, alpha="cv", l1_ratio=1), sample_size=[1000]).record
    assert [each["options"]["solver"] for each in record["candidates"]] == ["batch", "newton"]
    assert record["winner"]["alpha"] == record["winner"]["cv"]["best"]


def test_a_grid_has_each_distinct_combination_once():
    grid = Search({"solver": ["batch", "adam"], "batch_size": ["8", "64"]}).candidates(OPTIONS, 1600)
    assert [(each.solver, each.batch_size) for each in grid] == [("batch", None), ("adam", 8), ("adam", 64)]
    default = Search().candidates(OPTIONS, 1600)
    assert {each.sample_size for each in default} == {100, 400, 1600}
    assert len(Search().candidates(replace(OPTIONS, project=True), 1600)) == 3 * len(default) == 36


def test_a_random_search_follows_the_seed():
    search = Search({"learning_rate": ["1e-4:1"]}, trials=200)
    rates = [[each.learning_rate for each in search.candidates(Options(seed=seed), None)] for seed in (0, 0, 1)]
    assert rates[0] == rates[1] != rates[2]
    assert 0.003 < np.median(rates[0]) < 0.03
    assert len(Search({"solver": ["batch", "cg"]}, trials=9).candidates(OPTIONS, None)) == 2


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (Search({"solver": ["batch", "adan"]}), "Did you mean 'adam'"),
        (Search({"sample_size": ["10", "many"]}), "--sample-size must be a whole number"),
        (Search({"variance": ["0.5:2"]}, 3), "--variance must be"),
        (Search({"learning_rate": ["0.1:1"]}), "--learning-rate has a range"),
        (Search({"solver": ["batch", "cg"], "batch_size": [8]}), "--batch-size needs --solver"),
        (Search({"sample_size": range(1, 2000)}), "The grid has 1,999 candidates"),
        (Search({"alpha": [1]}), "cannot search 'alpha'"),
        (Search(trials="0"), "--trials must be"),
    ],
)
def test_a_bad_search_is_refused_before_any_data_is_read(search, message):
    with pytest.raises(InputError, match=message):
        tune("no such folder", OPTIONS, LocalRunner(), search)


def test_tuning_needs_a_holdout(folder):
    with pytest.raises(InputError, match="--holdout must be above 0"):
        tuned(folder, options=replace(OPTIONS, holdout=0))


def test_candidates_spread_over_the_workers_and_give_the_same_scores(folder):
    values = {"solver": ["sgd", "adam"], "sample_size": [5000], "learning_rate": [1e-4, 3e-4, 1e-3, 3e-3]}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster,
        Client(cluster) as client,
        get_task_stream(client) as stream,
    ):
        there = tuned(folder, ClusterRunner(client), **values).record
    assert len({task["worker"] for task in stream.data if "candidate" in str(task["key"])}) == 2
    for a, b in zip(there["candidates"], tuned(folder, **values).record["candidates"], strict=True):
        assert a["holdout"] == pytest.approx(b["holdout"])


def test_the_command_saves_the_model_and_a_report(tmp_path, capsys):
    data, out = write(table(3000), tmp_path / "rows"), tmp_path / "tuned"
    lists = {"sample_size": ["100,1000"], "solver": ["batch,adam"], "learning_rate": ["auto,1e4"]}
    assert execute(TUNE, {"data": str(data), "target": "y", "out": str(out), **lists}, None) == 0
    printed = capsys.readouterr().out
    assert "8 candidates" in printed
    assert "Failed: --solver batch --sample-size 100" in printed
    record = json.loads((out / "result.json").read_text())
    assert json.loads((out / "model.json").read_text())["fit"]["coefficients"] == record["winner"]["coefficients"]
    assert "adam" in (out / "report.html").read_text()
