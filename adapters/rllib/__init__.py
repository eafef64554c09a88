"""RLlib: `configure(config, id, num_envs)` gives each env runner one vecgpu batch."""

from ._config import configure

__all__ = ["configure"]
