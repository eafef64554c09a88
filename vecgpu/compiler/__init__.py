"""Compiles an env's `reset` and `step` to a typed IR. Knows nothing of devices or of `VecEnv`."""

# The interpreter's modules need each other, and load only if this one is the first.
from vecgpu.compiler.objects import attributes  # noqa: F401

# isort: split
from vecgpu.compiler.env.driver import compile_env
from vecgpu.compiler.env.program import Program, Request

__all__ = ["Program", "Request", "compile_env"]
