"""vecgpu's batches, as the lists with an entry for each copy that RLlib reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.vector.vector_multi_agent_env import VectorMultiAgentEnv

from .._host import split_infos

# RLlib's key for a whole world's flag.
ALL = "__all__"

# For each world, a dict by agent.
ByWorld = list[dict[Any, Any]]


class ListedInfos(VectorWrapper):
    """Gymnasium's `DictInfoToList` takes neither integer keys nor `_private` ones."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, split_infos(infos, self.num_envs)

    def step(self, actions: Any) -> Any:
        *results, infos = self.env.step(actions)
        return *results, split_infos(infos, self.num_envs)


class ListedWorlds(VectorMultiAgentEnv):  # type: ignore[misc]
    """Each world is a dict of the agents that are in it. `worlds` is vecgpu's own batch.

    In a game of turns it has only the agent who moves next, and those whose game has just ended.
    """

    def __init__(self, worlds: Any) -> None:
        self.worlds = worlds
        self.num_envs = count = worlds.num_envs
        self.metadata, self.render_mode = worlds.metadata, worlds.render_mode
        self.render, self.call, self.get_attr = worlds.render, worlds.call, worlds.get_attr
        agents = worlds.possible_agents
        self.single_observation_spaces = {x: worlds.single_observation_space(x) for x in agents}
        self.single_action_spaces = {x: worlds.single_action_space(x) for x in agents}
        self.single_observation_space = spaces.Dict(self.single_observation_spaces)
        self.single_action_space = spaces.Dict(self.single_action_spaces)

        # RLlib asks each copy for its agents and spaces.
        world = MultiAgentEnv()
        world.possible_agents = list(agents)
        world.observation_spaces = self.single_observation_spaces
        world.action_spaces = self.single_action_spaces
        self.envs = [world] * count

        self._ignored_actions = {
            agent: next(iterate(batch_space(space), create_empty_array(space)))
            for agent, space in self.single_action_spaces.items()
        }
        self._alive: dict[Any, Any] = {}
        # In a game of turns, by agent: where it has moved in this game, and its rewards since.
        self._has_moved: dict[Any, Any] = {}
        self._owed: dict[Any, Any] = {}

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.worlds.reset(seed=seed, options=options)
        self._alive = self.worlds.alive
        self._has_moved = {agent: np.zeros(self.num_envs, bool) for agent in self._alive}
        self._owed = {agent: np.zeros(self.num_envs) for agent in self._alive}
        return self._listed(observations, infos, self._alive)

    def step(self, actions: ByWorld) -> Any:
        batches = {agent: self._actions(agent, actions) for agent in self._alive}
        observations, rewards, terminations, truncations, infos = self.worlds.step(batches)
        acted, self._alive = self._alive, self.worlds.alive
        present = {agent: acted[agent] | self._alive[agent] for agent in acted}
        for agent in acted if self.worlds.takes_turns else ():
            ended = terminations[agent] | truncations[agent]
            present[agent], rewards[agent] = self._turn(agent, acted[agent], rewards[agent], ended)
        rewards, terminations, truncations = (
            self._by_world({agent: batch.tolist() for agent, batch in result.items()}, present)
            for result in (rewards, terminations, truncations)
        )
        goes_on = np.any(list(self._alive.values()), axis=0).tolist()
        for is_live, terminated, truncated in zip(goes_on, terminations, truncations, strict=True):
            terminated[ALL] = not is_live and all(terminated.values())
            truncated[ALL] = not is_live and not terminated[ALL]
        observations, infos = self._listed(observations, infos, present)
        return observations, rewards, terminations, truncations, infos

    def close_extras(self, **kwargs: Any) -> None:
        self.worlds.close()

    def _turn(self, agent: Any, acted: Any, rewards: Any, ended: Any) -> tuple[Any, Any]:
        """Where RLlib hears of the agent now, and what its last move has earned there.

        RLlib would drop a reward that comes before an agent's first move, so that move gets it.
        """
        has_moved, owed = self._has_moved[agent] | acted, self._owed[agent] + rewards
        completes = has_moved & (self._alive[agent] | ended)
        self._has_moved[agent] = has_moved & ~ended
        self._owed[agent] = np.where(completes | ended, 0.0, owed)
        return self._alive[agent] | completes, np.where(completes, owed, 0.0)

    def _actions(self, agent: Any, actions: ByWorld) -> Any:
        space, ignored = self.single_action_spaces[agent], self._ignored_actions[agent]
        column = [
            given[agent] if is_alive else ignored
            for given, is_alive in zip(actions, self._alive[agent].tolist(), strict=True)
        ]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, column, batch)

    def _listed(self, batches: Any, infos: Any, present: Any) -> tuple[ByWorld, ByWorld]:
        observed = {x: list(iterate(self.worlds.observation_space(x), batches[x])) for x in present}
        reported = {x: split_infos(infos[x], self.num_envs) for x in present}
        return self._by_world(observed, present), self._by_world(reported, present)

    def _by_world(self, columns: Mapping[Any, Any], present: Mapping[Any, Any]) -> ByWorld:
        worlds: ByWorld = [{} for _ in range(self.num_envs)]
        for agent, mask in present.items():
            for index in np.flatnonzero(mask).tolist():
                worlds[index][agent] = columns[agent][index]
        return worlds
