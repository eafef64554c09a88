"""NumPy: functions that run along a row: running totals, sorting and searching."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from vecgpu.compiler import arrays, storage, ufuncs
from vecgpu.compiler.arrays import DType, with_arrays
from vecgpu.compiler.ir import INT64, SMALL_ARRAY, Atom
from vecgpu.compiler.library.numpy_arrays import (
    ARRAY_LIKE,
    known_axis,
    optional_dtype,
    reshaped,
)
from vecgpu.compiler.library.table import implements, method, pure
from vecgpu.compiler.storage import Index, element
from vecgpu.compiler.sweeps import Register, as_long_as
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Value

pure(np.cumsum, np.cumprod, inputs=2)


def _by_lines(
    trace: Trace, array: Array, axis: Value, dtype: DType, convert: Callable[[Array], Array]
) -> Array:
    """Convert each line along an axis to a new one of the same length."""
    if axis is None:
        return convert(reshaped(trace, array, (-1,)))
    along = known_axis(trace, axis, len(array.shape))
    if len(array.shape) == 1:
        return convert(array)
    result = storage.blank(trace, dtype, array.shape)

    def visit(index: Index) -> None:
        converted = convert(storage.line(trace, array, along, index))
        target = storage.line(trace, result, along, index)
        storage.write(trace, target, partial(element, trace, converted))

    storage.indices(
        trace, array.shape[:along] + array.shape[along + 1 :], visit, result.size <= SMALL_ARRAY
    )
    return result


def running(ufunc: np.ufunc, trace: Trace, dtype: DType, row: Array) -> Array:
    combine, read = partial(ufuncs.RULES[ufunc], trace), arrays.reader(trace, row, dtype)
    if row.size <= SMALL_ARRAY:
        totals = itertools.accumulate(map(read, np.ndindex(row.shape)), combine)
        return storage.in_variables(trace.flow, dtype, row.shape, totals)
    total = Register(trace, dtype.type(0))

    def value_at(index: Index) -> Atom:
        x = read(index)
        total.set(trace.select(trace.op("eq", index[0], 0), x, combine(total.get(), x)))
        return total.get()

    return storage.build(trace, dtype, row.shape, value_at)


def _accumulate(
    ufunc: np.ufunc, trace: Trace, a: Value, axis: Value = None, dtype: Value = None
) -> Value:
    def run(array: Array) -> Value:
        chosen = ufunc.accumulate(
            np.zeros(1, array.dtype), dtype=optional_dtype(trace, dtype)
        ).dtype
        source = arrays.cast_array(trace, array, chosen) if dtype is not None else array
        source = source if source.shape else reshaped(trace, source, (1,))
        return _by_lines(trace, source, axis, chosen, partial(running, ufunc, trace, chosen))

    return with_arrays(trace, run, a)


method("cumsum", *ARRAY_LIKE)(implements(np.cumsum)(partial(_accumulate, np.add)))
method("cumprod", *ARRAY_LIKE)(implements(np.cumprod)(partial(_accumulate, np.multiply)))


def precedes(trace: Trace, a: Atom, b: Atom) -> Atom:
    """NumPy's order, in which NaN is last."""
    return trace.all(trace.negate(trace.op("le", b, a)), trace.negate(trace.is_nan(a)))


def leading(trace: Trace, row: Array, holds: Callable[[Atom], Atom]) -> Atom:
    """How many elements pass a test. Those that do must come first."""
    if row.size <= SMALL_ARRAY:
        count: Atom = np.int64(0)
        for index in np.ndindex(row.shape):
            count = trace.op("add", count, trace.cast(holds(element(trace, row, index)), INT64))
        return count
    low, high = Register(trace, 0), Register(trace, row.size)
    with as_long_as(trace, lambda: trace.op("lt", low.get(), high.get())):
        middle = trace.op("shift_right", trace.op("add", low.get(), high.get()), 1)
        passes = holds(element(trace, row, [middle]))
        low.set(trace.select(passes, trace.op("add", middle, 1), low.get()))
        high.set(trace.select(passes, high.get(), middle))
    return low.get()
