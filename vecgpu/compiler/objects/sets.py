"""Sets, as lists without repeats. Python's order is unknown, so see unordered.py."""

from __future__ import annotations

import operator
from functools import partial

from vecgpu.compiler.numeric import scalar_polyfills
from vecgpu.compiler.objects import hashing, iteration, lists, subscripts
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Set, Value
from vecgpu.compiler.values.signatures import assembled, signature

OPERATIONS = {
    operator.or_: scalar_polyfills.union,
    operator.and_: scalar_polyfills.intersection,
    operator.sub: scalar_polyfills.difference,
    operator.xor: scalar_polyfills.symmetric_difference,
    operator.eq: scalar_polyfills.same_members,
    operator.ne: scalar_polyfills.other_members,
    operator.le: scalar_polyfills.is_subset,
    operator.ge: scalar_polyfills.is_superset,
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
