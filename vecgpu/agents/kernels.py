"""Finds the kernel for a multi-agent env."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from vecgpu.agents.engine import AgentEngine
from vecgpu.agents.joint import Joint, JointLayout, joint_class, span_of
from vecgpu.agents.kernel_engine import KernelWorlds
from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.agents.world_factory import WorldFactory
from vecgpu.compiler.diagnostics import RUN_AS_PYTHON, Unsupported
from vecgpu.compiler.env.program import location_of
from vecgpu.core.engine import Settings
from vecgpu.envs import mpe
from vecgpu.errors import CompileError, is_kernels_failure, reason_for
from vecgpu.factory.env_factory import Env, EnvFactory


def kernel_engine(factory: WorldFactory, settings: Settings, has_opted_in: bool) -> AgentEngine:
    if factory.wrappers:
        raise CompileError(
            f"Kernels do not include wrappers. Wrap `as_vector_env()` instead, or {RUN_AS_PYTHON}."
        )
    if factory.id in mpe.SCENARIOS:
        factory = mpe_factory(factory)
    joints = _JointFactory(
        None, factory.factories, factory.kwargs, worlds=factory, settings=settings
    )
    try:
        return KernelWorlds(joints, settings, has_opted_in)
    except BaseException as error:
        joints.undo()
        if has_opted_in or error is joints.failure or not is_kernels_failure(error):
            raise
        raise CompileError(reason_for(error)) from error


def mpe_factory(factory: WorldFactory) -> WorldFactory:
    """For the class that stands in for mpe2's."""
    kwargs = dict(factory.kwargs)
    for name in kwargs.keys() & mpe.MPE2_DEFAULTS.keys():
        if (value := kwargs.pop(name)) != mpe.MPE2_DEFAULTS[name]:
            raise _needs_mpe2(factory, name, value)
    if kwargs.get("render_mode") == "human":
        raise _needs_mpe2(factory, "render_mode", "human")
    return WorldFactory(None, [mpe.SCENARIOS[str(factory.id)]], kwargs)


def _needs_mpe2(factory: WorldFactory, name: str, value: Any) -> CompileError:
    return CompileError(
        f"The kernel for {factory.id} does not support {name}={value!r}, which mpe2's own env "
        f"does. Leave it out, or {RUN_AS_PYTHON}."
    )


@dataclass(kw_only=True)
class _JointFactory(EnvFactory):
    """Its instances are those of `worlds`, with `Joint` mixed in: no constructor runs twice."""

    worlds: WorldFactory
    settings: Settings
    classes: dict[type, type[Joint]] = field(default_factory=dict)

    def undo(self) -> None:
        """Make the instances fit to run as Python."""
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
            self.classes[type(env)] = joint_class(type(env), layout)
        if agent_table != worlds[0].agent_table:
            raise _unsupported(env, "The worlds differ in their agents or spaces")
        env.__class__ = self.classes[type(env)]
        joint: Env = env
        return joint


def _check_compilable(env: Any, agent_table: Any) -> None:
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
        if len(span_of(group)) != len(group.members):
            reason = "Its agents with one kind of space are not next to each other"
            raise _unsupported(env, reason, "List them so")
        for leaf in group.leaves:
            if not leaf.is_numeric:
                raise _unsupported(env, f"Kernels do not support the space {leaf.space}")


def _unsupported(env: Any, reason: str, fix: str = "", method: str = "__init__") -> CompileError:
    where = location_of(getattr(type(env), method))
    return CompileError(Unsupported(reason, fix, where).explain(type(env).__name__))
