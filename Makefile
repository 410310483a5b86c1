PYTHON ?= $(shell python3.10 -c 'import sys; print(sys.executable)' 2>/dev/null || echo "$$(pyenv prefix 3.10 2>/dev/null)/bin/python")
UV := .uv/bin/uv
BIN := .venv/bin
LAYERS := schemas storage data models serving evaluation components pipeline datasets cli
RESOLVE := $(UV) pip compile --quiet --python $(PYTHON) --no-header --no-annotate \
	--exclude-newer 2025-03-01 --exclude-newer-package duckdb=2026-06-01
# These need a later release than that date allows.
NEWER := import-linter grimp huggingface-hub hf-xet onnxruntime tokenizers

.PHONY: setup demo test lint constraints which-python

setup: .venv/installed

demo: setup
	$(BIN)/afra demo

test: lint .kfp/installed
	$(BIN)/pytest --numprocesses 2

# mypy and import-linter read folders, not setup.py, so they get a linked view of the package.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/src/afra
	ln -sfn $(abspath $(LAYERS) $(wildcard api/*.py)) build/src/afra/
	MYPYPATH=build/src $(BIN)/mypy -p afra
	PYTHONPATH=build/src $(BIN)/lint-imports --no-cache

constraints: $(UV)
	$(RESOLVE) requirements.in -o constraints.txt
	$(RESOLVE) $(NEWER:%=--exclude-newer-package %=2027-01-01) requirements-dev.in -c constraints.txt -o constraints-dev.txt

which-python:
	@echo $(PYTHON)

$(UV):
	@test -x "$(PYTHON)" || { echo "AFRA needs Python 3.10: install it, or run make PYTHON=/path/to/python3.10"; exit 1; }
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/installed: constraints.txt constraints-dev.txt setup.py | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --editable . -r constraints-dev.txt
	touch $@

# The tests load the Kubeflow spec with version 2 of its SDK, which cannot share an environment with TFX.
.kfp/installed: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .kfp
	$(UV) pip install --quiet --python .kfp/bin/python kfp==2.18.2
	touch $@
