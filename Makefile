PYTHON ?= python3
BIN := .venv/bin
# torch leads because it compiles nothing, and the first backend runs the most tests.
BACKENDS ?= torch tensorflow jax
# The release that the tests have run on. Override it to try another.
TORCH ?= torch==2.13.0

.PHONY: install demo test test-all lint $(addprefix test-,$(BACKENDS))

install: .venv/.core

demo: .venv/.core
	$(BIN)/keras-vda demo

test test-all: $(addprefix test-,$(BACKENDS))

CHOSEN = -m "not slow$(if $(filter $*,$(firstword $(BACKENDS))),, and not once)"
test-all: CHOSEN =

# Each core has a worker already, and torch's further threads would only spin.
$(addprefix test-,$(BACKENDS)): export OMP_NUM_THREADS = 1

# The tests' models are tiny, so compiling them takes longer than running them.
test-jax: export JAX_DISABLE_MOST_OPTIMIZATIONS = 1

$(addprefix test-,$(BACKENDS)): test-%: .venv/.all
	KERAS_BACKEND=$* $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(CHOSEN)

# Ruff's cache does not notice that an imported module has moved.
lint: .venv/.all
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[jax,torch,onnx,litert,dev]" "$(TORCH)"
	touch $@ .venv/.core
