"""The engines that the suite runs on. A new engine is one more row in `ENGINES`."""

import importlib
from dataclasses import dataclass, field, replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.cuda.stand_in import GpuTensor

MODES = list(AutoresetMode)


@dataclass
class Engine:
    name: str
    mode: str
    device: str = "cpu"
    keywords: dict = field(default_factory=dict)
    is_stand_in: bool = False
    made: list = field(default_factory=list)

    @property
    def is_cuda(self):
        return self.device == "cuda"

    def make(self, env, num_envs=4, output="numpy", **kwargs):
        if output == "cupy" and not self.is_cuda:
            pytest.skip("CuPy output needs CUDA")
        if output == "torch" and self.is_cuda and not torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")
        if self.mode == "vector_entry_point":
            env = _with_vector_entry_point(env, kwargs.get("autoreset_mode", "NextStep"))
        kwargs = {"device": self.device, "output": output, **self.keywords, **kwargs}
        self.made.append(vecgpu.make_vec(env, num_envs, self.mode, **kwargs))
        assert self.made[-1].vectorization_mode == self.mode
        return self.made[-1]

    def tensor(self, values):
        """A torch tensor on this engine's device."""
        tensor = torch.as_tensor(values)
        if self.is_stand_in:
            return tensor.as_subclass(GpuTensor)
        if self.is_cuda and not torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")
        return tensor.to(self.device)

    def cupy(self, values):
        if not self.is_cuda:
            pytest.skip("CuPy arrays need CUDA")
        return importlib.import_module("cupy").array(np.asarray(values))

    def needs_separate_copies(self):
        if self.mode == "vector_entry_point":
            pytest.skip("this is up to the env's own vector class")


CUDA_ENGINES = [
    Engine("stand-in", "kernel", "cuda", is_stand_in=True),
    Engine("cuda", "kernel", "cuda"),
]
ENGINES = [
    Engine("sync", "sync"),
    Engine("async", "async", keywords={"num_workers": 2}),
    Engine("ray", "ray", keywords={"num_workers": 2}),
    Engine("entry-point", "vector_entry_point"),
    Engine("cpu", "kernel"),
    Engine("exact", "kernel", keywords={"precision": "exact"}),
    *CUDA_ENGINES,
]


def engine_fixture(rows):
    def marks(row):
        return [pytest.mark.cuda] if row.is_cuda and not row.is_stand_in else []

    @pytest.fixture(params=[pytest.param(row, id=row.name, marks=marks(row)) for row in rows])
    def engine(request):
        if request.param.is_stand_in:
            request.getfixturevalue("stand_in")
        if request.param.mode == "ray":
            request.getfixturevalue("recycled_actors")
        engine = replace(request.param, made=[])
        yield engine
        for envs in engine.made:
            envs.close()

    return engine


def oracle(env, num_envs=4, max_episode_steps=None, autoreset_mode=AutoresetMode.NEXT_STEP):
    def make():
        single = gym.make(_spec(env), max_episode_steps=max_episode_steps, disable_env_checker=True)
        single.unwrapped.metadata = dict(single.metadata)  # Gymnasium 1.2 writes to it
        return single

    return gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=autoreset_mode)


def _spec(env):
    return gym.spec(env) if isinstance(env, str) else EnvSpec("Test-v0", env)


def _with_vector_entry_point(env, mode):
    def entry_point(num_envs, max_episode_steps=None):
        return oracle(env, num_envs, max_episode_steps, AutoresetMode(mode))

    return replace(_spec(env), vector_entry_point=entry_point)


def each_array(value):
    """Every array in a result, at any depth."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return [array for item in value for array in each_array(item)]
    return [] if value is None or np.isscalar(value) else [value]


def on_host(value):
    """A deep copy of a result, in NumPy."""
    if isinstance(value, dict):
        return {key: on_host(item) for key, item in value.items()}
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return tuple(map(on_host, value))
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True).copy()
    if hasattr(value, "get"):
        return value.get()
    return value.copy() if isinstance(value, np.ndarray) else value
