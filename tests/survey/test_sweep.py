"""The laws that a survey's statistics obey."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fits import table, write
from samplegd.data.source import LoadedPartition
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options
from samplegd.scan.totals import Totals
from samplegd.survey import sweep
from samplegd.workflows.studying import study, study_to_fit


@pytest.fixture(scope="module")
def surveyed():
    frame = table(3000, "poisson", columns=2).assign(
        g=lambda f: (f.index // 200).astype(str), w=lambda f: f.index % 3 + 1
    )
    frame.loc[2500::5, "x1"] = np.nan
    options = Options(target="y", family="poisson", weight="w", sample_size=50, scale="minmax")
    studied = study_to_fit(frame, options, LocalRunner())
    (chunk,) = studied.source.partitions[0].chunks(studied.plan.encoding.schema)
    return studied, chunk


@given(st.lists(st.integers(0, 4), min_size=6, max_size=6), st.integers(1, 4), st.randoms())
def test_statistics_ignore_partitioning_order_and_grouping(surveyed, owners, split, random):
    studied, chunk = surveyed
    survey = sweep.Survey(studied.plan)
    moments = survey.of(LoadedPartition([chunk], 0)).moments
    parts = [survey.of(LoadedPartition([chunk.where(np.repeat(owners, 500) == k)], 0)) for k in range(5)]
    random.shuffle(parts)
    before = [part.moments["grams"].copy() for part in parts]
    merged = survey.merge([survey.merge(parts[:split]), survey.merge(parts[split:])])
    arranged = merged.moments.arranged(moments.keys, ())
    assert arranged.totals.keys() == moments.totals.keys()
    assert "expansion hessian" in moments.totals
    for name in moments.totals.keys() - {"expansion float32"}:
        assert arranged[name] == pytest.approx(moments[name], rel=1e-6 if "expansion" in name else 1e-9, abs=1e-2), name
    assert sorted(merged.candidates.ids) == sorted(survey.merge(parts).candidates.ids)
    assert all((part.moments["grams"] == grams).all() for part, grams in zip(parts, before, strict=True))


@dataclass(frozen=True)
class TargetByLevel(Totals):
    """The example of docs/architecture.md."""

    def shapes(self):
        return {"target_by_level": ("levels",)}

    def add(self, rows, total):
        total += rows.block.level_sums(rows.block.y[None])[0]


def test_a_new_statistic_is_one_definition(tmp_path, monkeypatch):
    usual = sweep.statistics_for
    monkeypatch.setattr(sweep, "statistics_for", lambda plan: usual(plan) | {"mine": TargetByLevel()})
    frame = table(40_000).assign(g=lambda f: (7 - f.index // 5000).astype(str))  # each file has levels of its own
    write(frame, tmp_path / "data", files=8)
    for files_read in (8, 0):
        studied = study(tmp_path / "data", Options(target="y", state=str(tmp_path / "state")), LocalRunner())
        assert studied.cost.files_read == files_read
        assert studied.layout.moments["target_by_level"] == pytest.approx(frame.groupby("g").y.sum().to_numpy())
