"""The CPU back end: a shared library, called with the GIL released."""

from __future__ import annotations

import ctypes
import itertools
import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecgpu.batch import AnyArray, Batch
from vecgpu.compiler.ir import SMALL_ARRAY, Memory
from vecgpu.compiler.program import Program
from vecgpu.engine import Settings, check_none_ended
from vecgpu.kernel.build import load_library
from vecgpu.kernel.machine import Arguments, Machine
from vecgpu.kernel.source import ELAPSED, GENERATORS
from vecgpu.kernel.store import Device
from vecgpu.limits import check_host_memory, usable_cores

_CACHE_LINE = 64
_PAGE = 4096
_REFUSED = -1
# A guess, for the first call. Later ones are timed.
_NANOSECONDS_PER_COPY = 10


class Cpu(Device):
    def __init__(self) -> None:
        self._starts = itertools.count(step=5 * _CACHE_LINE)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> AnyArray:
        # Columns that start at one offset within a page would evict each other from the cache.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        period = _PAGE if size >= _PAGE else _CACHE_LINE
        raw = np.zeros(size + period, np.uint8)
        skip = (next(self._starts) - raw.ctypes.data) % period
        return raw[skip : skip + size].view(dtype).reshape(shape)

    def upload(self, array: np.ndarray[Any, Any]) -> AnyArray:
        return array

    def download(self, array: AnyArray) -> np.ndarray[Any, Any]:
        return np.array(array, order="C")

    def keeps_copies_together(self, column: Memory) -> bool:
        return column.size > SMALL_ARRAY or column == GENERATORS

    def check_memory(self, num_envs: int, bytes_per_copy: int) -> None:
        check_host_memory(num_envs, bytes_per_copy)


class CpuMachine(Machine):
    def __init__(
        self, program: Program, settings: Settings, previous: Machine | None = None
    ) -> None:
        super().__init__(program, settings, Cpu(), previous)
        count, names = settings.num_envs, self.source.names
        self._staged = [self.device.zeros((count, *c.shape), c.dtype) for c in program.actions]

        # All arguments are 8 bytes wide, so an int64 array is the C struct.
        self._struct = np.zeros(len(self.source.arguments), np.int64)
        self._address = ctypes.c_void_p(self._struct.ctypes.data)
        self._set(self.standing_arguments())
        self._set({names[c]: array for c, array in zip(program.actions, self._staged, strict=True)})
        self._set(
            {
                "max_threads": settings.num_workers or usable_cores(),
                "step_ns": 0,
                "reset_ns": _NANOSECONDS_PER_COPY * count,
            }
        )
        self.set_time_limit(self.time_limit)

    def _load_code(self) -> None:
        library = load_library(self.source.text)
        self._step, self._step_unchecked = library.vg_step, library.vg_step_unchecked
        self._reset = library.vg_reset
        for function in (self._step, self._step_unchecked, self._reset):
            function.restype = ctypes.c_int64

    def set_time_limit(self, limit: int) -> None:
        super().set_time_limit(limit)
        self._set({"time_limit": self.time_limit})

    def step(self, actions: Any) -> Batch:
        if self.actions.is_usual(actions):
            self._staged[0][...] = actions
        else:
            self._stage(self.actions.shaped(actions))
        status = self._step(self._address)
        if status == _REFUSED:
            # The kernel only says that something looks wrong. It may be an ignored action.
            if self.settings.autoreset_mode is AutoresetMode.DISABLED:
                check_none_ended(self.ended())
            self.actions.checked(self._staged, self.ended)
            status = self._step_unchecked(self._address)
        if status:
            raise self._fault(status)
        return self.batch

    def _stage(self, arrays: list[AnyArray]) -> None:
        pairs = zip(arrays, self._staged, strict=True)
        if not all(to.dtype.kind == "f" or np.can_cast(x.dtype, to.dtype) for x, to in pairs):
            arrays = self.actions.checked(arrays, self.ended)
        for array, staged in zip(arrays, self._staged, strict=True):
            staged[...] = array

    def _launch_reset(self, arguments: Arguments) -> Batch:
        self._set(arguments)
        if status := self._reset(self._address):
            raise self._fault(status)
        return self.batch

    def _fault(self, status: int) -> BaseException:
        index, code = divmod(status, 1 << 24)
        return self.fault(code, index, int(self.store.view(ELAPSED)[index]))

    def _set(self, arguments: Arguments) -> None:
        for name, value in arguments.items():
            word = value.ctypes.data if isinstance(value, np.ndarray) else value
            self._struct[self.source.arguments.index(name)] = word
