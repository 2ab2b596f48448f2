PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: run test lint

# Flags go in ARGS, as in: make run ARGS="small --dtype both"
run: $(VENV)/installed-bench
	$(BIN)/autodiff-perf $(ARGS)

# Tests start dozens of processes, and without bytecode each would compile the library again.
test: $(VENV)/installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# pip comes last, so an environment that was left half made is made again.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# JAX has no build for some platforms, and the benchmark runs without it.
$(VENV)/installed-bench: setup.cfg pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV); the first time takes a minute or two."
	$(INSTALL) '.[bench]' || { echo "Trying again without JAX."; $(INSTALL) .; }
	@touch $@

$(VENV)/installed-dev: setup.cfg pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV); the first time takes a minute or two."
	$(INSTALL) '.[dev]'
	@touch $@
