"""A `MultiAgentEnv` as the one Gymnasium env that the kernel engine compiles."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from vecgpu.agents.actions import AgentActions
from vecgpu.agents.agent_table import AgentTable, Group, array_space
from vecgpu.agents.multi_agent_env import ByAgent, MultiAgentEnv
from vecgpu.agents.world import WorldFactory, stack_spaces, stacked_observations, unstacked_actions
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env.program import location_of
from vecgpu.compiler.ir import Memory
from vecgpu.core.batch import AnyArray, Field, Leaf, Path
from vecgpu.core.engine import Settings
from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.kernel.backend.rows import OBSERVED, RowSpace
from vecgpu.pool.info_table import InfoTable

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
        spans = [_span(group.members) for group in agent_table.observations for _ in group.leaves]
        self.observation_space = _ByAgent(
            own + stack_spaces(agent_table.observations),
            [everyone] * OBSERVED + spans,
            dict(zip(agent_table.agents, agent_table.observation_spaces, strict=True)),
        )
        actions = AgentActions(agent_table, 1)
        self.action_space = _ByAgent(
            [
                _action_space(group.leaves[at], len(group.members), bounds)
                for (group, at), bounds in zip(actions.leaves, actions.bounds, strict=True)
            ],
            [_span(group.members) for group, _ in actions.leaves],
            dict(zip(agent_table.agents, agent_table.action_spaces, strict=True)),
        )

    def observed(self, agent: int) -> list[tuple[int, int, Leaf]]:
        return _parts(self.agent_table.observations, agent, OBSERVED)

    def acted(self, agent: int) -> list[tuple[int, int, Leaf]]:
        return _parts(self.agent_table.actions, agent, 0)

    def runs(self) -> list[range]:
        """The stretches of agents whose spaces are the same."""
        observed, acted = self.agent_table.observation_spaces, self.agent_table.action_spaces
        runs = itertools.groupby(range(len(acted)), lambda at: (id(observed[at]), id(acted[at])))
        return [_span(list(run)) for _, run in runs]


def _span(agents: list[int]) -> range:
    return range(agents[0], agents[-1] + 1)


def _parts(groups: list[Group], agent: int, start: int) -> list[tuple[int, int, Leaf]]:
    """For each of an agent's own leaves: which array, the first agent in that, and the leaf."""
    for group in groups:
        if agent in _span(group.members):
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
    """Gymnasium's spaces are attributes and PettingZoo's are methods, so this is both."""

    def __init__(self, parts: list[Any], members: list[range], own: ByAgent) -> None:
        super().__init__(parts, members)
        self._own = own

    def __call__(self, agent: Hashable) -> Any:
        return self._own[agent]


class Joint(MultiAgentEnv):
    """Gives a world Gymnasium's `reset` and `step`. It is mixed in before the env's own class."""

    _vg_joint: ClassVar[JointLayout]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:  # type: ignore[override]
        observations, infos = super().reset(seed, options)
        return _observation(self, observations, {}, {}, {}), _info(self._vg_joint, infos)

    def step(self, action: Any) -> Any:
        layout = self._vg_joint
        actions = unstacked_actions(layout.agent_table, action, set(self.agents))
        *results, infos = super().step(actions)
        return _observation(self, *results), 0.0, not self.alive.any(), False, _info(layout, infos)

    @property
    def pettingzoo_time_limits(self) -> list[int]:
        """For a snapshot's header."""
        return [] if self._vg_step_limit is None else [self._vg_step_limit]


def _observation(env: Joint, observations: ByAgent, *outcomes: ByAgent) -> tuple[AnyArray, ...]:
    """From the observations, and then the rewards, terminations and truncations."""
    table = env._vg_joint.agent_table
    rewards, terminations, truncations = (
        np.array([given.get(agent, 0) for agent in table.agents], part.dtype)
        for given, part in zip(outcomes, env._vg_joint.observation_space, strict=False)
    )
    flags = terminations, truncations, terminations | truncations, env.alive.copy()
    return rewards, *flags, *stacked_observations(table, observations)


def _info(layout: JointLayout, infos: ByAgent) -> dict[Any, AnyArray]:
    """It has the kernel's keys and dtypes, and widens for whatever else Python reports."""
    count = len(layout.agent_table)
    table = InfoTable(count, {})
    for path, column in layout.info.items():
        values = None if column is None else np.zeros((count, *column.shape), column.dtype)
        table.fields[path] = Field(np.zeros(count, bool), values)
    for name, info in infos.items():
        table.record(layout.agent_table.index[name], info or {})
    return {
        (kind, path): array
        for path, field in table.fields.items()
        for kind, array in ((MASK, field.mask), (VALUES, field.values))
        if array is not None
    }


class JointFactory(EnvFactory):
    """Mixes `Joint` into the envs that `worlds` has built, so no constructor runs twice."""

    def __init__(self, worlds: WorldFactory, settings: Settings) -> None:
        super().__init__(None, worlds.factories, worlds.kwargs)
        self.worlds, self.settings = worlds, settings
        self.classes: dict[type, type[Joint]] = {}

    def undo(self) -> None:
        """After a failure: take `Joint` out again, and tell `worlds` if a constructor raised."""
        if not isinstance(self.failure, CompileError):
            self.worlds.failure = self.failure
        worlds: list[Any] = self.worlds.built
        for world in worlds:
            if isinstance(world.env, Joint):
                world.env.__class__ = type(world.env).__bases__[1]

    def _build(self, index: int) -> Env:
        worlds: list[Any] = self.worlds.built
        if index == len(worlds):
            worlds.append(self.worlds._build(index))
        env, agent_table = worlds[index].env, worlds[index].agent_table
        if isinstance(env, Joint):
            raise ValueError("The factory must return a new env each time")
        if type(env) not in self.classes:
            _check_compilable(env, agent_table)
            layout = JointLayout(agent_table, self.settings.placement.reward_dtype)
            self.classes[type(env)] = _joint_class(type(env), layout)
        if agent_table != worlds[0].agent_table:
            raise _unsupported(env, "The worlds differ in their agents or spaces")
        env.__class__ = self.classes[type(env)]
        joint: Env = env
        return joint


def _joint_class(cls: type[MultiAgentEnv], layout: JointLayout) -> type[Joint]:
    members = {
        "_vg_joint": layout,
        "observation_space": layout.observation_space,
        "action_space": layout.action_space,
        "__module__": cls.__module__,
    }
    return type(cls.__name__, (Joint, cls, gymnasium.Env), members)


def _check_compilable(env: object, agent_table: AgentTable) -> None:
    if not isinstance(env, MultiAgentEnv):
        raise CompileError(
            f"{env} is a `{type(env).__name__}`, and only a `vecgpu.MultiAgentEnv` without "
            f"wrappers compiles. Write it as one, or {RUN_AS_PYTHON}."
        )
    for name in ("reset", "step", "agents"):
        if getattr(type(env), name) is not getattr(MultiAgentEnv, name):
            fix = "Move that code to `reset_world` or another phase"
            raise _unsupported(env, f"It overrides `{name}`", fix, name)
    for group in (*agent_table.observations, *agent_table.actions):
        if len(_span(group.members)) != len(group.members):
            reason = "Its agents with one kind of space are not next to each other"
            raise _unsupported(env, reason, "List them so")
        for leaf in group.leaves:
            if not leaf.is_numeric:
                raise _unsupported(env, f"Kernels do not support the space {leaf.space}")


def _unsupported(env: Any, reason: str, fix: str = "", method: str = "__init__") -> CompileError:
    where = location_of(getattr(type(env), method))
    return CompileError(Unsupported(reason, fix, where).explain(type(env).__name__))
