"""A `MultiAgentEnv` as the one Gymnasium env that the kernel engine compiles."""

from __future__ import annotations

import itertools
from typing import Any, ClassVar

import gymnasium
import numpy as np

from vecgpu.agents.agent_table import AgentTable, Group
from vecgpu.agents.multi_agent_env import ByAgent, MultiAgentEnv
from vecgpu.agents.seats import (
    action_of,
    action_space_of,
    blank_stacks,
    observation_space_of,
    seating_of,
    show,
    span,
)
from vecgpu.agents.world_factory import WorldFactory
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env.program import location_of
from vecgpu.compiler.ir import Memory
from vecgpu.core.batch import AnyArray, Field, Leaf, Path
from vecgpu.core.engine import Settings
from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.factory.env_factory import Env, EnvFactory
from vecgpu.kernel.backend.rows import OBSERVED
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
        self.observation_space = observation_space_of(agent_table, reward_dtype)
        self.observation_space.has_infos_by_agent = False
        self.action_space = action_space_of(agent_table)
        self.seating = seating_of(agent_table)

    def observed(self, agent: int) -> list[tuple[int, int, Leaf]]:
        return _parts(self.agent_table.observations, agent, OBSERVED)

    def acted(self, agent: int) -> list[tuple[int, int, Leaf]]:
        return _parts(self.agent_table.actions, agent, 0)

    def runs(self) -> list[range]:
        """The stretches of agents whose spaces are the same."""
        observed, acted = self.agent_table.observation_spaces, self.agent_table.action_spaces
        runs = itertools.groupby(range(len(acted)), lambda at: (id(observed[at]), id(acted[at])))
        return [span(list(run)) for _, run in runs]


def _parts(groups: list[Group], agent: int, start: int) -> list[tuple[int, int, Leaf]]:
    """For each of an agent's own leaves: which array, the first agent in that, and the leaf."""
    for group in groups:
        if agent in span(group.members):
            leaves = group.own_leaves[agent - group.members[0]]
            return [(start + at, group.members[0], leaf) for at, leaf in enumerate(leaves)]
        start += len(group.leaves)
    raise IndexError(agent)


class Joint(MultiAgentEnv):
    """Gives a world Gymnasium's `reset` and `step`. It is mixed in before the env's own class."""

    _vg_joint: ClassVar[JointLayout]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:  # type: ignore[override]
        observations, infos = super().reset(seed, options)
        return _observation(self, observations, {}, {}, {}), _info(self._vg_joint, infos)

    def step(self, action: Any) -> Any:
        layout = self._vg_joint
        actions = {x.name: action_of(x.acted, action, True) for x in layout.seating.seats}
        *results, infos = super().step(actions)
        return _observation(self, *results), 0.0, not self.alive.any(), False, _info(layout, infos)

    def _vg_state(self) -> Any:
        return self.state()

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
    stacks = blank_stacks(env._vg_joint.seating)
    for seat in env._vg_joint.seating.seats:
        if seat.name in observations:
            show(stacks, seat, observations[seat.name])
    return rewards, *flags, *stacks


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
            raise unsupported(env, "The worlds differ in their agents or spaces")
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
            f"A `vecgpu.MultiAgentEnv` does not compile inside wrappers, as in {env}. Wrap "
            f"`as_vector_env()` instead, or {RUN_AS_PYTHON}."
        )
    for name in ("reset", "step", "agents"):
        if getattr(type(env), name) is not getattr(MultiAgentEnv, name):
            fix = "Move that code to `reset_world` or another phase"
            raise unsupported(env, f"It overrides `{name}`", fix, name)
    check_spaces(env, agent_table)


def check_spaces(env: object, agent_table: AgentTable) -> None:
    for group in (*agent_table.observations, *agent_table.actions):
        if len(span(group.members)) != len(group.members):
            reason = "Its agents with one kind of space are not next to each other"
            raise unsupported(env, reason, "List them so")
        for leaf in group.leaves:
            if not leaf.is_numeric:
                raise unsupported(env, f"Kernels do not support the space {leaf.space}")


def unsupported(env: Any, reason: str, fix: str = "", method: str = "__init__") -> CompileError:
    where = location_of(getattr(type(env), method))
    return CompileError(Unsupported(reason, fix, where).explain(type(env).__name__))
