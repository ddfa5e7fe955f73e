# `make demo` and `make test` work on a fresh machine: each makes the venv and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
# Only this venv is pinned. The package itself takes any torch from 2.0 on.
TORCH ?= torch==2.13.0
DATA ?=
ARGS ?=

BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint stubs bench up

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python protos/make_stubs.py --check

stubs: $(VENV)/.installed-lint
	$(BIN)/python protos/make_stubs.py

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

up:
	docker compose -f docker/compose.yaml up --build

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install -q "$(TORCH)" -e ".[$*]"
	touch $@
