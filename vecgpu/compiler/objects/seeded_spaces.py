"""A space that a copy owns and seeds has its generator in state, and runs Gymnasium's own code."""

from __future__ import annotations

import inspect

from gymnasium import spaces

from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Method, Value
from vecgpu.introspect import owned, records

FIELD = "_np_random"
_KINDS: tuple[type, ...] = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def path_to(trace: Trace, space: Value) -> str | None:
    """The first field of an owned object that holds this space, unless copies share it."""
    captures = trace.captures
    if type(space) not in _KINDS or captures.subject.is_shared(space):
        return None
    for owned_object in captures.owned_objects:
        for name, held in records.fields_of(owned.locate(captures.env, owned_object.path)).items():
            if held is space:
                return owned.name_of(owned_object.path, name)
    return None


def method(trace: Trace, space: Value, name: str) -> Method | None:
    """`seed`; and `sample`, once anything seeds the space."""
    path = path_to(trace, space) if name in ("seed", "sample") else None
    if path is None or name in vars(space):
        return None
    key = trace.captures.attributes, owned.name_of(path, FIELD)
    if name == "sample" and key not in trace.flow.slots:
        return None
    trace.captures.seeded_spaces.add(path)
    function = inspect.getattr_static(type(space), name)
    entry = registry.Entry(name, lambda trace, /, *args, **kw: trace.inline(function, [*args], kw))
    return Method(entry, space)
