"""Arrays whose shape is decided at run time, such as `a[mask]` and `a[i:j]`.

Everything here takes ordinary arrays too. Code that needs a fixed shape calls `fixed`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import INT64, SMALL_ARRAY, Atom, Memory, Var
from vecgpu.compiler.ir.builder import as_index
from vecgpu.compiler.numeric.read_only import kept_live
from vecgpu.compiler.numeric.ufuncs import maximum, minimum
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, element
from vecgpu.compiler.tracing.sweeps import Register, counting, scratch, when
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Bounded, Integer, Shape, Union, Value, number

MAX_SHAPES = 64
MISFIT = "these arrays differ in a length that is decided at run time"

Length = int | Var
AnyArray = Array | Bounded


class Extent(NamedTuple):
    """The largest shape that an array can have, and the one that it has."""

    capacity: Shape
    lengths: tuple[Length, ...]
    is_window: bool = True

    @property
    def is_fixed(self) -> bool:
        return self.capacity == self.lengths

    @classmethod
    def of(cls, shape: Shape) -> Extent:
        return cls(shape, shape)

    def along(self, axes: Sequence[int]) -> Extent:
        capacity = tuple(self.capacity[axis] for axis in axes)
        return Extent(capacity, tuple(self.lengths[axis] for axis in axes), self.is_window)


def extent_of(value: Value) -> Extent:
    if isinstance(value, Bounded):
        return Extent(value.capacity.shape, value.lengths, value.is_window)
    return Extent.of(value.shape if isinstance(value, Array) else ())


def ndim_of(value: Value) -> int:
    return len(extent_of(value).capacity)


def chained(*parts: Extent) -> Extent:
    """The axes of each, one after another."""
    capacity = tuple(n for part in parts for n in part.capacity)
    lengths = tuple(n for part in parts for n in part.lengths)
    return Extent(capacity, lengths, all(part.is_window or part.is_fixed for part in parts))


def capacity_of(array: AnyArray) -> Array:
    return array.capacity if isinstance(array, Bounded) else array


def one_array(value: Value) -> AnyArray:
    """For a result whose dtype and number of axes are the same on every path."""
    assert isinstance(value, AnyArray)
    return value


def within(capacity: Array, extent: Extent) -> AnyArray:
    pairs = zip(extent.capacity, extent.lengths, strict=True)
    shape = tuple(n if isinstance(n, int) else most for most, n in pairs)
    lengths = tuple(n if most else 0 for most, n in zip(shape, extent.lengths, strict=True))
    capacity = replace(capacity, shape=shape)
    return capacity if shape == lengths else Bounded(capacity, lengths, extent.is_window)


def loosened(array: AnyArray) -> AnyArray:
    """The same, but no longer expected to have its full width."""
    return within(capacity_of(array), extent_of(array)._replace(is_window=False))


def as_length(atom: Atom) -> Length:
    return atom if isinstance(atom, Var) else int(atom)


def at_most(trace: Trace, count: Atom, most: int) -> Length:
    """The same count, written so that `slices.upper_bound` sees its range."""
    return as_length(maximum(trace, np.int64(0), minimum(trace, np.int64(most), count)))


def shape_of(value: Value) -> tuple[Integer, ...]:
    return tuple(number(as_index(n), int) for n in extent_of(value).lengths)


def volume(trace: Trace, extent: Extent) -> Atom:
    return reduce(partial(trace.op, "mul"), extent.lengths, as_index(1))


def fixed(trace: Trace, value: Value) -> Value:
    """The value, with a union of ordinary arrays in place of a bounded one."""
    value = trace.narrowed(value)
    if isinstance(value, Union) and any(isinstance(x, Bounded) for _, x in value.cases):
        return trace.dispatch(partial(fixed, trace), value)
    if not isinstance(value, Bounded):
        return value
    if value.is_window:
        is_short = trace.negate(_has_shape(trace, value, value.capacity.shape))
        trace.fault_if(
            is_short, IndexError, "a slice passes an end of its array, and its full width is needed"
        )
        return value.capacity
    pairs = zip(value.capacity.shape, value.lengths, strict=True)
    options = [range(most + 1) if isinstance(n, Var) else range(n, n + 1) for most, n in pairs]
    if math.prod(map(len, options)) > MAX_SHAPES:
        most = value.capacity.shape
        raise Unsupported(
            f"This array's shape is decided at run time, and can be as large as {most}",
            "Such an array can be indexed, reduced and assigned to. Otherwise use a fixed shape",
        )
    guards = {shape: _has_shape(trace, value, shape) for shape in itertools.product(*options)}
    cases = [(guard, replace(value.capacity, shape=shape)) for shape, guard in guards.items()]
    return Union(tuple((guard, case) for guard, case in cases if isinstance(guard, Var)))


def with_shape(trace: Trace, value: Value, shape: Shape, name: str) -> Value:
    """The value, with an ordinary array in place of a bounded one that must have this shape."""

    def run(case: Value) -> Value:
        if not isinstance(case, Bounded):
            return case
        capacity = case.capacity.shape
        can_fit = len(capacity) == len(shape) and all(map(int.__le__, shape, capacity))
        is_misfit = trace.negate(_has_shape(trace, case, shape)) if can_fit else np.True_
        trace.throw_if(is_misfit, ValueError, f"{name} does not have the shape {shape}")
        return replace(case.capacity, shape=shape)

    cases = value.cases if isinstance(value, Union) else [(None, value)]
    return trace.dispatch(run, value) if any(isinstance(x, Bounded) for _, x in cases) else value


def _has_shape(trace: Trace, array: Bounded, shape: Shape) -> Atom:
    return trace.all(*(trace.op("eq", *pair) for pair in zip(array.lengths, shape, strict=True)))


def broadcast(trace: Trace, *extents: Extent) -> Extent:
    """A run-time length must equal the others: unlike a constant 1, it does not stretch."""
    if all(extent.is_fixed for extent in extents):
        return Extent.of(trace.python(np.broadcast_shapes, *(x.capacity for x in extents)))
    capacity, lengths = [], []
    for axis in range(-max(len(extent.capacity) for extent in extents), 0):
        present = [(x.capacity[axis], x.lengths[axis]) for x in extents if -axis <= len(x.capacity)]
        found = [pair for pair in present if pair[1] != 1] or [(1, 1)]
        length = min((n for _, n in found), key=lambda n: isinstance(n, Var))
        most = min(most for most, _ in found)
        differs = trace.any(*(trace.op("ne", length, n) for _, n in found))
        is_misfit = np.True_ if isinstance(length, int) and length > most else differs
        trace.fault_if(is_misfit, ValueError, MISFIT)
        capacity.append(most)
        lengths.append(length)
    return Extent(tuple(capacity), tuple(lengths), chained(*extents).is_window)


def require_fit(trace: Trace, source: Extent, target: Extent) -> None:
    """The source must broadcast to the target."""
    if source.is_fixed and target.is_fixed:
        trace.python(np.broadcast_to, np.broadcast_to(0, source.capacity), target.capacity)
        return
    pairs = zip(source.lengths[::-1], target.lengths[::-1], strict=False)
    differs = trace.any(*(trace.op("ne", a, b) for a, b in pairs if a != 1))
    has_more_axes = len(source.capacity) > len(target.capacity)
    trace.fault_if(np.True_ if has_more_axes else differs, ValueError, MISFIT)


def visit(trace: Trace, extent: Extent, action: Callable[[Index], object]) -> None:
    """Visit every index in C order. The action must leave the trace's flow alone."""

    def nest(outer: tuple[Length, ...]) -> None:
        if len(outer) == len(extent.capacity):
            action(outer)
            return
        length = extent.lengths[len(outer)]
        with trace.repeat(length) if isinstance(length, int) else counting(trace, length) as at:
            nest((*outer, at))

    if math.prod(extent.capacity) > SMALL_ARRAY:
        nest(())
    else:
        for index in np.ndindex(extent.capacity):
            when(trace, _covers(trace, extent, index), partial(action, index))


def is_unrolled(extent: Extent) -> bool:
    return extent.is_fixed and math.prod(extent.capacity) <= SMALL_ARRAY


def accumulate(
    trace: Trace, extent: Extent, combined: Callable[[Atom, Index], Atom], start: Atom
) -> Atom:
    """Carry a value through every index."""
    if is_unrolled(extent):
        return reduce(combined, np.ndindex(extent.capacity), start)
    total = Register(trace, start)
    visit(trace, extent, lambda index: total.set(combined(total.get(), index)))
    return total.get()


def _covers(trace: Trace, extent: Extent, index: Index) -> Atom:
    return trace.all(*(trace.op("lt", *pair) for pair in zip(index, extent.lengths, strict=True)))


def build(
    trace: Trace, dtype: np.dtype[Any], extent: Extent, value_at: Callable[[Index], Atom]
) -> AnyArray:
    """A new array."""

    def value_or_zero(index: Index) -> Atom:
        result = Register(trace, dtype.type(0))
        when(trace, _covers(trace, extent, index), lambda: result.set(value_at(index)))
        return result.get()

    if extent.is_fixed:
        return storage.build(trace, dtype, extent.capacity, value_at)
    if math.prod(extent.capacity) <= SMALL_ARRAY:
        return within(storage.build(trace, dtype, extent.capacity, value_or_zero), extent)
    result = within(storage.in_memory(dtype, extent.capacity), extent)
    write(trace, result, value_at)
    return result


def write(trace: Trace, target: AnyArray, value_at: Callable[[Index], Atom]) -> None:
    """Set every element of a view. `value_at` must not read what this overwrites."""
    if isinstance(target, Array):
        with kept_live(trace, target.buffer):
            storage.write(trace, target, value_at)
    else:
        scatter(trace, target.capacity, extent_of(target), lambda index: index, value_at)


def scatter(
    trace: Trace,
    target: Array,
    extent: Extent,
    place_of: Callable[[Index], Index],
    value_at: Callable[[Index], Atom],
    combine: Callable[[Atom, Atom], Atom] = lambda old, new: new,
) -> None:
    """For each index in turn, set one element of the target."""
    buffer = target.buffer

    def position(index: Index) -> int | Var:
        return storage.position(trace, target, place_of(index))

    def write_one(index: Index) -> None:
        one = Array(buffer, (), (), position(index))
        atom = combine(element(trace, one, ()), value_at(index))
        storage.write(trace, one, lambda _: atom)

    def store_one(memory: Memory, index: Index) -> None:
        at = position(index)
        trace.store(memory, at, combine(trace.load(memory, at), value_at(index)))

    with kept_live(trace, buffer):
        storage.will_write(trace, buffer)
        if not buffer.memory and is_unrolled(extent):
            storage.indices(trace, extent.capacity, write_one)
            return
        whole, memory = Array(buffer, (buffer.size,), (1,)), buffer.memory
        if memory is None:
            memory = scratch(buffer.dtype, buffer.size)
            storage.copy_into_memory(trace, whole, memory)
        visit(trace, extent, partial(store_one, memory))
        if buffer.memory is None:
            storage.write(trace, whole, lambda index: trace.load(memory, index[0]))


def collected(
    trace: Trace,
    extent: Extent,
    is_kept: Callable[[Index], Atom],
    dtype: np.dtype[Any],
    width: int,
    row_at: Callable[[Index], list[Atom]],
) -> AnyArray:
    """A matrix with a row for each index that is kept."""
    most = math.prod(extent.capacity)
    memory, capacity = scratch(dtype, most * width), (most, width)

    def counted(count: Atom, index: Index) -> Atom:
        # Stored in any case, since a branch on the data would often be mispredicted.
        for at, atom in enumerate(row_at(index)):
            trace.store(memory, trace.op("add", trace.op("mul", count, width), at), atom)
        return trace.op("add", count, trace.cast(is_kept(index), INT64))

    count = accumulate(trace, extent, counted, np.int64(0))
    length = as_length(count) if is_unrolled(extent) else at_most(trace, count, most)
    return within(storage.over(memory, capacity), Extent(capacity, (length, width), False))


def section(trace: Trace, array: AnyArray, axes: Sequence[int], index: Index) -> AnyArray:
    """The view along some axes, at an index into the others."""
    capacity, others = capacity_of(array), iter(index)
    start = [0 if axis in axes else next(others) for axis in range(len(capacity.shape))]
    extent, strides = extent_of(array).along(axes), tuple(capacity.strides[axis] for axis in axes)
    offset = storage.position(trace, capacity, start)
    return within(Array(capacity.buffer, extent.capacity, strides, offset), extent)


def flattened(trace: Trace, array: Bounded) -> AnyArray:
    """A copy, in one row."""
    read = partial(element, trace, array.capacity)
    rows = collected(
        trace, extent_of(array), lambda _: np.True_, array.dtype, 1, lambda i: [read(i)]
    )
    row = section(trace, rows, [0], [0])
    return within(capacity_of(row), extent_of(row)._replace(is_window=array.is_window))


def as_row(trace: Trace, array: AnyArray) -> AnyArray:
    """All elements in one row, for reading."""
    if ndim_of(array) == 1:
        return array
    if isinstance(array, Bounded):
        return flattened(trace, array)
    source = array if array.contiguous else storage.copied(trace, array)
    return Array(source.buffer, (array.size,), (1,), source.offset)
