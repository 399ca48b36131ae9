PYTHON ?= python3
BIN := .venv/bin
BACKENDS ?= tensorflow jax torch
# The release that the tests have run on. Override it to try another.
TORCH ?= torch==2.13.0

.PHONY: install demo test lint $(addprefix test-,$(BACKENDS))

install: .venv/.core

demo: .venv/.core
	$(BIN)/keras-vda demo

test: $(addprefix test-,$(BACKENDS))

# The tests' models are tiny, so compiling them takes longer than running them.
test-jax: export JAX_DISABLE_MOST_OPTIMIZATIONS = 1

# Tests that do not depend on the backend run with the first one only.
$(addprefix test-,$(BACKENDS)): test-%: .venv/.all
	KERAS_BACKEND=$* $(BIN)/pytest -q -n auto --maxprocesses 4 $(if $(filter $*,$(firstword $(BACKENDS))),,-m "not any_backend")

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[jax,torch,onnx,litert,dev]" "$(TORCH)"
	touch $@ .venv/.core
