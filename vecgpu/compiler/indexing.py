"""`array[key]`, for reading and writing."""

from __future__ import annotations

from functools import partial

import numpy as np

from vecgpu.compiler import arrays, storage
from vecgpu.compiler.casts import as_element, as_operand, to_index
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.ir import BOOL, Atom, Var
from vecgpu.compiler.storage import atom_of
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Array, Scalar, Value, describe, is_number, kind_of, number


def checked_index(trace: Trace, key: Value, length: int) -> int | Var:
    """An index within bounds, counted from the end if it is negative."""
    index = to_index(trace, key)
    message = f"index out of range for a length of {length}"
    if not isinstance(index, Scalar):
        if not -length <= index < length:
            trace.throw(IndexError, f"{message}: {index}")
        return index % length
    if not length:
        trace.throw(IndexError, message)
    at = index.var
    trace.throw_if(trace.outside_range(at, -length, length - 1), IndexError, message)
    wrapped = trace.select(trace.op("lt", at, 0), trace.op("add", at, length), at)
    assert isinstance(wrapped, Var)
    return wrapped


def get_item(trace: Trace, array: Array, key: Value) -> Value:
    view, is_element = _view(trace, array, key)
    return number(storage.element(trace, view, ()), array.dtype.type) if is_element else view


def set_item(trace: Trace, array: Array, key: Value, value: Value) -> None:
    if isinstance(key, Array) and key.dtype == BOOL and key.shape == array.shape:
        trace.dispatch(partial(_set_where, trace, array, key), value)
        return
    view, is_element = _view(trace, array, key)
    if not is_element:
        arrays.assign(trace, view, value)
        return

    def convert(case: Value) -> Value:
        if arrays.is_sequence(case):
            raise Refusal("A sequence cannot be stored as one element")
        return number(as_element(trace, case, array.dtype))

    atom = atom_of(trace.dispatch(convert, value))
    storage.write(trace, view, lambda index: atom)


def _set_where(trace: Trace, array: Array, mask: Array, value: Value) -> None:
    if not is_number(value):
        raise Refusal("Through a mask, kernels assign only one number", "Use `np.where`")
    new = as_operand(trace, value, array.dtype)

    def value_at(index: storage.Index) -> Atom:
        is_chosen, old = (storage.element(trace, x, index) for x in (mask, array))
        return trace.select(is_chosen, new, old)

    arrays.assign(trace, array, storage.build(trace, array.dtype, array.shape, value_at))


def _view(trace: Trace, array: Array, key: Value) -> tuple[Array, bool]:
    """Basic indexing. Also says whether NumPy would return a scalar."""
    keys = list(key) if type(key) is tuple else [key]
    ndim = len(array.shape)
    used = sum(k is not None and k is not ... for k in keys)
    if used > ndim:
        trace.throw(IndexError, f"too many indices for an array of shape {array.shape}")
    dots = [at for at, k in enumerate(keys) if k is ...]
    rest = dots[0] if dots else len(keys)
    keys[rest : rest + 1] = [slice(None)] * (ndim - used)

    shape: list[int] = []
    strides: list[int] = []
    starts: list[int | Var] = []
    for k in keys:
        axis = len(starts)
        if k is None:
            shape.append(1)
            strides.append(0)
        elif isinstance(k, slice):
            taken = trace.python(range(array.shape[axis]).__getitem__, k)
            starts.append(taken.start if taken else 0)
            shape.append(len(taken))
            strides.append(taken.step * array.strides[axis])
        else:
            whole = trace.dispatch(partial(_array_index, trace), k)
            starts.append(checked_index(trace, whole, array.shape[axis]))
    offset = storage.position(trace, array, starts)
    return Array(array.buffer, tuple(shape), tuple(strides), offset), not shape and not dots


def _array_index(trace: Trace, key: Value) -> Value:
    kind = kind_of(key)
    if issubclass(kind, float | np.floating):
        trace.throw(IndexError, "only integers and slices are valid indices, not floats")
    if kind is bool or not issubclass(kind, int | np.integer):
        raise Refusal(
            f"Kernels index arrays with integers and constant slices, not with {describe(key)}",
            "Use a loop or `np.where`",
        )
    return to_index(trace, key)


def taken(trace: Trace, array: Array, places: Array, axis: int) -> Array:
    """`np.take`, for places that are within bounds."""
    end = axis + len(places.shape)

    def value_at(index: storage.Index) -> Atom:
        at = storage.element(trace, places, index[axis:end])
        return storage.element(trace, array, [*index[:axis], at, *index[end:]])

    shape = array.shape[:axis] + places.shape + array.shape[axis + 1 :]
    return storage.build(trace, array.dtype, shape, value_at)
