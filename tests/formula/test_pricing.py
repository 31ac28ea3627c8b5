"""The tutorial's commands run as they are written, and its figures are what they give."""

from pathlib import Path

import duckdb
import pandas as pd

from commands import in_empty_folder  # noqa: F401
from manual import TOP, follow
from samplegd import SampleGDRegressor, load_model

PAGE = " ".join((TOP / "docs/tutorial.md").read_text("utf-8").split())


def test_the_tutorial(reference, monkeypatch):
    Path("freMTPL2.parquet").symlink_to(reference / "freMTPL2.parquet")
    follow("docs/tutorial.md", monkeypatch)
    policies, claims = pd.read_parquet("freMTPL2.parquet"), pd.read_parquet("claims_a_year").prediction
    scored = duckdb.connect().execute(Path("frequency.sql").read_text()).df()
    assert abs(scored.prediction / (claims * policies.Exposure) - 1).max() < 1e-9
    assert 'id="terms"' in Path("frequency/report.html").read_text("utf-8")
    formula = "clip(ClaimAmount, 0, 100000) ~" + load_model("premium").formula.partition("~")[2]
    by_offset = SampleGDRegressor(formula=formula, family="tweedie", exposure="Exposure").fit(policies)
    excess = by_offset.predict(policies).sum() / policies.ClaimAmount.clip(upper=100_000).sum() - 1
    assert f"the predicted cost is {excess:.0%} above" in PAGE
    assert f"Here {(policies.query('ClaimNb > 0').ClaimAmount == 0).mean():.0%} of" in PAGE
