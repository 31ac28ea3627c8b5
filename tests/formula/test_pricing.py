"""The pricing page's commands run as they are written, and its figures are what they give."""

import re
import shlex
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from commands import in_empty_folder, samplegd  # noqa: F401
from samplegd import SampleGDRegressor, load_model
from samplegd_jobs import session

PAGE = (Path(__file__).parents[2] / "docs/pricing.md").read_text()


def test_the_pricing_example(reference, monkeypatch):
    monkeypatch.setattr(session, "SMALL_BYTES", 10**9)  # each command would wait for a cluster to start
    Path("freMTPL2.parquet").symlink_to(reference / "freMTPL2.parquet")
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "")
    for command in re.split(r"^samplegd ", script, flags=re.MULTILINE)[1:]:
        result = samplegd(*shlex.split(command))
        assert result.exit_code == 0, result.output
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    policies = pd.read_parquet("freMTPL2.parquet")
    claims, premiums = (pd.read_parquet(name).prediction for name in ("claims_a_year", "premium_a_year"))
    assert claims @ policies.Exposure == pytest.approx(policies.ClaimNb.sum(), rel=1e-4)
    scored = duckdb.connect().execute(Path("frequency.sql").read_text()).df()
    assert abs(scored.prediction / (claims * policies.Exposure) - 1).max() < 1e-9
    assert 'id="terms"' in Path("frequency/report.html").read_text("utf-8")
    formula = "clip(ClaimAmount, 0, 100000) ~" + load_model("premium").formula.partition("~")[2]
    by_offset = SampleGDRegressor(formula=formula, family="tweedie", exposure="Exposure").fit(policies)
    actual = policies.ClaimAmount.clip(upper=100_000).sum()
    assert f"`--weight Exposure` | {premiums @ policies.Exposure / actual:.3f} |" in PAGE
    assert f"`--exposure Exposure` | {by_offset.predict(policies).sum() / actual:.3f} |" in PAGE
    assert f"Here {(policies.query('ClaimNb > 0').ClaimAmount == 0).mean():.0%} of" in PAGE
