# Each target builds its own virtual environment from nothing but Python and make.
PYTHON ?= python3
DEMO_ENV := .venv-demo
DEV_ENV := .venv
# The test processes share the cores, so each keeps its numeric libraries to one thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(DEV_ENV)/bin/pytest -q -n auto

.PHONY: demo test test-slow test-lowest lint bench

demo: $(DEMO_ENV)/installed
	$(DEMO_ENV)/bin/sureset demo

test: $(DEV_ENV)/installed
	$(PYTEST)

test-slow: $(DEV_ENV)/installed
	$(PYTEST) -m slow

test-lowest: $(DEV_ENV)/installed
	$(DEV_ENV)/bin/pytest -q tests/lowest_versions.py

lint: $(DEV_ENV)/installed
	$(DEV_ENV)/bin/ruff check .
	$(DEV_ENV)/bin/ruff format --check .
	$(DEV_ENV)/bin/mypy
	$(DEV_ENV)/bin/lint-imports
	$(DEV_ENV)/bin/pytest -q tests/test_reference.py -m "slow or not slow"

bench: $(DEV_ENV)/installed
	$(DEV_ENV)/bin/python -m benchmarks.speed

$(DEMO_ENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO_ENV)
	$(DEMO_ENV)/bin/pip install --quiet --editable .
	touch $@

$(DEV_ENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEV_ENV)
	$(DEV_ENV)/bin/pip install --quiet --editable '.[test,lint]'
	touch $@
