"""The memory plan against the real peak, in each dimension that can grow."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fits import write

SCRIPT = """
import re, sys
import pandas as pd, psutil
from samplegd.survey.memory import Budget
from samplegd.engine.runner import LocalRunner
from samplegd.options import Options
from samplegd.workflows.train import train

planned, need = [], Budget.need
Budget.need = lambda *arguments: planned.append(need(*arguments)) or planned[-1]
runner = LocalRunner()
runner.workers = 1
options = Options(target="y", family=sys.argv[2], categorical=sys.argv[3:])
few = pd.DataFrame({"x": range(900), "y": [0, 1, 1] * 300})
train(few, Options(target="y", sample_size=100), runner)  # imports and compiled code are not a task's
before = psutil.Process().memory_info().rss
planned.clear()
train(sys.argv[1], options, runner)
print(1024 * int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) - before, max(planned))
"""


def numbers(random, rows, columns):
    return pd.DataFrame(random.standard_normal((rows, columns))).add_prefix("x")


def rows(random):
    return numbers(random, 3_000_000, 4).assign(y=lambda f: f.x0 > random.logistic(size=len(f))), "binomial"


def columns(random):
    return numbers(random, 40_000, 400).assign(y=lambda f: f.x0 > random.logistic(size=len(f))), "binomial"


def levels(random):
    frame = numbers(random, 100_000, 2).assign(g=random.integers(0, 1500, 100_000))
    return frame.assign(y=random.poisson(np.exp(frame.x0 / 3))), "poisson", "g"


def classes(random):
    return numbers(random, 60_000, 10).assign(y=random.integers(0, 100, 60_000)), "multinomial"


def text(random):
    long = pd.Categorical.from_codes(random.integers(0, 5, 60_000), [letter * 20_000 for letter in "abcde"])
    return numbers(random, 60_000, 2).assign(g=long, y=lambda f: f.x0 + random.standard_normal(len(f))), "gaussian"


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read as Linux reports it")
@pytest.mark.parametrize("grow", [rows, columns, levels, pytest.param(classes, marks=pytest.mark.slow), text])
def test_the_peak_is_within_the_plan(grow, tmp_path):
    frame, *options = grow(np.random.default_rng(0))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, write(frame, tmp_path), *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    peak, planned = map(int, done.stdout.split())
    assert peak <= planned < 2e9
