"""Tuples, lists and deques: their operators, subscripts and searches."""

from __future__ import annotations

from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric import arrays, ufuncs
from vecgpu.compiler.numeric.casts import is_python_number
from vecgpu.compiler.objects import hashing, lists, polyfills
from vecgpu.compiler.objects.operators import (
    ADD,
    EQ,
    MUL,
    NE,
    Operands,
    Operator,
    limit_size,
    matches,
    on_container,
    operate,
    unsupported,
)
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Case, Trace
from vecgpu.compiler.values.kinds import Deque, List, Span, Value, describe, forced, kind_of, number
from vecgpu.introspect.plain import is_plain, is_tuple


@on_container.on(tuple, List)
def _operate(trace: Trace, sequence: Value, op: Operator, operands: Operands) -> Value:
    first, last = operands[0], operands[-1]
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
        result = lists.new(trace, lists.copied(trace, first))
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


def item(trace: Trace, sequence: Value, key: Value, to_write: bool) -> Value:
    if not isinstance(key, slice | Span):
        items = sequence if isinstance(sequence, List) else tuple(sequence)
        return lists.get(trace, items, key, to_write)
    if isinstance(sequence, Deque):
        trace.throw(TypeError, "sequence index must be integer, not 'slice'")
    if isinstance(sequence, List):
        return lists.sliced(trace, sequence, key)
    if isinstance(key, Span):
        raise Unsupported(f"Kernels slice {describe(sequence)} only at constants", "Use a list")
    return trace.python(tuple(sequence).__getitem__, key)


def search(trace: Trace, wanted: Value, by_hash: bool, contents: Value) -> Value:
    if type(contents) is not tuple:
        polyfill = polyfills.has_member if by_hash else polyfills.contains
        return trace.call(polyfill, [lists.new(trace, contents), wanted], {})
    items = tuple(map(forced, contents))
    if is_plain(items) and (by_hash or hashing.are_integer_keys(trace, items, wanted)):
        at = hashing.position(trace, list(dict.fromkeys(items)), wanted)
        return number(trace.op("le", 0, at), bool)
    test = partial(hashing.is_key if by_hash else matches, trace)
    tests: list[Case] = [(partial(test, x, wanted), lambda: True) for x in items]
    return trace.switch(tests, lambda: False)
