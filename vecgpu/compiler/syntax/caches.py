"""Calls through `functools.lru_cache` and `cache`.

A kernel has no cache, and calls the function each time. That gives Python's answer only if the
answer depends on nothing but the arguments, and nobody writes to it.
"""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

import numpy as np
from gymnasium import Space

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.objects import objects
from vecgpu.compiler.tracing.captures import Captures
from vecgpu.compiler.tracing.trace import Trace, temporarily
from vecgpu.compiler.values.kinds import (
    Array,
    Cell,
    Keywords,
    OwnedObject,
    Owner,
    Packed,
    Unusable,
    Value,
    describe,
    is_number,
    kind_of,
)
from vecgpu.compiler.values.signatures import cases_of, cells_in, children, nested_cases
from vecgpu.introspect.objects import defaults_of
from vecgpu.introspect.plain import is_plain

Path = tuple[int, ...]

CACHED = type(functools.cache(len))
_FIX = "Remove the cache, which a kernel does not need"


def call_cached(trace: Trace, cached: Any, args: list[Value], kwargs: Keywords) -> Value:
    function = trace.captures.adopt(cached.__wrapped__, trace.captures.owner_of(cached))
    if cached.cache_parameters()["maxsize"] == 0:
        return trace.call(function, args, kwargs)
    name = getattr(cached, "__name__", "function")
    given = (*args, *kwargs.values())
    for key in nested_cases(given, trace.flow):
        is_self = isinstance(key, OwnedObject) and not objects.defines(key, "__eq__")
        if not (is_self or is_number(key) or is_plain(key) or isinstance(key, tuple)):
            raise Unsupported(f"The cached `{name}` is given {describe(key)}", _FIX)
    defaults = defaults_of(function) if isinstance(function, FunctionType) else ()
    reads = [] if is_plain(defaults) else ["a mutable default"]
    with temporarily(trace.captures, cached_reads=reads):
        result = _without_state(trace, name, functools.partial(trace.call, function, args, kwargs))
    # An env's spaces never change, and PettingZoo advises caching them.
    if reads and not all(issubclass(kind_of(x), Space) for _, x in cases_of(result, trace.flow)):
        change = f"the cached `{name}` follows a change to {reads[0]}, without `cache_clear()`"
        trace.captures.require_opt_in(change)
    _check_types(trace, cached, name, given, result)
    if cells := list(cells_in(result, trace.flow)):
        shared = Cell(owner=Owner(f"what the cached `{name}` has returned"))
        trace.captures.cached_objects.setdefault(name, tuple(trace.stack))
        for cell in cells:
            cell.may_alias.add(shared)
    return result


def check_none_mutable(captures: Captures) -> None:
    """For an env of which Python runs a part. A kernel would miss a write there."""
    for name, stack in captures.cached_objects.items():
        reason = f"The cached `{name}` returns an object that code in Python may write to"
        raise Unsupported(reason, "Return a tuple", stack)


def _without_state(trace: Trace, name: str, call: Any) -> Value:
    captures, start, body = trace.captures, len(trace.block), trace.block
    stale = Unusable(
        f"The cached `{name}` reads state, and so in Python gives an earlier call's answer"
    )

    def attributes() -> dict[Any, Value]:
        slots = trace.flow.slots.items()
        return {key: x for key, x in slots if type(key) is tuple and key[0] is captures.attributes}

    state, hidden = attributes(), dict.fromkeys(attributes(), stale)
    trace.flow.slots.update(hidden)
    with temporarily(captures, parameters=dict.fromkeys(captures.parameters, stale)):
        result: Value = call()
    for case in nested_cases(result, trace.flow):
        if isinstance(case, Unusable):
            raise case.error()
    changing = {*captures.clocks.values(), *captures.live.memories}
    has_effects = any(
        isinstance(x, ir.Draw)
        or (isinstance(x, ir.Store) and x.memory.role != "local")
        or (isinstance(x, ir.Load) and x.memory in changing)
        for x in ir.walk(body[start:])
    )
    now = attributes()
    if has_effects or now.keys() != hidden.keys() or any(x is not stale for x in now.values()):
        reason = f"The cached `{name}` draws, sets an attribute or reads data that may change"
        raise Unsupported(f"{reason}, which Python does only once for the same arguments", _FIX)
    trace.flow.slots.update(state)
    return result


def _number_types(trace: Trace, value: Value, path: Path = ()) -> set[tuple[Path, type]]:
    """Each type that a number within a value can have, and where."""
    found: set[tuple[Path, type]] = set()
    for _, case in cases_of(value, trace.flow):
        if is_number(case):
            found.add((path, kind_of(case)))
        elif isinstance(case, Array):
            found.add((path, case.dtype.type))
        elif isinstance(case, Packed):
            keys = (key for schema in case.row_buffer.schema.nested() for key, _ in schema.cases)
            found |= {((*path, -1), key.detail) for key in keys if key.family == "number"}
        for at, part in enumerate(children(case, trace.flow)):
            found |= _number_types(trace, part, (*path, at))
    return found


def _check_types(trace: Trace, cached: Any, name: str, given: Value, result: Value) -> None:
    """Equal numbers of different types may find one answer: that of whichever came first."""
    seen = trace.captures.cached_types.setdefault(cached, (set(), set()))
    for types, value in zip(seen, (given, result), strict=True):
        types |= _number_types(trace, value)
    is_typed = cached.cache_parameters()["typed"]
    keys = {(path, kind) for path, kind in seen[0] if len(path) > is_typed}
    as_int = {(path, int if kind is np.int64 else kind) for path, kind in keys}
    if _has_two_types(as_int) or (_has_two_types(keys) and _has_two_types(seen[1])):
        reason = f"The cached `{name}` may be given equal numbers of different types"
        raise Unsupported(reason, "Convert them to one type")


def _has_two_types(types: set[tuple[Path, type]]) -> bool:
    return len(dict(types)) < len(types)
