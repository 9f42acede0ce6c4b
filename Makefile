PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

MONTAGE := F3-M2 C3-M2 O1-M2 E1-M2 Chin

.PHONY: demo test test-slow lint reference

# The case of docs/tutorial.md: labels for few people, and a student with one electrode.
demo: $(VENV)/.installed
	rm -rf demo
	$(BIN)/stgraph-kd simulate demo/scored --subjects 10 --hours 0.75 --channels $(MONTAGE)
	$(BIN)/stgraph-kd simulate demo/unscored --subjects 24 --hours 1 --channels $(MONTAGE) --seed 1
	$(BIN)/stgraph-kd simulate demo/home --subjects 1 --hours 8 --channels O1-M2 --sfreq 256 --seed 2
	$(BIN)/python -m stgraph_kd.tune demo/scored --unlabelled demo/unscored --out demo/run \
		--config examples/few_labels.toml --trials 8 --trial-passes 5 --no-refit
	$(BIN)/stgraph-kd stage demo/run demo/home --out demo/staged --picture
	@echo "Hypnogram: demo/staged/sim2-001.predicted.png"
	@echo "Report: demo/run/report.html"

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

reference: $(VENV)/.installed
	$(BIN)/sphinx-build --quiet --fail-on-warning docs/reference build/reference
	@echo "Reference: build/reference/index.html"

$(VENV)/.installed: setup.cfg .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
