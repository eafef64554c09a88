"""A Gymnasium env with a tuple of agents, such as lbforaging or rware, as a `ParallelEnv`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pettingzoo

from vecgpu.agents.padding import nearest_to_zero
from vecgpu.core.batch import leaves_of, nest
from vecgpu.factory.agent_count import tuple_length


class TupleOfAgents(pettingzoo.ParallelEnv):  # type: ignore[misc]
    """Agent `agent_i` has part i of each Tuple space.

    A reward, flag or info is either a sequence with an entry for each agent, or one for all.
    """

    def __init__(self, env: Any) -> None:
        count = tuple_length(env)
        if not count:
            raise TypeError(
                f"{env} is a Gymnasium env with one agent. Use make_vec. With many agents, "
                "both of its spaces would be Tuples, with a part for each."
            )
        self.env = env
        self.metadata = {"name": type(env.unwrapped).__name__, **env.metadata}
        self.render_mode = env.render_mode
        self.possible_agents = [f"agent_{at}" for at in range(count)]
        self.agents: list[str] = []
        self.observation_spaces = dict(
            zip(self.possible_agents, env.observation_space, strict=True)
        )
        self.action_spaces = dict(zip(self.possible_agents, env.action_space, strict=True))
        # The env wants an action for an agent that is done, too.
        self._idle = {agent: _some_action(space) for agent, space in self.action_spaces.items()}

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = self.possible_agents[:]
        return self._split(observations, "observations"), self._infos(info)

    def step(self, actions: dict[str, Any]) -> Any:
        joint = [actions[x] if x in self.agents else self._idle[x] for x in self.possible_agents]
        observations, reward, terminated, truncated, info = self.env.step(tuple(joint))
        seen, infos = self._split(observations, "observations"), self._infos(info)
        rewards = self._each(reward, "rewards")
        terminations = self._each(terminated, "terminated flags")
        truncations = self._each(truncated, "truncated flags")
        self.agents = [x for x in self.agents if not (terminations[x] or truncations[x])]
        return seen, rewards, terminations, truncations, infos

    def state(self) -> Any:
        state = self.env.get_wrapper_attr("state")
        return state() if callable(state) else state

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _split(self, values: Any, name: str) -> dict[str, Any]:
        if len(values) != len(self.possible_agents):
            raise ValueError(
                f"The env has {len(self.possible_agents)} agents, and gave {len(values)} {name}"
            )
        return {x: values[at] for at, x in enumerate(self.possible_agents) if x in self.agents}

    def _each(self, value: Any, name: str) -> dict[str, Any]:
        if isinstance(value, (list, tuple)) or np.ndim(value):
            return self._split(value, name)
        return dict.fromkeys(self.agents, value)

    def _infos(self, info: Any) -> dict[str, Any]:
        if isinstance(info, (list, tuple)):
            return self._split(info, "infos")
        return {agent: dict(info) for agent in self.agents}  # a wrapper may add to one of them


def _some_action(space: Any) -> Any:
    parts = (nearest_to_zero(x)[()] if x.is_numeric else x.space.sample() for x in leaves_of(space))
    return nest(space, parts)
