"""Run the command line from a test."""

import sys

import pytest
from typer.testing import CliRunner

from samplegd_jobs.app import build_app

COMMAND = [sys.executable, "-m", "samplegd_jobs"]


def samplegd(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
