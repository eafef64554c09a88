"""A `MultiAgentEnv` as the one Gymnasium env that the kernel engine compiles and gathers."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from vecgpu.agents.actions import AgentActions
from vecgpu.agents.agent_table import AgentTable, Group, array_space
from vecgpu.agents.multi_agent_env import ByAgent, MultiAgentEnv
from vecgpu.agents.padding import corner
from vecgpu.compiler.ir import Memory
from vecgpu.core.batch import AnyArray, Leaf, Path, flatten, nest
from vecgpu.kernel.backend.rows import OBSERVED, RowSpace

# A joint info has two arrays over the agents for each of their keys: `(MASK, path)` and
# `(VALUES, path)`.
MASK, VALUES = "mask", "values"


class JointLayout:
    """Where each agent's actions and results are in the arrays of a joint env."""

    def __init__(self, agent_table: AgentTable, reward_dtype: Any) -> None:
        self.agent_table = agent_table
        # One agent's keys. Compiling fills it.
        self.info: dict[Path, Memory | None] = {}
        everyone = range(len(agent_table))
        own = [
            array_space((len(agent_table),), x) for x in (reward_dtype, *[bool] * (OBSERVED - 1))
        ]
        observed = [(group, leaf) for group in agent_table.observations for leaf in group.leaves]
        stacks = [array_space((len(g.members), *x.shape), x.dtype) for g, x in observed]
        self.observation_space = _ByAgent(
            [*own, *stacks],
            [*[everyone] * OBSERVED, *(span_of(group) for group, _ in observed)],
            dict(zip(agent_table.agents, agent_table.observation_spaces, strict=True)),
        )
        actions = AgentActions(agent_table, 1)
        self.action_space = _ByAgent(
            [
                _action_space(group.leaves[at], len(group.members), bounds)
                for (group, at), bounds in zip(actions.leaves, actions.bounds, strict=True)
            ],
            [span_of(group) for group, _ in actions.leaves],
            dict(zip(agent_table.agents, agent_table.action_spaces, strict=True)),
        )

    def observed(self, agent: int) -> list[tuple[int, int, Leaf]]:
        return _parts(self.agent_table.observations, agent, OBSERVED)

    def acted(self, agent: int) -> list[tuple[int, int, Leaf]]:
        return _parts(self.agent_table.actions, agent, 0)

    def runs(self) -> list[range]:
        """The stretches of agents whose spaces are the same."""
        pairs = zip(
            self.agent_table.observation_spaces, self.agent_table.action_spaces, strict=True
        )
        lengths = [len(list(run)) for _, run in itertools.groupby((id(a), id(b)) for a, b in pairs)]
        return list(itertools.starmap(range, itertools.pairwise(np.cumsum([0, *lengths]).tolist())))


def span_of(group: Group) -> range:
    return range(group.members[0], group.members[-1] + 1)


def _parts(groups: list[Group], agent: int, start: int) -> list[tuple[int, int, Leaf]]:
    """For each of an agent's own leaves: which array, the first agent in that, and the leaf."""
    for group in groups:
        if agent in span_of(group):
            leaves = group.own_leaves[agent - group.members[0]]
            return [(start + at, group.members[0], leaf) for at, leaf in enumerate(leaves)]
        start += len(group.leaves)
    raise IndexError(agent)


def _action_space(leaf: Leaf, count: int, bounds: Any) -> gymnasium.Space[Any]:
    if leaf.discrete_bounds() is None:
        return batch_space(leaf.space, count)
    low, high = bounds
    return spaces.MultiDiscrete(high - low + 1, low.dtype, start=low)


class _ByAgent(RowSpace):
    """It takes the name of a method of PettingZoo's, so it can be called as that is."""

    def __init__(self, parts: list[Any], members: list[range], own: ByAgent) -> None:
        super().__init__(parts, members)
        self._own = own

    def __call__(self, agent: Hashable) -> Any:
        return self._own[agent]


class Joint(MultiAgentEnv):
    """Mixed in before an env's own class, with `gymnasium.Env` after it."""

    _vg_joint: ClassVar[JointLayout]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:  # type: ignore[override]
        observations, infos = super().reset(seed, options)
        return _observation(self, observations, {}, {}, {}), _info(self._vg_joint, infos)

    def step(self, action: Any) -> Any:
        layout, actions = self._vg_joint, {}
        for agent in np.flatnonzero(self.alive).tolist():
            own = (
                action[at][agent - first][corner(leaf.shape)]
                for at, first, leaf in layout.acted(agent)
            )
            actions[layout.agent_table.agents[agent]] = nest(
                layout.agent_table.action_spaces[agent], own
            )
        *results, infos = super().step(actions)
        return _observation(self, *results), 0.0, not self.alive.any(), False, _info(layout, infos)

    @property
    def pettingzoo_time_limits(self) -> list[int]:
        """For a snapshot's header."""
        return [] if self._vg_step_limit is None else [self._vg_step_limit]


def joint_class(cls: type[MultiAgentEnv], layout: JointLayout) -> type[Joint]:
    members = {
        "_vg_joint": layout,
        "observation_space": layout.observation_space,
        "action_space": layout.action_space,
        "__module__": cls.__module__,
    }
    return type(cls.__name__, (Joint, cls, gymnasium.Env), members)


def _observation(env: Joint, observations: ByAgent, *outcomes: ByAgent) -> tuple[AnyArray, ...]:
    layout = env._vg_joint
    agent_table = layout.agent_table
    arrays = [np.zeros(part.shape or (), part.dtype) for part in layout.observation_space]
    rewards, terminations, truncations, ended, alive = arrays[:OBSERVED]
    for array, values in zip((rewards, terminations, truncations), outcomes, strict=True):
        array[[agent_table.index[name] for name in values]] = list(values.values())
    ended[:], alive[:] = terminations | truncations, env.alive
    for name, observation in observations.items():
        agent = agent_table.index[name]
        parts = flatten(agent_table.observation_spaces[agent], observation, "")
        for (at, first, leaf), value in zip(layout.observed(agent), parts, strict=True):
            arrays[at][(agent - first, *corner(leaf.shape))] = value
    return tuple(arrays)


def _info(layout: JointLayout, infos: ByAgent) -> dict[Any, AnyArray]:
    count, joint = len(layout.agent_table), {}

    def add(path: Path, like: Any) -> None:
        joint[MASK, path] = np.zeros(count, bool)
        if like is not None:
            joint[VALUES, path] = np.zeros((count, *like.shape), like.dtype)

    for path, column in layout.info.items():
        add(path, column)
    for name, info in infos.items():
        for path, value in _entries(info or {}, ()):
            if (MASK, path) not in joint:
                add(path, None if value is None else np.asarray(value))
            joint[MASK, path][layout.agent_table.index[name]] = True
            if value is not None:
                joint[VALUES, path][layout.agent_table.index[name]] = value
    return joint


def _entries(info: Mapping[Any, Any], parent: Path) -> Iterator[tuple[Path, Any]]:
    """A nested dict comes as None, before its keys."""
    for key, value in info.items():
        is_nested = isinstance(value, Mapping)
        yield (*parent, key), None if is_nested else value
        if is_nested:
            yield from _entries(value, (*parent, key))
