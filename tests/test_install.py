"""A copy of the package, installed where it may be edited or where nothing can be written."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import samplegd
import samplegd_jobs


@pytest.fixture
def site(tmp_path):
    for package in (samplegd, samplegd_jobs):
        copy = tmp_path / "site" / package.__name__
        shutil.copytree(Path(package.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "site"


def python(site, *arguments):
    """Python on that copy, for a user who has no home."""
    environment = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1", "HOME": "/dev/null"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=site.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_an_edit_reaches_the_cached_callers_in_other_files(site):
    def write(name, *lines):
        (site / "samplegd" / f"{name}.py").write_text(
            "\n".join(["from samplegd.common.jit import compiled, inlined", *lines])
        )

    def value_and_cache_hits():
        script = "from samplegd.outer import outer; print(outer(1), sum(outer.stats.cache_hits.values()))"
        return tuple(map(int, python(site, "-c", script).stdout.split()))

    write("glm/constants", "STEP = 1")
    write("inner", "from samplegd.glm import constants", "@inlined", "def inner(x): return x + constants.STEP")
    write("outer", "from samplegd.inner import inner", "@compiled", "def outer(x): return 10 * inner(x)")
    assert value_and_cache_hits() == (20, 0)
    write("unrelated", "STEP = 5")
    assert value_and_cache_hits() == (20, 1)
    write("glm/constants", "STEP = 2")
    assert value_and_cache_hits() == (30, 0)
    write("inner", "@inlined", "def inner(x): return -x")
    assert value_and_cache_hits() == (-10, 0)


def test_processes_that_start_together_compile_once(site):
    (site / "samplegd" / "slow.py").write_text(
        "import time\nfrom numba.extending import overload\nfrom samplegd.common.jit import compiled\n"
        "def pause(): pass\n"
        "@overload(pause)\ndef _pause():\n    time.sleep(1)\n    return lambda: None\n"
        "@compiled\ndef slow(): pause()\n"
    )
    script = "from samplegd.slow import slow; slow(); print(sum(slow.stats.cache_misses.values()))"
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda _: int(python(site, "-c", script).stdout), range(2))) == 1


def test_jobs_run_where_only_their_output_can_be_written(site):
    for module in list(site.rglob("__init__.py")):
        (module.parent / "__pycache__").write_text("a file in the folder's place stops root too")
    before = set(site.rglob("*"))
    python(site, "-m", "samplegd_jobs", "generate", "--rows", "500", "--columns", "2", "--out", "data")
    python(site, "-m", "samplegd_jobs", "train", "data", "--target", "y", "--out", "model")
    python(site, "-m", "samplegd_jobs", "report", "model")
    assert list((site.parent / "model").glob("*.html"))
    assert set(site.rglob("*")) == before
