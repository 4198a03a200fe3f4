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

.PHONY: bench nightly test lint install install-dev

bench: $(RUNTIME)
	$(BIN)/gemmbench run $(SUITE) $(ARGS)

# A night must not pass on the CPU's smoke suite just because the GPU is gone.
ifeq ($(filter nightly,$(MAKECMDGOALS)) $(STACK) $(origin STACK) $(origin SUITE),nightly cpu file file)
$(error nvidia-smi finds no GPU; to measure the CPU, run make nightly STACK=cpu)
endif

# Adds to $(NIGHTLY)/runs, and rewrites $(NIGHTLY)/site and summary.md even if it then fails on an open problem.
nightly: $(RUNTIME)
	$(BIN)/gemmbench nightly $(SUITE) --out "$(NIGHTLY)" $(if $(filter gpu,$(STACK)),--device cuda) $(ARGS)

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
	$(PIP) -r requirements/$(STACK).txt -e .
	$(if $(filter gpu,$(STACK)),$(PIP) --no-deps -r requirements/gpu-no-deps.txt)
	touch $@

$(TOOLS): $(RUNTIME) requirements/test.txt
	$(PIP) -r requirements/$(STACK).txt -r requirements/test.txt -e '.[dev]'
	touch $@
