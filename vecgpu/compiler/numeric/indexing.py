"""`array[key]`, for reading and writing."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import BOOL, INT64, Atom, Var
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.numeric import arrays, bounded, overlaps, slices
from vecgpu.compiler.numeric.bounded import (
    AnyArray,
    Extent,
    Length,
    capacity_of,
    extent_of,
    ndim_of,
)
from vecgpu.compiler.numeric.casts import as_element, as_operand, to_index
from vecgpu.compiler.numeric.doubts import uncaught
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Scalar,
    Span,
    Value,
    describe,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of


class Selection(NamedTuple):
    """The elements that arrays of indices pick: for each index of the result, one of `source`."""

    source: Array
    extent: Extent
    place_of: Callable[[Index], Index]


def checked_index(trace: Trace, key: Value, length: Length) -> int | Var:
    """An index within bounds, counted from the end if it is negative."""
    index = to_index(trace, key)
    detail = "" if isinstance(length, Var) else f" for a length of {length}"
    message = f"index out of range{detail}"
    if not isinstance(index, Scalar) and not isinstance(length, Var):
        if not -length <= index < length:
            trace.throw(IndexError, f"{message}: {index}")
        return index % length
    if length == 0:
        trace.throw(IndexError, message)
    at, limits = atom_of(index), (trace.op("neg", length), trace.op("sub", length, 1))
    trace.throw_if(trace.outside_range(at, *limits), IndexError, message)
    return bounded.as_length(trace.select(trace.op("lt", at, 0), trace.op("add", at, length), at))


def get_item(trace: Trace, array: AnyArray, key: Value) -> Value:
    def run(*keys: Value) -> Value:
        if any(isinstance(k, AnyArray) for k in keys):
            source, extent, place_of = _selection(trace, array, keys)
            return arrays.array_or_scalar(
                trace, array.dtype, extent, lambda index: element(trace, source, place_of(index))
            )
        view = _view(trace, array, keys)
        if _is_element(view, keys):
            return arrays.unwrapped(trace, view)
        return arrays.cast_array(trace, view, view.dtype) if _is_flat(array) else view

    return _with_keys(trace, run, key)


def set_item(trace: Trace, array: AnyArray, key: Value, value: Value) -> None:
    def run(*keys: Value) -> None:
        if any(isinstance(k, AnyArray) for k in keys):
            source = arrays.unlisted(trace, value, array.dtype)
            trace.dispatch(partial(_set_selected, trace, array, keys), source)
            return
        view = _view(trace, array, keys)
        if not _is_element(view, keys):
            arrays.assign(trace, view, value)
            return
        atom = atom_of(trace.dispatch(as_one, value))
        bounded.write(trace, view, lambda index: atom)

    def as_one(case: Value) -> Value:
        if arrays.is_sequence(case):
            raise Unsupported("A sequence cannot be stored as one element")
        return number(as_element(trace, case, array.dtype))

    if not _is_flat(array):
        _with_keys(trace, run, key)
        return
    overlaps.check_flat(trace, array, (key, value))
    is_repeated = not all(is_number(x) for _, x in cases_of(value, trace.flow))
    # NumPy repeats or cuts values that do not fit.
    with uncaught(trace) if is_repeated else nullcontext():
        _with_keys(trace, run, key)


def update(
    trace: Trace, array: AnyArray, key: Value, operand: AnyArray, combine: Callable[..., Atom]
) -> None:
    """`ufunc.at`, which visits an element as often as the key names it."""

    def run(*keys: Value) -> None:
        if any(isinstance(k, AnyArray) for k in keys):
            target, extent, place_of = _selection(trace, array, keys)
        else:
            view = _view(trace, array, keys)
            target, extent, place_of = Selection(capacity_of(view), extent_of(view), lambda i: i)
        value_at = arrays.source_for(trace, array, extent, operand, operand.dtype)
        bounded.scatter(trace, target, extent, place_of, value_at, combine)

    _with_keys(trace, run, key)


def taken(trace: Trace, array: AnyArray, places: AnyArray, axis: int) -> AnyArray:
    """`np.take`, for places that are within bounds."""
    source, extent, place_of = _gathering(trace, array, {axis: places}, axis)
    return bounded.build(trace, array.dtype, extent, lambda i: element(trace, source, place_of(i)))


def nonzero_places(trace: Trace, array: AnyArray) -> AnyArray:
    """`np.argwhere`."""
    data = storage.known_data(trace, array) if isinstance(array, Array) else None
    if data is not None:
        return storage.constant(trace, np.argwhere(data))
    extent = extent_of(array)
    is_set = arrays.reader(trace, array, BOOL)
    return bounded.collected(
        trace, extent, is_set, INT64, len(extent.capacity), lambda i: list(map(as_index, i))
    )


def nonzero(trace: Trace, array: AnyArray) -> tuple[AnyArray, ...]:
    places = nonzero_places(trace, array)
    return tuple(bounded.section(trace, places, [0], [at]) for at in range(ndim_of(array)))


def _with_keys(trace: Trace, function: Callable[..., Value], key: Value) -> Value:
    """Call `function` with the parts of a key: ints, slices, arrays, None and `...`."""

    def convert(part: Value) -> Value:
        if part is None or part is ... or isinstance(part, slice | Span):
            return part
        if arrays.is_sequence(part) or isinstance(part, AnyArray):
            return trace.dispatch(partial(checked, part), arrays.as_any_array(trace, part))
        kind = kind_of(part)
        if issubclass(kind, float | np.floating):
            trace.throw(IndexError, "only integers and slices are valid indices, not floats")
        if kind is bool or not issubclass(kind, int | np.integer):
            raise Unsupported(f"Kernels cannot index an array with {describe(part)}")
        return to_index(trace, part)

    def checked(part: Value, array: AnyArray) -> Value:
        capacity = capacity_of(array)
        if not capacity.size and arrays.is_sequence(part):
            return arrays.cast_array(trace, capacity, INT64)
        if array.dtype.kind == "f":
            trace.throw(IndexError, "arrays used as indices must be of integer (or boolean) type")
        if array.dtype == BOOL and not capacity.shape:
            raise Unsupported("Kernels cannot index an array with one bool")
        return array

    parts = arrays.items_of(trace, key) if isinstance(key, tuple) else (key,)
    return trace.dispatch(function, *(trace.dispatch(convert, part) for part in parts))


def flat(row: Array) -> Bounded:
    """`array.flat`. Unlike an array, it gives copies when it is sliced."""
    return Bounded(row, row.shape, is_window=True)


def _is_flat(array: AnyArray) -> bool:
    return isinstance(array, Bounded) and extent_of(array).is_fixed


def _is_mask(key: Value) -> bool:
    return isinstance(key, AnyArray) and key.dtype == BOOL


def _axes_used(key: Value) -> int:
    return ndim_of(key) if _is_mask(key) else int(key is not None and key is not ...)


def _is_element(view: AnyArray, keys: tuple[Value, ...]) -> bool:
    return not capacity_of(view).shape and not any(k is ... for k in keys)


def _spelled_out(trace: Trace, array: AnyArray, keys: tuple[Value, ...]) -> list[Value]:
    """The keys, with slices for the axes that they leave out. `...` stays, and takes none."""
    shape = capacity_of(array).shape
    used = sum(map(_axes_used, keys))
    dots = [at for at, k in enumerate(keys) if k is ...]
    if used > len(shape) or len(dots) > 1:
        trace.throw(IndexError, f"too many indices for an array of shape {shape}")
    rest = dots[0] if dots else len(keys)
    return [*keys[:rest], *[slice(None)] * (len(shape) - used), *keys[rest:]]


def _view(trace: Trace, array: AnyArray, keys: tuple[Value, ...]) -> AnyArray:
    """Basic indexing."""
    capacity, whole = capacity_of(array), extent_of(array)
    parts: list[Extent] = []
    strides: list[int] = []
    starts: list[Length] = []
    for k in _spelled_out(trace, array, keys):
        axis = len(starts)
        if k is None:
            parts.append(Extent.of((1,)))
            strides.append(0)
        elif k == slice(None):
            starts.append(0)
            parts.append(whole.along([axis]))
            strides.append(capacity.strides[axis])
        elif isinstance(k, slice | Span):
            cut = slices.resolved(trace, k, whole.lengths[axis], capacity.shape[axis])
            is_window = cut.is_window and (whole.is_window or isinstance(k, Span))
            starts.append(cut.start)
            parts.append(Extent((cut.capacity,), (cut.length,), is_window))
            strides.append(cut.step * capacity.strides[axis])
        elif k is not ...:
            starts.append(checked_index(trace, k, whole.lengths[axis]))
            if isinstance(starts[-1], int) and isinstance(k, int) and k >= capacity.shape[axis]:
                trace.throw(IndexError, "index out of range")
    extent, offset = bounded.chained(*parts), storage.position(trace, capacity, starts)
    view = Array(capacity.buffer, extent.capacity, tuple(strides), offset)
    overlaps.note_view(view)
    return bounded.within(view, extent)


def _selection(trace: Trace, array: AnyArray, keys: tuple[Value, ...]) -> Selection:
    """NumPy's advanced indexing, in which plain integers count as arrays too."""
    keys = tuple(_spelled_out(trace, array, keys))
    advanced = [at for at, k in enumerate(keys) if is_number(k) or isinstance(k, AnyArray)]
    basic = [slice(None) if at in advanced else k for at, k in enumerate(keys)]
    for at in reversed(advanced):
        basic[at : at + 1] *= _axes_used(keys[at])
    view = _view(trace, array, tuple(basic))
    lengths, axis = extent_of(view).lengths, 0
    places: dict[int, Value] = {}
    for at, k in enumerate(keys):
        if _is_mask(k):
            pairs = zip(extent_of(k).lengths, lengths[axis:], strict=False)
            is_misfit = trace.any(*(trace.op("ne", *pair) for pair in pairs))
            trace.throw_if(is_misfit, IndexError, "the mask's shape does not match the array's")
            places |= enumerate(nonzero(trace, bounded.one_array(k)), axis)
        elif at in advanced:
            places[axis] = _checked_places(trace, k, lengths[axis])
        axis += 1 if k is None else _axes_used(k)
    are_adjacent = advanced[-1] - advanced[0] < len(advanced)
    if are_adjacent and min(places):
        trace.captures.note_transpose()
    return _gathering(trace, view, places, min(places) if are_adjacent else 0)


def _checked_places(trace: Trace, key: Value, length: Length) -> Value:
    def value_at(index: Index) -> Atom:
        at = number(trace.cast(arrays.read(trace, key, index), INT64), int)
        return as_index(checked_index(trace, at, length))

    return arrays.array_or_scalar(trace, INT64, extent_of(key), value_at)


def _gathering(trace: Trace, array: AnyArray, places: dict[int, Value], first: int) -> Selection:
    """`places` has the indices for some axes. Their common shape starts at the axis `first`."""
    whole = extent_of(array)
    common = bounded.broadcast(trace, *map(extent_of, places.values()))
    rest = [axis for axis in range(len(whole.capacity)) if axis not in places]
    end = first + len(common.capacity)

    def place_of(index: Index) -> Index:
        others = iter([*index[:first], *index[end:]])
        return [
            arrays.read(trace, places[axis], index[first:end]) if axis in places else next(others)
            for axis in range(len(whole.capacity))
        ]

    extent = bounded.chained(whole.along(rest[:first]), common, whole.along(rest[first:]))
    return Selection(capacity_of(array), extent, place_of)


def _set_selected(trace: Trace, array: AnyArray, keys: tuple[Value, ...], value: Value) -> None:
    mask = keys[0]
    is_whole_mask = len(keys) == 1 and _is_mask(mask) and extent_of(mask) == extent_of(array)
    if is_whole_mask and is_number(value):
        new = as_operand(trace, value, array.dtype)
        is_chosen = arrays.source_for(trace, array, extent_of(array), mask, BOOL)
        old = arrays.reader(trace, array, array.dtype)
        bounded.write(trace, array, lambda index: trace.select(is_chosen(index), new, old(index)))
        return
    target, extent, place_of = _selection(trace, array, keys)
    if is_number(value):
        value = number(as_operand(trace, value, array.dtype))
    bounded.scatter(trace, target, extent, place_of, arrays.source_for(trace, array, extent, value))
