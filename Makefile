PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint deploy/constraints.txt --editable

.PHONY: demo test test-slow simulate lint typecheck bench docs

demo: .venv/installed
	$(BIN)/perdure demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -m slow --timeout 1800

simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation --schedules 100000

lint: .venv/installed-dev typecheck
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python .ci/check_imports.py

# The four folders install under `perdure`, so mypy is shown them through links of that shape.
typecheck: .venv/installed-dev
	@mkdir -p .mypy_cache/links/perdure
	@for folder in cli protocol supervisor workers; do ln -sfn ../../../$$folder .mypy_cache/links/perdure/$$folder; done
	MYPYPATH=.mypy_cache/links $(BIN)/python -m mypy -p perdure

bench: .venv/installed-dev
	$(BIN)/python -m tests.bench $(ONLY)

docs: .venv/installed-dev
	$(BIN)/python -m tests.reference

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) '.[convert]'
	@touch $@

.venv/installed-dev: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
