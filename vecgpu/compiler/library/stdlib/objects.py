"""`functools.partial`, `dataclasses`, and Gymnasium's checker."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any

from gymnasium.wrappers import PassiveEnvChecker

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.library.arguments import Case
from vecgpu.compiler.library.entries import converting, defines, implements
from vecgpu.compiler.objects import objects
from vecgpu.compiler.objects.attributes import get_attribute
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Packed, Value, kind_of
from vecgpu.compiler.values.signatures import cases_of, children


@defines(functools.partial)
def partial(function: Any, /, *first: Any, **keywords: Any) -> Any:
    return lambda *args, **kwargs: function(*first, *args, **{**keywords, **kwargs})


@implements(dataclasses.replace)
def _replace(trace: Trace, obj: Case, /, **changes: Value) -> Value:
    names = [item.name for item in trace.python(dataclasses.fields, kind_of(obj)) if item.init]
    old = {name: get_attribute(trace, obj, name) for name in names}
    return objects.construct(trace, kind_of(obj), [], old | changes)


@converting
def _converted(kind: type, trace: Trace, obj: Case) -> Value:
    if dataclasses.is_dataclass(cls := kind_of(obj)):
        names = [item.name for item in dataclasses.fields(cls)]
        parts = {x: _converted(kind, trace, get_attribute(trace, obj, x)) for x in names}
        return trace.new_dict(dict(parts.items())) if kind is dict else tuple(parts.values())
    if _may_hold_objects(trace, obj):
        raise Unsupported("Kernels convert only dataclasses that are not within containers")
    return trace.call(copy.deepcopy, [obj], {})


def _may_hold_objects(trace: Trace, value: Value) -> bool:
    parts = [x for part in children(value, trace.flow) for _, x in cases_of(part, trace.flow)]
    return any(
        objects.is_object(x) or isinstance(x, Packed) or _may_hold_objects(trace, x) for x in parts
    )


implements(dataclasses.asdict)(functools.partial(_converted, dict))
implements(dataclasses.astuple)(functools.partial(_converted, tuple))


def _unchecked(name: str, trace: Trace, checker: Value, /, *args: Value, **kwargs: Value) -> Value:
    """The checker only warns, and kernels drop warnings."""
    inner = get_attribute(trace, checker, "env")
    return trace.call(get_attribute(trace, inner, name), list(args), kwargs)


implements(PassiveEnvChecker.reset)(functools.partial(_unchecked, "reset"))
implements(PassiveEnvChecker.step)(functools.partial(_unchecked, "step"))
