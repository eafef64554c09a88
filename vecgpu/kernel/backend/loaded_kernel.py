"""A compiled program with its buffers: what the CPU and CUDA back ends have in common."""

from __future__ import annotations

import ctypes
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.compiler import Program
from vecgpu.compiler.diagnostics import FaultSite, OutOfCapacity
from vecgpu.compiler.env.interface import mask_for
from vecgpu.core.actions import ActionReader
from vecgpu.core.batch import AnyArray, Batch, Field, Fields, Final, Mask
from vecgpu.core.engine import Settings
from vecgpu.core.seeds import Seeds
from vecgpu.device.device import Device, address_of
from vecgpu.kernel.backend.source import (
    AUTORESET_CODES,
    ELAPSED,
    GENERATORS,
    STATUS,
    Code,
    generate,
    storage_dtype,
)
from vecgpu.kernel.backend.store import Store

NO_TIME_LIMIT = 2**63 - 1

Arguments = dict[str, Any]
# Every argument is 8 bytes wide, so an array of int64 is the C struct.
Words: TypeAlias = "ctypes.Array[ctypes.c_int64] | np.ndarray[Any, Any]"


class LoadedKernel(ABC):
    """`previous` is the kernel that this one replaces. It takes over the columns that fit."""

    store: Store
    _struct: Words

    def __init__(
        self,
        program: Program,
        settings: Settings,
        device: Device,
        previous: LoadedKernel | None = None,
    ) -> None:
        self.program = program
        self.settings = settings
        self.device = device
        self.actions = ActionReader(program.env.action_space, settings.num_envs)
        self.is_faulted = False
        # Whether a call that has failed can be taken back.
        is_wanted = not program.has_opted_in or bool(capacity_faults(program))
        self.keeps_journal = is_wanted and not device.is_cuda
        # Copy i's seed if it is never given one is `entropy + i`.
        self.entropy: int = previous.entropy if previous else secrets.randbits(62)
        self.source = generate(program, settings.precision, device.is_cuda)
        self._positions = {name: at for at, name in enumerate(self.source.arguments)}
        self.time_limit: int = previous.time_limit if previous else NO_TIME_LIMIT
        device.check_memory(settings.num_envs, self._bytes_per_copy())
        self._load_code()
        with device.active():
            old = previous.store if previous else None
            self.store = Store(device, settings, program.slots, self.source.scratch, old)
            self.tables = {
                table: device.upload(x.astype(storage_dtype(table, settings.precision), copy=False))
                for table, x in program.tables.items()
            }
            self._allocate_outputs(previous)

    @abstractmethod
    def _load_code(self) -> None: ...

    @abstractmethod
    def _launch_reset(self, arguments: Arguments) -> Batch: ...

    @abstractmethod
    def launch(self, entry: str, arguments: Arguments) -> None:
        """Run one of the kernel's entry points, with these arguments changed."""

    @abstractmethod
    def step(self, actions: Any) -> Batch: ...

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the device, and raise what went wrong there."""

    @property
    def has_graphs(self) -> bool:
        """Whether a CUDA graph may step the columns at any time, without a call."""
        return False

    def retire(self) -> None:  # noqa: B027
        """Python is taking over the state, so no CUDA graph may step it any more."""

    def set_time_limit(self, limit: int) -> None:
        self.time_limit = limit
        self._pack(self._struct, {"time_limit": limit})
        self.store.after_write()

    def read_clocks(self, nanoseconds: int | None = None) -> None:
        """Tell the next call what time it is."""
        with self.device.active():
            for clock, table in self.program.clocks.items():
                self.tables[table].fill(clock() if nanoseconds is None else nanoseconds)

    def reset(
        self,
        seeds: Seeds,
        mask: Mask | None,
        has_options: bool = False,
        first_stream: int | None = None,
    ) -> Batch:
        """`first_stream + i` restarts the generator of each copy that gets no seed."""
        arguments: Arguments = {
            "first_seed": Code.NO_SEED if seeds is None else seeds,
            "first_stream": Code.NO_SEED if first_stream is None else first_stream,
            "has_options": has_options,
        }
        with self.device.active():
            if mask is not None or isinstance(seeds, list):
                arguments["first_seed"] = Code.LISTED_SEEDS
                arguments["seeds"] = self.device.upload(self._listed(seeds, mask))
            self.is_faulted = False
            return self._launch_reset(arguments).without_final()

    def global_state(self) -> AnyArray | None:
        """A new array of what each world's `state` gives, if that was compiled."""
        column = self.source.global_state
        if column is None:
            return None
        with self.device.active():
            state = self.device.zeros((self.settings.num_envs, *column.shape), column.dtype)
            self.launch("vg_state", {self.source.names[column]: state})
        return state

    def ended(self) -> Mask:
        ended: Mask = self.store.read([STATUS])[STATUS][:, 0] == Code.ENDED
        return ended

    def set_ended(self, ended: Mask) -> None:
        status = np.where(ended, Code.ENDED, Code.RUNNING).astype(np.uint8)
        self.store.write({STATUS: status[:, None]})

    def fault(self, code: int, index: int, step: int) -> BaseException:
        self.is_faulted = True
        return self.program.faults[code - 1].exception(index, step)

    def new_outputs(self, allocate: Callable[[tuple[int, ...], Any], AnyArray]) -> Arguments:
        count, names = self.settings.num_envs, self.source.names
        outputs = {
            "rewards": allocate((count,), self.settings.placement.reward_dtype),
            "terminations": allocate((count,), bool),
            "truncations": allocate((count,), bool),
        }
        is_same_step = self.settings.autoreset_mode is AutoresetMode.SAME_STEP
        outputs["final_mask"] = allocate((count,), bool) if is_same_step else outputs["truncations"]
        for column in (*self.program.observations, *self.program.info_columns):
            name, shape = names[column], (count, *column.shape)
            outputs[name] = allocate(shape, column.dtype)
            outputs["final_" + name] = (
                allocate(shape, column.dtype) if is_same_step else outputs[name]
            )
        return outputs

    def batch_of(self, outputs: Arguments) -> Batch:
        names, program = self.source.names, self.program

        def observations(prefix: str) -> list[AnyArray]:
            return [outputs[prefix + names[column]] for column in program.observations]

        def fields(prefix: str) -> Fields:
            return {
                path: Field(
                    outputs[prefix + names[mask_for(path)]],
                    column and outputs[prefix + names[column]],
                )
                for path, column in program.info.items()
            }

        flags = outputs["terminations"], outputs["truncations"]
        batch = Batch(observations(""), outputs["rewards"], *flags, fields(""))
        if self.settings.autoreset_mode is AutoresetMode.SAME_STEP:
            batch.final = Final(outputs["final_mask"], observations("final_"), fields("final_"))
        return batch

    def standing_arguments(self) -> Arguments:
        """The arguments that are the same for every launch."""
        names, settings = self.source.names, self.settings
        arguments: Arguments = dict.fromkeys(self.source.arguments, 0)
        arguments |= {
            "count": settings.num_envs,
            "pitch": self.store.pitch,
            "time_limit": self.time_limit,
            "autoreset": AUTORESET_CODES[settings.autoreset_mode],
            "narrow_rewards": settings.placement.reward_dtype == np.float32,
            "entropy": self.entropy,
            "seeds": self.store.arrays[ELAPSED],  # a stand-in: it is read only if it is given
        }
        if self.source.global_state:
            name = names[self.source.global_state]
            arguments[name] = arguments["final_" + name] = arguments["seeds"]
        arguments |= {names.get(c, str(c.key)): array for c, array in self.store.arrays.items()}
        arguments |= {names[table]: array for table, array in self.tables.items()}
        last = zip(self.program.observations, self.batch.observations, strict=True)
        return arguments | self.outputs | {"last_" + names[column]: array for column, array in last}

    def _pack(self, words: Words, arguments: Arguments) -> None:
        for name, value in arguments.items():
            is_array = isinstance(value, self.device.xp.ndarray)
            words[self._positions[name]] = address_of(value) if is_array else value

    def _bytes_per_copy(self) -> int:
        program, settings = self.program, self.settings
        state = [STATUS, ELAPSED, GENERATORS, *program.state_columns, *program.actions]
        state += self.source.scratch
        state *= 3 if self.keeps_journal else 1
        outputs = [*program.observations, *program.info_columns]
        sets = (1 + settings.copy) * (1 + (settings.autoreset_mode is AutoresetMode.SAME_STEP))
        sizes = (
            c.size * storage_dtype(c, settings.precision).itemsize for c in state + outputs * sets
        )
        return sum(sizes) + 10 * sets

    def _allocate_outputs(self, previous: LoadedKernel | None) -> None:
        self.outputs = self.new_outputs(self.device.zeros)
        if previous:
            # With copy=False, the caller holds these.
            renamed = {name: self.source.names.get(c) for c, name in previous.source.names.items()}
            for name, array in previous.outputs.items():
                prefix, _, column = name.rpartition("_")
                new_name = renamed.get(column, column)
                if new_name and (not prefix or previous.batch.final):
                    self.outputs[f"{prefix}_{new_name}".lstrip("_")] = array
        self.batch: Batch = self.batch_of(self.outputs)

    def _listed(self, seeds: Seeds, mask: Mask | None) -> np.ndarray[Any, Any]:
        count = self.settings.num_envs
        if isinstance(seeds, list):
            listed = np.array([Code.NO_SEED if seed is None else seed for seed in seeds], np.int64)
        else:
            listed = np.full(count, Code.NO_SEED) if seeds is None else seeds + np.arange(count)
        return listed if mask is None else np.where(mask, listed, np.int64(Code.SKIPPED))


def capacity_faults(program: Program) -> list[FaultSite]:
    """Where a container may outgrow its capacity."""
    return [site for site in program.faults if site.kind is OutOfCapacity]
