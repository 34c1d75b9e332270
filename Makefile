PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint test-install lab bench

demo: $(VENV)/.installed
	$(BIN)/gpud demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-install: $(VENV)/.installed-test
	$(BIN)/pytest -q tests/install

lab: $(VENV)/.installed-test
	$(BIN)/pytest -v --durations=5 tests/lab

bench: $(VENV)/.installed-test
	$(BIN)/python -m tests.bench.planning

# Debian and Ubuntu leave venv without pip unless python3-venv is installed.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV) || $(PYTHON) -m virtualenv $(VENV) || \
		{ echo "Cannot make a virtual environment: install python3-venv." >&2; exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
