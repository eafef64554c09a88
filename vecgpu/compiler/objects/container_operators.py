"""Operators on tuples, lists, deques, sets and dicts."""

from __future__ import annotations

from collections import OrderedDict
from functools import partial

import numpy as np

from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric import arrays, ufuncs
from vecgpu.compiler.numeric.casts import is_python_number
from vecgpu.compiler.objects import iteration, lists, polyfills, sets
from vecgpu.compiler.objects.operators import (
    ADD,
    EQ,
    MUL,
    NE,
    Operator,
    limit_size,
    matches,
    operate,
    unsupported,
)
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Deque, Dict, List, Set, Value, kind_of, number
from vecgpu.introspect.plain import is_plain, is_tuple


def operate_on(trace: Trace, op: Operator, operands: tuple[Value, ...]) -> Value:
    first, last = operands[0], operands[-1]
    are_sets = isinstance(first, Set) and isinstance(last, Set | frozenset)
    if are_sets and len(operands) == 2 and op[0] in sets.OPERATIONS:
        return sets.combine(trace, sets.OPERATIONS[op[0]], first, last)
    if op in (EQ, NE) and all(type(x) is Dict for x in operands):
        are_ordered = first.kind is last.kind is OrderedDict
        polyfill = polyfills.same_in_order if are_ordered else polyfills.same_entries
        is_same = trace.call(polyfill, [first, last], {})
        return operate(trace, op, is_same, True)
    sequences = [x for x in operands if isinstance(x, tuple | List)]
    alike = len(sequences) == 2 and (type(first) is type(last) or all(map(is_tuple, operands)))
    if op in (EQ, NE) and len(sequences) == 2:
        equal = _items_equal(trace, first, last) if alike else np.False_
        return number(equal if op is EQ else trace.negate(equal), bool)
    if op in (EQ, NE) and sequences and any(map(is_python_number, operands)):
        return op is NE
    if op[1] in ufuncs.COMPARISONS and alike:
        return _ordered(trace, op, arrays.items_of(trace, first), arrays.items_of(trace, last))
    if any(isinstance(x, Deque) for x in operands):
        raise unsupported(op, operands)
    if op is ADD and alike:
        if not isinstance(first, List):
            return arrays.items_of(trace, first) + arrays.items_of(trace, last)
        result = iteration.listed(trace, first)
        lists.extend(trace, result, last)
        return result
    count = last if sequences and sequences[0] is first else first
    if op is not MUL or len(sequences) != 1 or not issubclass(kind_of(count), int | np.integer):
        raise unsupported(op, operands)
    if isinstance(sequences[0], List) and not (
        is_plain(count) and lists.is_fixed(trace, sequences[0])
    ):
        return trace.call(polyfills.repeated, [sequences[0], count], {})
    if not is_plain(count):
        raise unsupported(op, operands)
    items = arrays.items_of(trace, sequences[0])
    limit_size(op, (items, int(count)))
    items *= int(count)
    return trace.new_list(items) if isinstance(sequences[0], List) else items


def _items_equal(trace: Trace, a: Value, b: Value) -> Atom:
    if not (lists.is_fixed(trace, a) and lists.is_fixed(trace, b)):
        return atom_of(trace.call(polyfills.equal, [a, b], {}))
    left, right = arrays.items_of(trace, a), arrays.items_of(trace, b)
    if len(left) != len(right) and isinstance(a, List):
        return np.False_
    pairs = list(zip(left, right, strict=False))
    if all(issubclass(kind_of(x), int | np.integer) for x in (*left, *right)):
        return trace.all(np.bool_(len(left) == len(right)), *(matches(trace, *x) for x in pairs))
    differs = [(partial(_differs, trace, x, y), lambda: False) for x, y in pairs]
    return atom_of(trace.switch(differs, lambda: len(left) == len(right)))


def _ordered(trace: Trace, op: Operator, a: tuple[Value, ...], b: tuple[Value, ...]) -> Value:
    """The first items that differ decide."""
    pairs = zip(a, b, strict=False)
    cases = [(partial(_differs, trace, x, y), partial(operate, trace, op, x, y)) for x, y in pairs]
    return trace.switch(cases, lambda: op[0](len(a), len(b)))


def _differs(trace: Trace, a: Value, b: Value) -> Atom:
    return trace.negate(matches(trace, a, b))
