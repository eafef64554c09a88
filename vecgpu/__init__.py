"""Gymnasium's `make_vec`, with numeric envs compiled into CUDA or SIMD kernels."""

from vecgpu.checking import check
from vecgpu.errors import CompileError, FallbackWarning, WorkerError
from vecgpu.make import make_vec
from vecgpu.vec_env import VecEnv

__all__ = ["CompileError", "FallbackWarning", "VecEnv", "WorkerError", "check", "make_vec"]
