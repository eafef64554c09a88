"""Decorators that put the library's functions in the registry."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.objects.operators import truth
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Value
from vecgpu.compiler.values.registry import Function

Implementation = Callable[..., Value]
Polyfill = Callable[..., object]
Decorator = Callable[[Implementation], Implementation]


def converting(function: Implementation) -> Implementation:
    """Convert the arguments whose parameters have one of the annotations in `arguments.py`.

    The function then runs once for each combination of types that those arguments can have.
    """
    if isinstance(function, functools.partial) or hasattr(function, "__wrapped__"):
        return function
    signature, starred = inspect.signature(function), inspect.getfullargspec(function).varargs
    hints = inspect.get_annotations(function, eval_str=True)
    converters = {k: x.__metadata__[0] for k, x in hints.items() if hasattr(x, "__metadata__")}

    @functools.wraps(function)
    def converted(*args: object, **kwargs: object) -> Value:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        trace: Trace = given["trace"]
        groups = {name: given[name] if name == starred else [given[name]] for name in converters}

        def run(*cases: Value) -> Value:
            rest = iter(cases)
            for name, group in groups.items():
                given[name] = (
                    (*itertools.islice(rest, len(group)),) if name == starred else next(rest)
                )
            return function(*bound.args, **bound.kwargs)

        values = [converters[k](trace, x, f"`{k}`") for k, group in groups.items() for x in group]
        return trace.dispatch(run, *values)

    return converted if converters else function


def implements(*originals: object) -> Decorator:
    return lambda function: registry.implements(*originals)(converting(function))


def method(name: str, *kinds: type, is_property: bool = False) -> Decorator:
    register = registry.method(name, *kinds, is_property=is_property)
    return lambda function: register(converting(function))


def inline(polyfill: Polyfill, trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    return trace.call(polyfill, list(args), kwargs)


def inlining(polyfill: Polyfill, like: Polyfill | None = None) -> Implementation:
    """It takes the parameters of `like`, or else its own."""
    entry, own = functools.partial(inline, polyfill), inspect.signature(like or polyfill)
    trace = inspect.Parameter("trace", inspect.Parameter.POSITIONAL_ONLY)
    vars(entry)["__signature__"] = own.replace(parameters=[trace, *own.parameters.values()])
    return entry


def _registering(register: Callable[[Implementation], object]) -> Callable[[Function], Function]:
    def decorate(polyfill: Function) -> Function:
        register(inlining(polyfill))
        return polyfill

    return decorate


def defines(*originals: object) -> Callable[[Function], Function]:
    """Register a polyfill, which takes the originals' arguments."""
    return _registering(implements(*originals))


def defines_method(name: str, *kinds: type) -> Callable[[Function], Function]:
    return _registering(method(name, *kinds))


def widens(*names: str) -> Callable[[Function], Function]:
    """Register a polyfill for the arguments that the entries of these names do not take."""
    return _registering(lambda x: registry.WIDER.update({n: registry.Entry(n, x) for n in names}))


def replaces(holder: Any, *names: str) -> Callable[[Function], Function]:
    """Register a polyfill for draws from a shared generator. It first takes the copy's own."""

    def register(substitute: Function) -> Function:
        for name in names:
            draw = registry.GlobalDraw(f"{holder.__name__}.{name}", holder.__name__, substitute)
            registry.GLOBAL_DRAWS[id(getattr(holder, name))] = draw
        return substitute

    return register


def intrinsic(function: Function) -> Callable[..., Any]:
    """For a function that only polyfills call. They leave out the trace."""
    return registry.implements(function)(function)


@intrinsic
def inexact(trace: Trace) -> None:
    """Says that the result can differ from NumPy's in the last bits."""
    trace.captures.inexact = True


@intrinsic
def leave_to_python_if(trace: Trace, condition: Value, reason: str) -> None:
    """For the rare inputs that a polyfill does not cover."""
    trace.fault_if(truth(trace, condition), ValueError, f"in a kernel, this stops where {reason}")


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"Kernels have no {what}")


@implements(refuse)
def _refuse(trace: Trace, what: str) -> None:
    raise Unsupported(f"Kernels have no {what}")
