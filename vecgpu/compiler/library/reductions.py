"""NumPy: functions that reduce an array, in NumPy's own order where that affects rounding."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from vecgpu.compiler import arrays, storage
from vecgpu.compiler.arrays import call_ufunc, fold, with_arrays
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import FLOAT64, SMALL_ARRAY, Atom
from vecgpu.compiler.library.numpy_arrays import ARRAY_LIKE, known, reshaped
from vecgpu.compiler.library.table import implements, method, pure
from vecgpu.compiler.products import matrix_product
from vecgpu.compiler.storage import Index, atom_of, element
from vecgpu.compiler.sweeps import Register, as_long_as
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Value, number

Reducer = Callable[[Trace, Array], Atom]

_PAIRWISE_BLOCK = 128
_PAIRWISE_WAYS = 8
_CAST_BUFFER = 8192

pure(np.linalg.norm, np.sum, np.mean, np.prod, np.min, np.max, np.dot, inputs=2)


def _reduce(reducer: Reducer, trace: Trace, a: Value, axis: Value = None) -> Value:
    along = known(trace, axis, "An axis")

    def run(array: Array) -> Value:
        if along is None:
            return number(reducer(trace, array))
        if not isinstance(along, int):
            raise Refusal("Kernels reduce over one axis, or over all")
        at = trace.python(np.lib.array_utils.normalize_axis_index, along, len(array.shape))
        shape = array.shape[:at] + array.shape[at + 1 :]

        def value_at(index: Index) -> Atom:
            line = storage.line(trace, array, at, index)
            # NumPy adds in pairs only along the axis that it iterates innermost.
            is_outer = any(length > 1 for length in array.shape[at + 1 :])
            return (
                _IN_SEQUENCE.get(reducer, reducer)(trace, line)
                if is_outer
                else reducer(trace, line)
            )

        sample = storage.in_variables(trace.flow, array.dtype, (1,), [array.dtype.type(0)])
        dtype = reducer(trace, sample).dtype
        return arrays.array_or_scalar(trace, dtype, shape, value_at)

    return with_arrays(trace, run, a)


def _accumulator(array: Array) -> type:
    kind: type = np.zeros(0, array.dtype).sum().dtype.type
    return kind


def _running_sum(trace: Trace, array: Array) -> Atom:
    return fold(trace, np.add, array, _accumulator(array)(0))


def _sum(trace: Trace, array: Array) -> Atom:
    if array.dtype.kind != "f":
        return _running_sum(trace, array)
    if array.size > _CAST_BUFFER and not array.contiguous:
        trace.outside.inexact = True
    flat = array if len(array.shape) == 1 else reshaped(trace, array, (-1,))
    return trace.op("add", 0, _pairwise(trace, flat, 0, flat.size))


def _pairwise(trace: Trace, flat: Array, start: int, count: int) -> Atom:
    if count > _PAIRWISE_BLOCK:
        half = count // 2 - count // 2 % _PAIRWISE_WAYS
        left = _pairwise(trace, flat, start, half)
        return trace.op("add", left, _pairwise(trace, flat, start + half, count - half))
    rows, total = count // _PAIRWISE_WAYS, flat.dtype.type(-0.0)
    stride = flat.strides[0]
    if rows:
        sums = []
        for way in range(_PAIRWISE_WAYS):
            first = storage.position(trace, flat, [start + way])
            column = Array(flat.buffer, (rows,), (stride * _PAIRWISE_WAYS,), first)
            sums.append(fold(trace, np.add, column, total, unroll=flat.size <= SMALL_ARRAY))
        while len(sums) > 1:
            sums = [trace.op("add", a, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        total = sums[0]
    for at in range(start + rows * _PAIRWISE_WAYS, start + count):
        total = trace.op("add", total, element(trace, flat, [at]))
    result: Atom = total
    return result


def _mean_with(add_up: Reducer, trace: Trace, array: Array) -> Atom:
    floats = array if array.dtype.kind == "f" else arrays.cast_array(trace, array, FLOAT64)
    return trace.op("div", add_up(trace, floats), array.size)


_mean = partial(_mean_with, _sum)
_IN_SEQUENCE: dict[Reducer, Reducer] = {
    _sum: _running_sum,
    _mean: partial(_mean_with, _running_sum),
}


def _first(trace: Trace, array: Array) -> Atom:
    if not array.size:
        trace.throw(ValueError, "zero-size array to a reduction that has no identity")
    return element(trace, array, [0] * len(array.shape))


def _first_true(trace: Trace, flat: Array) -> Atom:
    at, last = Register(trace, 0), flat.size - 1

    def goes_on() -> Atom:
        is_false = trace.negate(element(trace, flat, [at.get()]))
        return trace.all(is_false, trace.op("lt", at.get(), last))

    with as_long_as(trace, goes_on):
        at.add(1)
    return trace.select(element(trace, flat, [at.get()]), at.get(), 0)


def _position_of_extreme(is_max: bool, trace: Trace, array: Array) -> Atom:
    flat = array if len(array.shape) == 1 else reshaped(trace, array, (-1,))
    if is_max and flat.dtype.kind == "b" and flat.size > SMALL_ARRAY:
        return _first_true(trace, flat)
    best, position = trace.copy(_first(trace, flat)), trace.copy(np.int64(0))

    def consider(index: Index) -> None:
        x, so_far = element(trace, flat, index), trace.copy(best)
        beats = trace.op("lt", so_far, x) if is_max else trace.op("lt", x, so_far)
        wins = trace.any(beats, trace.all(trace.is_nan(x), trace.negate(trace.is_nan(so_far))))
        trace.move(position, trace.select(wins, index[0], trace.copy(position)))
        trace.move(best, trace.select(wins, x, so_far))

    storage.indices(trace, flat.shape, consider)
    return position


_REDUCERS: dict[str, Reducer] = {
    "sum": _sum,
    "mean": _mean,
    "prod": lambda trace, a: fold(trace, np.multiply, a, _accumulator(a)(1)),
    "min": lambda trace, a: fold(trace, np.minimum, a, _first(trace, a)),
    "max": lambda trace, a: fold(trace, np.maximum, a, _first(trace, a)),
    "any": lambda trace, a: fold(trace, np.logical_or, a, np.False_),
    "all": lambda trace, a: fold(trace, np.logical_and, a, np.True_),
    "argmin": partial(_position_of_extreme, False),
    "argmax": partial(_position_of_extreme, True),
}

for _name, _reducer in _REDUCERS.items():
    method(_name, *ARRAY_LIKE)(implements(getattr(np, _name))(partial(_reduce, _reducer)))
implements(np.amin)(partial(_reduce, _REDUCERS["min"]))
implements(np.amax)(partial(_reduce, _REDUCERS["max"]))


@implements(np.count_nonzero)
def _count_nonzero(trace: Trace, a: Value) -> Value:
    def run(array: Array) -> Value:
        count = _running_sum(trace, arrays.cast_array(trace, array, np.dtype(bool)))
        return number(count, type(np.count_nonzero([1])))

    return with_arrays(trace, run, a)


@implements(np.array_equal)
def _array_equal(trace: Trace, a1: Value, a2: Value) -> Value:
    def run(a: Array, b: Array) -> Value:
        if a.shape != b.shape:
            return False
        return number(
            atom_of(_reduce(_REDUCERS["all"], trace, call_ufunc(trace, np.equal, a, b))), bool
        )

    if a1 is None or a2 is None:
        return a1 is a2
    return with_arrays(trace, run, a1, a2)


implements(np.dot, np.matmul)(matrix_product)
method("dot", np.ndarray)(matrix_product)


@implements(np.linalg.norm)
def _norm(trace: Trace, x: Value, ord: Value = None) -> Value:
    order = known(trace, ord, "The order of a norm")

    def run(array: Array) -> Value:
        if order not in (None, 1, 2, np.inf) or (order is not None and len(array.shape) != 1):
            raise Refusal("Kernels have the vector norms of order 1, 2 and infinity")
        floats = array if array.dtype.kind == "f" else arrays.cast_array(trace, array, FLOAT64)
        flat = reshaped(trace, floats, (-1,))
        if order in (None, 2):
            return call_ufunc(trace, np.sqrt, matrix_product(trace, flat, flat))
        sizes = call_ufunc(trace, np.absolute, flat)
        return number(_REDUCERS["sum" if order == 1 else "max"](trace, sizes))

    return with_arrays(trace, run, x)
