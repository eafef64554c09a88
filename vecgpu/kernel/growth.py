"""Containers whose length has no proved bound: how much capacity they get."""

from __future__ import annotations

from dataclasses import replace

from vecgpu.compiler import Program, Request, compile_env
from vecgpu.compiler.diagnostics import OutOfCapacity, Unsupported
from vecgpu.compiler.env.state import StateTypes
from vecgpu.compiler.tracing.captures import OPT_IN
from vecgpu.errors import CompileError
from vecgpu.kernel.backend.loaded_kernel import capacity_faults

# A thread has little memory for its temporaries.
_CAPACITY_ON_GPU = 128


def enlarged(program: Program, error: OutOfCapacity) -> StateTypes:
    return program.types.with_more_capacity(error.attribute)


def for_gpu(program: Program, request: Request) -> Program:
    """A GPU runs ahead of the host, so no step can be taken back and the capacity is final."""
    if not (sites := capacity_faults(program)):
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
