"""Array elements: reading, writing and creating them, in variables or in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.ir import SMALL_ARRAY, Atom, Memory, Var
from vecgpu.compiler.ir.builder import Operand
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.flow import Flow
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Buffer,
    Scalar,
    Shape,
    Union,
    Value,
    clock,
    dense_strides,
    is_kernel_dtype,
    is_number,
    number,
    whole,
)

MAX_LOCAL_BYTES = 4 << 20
# Up to this many values, a chain of selects beats a load. A C++ compiler turns a longer one into
# branches, which are mispredicted.
MAX_SELECTS = 8

_RUN_TIME = (Scalar, Bounded, Union)

Index = Sequence[Operand]
One = TypeVar("One")
Other = TypeVar("Other")


def atom_of(value: Value) -> Atom:
    """The atom that holds a number."""
    if isinstance(value, Scalar):
        return value.var
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Unsupported(f"The integer {value} does not fit in 64 bits")
    dtype: np.dtype[Any] = np.dtype(type(value))
    atom: Atom = dtype.type(value)
    return atom


def position(trace: Trace, array: Array, index: Index) -> int | Var:
    """Where an element is in its buffer."""
    fixed = 0
    moving: list[Atom] = []
    for stride, at in ((1, array.offset), *zip(array.strides, index, strict=True)):
        if not isinstance(at, Var):
            fixed += stride * int(at)
        elif stride:
            moving.append(trace.op("mul", at, stride))
    total: Atom = np.int64(fixed)
    for term in moving:
        total = trace.op("add", term, total)
    return total if isinstance(total, Var) else fixed


def element(trace: Trace, array: Array, index: Index) -> Atom:
    buffer, at = array.buffer, position(trace, array, index)
    trace.check_fresh(buffer)
    if buffer.owner and isinstance(buffer.initial, np.ndarray) and isinstance(at, int):
        known: Atom = buffer.initial[at]
        return known
    if buffer.memory:
        return trace.load(buffer.memory, at)
    items = trace.contents(buffer)
    if isinstance(at, int):
        return atom_of(items[at])
    return pick(trace, at, [atom_of(item) for item in items])


def sole_element(trace: Trace, array: Array) -> Atom:
    return element(trace, array, [0] * len(array.shape))


def pick(trace: Trace, at: Var, atoms: Sequence[Atom]) -> Atom:
    """`atoms[at]`. An index out of bounds gives one of them too."""
    if len(atoms) > MAX_SELECTS and not any(isinstance(atom, Var) for atom in atoms):
        safe = trace.select(trace.outside_range(at, 0, len(atoms) - 1), 0, at)
        return trace.load(trace.captures.table(np.array(atoms)), safe)
    result = atoms[-1]
    for k, atom in enumerate(atoms[:-1]):
        result = trace.select(trace.op("eq", at, k), atom, result)
    return result


def indices(
    trace: Trace, shape: Shape, visit: Callable[[Index], object], unroll: bool = True
) -> None:
    """Visit every index in C order: unrolled if there are few, otherwise in loops."""
    if unroll and math.prod(shape) <= SMALL_ARRAY:
        for index in np.ndindex(shape):
            visit(index)
        return

    def nest(outer: tuple[Operand, ...]) -> None:
        if len(outer) == len(shape):
            visit(outer)
            return
        with trace.repeat(shape[len(outer)]) as at:
            nest((*outer, at))

    nest(())


def write(trace: Trace, target: Array, value_at: Callable[[Index], Atom]) -> None:
    """Set every element of a view. `value_at` must not read what this overwrites."""
    buffer = target.buffer
    will_write(trace, buffer)
    if buffer.memory:
        fill(trace, target, value_at)
        return
    items = list(trace.contents(buffer))
    for index in np.ndindex(target.shape):
        at, atom = position(trace, target, index), value_at(index)
        if isinstance(at, int):
            items[at] = number(atom)
            continue
        for k, old in enumerate(items):
            items[k] = number(trace.select(trace.op("eq", at, k), atom, atom_of(old)))
    trace.flow.slots[buffer] = tuple(items)
    if buffer.after_write:
        buffer.after_write()


def build(
    trace: Trace, dtype: np.dtype[Any], shape: Shape, value_at: Callable[[Index], Atom]
) -> Array:
    """A new array."""
    if math.prod(shape) <= SMALL_ARRAY:
        atoms = [value_at(index) for index in np.ndindex(shape)]
        return in_variables(trace.flow, dtype, shape, atoms)
    array = in_memory(dtype, shape)
    fill(trace, array, value_at)
    return array


def blank(trace: Trace, dtype: np.dtype[Any], shape: Shape) -> Array:
    """A new array, every element of which is about to be written."""
    if math.prod(shape) > SMALL_ARRAY:
        return in_memory(dtype, shape)
    return build(trace, dtype, shape, lambda index: dtype.type(0))


def copied(trace: Trace, array: Array) -> Array:
    source = merged(array, None)[0]
    copy = build(trace, array.dtype, source.shape, lambda index: element(trace, source, index))
    return whole(copy.buffer, array.shape)


def copy_or_view(trace: Trace, array: Array) -> Array:
    """For where NumPy may give either. Code in which the difference would show is unsupported."""
    copy = copied(trace, array)
    mark_may_alias(array.buffer, copy.buffer)
    return copy


def mark_may_alias(original: Buffer, copy: Buffer) -> None:
    for alias in (original, *original.may_alias):
        alias.may_alias.add(copy)
        copy.may_alias.add(alias)


def merged(array: One, other: Other) -> tuple[Array | One, Array | Other]:
    """Both, with as few axes as will do, since a loop over three colours cannot be vectorised.

    `other` is a number, None, or an array of the same shape; else nothing changes.
    """
    if not isinstance(array, Array):
        return array, other
    both: list[Array] = [array]
    if isinstance(other, Array) and other.shape == array.shape:
        both.append(other)
    elif other is not None and not is_number(other):
        return array, other
    while len(both[0].shape) > 1 and all(
        x.strides[-2] == x.strides[-1] * x.shape[-1] for x in both
    ):
        shape = (*both[0].shape[:-2], math.prod(both[0].shape[-2:]))
        both = [Array(x.buffer, shape, (*x.strides[:-2], x.strides[-1]), x.offset) for x in both]
    return both[0], both[1] if len(both) > 1 else other


def copy_into_memory(trace: Trace, array: Array, memory: Memory, offset: int = 0) -> None:
    if array.buffer.memory == memory and array.contiguous and array.offset == offset:
        trace.check_fresh(array.buffer)
        return
    target, array = merged(over(memory, array.shape, offset), array)
    fill(trace, target, lambda index: trace.cast(element(trace, array, index), memory.dtype))


def over(memory: Memory, shape: Shape, offset: int = 0) -> Array:
    return Array(Buffer(memory.dtype, memory.size, memory), shape, dense_strides(shape), offset)


def in_memory(dtype: np.dtype[Any], shape: Shape) -> Array:
    check_dtype(dtype)
    memory = Memory("local", next(clock), dtype, shape)
    if memory.size * dtype.itemsize > MAX_LOCAL_BYTES:
        raise TooLarge(
            f"An array of shape {shape} exceeds the limit of {MAX_LOCAL_BYTES:,} bytes "
            "for temporary arrays"
        )
    return over(memory, shape)


def in_variables(flow: Flow, dtype: np.dtype[Any], shape: Shape, atoms: Iterable[Atom]) -> Array:
    check_dtype(dtype)
    buffer = Buffer(dtype, math.prod(shape))
    flow.slots[buffer] = tuple(number(atom, dtype.type) for atom in atoms)
    return whole(buffer, shape)


def of_data(trace: Trace, data: np.ndarray[Any, Any]) -> Array:
    """Constants, for reading only."""
    if data.size <= SMALL_ARRAY:
        return in_variables(trace.flow, data.dtype, data.shape, data.flat)
    return over(trace.captures.table(data.flatten()), data.shape)


def constant(trace: Trace, data: np.ndarray[Any, Any]) -> Array:
    """A new array, whose elements stay known until it is written."""
    check_dtype(data.dtype)
    if data.size <= SMALL_ARRAY:
        return of_data(trace, data)
    array = copied(trace, of_data(trace, data))
    array.buffer.initial = data.flatten()
    return array


def will_write(trace: Trace, buffer: Buffer) -> None:
    trace.will_write(buffer)
    buffer.initial = None


def has_run_time_part(trace: Trace, values: Iterable[Value]) -> bool:
    """Ask this first about all operands, since `known_data` can cost a guard."""

    def varies(array: Array) -> bool:
        buffer = array.buffer
        # In a loop, a write that has not been traced yet may come first.
        is_intact = buffer.owner or (buffer.initial is not None and not trace.loop_depth)
        if isinstance(array.offset, Var) or (buffer.memory and not is_intact):
            return True
        items = trace.contents(buffer)
        return not buffer.memory and any(isinstance(item, Scalar) for item in items)

    cases = map(trace.narrowed, values)
    return any(varies(x) if isinstance(x, Array) else isinstance(x, _RUN_TIME) for x in cases)


def known_data(trace: Trace, array: Array) -> np.ndarray[Any, Any] | None:
    """A copy of the array's elements, if they are known at compile time."""
    buffer, captures = array.buffer, trace.captures
    if has_run_time_part(trace, [array]):
        return None
    if buffer.memory in captures.live.memories:
        return captures.live.fold(array, captures.budget_left(), tuple(trace.stack))
    flat = np.asarray(trace.contents(buffer), buffer.dtype)
    strides = [stride * flat.itemsize for stride in array.strides]
    return np.lib.stride_tricks.as_strided(flat[array.offset :], array.shape, strides).copy()


def check_dtype(dtype: np.dtype[Any]) -> None:
    if not is_kernel_dtype(dtype):
        raise Unsupported(
            f"Kernels have no {dtype} values", "Use bool, an integer, float32 or float64"
        )


def fill(trace: Trace, target: Array, value_at: Callable[[Index], Atom]) -> None:
    """Store into memory that no other name refers to."""
    memory = target.buffer.memory
    assert memory is not None

    def store(index: Index) -> None:
        trace.store(memory, position(trace, target, index), value_at(index))

    indices(trace, target.shape, store)
