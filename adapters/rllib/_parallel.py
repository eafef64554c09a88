"""RLlib's own kind of multi-agent env, as the PettingZoo env that `make_parallel_vec` takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pettingzoo
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv

from ._envs import ALL


def create_parallel(creator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    env = creator(*args, **kwargs)
    if type(env) is ParallelPettingZooEnv:
        return env.par_env
    if type(env) is PettingZooEnv:
        return env.env
    return AsParallel(env) if isinstance(env, MultiAgentEnv) else env


class AsParallel(pettingzoo.ParallelEnv):  # type: ignore[misc]
    def __init__(self, env: MultiAgentEnv) -> None:
        self.env = env
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.possible_agents = list(env.possible_agents or env.agents)
        self.observation_space = env.get_observation_space
        self.action_space = env.get_action_space
        self.render, self.close = env.render, env.close

    @property
    def unwrapped(self) -> Any:
        return self.env

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents = list(observations)
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, rewards, *flags, infos = self.env.step(actions)
        present = dict.fromkeys([*self.agents, *observations])
        terminations, truncations = (
            {agent: given.get(agent) or given.get(ALL, False) for agent in present}
            for given in flags
        )
        self.agents = [x for x in present if not (terminations[x] or truncations[x])]
        for agent in present.keys() - observations.keys():
            if not terminations[agent]:
                raise ValueError(
                    f"{agent!r} has not terminated, and got no observation. If the agents take "
                    "turns, write the env as a PettingZoo AECEnv, or use RLlib's own runner."
                )
        return observations, rewards, terminations, truncations, infos
