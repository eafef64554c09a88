"""A PettingZoo `ParallelEnv` as one Gymnasium env, so that the pool can run it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_differing_spaces
from pettingzoo.utils import aec_to_parallel

from vecgpu.agents.agent_table import AgentTable, Group, array_space
from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.agents.padding import corner, nearest_to_zero
from vecgpu.core.batch import AnyArray, flatten, leaves_of, nest
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.pool.episodes import as_flag
from vecgpu.pool.recorder import conformed, one_number

_RESULTS = ("observations", "rewards", "terminations", "truncations", "infos")


class WorldSpace(spaces.Tuple):  # type: ignore[type-arg]
    """A `World`'s space. It carries the agent table from a worker, and compares by agent."""

    def __init__(
        self, parts: list[Space[Any]], agent_table: AgentTable, own: list[Space[Any]]
    ) -> None:
        super().__init__(parts)
        self.agent_table = agent_table
        self._by_agent = list(zip(agent_table.agents, own, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorldSpace) and self._by_agent == other._by_agent

    def __repr__(self) -> str:
        return repr(dict(self._by_agent))


# The pool wants this if bounds may differ. Nothing reads the result.
batch_differing_spaces.register(WorldSpace, itemgetter(0))


@dataclass
class WorldFactory(EnvFactory):
    """Its instances are `World`s, whose `env` is the `ParallelEnv` inside its wrappers."""

    # If the factory is one of mpe2's own: its id, spelt as "mpe/simple_spread-v4".
    id: str | None = None

    def _build(self, index: int) -> Env:
        kwargs, limit = self.split_kwargs()
        env = _parallel(self.factories[index % len(self.factories)](**kwargs))
        for wrapper in self.wrappers:
            env = _parallel(wrapper(env))
        like: Any = self.built[0] if self.built else None
        return World(env, limit, like)


class World(gymnasium.Env[Any, Any]):
    """Its observation holds every agent's reward, flags, `alive` and observation, as arrays.

    Its own episode ends when nobody is alive. Its info has each agent's under that one's index.
    """

    agent_table: AgentTable
    observation_space: WorldSpace

    def __init__(self, env: Any, limit: int | None, like: World | None) -> None:
        self.env = env
        self.agent_table = table = AgentTable.of(env, like.agent_table if like else None)
        if like is not None and table is like.agent_table:
            self.observation_space, self.action_space = like.observation_space, like.action_space
        else:
            outcomes = [array_space((len(table),), x) for x in (float, bool, bool, bool)]
            observed = outcomes + stack_spaces(table.observations)
            acted = stack_spaces(table.actions)
            self.observation_space = WorldSpace(observed, table, table.observation_spaces)
            self.action_space = WorldSpace(acted, table, table.action_spaces)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(self.unwrapped, "render_mode", None)
        self._limit = None if limit == -1 else limit
        if isinstance(env, MultiAgentEnv):
            env._vg_step_limit = self._limit  # it lets nobody come back on the last step
        self._elapsed = 0
        self._alive: set[Any] = set()

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        observations, infos = _dicts("reset", result, ("observations", "infos"))
        self._elapsed, self._alive = 0, self._listed()
        if not self._alive:
            raise ValueError("`agents` is empty after reset, so the episode can never take a step")
        return self._shown(self._alive, observations, {}, set(), set(), infos)

    def step(self, action: Any) -> Any:
        result = self.env.step(self._by_agent(action))
        observations, rewards, terminations, truncations, infos = _dicts("step", result, _RESULTS)
        before, listed = self._alive, self._listed()
        terminated, truncated = _flagged(terminations), _flagged(truncations)
        # An env may go on listing an agent that is done. To come back, it must be seen.
        arrived = (listed - before) & observations.keys()
        self._alive = ((before & listed) | arrived) - terminated - truncated
        terminated |= before - listed - truncated
        self._elapsed += 1
        if self._elapsed == self._limit:
            truncated, self._alive = before, set()
        present = before | self._alive
        seen, info = self._shown(present, observations, rewards, terminated, truncated, infos)
        return seen, 0.0, not self._alive, False, info

    def follow_env(self) -> None:
        """After a kernel's snapshot, which has the `MultiAgentEnv` and no world around it."""
        self.env._vg_set_alive(self.env.alive)
        self._elapsed, self._alive = self.env.cycles, self._listed()

    def close(self) -> None:
        self.env.close()

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(
            next((x for x in self.pettingzoo_layers if hasattr(x, name)), self.env), name
        )

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """PettingZoo's wrappers pass reads on, but not writes, and its converters copy some."""
        layers = self.pettingzoo_layers
        holders = [layer for layer in layers if name in getattr(layer, "__dict__", ())]
        holders = [layer for layer in holders if vars(layer)[name] is vars(holders[0])[name]]
        for holder in holders or [x for x in layers if hasattr(x, name)][-1:] or layers[-1:]:
            setattr(holder, name, value)
        return True

    @property
    def pettingzoo_layers(self) -> list[Any]:
        """From the outermost wrapper to the env."""
        layers, layer = [], self.env
        while layer is not None and layer is not self.unwrapped:
            layers.append(layer)
            own = getattr(layer, "__dict__", {})
            layer = own.get("env", own.get("aec_env"))
        return [*layers, self.unwrapped]

    @property
    def pettingzoo_time_limits(self) -> list[int]:
        return [] if self._limit is None else [self._limit]

    def _listed(self) -> set[Any]:
        listed = set(self.env.agents)
        for agent in listed - self.agent_table.index.keys():
            raise ValueError(f"`agents` has {agent!r}, which is not in `possible_agents`")
        return listed

    def _by_agent(self, arrays: Any) -> dict[Any, Any]:
        found = unstacked_actions(self.agent_table, arrays, self._alive)
        return {
            agent: found[agent] if agent in found else _idle(self.env.action_space(agent))
            for agent in self.env.agents
        }

    def _shown(
        self,
        present: set[Any],
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, Any],
        terminated: set[Any],
        truncated: set[Any],
        infos: Mapping[Any, Any],
    ) -> tuple[tuple[Any, ...], dict[int, Any]]:
        agents = self.agent_table.agents
        for agent in self._alive - observations.keys():
            raise ValueError(f"{agent!r} is in `agents`, but has no observation")
        paid = [_reward(rewards.get(a, 0.0), a) if a in present else 0.0 for a in agents]
        marked = terminated & present, truncated & present, self._alive
        flags = [np.array([agent in each for agent in agents]) for each in marked]
        seen = {a: observations[a] for a in present if a in observations}
        info = {
            at: _info(infos[agent], agent)
            for at, agent in enumerate(agents)
            if agent in present and infos.get(agent)
        }
        return (np.array(paid, float), *flags, *stacked_observations(self.agent_table, seen)), info


def stack_spaces(groups: list[Group]) -> list[Space[Any]]:
    """A world as one env has a "stack" for each leaf of each group: an array over its members."""
    return [
        array_space((len(group.members), *leaf.shape), leaf.dtype)
        if leaf.is_numeric
        else spaces.Sequence(leaf.space)
        for group in groups
        for leaf in group.leaves
    ]


def stacked_observations(table: AgentTable, seen: Mapping[Any, Any]) -> Iterator[AnyArray]:
    """From observations by agent. The padding, and the rows of the other agents, are zero."""
    for group in table.observations:
        count = len(group.members)
        stacks: list[Any] = [
            np.zeros((count, *leaf.shape), leaf.dtype) if leaf.is_numeric else [None] * count
            for leaf in group.leaves
        ]
        for place, member in enumerate(group.members):
            if (agent := table.agents[member]) not in seen:
                continue
            name = f"The observation of {agent!r}"
            values = flatten(group.spaces[place], seen[agent], name)
            for stack, leaf, value in zip(stacks, group.own_leaves[place], values, strict=True):
                if leaf.is_numeric:
                    stack[(place, *corner(leaf.shape))] = conformed(leaf, value, name=name)
                else:
                    stack[place] = value
        yield from stacks


def unstacked_actions(table: AgentTable, arrays: Any, acting: set[Any]) -> dict[Any, Any]:
    """The actions of these agents, by agent and without padding."""
    remaining, found = iter(arrays), {}
    for group in table.actions:
        stacks = [next(remaining) for _ in group.leaves]
        for place, member in enumerate(group.members):
            if table.agents[member] in acting:
                own = (
                    stack[place][corners[place]] if place in corners else stack[place]
                    for stack, corners in zip(stacks, group.corners, strict=True)
                )
                found[table.agents[member]] = nest(group.spaces[place], own)
    return found


def _dicts(method: str, result: Any, names: tuple[str, ...]) -> list[Mapping[Any, Any]]:
    is_whole = isinstance(result, tuple | list) and len(result) == len(names)
    parts: list[Any] = [*result[:-1], result[-1] or {}] if is_whole else [None]
    if not all(isinstance(part, dict | Mapping) for part in parts):
        raise TypeError(f"{method} must return ({', '.join(names)}), each a dict by agent")
    return parts


def _flagged(flags: Mapping[Any, Any]) -> set[Any]:
    return {agent for agent, flag in flags.items() if flag is not False and as_flag(flag)}


def _reward(value: Any, agent: Any) -> Any:
    return value if isinstance(value, float | int) else one_number(value, f"reward of {agent!r}")


def _info(value: Any, agent: Any) -> dict[Any, Any]:
    if not isinstance(value, dict | Mapping):
        raise TypeError(f"The info of {agent!r} must be a dict, not {type(value).__name__}")
    return dict(value)


def _idle(space: Space[Any]) -> Any:
    """Some valid action, for an agent that is done and that its env still lists."""
    leaves = leaves_of(space)
    return nest(space, (nearest_to_zero(x) if x.is_numeric else x.space.sample() for x in leaves))


def _parallel(env: Any) -> Any:
    if isinstance(env, pettingzoo.AECEnv):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise TypeError(
                f"{env} is an AEC env whose agents take turns, so they cannot be stepped at once. "
                'If it changes only at the end of a cycle, set metadata["is_parallelizable"]. '
                "Otherwise let a factory wrap it in pettingzoo.utils.turn_based_aec_to_parallel."
            )
        return aec_to_parallel(env)
    methods = ("reset", "step", "observation_space", "action_space")
    if not all(callable(getattr(env, name, None)) for name in methods):
        fix = ". For a Gymnasium env, use make_vec." if isinstance(env, gymnasium.Env) else ""
        raise TypeError(f"Factories and wrappers must return a ParallelEnv, not {env!r}{fix}")
    return env
