"""NumPy: joining, padding and splitting arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import BOOL, INT64, Atom
from vecgpu.compiler.library.arguments import (
    ArrayLike,
    Case,
    FixedArray,
    Known,
    KnownInts,
    OptionalDType,
    delivered,
    extent_for,
    known,
    known_axis,
    row_or_axis,
)
from vecgpu.compiler.library.entries import converting, implements
from vecgpu.compiler.library.numpy.shapes import NumPyArray, part
from vecgpu.compiler.numeric import arrays, bounded, indexing, slices
from vecgpu.compiler.numeric.arrays import DType, with_any_arrays, with_arrays
from vecgpu.compiler.numeric.bounded import (
    AnyArray,
    Extent,
    as_row,
    capacity_of,
    extent_of,
    ndim_of,
)
from vecgpu.compiler.numeric.casts import as_operand
from vecgpu.compiler.numeric.indexing import get_item
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Bounded, Value, is_number, number


def _joined(
    trace: Trace, pieces: Sequence[AnyArray], axis: int, dtype: DType | None = None
) -> Value:
    """`np.concatenate`. Lengths along the axis may be decided at run time."""
    if not pieces:
        trace.throw(ValueError, "need at least one array to concatenate")
    along = known_axis(trace, axis, ndim_of(pieces[0])) if ndim_of(pieces[0]) else 0
    # Windows are taken to be whole, unless another piece may be making up for one.
    are_windows = {x.is_window for x in pieces if isinstance(x, Bounded)} == {True}
    across = {_across(x, along) for x in pieces}
    if are_windows or (len(across) > 1 and not all(x.is_fixed for x in across)):
        return with_arrays(trace, lambda *fixed: _joined(trace, fixed, axis, dtype), *pieces)
    blanks = [np.broadcast_to(x.dtype.type(0), capacity_of(x).shape) for x in pieces]
    model = trace.python(np.concatenate, blanks, axis, dtype=dtype)
    if along == 0 and all(isinstance(x, Array) for x in pieces):
        return arrays.joined(trace, model.dtype, model.shape, pieces)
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
    others = extent_of(piece).along([at for at in range(ndim_of(piece)) if at != axis])
    return others._replace(is_window=False)


@implements(np.concatenate)
def _concatenate(
    trace: Trace,
    parts: Value,
    /,
    axis: Known[int | None] = 0,
    out: Value = None,
    *,
    dtype: OptionalDType = None,
) -> Value:
    def run(*pieces: AnyArray) -> Value:
        rows = [as_row(trace, x) for x in pieces] if axis is None else pieces
        result = _joined(trace, rows, axis or 0, dtype)
        return result if out is None else _deliver_exactly(trace, result, out)

    return with_any_arrays(trace, run, *unpacked(trace, parts))


@converting
def _deliver_exactly(trace: Trace, result: FixedArray, out: Case) -> Value:
    """Unlike a ufunc's, this result is not broadcast to `out`."""
    if isinstance(out, Array) and out.shape != result.shape:
        trace.throw(ValueError, "Output array is the wrong shape")
    return delivered(trace, result, out)


@implements(np.append)
def _append(trace: Trace, arr: Value, values: Value, axis: Value = None) -> Value:
    return _concatenate(trace, (arr, values), axis)


@implements(np.stack)
def _stack(
    trace: Trace, arrays: Value, axis: Known[int] = 0, out: Value = None, *, dtype: Value = None
) -> Value:
    def widened(piece: AnyArray) -> Value:
        return part(trace, piece, known_axis(trace, axis, ndim_of(piece) + 1), None)

    pieces = [with_any_arrays(trace, widened, piece) for piece in unpacked(trace, arrays)]
    return _concatenate(trace, tuple(pieces), axis, out, dtype=dtype)


def _stacker(
    keys: list[Value], axis: int, trace: Trace, tup: Value, *, dtype: Value = None
) -> Value:
    """`keys[n]`, if there is one, adds axes to a piece that has `n`."""

    def raised(piece: AnyArray) -> Value:
        return get_item(trace, piece, keys[ndim_of(piece)]) if keys[ndim_of(piece) :] else piece

    def run(*pieces: AnyArray) -> Value:
        rows = tuple(map(raised, pieces))
        along = min(axis, ndim_of(rows[0]) - 1) if rows else 0
        return _concatenate(trace, rows, along, dtype=dtype)

    return with_any_arrays(trace, run, *unpacked(trace, tup))


_hstack = implements(np.hstack)(partial(_stacker, [(None,)], 1))
implements(np.vstack)(partial(_stacker, [(None, None), (None,)], 0))
_columns = implements(np.column_stack)(partial(_stacker, [(None, None), (..., None)], 1))
implements(np.dstack)(partial(_stacker, [(None,) * 3, (None, ..., None), (..., None)], 2))


@implements(type(np.r_).__getitem__)
def _concatenator(trace: Trace, self: object, key: Value) -> Value:
    """`np.r_[...]` and `np.c_[...]`, in which Python's numbers adopt the arrays' dtype."""

    def run(*operands: Value) -> Value:
        dtype = arrays.result_type(*operands)
        pieces = tuple(arrays.new_any_array(trace, x, dtype) for x in operands)
        if self is np.c_ and all(ndim_of(x) <= 2 for x in pieces):
            return _columns(trace, pieces)
        if self is not np.r_:
            raise Unsupported("Kernels have `np.r_`, and `np.c_` for vectors and matrices")
        return _stacker([(None,)], 0, trace, pieces)

    return arrays.with_operands(trace, run, *(key if type(key) is tuple else (key,)))


@implements(np.pad)
def _pad(
    trace: Trace,
    array: ArrayLike,
    pad_width: FixedArray,
    mode: Known[str] = "constant",
    *,
    constant_values: Value = 0,
) -> Value:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported(f"Kernels cannot pad with the mode {mode!r}")
    if pad_width.dtype.kind != "i":
        trace.throw(TypeError, "`pad_width` must be of integral type.")
    ndim = ndim_of(array)

    def margin(source: AnyArray, axis: int, side: int, width: Value, value: Value) -> AnyArray:
        whole = extent_of(source)
        before, after = whole.along(range(axis)), whole.along(range(axis + 1, ndim))
        extent = bounded.chained(before, extent_for(trace, width), after)
        if mode == "constant":
            atom = as_operand(trace, value, source.dtype)
            return bounded.build(trace, source.dtype, extent, lambda index: atom)
        length = whole.lengths[axis]
        is_stuck = trace.all(trace.op("eq", length, 0), trace.op("ne", extent.lengths[axis], 0))
        trace.throw_if(is_stuck, ValueError, "can't extend an empty axis")

        def value_at(index: Index) -> Atom:
            at = trace.op("sub", length, 1) if side else 0
            return arrays.read(trace, source, [*index[:axis], at, *index[axis + 1 :]])

        return bounded.build(trace, source.dtype, extent, value_at)

    def padded(
        axis: int, widths: tuple[Value, ...], values: tuple[Value, ...], source: AnyArray
    ) -> Value:
        if mode in ("constant", "edge"):
            first, last = (margin(source, axis, k, widths[k], values[k]) for k in (0, 1))
            return _joined(trace, [first, bounded.loosened(source), last], axis)
        length = known(trace, bounded.shape_of(source)[axis], f"With {mode!r}, the shape")
        places = trace.python(np.pad, np.arange(length), known(trace, widths, "The width"), mode)
        return indexing.taken(trace, source, storage.of_data(trace, places), axis)

    def run(values: Array) -> Value:
        result: Value = array
        for given in (pad_width, values):
            trace.python(np.broadcast_to, np.broadcast_to(0, given.shape), (ndim, 2))
        for axis in range(ndim):
            width, value = (
                tuple(number(arrays.read(trace, given, [axis, side])) for side in (0, 1))
                for given in (pad_width, values)
            )
            result = trace.dispatch(partial(padded, axis, width, value), result)
        return result

    return with_arrays(trace, run, constant_values)


@converting
def _split(
    function: Callable[..., list[NumPyArray]],
    trace: Trace,
    ary: FixedArray,
    indices_or_sections: KnownInts,
    axis: Value = 0,
) -> Value:
    along = known_axis(trace, axis, len(ary.shape))
    groups = trace.python(function, np.arange(ary.shape[along]), indices_or_sections)
    spans = [slice(int(x[0]), int(x[-1]) + 1) if len(x) else slice(0) for x in groups]
    return trace.new_list(part(trace, ary, along, span) for span in spans)


for _function in (np.split, np.array_split):
    implements(_function)(partial(_split, _function))


@implements(np.delete)
def _delete(trace: Trace, arr: ArrayLike, obj: Case, axis: Value = None) -> Value:
    source, along = row_or_axis(trace, arr, axis)
    extent = extent_of(source).along([along])
    if not is_number(obj):
        kept = bounded.build(trace, BOOL, extent, lambda index: np.True_)
        indexing.set_item(trace, kept, (obj,), False)
        return part(trace, source, along, kept)
    gap = indexing.checked_index(trace, obj, extent.lengths[0])
    count = bounded.as_length(trace.op("sub", extent.lengths[0], 1))

    def place(index: Index) -> Atom:
        return trace.select(trace.op("lt", index[0], gap), index[0], trace.op("add", index[0], 1))

    shorter = Extent((max(extent.capacity[0] - 1, 0),), (count,), extent.is_window)
    return indexing.taken(trace, source, bounded.build(trace, INT64, shorter, place), along)


@implements(np.insert)
def _insert(trace: Trace, arr: FixedArray, obj: Known[object], values: Value) -> Value:
    if not isinstance(obj, int | np.integer):
        raise Unsupported("In a kernel, `np.insert` takes one position")
    if not -arr.size <= obj <= arr.size:
        trace.throw(IndexError, f"index {obj} is out of bounds for a size of {arr.size}")
    row, new = as_row(trace, arr), arrays.new_array(trace, values, arr.dtype)
    head, tail = (part(trace, row, 0, span) for span in (slice(obj), slice(obj, None)))
    return _hstack(trace, (head, new, tail))
