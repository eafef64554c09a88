"""Library functions that are written as plain Python, in terms of others, and get inlined."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value
from vecgpu.compiler.values.registry import Function, implements


def follow(polyfill: Any, trace: Trace, *args: Value) -> Value:
    """Inline a recipe: a Python function of the library's own."""
    return calls.call(trace, polyfill, list(args), {})


def defines(*originals: Any) -> Callable[[Function], Function]:
    """Register a recipe, which takes the originals' arguments and no trace."""

    def register(polyfill: Function) -> Function:
        def inline(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
            return calls.call(trace, polyfill, list(args), kwargs)

        vars(inline)["__signature__"] = inspect.signature(polyfill).replace(
            parameters=[_TRACE, *inspect.signature(polyfill).parameters.values()]
        )
        implements(*originals)(inline)
        return polyfill

    return register


_TRACE = inspect.Parameter("trace", inspect.Parameter.POSITIONAL_ONLY)


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"Kernels have no {what}")


@implements(refuse)
def _refuse(trace: Trace, what: str) -> None:
    raise Unsupported(f"Kernels have no {what}")


def inexact() -> None:
    """Says that the result can differ from NumPy's in the last bits."""


@implements(inexact)
def _inexact(trace: Trace) -> None:
    trace.captures.inexact = True
