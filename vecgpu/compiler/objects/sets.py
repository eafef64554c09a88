"""Sets, as lists without repeats. Python's order is unknown, so see unordered.py."""

from __future__ import annotations

import operator
from functools import partial

from vecgpu.compiler.objects import hashing, iteration, lists, polyfills, subscripts
from vecgpu.compiler.objects.operators import Operands, Operator, on_container, unsupported
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Set, Value
from vecgpu.compiler.values.signatures import assembled, signature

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


def of(trace: Trace, iterable: Value) -> Value:
    """`set(iterable)`."""

    def run(case: Value) -> Value:
        if isinstance(case, Set):
            return lists.like(trace, case, lists.copied(trace, case))
        empty = assembled(signature(set()), ((),), trace.flow)
        return iteration.gathered(trace, members(trace, case), empty, partial(add, trace))

    return trace.dispatch(run, iterable)


def add(trace: Trace, cell: Set, item: Value) -> None:
    trace.will_write(cell)
    hashing.admit(trace, item)
    is_there = subscripts.contains(trace, cell, item)
    trace.branch(is_there, lambda: None, partial(lists.push, trace, cell, item))


def members(trace: Trace, iterable: Value) -> Value:
    """A set as a list, for a use in which order does not matter. Anything else as it is."""

    def run(case: Value) -> Value:
        if isinstance(case, frozenset):
            return tuple(sorted(case, key=repr))
        return lists.new(trace, lists.copied(trace, case)) if isinstance(case, Set) else case

    return trace.dispatch(run, iterable)


def combine(trace: Trace, polyfill: Value, a: Value, b: Value) -> Value:
    return trace.call(polyfill, [a, members(trace, a), b, members(trace, b)], {})


@on_container.on(Set)
def _operate(trace: Trace, cell: Set, op: Operator, operands: Operands) -> Value:
    match operands:
        case (Set() as a, Set() | frozenset() as b) if op[0] in _OPERATIONS:
            return combine(trace, _OPERATIONS[op[0]], a, b)
    raise unsupported(op, operands)
