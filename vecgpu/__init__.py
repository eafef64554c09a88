"""Gymnasium's `make_vec`, with numeric envs compiled into CUDA or SIMD kernels."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from vecgpu.api.checking import check
from vecgpu.api.make import make_vec
from vecgpu.errors import CompileError, FallbackWarning, WorkerError
from vecgpu.vector.vec_env import VecEnv

if TYPE_CHECKING:
    from vecgpu import wrappers
    from vecgpu.agents.multi_agent_env import MultiAgentEnv
    from vecgpu.agents.parallel_vec_env import ParallelVecEnv
    from vecgpu.api.make_parallel import make_parallel_vec
    from vecgpu.api.patch import patch_gymnasium
    from vecgpu.array_env import ArrayEnv
    from vecgpu.training.evaluation import evaluate
    from vecgpu.training.policy import Policy
    from vecgpu.training.train import train

# Run from a clone, this folder hides an installed wheel's, which alone has `adapters` in it.
__path__ = pkgutil.extend_path(__path__, __name__)

# Loaded on first use, so that a worker starts without them.
_LAZY = {
    "ArrayEnv": "vecgpu.array_env",
    "MultiAgentEnv": "vecgpu.agents.multi_agent_env",
    "ParallelVecEnv": "vecgpu.agents.parallel_vec_env",
    "Policy": "vecgpu.training.policy",
    "evaluate": "vecgpu.training.evaluation",
    "train": "vecgpu.training.train",
    "make_parallel_vec": "vecgpu.api.make_parallel",
    "patch_gymnasium": "vecgpu.api.patch",
}

__all__ = [
    "ArrayEnv",
    "CompileError",
    "FallbackWarning",
    "MultiAgentEnv",
    "ParallelVecEnv",
    "Policy",
    "VecEnv",
    "WorkerError",
    "check",
    "evaluate",
    "make_parallel_vec",
    "make_vec",
    "patch_gymnasium",
    "train",
    "wrappers",
]


def __getattr__(name: str) -> Any:
    if name == "wrappers":
        return importlib.import_module("vecgpu.wrappers")
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'vecgpu' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
