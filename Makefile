PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

.PHONY: bench demo test lint chaos wine
.DELETE_ON_ERROR:

demo: $(VENV)/.installed
	$(BIN)/treadle run examples/census.py:census

test: $(VENV)/.developing node_modules/.installed
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: $(VENV)/.developing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

wine:
	.ci/wine $(ARGS)

chaos: $(VENV)/.developing node_modules/.installed
	$(BIN)/python -m chaos $(ARGS)

bench: $(VENV)/.developing
	@$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/lowest.txt: pyproject.toml constraints.txt .ci/lowest.py | $(BIN)/python
	$(BIN)/python .ci/lowest.py > $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(PIP) install -c $(CONSTRAINTS) -e .
	@touch $@

$(VENV)/.developing: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(PIP) install -c $(CONSTRAINTS) -e '.[dev]'
	@touch $@

# Without npm, the tests that need Node skip and say so.
node_modules/.installed: package.json
	@if command -v npm >/dev/null; then \
		npm install --no-package-lock --no-audit --no-fund --ignore-scripts --omit=optional \
		&& touch $@; \
	else echo "npm is not installed, so the tests with BullMQ cannot run"; fi
