"""Stops out-of-date CUDA graphs. A replay runs no Python, so it misses Python's changes."""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from types import CellType, FunctionType, ModuleType

import gymnasium
import numpy as np

from vecgpu.compiler import Program
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.core.devices import CannotCapture
from vecgpu.device.gpu import Gpu
from vecgpu.introspect.code import is_library
from vecgpu.introspect.guards import Guard, GuardList

# What their modules and classes hold is no user's config.
_FRAMEWORKS = ("gymnasium", "pettingzoo", "vecgpu")
_AGAIN = "Take one step outside a graph, and capture again."


class Graphs:
    """The captured launches of a loaded kernel and of those that replace it.

    Each carries a number, and does nothing but say so once that number has been retired.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        with gpu.active():
            # Whether a replay has stepped the env, and whether one was out of date.
            pinned, self._record = gpu.pinned_words(2)
            self._retired = gpu.zeros((1,), np.int64)
        self.arguments = {"retired_graph": self._retired, "graph_record": pinned.ptr}
        self.memory = self._retired, pinned
        self.exist = False
        self._number = 1
        # Whether there are graphs of this number, and what they rely on.
        self.are_live = False
        self._guards = GuardList([])

    @property
    def has_refused(self) -> bool:
        return bool(self._record[1])

    def admit(self, program: Program) -> int:
        """The number for a launch that is being captured."""
        has_opted_in = program.has_opted_in
        if not has_opted_in and (value := _changeable_value(program)):
            raise CannotCapture(
                f"the env reads {value}, and a replay would not see it change. {OPT_IN}, or copy "
                "the value to an attribute in `__init__` and change it with `set_attr`."
            )
        self.exist = self.are_live = True
        self._guards = GuardList([] if has_opted_in else program.step_guards)
        return self._number

    def retire(self) -> None:
        if not self.are_live:
            return
        with self._gpu.active():
            self._retired.fill(self._number)
        self._gpu.synchronize()  # the next replay may be on any stream
        self._number += 1
        self.are_live, self._guards = False, GuardList([])

    def check(self) -> None:
        """Raise if a replay has been out of date. The GPU must be idle."""
        if not self.exist or sys.is_finalizing():
            return
        has_replayed, has_refused = self._record.tolist()
        self._record[:] = 0
        if changed := self._guards.changed():
            self.retire()
            if has_replayed:
                raise RuntimeError(
                    f"There was a change to {changed[0].description}, which any replay of the "
                    f"env's CUDA graph since then has ignored. {_AGAIN}"
                )
        if has_refused:
            raise RuntimeError(
                "A CUDA graph was replayed after the env had changed in a way that it cannot "
                f"follow, so those replays did not step the env. {_AGAIN}"
            )


def _changeable_value(program: Program) -> str | None:
    """Data of the caller's that the kernel reads, as opposed to code and frameworks' constants."""
    if program.clocks:
        return "a clock"
    guards = [*program.step_guards, *program.reset_guards]
    constants = list(filter(_is_constant, guards))
    # Only guards on data have a cost.
    data = [x for x in guards if x.cost and not (callable(x.value) or _is_constant(x))]
    is_callers = program.subject.is_shared
    while constants:  # and their contents
        held = {id(x.value) for x in constants if not (_is_closure(x) and is_callers(x.value))}
        constants = [guard for guard in data if id(guard.holder) in held]
        data = [guard for guard in data if id(guard.holder) not in held]
    if not data:
        return None
    where = "".join(f" ({frame.file}:{frame.line})" for frame in data[0].stack[-1:])
    return data[0].description + where


def _is_closure(guard: Guard) -> bool:
    return isinstance(guard.holder, CellType)


def _is_constant(guard: Guard) -> bool:
    holder = guard.holder
    if _is_closure(guard) and guard.stack:  # Gymnasium's wrappers keep their numbers in those
        return Path(guard.stack[-1].file).is_relative_to(Path(gymnasium.__file__).parent)
    is_space = guard.key in ("observation_space", "action_space")
    if is_space or isinstance(holder, FunctionType | enum.Enum | enum.EnumMeta):
        return True
    names = vars(holder) if isinstance(holder, type | ModuleType) else holder
    key = "__module__" if isinstance(holder, type) else "__name__"
    module = names.get(key) if isinstance(holder, type | ModuleType | dict) else None
    return isinstance(module, str) and (
        module.partition(".")[0] in _FRAMEWORKS or is_library(module)
    )
