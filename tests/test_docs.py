"""The manual's examples run, its links lead somewhere, and its reference is complete.

Run this file to write docs/options.md anew.
"""

import re
from dataclasses import fields
from itertools import groupby

import pytest

import samplegd
from commands import in_empty_folder  # noqa: F401
from manual import TOP, assert_shown, follow
from samplegd.options import SPECS, Options, flag
from samplegd.workflows.settings import Publishing

PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted((TOP / "docs").glob("*.md"))]
INTRODUCTION = """# Options

Each option is a flag, a key of a [job file](nightly.md#job-files), and a keyword in Python. A choice ignores letter
case, spaces, hyphens and underscores. `samplegd JOB --help` lists those that a job takes, and any of its own."""


def options_page():
    rows = [(spec.group, keyword, spec, getattr(Options, keyword)) for keyword, spec in SPECS.items()]
    rows += [("Publishing, for `train`", own.name, own.metadata["spec"], own.default) for own in fields(Publishing)]
    lines = [INTRODUCTION]
    for group, members in groupby(rows, lambda row: row[0]):
        lines += ["", f"## {group}", "", "| keyword | flag | values | default | meaning |", "| --- " * 5 + "|"]
        for _, keyword, spec, default in members:
            values = ", ".join(spec.choices) or (spec.range.words if spec.range else spec.kind)
            name = {"storage_options": "storage_option"}.get(keyword, "no_" * (default is True) + keyword)
            lines.append(f"| `{keyword}` | `{flag(name)}` | {values} | `{default!r}` | {spec.help} |")
    return "\n".join(lines) + "\n"


def test_the_options_page_is_current():
    assert (TOP / "docs/options.md").read_text() == options_page(), "run: python tests/test_docs.py"


def test_the_python_page_lists_every_public_name():
    reference = (TOP / "docs/python.md").read_text("utf-8").partition("## Reference")[2]
    assert [name for name in samplegd.__all__ if not re.search(rf"`{name}\b", reference)] == []


@pytest.mark.parametrize(
    "pages",
    [("README.md", "docs/scoring.md", "docs/tuning.md", "docs/python.md"), ("docs/effects.md",), ("docs/nightly.md",)],
    ids=lambda pages: pages[0],
)
def test_the_examples_give_the_output_that_they_show(pages, monkeypatch):
    for page in pages:
        follow(page, monkeypatch)


@pytest.mark.parametrize("excerpt", ["Rows 1,100", "Total 1,000", "x 2\nRows 1,000"])
def test_output_that_differs_is_noticed(excerpt):
    assert_shown("Rows  1,000\n…\nx …", "Rows 1,000\nx 2")
    with pytest.raises(AssertionError):
        assert_shown(excerpt, "Rows 1,000\nx 2")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path


if __name__ == "__main__":
    (TOP / "docs/options.md").write_text(options_page())
