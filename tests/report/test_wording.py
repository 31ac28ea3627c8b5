"""How values are written, on a terminal and on a page."""

import subprocess
import sys

import pytest

from samplegd.report.findings import ranked_candidates
from samplegd.report.summary import holdout_facts
from samplegd.report.wording import counted, distance, shown, typeset


@pytest.mark.parametrize(
    ("value", "terminal", "page"),
    [
        (None, "-", "–"),
        (True, "True", "yes"),
        (1234567, "1,234,567", "1,234,567"),
        (0.123456, "0.12346", "0.12346"),
        (123456.7, "1.2346e+05", "123,457"),
        (2e9, "2e+09", "2e+09"),
        ("a\tb", r"a\tb", "a\tb"),
    ],
)
def test_a_value_in_each_medium(value, terminal, page):
    assert (shown(value), typeset(value)) == (terminal, page)


def test_a_noun_agrees_with_the_count_as_it_is_shown():
    assert [counted(n, "pass", "passes") for n in (1.001, 1.01, 2000)] == ["1 pass", "1.01 passes", "2,000 passes"]


def test_a_change_that_rounds_to_nothing_has_no_minus_sign():
    guard = {"rows": 10, "loss": 1.0, "published_loss": 1.0, "increase": -1e-6}
    assert "(+0.00%)" in dict(holdout_facts({"guard": guard}))["Guard"]


def test_a_small_distance_has_no_exponent():
    assert list(map(distance, (None, 1e-9, 2e-5, 0.0123))) == ["unknown", "< 0.000001", "0.00002", "0.012"]


@pytest.mark.parametrize("unknown", [None, float("nan")])
def test_candidates_rank_alike_in_a_fresh_record_and_a_stored_one(unknown):
    scored = [{"id": i, "holdout": {"deviance": deviance}} for i, deviance in enumerate([unknown, 3.0, 1.0, 1.0, 2.0])]
    ranked = ranked_candidates({"candidates": [*scored, {"error": "diverged"}], "best": 3})
    assert [each["id"] for each in ranked] == [3, 2, 4, 1, 0]


def test_reports_load_nothing_that_reads_data_or_fits():
    script = "import sys, samplegd.report.document, samplegd.report.text; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    layers = {name.split(".")[1] for name in loaded if name.startswith("samplegd.")}
    assert {"report"} <= layers <= {"report", "options", "formula", "common", "errors"}
