"""NumPy: the same elements, in another shape or order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import INT64
from vecgpu.compiler.library.arguments import (
    ARRAY_LIKE,
    constant,
    known,
    known_axis,
    known_shape,
    row_or_axis,
)
from vecgpu.compiler.numeric import arrays, bounded, indexing, overlaps, read_only, ufuncs
from vecgpu.compiler.numeric.arrays import with_any_arrays, with_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, as_row, capacity_of, extent_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Shape,
    Value,
    dense_strides,
    is_number,
    kind_of,
    whole,
)
from vecgpu.compiler.values.registry import implements, method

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


def _view(function: Callable[..., Any], trace: Trace, a: Value, /, *args: Any, **named: Any) -> Any:
    what = f"Each option of `{function.__name__}`"
    args = constant(trace, args, what)
    named = {key: constant(trace, x, what) for key, x in named.items()}

    def run(case: Value) -> Value:
        if function is np.transpose and not args and not named and not is_number(case):
            return with_any_arrays(trace, partial(_transposed, trace), case)
        result = with_arrays(
            trace, lambda x: viewed(trace, x, lambda model: function(model, *args, **named)), case
        )
        if function in (np.broadcast_to, np.diagonal, np.ndarray.diagonal):
            return trace.dispatch(partial(read_only.view, trace), result)
        stays_scalar = is_number(case) and np.isscalar(function(kind_of(case)(0), *args, **named))
        is_flipped_scalar = function is np.flip and not extent_of(result).capacity
        return arrays.unwrapped(trace, result) if stays_scalar or is_flipped_scalar else result

    return trace.dispatch(run, a)


for _function in (
    *(np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.diagonal),
    *(np.flip, np.fliplr, np.flipud, np.atleast_1d, np.atleast_2d, np.broadcast_to),
):
    implements(_function)(partial(_view, _function))
for _name in ("transpose", "swapaxes", "squeeze", "diagonal"):
    method(_name, np.ndarray)(partial(_view, getattr(np.ndarray, _name)))


@method("T", *ARRAY_LIKE, is_property=True)
def _transposed(trace: Trace, a: Value) -> Value:
    axes = list(range(len(extent_of(a).capacity)))
    if len(axes) < 2:
        return a
    trace.captures.note_transpose()
    return bounded.section(trace, a, axes[::-1], ())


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
@method("reshape", *ARRAY_LIKE)
def _reshape(trace: Trace, a: Value, shape: Value, *more: Value) -> Value:
    lengths = known_shape(trace, (shape, *more) if more else shape)
    return with_arrays(trace, lambda x: _reshaped(trace, x, lengths), a)


@implements(np.ravel)
@method("ravel", *ARRAY_LIKE)
def _ravel(trace: Trace, a: Value) -> Value:
    def run(array: AnyArray) -> Value:
        if isinstance(array, Array):
            source = array if array.contiguous else storage.copied(trace, array)
            return _reshaped(trace, source, (-1,))
        copy = bounded.flattened(trace, array)
        storage.mark_may_alias(array.capacity.buffer, capacity_of(copy).buffer)
        return copy

    return with_any_arrays(trace, run, a)


@method("flat", np.ndarray, is_property=True)
def _flat(trace: Trace, a: Value) -> Value:
    def run(array: Array) -> Value:
        row = as_row(trace, array) if array.contiguous else _reshaped(trace, array, (-1,))
        return indexing.flat(capacity_of(row))

    return with_arrays(trace, run, a)


@method("flatten", *ARRAY_LIKE)
def _flatten(trace: Trace, a: Value) -> Value:
    def run(array: AnyArray) -> Value:
        if isinstance(array, Bounded):
            return bounded.flattened(trace, array)
        return whole(storage.copied(trace, array).buffer, (array.size,))

    return with_any_arrays(trace, run, a)


def _gathered(
    trace: Trace, array: Array, shape: Shape, place_of: Callable[[Index], Index]
) -> Array:
    return storage.build(trace, array.dtype, shape, lambda i: element(trace, array, place_of(i)))


@implements(np.roll)
def _roll(trace: Trace, a: Value, shift: Value, axis: Value = None) -> Value:
    axes = constant(trace, axis, "An axis")
    is_many = bool(extent_of(shift).capacity) or arrays.is_sequence(shift)
    shifts = [to_index(trace, x) for x in (unpacked(trace, shift) if is_many else [shift])]

    def roll(array: Array, along: int, count: Value) -> Array:
        length = array.shape[along]
        if not array.size:
            return storage.copied(trace, array)
        if isinstance(count, int):
            result, cut = storage.blank(trace, array.dtype, array.shape), count % length
            for to, of in [
                (slice(cut, None), slice(length - cut)),
                (slice(cut), slice(length - cut, None)),
            ]:
                target, source = (part(trace, x, along, s) for x, s in [(result, to), (array, of)])
                arrays.assign(trace, target, source)
            return result
        back = ufuncs.floor_divmod(trace, atom_of(count), np.int64(length))[1]

        def place_of(index: Index) -> Index:
            at = trace.op("sub", index[along], back)
            at = trace.select(trace.op("lt", at, 0), trace.op("add", at, length), at)
            return [*index[:along], at, *index[along + 1 :]]

        return _gathered(trace, array, array.shape, place_of)

    def run(array: Array) -> Value:
        result = array if axes is not None else capacity_of(as_row(trace, array))
        places = np.arange(len(shifts)) if is_many else 0
        for at, along in trace.python(np.broadcast, places, 0 if axes is None else axes):
            result = roll(result, known_axis(trace, along, len(result.shape)), shifts[at])
        return whole(result.buffer, array.shape)

    return with_arrays(trace, run, a)


def part(trace: Trace, array: AnyArray, axis: int, key: Value) -> Value:
    """Index one axis."""
    return indexing.get_item(trace, array, (*[slice(None)] * axis, key))


@implements(np.tile)
def _tile(trace: Trace, A: Value, reps: Value) -> Value:
    counts = known_shape(trace, reps)

    def run(array: Array) -> Value:
        ndim = max(len(counts), len(array.shape))
        lengths, times = (((1,) * ndim + x)[len(x) :] for x in (array.shape, counts))
        pairs = tuple(n for pair in zip(times, lengths, strict=True) for n in pair)
        spread = viewed(
            trace,
            array,
            lambda x: np.broadcast_to(
                np.expand_dims(x[(None,) * (ndim - x.ndim) + (...,)], tuple(range(0, 2 * ndim, 2))),
                pairs,
            ),
        )
        shape = tuple(n * count for n, count in zip(lengths, times, strict=True))
        return whole(storage.copied(trace, spread).buffer, shape)

    return with_arrays(trace, run, A)


@implements(np.repeat)
@method("repeat", *ARRAY_LIKE)
def _repeat(trace: Trace, a: Value, repeats: Value, axis: Value = None) -> Value:
    counts = constant(trace, repeats, "The number of repeats")

    def run(array: Array) -> Value:
        is_flat = axis is None or not array.shape
        source = capacity_of(as_row(trace, array)) if is_flat else array
        along = known_axis(trace, 0 if axis is None else axis, len(source.shape))
        before, length, after = source.shape[:along], source.shape[along], source.shape[along + 1 :]
        if isinstance(counts, tuple):
            places = trace.python(np.repeat, np.arange(length), counts)
            return indexing.taken(trace, source, storage.of_data(trace, places), along)
        shape = (*before, length, counts, *after)
        spread = viewed(
            trace, source, lambda x: np.broadcast_to(np.expand_dims(x, along + 1), shape)
        )
        return whole(storage.copied(trace, spread).buffer, (*before, length * int(counts), *after))

    return with_arrays(trace, run, a)


@implements(np.take)
@method("take", np.ndarray)
def _take(trace: Trace, a: Value, indices: Value, axis: Value = None) -> Value:
    def run(array: AnyArray, places: AnyArray) -> Value:
        if places.dtype.kind == "f" and capacity_of(places).size:
            raise Unsupported("`take` needs integers")
        source, along = row_or_axis(trace, array, axis)
        return part(trace, source, along, arrays.cast_array(trace, places, INT64))

    return with_any_arrays(trace, run, a, indices)


@implements(np.diag)
def _diag(trace: Trace, v: Value, k: Value = 0) -> Value:
    offset = known(trace, k, "A diagonal's offset")

    def run(array: Array) -> Value:
        if len(array.shape) not in (1, 2):
            trace.throw(ValueError, "Input must be 1- or 2-d.")
        if len(array.shape) == 2:
            return read_only.view(trace, viewed(trace, array, lambda x: x.diagonal(offset)))
        size = array.size + abs(offset)
        result = storage.build(trace, array.dtype, (size, size), lambda _: array.dtype.type(0))
        arrays.assign(trace, viewed(trace, result, lambda x: x.diagonal(offset)), array)
        return result

    return with_arrays(trace, run, v)


@implements(np.fill_diagonal)
def _fill_diagonal(trace: Trace, a: Value, val: Value) -> None:
    def run(array: Value, value: Value) -> None:
        if not isinstance(array, Array) or len(array.shape) != 2 or not is_number(value):
            raise Unsupported("In a kernel, `fill_diagonal` takes a matrix and a number")
        arrays.assign(trace, viewed(trace, array, np.diagonal), value)

    trace.dispatch(run, a, val)


@implements(np.meshgrid)
def _meshgrid(trace: Trace, *xi: Value, indexing: Value = "xy") -> Value:
    order = known(trace, indexing, "`indexing`")

    def run(*axes: Array) -> Value:
        rows = [capacity_of(as_row(trace, x)) for x in axes]

        def grid(at: int, model: NumPyArray) -> NumPyArray:
            models = [model if k == at else np.zeros(x.size) for k, x in enumerate(rows)]
            return np.meshgrid(*models, indexing=order, copy=False)[at]

        views = (viewed(trace, row, partial(grid, at)) for at, row in enumerate(rows))
        return tuple(storage.copied(trace, view) for view in views)

    return with_arrays(trace, run, *xi)
