# The version in .python-version, or else a later one. Override it with `make PYTHON=...`.
PYTHON ?= $(shell for p in python$$(cat .python-version) python3; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/samplegd demo

test: .venv/installed-for-tests
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(or $(PYTHON),$(error samplegd needs Python 3.14 or later)) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test]'
	touch $@ .venv/installed
