PYTHON ?= python3
BIN := .venv/bin
CONSOLE := .tools/console
OPEN_WEBUI := .tools/open-webui
INSTALL := $(BIN)/python -m pip install --quiet --constraint deploy/constraints.txt --editable

.PHONY: demo test test-slow test-neighbours simulate lint lint-console typecheck bench docs

demo: .venv/installed
	$(BIN)/perdure demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -m slow --timeout 1800

test-neighbours: .venv/installed-dev $(OPEN_WEBUI)/installed
	$(BIN)/python -m pytest -m neighbours --timeout 900 tests/neighbours

simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation --schedules 100000

lint: .venv/installed-dev typecheck lint-console
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python .ci/check_imports.py

# The console is served as it is written. Its types are comments, checked against declarations made from the server's.
lint-console: .venv/installed-dev $(CONSOLE)/installed
	$(BIN)/python .ci/console/api_types.py > $(CONSOLE)/api.d.ts
	$(CONSOLE)/node_modules/.bin/tsc --project .ci/console
	cd workers/transport/http/static && "$(CURDIR)/$(CONSOLE)/node_modules/.bin/biome" check --error-on-warnings

# The four folders install under `perdure`, so mypy is shown them through links of that shape.
typecheck: .venv/installed-dev
	@mkdir -p .mypy_cache/links/perdure
	@for folder in cli protocol supervisor workers; do ln -sfn ../../../$$folder .mypy_cache/links/perdure/$$folder; done
	MYPYPATH=.mypy_cache/links $(BIN)/python -m mypy -p perdure

bench: .venv/installed-dev
	$(BIN)/python -m tests.bench $(ONLY)

docs: .venv/installed-dev
	$(BIN)/python -m tests.reference

$(CONSOLE)/installed: .ci/console/package.json
	@mkdir -p $(CONSOLE) && cp $< $(CONSOLE)
	npm install --prefix $(CONSOLE) --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

# pip cannot leave out a dependency, and uv can.
$(OPEN_WEBUI)/installed: tests/neighbours/requirements.txt tests/neighbours/excludes.txt
	$(PYTHON) -m venv --clear $(OPEN_WEBUI)
	$(OPEN_WEBUI)/bin/python -m pip install --quiet 'uv>=0.14'
	$(OPEN_WEBUI)/bin/uv pip install --quiet --system-certs --python $(OPEN_WEBUI)/bin/python \
		--requirements tests/neighbours/requirements.txt --excludes tests/neighbours/excludes.txt
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) '.[convert]'
	@touch $@

.venv/installed-dev: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
