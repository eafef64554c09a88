import sys

import numpy as np
import pytest
import torch

import vecgpu
from tests.conformance.envs import ThreeSteps


@pytest.fixture
def no_gpu(stand_in, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", no_driver)


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("device", [None, "cpu", "auto", torch.device("cpu")], ids=repr)
@pytest.mark.parametrize("output", [None, "numpy", "torch"])
def test_a_device_asks_for_tensors_unless_output_overrides_it(device, output):
    envs = vecgpu.make_vec(ThreeSteps, 2, device=device, output=output)
    envs.reset()
    is_torch = output == "torch" or (output is None and device is not None)
    assert envs.step([0, 0])[1].dtype == (torch.float32 if is_torch else np.float64)
    assert envs.device == (torch.device("cpu") if is_torch else "cpu")


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("mode", [None, "sync"])
@pytest.mark.parametrize(
    "arguments", [{"device": "cuda"}, {"output": "cupy"}, {"device": "cuda", "output": "numpy"}]
)
def test_cuda_without_a_gpu_is_an_error(arguments, mode):
    with pytest.raises(RuntimeError, match=r'cannot use CUDA.*device="cpu"'):
        vecgpu.make_vec(ThreeSteps, 2, mode, **arguments)


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize(
    ("arguments", "device"),
    [
        ({"device": "auto"}, torch.device("cuda:0")),
        ({"device": "auto", "precision": "exact"}, torch.device("cpu")),
        ({"device": torch.device("cuda", 1)}, torch.device("cuda:1")),
        ({"output": "cupy"}, "cuda:0"),
    ],
)
def test_the_gpu_is_chosen_where_there_is_one(arguments, device):
    assert vecgpu.make_vec(ThreeSteps, 2, **arguments).device == device


@pytest.mark.usefixtures("stand_in")
def test_a_gpu_that_does_not_exist_is_an_error():
    with pytest.raises(RuntimeError, match=r"no cuda:2.*has 2"):
        vecgpu.make_vec(ThreeSteps, 2, device="cuda:2")


@pytest.mark.usefixtures("stand_in")
def test_a_gpu_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="Install cupy-cuda12x or cupy-cuda13x"):
        vecgpu.make_vec(ThreeSteps, 2, device="cuda")
    with pytest.warns(vecgpu.FallbackWarning, match="uses the CPU.*Install cupy") as caught:
        assert vecgpu.make_vec(ThreeSteps, 2, device="auto").device == torch.device("cpu")
    assert [warning.filename for warning in caught] == [__file__]


def test_tensors_without_torch_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match='Install torch, or pass output="numpy"'):
        vecgpu.make_vec(ThreeSteps, 2, device="cpu")
