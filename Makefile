PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	rm -rf demo
	$(BIN)/stgraph-kd simulate demo/nights
	$(BIN)/python -m stgraph_kd.tune demo/nights --out demo/run --trials 6 --passes 10 --teachers 2

test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 --dist loadfile

# These need Chromium, PostgreSQL, and a compiler and an emulator for Arm, which .ci/run installs.
test-slow: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 -m slow

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
