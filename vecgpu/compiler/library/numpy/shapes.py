"""NumPy: the same elements, in another shape or order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import INT64, Atom
from vecgpu.compiler.library.arguments import (
    ARRAY_TYPES,
    ArrayLike,
    Case,
    FixedArray,
    Known,
    KnownInts,
    KnownShape,
    constant,
    known,
    known_axis,
    known_shape,
    row_or_axis,
)
from vecgpu.compiler.library.entries import converting, implements, method
from vecgpu.compiler.numeric import arrays, bounded, indexing, overlaps, read_only, ufuncs
from vecgpu.compiler.numeric.arrays import with_any_arrays, with_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, as_row, capacity_of, ndim_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Buffer,
    Number,
    Shape,
    Value,
    dense_strides,
    is_number,
    kind_of,
    whole,
)
from vecgpu.introspect.plain import is_plain

NumPyArray = np.ndarray[Any, Any]


def viewed(trace: Trace, array: Array, rearrange: Callable[[NumPyArray], NumPyArray]) -> Array:
    """The view that NumPy makes. It is shown a stand-in with the same strides, never read."""
    model = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), array.shape, array.strides)
    view = trace.python(rearrange, model)
    starts = [x.__array_interface__["data"][0] for x in (view, model)]
    shift = starts[0] - starts[1] if view.size > 0 and model.ndim > 0 else 0
    moved = storage.position(trace, Array(array.buffer, (1,), (1,), array.offset), [shift])
    steps = [abs(step) for step, n in zip(view.strides, view.shape, strict=True) if n > 1 and step]
    if steps != sorted(steps, reverse=True):
        trace.captures.note_transpose()
    result = Array(array.buffer, view.shape, view.strides, moved)
    overlaps.note_view(result)
    return result


@converting
def _view(
    function: Callable[..., NumPyArray], trace: Trace, a: Case, /, *args: Value, **named: Value
) -> Value:
    what = f"Each option of `{function.__name__}`"
    args = constant(trace, args, what)
    named = {key: constant(trace, x, what) for key, x in named.items()}
    if function is np.transpose and not args and not named and not is_number(a):
        return with_any_arrays(trace, partial(_transposed, trace), a)
    result = with_arrays(
        trace, lambda x: viewed(trace, x, lambda model: function(model, *args, **named)), a
    )
    if function in (np.broadcast_to, np.diagonal, sliding_window_view):
        return trace.dispatch(partial(read_only.view, trace), result)
    stays_scalar = is_number(a) and np.isscalar(function(kind_of(a)(0), *args, **named))
    is_flipped_scalar = function is np.flip and not ndim_of(result)
    return arrays.unwrapped(trace, result) if stays_scalar or is_flipped_scalar else result


for _function in (
    *(np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims),
    *(np.flip, np.fliplr, np.flipud, np.atleast_1d, np.atleast_2d, np.broadcast_to),
    sliding_window_view,
):
    implements(_function)(partial(_view, _function))
for _name in ("transpose", "swapaxes", "squeeze"):
    method(_name, np.ndarray)(partial(_view, getattr(np.ndarray, _name)))


@implements(np.diagonal)
@method("diagonal", np.ndarray)
def _diagonal(
    trace: Trace, a: Case, offset: Value = 0, axis1: Value = 0, axis2: Value = 1
) -> Value:
    is_matrix = isinstance(a, Array) and len(a.shape) == 2 and (axis1, axis2) == (0, 1)
    if is_plain(trace.narrowed(offset)) or not isinstance(a, Array) or not is_matrix:
        return _view(np.diagonal, trace, a, offset, axis1, axis2)
    (rows, columns), op, zero = a.shape, trace.op, np.int64(0)
    at = atom_of(to_index(trace, offset))
    is_vast = trace.outside_range(at, -(2**31), 2**31 - 1)
    trace.throw_if(is_vast, OverflowError, "the offset does not fit a C int")
    row, column = (ufuncs.maximum(trace, zero, x) for x in (op("neg", at), at))
    left = ufuncs.minimum(trace, op("sub", rows, row), op("sub", columns, column))
    # An empty diagonal may start past the array's end.
    start = trace.select(op("lt", 0, left), storage.position(trace, a, [row, column]), zero)
    line = Array(a.buffer, (min(a.shape),), (sum(a.strides),), bounded.as_length(start))
    view = read_only.view(trace, line)
    extent = bounded.Extent(line.shape, (bounded.at_most(trace, left, min(a.shape)),), False)
    return bounded.within(view, extent)


@method("T", *ARRAY_TYPES, is_property=True)
def _transposed(trace: Trace, a: AnyArray | Number) -> Value:
    if not isinstance(a, AnyArray) or ndim_of(a) < 2:
        return a
    trace.captures.note_transpose()
    return bounded.section(trace, a, range(ndim_of(a))[::-1], ())


@implements(np.rot90)
def _rot90(trace: Trace, m: Value, k: Value = 1, axes: Value = (0, 1)) -> Value:
    turns = ufuncs.floor_divmod(trace, atom_of(to_index(trace, k)), np.int64(4))[1]
    cases = [
        (partial(trace.op, "eq", turns, count), partial(_view, np.rot90, trace, m, count, axes))
        for count in range(4)
    ]
    if isinstance(k, int | np.integer):
        return cases[k % 4][1]()
    return trace.switch(cases[:3], cases[3][1])


def _reshaped(trace: Trace, array: Array, shape: Shape) -> Array:
    shape = trace.python(np.broadcast_to(False, array.shape).reshape, shape).shape
    if not array.contiguous or (trace.captures.has_transposes and len(array.shape) > 1):
        array = storage.copy_or_view(trace, array)
    return Array(array.buffer, shape, dense_strides(shape), array.offset)


@implements(np.reshape)
@method("reshape", *ARRAY_TYPES)
def _reshape(trace: Trace, a: FixedArray, shape: Value, *more: Value) -> Value:
    return _reshaped(trace, a, known_shape(trace, (shape, *more) if more else shape))


@implements(np.ravel)
@method("ravel", *ARRAY_TYPES)
def _ravel(trace: Trace, a: ArrayLike) -> Value:
    if isinstance(a, Array):
        return _reshaped(trace, a if a.contiguous else storage.copied(trace, a), (-1,))
    copy = bounded.flattened(trace, a)
    storage.mark_may_alias(a.capacity.buffer, capacity_of(copy).buffer)
    return copy


@method("flat", np.ndarray, is_property=True)
def _flat(trace: Trace, a: FixedArray) -> Value:
    row = as_row(trace, a) if a.contiguous else _reshaped(trace, a, (-1,))
    return indexing.flat(capacity_of(row))


@method("flatten", *ARRAY_TYPES)
def _flatten(trace: Trace, a: ArrayLike) -> Value:
    if isinstance(a, Array):
        return whole(storage.copied(trace, a).buffer, (a.size,))
    return bounded.flattened(trace, a)


def _rolled(trace: Trace, array: Array, axis: int, count: Value) -> Array:
    length = array.shape[axis]
    if not array.size:
        return storage.copied(trace, array)
    if isinstance(count, int):
        result, cut = storage.blank(trace, array.dtype, array.shape), count % length
        head, tail = slice(length - cut), slice(length - cut, None)
        for to, of in [(slice(cut, None), head), (slice(cut), tail)]:
            target = bounded.one_array(part(trace, result, axis, to))
            arrays.assign(trace, target, part(trace, array, axis, of))
        return result
    back = ufuncs.floor_divmod(trace, atom_of(count), np.int64(length))[1]

    def value_at(index: Index) -> Atom:
        at = trace.op("sub", index[axis], back)
        at = trace.select(trace.op("lt", at, 0), trace.op("add", at, length), at)
        return element(trace, array, [*index[:axis], at, *index[axis + 1 :]])

    return storage.build(trace, array.dtype, array.shape, value_at)


@implements(np.roll)
def _roll(trace: Trace, a: FixedArray, shift: Value, axis: KnownInts = None) -> Value:
    is_many = bool(ndim_of(shift)) or arrays.is_sequence(shift)
    shifts = [to_index(trace, x) for x in (unpacked(trace, shift) if is_many else [shift])]
    result = a if axis is not None else capacity_of(as_row(trace, a))
    places = np.arange(len(shifts)) if is_many else 0
    for at, along in trace.python(np.broadcast, places, 0 if axis is None else axis):
        result = _rolled(trace, result, known_axis(trace, along, len(result.shape)), shifts[at])
    return whole(result.buffer, a.shape)


def part(trace: Trace, array: AnyArray, axis: int, key: Value) -> Value:
    """Index one axis."""
    return indexing.get_item(trace, array, (*[slice(None)] * axis, key))


def _stretched(trace: Trace, array: Array, new_axes: Iterable[int], shape: Shape) -> Buffer:
    """The elements of an array that is given new axes, and is broadcast along them."""
    view = viewed(trace, array, lambda x: np.broadcast_to(np.expand_dims(x, (*new_axes,)), shape))
    return storage.copied(trace, view).buffer


@implements(np.tile)
def _tile(trace: Trace, A: FixedArray, reps: KnownShape) -> Value:
    ndim = max(len(reps), len(A.shape))
    times, lengths = (((1,) * ndim + x)[len(x) :] for x in (reps, A.shape))
    pairs = list(zip(times, lengths, strict=True))
    first = 2 * (ndim - len(A.shape))
    buffer = _stretched(trace, A, [*range(first), *range(first, 2 * ndim, 2)], sum(pairs, ()))
    return whole(buffer, tuple(map(math.prod, pairs)))


@implements(np.repeat)
@method("repeat", *ARRAY_TYPES)
def _repeat(trace: Trace, a: FixedArray, repeats: KnownInts, axis: Value = None) -> Value:
    source = capacity_of(as_row(trace, a)) if axis is None or not a.shape else a
    along = known_axis(trace, 0 if axis is None else axis, len(source.shape))
    before, length, after = source.shape[:along], source.shape[along], source.shape[along + 1 :]
    if not isinstance(repeats, int | np.integer):
        places = trace.python(np.repeat, np.arange(length), repeats)
        return indexing.taken(trace, source, storage.of_data(trace, places), along)
    buffer = _stretched(trace, source, [along + 1], (*before, length, repeats, *after))
    return whole(buffer, (*before, length * int(repeats), *after))


@implements(np.take)
@method("take", np.ndarray)
def _take(trace: Trace, a: ArrayLike, indices: ArrayLike, axis: Value = None) -> Value:
    if indices.dtype.kind == "f" and capacity_of(indices).size:
        raise Unsupported("`take` needs integers")
    source, along = row_or_axis(trace, a, axis)
    return part(trace, source, along, arrays.cast_array(trace, indices, INT64))


@implements(np.diag)
def _diag(trace: Trace, v: FixedArray, k: Value = 0) -> Value:
    if len(v.shape) not in (1, 2):
        trace.throw(ValueError, "Input must be 1- or 2-d.")
    if len(v.shape) == 2:
        return _diagonal(trace, v, k)
    offset = known(trace, k, "`k`")
    result = storage.build(trace, v.dtype, (v.size + abs(offset),) * 2, lambda _: v.dtype.type(0))
    arrays.assign(trace, viewed(trace, result, lambda x: x.diagonal(offset)), v)
    return result


@implements(np.fill_diagonal)
def _fill_diagonal(trace: Trace, a: Case, val: Case) -> None:
    if not isinstance(a, Array) or len(a.shape) != 2 or not is_number(val):
        raise Unsupported("In a kernel, `fill_diagonal` takes a matrix and a number")
    arrays.assign(trace, viewed(trace, a, np.diagonal), val)


@implements(np.meshgrid)
def _meshgrid(trace: Trace, *xi: FixedArray, indexing: Known[Literal["xy", "ij"]] = "xy") -> Value:
    rows = [capacity_of(as_row(trace, x)) for x in xi]

    def grid(at: int, model: NumPyArray) -> NumPyArray:
        models = [model if k == at else np.zeros(x.size) for k, x in enumerate(rows)]
        return np.meshgrid(*models, indexing=indexing, copy=False)[at]

    views = (viewed(trace, row, partial(grid, at)) for at, row in enumerate(rows))
    return tuple(storage.copied(trace, view) for view in views)
