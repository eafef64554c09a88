"""NumPy: making, converting, reshaping and joining arrays."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler import arrays, storage
from vecgpu.compiler.arrays import DType, as_array, new_array, with_arrays
from vecgpu.compiler.casts import as_element, to_float, to_index, to_int
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.iteration import unpacked
from vecgpu.compiler.library.table import implements, method, pure
from vecgpu.compiler.operators import truth
from vecgpu.compiler.storage import element
from vecgpu.compiler.subscripts import get_item
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import (
    Array,
    Shape,
    Value,
    dense_strides,
    is_kernel_dtype,
    is_plain,
    kind_of,
    number,
)

ARRAY_LIKE = (np.ndarray, np.generic)

pure(np.arange, np.linspace, np.eye, np.identity, np.dtype, np.finfo, np.iinfo)


def known(trace: Trace, value: Value, what: str) -> Any:
    value = trace.narrowed(value)
    if not is_plain(value):
        raise Refusal(f"{what} must be known at compile time")
    return value


def known_dtype(trace: Trace, dtype: Value) -> DType:
    result: DType = trace.python(np.dtype, known(trace, dtype, "A dtype"))
    storage.check_dtype(result)
    return result


def known_shape(trace: Trace, shape: Value) -> Shape:
    lengths = (
        unpacked(trace, shape) if isinstance(shape, Array) or arrays.is_sequence(shape) else [shape]
    )
    return tuple(known(trace, to_index(trace, n), "An array's shape") for n in lengths)


def known_axis(trace: Trace, axis: Value, ndim: int) -> int:
    along = known(trace, axis, "An axis")
    result: int = trace.python(np.lib.array_utils.normalize_axis_index, along, ndim)
    return result


def optional_dtype(trace: Trace, dtype: Value) -> DType | None:
    return None if dtype is None else known_dtype(trace, dtype)


@implements(np.array)
def _array(trace: Trace, object: Value, dtype: Value = None) -> Value:
    return new_array(trace, object, optional_dtype(trace, dtype))


@implements(np.asarray)
def _asarray(trace: Trace, a: Value, dtype: Value = None) -> Value:
    wanted = optional_dtype(trace, dtype)

    def run(case: Value) -> Value:
        is_ready = isinstance(case, Array) and (wanted is None or case.dtype == wanted)
        return case if is_ready else new_array(trace, case, wanted)

    return trace.dispatch(run, a)


def _scalar_type(kind: type, trace: Trace, value: Value = 0, /) -> Value:
    return arrays.unwrapped(trace, new_array(trace, value, np.dtype(kind)))


for _kind in set(np.sctypeDict.values()):
    if is_kernel_dtype(np.dtype(_kind)):
        implements(_kind)(partial(_scalar_type, _kind))


@implements(np.full)
def _full(trace: Trace, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    lengths = known_shape(trace, shape)

    def run(fill: Array) -> Value:
        trace.python(np.broadcast_to, np.broadcast_to(0, fill.shape), lengths)
        return storage.build(trace, fill.dtype, lengths, partial(arrays.read, trace, fill))

    def convert(fill: Value) -> Value:
        source = fill if kind_of(fill) is int else as_array(trace, fill)
        return trace.dispatch(run, _array(trace, source, dtype))

    return trace.dispatch(convert, fill_value)


def _filled(value: int, trace: Trace, shape: Value, dtype: Value = None) -> Value:
    return _full(trace, shape, value, float if dtype is None else dtype)


@implements(np.full_like)
def _full_like(trace: Trace, a: Value, fill_value: Value, dtype: Value = None) -> Value:
    return with_arrays(
        trace, lambda x: _full(trace, x.shape, fill_value, x.dtype if dtype is None else dtype), a
    )


def _filled_like(value: int, trace: Trace, a: Value, dtype: Value = None) -> Value:
    return _full_like(trace, a, value, dtype)


implements(np.zeros, np.empty)(partial(_filled, 0))
implements(np.ones)(partial(_filled, 1))
implements(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
implements(np.ones_like)(partial(_filled_like, 1))


@implements(np.copy)
def _copy(trace: Trace, a: Value) -> Value:
    return new_array(trace, a)


@method("copy", *ARRAY_LIKE)
def _copy_method(trace: Trace, a: Value) -> Value:
    return storage.copied(trace, a) if isinstance(a, Array) else a


@method("astype", *ARRAY_LIKE)
def _astype(trace: Trace, a: Value, dtype: Value, *, copy: Value = True) -> Value:
    result = (_array if known(trace, copy, "`copy`") else _asarray)(
        trace, a, known_dtype(trace, dtype)
    )
    return result if isinstance(a, Array) else arrays.unwrapped(trace, result)


@method("fill", np.ndarray)
def _fill(trace: Trace, a: Array, value: Value, /) -> None:
    atom = storage.atom_of(trace.dispatch(lambda x: number(as_element(trace, x, a.dtype)), value))
    storage.write(trace, a, lambda index: atom)


@method("item", *ARRAY_LIKE)
def _item(trace: Trace, a: Value) -> Value:
    array = as_array(trace, a)
    if array.size != 1:
        trace.throw(ValueError, "can only convert an array of size 1 to a Python scalar")
    value = number(element(trace, array, [0] * len(array.shape)))
    if array.dtype.kind == "b":
        return number(truth(trace, value), bool)
    return (to_float if array.dtype.kind == "f" else to_int)(trace, value)


@method("tolist", *ARRAY_LIKE)
def _tolist(trace: Trace, a: Value) -> Value:
    if not arrays.shape_of(a):
        return _item(trace, a)
    return trace.new_list([_tolist(trace, row) for row in unpacked(trace, a)])


method("shape", *ARRAY_LIKE, is_property=True)(lambda trace, a: arrays.shape_of(a))
method("ndim", *ARRAY_LIKE, is_property=True)(lambda trace, a: len(arrays.shape_of(a)))
method("size", *ARRAY_LIKE, is_property=True)(lambda trace, a: math.prod(arrays.shape_of(a)))
method("dtype", *ARRAY_LIKE, is_property=True)(lambda trace, a: as_array(trace, a).dtype)


@method("T", *ARRAY_LIKE, is_property=True)
def _transposed(trace: Trace, a: Value) -> Value:
    if len(arrays.shape_of(a)) < 2:
        return a
    trace.outside.note_transpose()
    return Array(a.buffer, a.shape[::-1], a.strides[::-1], a.offset)


@implements(np.squeeze)
@method("squeeze", np.ndarray)
def _squeeze(trace: Trace, a: Value) -> Value:
    def run(x: Array) -> Value:
        kept = [axis for axis, length in enumerate(x.shape) if length != 1]
        shape, strides = (tuple(part[axis] for axis in kept) for part in (x.shape, x.strides))
        return Array(x.buffer, shape, strides, x.offset)

    def unless_scalar(case: Value) -> Value:
        return case if issubclass(kind_of(case), np.generic) else with_arrays(trace, run, case)

    return trace.dispatch(unless_scalar, a)


def reshaped(trace: Trace, array: Array, shape: Shape) -> Array:
    shape = trace.python(np.broadcast_to(False, array.shape).reshape, shape).shape
    if not array.contiguous or (trace.outside.has_transposes and len(array.shape) > 1):
        # NumPy may give a view or a copy here. As twins, the two are exact or refused.
        original, array = array.buffer, storage.copied(trace, array)
        for twin in (original, *original.twins):
            twin.twins.add(array.buffer)
            array.buffer.twins.add(twin)
    return Array(array.buffer, shape, dense_strides(shape), array.offset)


@implements(np.reshape)
@method("reshape", *ARRAY_LIKE)
def _reshape(trace: Trace, a: Value, shape: Value, *more: Value) -> Value:
    lengths = known_shape(trace, (shape, *more) if more else shape)
    return with_arrays(trace, lambda x: reshaped(trace, x, lengths), a)


@implements(np.ravel)
@method("ravel", *ARRAY_LIKE)
def _ravel(trace: Trace, a: Value) -> Value:
    def run(array: Array) -> Value:
        return reshaped(trace, array if array.contiguous else storage.copied(trace, array), (-1,))

    return with_arrays(trace, run, a)


@method("flatten", *ARRAY_LIKE)
def _flatten(trace: Trace, a: Value) -> Value:
    return _ravel(trace, new_array(trace, a))


@implements(np.concatenate)
def _concatenate(trace: Trace, parts: Value, /, axis: Value = 0, *, dtype: Value = None) -> Value:
    along, wanted = known(trace, axis, "An axis"), optional_dtype(trace, dtype)

    def run(*pieces: Array) -> Value:
        blanks = [np.broadcast_to(x.dtype.type(0), x.shape) for x in pieces]
        model = trace.python(np.concatenate, blanks, along, dtype=wanted)
        if along is None or along % model.ndim == 0:
            return arrays.joined(trace, model.dtype, model.shape, list(pieces))
        result, start = _filled(0, trace, model.shape, model.dtype), 0
        for piece in pieces:
            span = slice(start, start := start + piece.shape[along])
            target = get_item(trace, result, (*[slice(None)] * (along % model.ndim), span))
            arrays.assign(trace, target, piece)
        return result

    return with_arrays(trace, run, *unpacked(trace, parts))


@implements(np.append)
def _append(trace: Trace, arr: Value, values: Value, axis: Value = None) -> Value:
    return _concatenate(trace, (arr, values), axis)


@implements(np.stack)
def _stack(trace: Trace, arrays: Value, axis: Value = 0) -> Value:
    along = known(trace, axis, "An axis")

    def widened(piece: Array) -> Value:
        shape = trace.python(np.expand_dims, np.broadcast_to(0, piece.shape), along).shape
        return reshaped(trace, piece, shape)

    pieces = [with_arrays(trace, widened, piece) for piece in unpacked(trace, arrays)]
    return _concatenate(trace, tuple(pieces), along)


@implements(np.hstack)
def _hstack(trace: Trace, tup: Value) -> Value:
    def run(*pieces: Array) -> Value:
        rows = tuple(x if x.shape else reshaped(trace, x, (1,)) for x in pieces)
        return _concatenate(trace, rows, int(bool(rows) and len(rows[0].shape) > 1))

    return with_arrays(trace, run, *unpacked(trace, tup))
