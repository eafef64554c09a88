"""vecgpu's envs in rlpyt. Only the `agents` and `algos` modules import rlpyt itself."""

from ._env import RlpytEnv
from ._sampler import Sampler

__all__ = ["RlpytEnv", "Sampler"]
