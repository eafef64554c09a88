"""Containers whose length has no proved bound: making more room, and going on.

A call that runs out of room stops half way. So the state is saved now and then, and the actions
since are noted. From those the call is taken back, and then made again by a roomier kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vecgpu.arrays import is_tensor, to_numpy
from vecgpu.batch import Batch, nest
from vecgpu.compiler import layout
from vecgpu.compiler.diagnostics import FaultSite, Refusal
from vecgpu.compiler.driver import compile_env
from vecgpu.compiler.ir import Memory
from vecgpu.compiler.outside import CONSENT
from vecgpu.compiler.packed import NoRoom, no_room_for
from vecgpu.compiler.program import Program, Request
from vecgpu.compiler.state import StateTypes
from vecgpu.errors import CompileError
from vecgpu.kernel.machine import Machine

_STEPS_BETWEEN_SAVES = 64
# A thread has little memory for its temporaries.
_ROOM_ON_GPU = 128


def risks(program: Program) -> list[FaultSite]:
    """Where a container may run out of room."""
    return [site for site in program.faults if site.kind is NoRoom]


def roomier(program: Program, error: NoRoom) -> StateTypes:
    name = next((name for name in program.slots if no_room_for(name) in str(error)), "")
    return program.types.with_more_room(name)


def for_gpu(program: Program, request: Request) -> Program:
    """A GPU runs ahead of the host, so no step can be taken back and the room is final."""
    if not (sites := risks(program)):
        return program
    types = replace(program.types, room=_ROOM_ON_GPU)
    for name, form in program.types.stored.forms.items():
        while any(rows.is_unbounded and rows.room < _ROOM_ON_GPU for rows in form.all_rows()):
            types = types.with_more_room(str(name))
            form = types.stored.form(str(name))
    change = f"a container that grows past {_ROOM_ON_GPU} items is a `MemoryError` on a GPU"
    if not request.has_consent:
        refusal = Refusal(f"In a kernel, {change}", CONSENT, sites[0].stack)
        raise CompileError(refusal.explain(type(request.subject.env.unwrapped).__name__))
    program = compile_env(replace(request, types=types))
    program.outside.note(change)
    return program


def carried_over(old: Machine, new: Machine, name: str) -> bool:
    """Copy an attribute's columns to a machine that only has more room for it."""
    slots = old.program.slots[name], new.program.slots[name]
    if _without_room(slots[0]) != _without_room(slots[1]):
        return False
    pairs = list(zip(*map(layout.columns, slots), strict=True))
    if any(source.size > target.size for source, target in pairs):
        return False
    with new.device.active():
        for source, target in pairs:
            part = new.store.view(target)[(slice(None), *map(slice, source.shape))]
            part[...] = old.store.view(source)
    return True


def _without_room(slot: layout.Slot) -> object:
    parts = [list(map(_without_room, case.parts)) for case in slot.cases]
    cases = [(x.signature, x.column, x.offset, x.shelf and x.shelf.schema) for x in slot.cases]
    return slot.tag, cases, parts


class Journal:
    """Stands in for a machine that may run out of room.

    `enlarge` installs a machine with the same state and these types, and returns what to call.
    """

    def __init__(
        self, machine: Machine, enlarge: Callable[[StateTypes], Machine | Journal]
    ) -> None:
        self._machine = machine
        self._enlarge = enlarge
        self._saved: dict[Memory, np.ndarray[Any, Any]] = {}
        self._saved_at: object = None
        # The actions of each step since, and what its clocks said.
        self._steps: list[tuple[np.ndarray[Any, Any], dict[Memory, Any]]] = []

    def reset(self, *args: Any) -> Batch:
        self._save()
        self._saved_at = None
        try:
            return self._machine.reset(*args)
        except NoRoom as error:
            return self._taken_back(error).reset(*args)

    def step(self, actions: Any) -> Batch:
        machine = self._machine
        actions = to_numpy(actions) if is_tensor(actions) else actions
        # The step may overwrite an array of actions, if it is one of the results.
        if is_array := type(actions) is np.ndarray:
            actions = actions.copy()
        else:
            reader = machine.actions
            actions = nest(reader.space, (leaf.copy() for leaf in reader.shaped(actions)))
        is_due = len(self._steps) >= _STEPS_BETWEEN_SAVES or machine.store.is_lent
        if is_due or self._saved_at != self._outside_changes():
            self._save()
        saved_at, self._saved_at = self._saved_at, None
        try:
            batch = machine.step(actions)
        except NoRoom as error:
            return self._taken_back(error).step(actions)
        if is_array:
            clocks = machine.program.outside.clocks.values()
            self._steps.append((actions, {table: machine.tables[table].copy() for table in clocks}))
            self._saved_at = saved_at
        return batch

    def _outside_changes(self) -> object:
        return self._machine.store.writes, self._machine.time_limit

    def _save(self) -> None:
        arrays = self._machine.store.arrays
        self._saved = self._saved or {column: np.empty_like(x) for column, x in arrays.items()}
        for column, array in arrays.items():
            self._saved[column][...] = array
        self._saved_at, self._steps = self._outside_changes(), []

    def _taken_back(self, error: NoRoom) -> Machine | Journal:
        machine = self._machine
        for column, array in self._saved.items():
            machine.store.arrays[column][...] = array
        machine.is_faulted = False
        for actions, times in self._steps:
            for table, time in times.items():
                machine.tables[table][...] = time
            machine.step(actions)
        return self._enlarge(roomier(machine.program, error))
