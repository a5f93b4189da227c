PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# All tests that need a JVM go to one worker.
PYTEST := $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test test-engines test-clusters lint docs

demo: $(VENV)/.local
	$(BIN)/hcf-spark demo

test: $(VENV)/.dev
	$(PYTEST) -m "not exhaustive"

test-engines: $(VENV)/.dev
	$(BIN)/pytest -q -m exhaustive

test-clusters: $(VENV)/.dev
	$(BIN)/pytest -v -rs tests/clusters

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.local
	$(BIN)/python docs/generate.py

# .local and .dev mark which extra is installed.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
