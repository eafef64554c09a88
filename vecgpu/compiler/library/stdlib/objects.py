"""`functools.partial`, `dataclasses`, and Gymnasium's checker."""

from __future__ import annotations

import copy
import dataclasses
import functools

from gymnasium.wrappers import PassiveEnvChecker

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.objects import attributes, objects
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Packed, Value, kind_of
from vecgpu.compiler.values.registry import Entry, implements
from vecgpu.compiler.values.signatures import cases_of, children


@implements(functools.partial)
def _partial(trace: Trace, function: Value, /, *first: Value, **keywords: Value) -> Value:
    return Entry("functools.partial", functools.partial(_call_bound, function, first, keywords))


def _call_bound(
    function: Value, first: Value, keywords: Value, trace: Trace, /, *args: Value, **kwargs: Value
) -> Value:
    return calls.call(trace, function, [*first, *args], keywords | kwargs)


@implements(dataclasses.replace)
def _replace(trace: Trace, obj: Value, /, **changes: Value) -> Value:
    def run(case: Value) -> Value:
        names = [item.name for item in trace.python(dataclasses.fields, kind_of(case)) if item.init]
        old = {name: attributes.get_attribute(trace, case, name) for name in names}
        return objects.construct(trace, kind_of(case), [], old | changes)

    return trace.dispatch(run, obj)


def _converted(kind: type, trace: Trace, obj: Value) -> Value:
    def run(case: Value) -> Value:
        if dataclasses.is_dataclass(cls := kind_of(case)):
            names = [item.name for item in dataclasses.fields(cls)]
            parts = {
                x: _converted(kind, trace, attributes.get_attribute(trace, case, x)) for x in names
            }
            return trace.new_dict(dict(parts.items())) if kind is dict else tuple(parts.values())
        if _may_hold_objects(trace, case):
            raise Unsupported("Kernels convert only dataclasses that are not within containers")
        return calls.call(trace, copy.deepcopy, [case], {})

    return trace.dispatch(run, obj)


def _may_hold_objects(trace: Trace, value: Value) -> bool:
    parts = [x for part in children(value, trace.flow) for _, x in cases_of(part, trace.flow)]
    return any(
        objects.is_object(x) or isinstance(x, Packed) or _may_hold_objects(trace, x) for x in parts
    )


implements(dataclasses.asdict)(functools.partial(_converted, dict))
implements(dataclasses.astuple)(functools.partial(_converted, tuple))


# The checker only warns, and kernels drop warnings.
@implements(PassiveEnvChecker.reset)
def _checked_reset(trace: Trace, checker: Value, /, **kwargs: Value) -> Value:
    return _pass_on(trace, checker, "reset", [], kwargs)


@implements(PassiveEnvChecker.step)
def _checked_step(trace: Trace, checker: Value, action: Value) -> Value:
    return _pass_on(trace, checker, "step", [action], {})


def _pass_on(
    trace: Trace, checker: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    inner = attributes.get_attribute(trace, checker, "env")
    return calls.call(trace, attributes.get_attribute(trace, inner, name), args, kwargs)
