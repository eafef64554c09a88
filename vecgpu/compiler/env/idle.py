"""Whether a method such as `close` does nothing, so that no copy needs an instance for it."""

from __future__ import annotations

from vecgpu.compiler import ir
from vecgpu.compiler.env.program import Program
from vecgpu.compiler.objects import attributes
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.compiler.tracing.joins import join
from vecgpu.compiler.tracing.trace import Trace


def is_idle(program: Program, method: str) -> bool:
    """Code that compiles without opt-in reaches nothing but the env's own attributes."""
    captures = Captures(program.subject, (), has_opted_in=False)
    trace = Trace(captures, {}, calls, join)
    try:
        calls.call(trace, attributes.get_attribute(trace, captures.outermost, method), [], {})
    except Exception:  # `Unsupported`, or any of the compiler's other ways to give up
        return False
    has_effects = any(isinstance(x, ir.Draw | ir.Fault) for x in ir.walk(trace.block))
    return not (has_effects or captures.differing or captures.constants.keys() & program.slots)
