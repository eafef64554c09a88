"""Reading the arguments that many functions share: arrays, dtypes, shapes, axes and `out`.

The annotations at the end name a conversion, which `entries.converting` applies to the argument.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, TypeVar

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, OutOfCapacity
from vecgpu.compiler.ir import FLOAT64, Atom
from vecgpu.compiler.numeric import arrays, bounded, slices
from vecgpu.compiler.numeric.arrays import DType
from vecgpu.compiler.numeric.bounded import AnyArray, Extent, as_row, capacity_of
from vecgpu.compiler.numeric.casts import to_index
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Shape, Union, Value
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.introspect.plain import is_plain

T = TypeVar("T")

ARRAY_TYPES = (np.ndarray, np.generic)


def known(trace: Trace, value: Value, what: str) -> Any:
    value = trace.narrowed(value)
    if not is_plain(value):
        raise NotConstant(f"{what} must be known at compile time")
    return value


def constant(trace: Trace, value: Value, what: str) -> Any:
    """An argument such as an axis or a count, which may be a list or an array."""
    value = trace.narrowed(value)
    if isinstance(value, Array) and not value.shape:
        value = arrays.unwrapped(trace, value)
    if isinstance(value, Array) or arrays.is_sequence(value):
        return tuple(constant(trace, item, what) for item in unpacked(trace, value))
    return known(trace, value, what)


def known_dtype(trace: Trace, dtype: Value) -> DType:
    result: DType = trace.python(np.dtype, known(trace, dtype, "A dtype"))
    storage.check_dtype(result)
    return result


def optional_dtype(trace: Trace, dtype: Value) -> DType | None:
    return None if dtype is None else known_dtype(trace, dtype)


def _lengths(trace: Trace, shape: Value) -> Iterable[Value]:
    is_many = isinstance(shape, Array) or arrays.is_sequence(shape)
    return unpacked(trace, shape) if is_many else [shape]


def known_shape(trace: Trace, shape: Value) -> Shape:
    lengths = _lengths(trace, shape)
    return tuple(known(trace, to_index(trace, n), "An array's shape") for n in lengths)


def extent_for(trace: Trace, shape: Value) -> Extent:
    """A shape that may have run-time lengths, if it can be shown how large those get."""
    if isinstance(shape, Union) and any(x is None for _, x in cases_of(shape, trace.flow)):
        raise NotConstant("Whether a size is None must be known at compile time", "Use an `if`")
    parts = []
    for given in _lengths(trace, shape):
        length = storage.atom_of(to_index(trace, given))
        trace.throw_if(trace.op("lt", length, 0), ValueError, "negative dimensions are not allowed")
        most = slices.upper_bound(trace, length)
        if most == math.inf and not issubclass(NotConstant, trace.handled):
            length, most = _within_capacity(trace, length), trace.captures.capacity
        if most == math.inf:
            raise NotConstant(
                "An array's shape must be known at compile time", "Bound it with `min(int(n), 100)`"
            )
        trace.fault_if(trace.op("lt", int(most), length), OverflowError, slices.WRAPPED)
        parts.append(Extent((int(most),), (slices.simplified(trace, length),), False))
    return bounded.chained(*parts)


def _within_capacity(trace: Trace, length: Atom) -> Atom:
    """The last resort before an exit: as much room as a list gets, which grows if it must."""
    capacity = trace.captures.capacity
    message = "an array has outgrown the kernel's capacity for it"
    trace.fault_if(trace.op("lt", capacity, length), OutOfCapacity, message)
    return length


def known_axis(trace: Trace, axis: Value, ndim: int) -> int:
    return trace.python(np.lib.array_utils.normalize_axis_index, known(trace, axis, "`axis`"), ndim)


def row_or_axis(trace: Trace, array: AnyArray, axis: Value) -> tuple[AnyArray, int]:
    """The array and an axis of it. With no axis, that is the flattened array."""
    source = as_row(trace, array) if axis is None else array
    return source, known_axis(trace, 0 if axis is None else axis, len(capacity_of(source).shape))


def delivered(trace: Trace, result: Value, out: Value) -> Value:
    """The result of a function that has an `out` parameter."""

    def run(target: Value, case: Value) -> Value:
        if target is None:
            return case
        if not isinstance(target, AnyArray):
            trace.throw(TypeError, "return arrays must be of ArrayType")
        arrays.store_result(trace, target, case)
        return target

    return result if out is None else trace.dispatch(run, out, result)


def _by(convert: Callable[[Trace, Value], object]) -> Callable[[Trace, Value, str], object]:
    """A conversion whose errors do not need the parameter's name."""
    return lambda trace, value, name: convert(trace, value)


# Any value but a union.
Case = Annotated[Value, _by(Trace.narrowed)]
Known = Annotated[T, known]
KnownInts = Annotated[int | tuple[int, ...] | None, constant]
KnownShape = Annotated[Shape, _by(known_shape)]
BoundedShape = Annotated[Extent, _by(extent_for)]
OptionalDType = Annotated[DType | None, _by(optional_dtype)]
# `np.asarray` of the argument. A `FixedArray` has a shape that is known at compile time.
ArrayLike = Annotated[AnyArray, _by(arrays.as_any_array)]
FixedArray = Annotated[Array, _by(arrays.as_array)]
Floats = Annotated[Array, _by(partial(arrays.new_array, dtype=FLOAT64))]
