"""State that only Python has for now, which is `InPython`. Using it is an exit."""

from __future__ import annotations

from functools import partial

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Union, Value
from vecgpu.introspect.plain import InPython


def in_kernel(trace: Trace, name: str, value: Value) -> Value:
    """An attribute's value, on the paths on which the kernel has it."""
    if name not in trace.captures.in_python:
        return value
    known, value = trace.captures.in_python[name], trace.narrowed(value)
    why = Unsupported(known.reason, known.fix)
    if isinstance(value, InPython):
        raise why
    for guard, case in value.cases if isinstance(value, Union) else ():
        if isinstance(case, InPython):
            trace.leave_if(guard, partial(trace.exit, why))
    return trace.narrowed(value)
