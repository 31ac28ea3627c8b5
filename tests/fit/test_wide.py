"""Very wide least squares is solved from its cross-products, with no PCA and no sample."""

import pytest

from fits import assert_full_data_answer, fit, oracle, table


@pytest.fixture
def frame(monkeypatch):
    monkeypatch.setattr("samplegd.survey.plan.WIDEST_FOR_DASK_ML", 3)
    return table(60_000, columns=4)


@pytest.mark.parametrize("robust", [False, True])
def test_one_pass_gives_the_answer(frame, robust):
    record = fit(frame, robust=robust).record
    assert (record["method"], record["pca"], record["sample_rows"]) == ("full", None, None)
    assert record["converged"] and record["passes"] < 1.1 + robust
    reference = oracle(frame, record, fit_options={"cov_type": "HC0" if robust else "nonrobust"})
    assert_full_data_answer(record, reference)
    assert record["std_errors"] == pytest.approx(reference.bse.drop("const").to_dict(), rel=1e-3)


@pytest.mark.parametrize("asked", [{"sample_size": 500}, {"solver": "lbfgs"}, {"variance": 0.5}, {"correct": False}])
def test_an_option_about_the_sample_brings_it_back(frame, asked):
    record = fit(frame, **asked).record
    assert record["method"] == "sample" and record["pca"] and record["sample_rows"]


def test_other_families_keep_their_sample(frame):
    assert fit(table(60_000, "poisson", columns=4), family="poisson").record["pca"]
