"""Sets, as lists without repeats. Python's order is unknown, so see unordered.py."""

from __future__ import annotations

import operator
from functools import partial
from typing import NoReturn

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.objects import hashing, iteration, lists, polyfills, sequences, subscripts
from vecgpu.compiler.objects.by_kind import per_case
from vecgpu.compiler.objects.operators import (
    Operands,
    Operator,
    check_hashable,
    on_container,
    unsupported,
)
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Set, Value

UNKNOWN_ORDER = "A kernel does not know the order of a set's items"

_OPERATIONS = {
    operator.or_: polyfills.union,
    operator.and_: polyfills.intersection,
    operator.sub: polyfills.difference,
    operator.xor: polyfills.symmetric_difference,
    operator.eq: polyfills.same_members,
    operator.ne: polyfills.other_members,
    operator.le: polyfills.is_subset,
    operator.ge: polyfills.is_superset,
}


@per_case(1)
def of(trace: Trace, iterable: Value) -> Value:
    """`set(iterable)`."""
    if isinstance(iterable, Set):
        return lists.copied(trace, iterable)
    cell = trace.new(Set(), ())
    return iteration.gathered(trace, members(trace, iterable), cell, partial(add, trace))


def add(trace: Trace, cell: Set, item: Value) -> None:
    trace.will_write(cell)
    hashing.admit(trace, item)
    is_there = subscripts.contains(trace, cell, item)
    trace.branch(is_there, lambda: None, partial(lists.push, trace, cell, item))


@per_case(1)
def members(trace: Trace, iterable: Value) -> Value:
    """A set as a list, for a use in which order does not matter. Anything else as it is."""
    if isinstance(iterable, frozenset):
        # Sorted, so that the kernel's text does not depend on this process's hashes.
        return tuple(sorted(iterable, key=repr))
    if isinstance(iterable, Set):
        return lists.copied(trace, iterable, as_list=True)
    return iterable


def combine(trace: Trace, polyfill: Value, a: Value, b: Value) -> Value:
    return trace.call(polyfill, [a, members(trace, a), b, members(trace, b)], {})


@on_container.on(Set)
def _operate(trace: Trace, cell: Set, op: Operator, operands: Operands) -> Value:
    match operands:
        case (Set() as a, Set() | frozenset() as b) if op[0] in _OPERATIONS:
            return combine(trace, _OPERATIONS[op[0]], a, b)
    raise unsupported(op, operands)


@subscripts.searcher.on(Set, frozenset)
def _has(trace: Trace, container: Value, wanted: Value) -> Value:
    check_hashable(trace, wanted)
    items = container if isinstance(container, Set) else members(trace, container)
    return lists.with_contents(trace, items, partial(sequences.search, trace, wanted, True))


@iteration.as_sequence.on(Set, frozenset)
def _in_order(trace: Trace, container: Value) -> NoReturn:
    raise Unsupported(UNKNOWN_ORDER, "Use `sorted`")
