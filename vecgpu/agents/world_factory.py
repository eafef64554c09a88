"""How to construct each world, from what `make_parallel_vec` was given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from pettingzoo.utils import aec_to_parallel

from vecgpu.agents.game import Game
from vecgpu.agents.tuple_of_agents import TupleOfAgents
from vecgpu.agents.world import World
from vecgpu.factory.env_factory import Env, EnvFactory


@dataclass
class WorldFactory(EnvFactory):
    """Its instances are `World`s, whose `env` is the PettingZoo env inside its wrappers."""

    # If the factory is one of mpe2's own: its id, spelt as "mpe/simple_spread-v4".
    id: str | None = None
    # Whether the caller gave that id, and not the factory itself.
    is_by_id: bool = False
    reward_dtype: Any = np.float64

    def _build(self, index: int) -> Env:
        kwargs, limit = self.split_kwargs()
        env = _parallel(self.factories[index % len(self.factories)](**kwargs))
        for wrapper in self.wrappers:
            env = _parallel(wrapper(env))
        like: Any = self.built[0] if self.built else None
        kind = Game if isinstance(env, pettingzoo.AECEnv) else World
        return kind(env, limit, self.reward_dtype, like)


def _parallel(env: Any) -> Any:
    """A `ParallelEnv`, unless the agents take turns."""
    if isinstance(env, pettingzoo.AECEnv):
        is_parallelizable = getattr(env, "metadata", {}).get("is_parallelizable")
        return aec_to_parallel(env) if is_parallelizable else env
    if isinstance(env, gymnasium.Env) and not callable(env.action_space):
        return TupleOfAgents(env)
    methods = ("reset", "step", "observation_space", "action_space")
    if not all(callable(getattr(env, name, None)) for name in methods):
        raise TypeError(f"Factories and wrappers must return a PettingZoo env, not {env!r}")
    return env
