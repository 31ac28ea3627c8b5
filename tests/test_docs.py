"""Run this file to write docs/options.md anew."""

import re
from pathlib import Path

import pytest

from samplegd.options import SPECS, Options, flag

DOCS = Path(__file__).parents[1] / "docs"


def options_page():
    lines, group = ["# Options", "", "Each option is a flag, a key of a job file, and a keyword in Python."], None
    for keyword, spec in SPECS.items():
        default = getattr(Options, keyword)
        if spec.group != group:
            group = spec.group
            lines += ["", f"## {group}", "", "| keyword | flag | values | default | meaning |", "| --- " * 5 + "|"]
        values = ", ".join(spec.choices) or (spec.range.words if spec.range else spec.kind)
        name = {"storage_options": "storage_option"}.get(keyword, "no_" * (default is True) + keyword)
        lines.append(f"| `{keyword}` | `{flag(name)}` | {values} | `{default!r}` | {spec.help} |")
    return "\n".join(lines) + "\n"


def test_the_options_page_is_current():
    assert (DOCS / "options.md").read_text() == options_page(), "run: python tests/test_docs.py"


@pytest.mark.parametrize("page", ["python.md", "migrating.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


if __name__ == "__main__":
    (DOCS / "options.md").write_text(options_page())
