"""NumPy: joining, padding and splitting arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.library.arguments import (
    constant,
    delivered,
    extent_for,
    known,
    known_axis,
    optional_dtype,
    row_or_axis,
)
from vecgpu.compiler.library.numpy.shapes import part
from vecgpu.compiler.numeric import arrays, bounded, indexing, slices
from vecgpu.compiler.numeric.arrays import DType, with_any_arrays, with_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, Extent, as_row, capacity_of, extent_of
from vecgpu.compiler.numeric.casts import as_operand
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Bounded, Value, is_number, number
from vecgpu.compiler.values.registry import implements


def _joined(trace: Trace, pieces: list[AnyArray], axis: int, dtype: DType | None = None) -> Value:
    """`np.concatenate`. Lengths along the axis may be decided at run time."""
    if not pieces:
        trace.throw(ValueError, "need at least one array to concatenate")
    along = (
        known_axis(trace, axis, len(capacity_of(pieces[0]).shape))
        if capacity_of(pieces[0]).shape
        else 0
    )
    # Windows are taken to be whole, unless another piece may be making up for one.
    are_windows = {x.is_window for x in pieces if isinstance(x, Bounded)} == {True}
    across = {_across(x, along) for x in pieces}
    if are_windows or (len(across) > 1 and not all(x.is_fixed for x in across)):
        return with_arrays(trace, lambda *fixed: _joined(trace, list(fixed), axis, dtype), *pieces)
    blanks = [np.broadcast_to(x.dtype.type(0), capacity_of(x).shape) for x in pieces]
    model = trace.python(np.concatenate, blanks, axis, dtype=dtype)
    if along == 0 and all(isinstance(x, Array) for x in pieces):
        return arrays.joined(trace, model.dtype, model.shape, list(pieces))
    starts: list[Atom] = [np.int64(0)]
    for piece in pieces:
        starts.append(trace.op("add", starts[-1], extent_of(piece).lengths[along]))
    lengths = [*extent_of(pieces[0]).lengths]
    lengths[along] = slices.simplified(trace, starts[-1])
    result = storage.blank(trace, model.dtype, model.shape)
    for piece, start in zip(pieces, starts, strict=False):
        first = [start if at == along else 0 for at in range(model.ndim)]
        offset = storage.position(trace, result, first)
        target = Array(result.buffer, capacity_of(piece).shape, result.strides, offset)
        arrays.assign(trace, bounded.within(target, extent_of(piece)), piece)
    return bounded.within(result, Extent(model.shape, tuple(lengths), False))


def _across(piece: AnyArray, axis: int) -> Extent:
    others = extent_of(piece).along(
        [at for at in range(len(capacity_of(piece).shape)) if at != axis]
    )
    return others._replace(is_window=False)


def _with_pieces(trace: Trace, function: Callable[[list[AnyArray]], Value], tup: Value) -> Value:
    return with_any_arrays(trace, lambda *pieces: function(list(pieces)), *unpacked(trace, tup))


@implements(np.concatenate)
def _concatenate(
    trace: Trace, parts: Value, /, axis: Value = 0, out: Value = None, *, dtype: Value = None
) -> Value:
    along, wanted = known(trace, axis, "An axis"), optional_dtype(trace, dtype)

    def run(pieces: list[AnyArray]) -> Value:
        rows = [as_row(trace, x) for x in pieces] if along is None else pieces
        return _exactly(trace, _joined(trace, rows, along or 0, wanted), out)

    return _with_pieces(trace, run, parts)


def _exactly(trace: Trace, result: Value, out: Value) -> Value:
    """Unlike a ufunc's, this result is not broadcast to `out`."""

    def run(target: Value, case: Value) -> Value:
        if isinstance(target, Array) and target.shape != capacity_of(case).shape:
            trace.throw(ValueError, "Output array is the wrong shape")
        return delivered(trace, case, target)

    return result if out is None else trace.dispatch(run, out, bounded.fixed(trace, result))


@implements(np.append)
def _append(trace: Trace, arr: Value, values: Value, axis: Value = None) -> Value:
    return _concatenate(trace, (arr, values), axis)


@implements(np.stack)
def _stack(
    trace: Trace, arrays: Value, axis: Value = 0, out: Value = None, *, dtype: Value = None
) -> Value:
    along = known(trace, axis, "An axis")

    def widened(piece: AnyArray) -> Value:
        at = known_axis(trace, along, len(capacity_of(piece).shape) + 1)
        return part(trace, piece, at, None)

    pieces = [with_any_arrays(trace, widened, piece) for piece in unpacked(trace, arrays)]
    return _concatenate(trace, tuple(pieces), along, out, dtype=dtype)


def _raised(trace: Trace, piece: AnyArray, keys: list[tuple[Any, ...]]) -> AnyArray:
    """With axes added by the key for its number of dimensions, if there is one."""
    ndim = len(capacity_of(piece).shape)
    result: AnyArray = indexing.get_item(trace, piece, keys[ndim]) if ndim < len(keys) else piece
    return result


def _stacker(
    keys: list[tuple[Any, ...]], axis: int, trace: Trace, tup: Value, *, dtype: Value = None
) -> Value:
    def run(pieces: list[AnyArray]) -> Value:
        raised = [_raised(trace, piece, keys) for piece in pieces]
        along = min(axis, len(capacity_of(raised[0]).shape) - 1) if raised else 0
        return _joined(trace, raised, along, optional_dtype(trace, dtype))

    return _with_pieces(trace, run, tup)


_hstack = implements(np.hstack)(partial(_stacker, [(None,)], 1))
implements(np.vstack)(partial(_stacker, [(None, None), (None,)], 0))
_columns = implements(np.column_stack)(partial(_stacker, [(None, None), (..., None)], 1))
implements(np.dstack)(partial(_stacker, [(None,) * 3, (None, ..., None), (..., None)], 2))


@implements(type(np.r_).__getitem__)
def _concatenator(trace: Trace, self: Value, key: Value) -> Value:
    """`np.r_[...]` and `np.c_[...]`, in which Python's numbers adopt the arrays' dtype."""

    def run(*operands: Value) -> Value:
        dtype = arrays.result_type(*operands)
        pieces = tuple(arrays.new_any_array(trace, x, dtype) for x in operands)
        if self is np.c_ and all(len(capacity_of(x).shape) <= 2 for x in pieces):
            return _columns(trace, pieces)
        if self is not np.r_:
            raise Unsupported("Kernels have `np.r_`, and `np.c_` for vectors and matrices")
        return _stacker([(None,)], 0, trace, pieces)

    return arrays.with_operands(trace, run, *(key if type(key) is tuple else (key,)))


@implements(np.pad)
def _pad(
    trace: Trace,
    array: Value,
    pad_width: Value,
    mode: Value = "constant",
    *,
    constant_values: Value = 0,
) -> Value:
    how = known(trace, mode, "The mode")
    if how not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported(f"Kernels cannot pad with the mode {how!r}")

    def margin(source: AnyArray, axis: int, side: int, width: Value, value: Value) -> AnyArray:
        whole, ndim = extent_of(source), len(capacity_of(source).shape)
        before, after = (whole.along([*axes]) for axes in (range(axis), range(axis + 1, ndim)))
        extent = bounded.chained(before, extent_for(trace, width), after)
        if how == "constant":
            atom = as_operand(trace, value, source.dtype)
            return bounded.build(trace, source.dtype, extent, lambda index: atom)
        length = whole.lengths[axis]
        is_stuck = trace.all(trace.op("eq", length, 0), trace.op("ne", extent.lengths[axis], 0))
        trace.throw_if(is_stuck, ValueError, "can't extend an empty axis")

        def value_at(index: Index) -> Atom:
            at = trace.op("sub", length, 1) if side else 0
            return arrays.read(trace, source, [*index[:axis], at, *index[axis + 1 :]])

        return bounded.build(trace, source.dtype, extent, value_at)

    def padded(axis: int, widths: Value, values: Value, source: AnyArray) -> Value:
        if how in ("constant", "edge"):
            first, last = (margin(source, axis, k, widths[k], values[k]) for k in (0, 1))
            return _joined(trace, [first, bounded.loosened(source), last], axis)
        length = known(trace, bounded.shape_of(source)[axis], f"With {how!r}, the shape")
        places = trace.python(np.pad, np.arange(length), known(trace, widths, "The width"), how)
        return indexing.taken(trace, source, storage.of_data(trace, places), axis)

    def run(source: AnyArray, widths: Array, values: Array) -> Value:
        ndim, result = len(capacity_of(source).shape), source
        if widths.dtype.kind != "i":
            trace.throw(TypeError, "`pad_width` must be of integral type.")
        for given in (widths, values):
            trace.python(np.broadcast_to, np.broadcast_to(0, given.shape), (ndim, 2))
        for axis in range(ndim):
            width, value = (
                tuple(number(arrays.read(trace, given, [axis, side])) for side in (0, 1))
                for given in (widths, values)
            )
            result = trace.dispatch(partial(padded, axis, width, value), result)
        return result

    options = (arrays.as_array(trace, x) for x in (pad_width, constant_values))
    return with_any_arrays(trace, run, array, *options)


def _split(
    function: Callable[..., Any],
    trace: Trace,
    ary: Value,
    indices_or_sections: Value,
    axis: Value = 0,
) -> Value:
    cuts = constant(trace, indices_or_sections, "Where to split")

    def run(array: Array) -> Value:
        along = known_axis(trace, axis, len(array.shape))
        groups = trace.python(function, np.arange(array.shape[along]), cuts)
        spans = [slice(int(x[0]), int(x[-1]) + 1) if len(x) else slice(0) for x in groups]
        return trace.new_list(part(trace, array, along, span) for span in spans)

    return with_arrays(trace, run, ary)


for _function in (np.split, np.array_split):
    implements(_function)(partial(_split, _function))


@implements(np.delete)
def _delete(trace: Trace, arr: Value, obj: Value, axis: Value = None) -> Value:
    def run(array: AnyArray, unwanted: Value) -> Value:
        source, along = row_or_axis(trace, array, axis)
        extent = extent_of(source).along([along])
        if not is_number(unwanted):
            kept = bounded.build(trace, np.dtype(bool), extent, lambda index: np.True_)
            indexing.set_item(trace, kept, (unwanted,), False)
            return part(trace, source, along, kept)
        gap = indexing.checked_index(trace, unwanted, extent.lengths[0])
        count = bounded.as_length(trace.op("sub", extent.lengths[0], 1))

        def place(index: Index) -> Atom:
            return trace.select(
                trace.op("lt", index[0], gap), index[0], trace.op("add", index[0], 1)
            )

        shorter = Extent((max(extent.capacity[0] - 1, 0),), (count,), extent.is_window)
        return indexing.taken(
            trace, source, bounded.build(trace, np.dtype(int), shorter, place), along
        )

    return trace.dispatch(run, arrays.as_any_array(trace, arr), obj)


@implements(np.insert)
def _insert(trace: Trace, arr: Value, obj: Value, values: Value) -> Value:
    at = known(trace, obj, "Where to insert")
    if not isinstance(at, int | np.integer):
        raise Unsupported("In a kernel, `np.insert` takes one position")

    def run(array: Array) -> Value:
        if not -array.size <= at <= array.size:
            trace.throw(IndexError, f"index {at} is out of bounds for a size of {array.size}")
        row, new = as_row(trace, array), arrays.new_array(trace, values, array.dtype)
        head, tail = (part(trace, row, 0, span) for span in (slice(at), slice(at, None)))
        return _hstack(trace, (head, new, tail))

    return with_arrays(trace, run, arr)
