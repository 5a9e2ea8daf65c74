# make train   sets up an environment and trains ResNet-18 on the shipped images
# make test    sets up an environment and runs the linter, the type checker and the tests

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Flags for tools/train.py, as in: make train ARGS="--solver models/lstm/solver.prototxt"
ARGS ?=

# The extra that fits the NVIDIA driver: CUDA 13 needs version 580. `make train CUDA=` skips it.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA ?= $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda || echo cuda12))

comma := ,
RUNTIME := $(VENV)/.installed-$(or $(CUDA),cpu)
DEVELOPMENT := $(RUNTIME)-dev

.PHONY: train test lint
.DELETE_ON_ERROR:

train: $(RUNTIME)
	$(BIN)/python tools/train.py $(ARGS)

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -q

lint: $(DEVELOPMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 10) else \
		"Python 3.10 or later is needed; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(RUNTIME): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".$(if $(CUDA),[$(CUDA)])"
	touch $@

$(DEVELOPMENT): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[dev$(if $(CUDA),$(comma)$(CUDA))]"
	touch $@ $(RUNTIME)
