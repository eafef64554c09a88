"""Arrays as containers, and `np.array` of a list that has too many lengths to trace each."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import BOOL, FLOAT64, Atom, Var
from vecgpu.compiler.numeric import arrays, bounded, indexing
from vecgpu.compiler.objects import iteration, lists, subscripts, tables
from vecgpu.compiler.objects.by_kind import fold
from vecgpu.compiler.objects.iteration import Pace, each
from vecgpu.compiler.objects.operators import EQ, Operator, in_place, operate, truth_of
from vecgpu.compiler.tracing import packed, storage
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Items,
    List,
    Packed,
    Sequence,
    Value,
    number,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.introspect.plain import is_plain

# A list that is never longer is read out once for each length, which suits more functions.
SHORT = 8


@subscripts.getter.on(Array, Bounded)
def _get(trace: Trace, array: Array | Bounded, key: Value, to_write: bool) -> Value:
    return indexing.get_item(trace, array, key)


@subscripts.setter.on(Array, Bounded)
def _set(
    trace: Trace, array: Array | Bounded, key: Value, value: Value, was_read: bool = False
) -> None:
    lists.by_length(trace, partial(indexing.set_item, trace, array, key, value), key, value)


@subscripts.searcher.on(Array, Bounded)
def _has(trace: Trace, array: Array | Bounded, wanted: Value) -> Value:
    equal = operate(trace, EQ, array, wanted)
    equal = equal if isinstance(equal, Array | Bounded) else arrays.as_array(trace, equal)
    assert isinstance(equal, Array | Bounded)
    return number(arrays.fold(trace, np.logical_or, equal, np.False_), bool)


@in_place.on(Array, Bounded)
def _update(trace: Trace, array: Array | Bounded, op: Operator, operand: Value) -> Value:
    trace.dispatch(partial(arrays.store_result, trace, array), operate(trace, op, array, operand))
    return array


@truth_of.on(Array)
def _truth(trace: Trace, array: Array) -> Atom:
    if array.size != 1:
        trace.throw(ValueError, "The truth value of an array of several elements is ambiguous")
    return trace.cast(storage.sole_element(trace, array), BOOL)


@iteration.as_sequence.on(Array, Bounded)
def _rows_of(trace: Trace, array: Array | Bounded) -> Sequence:
    row = partial(subscripts.get_item, trace, array)
    if isinstance(array, Bounded):
        return Sequence(bounded.shape_of(array)[0], row, bound=array.capacity.shape[0])
    if not array.shape:
        trace.throw(TypeError, "'ndarray' object is not iterable")
    return Sequence(array.shape[0], row)


@iteration.length_of.on(Array, Bounded)
def _length(trace: Trace, array: Array | Bounded) -> Value:
    if isinstance(array, Array) and not array.shape:
        trace.throw(TypeError, "object of type 'ndarray' has no len()")
    return _rows_of(trace, array).length


@subscripts.getter.on(np.ndarray)
def _get_text(trace: Trace, array: Value, key: Value, to_write: bool) -> Value:
    if not iteration.is_text_array(array):
        return subscripts.getter.default(trace, array, key, to_write)
    if is_plain(key):
        return fold(trace, operator.getitem, array, key)
    keys = key if type(key) is tuple else (key,)
    if len(keys) != array.ndim:
        raise Unsupported("Kernels take only single elements from an array of strings")
    at: Atom = np.int64(0)
    for index, length in zip(keys, array.shape, strict=True):
        start = trace.op("mul", at, length)
        at = trace.op("add", start, lists.checked(trace, index, atom_of(length)))
    return tables.choose(trace, at, list(array.flat))


# From lists


def is_long(trace: Trace, value: Value) -> bool:
    cases = cases_of(trace.contents(value), trace.flow) if isinstance(value, List) else []
    return any(
        isinstance(x, Packed) and isinstance(x.length, Var) and x.bound > SHORT for _, x in cases
    )


@arrays.array_of.register(List)
def _as_array(cell: List, trace: Trace, dtype: arrays.DType | None) -> Value:
    if not is_long(trace, cell):
        return arrays.array_of.dispatch(object)(cell, trace, dtype)

    def run(contents: Items) -> Value:
        if not isinstance(contents, Packed):
            return arrays.new_any_array(trace, contents, dtype)

        def empty() -> Value:
            return storage.in_variables(trace.flow, FLOAT64 if dtype is None else dtype, (0,), [])

        def filled() -> Value:
            chosen = _common_dtype(trace, contents) if dtype is None else dtype
            return trace.dispatch(partial(_rows, trace, contents), chosen)

        return trace.branch(trace.op("eq", contents.length, 0), empty, filled)

    return lists.with_contents(trace, cell, run)


def _common_dtype(trace: Trace, contents: Packed) -> Value:
    def dtype_of(item: Value) -> Value:
        return trace.dispatch(lambda row: row.dtype, arrays.new_array(trace, item))

    def so_far() -> Value:
        return lists.get(trace, found, 0)

    def promote(item: Value) -> None:
        trace.set_contents(found, (trace.dispatch(np.promote_types, so_far(), dtype_of(item)),))

    first = dtype_of(packed.read(trace, contents, 0))
    if isinstance(first, np.dtype):
        return first
    found = trace.new_list([first])
    each(trace, trace.new(List(), contents), promote, Pace())
    return so_far()


def _rows(trace: Trace, contents: Packed, dtype: arrays.DType) -> Value:
    def row_at(at: Value) -> Array:
        # In a list, so that a number is converted as an item is.
        row = arrays.new_array(trace, (packed.read(trace, contents, atom_of(at)),), dtype)
        if not isinstance(row, Array):
            raise NotConstant("The shape of this array is not known at compile time")
        return row

    def store(at: Value) -> None:
        row = row_at(at)
        offset = storage.position(trace, capacity, [atom_of(at), *[0] * len(shape)])
        target = Array(capacity.buffer, row.shape, capacity.strides, offset)
        storage.fill(trace, target, partial(storage.element, trace, row))

    shape = row_at(0).shape[1:]
    most = int(min(contents.bound, contents.row_buffer.capacity))
    capacity = storage.in_memory(dtype, (most, *shape))
    each(trace, Sequence(number(contents.length, int), lambda at: at), store, Pace())
    lengths = (bounded.as_length(contents.length), *shape)
    return bounded.within(capacity, bounded.Extent(capacity.shape, lengths, False))
