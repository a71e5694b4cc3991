PYTHON ?= python3
# DVC runs each stage with the `python` that it finds on the path.
# It also needs a user name, which a container may lack.
IN_VENV = PATH="$$PWD/.venv/bin:$$PATH" USER="$${USER:-capsmodels}"

.PHONY: install floors repro ui test test-slow lint benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# The lowest versions that pyproject.toml allows, for a slow test that runs with no network.
floors: .floors/fetched

.floors/fetched: .venv/installed tools/floors.py
	.venv/bin/python -m tools.floors
	touch $@

repro: install
	$(IN_VENV) dvc repro

ui: install
	$(IN_VENV) capsmodels ui

# One test a core, each with one thread. Tests that share a costly fixture stay in one process.
test: install
	$(IN_VENV) OMP_NUM_THREADS=1 pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

test-slow: install
	$(IN_VENV) OMP_NUM_THREADS=1 pytest --numprocesses=logical --maxprocesses=4 --dist=loadgroup -m slow

lint: install
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports

benchmark: install
	$(IN_VENV) python -m benchmarks
