"""`np.array` of a list that can have too many lengths to trace each."""

from __future__ import annotations

from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant
from vecgpu.compiler.ir import FLOAT64
from vecgpu.compiler.numeric import arrays, bounded
from vecgpu.compiler.objects import lists
from vecgpu.compiler.objects.iteration import Pace, each
from vecgpu.compiler.tracing import packed, storage
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, List, Packed, Sequence, Value
from vecgpu.compiler.values.signatures import cases_of

# A list that is never longer is read out once for each length, which suits more functions.
SHORT = 8


def is_long(trace: Trace, value: Value) -> bool:
    cases = cases_of(trace.contents(value), trace.flow) if isinstance(value, List) else []
    varying = [
        x for _, x in cases if isinstance(x, Packed) and not isinstance(x.length, np.integer)
    ]
    return any(contents.bound > SHORT for contents in varying)


@arrays.array_of.register(List)
def _as_array(cell: List, trace: Trace, dtype: arrays.DType | None) -> Value:
    if not is_long(trace, cell):
        return arrays.array_of.dispatch(object)(cell, trace, dtype)

    def run(contents: Value) -> Value:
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

    def promote(item: Value) -> None:
        so_far = trace.contents(found)[0]
        trace.set_contents(found, (trace.dispatch(np.promote_types, so_far, dtype_of(item)),))

    first = dtype_of(packed.read(trace, contents, 0))
    if isinstance(first, np.dtype):
        return first
    found = trace.new_list([first])
    each(trace, lists.new(trace, contents), promote, Pace())
    return trace.contents(found)[0]


def _rows(trace: Trace, contents: Packed, dtype: arrays.DType) -> Value:
    def row_at(at: Value) -> Array:
        # In a list, so that a number is converted as an item is.
        row = arrays.new_array(trace, (packed.read(trace, contents, atom_of(at)),), dtype)
        if not isinstance(row, Array):
            raise NotConstant("The shape of this array is not known at compile time")
        return row

    def store(at: Value) -> None:
        row = row_at(at)
        target = Array(
            capacity.buffer,
            row.shape,
            capacity.strides,
            storage.position(trace, capacity, first(at)),
        )
        storage.fill(trace, target, partial(storage.element, trace, row))

    def first(at: Value) -> storage.Index:
        return [atom_of(at), *[0] * len(shape)]

    shape = row_at(0).shape[1:]
    capacity = storage.in_memory(
        dtype, (int(min(contents.bound, contents.row_buffer.capacity)), *shape)
    )
    count = lists.length(trace, lists.new(trace, contents))
    each(trace, Sequence(count, lambda at: at), store, Pace())
    lengths = (bounded.as_length(contents.length), *shape)
    return bounded.within(capacity, bounded.Extent(capacity.shape, lengths, False))
