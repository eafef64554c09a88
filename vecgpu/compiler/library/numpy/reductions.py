"""NumPy: functions that reduce an array, in NumPy's own order where that affects rounding."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import BOOL, FLOAT64, SMALL_ARRAY, Atom
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.library.arguments import (
    ARRAY_TYPES,
    ArrayLike,
    FixedArray,
    Known,
    KnownInts,
    OptionalDType,
)
from vecgpu.compiler.library.entries import converting, implements, method
from vecgpu.compiler.library.numpy.shapes import viewed
from vecgpu.compiler.numeric import arrays, bounded, indexing
from vecgpu.compiler.numeric.arrays import call_ufunc, fold, with_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, as_row, capacity_of, extent_of, ndim_of
from vecgpu.compiler.numeric.casts import as_operand
from vecgpu.compiler.numeric.pairwise import pairwise_sum
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.sweeps import Register, as_long_as
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Value, number
from vecgpu.compiler.values.registry import pure

# Reduces a whole array. `in_pairs` says how NumPy would add its floats.
Reducer = Callable[[Trace, AnyArray, bool], Atom]

_CAST_BUFFER = 8192

pure(np.sum, np.mean, np.prod, np.min, np.max, np.std, np.var, np.argmin, np.argmax, inputs=2)


@converting
def reduced(
    reducer: Reducer,
    trace: Trace,
    a: ArrayLike,
    axis: KnownInts = None,
    *,
    keepdims: Known[bool] = False,
) -> Value:
    extent, every = extent_of(a), list(range(ndim_of(a)))
    # These reductions let a scalar have an axis.
    is_lenient = reducer in (*REDUCERS.values(), _argmin, _argmax)
    is_whole = axis is None or (is_lenient and not every and axis in (0, -1))
    axes = every if is_whole else sorted(trace.python(normalize_axis_tuple, axis, len(every)))
    others = [at for at in every if at not in axes]
    if others:
        # NumPy adds in pairs only along the axis that it iterates innermost.
        in_pairs = all(extent.capacity[at] == 1 for at in others if at > max(axes, default=0))
        is_ours = len(axes) > 1 or not extent.along(others).is_fixed
        trace.captures.inexact |= is_ours and a.dtype.kind == "f"

        def value_at(index: Index) -> Atom:
            return reducer(trace, bounded.section(trace, a, axes, index), in_pairs)

        sample = storage.in_variables(trace.flow, a.dtype, (1,), [a.dtype.type(0)])
        dtype = reducer(trace, sample, False).dtype
        result = bounded.build(trace, dtype, extent.along(others), value_at)
    else:
        total = reducer(trace, a, True)
        if not keepdims or not every:
            return number(total)
        result = storage.in_variables(trace.flow, total.dtype, (), [total])
    key = tuple(None if at in axes else slice(None) for at in every)
    return indexing.get_item(trace, result, key) if keepdims else result


def _accumulator(array: AnyArray) -> type:
    kind: type = np.zeros(0, array.dtype).sum().dtype.type
    return kind


def _sum(trace: Trace, array: AnyArray, in_pairs: bool) -> Atom:
    if array.dtype == BOOL and not bounded.is_unrolled(extent_of(array)):
        count = fold(trace, np.add, array, _accumulator(array)(0))
        return as_index(bounded.at_most(trace, count, capacity_of(array).size))
    if array.dtype.kind != "f" or not in_pairs:
        return fold(trace, np.add, array, _accumulator(array)(0))
    capacity = capacity_of(array)
    trace.captures.inexact |= (
        capacity.size > _CAST_BUFFER
        and len(capacity.shape) > 1
        and not (capacity is array and capacity.contiguous)
    )
    return trace.op("add", 0, pairwise_sum(trace, as_row(trace, array)))


def _per_item(trace: Trace, total: Atom, array: AnyArray, fewer: int = 0) -> Atom:
    count = trace.op("sub", bounded.volume(trace, extent_of(array)), fewer)
    count = trace.select(trace.op("lt", count, 0), 0, count) if fewer else count
    return trace.op("div", total, trace.cast(count, total.dtype))


def _mean(trace: Trace, array: AnyArray, in_pairs: bool) -> Atom:
    floats = array if array.dtype.kind == "f" else arrays.cast_array(trace, array, FLOAT64)
    return _per_item(trace, _sum(trace, floats, in_pairs), array)


def _variance(ddof: int, trace: Trace, array: AnyArray, in_pairs: bool) -> Atom:
    mean, read = _mean(trace, array, in_pairs), partial(element, trace, capacity_of(array))

    def square(index: Index) -> Atom:
        deviation = trace.op("sub", trace.cast(read(index), mean.dtype), mean)
        return trace.op("mul", deviation, deviation)

    squares = bounded.build(trace, mean.dtype, extent_of(array), square)
    return _per_item(trace, _sum(trace, squares, in_pairs), array, ddof)


def _first(trace: Trace, array: AnyArray) -> Atom:
    is_empty = trace.op("eq", bounded.volume(trace, extent_of(array)), 0)
    trace.throw_if(is_empty, ValueError, "zero-size array to a reduction that has no identity")
    return storage.sole_element(trace, capacity_of(array))


def _first_true(trace: Trace, flat: Array) -> Atom:
    at, last = Register(trace, 0), flat.size - 1

    def goes_on() -> Atom:
        is_false = trace.negate(element(trace, flat, [at.get()]))
        return trace.all(is_false, trace.op("lt", at.get(), last))

    with as_long_as(trace, goes_on):
        at.add(1)
    return trace.select(element(trace, flat, [at.get()]), at.get(), 0)


def _position_of_extreme(is_max: bool, trace: Trace, array: AnyArray, in_pairs: bool) -> Atom:
    flat = as_row(trace, array)
    if is_max and flat.dtype == BOOL and isinstance(flat, Array) and flat.size > SMALL_ARRAY:
        return _first_true(trace, flat)
    best, position = Register(trace, _first(trace, flat)), Register(trace, 0)

    def consider(index: Index) -> None:
        x, so_far = element(trace, capacity_of(flat), index), best.get()
        beats = trace.op("lt", so_far, x) if is_max else trace.op("lt", x, so_far)
        wins = trace.any(beats, trace.all(trace.is_nan(x), trace.negate(trace.is_nan(so_far))))
        position.set(trace.select(wins, index[0], position.get()))
        best.set(trace.select(wins, x, so_far))

    bounded.visit(trace, extent_of(flat), consider)
    return position.get()


def _folding(ufunc: np.ufunc, start: Callable[[Trace, AnyArray], Atom]) -> Reducer:
    return lambda trace, array, in_pairs: fold(trace, ufunc, array, start(trace, array))


REDUCERS: dict[np.ufunc, Reducer] = {
    np.add: _sum,
    np.multiply: _folding(np.multiply, lambda trace, a: _accumulator(a)(1)),
    np.minimum: _folding(np.minimum, _first),
    np.maximum: _folding(np.maximum, _first),
    np.logical_or: _folding(np.logical_or, lambda trace, a: np.False_),
    np.logical_and: _folding(np.logical_and, lambda trace, a: np.True_),
}
_argmin, _argmax = partial(_position_of_extreme, False), partial(_position_of_extreme, True)


@converting
def _in_dtype(
    reducer: Reducer,
    trace: Trace,
    a: ArrayLike,
    axis: Value = None,
    dtype: OptionalDType = None,
    *,
    keepdims: Value = False,
) -> Value:
    if dtype is None:
        return reduced(reducer, trace, a, axis, keepdims=keepdims)
    if dtype.kind != "f" and reducer not in (_sum, REDUCERS[np.multiply]):
        raise Unsupported("In a kernel, this reduction's `dtype` must be a float")

    def narrowed(trace: Trace, array: AnyArray, in_pairs: bool) -> Atom:
        return trace.cast(reducer(trace, array, in_pairs), dtype)

    return reduced(narrowed, trace, arrays.cast_array(trace, a, dtype), axis, keepdims=keepdims)


@implements(np.var)
@method("var", *ARRAY_TYPES)
def _var(
    trace: Trace, a: Value, axis: Value = None, *, ddof: Known[float] = 0, keepdims: Value = False
) -> Value:
    if ddof != int(ddof):
        raise Unsupported("In a kernel, `ddof` is a whole number")
    return reduced(partial(_variance, int(ddof)), trace, a, axis, keepdims=keepdims)


@implements(np.std)
@method("std", *ARRAY_TYPES)
def _std(
    trace: Trace, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Value:
    return call_ufunc(trace, np.sqrt, _var(trace, a, axis, ddof=ddof, keepdims=keepdims))


def _extreme(
    ufunc: np.ufunc,
    trace: Trace,
    a: Value,
    axis: Value = None,
    *,
    keepdims: Value = False,
    initial: Value = None,
) -> Value:
    def start(trace: Trace, array: AnyArray) -> Atom:
        return as_operand(trace, initial, array.dtype)

    reducer = REDUCERS[ufunc] if initial is None else _folding(ufunc, start)
    return reduced(reducer, trace, a, axis, keepdims=keepdims)


for _name, _entry in {
    "sum": partial(_in_dtype, _sum),
    "mean": partial(_in_dtype, _mean),
    "prod": partial(_in_dtype, REDUCERS[np.multiply]),
    "any": partial(reduced, REDUCERS[np.logical_or]),
    "all": partial(reduced, REDUCERS[np.logical_and]),
    "argmin": partial(reduced, _argmin),
    "argmax": partial(reduced, _argmax),
}.items():
    method(_name, *ARRAY_TYPES)(implements(getattr(np, _name))(_entry))
method("min", *ARRAY_TYPES)(implements(np.min, np.amin)(partial(_extreme, np.minimum)))
method("max", *ARRAY_TYPES)(implements(np.max, np.amax)(partial(_extreme, np.maximum)))
implements(np.nanmin)(partial(reduced, _folding(np.fmin, _first)))
implements(np.nanmax)(partial(reduced, _folding(np.fmax, _first)))


@implements(np.trace)
@method("trace", np.ndarray)
def _trace(trace: Trace, a: FixedArray, offset: Known[int] = 0) -> Value:
    return reduced(_sum, trace, viewed(trace, a, lambda x: x.diagonal(offset)), -1)


@implements(np.count_nonzero)
def _count_nonzero(trace: Trace, a: ArrayLike, axis: Value = None) -> Value:
    count = reduced(_sum, trace, arrays.cast_array(trace, a, BOOL), axis)
    return count if axis is not None else number(atom_of(count), type(np.count_nonzero([1])))


@implements(np.average)
def _average(trace: Trace, a: Value, axis: Value = None, weights: Value = None) -> Value:
    def run(array: Array, shares: Array) -> Value:
        if array.shape != shares.shape:
            raise Unsupported("In a kernel, `weights` must have the array's shape")
        dtype = np.result_type(array.dtype, shares.dtype, *["f8"] * (array.dtype.kind != "f"))
        array, shares = (arrays.cast_array(trace, x, dtype) for x in (array, shares))
        total = reduced(_sum, trace, shares, axis)
        is_zero = reduced(REDUCERS[np.logical_or], trace, call_ufunc(trace, np.equal, total, 0))
        trace.throw_if(atom_of(is_zero), ZeroDivisionError, "Weights sum to zero")
        weighted = reduced(_sum, trace, call_ufunc(trace, np.multiply, array, shares), axis)
        return call_ufunc(trace, np.divide, weighted, total)

    if weights is None:
        return reduced(_mean, trace, a, axis)
    return with_arrays(trace, run, a, weights)
