"""Each job from the command line: what it writes, and that its summary agrees with its record."""

import json
import os
import re

import numpy as np
import pandas as pd
import pytest

from commands import in_empty_folder, samplegd  # noqa: F401
from samplegd.data.outputs import read_record


def succeeds(*arguments):
    result = samplegd(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def cells(summary, first):
    """The words of the line that starts with `first`."""
    (line,) = [line for line in summary.splitlines() if line.startswith(f"{first}  ")]
    return line.removeprefix(first).split()


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    made = pd.DataFrame({"[b]x": x[:, 0], "z": x[:, 1], "twice": 2 * x[:, 1], "plan": rng.choice(["a", "b"], 4000)})
    made["churned"] = np.where(x[:, 0] + rng.logistic(size=4000) > 0, "yes", "no")
    made["day"] = pd.Timestamp("2024-01-01")
    made.loc[0, "churned"] = None
    made.to_parquet("data.parquet")
    return made


def test_train_and_predict(frame):
    summary = succeeds(
        "train", "data.parquet", "--target", "churned", "--holdout", 0.2, "--sample-size", 1000, "--out", "."
    )
    record = read_record(".")
    estimate, error, lower, *_ = cells(summary, "[b]x")
    expected = [record["coefficients"], record["std_errors"], record["tests"]["lower"]["coefficients"]]
    assert [float(estimate), float(error), float(lower)] == pytest.approx([each["[b]x"] for each in expected], rel=1e-4)
    assert "positive class 'yes'" in summary and cells(summary, "AUC") == [f"{record['holdout']['auc']:.5g}", "0.5"]
    assert (cells(summary, "Left out")[0], cells(summary, "Aliased")[0]) == ("day", "'twice':")
    assert "on a sample of 1,000 rows" in summary and "report.html" in record["output_files"]
    assert (record["job"], record["options"]["holdout"], record["inputs"]["files"]) == ("train", 0.2, 1)

    assert cells(succeeds("predict", ".", "data.parquet", "--keep", "z", "--out", "scored"), "Rows") == ["4,000"]
    assert pd.read_parquet("scored")["z"].equals(frame["z"])


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        (["--method", "full", "--solver", "newton"], "on all the rows", "on a sample"),
        (["--no-correct", "--sample-size", "1000"], "not corrected", "std. error"),
        (["--alpha", "0.1", "--l1-ratio", "1"], "alpha 0.1, L1 ratio 1", "std. error"),
        (["--project"], "components kept", "std. error"),
        (["--robust", "--no-intercept"], "sandwich", "(intercept)"),
    ],
)
def test_the_summary_follows_the_method(frame, flags, present, absent):
    command = ("train", "data.parquet", "--target", "z", "--exclude", "twice", "--out", "model")
    summary = succeeds(*command, *flags)
    assert present in summary and absent not in summary
    assert absent in succeeds(*command, "--sample-size", 1000)
    assert ("(intercept)" in summary) == ("--no-intercept" not in flags)


def test_a_multinomial_has_a_table_for_each_class():
    succeeds("generate", "--rows", 2000, "--columns", 2, "--family", "multinomial", "--out", "data")
    summary = succeeds("train", "data", "--target", "y", "--family", "multinomial", "--out", "model")
    assert re.findall(r"Class (\S+)", summary) == read_record("model")["classes"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["train", "data.parquet", "--target", "chruned", "--out", "model"], 2, "Did you mean 'churned'"),
        (["train", "separated.parquet", "--target", "y", "--out", "model"], 1, "separation"),
        (["predict", "model", "data.parquet", "--out", "model"], 2, "holds the input"),
        (["pca", "data.parquet", "--out", "model"], 2, "holds a model"),
        (["sample", ".", "--out", "model"], 2, "inside the input"),
    ],
)
def test_a_failure_keeps_the_model(frame, arguments, status, message):
    frame[["z"]].assign(y=frame["z"] > 0).to_parquet("separated.parquet")
    before = json.loads(succeeds("train", "data.parquet", "--target", "churned", "--out", "model", "--json"))
    result = samplegd(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr.splitlines()[-1]
    assert (read_record("model"), sorted(os.listdir("model"))) == (before, ["model.json", "result.json"])


def test_pca_sample_and_describe(frame):
    summary = succeeds("pca", "data.parquet", "--features", "[b]x,z,twice", "--scores", "--out", "scores")
    assert cells(summary, "pc2")[-1] == "100.0%"
    assert pd.read_parquet("scores")["pc1"].var() == pytest.approx(float(cells(summary, "pc1")[-3]), rel=1e-3)

    summary = succeeds("sample", "data.parquet", "--sample-size", 500, "--out", "small")
    assert cells(summary, "Sample")[0] == str(len(pd.read_parquet("small")))

    summary = succeeds("describe", "data.parquet")
    assert float(summary.split("\n\n")[1].splitlines()[2].split()[3]) == pytest.approx(frame["z"].min(), rel=1e-4)
    assert f"no ({(frame['churned'] == 'no').sum():,})" in summary
    assert summary.splitlines()[-2].split()[2:4] == ["1.00", "1.00"]
    assert sorted(os.listdir()) == ["data.parquet", "scores", "small"]


def test_demo_on_a_running_cluster(shared_cluster):
    summary = succeeds("demo", "--rows", 8000, "--columns", 12, "--scheduler", shared_cluster.address)
    runs = read_record("out/demo/compare")["runs"]
    assert len(runs) == 6
    for run in runs:
        assert float(cells(summary, run["name"])[-1]) == pytest.approx(run["distance"], rel=1e-2)
    assert "strongest correlations" in succeeds("describe", "out/demo/data")


def test_the_demo_gives_the_same_figures_twice():
    def figures():
        runs = json.loads(succeeds("demo", "--rows", 8000, "--columns", 4, "--json"))["runs"]
        return [[run[key] for key in ("rows", "epochs", "passes", "distance", "holdout")] for run in runs]

    assert figures() == figures()


def test_an_object_store_for_data_model_and_predictions(bucket):
    store = ["--storage-option", json.dumps(bucket.options), "--json"]
    data, model, scored = (f"{bucket.url}/{name}" for name in ("data", "model", "scored"))
    results = [
        samplegd("generate", "--rows", 500, "--columns", 2, "--files", 2, "--out", data, *store),
        samplegd("train", data, "--target", "y", "--out", model, *store),
        samplegd("predict", model, data, "--out", scored, *store),
    ]
    assert [result.exit_code for result in results] == [0, 0, 0], [result.stderr for result in results]
    assert len(pd.read_parquet(scored.removeprefix("s3://"), filesystem=bucket.fs)) == 500
    everything = [*bucket.fs.cat(bucket.fs.find(bucket.url)).values(), *(each.output.encode() for each in results)]
    assert not any(b"dummy-" in content for content in everything)


def test_predict_writes_the_rows_that_pass_its_filter_and_export_follows_the_files_name():
    frame = pd.DataFrame({"x": np.arange(600.0), "day": np.arange(600) // 200, "shop": ["a", "b", None] * 200})
    frame.assign(y=2 * frame.x).to_parquet("rows", partition_cols=["day"])
    assert samplegd("train", "rows", "--formula", "y ~ x", "--out", "model").exit_code == 0
    filters = "--filter", "day >= 1", "--filter", "shop = 'b'"
    assert samplegd("predict", "model", "rows", *filters, "--out", "scored").exit_code == 0
    scored, wanted = pd.read_parquet("scored"), frame.query("day >= 1 and shop == 'b'")
    assert scored.prediction.to_numpy() == pytest.approx(2 * wanted.x.to_numpy())
    assert list(scored.source_row) == list(wanted.index % 200) and "shop" not in scored
    assert samplegd("export", "model", "--out", "rates.csv").exit_code == 0
    assert pd.read_csv("rates.csv").set_index("name").coefficient["x"] == pytest.approx(2)
