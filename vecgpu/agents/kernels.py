"""The kernel engines in which one copy is a whole world, with arrays over its agents."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.agents import phases
from vecgpu.agents.joint import MASK, JointFactory, check_spaces, unsupported
from vecgpu.agents.order import order_dependence
from vecgpu.agents.world_factory import WorldFactory
from vecgpu.compiler import Program
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Final, Mask
from vecgpu.core.engine import Settings
from vecgpu.device.workspace import across
from vecgpu.factory.env_factory import Env
from vecgpu.factory.layers import IN_WORLD
from vecgpu.kernel.backend import rows
from vecgpu.kernel.compare import COPIES, quietly
from vecgpu.kernel.engine import KernelEngine
from vecgpu.kernel.host.streams import OwnStream
from vecgpu.kernel.recompile import Recompiler
from vecgpu.pool.info_table import InfoTable, value_at


def trial_size(agents: int, steps: int) -> tuple[int, int]:
    """The worlds and steps of a run beside Python, whose time may grow as agents squared."""
    if agents <= phases.SMALL_WORLD:
        return COPIES, steps
    affordable = steps * 1000 // agents**2
    return (2 if affordable else 1), min(max(affordable, 3), steps)


class _Recompiler(Recompiler):
    def compare(
        self, program: Program, settings: Settings, steps: int, time_limit: int, count: int = COPIES
    ) -> str | None:
        # Python's side knows nothing of the rows that same-step autoreset sets aside.
        settings = replace(settings, autoreset_mode=AutoresetMode.NEXT_STEP)
        count, steps = trial_size(rows.agents_in(program.env.observation_space), steps)
        return super().compare(program, settings, steps, time_limit, count)


class _JointRecompiler(_Recompiler):
    takes_exits = False


class WorldsKernel(KernelEngine):
    recompiler_class = _Recompiler

    def global_state(self) -> AnyArray | None:
        """Each world's `state()` from the kernel, or None if Python must compute it."""
        if self._routed(at_reset=False, replaces_all=False):
            return None
        kernel = self.recompiler.kernel
        try:
            return kernel.global_state()
        except Exception:
            if not (self.router.may_leave and kernel.keeps_journal):
                raise
            kernel.is_faulted = False  # it changes nothing
            return None
        finally:
            self.is_ready &= not kernel.is_faulted

    def _as_kernel_gives(self, batch: Batch) -> Batch:
        """Python keeps a last step for each world, and a kernel for each agent that has left."""
        if batch.final is None:
            return batch
        has_reset = batch.final.mask
        pairs = zip(batch.final.observations, batch.observations, strict=True)
        last = [_where(has_reset, *pair) for pair in pairs]
        left = last[rows.ENDED]
        spans = cast(rows.RowSpace, self.observation_space).members
        observations = [
            array if at < rows.ALIVE else _where(left[:, span.start : span.stop], array)
            for at, (array, span) in enumerate(zip(last, spans, strict=True))
        ]
        info = self._last_infos(batch.info, batch.final, left)
        return replace(batch, final=Final(has_reset, observations, info))

    @abstractmethod
    def _last_infos(self, latest: Fields, final: Final, left: Mask) -> Fields:
        """Those of the agents that have left: set aside if their world was reset, else latest."""


class JointEngine(WorldsKernel):
    """For a `MultiAgentEnv`, whose phases can give each agent a thread."""

    recompiler_class = _JointRecompiler

    def __init__(self, worlds: WorldFactory, settings: Settings, has_opted_in: bool) -> None:
        joints = JointFactory(worlds, settings)
        try:
            super().__init__(joints, settings, has_opted_in)
        except BaseException:
            joints.undo()
            raise

    def order_dependence(self, steps: int) -> str | None:
        def new_env() -> Env:
            return OwnStream(self._copies.sample(1)[0], self.recompiler.kernel.program)

        with quietly():
            return order_dependence(new_env, steps)

    def _last_infos(self, latest: Fields, final: Final, left: Mask) -> Fields:
        info, set_aside = {}, over_agents(final.info)
        for path, (mask, values) in over_agents(latest).items():
            aside = set_aside.get(path, Field(mask, values)).values
            info[path] = Field(mask, _where(left, _where(final.mask, aside, values)))
        return info


class WorldEngine(WorldsKernel):
    """For any other PettingZoo env. It is compiled inside the `World` that the pool runs."""

    # The names would tie stored data to how a `World` holds the env.
    stores_by_name = False

    def __init__(self, worlds: WorldFactory, settings: Settings, has_opted_in: bool) -> None:
        first: Any = worlds.instances(1)[0]
        check_spaces(first.raw, first.agent_table)
        if settings.observation_mode == "different":
            everyone: list[Any] = worlds.all_instances(settings.num_envs)
            if any(world.agent_table is not first.agent_table for world in everyone):
                raise unsupported(first.raw, "The worlds differ in their agents or spaces")
        super().__init__(worlds, settings, has_opted_in)

    def state_arrays(self) -> dict[str, AnyArray]:
        start, arrays = f"{IN_WORLD}.", super().state_arrays().items()
        return {name.removeprefix(start): x for name, x in arrays if name.startswith(start)}

    def _last_infos(self, latest: Fields, final: Final, left: Mask) -> Fields:
        table = InfoTable(len(left), {})
        for world, agent in np.argwhere(left).tolist():
            fields = final.info if final.mask[world] else latest
            if (agent,) in fields and fields[agent,].mask[world]:
                table.record(world, {agent: value_at(fields, (agent,), world)})
        return table.fields


def _where(mask: Mask, chosen: AnyArray, otherwise: AnyArray = False) -> AnyArray:
    return np.where(across(mask, chosen), chosen, otherwise)


def over_agents(joint: Fields) -> Fields:
    """Python gives one object for each world if a key has objects. This unpacks them by agent."""
    fields: dict[Any, Any] = dict(joint)
    for (key,), (mask, values) in fields.items():
        if values.dtype.hasobject:
            nobody = [None] * fields[((MASK, key[1]),)].values.shape[1]
            objects = (x for own in values for x in (nobody if own is None else own))
            fields[key,] = Field(mask, np.fromiter(objects, object).reshape(len(values), -1))
    return fields
