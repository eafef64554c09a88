"""The "kernel" engine for worlds: a joint env's arrays, shown with a row for each agent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.agents import phases
from vecgpu.agents.engine import AgentEngine, Relay, relayed
from vecgpu.agents.joint import MASK, VALUES, JointFactory
from vecgpu.agents.order import order_dependence
from vecgpu.agents.world import WorldFactory
from vecgpu.compiler import Program
from vecgpu.core.arrays import Converter, to_numpy
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Final, Mask
from vecgpu.core.engine import Settings
from vecgpu.core.seeds import Seeds
from vecgpu.device.gpu import Gpu
from vecgpu.device.workspace import across
from vecgpu.errors import RUN_AS_PYTHON, CompileError
from vecgpu.factory.env_factory import Env
from vecgpu.kernel.backend import rows
from vecgpu.kernel.compare import COPIES, quietly
from vecgpu.kernel.engine import KernelEngine
from vecgpu.kernel.host.streams import OwnStream
from vecgpu.kernel.recompile import Recompiler


def trial_size(agents: int, steps: int) -> tuple[int, int]:
    """The worlds and steps of a run beside Python, whose time may grow as agents squared."""
    if agents <= phases.SMALL_WORLD:
        return COPIES, steps
    affordable = steps * 1000 // agents**2
    return (2 if affordable else 1), min(max(affordable, 3), steps)


class _Recompiler(Recompiler):
    takes_exits = False

    def compare(
        self, program: Program, settings: Settings, steps: int, time_limit: int, count: int = COPIES
    ) -> str | None:
        # Python's side knows nothing of the rows that same-step autoreset sets aside.
        settings = replace(settings, autoreset_mode=AutoresetMode.NEXT_STEP)
        count, steps = trial_size(rows.agents_in(program.env.observation_space), steps)
        return super().compare(program, settings, steps, time_limit, count)


class JointEngine(KernelEngine):
    """The kernel engine for joint envs, in which one copy is a whole world."""

    recompiler_class = _Recompiler

    def order_dependence(self, steps: int) -> str | None:
        def new_env() -> Env:
            return OwnStream(self._copies.sample(1)[0], self.recompiler.kernel.program)

        with quietly():
            return order_dependence(new_env, steps)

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
        info, set_aside = {}, _over_agents(batch.final.info)
        for path, (mask, values) in _over_agents(batch.info).items():
            aside = set_aside.get(path, Field(mask, values)).values
            info[path] = Field(mask, _where(left, _where(has_reset, aside, values)))
        return replace(batch, final=Final(has_reset, observations, info))


class KernelWorlds(Relay, AgentEngine):
    """Reshapes a `JointEngine`'s arrays from `[world, agent]` to rows, without copying."""

    snapshot_format = "kernel"
    global_state = relayed("joint", "global_state")

    def __init__(self, worlds: WorldFactory, settings: Settings, has_opted_in: bool) -> None:
        if worlds.wrappers:
            raise CompileError(
                "Kernels do not include wrappers. Wrap `as_vector_env()` instead, or "
                f"{RUN_AS_PYTHON}."
            )
        joints = JointFactory(worlds, settings)
        try:
            self._inner = self.joint = JointEngine(joints, settings, has_opted_in)
        except BaseException:
            joints.undo()
            raise
        env: Any = joints.built[0]
        super().__init__(settings, env._vg_joint.agent_table, env)
        self._shapes = [(settings.num_envs, *part.shape) for part in env.action_space]
        # With copy=False a kernel returns one batch again and again, and so must this.
        self._stepped_from: Batch | None = None
        self._wholes: dict[int, AnyArray] = {}
        self._alive_from = None

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        if mask is not None and not mask.any():
            seeds = options = None  # which might need Python, for no world
        return _in_rows(self.joint.reset(seeds, mask, options))

    def step(self, actions: list[AnyArray]) -> Batch:
        # A CPU kernel rejects bad actions itself before any world moves, unless a cast hides them.
        is_on_host = isinstance(actions[0], np.ndarray)
        if is_on_host and (self.is_on_device or not self.joint.actions.cast_safely(actions)):
            actions = self.agent_actions.checked(actions, self._alive_on_host)
        try:
            batch = self.joint.step(tuple(map(_reshaped, actions, self._shapes)))
        except ValueError:
            if not self.is_ready or (self.is_on_device and not self.joint.router.detour):
                raise
            # This names the agent. Python, unlike the kernel, also minds ignored actions.
            actions = self.agent_actions.checked(list(map(to_numpy, actions)), self._alive_on_host)
            batch = self.joint.step(tuple(map(_reshaped, actions, self._shapes)))
        if batch is not self._stepped_from:
            self._stepped_from, self._rows = batch, _in_rows(batch)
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
        return _fields(self.joint.info_fields())

    def _gpu(self) -> Gpu | None:
        return cast(Gpu, self.joint.recompiler.kernel.device) if self.is_on_device else None

    def _alive_on_host(self) -> Mask:
        with self.active():
            return to_numpy(self.alive())


def _where(mask: Mask, chosen: AnyArray, otherwise: AnyArray = False) -> AnyArray:
    return np.where(across(mask, chosen), chosen, otherwise)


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


def _in_rows(batch: Batch) -> Batch:
    latest: Sequence[AnyArray] = list(map(_rows, batch.observations))
    outcomes, final = latest, None
    if batch.final:
        # A reset has cleared the outcomes of the worlds that ended.
        outcomes = list(map(_rows, batch.final.observations))
        final = Final(outcomes[rows.ENDED], outcomes[rows.OBSERVED :], _fields(batch.final.info))
    rewards, terminations, truncations = outcomes[: rows.ENDED]
    observations = latest[rows.OBSERVED :]
    return Batch(observations, rewards, terminations, truncations, _fields(batch.info), final)


def _over_agents(joint: Fields) -> Fields:
    """Python gives one object for each world if a key has objects. This unpacks them by agent."""
    fields: dict[Any, Any] = dict(joint)
    for (key,), (mask, values) in fields.items():
        if values.dtype.hasobject:
            nobody = [None] * fields[((MASK, key[1]),)].values.shape[1]
            objects = (x for own in values for x in (nobody if own is None else own))
            fields[key,] = Field(mask, np.fromiter(objects, object).reshape(len(values), -1))
    return fields


def _fields(joint: Fields) -> Fields:
    joint = _over_agents(joint)
    arrays: dict[Any, AnyArray] = {key: _rows(field.values) for (key,), field in joint.items()}
    return {
        path: Field(mask, arrays.get((VALUES, path)))
        for (kind, path), mask in arrays.items()
        if kind == MASK
    }
