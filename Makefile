PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
WHEELS := .whl
TORCH := torch==2.13.0
# RLlib pins the oldest Gymnasium that vecgpu supports, so the newest goes beside it.
NEWEST := $(abspath $(VENV))/newest-gymnasium
# Builds are kept here from run to run. It is safe to delete.
KERNELS := $(abspath $(VENV))/test-kernels
# The workers fill the cores, so one thread each. Tests start Python often, which bytecode speeds up.
PYTEST := VECGPU_CACHE_DIR=$(KERNELS) OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto

# 12 or 13 if there is an NVIDIA driver, otherwise empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\(1[23]\).*/\1/p')
comma := ,

.PHONY: run bench test test-slow test-oldest test-arm test-windows lint docs gpu-wheels gpu \
	gpu-present gpu-test gpu-sanitize gpu-bench gpu-bench-headline gpu-bench-train gpu-bench-large

run: $(VENV)/installed
	$(BIN)/python benchmarks/run.py --quick $(if $(CUDA),--device auto)
	$(BIN)/python examples/catch.py

bench: $(VENV)/installed
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/options.py
	$(BIN)/python benchmarks/pool.py
	$(BIN)/python benchmarks/train.py seeds

test: lint
	PYTHONPATH=$(NEWEST) $(PYTEST) -m 'not (slow or ray)'

test-slow: $(VENV)/installed-dev
	PYTHONPATH=$(NEWEST) $(PYTEST) -m 'slow or ray'

test-oldest: $(VENV)/installed-dev
	$(PYTEST) -m gymnasium_version

test-arm:
	.ci/arm

test-windows: $(VENV)/installed-dev
	.ci/windows -m pytest @tests/platforms.txt

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for system in linux win32 darwin; do \
		PYTHONPATH=$(NEWEST) $(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system || exit; \
	done
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict

# For a GPU machine with no network, whose own Python has NumPy, torch, CuPy, JAX and pytest:
# run `make gpu-wheels` elsewhere, bring $(WHEELS) along, and run `make gpu` there.
GPU_PYTHON_VERSION ?= 3.12
UNPACKED := $(CURDIR)/build/gpu
# The GPU cases whose modules need nothing else.
GPU_TESTS := tests/cuda tests/conformance tests/array_env tests/wrappers tests/agents/kernels \
	tests/agents/games tests/agents/test_turns.py \
	$(addprefix tests/envs/test_,mpe.py tag.py multi_cartpole.py) tests/device \
	tests/pool/test_uploads.py tests/adapters/test_host.py tests/training/test_graphs.py

gpu-wheels:
	rm -rf $(WHEELS)
	$(PYTHON) -m pip download --quiet --no-deps --dest $(WHEELS) \
		--only-binary :all: --python-version $(GPU_PYTHON_VERSION) \
		gymnasium pettingzoo farama-notifications cloudpickle platformdirs typing-extensions \
		psutil tqdm safetensors mpe2 pygame-ce pytest-xdist execnet nvidia-cuda-sanitizer-api

GPU_LOG := build/gpu.log
# An interrupt makes Python say where it was, and pytest give its summary.
LIMIT := timeout --verbose --signal INT --kill-after 5
# A process that is stuck in the driver heeds no interrupt, so nothing waits for the summary.
GPU_PYTEST := -q -m cuda -p tests.cuda.at_once -o faulthandler_timeout=90

# One part's failure does not hide the others, and their time limits add up to under ten minutes.
gpu:
	mkdir -p $(dir $(GPU_LOG))
	bash -o pipefail -c \
		'$(MAKE) --keep-going gpu-test gpu-sanitize gpu-bench 2>&1 | tee $(GPU_LOG)'

gpu-%: export PYTHONPATH := $(CURDIR):$(UNPACKED)
gpu-%: export PYTHONUNBUFFERED := 1
gpu-%: export PATH := $(PATH):/usr/local/cuda/bin:$(UNPACKED)/nvidia/cu13/compute-sanitizer

# Without a GPU that both libraries can use, the tests would be skipped, and so pass.
gpu-present: $(UNPACKED)
	$(LIMIT) 30 $(PYTHON) -c 'import cupy, torch; \
		print(cupy.ones(2).sum(), torch.ones(2, device="cuda").sum(), torch.cuda.get_device_name())'

gpu-test: gpu-present
	$(LIMIT) 220 $(PYTHON) -m pytest $(GPU_PYTEST) -n auto --maxprocesses 8 $(GPU_TESTS)

# Without the pools, each array has bounds of its own; but then none can be freed in a capture.
# CuPy itself probes the driver with calls that fail.
gpu-sanitize: gpu-present
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 $(LIMIT) 110 \
		compute-sanitizer --error-exitcode 1 --padding 64 --report-api-errors no \
		$(PYTHON) -c 'import cupy, pytest; cupy.cuda.set_allocator(None); exit(pytest.main())' \
		$(GPU_PYTEST) -k 'not graph and not capture' tests/cuda/test_engine.py tests/envs/test_tag.py

gpu-bench: gpu-bench-headline gpu-bench-train gpu-bench-large

gpu-bench-headline: gpu-present
	$(LIMIT) 45 $(PYTHON) benchmarks/run.py --quick --device cuda

gpu-bench-train: gpu-present
	$(LIMIT) 75 $(PYTHON) benchmarks/train.py gpu

gpu-bench-large: gpu-present
	$(LIMIT) 80 $(PYTHON) benchmarks/gpu.py

$(UNPACKED): $(wildcard $(WHEELS)/*.whl)
	rm -rf $@ && mkdir -p $@/vecgpu && ln -s $(CURDIR)/adapters $@/vecgpu/adapters
	for wheel in $^; do $(PYTHON) -m zipfile --extract $$wheel $@ || exit; done
	chmod -R +x $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH) --editable '.[torch$(if $(CUDA),$(comma)cuda$(CUDA))]'
	touch $@

# The tests read CuPy's signatures even where there is no GPU.
$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]' $(if $(CUDA),,cupy-cuda13x)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(NEWEST) gymnasium
	touch $@
