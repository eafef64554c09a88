PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0

# 12 or 13 if there is an NVIDIA driver, otherwise empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\(1[23]\).*/\1/p')
comma := ,

.PHONY: run test bench

run: $(VENV)/installed
	$(BIN)/python benchmarks/run.py --quick $(if $(CUDA),--device auto)
	$(BIN)/python examples/ppo.py

bench: $(VENV)/installed
	$(BIN)/python benchmarks/run.py

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH) --editable '.[torch$(if $(CUDA),$(comma)cuda$(CUDA))]'
	touch $@

# The tests read CuPy's signatures even where there is no GPU.
$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]' $(if $(CUDA),,cupy-cuda13x)
	touch $@
