"""Containers whose length has no proved bound: how much room they get, and moving to more."""

from __future__ import annotations

from dataclasses import replace

from vecgpu.compiler import Program, Request, compile_env
from vecgpu.compiler.diagnostics import FaultSite, OutOfCapacity, Unsupported
from vecgpu.compiler.env import layout
from vecgpu.compiler.env.state import StateTypes
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.errors import CompileError
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel

# A thread has little memory for its temporaries.
_CAPACITY_ON_GPU = 128


def risks(program: Program) -> list[FaultSite]:
    """Where a container may run out of room."""
    return [site for site in program.faults if site.kind is OutOfCapacity]


def enlarged(program: Program, error: OutOfCapacity) -> StateTypes:
    return program.types.with_more_capacity(error.attribute)


def for_gpu(program: Program, request: Request) -> Program:
    """A GPU runs ahead of the host, so no step can be taken back and the room is final."""
    if not (sites := risks(program)):
        return program
    types = replace(program.types, capacity=_CAPACITY_ON_GPU)
    for name, inferred in program.types.stored.inferred_types.items():
        while any(
            rows.is_unbounded and rows.capacity < _CAPACITY_ON_GPU for rows in inferred.all_rows()
        ):
            types = types.with_more_capacity(str(name))
            inferred = types.stored.inferred(str(name))
    change = f"a container that grows past {_CAPACITY_ON_GPU} items is a `MemoryError` on a GPU"
    if not request.has_opted_in:
        unsupported = Unsupported(f"In a kernel, {change}", OPT_IN, sites[0].stack)
        raise CompileError(unsupported.explain(type(request.subject.env.unwrapped).__name__))
    program = compile_env(replace(request, types=types))
    program.notes.append(change)
    return program


def carried_over(old: LoadedKernel, new: LoadedKernel, name: str) -> bool:
    """Copy an attribute's columns to a machine that only has more room for it."""
    slots = old.program.slots[name], new.program.slots[name]
    if _without_capacity(slots[0]) != _without_capacity(slots[1]):
        return False
    pairs = list(zip(*map(layout.columns, slots), strict=True))
    if any(source.size > target.size for source, target in pairs):
        return False
    with new.device.active():
        for source, target in pairs:
            part = new.store.view(target)[(slice(None), *map(slice, source.shape))]
            part[...] = old.store.view(source)
    return True


def _without_capacity(slot: layout.Slot) -> object:
    parts = [list(map(_without_capacity, case.parts)) for case in slot.cases]
    cases = [
        (x.signature, x.column, x.offset, x.origin, x.row_buffer and x.row_buffer.schema)
        for x in slot.cases
    ]
    return slot.tag, cases, parts
