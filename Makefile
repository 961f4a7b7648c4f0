PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint pytest
# Packages are installed uncompiled, so without the cache every process would compile them.
unexport PYTHONDONTWRITEBYTECODE

demo: .venv/core
	$(BIN)/unblur demo --overwrite

test: lint pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

# uv downloads and unpacks in parallel, unlike pip.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install uv

.venv/core: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python -e ".[dev]"
	touch $@ .venv/core
