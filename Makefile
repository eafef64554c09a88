PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
WHEELS := .whl
TORCH := torch==2.13.0
# RLlib pins the oldest Gymnasium that vecgpu supports, so the newest goes beside it.
NEWEST := $(abspath $(VENV))/newest-gymnasium
KERNELS := $(abspath $(VENV))/test-kernels
PYTEST := VECGPU_CACHE_DIR=$(KERNELS) $(BIN)/pytest -n auto

# 12 or 13 if there is an NVIDIA driver, otherwise empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\(1[23]\).*/\1/p')
comma := ,
space := $() $()

.PHONY: run test bench gpu-wheels gpu

run: $(VENV)/installed
	$(BIN)/python benchmarks/run.py --quick $(if $(CUDA),--device auto)
	$(BIN)/python examples/ppo.py

bench: $(VENV)/installed
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/options.py
	$(BIN)/python benchmarks/pool.py

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=$(NEWEST) $(BIN)/mypy
	rm -rf $(KERNELS)
	PYTHONPATH=$(NEWEST) $(PYTEST)
	$(PYTEST)

# For a GPU machine with no network, whose own Python has NumPy, torch, CuPy and pytest:
# run `make gpu-wheels` elsewhere, bring $(WHEELS) along, and run `make gpu` there.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --dest $(WHEELS) \
		gymnasium pettingzoo farama-notifications cloudpickle platformdirs typing-extensions

gpu: export PYTHONPATH := $(subst $(space),:,$(CURDIR) $(abspath $(wildcard $(WHEELS)/*.whl)))
gpu:
	$(PYTHON) -m pytest -q -m cuda --continue-on-collection-errors
	$(PYTHON) benchmarks/run.py --device cuda
	$(PYTHON) benchmarks/gpu.py
	$(PYTHON) examples/ppo.py --device cuda

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH) --editable '.[torch,bench$(if $(CUDA),$(comma)cuda$(CUDA))]'
	touch $@

# The tests read CuPy's signatures even where there is no GPU.
$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]' $(if $(CUDA),,cupy-cuda13x)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(NEWEST) gymnasium
	touch $@
