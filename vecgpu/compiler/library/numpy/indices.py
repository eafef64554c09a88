"""NumPy: between flat indices and coordinates."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from vecgpu.compiler.ir import INT64, Atom, Var
from vecgpu.compiler.library.arguments import ArrayLike, FixedArray, KnownShape, known_shape
from vecgpu.compiler.library.entries import implements
from vecgpu.compiler.numeric import arrays
from vecgpu.compiler.numeric.arrays import with_any_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, extent_of
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Iterator, Sequence, Shape, Value, dense_strides, number


def _coordinate(trace: Trace, at: Atom, shape: Shape, axis: int) -> Atom:
    stride, length = dense_strides(shape)[axis], shape[axis]
    if isinstance(at, Var):
        return trace.op("remainder", trace.op("quotient", at, stride), length)
    return np.int64(int(at) // stride % length)


@implements(np.unravel_index)
def _unravel_index(trace: Trace, indices: ArrayLike, shape: KnownShape) -> Value:
    if indices.dtype.kind == "f":
        trace.throw(TypeError, "only int indices permitted")
    read, extent = arrays.reader(trace, indices, INT64), extent_of(indices)

    def value_at(axis: int, index: Index) -> Atom:
        is_outside = trace.outside_range(read(index), 0, math.prod(shape) - 1)
        trace.throw_if(is_outside, ValueError, f"index is out of bounds for shape {shape}")
        return _coordinate(trace, read(index), shape, axis)

    axes = range(len(shape))
    return tuple(arrays.array_or_scalar(trace, INT64, extent, partial(value_at, x)) for x in axes)


@implements(np.ravel_multi_index)
def _ravel_multi_index(trace: Trace, multi_index: Value, dims: KnownShape) -> Value:
    def run(*places: AnyArray) -> Value:
        if len(places) != len(dims):
            trace.throw(ValueError, f"multi_index must be a sequence of length {len(dims)}")
        if any(x.dtype.kind == "f" for x in places):
            trace.throw(TypeError, "only int indices permitted")

        def value_at(index: Index) -> Atom:
            total: Atom = np.int64(0)
            for array, length in zip(places, dims, strict=True):
                at = arrays.reader(trace, array, INT64)(index)
                is_outside = trace.outside_range(at, 0, length - 1)
                trace.throw_if(is_outside, ValueError, "invalid entry in coordinates array")
                total = trace.op("add", trace.op("mul", total, length), at)
            return total

        return arrays.array_or_scalar(trace, INT64, arrays.broadcast(trace, *places), value_at)

    return with_any_arrays(trace, run, *unpacked(trace, multi_index))


def _coordinates(trace: Trace, shape: Shape, at: Value) -> tuple[Value, ...]:
    return tuple(number(_coordinate(trace, atom_of(at), shape, x), int) for x in range(len(shape)))


@implements(np.ndindex)
def _ndindex(trace: Trace, *shape: Value) -> Value:
    is_nested = len(shape) == 1 and isinstance(shape[0], tuple)
    lengths = known_shape(trace, shape[0] if is_nested else shape)
    trace.python(np.broadcast_to, 0, lengths)
    return Iterator(Sequence(math.prod(lengths), partial(_coordinates, trace, lengths)))


@implements(np.ndenumerate)
def _ndenumerate(trace: Trace, arr: FixedArray) -> Value:
    def item(at: Value) -> Value:
        place = _coordinates(trace, arr.shape, at)
        return place, number(element(trace, arr, list(map(atom_of, place))))

    return Iterator(Sequence(arr.size, item))
