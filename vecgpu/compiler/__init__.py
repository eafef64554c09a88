"""Python source to typed IR to C++ text. Knows nothing of devices or of `VecEnv`."""

# The interpreter's modules need each other, and load only if this one is the first.
from vecgpu.compiler.objects import attributes  # noqa: F401
