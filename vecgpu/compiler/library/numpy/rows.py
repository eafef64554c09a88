"""NumPy: functions that run along a row: running totals, sorting and searching."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT64, INT64, SMALL_ARRAY, Atom
from vecgpu.compiler.ir.builder import Operand
from vecgpu.compiler.library.arguments import (
    ARRAY_TYPES,
    ArrayLike,
    Case,
    FixedArray,
    Known,
    OptionalDType,
    known_axis,
)
from vecgpu.compiler.library.entries import converting, implements, method
from vecgpu.compiler.numeric import arrays, bounded, indexing, ufuncs
from vecgpu.compiler.numeric.arrays import DType, Some, with_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, as_row, capacity_of, extent_of, ndim_of
from vecgpu.compiler.numeric.casts import as_element
from vecgpu.compiler.numeric.doubts import doubt_if
from vecgpu.compiler.numeric.measured import multiply_add
from vecgpu.compiler.numeric.sorting import precedes, sorted_row
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, element
from vecgpu.compiler.tracing.sweeps import Register, as_long_as
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Value
from vecgpu.compiler.values.registry import pure

pure(np.cumsum, np.cumprod, np.sort, np.argsort, np.unique, inputs=2)

_TIES = (
    '`argsort` keeps ties in order, as with `kind="stable"`, where NumPy\'s default order '
    "for them depends on the CPU"
)


def _by_lines(
    trace: Trace, array: AnyArray, axis: Value, dtype: DType, convert: Callable[[AnyArray], Value]
) -> Value:
    """Convert each line along an axis to a new one of the same length."""
    ndim = ndim_of(array)
    along = known_axis(trace, 0 if axis is None else axis, max(ndim, 1))
    if axis is None or ndim <= 1:
        return convert(as_row(trace, array))

    def run(source: Array) -> Array:
        result = storage.blank(trace, dtype, source.shape)

        def visit(index: Index) -> None:
            converted = convert(bounded.section(trace, source, [along], index))
            arrays.assign(trace, bounded.section(trace, result, [along], index), converted)

        others = source.shape[:along] + source.shape[along + 1 :]
        storage.indices(trace, others, visit, unroll=result.size <= SMALL_ARRAY)
        return result

    return with_arrays(trace, run, array)


def running(ufunc: np.ufunc, trace: Trace, dtype: DType, row: Some) -> Some:
    combine, read = partial(ufuncs.RULES[ufunc], trace), arrays.reader(trace, row, dtype)
    if isinstance(row, Array) and row.size <= SMALL_ARRAY:
        totals = itertools.accumulate(map(read, np.ndindex(row.shape)), combine)
        return cast(Some, storage.in_variables(trace.flow, dtype, row.shape, totals))
    total = Register(trace, dtype.type(0))

    def value_at(index: Index) -> Atom:
        x = read(index)
        total.set(trace.select(trace.op("eq", index[0], 0), x, combine(total.get(), x)))
        return total.get()

    return cast(Some, bounded.build(trace, dtype, extent_of(row), value_at))


@converting
def accumulated(
    ufunc: np.ufunc, trace: Trace, a: ArrayLike, axis: Value = None, dtype: OptionalDType = None
) -> Value:
    chosen = ufunc.accumulate(np.zeros(1, a.dtype), dtype=dtype).dtype
    source = a if dtype is None else arrays.cast_array(trace, a, chosen)
    return _by_lines(trace, source, axis, chosen, partial(running, ufunc, trace, chosen))


method("cumsum", *ARRAY_TYPES)(implements(np.cumsum)(partial(accumulated, np.add)))
method("cumprod", *ARRAY_TYPES)(implements(np.cumprod)(partial(accumulated, np.multiply)))


def _places_without_ties(trace: Trace, row: AnyArray) -> AnyArray:
    """Without ties, every algorithm gives one order."""
    places, is_tied = sorted_row(trace, True, row), Register(trace, np.False_)

    def item(at: Operand) -> Atom:
        return element(trace, capacity_of(row), [element(trace, capacity_of(places), [at])])

    def compare(index: Index) -> None:
        before = ufuncs.maximum(trace, np.int64(0), trace.op("sub", index[0], 1))
        rises = trace.any(
            trace.op("eq", index[0], 0), precedes(trace, item(before), item(index[0]))
        )
        is_tied.set(trace.any(is_tied.get(), trace.negate(rises)))

    bounded.visit(trace, extent_of(row), compare)
    doubt_if(trace, is_tied.get(), _TIES)
    return places


@converting
def _sorted(
    wants_places: bool,
    trace: Trace,
    a: ArrayLike,
    axis: Value = -1,
    kind: Known[object] = None,
    *,
    stable: Known[object] = None,
) -> Value:
    trace.python(np.sort, [], kind=kind, stable=stable)
    convert = partial(sorted_row, trace, wants_places)
    if wants_places and not stable and kind not in ("stable", "mergesort"):
        if trace.captures.takes_exits:
            convert = partial(_places_without_ties, trace)
        else:
            trace.captures.require_opt_in(_TIES)
    if not wants_places and axis is not None:
        known_axis(trace, axis, ndim_of(a))
    dtype = INT64 if wants_places else a.dtype
    return _by_lines(trace, a, axis, dtype, convert)


implements(np.sort)(partial(_sorted, False))
method("argsort", np.ndarray)(implements(np.argsort)(partial(_sorted, True)))


@method("sort", np.ndarray)
def _sort(trace: Trace, a: AnyArray, axis: Value = -1, kind: Value = None) -> None:
    arrays.assign(trace, a, _sorted(False, trace, a, axis, kind))


@implements(np.unique)
def _unique(trace: Trace, ar: ArrayLike) -> Value:
    row = sorted_row(trace, False, as_row(trace, ar))
    read = arrays.reader(trace, row, row.dtype)

    def is_new(index: Index) -> Atom:
        before = ufuncs.maximum(trace, np.int64(0), trace.op("sub", index[0], 1))
        rises = precedes(trace, read([before]), read(index))
        return trace.any(trace.op("eq", index[0], 0), rises)

    found = bounded.collected(trace, extent_of(row), is_new, row.dtype, 1, lambda i: [read(i)])
    return bounded.section(trace, found, [0], [0])


@implements(np.nonzero)
@method("nonzero", np.ndarray)
def nonzero(trace: Trace, a: ArrayLike) -> Value:
    if not ndim_of(a):
        raise Unsupported("`nonzero` needs an array with at least one axis")
    return indexing.nonzero(trace, a)


@implements(np.flatnonzero)
def _flatnonzero(trace: Trace, a: ArrayLike) -> Value:
    return indexing.nonzero(trace, as_row(trace, a))[0]


@implements(np.argwhere)
def _argwhere(trace: Trace, a: ArrayLike) -> Value:
    return indexing.nonzero_places(trace, a)


@implements(np.bincount)
def _bincount(trace: Trace, x: ArrayLike, /, *, minlength: Known[int]) -> Value:
    if x.dtype.kind == "f" or ndim_of(x) != 1 or minlength < 1:
        raise Unsupported("In a kernel, `bincount` takes one row of integers and a `minlength`")
    counts = storage.build(trace, INT64, (minlength,), lambda index: np.int64(0))
    read, add = arrays.reader(trace, x, INT64), partial(trace.op, "add")

    def place_of(index: Index) -> Index:
        trace.throw_if(trace.op("lt", read(index), 0), ValueError, "an element is negative")
        is_beyond = trace.op("le", minlength, read(index))
        trace.fault_if(is_beyond, ValueError, "a kernel's `bincount` stops at its `minlength`")
        return [read(index)]

    bounded.scatter(trace, counts, extent_of(x), place_of, lambda index: np.int64(1), add)
    return counts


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


def _require_rising(trace: Trace, row: Array) -> None:
    """On any other row, what NumPy finds depends on its version's way of searching."""
    if len(row.shape) != 1:
        trace.throw(ValueError, "the array to search must have one axis")
    data = storage.known_data(trace, row)
    if data is not None and np.array_equal(data, np.sort(data), equal_nan=True):
        return
    if data is None and not storage.has_run_time_part(trace, [row]):
        reason = "This searches more of your data than can be rechecked for its order at each step"
        raise Unsupported(reason, "Give the env a `.copy()` of its own")

    def check(index: Index) -> None:
        later = element(trace, row, [trace.op("add", index[0], 1)])
        falls = precedes(trace, later, element(trace, row, index))
        trace.fault_if(falls, ValueError, "a kernel searches only in rising order")

    storage.indices(trace, (max(row.size - 1, 0),), check)


@implements(np.searchsorted)
@method("searchsorted", np.ndarray)
def _searchsorted(trace: Trace, a: FixedArray, v: FixedArray, side: Known[str] = "left") -> Value:
    trace.python(np.searchsorted, [], 0, side)
    _require_rising(trace, a)
    dtype = np.result_type(a.dtype, v.dtype)

    def is_before(x: Atom, item: Atom) -> Atom:
        if side == "left":
            return precedes(trace, trace.cast(item, dtype), x)
        return trace.negate(precedes(trace, x, trace.cast(item, dtype)))

    def value_at(index: Index) -> Atom:
        return leading(trace, a, partial(is_before, arrays.reader(trace, v, dtype)(index)))

    return arrays.array_or_scalar(trace, INT64, extent_of(v), value_at)


@implements(np.digitize)
def _digitize(trace: Trace, x: Value, bins: Value, right: Known[bool] = False) -> Value:
    return _searchsorted(trace, bins, x, "left" if right else "right")


@implements(np.interp)
def _interp(
    trace: Trace,
    x: FixedArray,
    xp: FixedArray,
    fp: FixedArray,
    left: Case = None,
    right: Case = None,
) -> Value:
    op, select, last = trace.op, trace.select, xp.size - 1
    if not xp.size or xp.shape != fp.shape:
        trace.throw(ValueError, "xp and fp must have one length, and not be empty")
    x, xp, fp = (
        a if a.dtype == FLOAT64 else arrays.cast_array(trace, a, FLOAT64) for a in (x, xp, fp)
    )
    _require_rising(trace, xp)
    below = element(trace, fp, [0]) if left is None else as_element(trace, left, FLOAT64)
    above = element(trace, fp, [last]) if right is None else as_element(trace, right, FLOAT64)

    def value_at(index: Index) -> Atom:
        at = element(trace, x, index)
        passed = leading(trace, xp, lambda knot: op("le", knot, at))
        first = ufuncs.maximum(trace, np.int64(0), op("sub", passed, 1))
        second = ufuncs.minimum(trace, np.int64(last), passed)
        x0, x1, y0, y1 = (element(trace, row, [k]) for row in (xp, fp) for k in (first, second))
        slope = op("div", op("sub", y1, y0), op("sub", x1, x0))
        y = multiply_add(trace, slope, op("sub", at, x0), y0)
        # Infinite levels can spoil the line from one end, or from both.
        other = multiply_add(trace, slope, op("sub", at, x1), y1)
        y = select(trace.is_nan(y), other, y)
        y = select(trace.any(op("eq", at, x0), trace.all(trace.is_nan(y), op("eq", y0, y1))), y0, y)
        y = select(op("lt", element(trace, xp, [last]), at), above, y)
        y = select(op("lt", at, x0), below, y)
        return select(trace.is_nan(at), at if last else y0, y)

    return arrays.array_or_scalar(trace, FLOAT64, extent_of(x), value_at)
