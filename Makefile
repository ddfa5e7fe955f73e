# `make demo` and `make test` work on a fresh machine: each makes the venv and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
# Apart, because the loaders that it compares with bring packages that would disturb the tests.
BENCH_VENV ?= .venv-bench
# Only this venv is pinned. The package itself takes any torch from 2.0 on.
TORCH ?= torch==2.13.0
DATA ?=
ARGS ?=
COMPOSE ?= docker compose
GPU ?=
# Other people's environments, each made with micromamba from two files in tests/versions/.
VERSIONS ?= oldest middle newest
VERSIONS_FOLDER ?= .venv-versions

BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test test-all test-versions test-versions-short test-sampling test-oldest-readers test-clusters soak lint stubs bench up

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow" $(ARGS)

test-all: $(VENV)/.installed-test
	GRAPHFEED_TEST_ALL=1 $(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

# The tests that touch other packages. Every environment runs, also after one has failed.
VERSION_TESTS ?= tests/versions tests/trainers tests/samples tests/batches tests/sampling tests/released tests/rules/test_as_pyg.py
test-versions: $(VERSIONS:%=$(VERSIONS_FOLDER)/%/.installed)
	failed=; for name in $(VERSIONS); do \
	    $(VERSIONS_FOLDER)/$$name/bin/python -m pytest -q -n 2 --dist loadfile $(VERSION_TESTS) $(ARGS) || failed="$$failed $$name"; \
	done; test -z "$$failed" || { echo "Failed in:$$failed"; exit 1; }

test-versions-short:
	$(MAKE) test-versions VERSIONS="oldest middle" VERSION_TESTS=tests/versions

# Against pyg-lib itself, and the example's scores beside those of PyG's loader.
test-sampling: $(VERSIONS_FOLDER)/sampling/.installed
	$(<D)/bin/python -m pytest -q -n 2 tests/sampling tests/examples/test_large_graph.py $(ARGS)

# The readers' tests, with the lower bounds of the extras.
test-oldest-readers: $(VERSIONS_FOLDER)/oldest/.installed
	$(<D)/bin/python -m pip install -q -r tests/versions/oldest.txt -r tests/versions/oldest-readers.txt
	$(<D)/bin/python -m pytest -q -n 2 tests/readers/test_tables.py tests/readers/test_hdf5.py tests/readers/test_lmdb.py tests/readers/test_ase.py $(ARGS)

# It needs Debian's slurm-wlm and iproute2, and etcd and kube-apiserver on the PATH.
test-clusters: $(VENV)/.installed-test
	GRAPHFEED_TEST_CLUSTERS=1 $(BIN)/pytest -q tests/clusters $(ARGS)

soak: $(VENV)/.installed-test
	$(BIN)/python tests/soak/soak.py $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python protos/make_stubs.py --check

stubs: $(VENV)/.installed-lint
	$(BIN)/python protos/make_stubs.py

bench: $(BENCH_VENV)/.installed
	PATH="$(abspath $(BENCH_VENV))/bin:$$PATH" $(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

up:
	$(COMPOSE) -f docker/compose.yaml $(if $(GPU),-f docker/compose.gpu.yaml) up --build --exit-code-from trainer

.PRECIOUS: $(VERSIONS_FOLDER)/%/.installed
$(VERSIONS_FOLDER)/%/.installed: tests/versions/%.yml tests/versions/%.txt
	micromamba create -q -y -p $(abspath $(@D)) -f $<
	$(@D)/bin/python -m pip install -q -e . -r tests/versions/$*.txt
	touch $@

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

$(BENCH_VENV)/.installed: pyproject.toml
	test -x $(BENCH_VENV)/bin/pip || $(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install -q "$(TORCH)" -e ".[bench]"
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install -q "$(TORCH)" -e ".[$*]"
	touch $@
