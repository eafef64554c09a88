"""Whether a method such as `close` does nothing, so that no copy needs an instance for it."""

from __future__ import annotations

from vecgpu.compiler import ir
from vecgpu.compiler.env.program import Program
from vecgpu.compiler.objects import attributes
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing.captures import Outside
from vecgpu.compiler.tracing.trace import Trace


def is_idle(program: Program, method: str) -> bool:
    """Code that compiles without consent reaches nothing but the env's own attributes."""
    outside = Outside(program.outside.subject, (), has_consent=False, is_running=True)
    trace = Trace(outside, {})
    try:
        calls.call(trace, attributes.get_attribute(trace, outside.outermost, method), [], {})
    except Exception:  # a refusal, or any of the compiler's other ways to give up
        return False
    has_effects = any(isinstance(x, ir.Draw | ir.Fault) for x in ir.walk(trace.block))
    return not (has_effects or outside.differing or outside.constants.keys() & program.slots)
