# Each target makes the environment that it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# gpu installs the backends that run by default; cpu installs torch alone.
STACK ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo gpu || echo cpu)
SUITE ?= $(if $(filter gpu,$(STACK)),suites/decode.yaml,suites/smoke.yaml)
NIGHTLY ?= results/nightly

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
RUNTIME := $(VENV)/.runtime-$(STACK)
TOOLS := $(VENV)/.tools-$(STACK)
PINS := requirements/$(STACK).txt
# Each backend is installed on its own, so that one which fails costs only its own rows.
BACKENDS = $(shell sed -n 's/==.*//p' $(PINS))
GO_ON = echo "warning: $(1) did not install, and is left out; to try again, delete $(RUNTIME)" >&2

.PHONY: bench nightly reference test lint install install-dev

bench: $(RUNTIME)
	$(BIN)/gemmbench run $(SUITE) $(ARGS)

# A night must not pass on the CPU's smoke suite just because the GPU is gone.
ifeq ($(filter nightly,$(MAKECMDGOALS)) $(STACK) $(origin STACK) $(origin SUITE),nightly cpu file file)
$(error nvidia-smi finds no GPU; to measure the CPU, run make nightly STACK=cpu)
endif

# Adds to $(NIGHTLY)/runs, and rewrites $(NIGHTLY)/site and summary.md even if it then fails on an open problem.
nightly: $(RUNTIME)
	$(BIN)/gemmbench nightly $(SUITE) --out "$(NIGHTLY)" $(if $(filter gpu,$(STACK)),--device cuda) $(ARGS)

# Measures the runs that the docs quote, or only those in PARTS, and rewrites the docs' tables.
reference: $(RUNTIME)
	PATH="$(abspath $(BIN)):$$PATH" tools/reference.sh $(PARTS)
	$(BIN)/python tools/update_docs.py

test: $(TOOLS)
	$(BIN)/python -m pytest $(if $(filter cpu,$(STACK)),-n auto --maxprocesses 4 --dist worksteal) $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(RUNTIME)

install-dev: $(TOOLS)

$(RUNTIME): pyproject.toml $(wildcard requirements/$(STACK)*.txt)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gemmbench needs Python 3.11 or later; try make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) -c $(PINS) -e .
ifeq ($(STACK),gpu)
	@for name in $(BACKENDS); do $(PIP) -c $(PINS) $$name || $(call GO_ON,$$name); done
	@$(PIP) --no-deps -r requirements/gpu-no-deps.txt || $(call GO_ON,sgl-deep-gemm)
endif
	touch $@

$(TOOLS): $(RUNTIME) requirements/test.txt
	$(PIP) -c $(PINS) -r requirements/test.txt -e '.[dev]'
	touch $@
