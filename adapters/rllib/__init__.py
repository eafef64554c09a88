"""RLlib: `configure(config, id, num_envs)` gives each env runner one vecgpu batch."""

from .config import configure

__all__ = ["configure"]
