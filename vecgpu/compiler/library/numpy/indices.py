"""NumPy: between flat indices and coordinates."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.ir import INT64, Atom
from vecgpu.compiler.library.arguments import (
    known_shape,
)
from vecgpu.compiler.numeric import arrays
from vecgpu.compiler.numeric.arrays import with_any_arrays, with_arrays
from vecgpu.compiler.numeric.bounded import AnyArray, extent_of
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.tracing.storage import Index, atom_of, element
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import (
    Array,
    Iterator,
    Sequence,
    Shape,
    Value,
    dense_strides,
    number,
)
from vecgpu.compiler.values.registry import implements


def _divided(trace: Trace, at: Any, count: int) -> tuple[Atom, Atom]:
    """`divmod` of an index."""
    if isinstance(at, int | np.integer):
        return np.int64(at // count), np.int64(at % count)
    return trace.op("quotient", at, count), trace.op("remainder", at, count)


@implements(np.unravel_index)
def _unravel_index(trace: Trace, indices: Value, shape: Value) -> Value:
    lengths = known_shape(trace, shape)

    def run(flat: AnyArray) -> Value:
        if flat.dtype.kind == "f":
            trace.throw(TypeError, "only int indices permitted")
        read = arrays.reader(trace, flat, INT64)

        def value_at(stride: int, length: int, index: Index) -> Atom:
            is_outside = trace.outside_range(read(index), 0, math.prod(lengths) - 1)
            trace.throw_if(is_outside, ValueError, f"index is out of bounds for shape {lengths}")
            return _divided(trace, _divided(trace, read(index), stride)[0], length)[1]

        return tuple(
            arrays.array_or_scalar(trace, INT64, extent_of(flat), partial(value_at, *pair))
            for pair in zip(dense_strides(lengths), lengths, strict=True)
        )

    return with_any_arrays(trace, run, indices)


@implements(np.ravel_multi_index)
def _ravel_multi_index(trace: Trace, multi_index: Value, dims: Value) -> Value:
    lengths = known_shape(trace, dims)

    def run(*places: AnyArray) -> Value:
        if len(places) != len(lengths):
            trace.throw(ValueError, f"multi_index must be a sequence of length {len(lengths)}")
        if any(x.dtype.kind == "f" for x in places):
            trace.throw(TypeError, "only int indices permitted")

        def value_at(index: Index) -> Atom:
            total: Atom = np.int64(0)
            for array, length in zip(places, lengths, strict=True):
                at = arrays.reader(trace, array, INT64)(index)
                is_outside = trace.outside_range(at, 0, length - 1)
                trace.throw_if(is_outside, ValueError, "invalid entry in coordinates array")
                total = trace.op("add", trace.op("mul", total, length), at)
            return total

        return arrays.array_or_scalar(trace, INT64, arrays.broadcast(trace, *places), value_at)

    return with_any_arrays(trace, run, *unpacked(trace, multi_index))


def _coordinates(trace: Trace, shape: Shape, at: Value) -> tuple[Value, ...]:
    pairs = zip(dense_strides(shape), shape, strict=True)
    quotients = ((_divided(trace, atom_of(at), stride)[0], n) for stride, n in pairs)
    return tuple(number(_divided(trace, *pair)[1], int) for pair in quotients)


@implements(np.ndindex)
def _ndindex(trace: Trace, *shape: Value) -> Value:
    is_nested = len(shape) == 1 and isinstance(shape[0], tuple)
    lengths = known_shape(trace, shape[0] if is_nested else shape)
    trace.python(np.broadcast_to, 0, lengths)
    return Iterator(Sequence(math.prod(lengths), partial(_coordinates, trace, lengths)))


@implements(np.ndenumerate)
def _ndenumerate(trace: Trace, arr: Value) -> Value:
    def run(array: Array) -> Value:
        def item(at: Value) -> Value:
            place = _coordinates(trace, array.shape, at)
            return place, number(element(trace, array, list(map(atom_of, place))))

        return Iterator(Sequence(array.size, item))

    return with_arrays(trace, run, arr)
