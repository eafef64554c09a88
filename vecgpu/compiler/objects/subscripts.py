"""`container[key]`, for reading, writing and deleting, and `key in container`."""

from __future__ import annotations

import operator

import numpy as np
from gymnasium import spaces

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.objects import attributes, objects, polyfills
from vecgpu.compiler.objects.by_kind import ByKind, fold, per_case
from vecgpu.compiler.objects.operators import identical, truth
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import (
    Iterator,
    Sequence,
    Set,
    Value,
    describe,
    is_number,
    kind_of,
    number,
)
from vecgpu.introspect.plain import MISSING, is_plain

# These are views of their `spaces`.
COMPOSITE_SPACES: tuple[type, ...] = (spaces.Dict, spaces.Tuple)


@per_case(2)
def get_item(trace: Trace, container: Value, key: Value, to_write: bool = False) -> Value:
    """With `to_write`, the item is about to be changed in place, so it is not copied."""
    if type(container) in COMPOSITE_SPACES:
        return get_item(trace, attributes.get_attribute(trace, container, "spaces"), key)
    if objects.defines(container, "__getitem__"):
        return objects.special(trace, container, "__getitem__", key)
    if is_plain(container) and is_plain(key):
        return fold(trace, operator.getitem, container, key)
    return getter(trace, container, key, to_write)


@ByKind
def getter(trace: Trace, container: Value, key: Value, to_write: bool) -> Value:
    if entry := registry.lookup(getattr(type(container), "__getitem__", None)):
        return trace.call(entry, [container, key], {})
    if container is None or is_number(container) or isinstance(container, Set):
        kind = IndexError if issubclass(kind_of(container), np.generic) else TypeError
        trace.throw(kind, f"'{kind_of(container).__name__}' object is not subscriptable")
    raise Unsupported(f"Kernels cannot index {describe(container)}")


@ByKind
def setter(
    trace: Trace, container: Value, key: Value, value: Value, was_read: bool = False
) -> None:
    """`was_read` says that the same item has just been read, and so exists."""
    if objects.defines(container, "__setitem__"):
        objects.special(trace, container, "__setitem__", key, value)
    elif container is None or is_number(container) or isinstance(container, tuple | str | Set):
        trace.throw(TypeError, f"'{kind_of(container).__name__}' does not support item assignment")
    else:
        raise Unsupported(f"Kernels cannot make this assignment to {describe(container)}")


set_item = per_case(2)(setter)


@ByKind
def deleter(trace: Trace, container: Value, key: Value) -> None:
    raise Unsupported(f"Kernels cannot delete from {describe(container)}")


def contains(trace: Trace, container: Value, item: Value) -> Atom:
    def run(case: Value, wanted: Value) -> Value:
        if is_plain(case) and is_plain(wanted):
            return fold(trace, operator.contains, case, wanted)
        if issubclass(kind_of(case), spaces.Space):
            method = attributes.get_attribute(trace, case, "contains")
            return number(truth(trace, trace.call(method, [wanted], {})), bool)
        if objects.defines(case, "__contains__"):
            return number(truth(trace, objects.special(trace, case, "__contains__", wanted)), bool)
        return searcher(trace, case, wanted)

    return atom_of(trace.dispatch(run, container, item))


@ByKind
def searcher(trace: Trace, container: Value, wanted: Value) -> Value:
    if container is None:
        trace.throw(TypeError, "argument of type 'NoneType' is not iterable")
    if isinstance(container, attributes.FieldNames) and type(wanted) is str:
        found = attributes.own_field(trace, container.holder, wanted)
        return number(trace.negate(identical(trace, found, MISSING)), bool)
    if isinstance(container, Sequence | Iterator):
        return trace.call(polyfills.contains, [container, wanted, False], {})
    raise Unsupported(f"Kernels cannot search {describe(container)}")
