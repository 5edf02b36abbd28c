# Every target builds .venv first. `make CONDA= ...` forces a plain venv.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: table1 table2 report speed test test-slow test-all lint setup

table1: $(READY)
	$(BIN)/python -m repro.table1

table2: $(READY)
	$(BIN)/python -m repro.table2

report: $(READY)
	$(BIN)/python -m repro

speed: $(READY)
	$(BIN)/python -m repro.speed

test: $(READY)
	$(BIN)/python -m pytest -n 2 -m "not slow"

test-slow: $(READY)
	$(BIN)/python -m pytest -n 2 -m slow

test-all: test test-slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

$(BIN)/python:
ifneq ($(CONDA),)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.venv" --file environment.yml
else
	@echo "No micromamba, mamba or conda: building a plain venv, which assembles with scikit-fem."
	$(PYTHON) -m venv .venv
endif

$(READY): requirements.txt setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements.txt --editable .
	touch $@
