"""Sets, as lists without repeats. Python's order is unknown, so see unordered.py."""

from __future__ import annotations

import operator
from functools import partial

from vecgpu.compiler import calls, hashing, iteration, lists, subscripts
from vecgpu.compiler.library import recipes
from vecgpu.compiler.signatures import assembled, signature
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Set, Value

OPERATIONS = {
    operator.or_: recipes.union,
    operator.and_: recipes.intersection,
    operator.sub: recipes.difference,
    operator.xor: recipes.symmetric_difference,
    operator.eq: recipes.same_members,
    operator.ne: recipes.other_members,
    operator.le: recipes.is_subset,
    operator.ge: recipes.is_superset,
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


def combine(trace: Trace, recipe: Value, a: Value, b: Value) -> Value:
    return calls.call(trace, recipe, [a, members(trace, a), b, members(trace, b)], {})
