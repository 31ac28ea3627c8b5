"""Follow a page of the manual as a reader would, and hold its output against the real one."""

import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from commands import samplegd
from samplegd_jobs import session

TOP = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?")
UNSTEADY = ("Distance", "Cost", "Guard")  # their figures follow the sampled rows, so only the label is checked


def follow(page, monkeypatch):
    """Run a page's `sh` and `python` blocks in the working directory. A `text` block is output of the one before."""
    monkeypatch.setattr(session, "SMALL_BYTES", 10**9)  # each command would wait for a cluster to start
    names, output, failed = {}, None, False
    for skipped, language, code in BLOCK.findall((TOP / page).read_text("utf-8")):
        if language == "text":
            assert failed == code.startswith("Error"), output
            if output is not None:
                assert_shown(code, output)
            failed = False
            continue
        assert not failed, output
        if skipped:
            output = None
        elif language == "python":
            output = _python(code, names)
        elif language == "sh":
            output, failed = _shell(code)
        elif named := re.match(r"# (\w+\.yaml)\n", code):
            Path(named[1]).write_text(code)
    assert not failed, output


def _python(code, names):
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


def _shell(script):
    """Return the output of a script's `samplegd` and `python -c` commands, and whether one of them failed."""
    output, failed = "", False
    for command in re.split(r"^(?=(?:samplegd|python|pip|make) )", script.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        program, *arguments = shlex.split(command)
        if program == "samplegd":
            result = samplegd(*arguments)
            output, failed = output + result.output, failed or result.exit_code != 0
        elif program == "python":
            output += _python(arguments[1], {})
    return output, failed


def assert_shown(excerpt, output):
    """Assert that the excerpt's lines come in the output, in order. `…` stands for lines, or for one word."""
    lines = iter(output.splitlines())
    for shown in excerpt.splitlines():
        if shown.strip("… "):
            assert any(_alike(shown.split(), line.split()) for line in lines), f"{shown}\nis not in:\n{output}"


def _alike(shown, real):
    if shown[0] in UNSTEADY:
        return shown[:1] == real[:1]
    return len(shown) == len(real) and all(a == "…" or _same_word(a, b) for a, b in zip(shown, real, strict=True))


def _same_word(shown, real):
    """Numbers may differ a little, since a fit is only within a hundredth of a standard error of the optimum."""
    first, second = ([float(each.replace(",", "")) for each in NUMBER.findall(word)] for word in (shown, real))
    return NUMBER.sub("", shown) == NUMBER.sub("", real) and first == pytest.approx(second, rel=0.01, abs=1e-6)
