"""The architecture page says what is enforced."""

import ast
import re
import tomllib
from pathlib import Path

TOP = Path(__file__).parents[1]
LAYERS = tomllib.loads((TOP / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
PAGE = (TOP / "docs/architecture.md").read_text()
SOURCE = {path: ast.parse(path.read_text()) for part in ("pipeline", "jobs") for path in (TOP / part).rglob("*.py")}


def test_the_page_draws_the_enforced_layers():
    assert re.search(r"```\n(.*?)```", PAGE, re.DOTALL)[1].splitlines() == LAYERS


def test_the_files_that_the_page_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert named and [name for name in named if not any(path.match(name) for path in SOURCE)] == []


def test_layers_below_the_workflows_never_get_all_the_options():
    users = {
        path.relative_to(TOP).parts[2]
        for path, tree in SOURCE.items()
        if path.is_relative_to(TOP / "pipeline")
        and any(isinstance(node, ast.alias) and node.name == "Options" for node in ast.walk(tree))
    }
    assert users == {"workflows", "estimators", "examples"}


def test_every_module_and_class_has_a_docstring():
    bare = [
        f"{path.relative_to(TOP)}: {getattr(node, 'name', '')}"
        for path, tree in SOURCE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert bare == []
