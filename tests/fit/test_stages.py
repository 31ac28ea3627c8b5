"""One pass in stages gives the full data's answer, knows how far off it is, and owes that to the PCA."""

from dataclasses import replace

import fsspec
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from distributed import Client
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from commands import in_empty_folder, samplegd  # noqa: F401
from fits import assert_full_data_answer, fit, oracle, outcome, table, true_distance, write
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError
from samplegd.fit import staged
from samplegd.options import Options
from samplegd.sampling.pca import Components
from samplegd.workflows.sample import sample
from samplegd.workflows.studying import study_to_fit
from samplegd.workflows.train import run

ROWS, LINKS = 200_000, sm.families.links
MODELS = {
    "logit": ({"family": "binomial"}, sm.families.Binomial()),
    "probit": ({"family": "binomial", "link": "probit"}, sm.families.Binomial(LINKS.Probit())),
    "cloglog": ({"family": "binomial", "link": "cloglog"}, sm.families.Binomial(LINKS.CLogLog())),
    "poisson": ({"family": "poisson"}, sm.families.Poisson()),
    "poisson identity": ({"family": "poisson", "link": "identity"}, sm.families.Poisson(LINKS.Identity())),
    "negative binomial": ({"family": "negative_binomial"}, sm.families.NegativeBinomial(alpha=1)),
    "tweedie": ({"family": "tweedie"}, sm.families.Tweedie(var_power=1.5)),
    "gamma": ({"family": "gamma"}, sm.families.Gamma(LINKS.Log())),
    "gamma inverse": ({"family": "gamma", "link": "inverse"}, sm.families.Gamma(LINKS.InversePower())),
    "inverse gaussian": ({"family": "inverse_gaussian"}, sm.families.InverseGaussian(LINKS.Log())),
    "gaussian log": ({"family": "gaussian", "link": "log"}, sm.families.Gaussian(LINKS.Log())),
}


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize("name", MODELS)
def test_one_pass_serves_every_family_with_weights_and_offsets(tmp_path, name):
    random, (options, theirs) = np.random.default_rng(len(name)), MODELS[name]
    frame = pd.DataFrame(random.uniform(-1, 1, (ROWS, 3)), columns=list("abc"))
    frame = frame.assign(
        g=random.choice(list("pqr"), ROWS), w=random.uniform(0.5, 1.5, ROWS), o=random.random(ROWS) / 5
    )
    eta = 0.4 * frame.a - 0.3 * frame.b + 0.2 * (frame.g == "q") + frame.o
    mean = theirs.link.inverse(eta + 2 * (options.get("link") in ("identity", "inverse")))
    counts = options["family"] in ("poisson", "negative_binomial", "tweedie")
    y = random.poisson(mean) if counts else random.gamma(4, mean / 4)
    frame["y"] = (random.random(ROWS) < mean) * 1 if options["family"] == "binomial" else y
    record = fit(write(frame, tmp_path, files=20), weight="w", offset="o", **options).record
    reference = oracle(frame, record, theirs, var_weights=frame.w, offset=frame.o)
    assert (record["distance_kind"], record["converged"]) == ("estimated", True)
    assert record["passes"] <= 1.15
    assert true_distance(record, reference) <= 1.5 * record["distance"] <= 0.015
    assert [record["intercept_std_error"], *record["std_errors"].values()] == pytest.approx(
        list(reference.bse), rel=5e-4
    )
    assert record["deviance"] == pytest.approx(reference.deviance, rel=1e-7)
    assert record["dispersion"] == pytest.approx(reference.scale, rel=2e-5)
    constant = sm.GLM(frame.y, np.ones(ROWS), theirs, var_weights=frame.w, offset=frame.o)
    assert record["null_deviance"] == pytest.approx(constant.fit(start_params=reference.params[:1]).deviance, rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"alpha": 1e-3}, {"alpha": 1e-3, "l1_ratio": 1, "standardize": True}, {"family": "multinomial"}],
    ids=str,
)
def test_one_pass_serves_penalties_and_classes(tmp_path, options):
    frame = table(ROWS, "poisson", columns=3).assign(y=lambda f: f.y.clip(0, 2 if "family" in options else 1))
    folder, errors = write(frame, tmp_path, files=20), fit(frame, family=options.get("family")).record["std_errors"]
    record, exact = (
        fit(folder, **options).record,
        fit(folder, method="full", solver="newton", tol=1e-6, **options).record,
    )
    ours, theirs, errors = (
        pd.json_normalize(each).iloc[0] for each in (record["coefficients"], exact["coefficients"], errors)
    )
    assert record["passes"] <= 1.15
    assert ((ours - theirs).abs() / errors.astype(float)).max() < 0.01


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    """One row in 2,000 leaves the three main components. Its columns are no larger than any other row's."""
    random, rows = np.random.default_rng(0), 600_000
    odd = random.random((rows, 1)) < 1 / 2000
    components = random.standard_normal((rows, 10)) * np.where(np.arange(10) < 3, 1, np.where(odd, 0.2, 0.0005))
    frame = pd.DataFrame(components @ np.linalg.qr(random.standard_normal((10, 10)))[0]).add_prefix("x")
    frame["y"] = outcome(components @ np.where(np.arange(10) < 3, 0.5, 1.5), "binomial", random)
    folder = write(frame, tmp_path_factory.mktemp("unusual"), files=24)
    return folder, oracle(frame, fit(folder).record), frame[odd].x0


def distance_after_one_pass(unusual, seed, uniform=False):
    """The true distance of the first estimate, or where there is none that of the sample alone."""
    folder, reference, _ = unusual
    options = Options(target="y", seed=seed)
    study = study_to_fit(folder, options, LocalRunner(), uniform=uniform)
    alone = run(study, replace(options, correct=False), study.uniform_sample(20_000, 2e-3) if uniform else None)[0]
    model = alone.parametrisation
    found = staged.estimated(study, model.problem, alone.point.v, options.tol)
    intercept, *slopes = model.coefficients(found.point.v if found else alone.point.v)[0]
    return true_distance(
        {"intercept": intercept, "coefficients": dict(zip(study.summary.features, slopes, strict=True))}, reference
    )


def test_the_pca_finds_the_rows_that_a_uniform_pick_and_random_axes_miss(unusual, monkeypatch):
    def typical(**how):
        return np.median([distance_after_one_pass(unusual, seed, **how) for seed in range(3)])

    def random_axes(self, *arguments):
        axes = np.linalg.qr(np.random.default_rng(0).standard_normal(self.axes.shape))[0]
        return directions(replace(self, axes=axes), *arguments)

    picked, uniform, directions = typical(), typical(uniform=True), Components.leverage_directions
    monkeypatch.setattr(Components, "leverage_directions", random_axes)
    assert picked < 0.01
    assert 10 * picked < min(uniform, typical())


def test_a_sample_that_misses_the_unusual_rows_costs_no_more_than_newtons_method(tmp_path):
    def passes(seed, rows=300_000):
        random = np.random.default_rng(seed)
        x = random.standard_normal((rows, 2)) @ random.standard_normal((2, 10))
        x += 0.01 * random.standard_normal((rows, 10))
        odd = random.random(rows) < 1 / 1000
        x[odd] += random.standard_normal((odd.sum(), 10))
        y = outcome(x @ random.standard_normal(10) / 4, "binomial", random)
        folder = write(pd.DataFrame(x).add_prefix("x").assign(y=y), tmp_path, files=20)
        options = Options(target="y", sample_size=5000)
        study = study_to_fit(folder, options, LocalRunner(), uniform=True)
        uniform = run(study, options, study.uniform_sample(5000, 2e-3))[1]
        return uniform.cost.passes, fit(folder, method="full", solver="newton").cost.passes

    uniform, newton = np.mean([passes(seed) for seed in range(6)], axis=0)
    assert uniform <= newton


def test_the_sample_job_keeps_the_rows_that_leave_the_main_components(unusual):
    folder, _, odd = unusual
    rows = sample(folder, Options(target="y", sample_size=5000, variance=0.99), LocalRunner()).table.to_pandas()
    assert odd.isin(rows.x0).mean() > 0.95  # a uniform sample has under 1% of them


class Counted(AbstractFileSystem):
    """A local folder as a remote store, which adds up the bytes that it serves."""

    protocol, cachable, served, disk = "counted", False, [], LocalFileSystem()

    def ls(self, path, detail=True, **settings):
        return self.disk.ls(path, detail)

    def info(self, path, **settings):
        return self.disk.info(path)

    def cat_file(self, path, start=None, end=None, **settings):
        self.served.append(len(data := self.disk.cat_file(path, start, end)))
        return data


def test_one_pass_fetches_little_more_than_the_files(tmp_path):
    fsspec.register_implementation("counted", Counted, clobber=True)
    folder = write(table(3_200_000, "binomial", columns=3), tmp_path, files=16)
    Counted.served.clear()
    assert fit(f"counted://{folder}").record["converged"]
    assert 1 < sum(Counted.served) / sum(file.stat().st_size for file in folder.iterdir()) <= 1.15


def test_only_the_stage_that_adds_most_is_read_again(tmp_path):
    frame = table(400_000, "poisson", columns=4, seed=3)
    frame.loc[frame.index % 10_000 < 800, "y"] *= 2  # all that the pilot sees
    record = fit(write(frame, tmp_path, files=40), family="poisson").record
    assert_full_data_answer(record, oracle(frame, record))
    assert 1.1 < record["passes"] < 1.8


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_verify_measures_the_distance_with_one_more_pass(tmp_path, family):
    frame = table(ROWS, family)
    record = fit(write(frame, tmp_path, files=20), verify=True).record
    assert (record["distance_kind"], round(record["passes"])) == ("measured", 2)
    assert record["distance"] == pytest.approx(true_distance(record, oracle(frame, record)), rel=0.01, abs=1e-6)


def test_the_model_is_the_same_on_any_number_of_workers(tmp_path, shared_cluster):
    folder = write(table(ROWS, "binomial", columns=8), tmp_path, files=20)
    with Client(shared_cluster.address, set_as_default=False) as client:
        records = [fit(folder, runner=each).record for each in (LocalRunner(1), LocalRunner(7), ClusterRunner(client))]
    assert records[0]["correction"]["stages"] > 1
    for record in records[1:]:
        assert record["coefficients"] == pytest.approx(records[0]["coefficients"], rel=1e-10)
        assert record["correction"]["rows"] == records[0]["correction"]["rows"]
    assert fit(folder, seed=1).record["coefficients"] != pytest.approx(records[0]["coefficients"], rel=1e-10)


def test_a_fraction_is_the_fit_of_some_whole_row_groups():
    frame = table(40_000).assign(group=lambda f: f.index // 1000)
    write(frame, "data", files=4, row_group_size=1000)
    records = [fit("data", fraction=0.1, categorical=["group"], seed=seed).record for seed in (0, 0, 1, 2, 3)]
    first, again, *others = ({*record["references"], *record["coefficients"]} for record in records)
    assert first == again
    assert any(other != first for other in others)
    read = frame[[f"group={group}" in first for group in frame.group]]
    assert (records[0]["rows"], len(read), records[0]["inputs"]["fraction"]) == (4000, 4000, 0.1)
    assert records[0]["passes"] == pytest.approx(0.1)
    assert_full_data_answer(records[0], oracle(read, records[0]))
    printed = samplegd("train", "data", "--target", "y", "--fraction", 0.1, "--out", "model").stdout
    assert "only 10.0% of the data was read" in printed
    assert "full-data optimum" not in printed
    with pytest.raises(InputError, match="--fraction must be"):
        fit("data", fraction=0)
