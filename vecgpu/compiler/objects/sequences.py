"""Tuples, lists, deques, strings and ranges: their operators, subscripts and searches."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric import arrays, ufuncs
from vecgpu.compiler.numeric.casts import is_python_number
from vecgpu.compiler.objects import hashing, iteration, lists, polyfills, subscripts, tables
from vecgpu.compiler.objects.by_kind import fold
from vecgpu.compiler.objects.operators import (
    ADD,
    EQ,
    MUL,
    NE,
    Operands,
    Operator,
    in_place,
    limit_size,
    matches,
    on_container,
    operate,
    unsupported,
)
from vecgpu.compiler.tracing import sparse
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Case, Trace
from vecgpu.compiler.values.kinds import (
    Deque,
    Items,
    List,
    Packed,
    Sequence,
    Span,
    Value,
    describe,
    forced,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.introspect.plain import is_plain, is_tuple


@on_container.on(tuple, List)
def _operate(trace: Trace, sequence: Value, op: Operator, operands: Operands) -> Value:
    first, last = operands[0], operands[-1]
    sequences = [x for x in operands if isinstance(x, tuple | List)]
    alike = len(sequences) == 2 and (type(first) is type(last) or all(map(is_tuple, operands)))
    if op in (EQ, NE) and len(sequences) == 2:
        equal = _items_equal(trace, first, last) if alike else np.False_
        return number(equal if op is EQ else trace.negate(equal), bool)
    if op in (EQ, NE) and any(map(is_python_number, operands)):
        return op is NE
    if op[1] in ufuncs.COMPARISONS and alike:
        return _ordered(trace, op, arrays.items_of(trace, first), arrays.items_of(trace, last))
    if any(isinstance(x, Deque) for x in operands):
        raise unsupported(op, operands)
    if op is ADD and alike:
        if not isinstance(first, List):
            return arrays.items_of(trace, first) + arrays.items_of(trace, last)
        result = lists.copied(trace, first)
        lists.extend(trace, result, last)
        return result
    count = last if sequence is first else first
    if op is not MUL or len(sequences) != 1 or not issubclass(kind_of(count), int | np.integer):
        raise unsupported(op, operands)
    if isinstance(sequence, List) and not (is_plain(count) and lists.is_fixed(trace, sequence)):
        return trace.call(polyfills.repeated, [sequence, count], {})
    if not isinstance(count, int | np.integer):
        raise unsupported(op, operands)
    items = arrays.items_of(trace, sequence)
    limit_size(op, (items, int(count)))
    items *= int(count)
    return trace.new_list(items) if isinstance(sequence, List) else items


@in_place.on(List)
def _list_in_place(trace: Trace, cell: List, op: Operator, operand: Value) -> Value:
    if op is not ADD:
        return in_place.default(trace, cell, op, operand)
    if any(kind_of(x) is np.ndarray for _, x in cases_of(operand, trace.flow)):
        raise Unsupported("Adding an array to a list is ambiguous", "Use `.extend` or arrays")
    iteration.extend(trace, cell, operand)
    return cell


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


@subscripts.getter.on(tuple, List, str, bytes)
def _get(
    trace: Trace, sequence: tuple[Value, ...] | List | str | bytes, key: Value, to_write: bool
) -> Value:
    items = sequence if isinstance(sequence, List) else tuple(sequence)
    if not isinstance(key, slice | Span):
        return lists.get(trace, items, key, to_write)
    if isinstance(items, Deque):
        trace.throw(TypeError, "sequence index must be integer, not 'slice'")
    if isinstance(items, List):
        return lists.sliced(trace, items, key)
    if isinstance(key, Span):
        raise Unsupported(f"Kernels slice {describe(sequence)} only at constants", "Use a list")
    return fold(trace, operator.getitem, items, key)


@subscripts.getter.on(range)
def _get_in_range(trace: Trace, numbers: range, key: Value, to_write: bool) -> Value:
    if isinstance(key, Span):
        return subscripts.getter.default(trace, numbers, key, to_write)
    index = number(lists.checked(trace, key, atom_of(len(numbers))), int)
    return _range_items(trace, numbers).item(index)


@subscripts.setter.on(List)
def _set(trace: Trace, cell: List, key: Value, value: Value, was_read: bool = False) -> None:
    if type(cell) is List and isinstance(key, slice | Span):
        lists.splice(trace, cell, key, iteration.listed(trace, value))
    else:
        lists.put(trace, cell, key, value)


@subscripts.deleter.on(List)
def _delete(trace: Trace, cell: List, key: Value) -> None:
    if type(cell) is List and isinstance(key, slice | Span):
        lists.splice(trace, cell, key, None)
    else:
        lists.delete(trace, cell, key)


@iteration.as_sequence.on(range)
def _range_items(trace: Trace, numbers: range) -> Sequence:
    return iteration.stepped(trace, len(numbers), numbers.start, numbers.step)


@iteration.as_sequence.on(tuple, str, enum.EnumMeta)
def _known_items(trace: Trace, value: Iterable[Value]) -> Sequence:
    items = arrays.items_of(trace, value) if isinstance(value, tuple) else tuple(value)
    return Sequence(len(items), lambda at: tables.choose(trace, atom_of(at), items))


@subscripts.searcher.on(tuple, List, range)
def _has(trace: Trace, sequence: Value, wanted: Value) -> Value:
    if isinstance(sequence, range) and sequence.step == 1 and kind_of(wanted) in (int, np.int64):
        is_outside = trace.outside_range(atom_of(wanted), sequence.start, sequence.stop - 1)
        return number(trace.negate(is_outside), bool)
    items = sequence if isinstance(sequence, List) else arrays.items_of(trace, sequence)
    return lists.with_layouts(trace, items, partial(search, trace, wanted, False))


def search(trace: Trace, wanted: Value, by_hash: bool, contents: Items | Sparse) -> Value:
    if isinstance(contents, Sparse) and is_plain(wanted):
        return number(sparse.has(trace, contents, wanted), bool)
    if isinstance(contents, Packed | Sparse):
        return trace.call(polyfills.contains, [trace.new(List(), contents), wanted, by_hash], {})
    items = tuple(map(forced, contents))
    if is_plain(items) and (by_hash or hashing.are_integer_keys(trace, items, wanted)):
        at = hashing.position(trace, list(dict.fromkeys(items)), wanted)
        return number(trace.op("le", 0, at), bool)
    test = partial(hashing.is_key if by_hash else matches, trace)
    tests: list[Case] = [(partial(test, x, wanted), lambda: True) for x in items]
    return trace.switch(tests, lambda: False)
