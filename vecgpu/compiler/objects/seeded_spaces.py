"""Spaces run Gymnasium's own `sample`. One that a copy owns has its generator in state."""

from __future__ import annotations

import inspect
from typing import Any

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


def method(trace: Trace, space: Any, name: str) -> Method | None:
    """`seed` and `sample`. With the opt-in, a space that nothing seeds has no stream of its own."""
    if name not in ("seed", "sample") or type(space) not in _KINDS or name in vars(space):
        return None
    captures, path = trace.captures, path_to(trace, space)
    if path is not None:
        key = captures.attributes, owned.name_of(path, FIELD)
        if name == "sample" and captures.has_opted_in and key not in trace.flow.slots:
            return None
        captures.seeded_spaces.add(path)
    elif name == "seed" or captures.has_opted_in or not captures.owner_of(space).shared:
        return None
    else:
        space.np_random  # noqa: B018 (it takes its seed from the system now, not at the first draw)
    function = inspect.getattr_static(type(space), name)
    entry = registry.Entry(name, lambda trace, /, *args, **kw: trace.inline(function, [*args], kw))
    return Method(entry, space)
