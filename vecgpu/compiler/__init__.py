"""Compiles an env's `reset` and `step` to a typed IR. Knows nothing of devices or of `VecEnv`.

Start reading at `Passes.run` in env/passes.py, which names each pass in order.
"""

# There is no `__all__`, which marks what is public.
from vecgpu.compiler.env.driver import compile_env as compile_env
from vecgpu.compiler.env.program import Program as Program
from vecgpu.compiler.env.program import Request as Request
