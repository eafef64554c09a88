"""Operations whose code depends on the kind of value that they are applied to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Value

Rest = ParamSpec("Rest")
Result = TypeVar("Result")
Kind = TypeVar("Kind")
Handler = Callable[Concatenate[Trace, Kind, Rest], Result]
Function = TypeVar("Function", bound=Callable[..., Value])


def per_case(count: int) -> Callable[[Function], Function]:
    """Run a function once for each type that its first `count` values can have at run time."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def fork(trace: Trace, *args: Value, **kwargs: object) -> Value:
            run = partial(function, trace, **kwargs)
            return trace.dispatch(lambda *cases: run(*cases, *args[count:]), *args[:count])

        return cast(Function, fork)

    return decorate


class ByKind(Generic[Rest, Result]):
    """Decorates the function for values that have no handler. Unions must be taken apart first.

    A new kind of value registers with `@operation.on(Kind)`, which serves its subclasses too.
    """

    def __init__(self, default: Handler[Value, Rest, Result]) -> None:
        self.default = default
        self._handlers: dict[type, Callable[..., Result]] = {}

    def on(
        self, *kinds: type
    ) -> Callable[[Handler[Kind, Rest, Result]], Handler[Kind, Rest, Result]]:
        def register(handler: Handler[Kind, Rest, Result]) -> Handler[Kind, Rest, Result]:
            self._handlers.update(dict.fromkeys(kinds, handler))
            return handler

        return register

    def __call__(
        self, trace: Trace, value: Value, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> Result:
        found = (self._handlers[kind] for kind in type(value).__mro__ if kind in self._handlers)
        return next(found, self.default)(trace, value, *args, **kwargs)


def fold(trace: Trace, function: Callable[..., Any], *known: object) -> Value:
    """Apply a function to constants now. What it raises, the kernel raises."""
    result: Value = trace.python(function, *known)
    return result
