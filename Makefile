PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest
TESTS ?= -n 2 --dist worksteal

.PHONY: demo test test-oldest lint

demo: .venv/installed
	$(BIN)/bayesift select src/bayesift/datasets/uscrime.csv --target y

test: .venv/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q $(TESTS)

test-oldest: $(OLDEST)/installed
	OPENBLAS_NUM_THREADS=1 NUMBA_CACHE_DIR=$(CURDIR)/$(OLDEST)/numba $(OLDEST)/bin/pytest -q $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# Each lower bound in pyproject.toml becomes an exact version.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	grep -oE '"[^" ]+>=[0-9.]+' $< | sed -E 's/"//; s/\[.*\]//; s/>=/==/' > $(OLDEST)/versions.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/versions.txt --editable ".[test]"
	touch $@
