"""The "kernel" engine for worlds: a kernel's arrays, shown with a row for each agent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np

from vecgpu.agents.engine import AgentEngine, Relay, relayed
from vecgpu.agents.joint import MASK, VALUES
from vecgpu.agents.kernels import JointEngine, WorldEngine, over_agents
from vecgpu.agents.multi_agent_env import MultiAgentEnv
from vecgpu.agents.seats import WorldSpace
from vecgpu.agents.world_factory import WorldFactory
from vecgpu.core.arrays import Converter, to_numpy
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Final, Mask
from vecgpu.core.engine import Settings
from vecgpu.core.seeds import Seeds
from vecgpu.device.gpu import Gpu
from vecgpu.factory.layers import users_env
from vecgpu.kernel.backend import rows


class KernelWorlds(Relay, AgentEngine):
    """Reshapes a `WorldsKernel`'s arrays from `[world, agent]` to rows, without copying."""

    global_state = relayed("joint", "global_state")

    def __init__(self, worlds: WorldFactory, settings: Settings, has_opted_in: bool) -> None:
        has_phases = isinstance(users_env(worlds.instances(1)[0]), MultiAgentEnv)
        kind = JointEngine if has_phases else WorldEngine
        self._inner = self.joint = kind(worlds, settings, has_opted_in)
        space = cast(WorldSpace, self.joint.action_space)
        super().__init__(settings, space.agent_table, self.joint)
        self.snapshot_format = "kernel" if has_phases else "Python"
        self.has_infos_by_agent, self.takes_turns = not has_phases, space.can_pause
        self._shapes = [(settings.num_envs, *part.shape) for part in space]
        # On the host and on the engine's device.
        self._unpaused = [np.zeros(settings.num_envs, bool)]
        with self.active():
            self._unpaused.append(self.as_array(self._unpaused[0]))
        # With copy=False a kernel returns one batch again and again, and so must this.
        self._stepped_from: Batch | None = None
        self._wholes: dict[int, AnyArray] = {}
        self._alive_from = None

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        if mask is not None and not mask.any():
            seeds = options = None  # which might need Python, for no world
        return self._in_rows(self.joint.reset(seeds, mask, options))

    def step(self, actions: list[AnyArray]) -> Batch:
        # A CPU kernel rejects bad actions itself before any world moves, unless a cast hides them.
        is_on_host = isinstance(actions[0], np.ndarray)
        leaves = [*actions, self._unpaused[0]] if self.takes_turns else actions
        if is_on_host and (self.is_on_device or not self.joint.actions.cast_safely(leaves)):
            actions = self.agent_actions.checked(actions, self.acting)
        try:
            batch = self.joint.step(self._by_world(actions))
        except ValueError:
            if not self.is_ready or (self.is_on_device and not self.joint.router.detour):
                raise
            # This names the agent. Python, unlike the kernel, also minds ignored actions.
            actions = self.agent_actions.checked(list(map(to_numpy, actions)), self.acting)
            batch = self.joint.step(self._by_world(actions))
        if batch is not self._stepped_from:
            self._stepped_from, self._rows = batch, self._in_rows(batch)
            shown = self._rows.observations
            self._wholes = dict(
                zip(map(id, shown), batch.observations[rows.OBSERVED :], strict=True)
            )
        return self._rows

    def copy_of(self, array: AnyArray) -> AnyArray:
        whole = self._wholes.get(id(array))
        return array.copy() if whole is None else _rows(self.joint.copy_of(whole))

    def alive(self) -> AnyArray:
        alive = self.joint.recompiler.kernel.batch.observations[rows.ALIVE]
        if alive is not self._alive_from:
            self._alive_from, self._alive = alive, _rows(alive)
        if not (self.is_on_device and self.settings.copy):
            return self._alive
        with self.active():
            return self._alive.copy()

    def borrowing(self, actions: Any) -> tuple[AbstractContextManager[object], Converter]:
        gpu = self._gpu()
        held = [value for value in _values_in(actions) if gpu.holds(value)] if gpu else []
        return (gpu.borrowing(held), self.as_array) if gpu and held else (nullcontext(), to_numpy)

    def as_array(self, value: Any) -> AnyArray:
        gpu = self._gpu()
        if gpu is None:
            return to_numpy(value)
        return gpu.take(value) if gpu.holds(value) else gpu.upload(to_numpy(value))

    def info_fields(self) -> Fields:
        return self._infos(self.joint.info_fields())

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        return self.joint.apply(lambda index, env: function(index, self._inside(env)), indices)

    def instances(self) -> list[Any]:
        return list(map(self._inside, self.joint.instances()))

    def _inside(self, env: Any) -> Any:
        return env.env if self.has_infos_by_agent else env

    def _by_world(self, actions: list[AnyArray]) -> tuple[AnyArray, ...]:
        if self.takes_turns:
            is_on_device, paused = not isinstance(actions[0], np.ndarray), self.paused
            if paused is not None and is_on_device:
                with self.active():
                    paused = self.as_array(paused)
            actions = [*actions, self._unpaused[is_on_device] if paused is None else paused]
        return tuple(map(_reshaped, actions, self._shapes))

    def _in_rows(self, batch: Batch) -> Batch:
        latest: Sequence[AnyArray] = list(map(_rows, batch.observations))
        outcomes, final = latest, None
        if batch.final:
            # A reset has cleared the outcomes of the worlds that ended.
            outcomes = list(map(_rows, batch.final.observations))
            info = self._infos(batch.final.info)
            final = Final(outcomes[rows.ENDED], outcomes[rows.OBSERVED :], info)
        rewards, terminations, truncations = outcomes[: rows.ENDED]
        seen, info = latest[rows.OBSERVED :], self._infos(batch.info)
        return Batch(seen, rewards, terminations, truncations, info, final)

    def _infos(self, fields: Fields) -> Fields:
        return fields if self.has_infos_by_agent else _fields(fields)

    def _gpu(self) -> Gpu | None:
        return cast(Gpu, self.joint.recompiler.kernel.device) if self.is_on_device else None


def _values_in(actions: Any) -> Iterator[Any]:
    if isinstance(actions, Mapping | tuple):
        for part in actions.values() if isinstance(actions, Mapping) else actions:
            yield from _values_in(part)
    else:
        yield actions


def _reshaped(array: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    return array.reshape(shape)


def _rows(array: AnyArray) -> AnyArray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _fields(joint: Fields) -> Fields:
    joint = over_agents(joint)
    arrays: dict[Any, AnyArray] = {key: _rows(field.values) for (key,), field in joint.items()}
    return {
        path: Field(mask, arrays.get((VALUES, path)))
        for (kind, path), mask in arrays.items()
        if kind == MASK
    }
