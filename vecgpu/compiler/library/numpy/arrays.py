"""NumPy: making and converting arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import INT64, SMALL_ARRAY
from vecgpu.compiler.library.arguments import (
    ARRAY_TYPES,
    ArrayLike,
    BoundedShape,
    Case,
    FixedArray,
    Known,
    OptionalDType,
    extent_for,
    known_dtype,
)
from vecgpu.compiler.library.entries import converting, implements, method
from vecgpu.compiler.numeric import arrays, bounded, indexing, slices, ufuncs
from vecgpu.compiler.numeric.arrays import new_any_array
from vecgpu.compiler.numeric.bounded import AnyArray, capacity_of, extent_of, ndim_of
from vecgpu.compiler.numeric.casts import as_element, is_python_number, to_float, to_index, to_int
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.objects.operators import truth
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Value,
    is_kernel_dtype,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.registry import pure

pure(np.arange, np.linspace, np.eye, np.identity, np.dtype, np.finfo, np.iinfo, np.tri)
pure(np.indices, np.logspace, np.geomspace, np.issubdtype, np.can_cast, np.result_type)


@implements(np.array)
def _array(
    trace: Trace,
    object: Value,
    dtype: OptionalDType = None,
    *,
    copy: Known[bool | None] = True,
    ndmin: Known[int] = 0,
) -> Value:
    def raised(array: AnyArray) -> Value:
        return indexing.get_item(trace, array, (*[None] * (ndmin - ndim_of(array)), ...))

    if copy is False:
        raise Unsupported("Kernels do not support `copy=False` here", "Use `np.asarray`")
    array = (_asarray if copy is None else new_any_array)(trace, object, dtype)
    return trace.dispatch(raised, array) if ndmin else array


@implements(np.asarray, np.asanyarray)
def _asarray(trace: Trace, a: Case, dtype: OptionalDType = None) -> Value:
    is_ready = isinstance(a, AnyArray) and (dtype is None or a.dtype == dtype)
    return a if is_ready else new_any_array(trace, a, dtype)


@implements(np.ascontiguousarray)
def _ascontiguousarray(trace: Trace, a: Value, dtype: Value = None) -> Value:
    def run(array: Array) -> Value:
        if trace.captures.has_transposes and array.contiguous and len(array.shape) > 1:
            return storage.copy_or_view(trace, array)
        source = array if array.contiguous else storage.copied(trace, array)
        return source if source.shape else indexing.get_item(trace, source, None)

    return arrays.with_arrays(trace, run, _asarray(trace, a, dtype))


def _scalar_type(kind: type, trace: Trace, value: Value = 0, /) -> Value:
    return arrays.unwrapped(trace, _asarray(trace, value, kind))


for _kind in set(np.sctypeDict.values()):
    if is_kernel_dtype(np.dtype(_kind)):
        implements(_kind)(partial(_scalar_type, _kind))


@implements(np.full)
def _full(trace: Trace, shape: BoundedShape, fill_value: Case, dtype: Value = None) -> Value:
    def run(fill: Array) -> Value:
        result = bounded.within(storage.blank(trace, fill.dtype, shape.capacity), shape)
        arrays.assign(trace, result, arrays.unwrapped(trace, fill))
        return result

    source = fill_value if kind_of(fill_value) is int else arrays.as_array(trace, fill_value)
    return trace.dispatch(run, _array(trace, source, dtype))


def _filled(value: int, trace: Trace, shape: Value, dtype: Value = None) -> Value:
    return _full(trace, shape, value, float if dtype is None else dtype)


@implements(np.full_like)
def _full_like(trace: Trace, a: ArrayLike, fill_value: Value, dtype: Value = None) -> Value:
    result = _full(trace, capacity_of(a).shape, fill_value, a.dtype if dtype is None else dtype)
    return bounded.within(capacity_of(bounded.one_array(result)), extent_of(a))


def _filled_like(value: int, trace: Trace, a: Value, dtype: Value = None) -> Value:
    return _full_like(trace, a, value, dtype)


implements(np.zeros, np.empty)(partial(_filled, 0))
implements(np.ones)(partial(_filled, 1))
implements(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
implements(np.ones_like)(partial(_filled_like, 1))


@implements(np.arange)
def arange(trace: Trace, start: Case, stop: Case = None, /, *, dtype: Value = None) -> Value:
    ends = (0, start) if stop is None else (start, stop)
    if not all(issubclass(kind_of(x), int | np.signedinteger) for x in ends):
        raise Unsupported("With run-time bounds, `np.arange` takes signed integers")
    low, high = (storage.atom_of(to_index(trace, x)) for x in ends)
    count = number(ufuncs.maximum(trace, np.int64(0), trace.op("sub", high, low)), int)
    width = slices.simplified(trace, trace.op("sub", high, low))
    extent = extent_for(trace, max(width, 0) if isinstance(width, int) else count)
    result = bounded.build(trace, INT64, extent, lambda index: trace.op("add", low, index[0]))
    return _asarray(trace, result, dtype)


implements(np.copy)(lambda trace, a: new_any_array(trace, a))


@method("copy", *ARRAY_TYPES)
def _copy_method(trace: Trace, a: Value) -> Value:
    if isinstance(a, Array):
        return storage.copied(trace, a)
    return a if is_number(a) else new_any_array(trace, a)


@method("astype", *ARRAY_TYPES)
def _astype(trace: Trace, a: Value, dtype: Value, *, copy: Known[bool] = True) -> Value:
    result = (_array if copy else _asarray)(trace, a, known_dtype(trace, dtype))
    return result if isinstance(a, AnyArray) else arrays.unwrapped(trace, result)


@method("fill", np.ndarray)
def _fill(trace: Trace, a: AnyArray, value: Value, /) -> None:
    arrays.assign(trace, a, trace.dispatch(lambda x: number(as_element(trace, x, a.dtype)), value))


@method("item", *ARRAY_TYPES)
def _item(trace: Trace, a: ArrayLike, *place: Value) -> Value:
    if not place:
        return _only_item(trace, a)
    key = place[0] if len(place) == 1 else place
    source = a if isinstance(key, tuple) else bounded.as_row(trace, a)
    return _only_item(trace, indexing.get_item(trace, source, key))


@converting
def _only_item(trace: Trace, array: FixedArray) -> Value:
    if array.size != 1:
        trace.throw(ValueError, "can only convert an array of size 1 to a Python scalar")
    value = number(storage.sole_element(trace, array))
    if array.dtype.kind == "b":
        return number(truth(trace, value), bool)
    return (to_float if array.dtype.kind == "f" else to_int)(trace, value)


@method("tolist", *ARRAY_TYPES)
def _tolist(trace: Trace, a: ArrayLike) -> Value:
    def run(array: Array) -> Value:
        return trace.new_list([_tolist(trace, row) for row in unpacked(trace, array)])

    if isinstance(a, Bounded) and not a.is_window and capacity_of(a).size > SMALL_ARRAY:
        return trace.call(_rows_as_lists, [a], {})
    source = bounded.loosened(a) if capacity_of(a).size <= SMALL_ARRAY else a
    return arrays.with_arrays(trace, run, source) if ndim_of(a) else _only_item(trace, a)


def _rows_as_lists(a: Any) -> Any:
    return [row.tolist() for row in a]


def _measure(name: str, measure: Callable[[Trace, AnyArray], Value]) -> None:
    def of_any(trace: Trace, a: ArrayLike, /) -> Value:
        return measure(trace, a)

    method(name, *ARRAY_TYPES, is_property=True)(of_any)
    if name != "dtype":
        implements(getattr(np, name))(of_any)


_measure("shape", lambda trace, a: bounded.shape_of(a))
_measure("ndim", lambda trace, a: ndim_of(a))
_measure("size", lambda trace, a: number(bounded.volume(trace, extent_of(a)), int))
_measure("dtype", lambda trace, a: a.dtype)


@implements(np.isscalar)
def _isscalar(trace: Trace, element: Case) -> Value:
    return is_number(element) or issubclass(kind_of(element), str | bytes)


@implements(np.copyto)
def _copyto(trace: Trace, dst: Case, src: Case) -> None:
    if not isinstance(dst, AnyArray):
        trace.throw(TypeError, "copyto() needs an array to write to")
    if is_python_number(src):
        src = arrays.new_array(trace, src, np.result_type(dst.dtype, kind_of(src)(0)))
    arrays.with_any_arrays(trace, partial(arrays.store_result, trace, dst), src)
