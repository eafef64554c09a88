"""Compiles an env's `reset` and `step` to a typed IR. Knows nothing of devices or of `VecEnv`."""

from vecgpu.compiler.env.driver import compile_env
from vecgpu.compiler.env.program import Program, Request

__all__ = ["Program", "Request", "compile_env"]
