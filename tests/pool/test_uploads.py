"""Python envs whose results go to a GPU. Only the cases marked `cuda` run on a real one."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import vecgpu
from tests.conformance.engines import on_host
from tests.conformance.envs import Walk
from tests.cuda.stand_in import GpuTensor
from tests.parity import assert_same
from tests.pool.envs import BOX, Scripted

pytestmark = pytest.mark.slow_with("async")


class OnGpu(GpuTensor):
    device = torch.device("cuda:0")

    def numpy(self, *, force=False):
        raise AssertionError("this tensor went to the host")


@pytest.fixture(
    params=[
        *(pytest.param((output, False), id=f"{output}-stand-in") for output in ("torch", "cupy")),
        *(
            pytest.param((output, True), id=output, marks=pytest.mark.cuda)
            for output in ("torch", "cupy")
        ),
    ]
)
def gpu(request, monkeypatch):
    """`put` places values on the GPU. `uploads` lists the stand-in's transfers to it."""
    output, is_real = request.param
    gpu = SimpleNamespace(output=output, uploads=None if is_real else [])
    if is_real and output == "torch" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    if not is_real:
        request.getfixturevalue("stand_in")
    cupy = importlib.import_module("cupy")
    gpu.put = cupy.array if output == "cupy" else lambda x: torch.tensor(x, device="cuda")
    if is_real:
        return gpu
    empty, to, array = torch.empty, torch.Tensor.to, cupy.array

    def pretend_empty(*shape, pin_memory=False, device=None, **kwargs):
        tensor = empty(*shape, **kwargs)
        tensor.was_pinned = pin_memory
        return tensor

    def pretend_to(tensor, device, non_blocking=False):
        assert tensor.was_pinned and non_blocking and device.type == "cuda"
        gpu.uploads.append(len(tensor))
        return to(tensor, "cpu", copy=True)

    monkeypatch.setattr(torch, "empty", pretend_empty)
    monkeypatch.setattr(torch.Tensor, "to", pretend_to)
    monkeypatch.setattr(cupy, "array", lambda x: gpu.uploads.append(len(x)) or array(x))
    if output == "torch":
        gpu.put = lambda values: torch.tensor(values, requires_grad=True).as_subclass(OnGpu)
    return gpu


def plain(value):
    if isinstance(value, dict | tuple):
        return {
            k: plain(x) for k, x in (value.items() if isinstance(value, dict) else enumerate(value))
        }
    return on_host(value.as_subclass(torch.Tensor) if torch.is_tensor(value) else value)


@pytest.mark.parametrize("copy", [True, False])
def test_a_step_is_one_transfer_with_the_hosts_values(make, gpu, copy):
    settings = {"autoreset_mode": "SameStep", "max_episode_steps": 5}
    ours = make(Walk, 5, device="cuda", output=gpu.output, copy=copy, **settings)
    theirs = vecgpu.make_vec(Walk, 5, "sync", device="cpu", **settings)
    assert_same(plain(ours.reset(seed=0)), plain(theirs.reset(seed=0)))
    kept = []
    for _ in range(12):
        kept.append((ours.step([1] * 5), plain(theirs.step([1] * 5))))
        assert_same(plain(kept[-1][0]), kept[-1][1])
    if copy:
        assert_same([plain(found) for found, _ in kept], [expected for _, expected in kept])
    else:
        assert kept[0][0][0]["place"] is kept[-1][0][0]["place"]
    assert gpu.uploads is None or len(gpu.uploads) == 13


def test_in_sync_mode_values_on_the_device_stay_there(gpu):
    image = np.full((64, 64), 0.5, np.float32)
    space = spaces.Dict({1: spaces.Box(0, 1, image.shape), 2: BOX})
    pair = np.array([0.25, 0.75], np.float32)
    scripts = [
        ({1: gpu.put(image), 2: gpu.put(pair)}, gpu.put(np.array([2.0])), True),
        ({1: gpu.put(image * 2), 2: pair * 0}, 3, False),
    ]
    factories = [lambda script=script: Scripted(*script, space=space) for script in scripts]
    envs = vecgpu.make_vec(
        factories, 2, "sync", device="cuda", output=gpu.output, autoreset_mode="Disabled"
    )
    envs.reset()
    observations, rewards = plain(envs.step([0, 0])[:2]).values()
    assert_same(observations, {1: np.stack([image, image * 2]), 2: np.stack([pair, pair * 0])})
    assert rewards.tolist() == [2, 3]
    assert gpu.uploads is None or gpu.uploads[-1] < image.nbytes

    again = plain(envs.reset(options={"reset_mask": np.array([True, False])})[0])
    assert_same(again[1][1], image * 2)
    assert (again[1][0] != image).any()


def test_a_value_on_the_device_is_still_checked(gpu):
    wrong = gpu.put(np.zeros(1, np.float32))
    envs = vecgpu.make_vec(lambda: Scripted(wrong), 2, "sync", device="cuda", output=gpu.output)
    envs.reset()
    with pytest.raises(ValueError, match=r"\(1,\).*\(2,\).*copy 0"):
        envs.step([0, 0])
