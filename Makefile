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

.PHONY: run test bench gpu-wheels gpu gpu-test gpu-sanitize gpu-bench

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

# For a GPU machine with no network, whose own Python has NumPy, torch, CuPy, JAX and pytest:
# run `make gpu-wheels` elsewhere, bring $(WHEELS) along, and run `make gpu` there.
GPU_PYTHON_VERSION ?= 3.12
UNPACKED := $(CURDIR)/build/gpu
# The GPU cases whose modules need nothing else.
GPU_TESTS := tests/cuda tests/conformance tests/array_env tests/wrappers tests/agents/kernels \
	$(addprefix tests/envs/test_,mpe.py tag.py multi_cartpole.py) tests/test_fused.py \
	tests/pool/test_uploads.py tests/adapters/test_host.py

gpu-wheels:
	rm -rf $(WHEELS)
	$(PYTHON) -m pip download --quiet --no-deps --dest $(WHEELS) \
		--only-binary :all: --python-version $(GPU_PYTHON_VERSION) \
		gymnasium pettingzoo farama-notifications cloudpickle platformdirs typing-extensions \
		mpe2 pygame-ce pytest-xdist execnet nvidia-cuda-sanitizer-api

# One part's failure does not hide the others, and their time limits add up to under ten minutes.
gpu:
	$(MAKE) --keep-going gpu-test gpu-sanitize gpu-bench

gpu-%: export PYTHONPATH := $(CURDIR):$(UNPACKED)
gpu-%: export PATH := $(PATH):/usr/local/cuda/bin:$(UNPACKED)/nvidia/cu13/compute-sanitizer

gpu-test: $(UNPACKED)
	timeout 240 $(PYTHON) -m pytest -q -m cuda -n auto --maxprocesses 8 $(GPU_TESTS)

# Without CuPy's pool, each array has bounds of its own; but then none can be freed in a capture.
# CuPy itself probes the driver with calls that fail.
gpu-sanitize: $(UNPACKED)
	timeout 120 compute-sanitizer --error-exitcode 1 --padding 64 --report-api-errors no \
		$(PYTHON) -c 'import cupy, pytest; cupy.cuda.set_allocator(None); exit(pytest.main())' \
		-q -m cuda -k 'not graph and not capture' tests/cuda/test_engine.py tests/envs/test_tag.py

gpu-bench: $(UNPACKED)
	timeout 50 $(PYTHON) benchmarks/run.py --quick --device cuda
	timeout 50 $(PYTHON) examples/ppo.py --device cuda
	timeout 120 $(PYTHON) benchmarks/gpu.py

$(UNPACKED): $(wildcard $(WHEELS)/*.whl)
	rm -rf $@ && mkdir -p $@/vecgpu && ln -s $(CURDIR)/adapters $@/vecgpu/adapters
	for wheel in $^; do $(PYTHON) -m zipfile --extract $$wheel $@ || exit; done
	chmod -R +x $@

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
