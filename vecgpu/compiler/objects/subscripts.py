"""`container[key]`, for reading, writing and deleting, and `key in container`."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric import arrays, indexing
from vecgpu.compiler.objects import (
    attributes,
    dicts,
    iteration,
    lists,
    objects,
    polyfills,
    sequences,
    tables,
)
from vecgpu.compiler.objects.operators import EQ, check_hashable, operate, truth
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Dict,
    Iterator,
    List,
    Sequence,
    Set,
    Span,
    Value,
    describe,
    is_number,
    kind_of,
    number,
)
from vecgpu.introspect.plain import is_plain


def is_text_array(value: Value) -> bool:
    """Whether this is a constant array of strings. It stays the Python object."""
    return type(value) is np.ndarray and value.dtype.kind in "SU"


def get_item(trace: Trace, container: Value, key: Value, to_write: bool = False) -> Value:
    """With `to_write`, the item is about to be changed in place, so it is not copied."""

    def run(case: Value, at: Value) -> Value:
        if isinstance(case, Array | Bounded):
            return indexing.get_item(trace, case, at)
        if isinstance(case, Dict):
            return dicts.get(trace, case, at, to_write)
        if objects.defines(case, "__getitem__") and type(case) not in (spaces.Dict, spaces.Tuple):
            return objects.special(trace, case, "__getitem__", at)
        if (is_plain(case) or is_text_array(case)) and is_plain(at):
            return trace.python(lambda: case[at])
        if is_text_array(case):
            return _text_item(trace, case, at)
        if isinstance(case, range) and not isinstance(at, Span):
            index = number(lists.checked(trace, at, atom_of(len(case))), int)
            return iteration.sequence_of(trace, case).item(index)
        if isinstance(case, tuple | List | str | bytes):
            return sequences.item(trace, case, at, to_write)
        if entry := registry.lookup(getattr(type(case), "__getitem__", None)):
            return trace.call(entry, [case, at], {})
        if type(case) in (spaces.Dict, spaces.Tuple):
            return get_item(trace, attributes.get_attribute(trace, case, "spaces"), at)
        if case is None or is_number(case) or isinstance(case, Set):
            kind = IndexError if issubclass(kind_of(case), np.generic) else TypeError
            trace.throw(kind, f"'{kind_of(case).__name__}' object is not subscriptable")
        raise Unsupported(f"Kernels cannot index {describe(case)}")

    return trace.dispatch(run, container, key)


def _text_item(trace: Trace, array: np.ndarray[Any, Any], key: Value) -> Value:
    keys = key if type(key) is tuple else (key,)
    if len(keys) != array.ndim:
        raise Unsupported("Kernels take only single elements from an array of strings")
    at: Atom = np.int64(0)
    for index, length in zip(keys, array.shape, strict=True):
        at = trace.op(
            "add", trace.op("mul", at, length), lists.checked(trace, index, atom_of(length))
        )
    return tables.choose(trace, at, list(array.flat))


# Changes


def set_item(
    trace: Trace, container: Value, key: Value, value: Value, was_read: bool = False
) -> None:
    """`was_read` says that the same item has just been read, and so exists."""

    def run(case: Value, at: Value) -> None:
        if isinstance(case, Array | Bounded):
            lists.by_length(trace, partial(indexing.set_item, trace, case, at, value), at, value)
        elif isinstance(case, Dict):
            dicts.put(trace, case, at, value, is_present=was_read and type(case) is Dict)
        elif type(case) is List and isinstance(at, slice | Span):
            lists.splice(trace, case, at, iteration.listed(trace, value))
        elif isinstance(case, List):
            lists.put(trace, case, at, value)
        elif objects.defines(case, "__setitem__"):
            objects.special(trace, case, "__setitem__", at, value)
        elif case is None or is_number(case) or isinstance(case, tuple | str | Set):
            trace.throw(TypeError, f"'{kind_of(case).__name__}' does not support item assignment")
        else:
            raise Unsupported(f"Kernels cannot make this assignment to {describe(case)}")

    trace.dispatch(run, container, key)


def delete_item(trace: Trace, container: Value, key: Value) -> None:
    def run(case: Value, at: Value) -> None:
        if type(case) is List and isinstance(at, slice | Span):
            lists.splice(trace, case, at, None)
        elif isinstance(case, List):
            lists.delete(trace, case, at)
        elif kind_of(case) is Counter and isinstance(case, Dict):
            dicts.pop(trace, case, at, lambda: None)
        elif isinstance(case, Dict):
            dicts.pop(trace, case, at, partial(dicts.key_error, trace, at))
        else:
            raise Unsupported(f"Kernels cannot delete from {describe(case)}")

    trace.dispatch(run, container, key)


# Searches


def contains(trace: Trace, container: Value, item: Value) -> Atom:
    def run(case: Value, wanted: Value) -> Value:
        if is_plain(case) and is_plain(wanted):
            return trace.python(lambda: wanted in case)
        if isinstance(case, Dict):
            return dicts.has(trace, case, wanted)
        if isinstance(case, Array | Bounded):
            equal = operate(trace, EQ, case, wanted)
            equal = equal if kind_of(equal) is np.ndarray else arrays.as_array(trace, equal)
            return number(arrays.fold(trace, np.logical_or, equal, np.False_), bool)
        if issubclass(kind_of(case), spaces.Space):
            method = attributes.get_attribute(trace, case, "contains")
            return number(truth(trace, trace.call(method, [wanted], {})), bool)
        if objects.defines(case, "__contains__"):
            return number(truth(trace, objects.special(trace, case, "__contains__", wanted)), bool)
        if case is None:
            trace.throw(TypeError, "argument of type 'NoneType' is not iterable")
        if isinstance(case, Set | frozenset):
            check_hashable(trace, wanted)
            # Sorted, so that the kernel's text does not depend on this process's hashes.
            members = case if isinstance(case, Set) else tuple(sorted(case, key=repr))
            return lists.with_contents(
                trace, members, partial(sequences.search, trace, wanted, True)
            )
        if isinstance(case, range) and case.step == 1 and kind_of(wanted) in (int, np.int64):
            is_outside = trace.outside_range(atom_of(wanted), case.start, case.stop - 1)
            return number(trace.negate(is_outside), bool)
        if isinstance(case, tuple | List | range):
            items = case if isinstance(case, List) else arrays.items_of(trace, case)
            return lists.with_contents(
                trace, items, partial(sequences.search, trace, wanted, False)
            )
        if isinstance(case, Sequence | Iterator):
            return trace.call(polyfills.contains, [case, wanted], {})
        raise Unsupported(f"Kernels cannot search {describe(case)}")

    return atom_of(trace.dispatch(run, container, item))
